//! Parses `/proc/stat` and `/proc/softirqs`, and takes differences of their counters.

use std::collections::BTreeMap;

use patchwatch_proto::Cpu;

/// A counter that falls by no more than this has not been reset.
const JITTER_TICKS: u64 = 5;

#[derive(Clone, Debug, Default)]
pub(crate) struct Stat {
    /// Ticks since boot, by core number. An offline core is absent.
    pub(crate) cores: BTreeMap<u32, Cpu>,
    pub(crate) context_switches: Option<u64>,
    pub(crate) interrupts: Option<u64>,
}

impl Stat {
    pub(crate) fn parse(text: &str) -> Self {
        let mut stat = Self::default();
        for line in text.lines() {
            let mut words = line.split_ascii_whitespace();
            let name = words.next().unwrap_or_default();
            // The bound keeps sums of counters from overflowing.
            let mut next = || words.next()?.parse::<u64>().ok().filter(|&n| n < 1 << 60);
            match name {
                "ctxt" => stat.context_switches = next(),
                "intr" => stat.interrupts = next(),
                _ => stat.cores.extend(parse_core(name, next).map(|core| (core.cpu, core))),
            }
        }
        stat
    }
}

/// Guest time is not read, because `user` and `nice` already hold it.
fn parse_core(name: &str, mut next: impl FnMut() -> Option<u64>) -> Option<Cpu> {
    Some(Cpu {
        cpu: name.strip_prefix("cpu")?.parse().ok()?,
        user: next()?,
        nice: next()?,
        system: next()?,
        idle: next()?,
        iowait: next()?,
        irq: next()?,
        softirq: next()?,
        steal: next(),
        ..Cpu::default()
    })
}

/// The ticks between two readings of a core, or `None` if its counters were reset.
pub(crate) fn since(now: &Cpu, before: &Cpu) -> Option<Cpu> {
    if own_ticks(now) + JITTER_TICKS < own_ticks(before) {
        return None;
    }
    let rise = |mode: fn(&Cpu) -> u64| mode(now).saturating_sub(mode(before));
    let mut ticks = Cpu {
        cpu: now.cpu,
        user: rise(|core| core.user),
        nice: rise(|core| core.nice),
        system: rise(|core| core.system),
        idle: rise(|core| core.idle),
        iowait: rise(|core| core.iowait),
        irq: rise(|core| core.irq),
        softirq: rise(|core| core.softirq),
        ..Cpu::default()
    };
    // Some hypervisors make steal leap either way while the other modes stay sane.
    let most = own_ticks(&ticks).max(100).saturating_mul(100);
    let steal = now.steal.zip(before.steal).filter(|(now, before)| now + JITTER_TICKS >= *before);
    ticks.steal = steal.map(|(now, before)| now.saturating_sub(before)).filter(|&n| n <= most);
    Some(ticks)
}

pub(crate) fn busy_ticks(core: &Cpu) -> u64 {
    core.user + core.nice + core.system + core.irq + core.softirq
}

pub(super) fn own_ticks(core: &Cpu) -> u64 {
    busy_ticks(core) + core.idle + core.iowait
}

/// NET_RX plus NET_TX by core number. The kernel's counters have 32 bits, and wrap.
pub(super) fn parse_network_softirqs(text: &str) -> BTreeMap<u32, u32> {
    let row = |name| {
        let row = text.lines().find_map(|line| line.trim_start().strip_prefix(name));
        row.unwrap_or_default().split_ascii_whitespace().map(|count| count.parse::<u32>().ok())
    };
    let cores = text.lines().next().unwrap_or_default().split_ascii_whitespace();
    let counts = cores.zip(row("NET_RX:").zip(row("NET_TX:")));
    let entry = |(core, (rx, tx)): (&str, (Option<u32>, Option<u32>))| {
        Some((core.strip_prefix("CPU")?.parse().ok()?, rx?.wrapping_add(tx?)))
    };
    counts.filter_map(entry).collect()
}
