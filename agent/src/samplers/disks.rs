//! Completed reads and writes of each disk, and the time that they took.

use std::collections::BTreeMap;

use patchwatch_proto::{Disk, Unavailable, limits};

use super::{Baseline, HostSample, Sampler, read};
use crate::root::Root;
use crate::text;

/// Reads, milliseconds reading, writes and milliseconds writing, by device.
type DiskCounters = BTreeMap<String, [u64; 4]>;

pub(super) struct Disks {
    root: Root,
    baseline: Baseline<DiskCounters>,
}

impl Disks {
    pub(super) fn new(root: &Root) -> Self {
        let baseline = Baseline::new(read(root, "proc/diskstats").map(|text| parse(&text)));
        Self { root: root.clone(), baseline }
    }
}

impl Sampler for Disks {
    fn name(&self) -> &str {
        "disks"
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        let now = parse(&read(&self.root, "proc/diskstats")?);
        let Some((before, millis)) = self.baseline.replace(&now) else { return Ok(()) };
        // The kernel prints the times as 32-bit numbers, which wrap within days on a busy disk.
        // A rise of over 24 days is a time that went back, as after a live migration.
        let time = |now: u64, before: u64| u64::try_from(now.wrapping_sub(before) as i32).ok();
        let mut went_back = 0;
        let mut disks = now.into_iter().filter_map(|(name, now)| {
            let before = before.get(&name)?;
            let (reads, writes) = (now[0].checked_sub(before[0])?, now[2].checked_sub(before[2])?);
            let times = time(now[1], before[1]).zip(time(now[3], before[3]));
            went_back += u64::from(times.is_none());
            let (read_ms, write_ms) = times?;
            Some(Disk { name, millis, reads, writes, read_ms, write_ms })
        });
        sample.measurements.disks = disks.by_ref().take(limits::DISKS).collect();
        sample.dropped("disks_over_report_limit", disks.count() as u64);
        sample.dropped("disk_time_went_back", went_back);
        Ok(())
    }
}

/// Whether a device is a real disk, and not virtual or stacked on other devices.
pub(super) fn is_measured(name: &str) -> bool {
    let others =
        ["loop", "ram", "zram", "dm-", "md", "sr", "fd", "bcache", "zd", "drbd", "emcpower"];
    !others.iter().any(|kind| name.starts_with(kind))
}

/// Leaves out partitions and stacked devices, so that nothing counts twice.
fn parse(text: &str) -> DiskCounters {
    let mut disks = DiskCounters::new();
    let mut disk = "";
    for line in text.lines() {
        let fields: Vec<_> = line.split_ascii_whitespace().take(11).collect();
        let [_, _, name, reads, _, _, read_ms, writes, _, _, write_ms] = fields[..] else {
            continue;
        };
        if !is_measured(name) || is_partition(name, disk) {
            continue;
        }
        disk = name;
        if let [Ok(a), Ok(b), Ok(c), Ok(d)] = [reads, read_ms, writes, write_ms].map(str::parse) {
            disks.insert(text::name(name), [a, b, c, d]);
        }
    }
    disks.remove("");
    // Older kernels count a multipath NVMe disk's I/O on its paths alone, and newer ones on both.
    for (path, head) in Vec::from_iter(disks.keys().filter_map(|n| Some((n.clone(), head_of(n)?))))
    {
        let is_counted = disks.get(&head).is_some_and(|counters| *counters != [0; 4]);
        disks.remove(if is_counted { &path } else { &head });
    }
    disks
}

/// `nvme0c1n2` is controller 1's path to `nvme0n2`.
fn head_of(path: &str) -> Option<String> {
    let (subsystem, rest) = path.strip_prefix("nvme")?.split_once('c')?;
    Some(format!("nvme{subsystem}n{}", rest.split_once('n')?.1))
}

/// Partitions follow their disk: `sda1` after `sda`, and `nvme0n1p1` after `nvme0n1`.
fn is_partition(name: &str, disk: &str) -> bool {
    let numbered = disk.ends_with(|last: char| last.is_ascii_digit());
    let number = name.strip_prefix(disk).filter(|_| !disk.is_empty());
    let number = number.and_then(|rest| if numbered { rest.strip_prefix('p') } else { Some(rest) });
    number.is_some_and(|number| number.parse::<u32>().is_ok())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::root::testing::{tree, write};
    use crate::samplers::sampled;

    #[test]
    fn only_whole_disks_are_listed() {
        let names = ["loop0", "sda", "sda1", "sdaa", "nvme0n1", "nvme0n1p2", "nvme0n10", "dm-0"];
        let text = names.map(|name| format!("8 0 {name} 1 0 0 2 3 0 0 4 0 0 0\n")).concat();
        assert_eq!(Vec::from_iter(parse(&text).keys()), ["nvme0n1", "nvme0n10", "sda", "sdaa"]);
    }

    #[test]
    fn times_may_wrap() {
        let (_dir, root) = tree(&[("proc/diskstats", "8 0 sda 10 0 0 4294967290 5 0 0 7 0 0 0")]);
        let mut disks = Disks::new(&root);
        write(&root, "proc/diskstats", "8 0 sda 30 0 0 4 6 0 0 9 0 0 0");
        let disk = sampled(&mut disks).measurements.disks.remove(0);
        assert_eq!((disk.reads, disk.read_ms, disk.writes, disk.write_ms), (20, 10, 1, 2));
    }

    #[test]
    fn stacked_disks_and_multipath_count_once() {
        let line = |(name, reads)| format!("8 0 {name} {reads} 0 0 0 0 0 0 0 0 0 0\n");
        let counted = [("sda", 9), ("bcache0", 9), ("zd0", 9), ("drbd0", 9), ("nvme0c0n1", 9)];
        let multipath = [("nvme0n1", 9), ("nvme1c1n1", 9), ("nvme1n1", 0)];
        let text = String::from_iter(counted.into_iter().chain(multipath).map(line));
        assert_eq!(Vec::from_iter(parse(&text).keys()), ["nvme0n1", "nvme1c1n1", "sda"]);
    }

    #[test]
    fn a_time_that_went_back_is_absent() {
        let (_dir, root) = tree(&[("proc/diskstats", "8 0 sda 10 0 0 5000 5 0 0 7 0 0 0")]);
        let mut disks = Disks::new(&root);
        write(&root, "proc/diskstats", "8 0 sda 30 0 0 4990 6 0 0 9 0 0 0");
        let sums = sampled(&mut disks).measurements;
        assert_eq!((sums.disks.len(), sums.dropped["disk_time_went_back"]), (0, 1));
    }
}
