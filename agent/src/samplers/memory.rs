//! How much memory is left, how much the kernel holds for itself, and what a shortage costs.

use patchwatch_proto::{Count, Memory, Unavailable};

use super::{Baseline, HostSample, Sampler, read};
use crate::root::{Root, field};

pub(super) struct MemoryUse {
    root: Root,
    /// Major faults and reclaimed pages since boot.
    baseline: Baseline<[Option<u64>; 2]>,
}

impl MemoryUse {
    pub(super) fn new(root: &Root) -> Self {
        Self { root: root.clone(), baseline: Baseline::new(counters(root)) }
    }
}

impl Sampler for MemoryUse {
    fn name(&self) -> &str {
        "memory"
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        let memory = sample.measurements.memory.insert(sizes(&read(&self.root, "proc/meminfo")?));
        let now = counters(&self.root)?;
        if let Some((before, millis)) = self.baseline.replace(&now) {
            let rise = |at: usize| Some(Count::exact(now[at]?.checked_sub(before[at]?)?, millis));
            (memory.major_faults, memory.reclaimed_pages) = (rise(0), rise(1));
        }
        Ok(())
    }
}

fn sizes(meminfo: &str) -> Memory {
    Memory::of_meminfo(|name| {
        let text = field(meminfo, name)?;
        let (number, unit) = text.strip_suffix(" kB").map_or((text, 1), |number| (number, 1024));
        number.parse::<u64>().ok()?.checked_mul(unit)
    })
}

/// Old kernels count reclaim for each zone, as in `pgsteal_kswapd_normal`.
fn counters(root: &Root) -> Result<[Option<u64>; 2], Unavailable> {
    let vmstat = read(root, "proc/vmstat")?;
    let sum = |names: &[&str]| {
        let lines = vmstat.lines().filter(|line| names.iter().any(|name| line.starts_with(name)));
        lines.filter_map(|line| line.split_once(' ')?.1.parse().ok()).reduce(u64::saturating_add)
    };
    Ok([sum(&["pgmajfault "]), sum(&["pgsteal_kswapd", "pgsteal_direct"])])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::root::testing::{tree, write};
    use crate::samplers::sampled;

    #[test]
    fn the_kernels_share_is_what_no_process_cache_or_huge_page_has() {
        let meminfo = "MemTotal: 10000 kB\nMemFree: 1000 kB\nActive: 2000 kB\nInactive: 1500 kB\n\
            Active(anon): 7 kB\nUnevictable: 0 kB\nSReclaimable: 500 kB\nHugePages_Total: 2\nHugepagesize: 2048 kB\n";
        let vmstat = |n| {
            format!("pgmajfault {n}\npgsteal_kswapd {n}\npgsteal_direct {n}\npgsteal_file {n}\n")
        };
        let (_dir, root) = tree(&[("proc/meminfo", meminfo), ("proc/vmstat", &vmstat(5))]);
        let mut sampler = MemoryUse::new(&root);
        write(&root, "proc/vmstat", &vmstat(8));
        let memory = sampled(&mut sampler).measurements.memory.unwrap();
        assert_eq!((memory.kernel_bytes, memory.available_bytes), (Some(904 * 1024), None));
        assert_eq!(
            [memory.major_faults, memory.reclaimed_pages].map(|one| one.unwrap().count),
            [3, 6]
        );
    }
}
