//! Each core's time by mode, busiest second and network softirqs; switches and interrupts.

pub(super) mod stat;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use patchwatch_proto::{Count, Cpu, Unavailable, limits};
use stat::Stat;

use super::{Baseline, HostSample, Sampler, read, unavailable};
use crate::root::Root;

/// A second counts as a core's busiest only if it has this many ticks (half a second). Fewer are too imprecise.
const SECOND_TICKS: u64 = 50;

pub(super) struct Cpus {
    root: Root,
    baseline: Baseline<Stat>,
    softirqs: BTreeMap<u32, u32>,
    second_began: BTreeMap<u32, Cpu>,
    busiest: BTreeMap<u32, u32>,
}

impl Cpus {
    pub(super) fn new(root: &Root) -> Self {
        let stat = read_stat(root);
        Self {
            root: root.clone(),
            second_began: stat.clone().unwrap_or_default().cores,
            baseline: Baseline::new(stat),
            softirqs: read_softirqs(root),
            busiest: BTreeMap::new(),
        }
    }

    fn end_second(&mut self, cores: BTreeMap<u32, Cpu>) {
        for (number, now) in &cores {
            let ticks = self.second_began.get(number).and_then(|before| stat::since(now, before));
            let ticks = ticks.filter(|ticks| stat::own_ticks(ticks) >= SECOND_TICKS);
            if let Some(shares) = ticks.and_then(|ticks| ticks.shares()) {
                let busiest = self.busiest.entry(*number).or_default();
                *busiest = (*busiest).max(shares.busy_pct.round() as u32);
            }
        }
        self.second_began = cores;
    }
}

impl Sampler for Cpus {
    fn name(&self) -> &str {
        "cpu"
    }

    fn each_second(&mut self) {
        self.end_second(read_stat(&self.root).unwrap_or_default().cores);
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        let now = read_stat(&self.root)?;
        self.end_second(now.cores.clone());
        let busiest = std::mem::take(&mut self.busiest);
        let softirqs_before = std::mem::replace(&mut self.softirqs, read_softirqs(&self.root));
        let Some((before, millis)) = self.baseline.replace(&now) else { return Ok(()) };

        let both = now.cores.values().filter_map(|core| Some((core, before.cores.get(&core.cpu)?)));
        let cores: Vec<_> = both.map(|(now, before)| stat::since(now, before)).collect();
        let measurements = &mut sample.measurements;
        if !cores.is_empty() && cores.iter().all(Option::is_none) {
            measurements.counter_resets += 1;
            return Ok(());
        }
        for mut core in cores.into_iter().flatten().take(limits::CPUS) {
            let softirqs = self.softirqs.get(&core.cpu).zip(softirqs_before.get(&core.cpu));
            let softirqs = softirqs.map(|(now, before)| now.wrapping_sub(*before));
            // The 32-bit counters wrap. A difference of half their range means that one fell
            // instead.
            core.network_softirqs = softirqs.filter(|&count| count < 1 << 31).map(u64::from);
            core.busiest_second_pct = busiest.get(&core.cpu).copied();
            measurements.cpus.push(core);
        }
        let count = |now: Option<u64>, before: Option<u64>| {
            Some(Count::exact(now?.checked_sub(before?)?, millis))
        };
        measurements.context_switches = count(now.context_switches, before.context_switches);
        measurements.interrupts = count(now.interrupts, before.interrupts);
        Ok(())
    }
}

fn read_stat(root: &Root) -> Result<Stat, Unavailable> {
    let stat = Stat::parse(&read(root, "proc/stat")?);
    let empty = || unavailable("/proc/stat lists no core", "let the agent read the host's /proc");
    if stat.cores.is_empty() { Err(empty()) } else { Ok(stat) }
}

fn read_softirqs(root: &Root) -> BTreeMap<u32, u32> {
    stat::parse_network_softirqs(&root.read_often("proc/softirqs").unwrap_or_default())
}
