//! Faults in the kernel's log. Only their kinds and the names of kernel functions leave the host.

use std::collections::BTreeMap;
use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use patchwatch_proto::Unavailable;

use super::{HostSample, Sampler, last_boot, unavailable};
use crate::root::Root;
use crate::text;

/// A kernel that logs without end gets no more of the agent's time than this many lines a second.
const LINES_PER_READ: usize = 5000;
/// A fault's function is looked for in this many lines from its first.
const LINES_OF_A_TRACE: usize = 30;

pub(super) struct KernelLog {
    log: io::Result<BufReader<File>>,
    found: Faults,
}

#[derive(Default)]
struct Faults {
    counts: BTreeMap<String, u64>,
    functions: BTreeMap<String, String>,
    /// The last fault's kind, and how many more lines may name its function.
    unnamed: Option<(&'static str, usize)>,
    /// Times that the kernel wrote over lines before they were read.
    overruns: u64,
}

impl KernelLog {
    /// The agent's first run after a reboot reads the log from its start. Later runs start at the
    /// end, so that they do not count the same faults again.
    pub(super) fn new(root: &Root, marker: Option<&Path>) -> Self {
        let new_boot = marker.and_then(|marker| last_boot::since_last_run(root, marker));
        let open = || {
            let mut options = OpenOptions::new();
            let mut file =
                options.read(true).custom_flags(libc::O_NONBLOCK).open(root.path("dev/kmsg"))?;
            if root.is_live() && new_boot.is_none() {
                file.seek(SeekFrom::End(0))?;
            }
            Ok(BufReader::new(file))
        };
        let (log, mut found) = (open(), Faults::default());
        found.counts.extend(new_boot.filter(|boot| boot.after_panic).map(|_| ("panic".into(), 1)));
        Self { log, found }
    }
}

impl Sampler for KernelLog {
    fn name(&self) -> &str {
        "kernel_log"
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        if let Err(error) = &self.log {
            sample.measurements.kernel_faults = std::mem::take(&mut self.found.counts);
            let remedy = "give the agent CAP_SYSLOG, and in a container the device /dev/kmsg";
            return Err(unavailable(format!("cannot read /dev/kmsg: {error}"), remedy));
        }
        self.each_second();
        let Faults { mut counts, functions, overruns, .. } = std::mem::take(&mut self.found);
        // This tells a quiet log from one that cannot be read.
        counts.entry("oops".into()).or_default();
        (sample.measurements.kernel_faults, sample.measurements.faulting_functions) =
            (counts, functions);
        sample.dropped("kernel_log_overruns", overruns);
        Ok(())
    }

    fn each_second(&mut self) {
        let Ok(log) = &mut self.log else { return };
        for line in log.split(b'\n').take(LINES_PER_READ) {
            match line {
                Ok(line) => self.found.read(&String::from_utf8_lossy(&line)),
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.found.overruns += 1,
                Err(_) => break,
            }
        }
    }
}

impl Faults {
    /// A line is `PRIORITY,NUMBER,TIME,FLAGS;MESSAGE`. Only the kernel itself can give a priority under 8.
    fn read(&mut self, line: &str) {
        let Some((head, message)) = line.split_once(';') else { return };
        if !matches!(head.as_bytes(), [b'0'..=b'7', b',', ..]) {
            return;
        }
        if let Some(kind) = kind_of(message) {
            *self.counts.entry(kind.into()).or_default() += 1;
            self.unnamed = Some((kind, LINES_OF_A_TRACE)).filter(|_| !kind.ends_with("_error"));
        }
        let Some((kind, lines)) = self.unnamed.take() else { return };
        match function_in(message) {
            Some(name) => drop(self.functions.insert(kind.into(), text::name(name))),
            None => self.unnamed = lines.checked_sub(1).map(|lines| (kind, lines)),
        }
    }
}

/// Each fault has one line that matches, however many it prints.
fn kind_of(message: &str) -> Option<&'static str> {
    let (has, begins) =
        (|words: &str| message.contains(words), |words: &str| message.starts_with(words));
    // Every oops is numbered, as in "Oops: 0002 [#1] SMP".
    let number = message.split_once(" [#").and_then(|(_, rest)| rest.split_once(']'));
    let kinds = [
        ("oops", number.is_some_and(|(number, _)| number.parse::<u32>().is_ok())),
        ("soft_lockup", has("BUG: soft lockup")),
        ("hard_lockup", has("detected hard LOCKUP")),
        ("hung_task", begins("INFO: task ") && has(" for more than ")),
        ("rcu_stall", has("INFO: rcu_") && has("detected stall")),
        ("warning", begins("WARNING: ") && has("+0x")),
        ("io_error", has(" error, dev ")),
        (
            "filesystem_error",
            ["EXT4-fs error", "BTRFS error", "BTRFS critical"].into_iter().any(begins)
                || begins("XFS (")
                    && (has("orruption detected") || has("Shutting down filesystem")),
        ),
    ];
    kinds.into_iter().find(|(_, is_it)| *is_it).map(|(kind, _)| kind)
}

/// Extracts NAME from a line such as `RIP: 0010:NAME.isra.0+0x1a/0x40`. It skips lines with "?", which
/// are the kernel's guesses, and scheduler functions, which appear in the trace of every waiting task.
fn function_in(message: &str) -> Option<&str> {
    let (before, offsets) = message.split_once("+0x")?;
    let name = before.rsplit([' ', ':']).next()?.split('.').next()?;
    let is_name =
        !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let is_telling = !before.contains('?') && !name.contains("schedule") && name != "__switch_to";
    (is_name && is_telling && offsets.contains("/0x")).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::root::testing::tree;
    use crate::samplers::sampled;

    /// Simulated, in the kernel's formats.
    const LOG: &str = "\
1,10,5,-;BUG: kernel NULL pointer dereference, address: 0000000000000008
4,11,5,-;Oops: 0002 [#1] PREEMPT SMP NOPTI
4,12,5,-;CPU: 3 PID: 77 Comm: secret Not tainted 6.1.0 #1
4,13,5,-;RIP: 0010:tcp_ack.isra.0+0x1a/0x40
0,14,6,-;watchdog: BUG: soft lockup - CPU#2 stuck for 23s! [secret:9]
4,15,6,-;pc : wb_writeback+0x10/0x2c0
3,16,7,-;INFO: task secret:12 blocked for more than 120 seconds.
6,17,7,-; __schedule+0x34d/0x9e0
6,18,7,-; ? up_read+0x3/0x60
6,19,7,-; jbd2_log_wait_commit+0xd8/0x140 [jbd2]
4,20,8,-;WARNING: CPU: 0 PID: 1 at net/sched/sch_generic.c:525 dev_watchdog+0x207/0x210
3,21,9,-;I/O error, dev sda, sector 8 op 0x0:(READ)
 DEVICE=b8:0
2,22,9,-;EXT4-fs error (device sda1): ext4_lookup:1857: inode #2: comm secret
12,23,9,-;watchdog: BUG: soft lockup - written by a process
4,24,9,-;WARNING: this CPU is vulnerable
";

    #[test]
    fn each_fault_counts_once_and_only_a_functions_name_is_kept() {
        let (_dir, root) = tree(&[("dev/kmsg", LOG)]);
        let mut sampler = KernelLog::new(&root, None);
        let sums = sampled(&mut sampler).measurements;
        let kinds = ["filesystem_error", "hung_task", "io_error", "oops", "soft_lockup", "warning"];
        assert_eq!(sums.kernel_faults, kinds.map(|kind| (kind.to_owned(), 1)).into());
        let functions = ["jbd2_log_wait_commit", "tcp_ack", "wb_writeback", "dev_watchdog"];
        assert_eq!(Vec::from_iter(sums.faulting_functions.values()), functions);
        assert_eq!(sampled(&mut sampler).measurements.kernel_faults, [("oops".into(), 0)].into());
    }

    proptest::proptest! {
        #![proptest_config(crate::text::seeded())]

        #[test]
        fn whatever_is_logged_only_a_plain_name_leaves(message in ".{0,20}\\+0x1/0x2.{0,9}") {
            let name = function_in(&message).unwrap_or("none");
            proptest::prop_assert!(name.chars().all(|one| one.is_ascii_alphanumeric() || one == '_'));
        }
    }
}
