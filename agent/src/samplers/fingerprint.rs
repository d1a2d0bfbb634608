//! What decides the host's patch level: kernel, live patches, microcode, mitigations, PTI and boot
//! options.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;

use patchwatch_proto::{Fingerprint, Unavailable, limits};

use super::{Cached, HostSample, Sampler, live_patches, unreadable};
use crate::root::{Root, field};
use crate::text;

const FLAWS: &str = "sys/devices/system/cpu/vulnerabilities";
const RELEASE: &str = "proc/sys/kernel/osrelease";

/// Kernel arguments that turn a mitigation on or off, with `-` written as `_`.
const BOOT_OPTIONS: &str = "mitigations pti nopti kpti nokaiser nopcid noinvpcid nosmt noibrs \
    noibpb nospec nobp nospectre_v1 nospectre_v2 nospectre_bhb spectre_v2 spectre_v2_user \
    spectre_bhi spec_store_bypass_disable nospec_store_bypass_disable ssbd l1tf l1d_flush mds tsx \
    tsx_async_abort mmio_stale_data srbds retbleed spec_rstack_overflow gather_data_sampling \
    reg_file_data_sampling indirect_target_selection tsa vmscape dis_ucode_ldr no_rfi_flush \
    no_entry_flush no_uaccess_flush no_stf_barrier kvm.nx_huge_pages \
    kvm_intel.vmentry_l1d_flush";

/// Kernel log messages that mean PTI is on: first for RHEL 7, then for arm64.
const PTI_IS_ON: [&str; 3] = [
    "x86/pti: Unmapping kernel while in userspace",
    "page table isolation forced ON",
    "detected: Kernel page table isolation (KPTI)",
];

pub(super) struct Fingerprinter {
    root: Root,
    cached: Cached<Result<Fingerprint, Unavailable>>,
}

impl Fingerprinter {
    pub(super) fn new(root: &Root) -> Self {
        // Texts change without a reboot: with SMT, loaded modules and late microcode.
        Self { root: root.clone(), cached: Cached::for_intervals(3) }
    }
}

impl Sampler for Fingerprinter {
    fn name(&self) -> &str {
        "fingerprint"
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        let print = self.cached.get(|previous| {
            let previous = previous.and_then(Result::ok);
            // A transient read error, such as running out of file descriptors, must not change the
            // fingerprint, or it would be taken for a patch.
            read(&self.root, previous.as_ref()).or_else(|why| previous.ok_or(why))
        });
        sample.host.fingerprint = Some(print.clone()?);
        Ok(())
    }
}

/// The part of `/proc/cpuinfo` about the first core. The rest is costly on a large host.
pub(super) fn first_core(root: &Root) -> io::Result<String> {
    let mut text = root.read_start("proc/cpuinfo", 4096)?;
    text.truncate(text.find("\n\n").unwrap_or(text.len()));
    Ok(text)
}

pub(super) fn has_flag(cpuinfo: &str, flag: &str) -> Option<bool> {
    Some(field(cpuinfo, "flags")?.split(' ').any(|word| word == flag))
}

fn read(root: &Root, previous: Option<&Fingerprint>) -> Result<Fingerprint, Unavailable> {
    let cpuinfo = if_present("proc/cpuinfo", first_core(root))?;
    let arguments = if_present("proc/cmdline", root.read("proc/cmdline"))?;
    let release = if_present(RELEASE, root.read(RELEASE))?;
    let banner = || Some(root.value("proc/version")?.split(' ').nth(2)?.to_owned());
    let name = |text: &str| Some(text::name(text)).filter(|name| !name.is_empty());

    let mut mitigations = BTreeMap::new();
    for flaw in if_present(FLAWS, root.list(FLAWS))?.into_iter().take(limits::ENTRIES) {
        let known = || previous?.mitigations.get(&flaw).cloned();
        let text = root.value(&format!("{FLAWS}/{flaw}")).or_else(known);
        mitigations.extend(name(&flaw).zip(text.as_deref().map(text::sentence)));
    }
    // The kernel log is read only once: it is long, and its boot messages are eventually
    // overwritten.
    let logged = || previous.map_or_else(|| pti_in_log(root), |previous| previous.pti);
    Ok(Fingerprint {
        kernel: name(&release).or_else(|| name(&banner()?)),
        microcode: field(&cpuinfo, "microcode").and_then(name),
        pti: pti(root, mitigations.get("meltdown"), &cpuinfo).or_else(logged),
        mitigations,
        boot_options: boot_options(&arguments),
        database_flags: BTreeMap::new(),
        kernel_build: build(root).or_else(|| previous?.kernel_build.clone()),
        live_patches: live_patches::read(root),
        scraped: false,
    })
}

/// The banner ends with what `uname -v` prints, which starts with `#`.
fn build(root: &Root) -> Option<String> {
    let banner = root.value("proc/version")?;
    Some(text::sentence(&banner[banner.find(" #")? + 1..]))
}

fn if_present<T: Default>(path: &str, reading: io::Result<T>) -> Result<T, Unavailable> {
    use io::ErrorKind::{NotFound, PermissionDenied};
    match reading {
        Err(error) if matches!(error.kind(), NotFound | PermissionDenied) => Ok(T::default()),
        other => other.map_err(|error| unreadable(path, &error)),
    }
}

fn pti(root: &Root, meltdown: Option<&String>, cpuinfo: &str) -> Option<bool> {
    match meltdown.map(String::as_str) {
        Some(text) if text.starts_with("Mitigation: PTI") => return Some(true),
        Some("Vulnerable") => return Some(false),
        _ => {}
    }
    // PTI can be forced on a CPU that is "Not affected"; only the flag shows that.
    let flagged =
        has_flag(cpuinfo, "pti").map(|pti| pti || has_flag(cpuinfo, "kaiser") == Some(true));
    if flagged == Some(true) {
        return flagged;
    }
    let red_hat = root.value("sys/kernel/debug/x86/pti_enabled").map(|switch| switch != "0");
    // A missing flag is evidence only from a kernel that knows about Meltdown.
    red_hat.or(flagged.filter(|_| meltdown.is_some()))
}

fn pti_in_log(root: &Root) -> Option<bool> {
    let verdict = |line: String| match line.split_once("page tables isolation: ") {
        Some((_, state)) if state.contains("enabled") => Some(true),
        Some((_, state)) if state.contains("disabled") => Some(false),
        _ if line.contains("page table isolation forced OFF") => Some(false),
        _ => PTI_IS_ON.iter().any(|words| line.contains(words)).then_some(true),
    };
    ["dev/kmsg", "var/log/dmesg"].into_iter().find_map(|path| {
        let log = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(root.path(path));
        BufReader::new(log.ok()?.take(1 << 20)).lines().map_while(Result::ok).find_map(verdict)
    })
}

fn boot_options(arguments: &str) -> Vec<String> {
    let mut options = BTreeMap::new();
    // What follows `--` is for init. Of an option that is given twice, the kernel keeps the last.
    for argument in arguments.split_ascii_whitespace().take_while(|&argument| argument != "--") {
        let key = argument.split('=').next().unwrap_or_default().replace('-', "_");
        if BOOT_OPTIONS.split(' ').any(|known| known == key) {
            options.insert(key, text::name(argument));
        }
    }
    let mut options = Vec::from_iter(options.into_values());
    options.sort_unstable();
    options
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::root::testing::{tree, write};
    use crate::samplers::sampled;

    const MELTDOWN: &str = "sys/devices/system/cpu/vulnerabilities/meltdown";
    const RED_HAT: &str = "sys/kernel/debug/x86/pti_enabled";

    #[test]
    fn pti_is_found_on_2018_kernels_and_unknown_without_evidence() {
        let plain = ("proc/cpuinfo", "flags\t: fpu pcid nopti_x\n");
        for (files, expected) in [
            (vec![("proc/cpuinfo", "flags\t: fpu pti\n")], Some(true)),
            (vec![("proc/cpuinfo", "flags\t: kaiser fpu\n")], Some(true)),
            (vec![plain, (RED_HAT, "1\n")], Some(true)),
            (vec![plain, (RED_HAT, "0\n")], Some(false)),
            (
                vec![plain, ("var/log/dmesg", "Kernel/User page tables isolation: enabled")],
                Some(true),
            ),
            (vec![plain, (MELTDOWN, "Mitigation: PTI"), (RED_HAT, "0")], Some(true)),
            (vec![("proc/cpuinfo", "Features\t: fp\n"), (MELTDOWN, "Not affected")], None),
            (
                vec![
                    (MELTDOWN, "Not affected"),
                    (
                        "var/log/dmesg",
                        "CPU features: kernel page table isolation forced ON by KASLR",
                    ),
                ],
                Some(true),
            ),
            (vec![plain], None),
        ] {
            assert_eq!(read(&tree(&files).1, None).unwrap().pti, expected, "{files:?}");
        }
    }

    #[test]
    fn one_odd_file_does_not_fail_the_others() {
        let (itlb, odd) = (format!("{FLAWS}/itlb_multihit"), format!("{FLAWS}/folder/file"));
        let (_dir, root) = tree(&[(&itlb, "KVM: Mitigation: VMX unsupported\n"), (&odd, "")]);
        let mitigations = Vec::from_iter(read(&root, None).unwrap().mitigations);
        assert_eq!(
            mitigations,
            [("itlb_multihit".into(), "KVM: Mitigation: VMX unsupported".into())]
        );
    }

    #[test]
    fn only_mitigation_options_are_kept() {
        let options = boot_options("root=/dev/sda spectre-v2=off quiet nopti nopti -- pti=on");
        assert_eq!(options, ["nopti", "spectre-v2=off"]);
        assert_eq!(boot_options("mitigations=off mitigations=auto"), ["mitigations=auto"]);
        assert_eq!(boot_options("mitigations=auto mitigations=off"), ["mitigations=off"]);
    }

    #[test]
    fn a_changed_text_shows_within_three_intervals() {
        let (_dir, root) = tree(&[(MELTDOWN, "Vulnerable")]);
        let mut sampler = Fingerprinter::new(&root);
        let mut pti = || sampled(&mut sampler).host.fingerprint.unwrap().pti;
        assert_eq!(pti(), Some(false));
        write(&root, MELTDOWN, "Mitigation: PTI");
        assert_eq!([pti(), pti(), pti()][2], Some(true));
    }
}
