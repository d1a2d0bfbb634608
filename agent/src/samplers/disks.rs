//! Completed reads, writes and flushes of each disk, and the time that they took.

use std::collections::BTreeMap;

use patchwatch_proto::{Disk, Unavailable, limits};

use super::{Baseline, HostSample, Sampler, read};
use crate::root::Root;
use crate::text;

/// By device: a count and its milliseconds for reads, for writes, and from Linux 5.5 for flushes.
type DiskCounters = BTreeMap<String, [Option<(u64, u64)>; 3]>;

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
            let mut rise = |at: usize| {
                let (now, before) = now[at].zip(before[at])?;
                let (count, took) = (now.0.checked_sub(before.0)?, time(now.1, before.1));
                went_back += u64::from(took.is_none());
                Some((count, took?))
            };
            let ((reads, read_ms), (writes, write_ms)) = (rise(0)?, rise(1)?);
            let (flushes, flush_ms) = rise(2).unzip();
            Some(Disk { name, millis, reads, writes, read_ms, write_ms, flushes, flush_ms })
        });
        sample.measurements.disks = disks.by_ref().take(limits::DISKS).collect();
        sample.dropped("disks_over_report_limit", disks.count() as u64);
        sample.dropped("disk_time_went_back", went_back);
        Ok(())
    }
}

/// Leaves out partitions and stacked devices, so that nothing counts twice.
fn parse(text: &str) -> DiskCounters {
    let mut disks = DiskCounters::new();
    let mut disk = "";
    for line in text.lines() {
        let fields: Vec<_> = line.split_ascii_whitespace().collect();
        let Some(&name) = fields.get(2) else { continue };
        if !Disk::is_real(name) || is_partition(name, disk) {
            continue;
        }
        disk = name;
        let number = |at: usize| fields.get(at)?.parse().ok();
        let pairs = [(3, 6), (7, 10), (18, 19)].map(|(count, ms)| number(count).zip(number(ms)));
        disks.insert(text::name(name), pairs);
    }
    disks.remove("");
    // Older kernels count a multipath NVMe disk's I/O on its paths alone, and newer ones on both.
    for (path, head) in Vec::from_iter(disks.keys().filter_map(|n| Some((n.clone(), head_of(n)?))))
    {
        let is_counted =
            disks.get(&head).is_some_and(|all| all.iter().flatten().any(|one| one.0 > 0));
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
    fn flushes_are_counted_where_the_kernel_has_them() {
        let lines =
            |n| format!("8 0 sda 1 0 0 1 1 0 0 1 0 0 0 0 0 0 0 {n} {n}0\n8 9 sdb 1 0 0 1 1 0 0 1");
        let (_dir, root) = tree(&[("proc/diskstats", &lines(2))]);
        let mut disks = Disks::new(&root);
        write(&root, "proc/diskstats", &lines(5));
        let all = sampled(&mut disks).measurements.disks;
        let flushes = Vec::from_iter(all.iter().map(|disk| disk.flushes.zip(disk.flush_ms)));
        assert_eq!(flushes, [Some((3, 30)), None]);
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
