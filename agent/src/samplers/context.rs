//! Host facts that can explain a slowdown but are not part of the patch level: CPU, huge pages,
//! clocksource, Xen, drivers.

use std::collections::BTreeMap;

use patchwatch_proto::{Disk, Unavailable};
use sysinfo::{MemoryRefreshKind, System};

use super::fingerprint::{first_core, has_flag};
use super::{Cached, HostSample, Sampler, network, unavailable};
use crate::root::{Root, field};
use crate::text;

/// The most network cards that are described, and the most disks.
const DEVICES: usize = 16;

type Facts = BTreeMap<String, String>;

pub(super) struct ContextSampler {
    root: Root,
    /// Facts read once. Most cannot change without a reboot; memory size can under a balloon
    /// driver, but that should not look like a different host.
    lasting: Facts,
    cached: Cached<Facts>,
}

impl ContextSampler {
    pub(super) fn new(root: &Root) -> Self {
        Self { root: root.clone(), lasting: lasting(root), cached: Cached::for_intervals(6) }
    }
}

impl Sampler for ContextSampler {
    fn name(&self) -> &str {
        "context"
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        sample.host.context.extend(self.lasting.clone());
        sample.host.context.extend(self.cached.get(|_| settings(&self.root)).clone());
        if sample.host.context.get("preemption").is_some_and(|mode| mode == "dynamic") {
            let reason =
                "the kernel chooses its preemption mode at boot, and shows it only in debugfs";
            let remedy = "boot with preempt=MODE, so that a new kernel's default cannot go unseen";
            sample.missing("preemption", unavailable(reason, remedy));
        }
        if self.root.is_live() && !self.lasting.contains_key("os") {
            let reason = "the host's OS release, packages and cloud-init files cannot be read";
            let remedy = "in a container, run it privileged and in the host's PID namespace";
            sample.missing("host_files", unavailable(reason, remedy));
        }
        Ok(())
    }
}

fn lasting(root: &Root) -> Facts {
    let cpuinfo = first_core(root).unwrap_or_default();
    let flag = |name| has_flag(&cpuinfo, name).map(|has| if has { "yes" } else { "no" }.into());
    let arm = || {
        let (maker, part) = (field(&cpuinfo, "CPU implementer")?, field(&cpuinfo, "CPU part")?);
        Some(format!("implementer {maker} part {part}"))
    };
    let mut found = vec![
        ("cpu_model", field(&cpuinfo, "model name").map(String::from).or_else(arm)),
        ("pcid", flag("pcid")),
        ("invpcid", flag("invpcid")),
        ("virtualization", virtualization(root, &cpuinfo)),
    ];
    if let (true, Ok(mut system)) = (root.is_live(), System::new()) {
        system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
        // Rounded, because each kernel reserves a slightly different amount of the same memory.
        let gib = (system.total_memory() > 0).then(|| system.total_memory().div_ceil(1 << 30));
        found.push(("memory_gib", gib.map(|gib| gib.to_string())));
        found.push(("os", root.host_files().and_then(|host| operating_system(&host))));
        found.push(("architecture", Some(System::cpu_arch())));
    }
    facts(found)
}

/// Worded as release 0.1.0 had it, so that an upgrade of the agent changes no fact.
fn operating_system(host: &Root) -> Option<String> {
    let release = host.value("etc/os-release").or_else(|| host.value("usr/lib/os-release"))?;
    let value =
        |key| Some(release.lines().find_map(|line| line.strip_prefix(key))?.replace('"', ""));
    let words = [value("NAME="), value("VERSION_ID=")];
    Some(format!("Linux ({})", Vec::from_iter(words.into_iter().flatten()).join(" ")))
}

fn settings(root: &Root) -> Facts {
    let chosen = |path: &str| Some(between(&root.value(path)?, '[', ']')?.to_owned());
    let smt = root.value("sys/devices/system/cpu/smt/active");
    let mut all = facts([
        ("smt", smt.map(|active| if active == "1" { "on" } else { "off" }.into())),
        ("transparent_huge_pages", chosen("sys/kernel/mm/transparent_hugepage/enabled")),
        ("huge_pages", root.value("proc/sys/vm/nr_hugepages")),
        (
            "clocksource",
            root.value("sys/devices/system/clocksource/clocksource0/current_clocksource"),
        ),
        ("preemption", preemption(root)),
        ("governor", root.value("sys/devices/system/cpu/cpu0/cpufreq/scaling_governor")),
        ("mglru", root.value("sys/kernel/mm/lru_gen/enabled")),
    ]);
    for card in network::cards(root).into_iter().take(DEVICES) {
        let path = |file| format!("sys/class/net/{card}/{file}");
        let queues = root.list(&path("queues")).ok();
        let queues = queues.map(|all| all.iter().filter(|queue| queue.starts_with("rx-")).count());
        let found = [
            ("driver", driver(root, &path("device"))),
            ("mtu", root.value(&path("mtu"))),
            ("queues", queues.map(|count| count.to_string())),
        ];
        all.extend(facts(found.map(|(fact, value)| (format!("nic.{card}.{fact}"), value))));
    }
    let disks = root.list("sys/block").unwrap_or_default();
    for disk in disks.iter().filter(|disk| Disk::is_real(disk)).take(DEVICES) {
        let path = |file| format!("sys/block/{disk}/{file}");
        // An NVMe disk's device is its controller, whose own device has the driver.
        let found = [
            (
                "driver",
                driver(root, &path("device")).or_else(|| driver(root, &path("device/device"))),
            ),
            ("scheduler", chosen(&path("queue/scheduler"))),
            ("readahead_kb", root.value(&path("queue/read_ahead_kb"))),
        ];
        all.extend(facts(found.map(|(fact, value)| (format!("disk.{disk}.{fact}"), value))));
    }
    // These switches can contradict the `spectre_v2` file in sysfs, so they are read only if that file is missing.
    if !root.path("sys/devices/system/cpu/vulnerabilities/spectre_v2").exists() {
        let switch = |name| {
            let red_hat = root.value(&format!("sys/kernel/debug/x86/{name}"));
            (name, red_hat.or_else(|| root.value(&format!("proc/sys/kernel/{name}"))))
        };
        all.extend(facts(
            ["ibrs_enabled", "ibpb_enabled", "retp_enabled", "ssbd_enabled"].map(switch),
        ));
    }
    all
}

fn driver(root: &Root, device: &str) -> Option<String> {
    let link = std::fs::read_link(root.path(device).join("driver")).ok()?;
    Some(link.file_name()?.to_string_lossy().into_owned())
}

fn facts<K: AsRef<str>>(found: impl IntoIterator<Item = (K, Option<String>)>) -> Facts {
    let clean = |(key, value): (K, Option<String>)| {
        Some((text::name(key.as_ref()), text::sentence(&value?)))
    };
    found.into_iter().filter_map(clean).collect()
}

fn virtualization(root: &Root, cpuinfo: &str) -> Option<String> {
    if root.value("sys/hypervisor/type").as_deref() != Some("xen") {
        return has_flag(cpuinfo, "hypervisor")
            .map(|guest| if guest { "vm" } else { "none" }.into());
    }
    let contains = |path, words| root.value(path).is_some_and(|text| text.contains(words));
    let kind = match root.value("sys/hypervisor/guest_type") {
        _ if contains("proc/xen/capabilities", "control_d") => "dom0".into(),
        Some(kind) if kind != "Xen" => kind.to_lowercase(),
        _ if contains("sys/devices/system/cpu/vulnerabilities/meltdown", "XEN PV") => "pv".into(),
        _ if contains("sys/class/dmi/id/product_name", "HVM domU") => "hvm".into(),
        None if !root.path("sys/class/dmi").exists() => "pv".into(),
        _ => return Some("xen".into()),
    };
    Some(format!("xen-{kind}"))
}

fn preemption(root: &Root) -> Option<String> {
    if let Some(modes) = root.value("sys/kernel/debug/sched/preempt") {
        return between(&modes, '(', ')').map(String::from);
    }
    let banner = root.value("proc/version")?;
    let built = |word| banner.split(' ').any(|found| found == word);
    let arguments = root.value("proc/cmdline").unwrap_or_default();
    let arguments = arguments.split(' ').take_while(|&argument| argument != "--");
    let booted = arguments.filter_map(|argument| argument.strip_prefix("preempt=")).last();
    let mode = match () {
        () if built("PREEMPT_RT") => "rt",
        () if built("PREEMPT_DYNAMIC") => booted.unwrap_or("dynamic"),
        () if built("PREEMPT") => "full",
        () => "none or voluntary",
    };
    Some(mode.into())
}

fn between(text: &str, open: char, close: char) -> Option<&str> {
    Some(text.split_once(open)?.1.split_once(close)?.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::root::testing::{captured, tree};
    use crate::samplers::sampled;

    #[test]
    fn a_captured_host_gives_its_facts() {
        let facts =
            sampled(&mut ContextSampler::new(&captured("6.1-ec2-i3en-xlarge"))).host.context;
        let keys = ["smt", "virtualization", "preemption"];
        assert_eq!(keys.map(|key| &*facts[key]), ["on", "vm", "dynamic"]);
        assert!(facts["cpu_model"].contains("Skylake") && !facts.contains_key("os"));
    }

    #[test]
    fn xen_pv_and_hvm_are_told_apart() {
        for (file, text, expected) in [
            ("sys/hypervisor/guest_type", "PVH", "xen-pvh"),
            ("sys/class/dmi/id/product_name", "HVM domU", "xen-hvm"),
            ("proc/xen/capabilities", "control_d", "xen-dom0"),
            ("proc/version", "Linux version 3.10", "xen-pv"),
        ] {
            let (_dir, root) = tree(&[("sys/hypervisor/type", "xen\n"), (file, text)]);
            assert_eq!(virtualization(&root, "").unwrap(), expected);
        }
    }

    #[test]
    fn settings_that_a_new_kernel_may_change_are_recorded() {
        let (_dir, root) = tree(&[
            ("sys/devices/system/clocksource/clocksource0/current_clocksource", "xen\n"),
            ("sys/kernel/mm/transparent_hugepage/enabled", "always [madvise] never\n"),
            ("sys/kernel/debug/sched/preempt", "none (voluntary) full\n"),
            ("sys/class/net/eth0/device/id", ""),
            ("sys/class/net/eth0/mtu", "9001\n"),
            ("sys/class/net/eth0/queues/rx-0/x", ""),
            ("sys/class/net/eth0/queues/tx-0/x", ""),
        ]);
        let values = Vec::from_iter(settings(&root).into_values());
        assert_eq!(values, ["xen", "9001", "1", "voluntary", "madvise"]);
    }

    #[test]
    fn each_measured_disk_names_its_driver() {
        let (_dir, root) = tree(&[("sys/block/loop0/size", "0")]);
        for (device, driver) in
            [("nvme0n1/device/device", "nvme"), ("sr0/device", "sr"), ("vda/device", "virtio_blk")]
        {
            let device = root.path("sys/block").join(device);
            std::fs::create_dir_all(&device).unwrap();
            std::os::unix::fs::symlink(format!("../drivers/{driver}"), device.join("driver"))
                .unwrap();
        }
        let found = Vec::from_iter(settings(&root).iter().map(|(key, is)| format!("{key}={is}")));
        assert_eq!(found, ["disk.nvme0n1.driver=nvme", "disk.vda.driver=virtio_blk"]);
    }

    #[test]
    fn sysfs_wins_over_a_legacy_switch() {
        let legacy = ("proc/sys/kernel/ibrs_enabled", "0");
        let sysfs =
            ("sys/devices/system/cpu/vulnerabilities/spectre_v2", "Mitigation: Enhanced IBRS");
        assert_eq!(settings(&tree(&[legacy]).1)["ibrs_enabled"], "0");
        assert!(settings(&tree(&[legacy, sysfs]).1).is_empty());
    }
}
