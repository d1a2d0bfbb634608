//! Processes that the kernel killed for want of memory, on the host or under a cgroup's limit.

use patchwatch_proto::Unavailable;

use super::{Baseline, HostSample, Sampler, unavailable};
use crate::root::Root;

pub(super) struct OomKills {
    root: Root,
    baseline: Baseline<u64>,
}

impl OomKills {
    pub(super) fn new(root: &Root) -> Self {
        Self { root: root.clone(), baseline: Baseline::new(read(root)) }
    }
}

impl Sampler for OomKills {
    fn name(&self) -> &str {
        "oom_kills"
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        let now = read(&self.root)?;
        let before = self.baseline.replace(&now);
        sample.measurements.oom_kills = before.and_then(|(before, _)| now.checked_sub(before));
        Ok(())
    }
}

/// Kills since boot.
fn read(root: &Root) -> Result<u64, Unavailable> {
    let vmstat = super::read(root, "proc/vmstat")?;
    let kills = vmstat.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok());
    kills.ok_or_else(|| unavailable("/proc/vmstat has no oom_kill", "run Linux 4.13 or later"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::root::testing::{tree, write};
    use crate::samplers::sampled;

    #[test]
    fn only_the_kills_of_each_interval_are_reported() {
        let (_dir, root) = tree(&[("proc/vmstat", "drop_slab 0\noom_kill 3\npgfault 9\n")]);
        let mut sampler = OomKills::new(&root);
        for (total, expected) in [(3, Some(0)), (5, Some(2)), (1, None), (2, Some(1))] {
            write(&root, "proc/vmstat", &format!("drop_slab 0\noom_kill {total}\npgfault 9\n"));
            assert_eq!(sampled(&mut sampler).measurements.oom_kills, expected);
        }
    }

    #[test]
    fn a_kernel_without_the_counter_reports_nothing_rather_than_zero() {
        let (_dir, root) = tree(&[("proc/vmstat", "drop_slab 0\npgfault 9\n")]);
        let mut sample = HostSample::default();
        let why = OomKills::new(&root).sample(&mut sample).unwrap_err();
        assert_eq!(
            (sample.measurements.oom_kills, &*why.remedy),
            (None, "run Linux 4.13 or later")
        );
    }
}
