//! Counters that the kernel always keeps, by which samples are scaled to the whole interval.

use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use super::estimator::Span;
use crate::root::Root;
use crate::samplers::cpu::stat::{self, Stat};
use crate::sys::clock;

const OWN_NETWORK: &str = "proc/self/net/snmp";

pub(super) struct Gauges {
    root: Root,
    /// One `snmp` file for each network namespace that matters, with its last segment count.
    networks: Vec<(String, Option<u64>)>,
    stat: Stat,
    read_at: Instant,
}

impl Gauges {
    pub(super) fn new() -> Self {
        let (root, read_at) = (Root::live(), Instant::now());
        let mut gauges = Self { root, networks: Vec::new(), stat: Stat::default(), read_at };
        gauges.follow(std::iter::empty());
        gauges.advance();
        gauges
    }

    /// Counts TCP segments in the agent's namespace, and in those of these processes.
    pub(super) fn follow(&mut self, pids: impl Iterator<Item = u32>) {
        let paths = pids.map(|pid| format!("proc/{pid}/net/snmp"));
        let mut seen = std::collections::BTreeSet::new();
        // The file has one inode number for each namespace.
        let distinct =
            |path: &String| self.root.path(path).metadata().is_ok_and(|m| seen.insert(m.ino()));
        let paths = std::iter::once(OWN_NETWORK.to_owned()).chain(paths).filter(distinct);
        let last = |path: &String| self.networks.iter().find(|(known, _)| known == path)?.1;
        self.networks = paths.map(|path| (path.clone(), last(&path))).collect();
    }

    /// What passed since the last call, and the CPU seconds that the host was busy in it.
    pub(super) fn advance(&mut self) -> (Span, f64) {
        let stat = Stat::parse(&self.root.read_often("proc/stat").unwrap_or_default());
        let mut segments = 0;
        for (path, last) in &mut self.networks {
            let own = path == OWN_NETWORK;
            let text = if own { self.root.read_often(OWN_NETWORK) } else { self.root.read(path) };
            let now = text.ok().and_then(|text| tcp_segments(&text));
            segments += rise(now, std::mem::replace(last, now));
        }
        let now = Instant::now();
        let cores = stat.cores.values();
        let ticks = cores.filter_map(|core| stat::since(core, self.stat.cores.get(&core.cpu)?));
        let (busy, system) = ticks
            .fold((0, 0), |(busy, system), t| (busy + stat::busy_ticks(&t), system + t.system));
        let span = Span {
            seconds: (now - self.read_at).as_secs_f64(),
            segments: segments as f64,
            switches: rise(stat.context_switches, self.stat.context_switches) as f64,
            system_ticks: system as f64,
        };
        (self.stat, self.read_at) = (stat, now);
        (span, busy as f64 * clock::tick().as_secs_f64())
    }

    pub(super) fn read_at(&self) -> Instant {
        self.read_at
    }
}

fn rise(now: Option<u64>, before: Option<u64>) -> u64 {
    now.zip(before).map_or(0, |(now, before)| now.saturating_sub(before))
}

fn tcp_segments(snmp: &str) -> Option<u64> {
    let mut rows = snmp.lines().filter(|line| line.starts_with("Tcp:")).map(|row| row.split(' '));
    let columns = rows.next()?.zip(rows.next()?);
    columns
        .filter(|(name, _)| matches!(*name, "InSegs" | "OutSegs"))
        .map(|(_, n)| n.parse::<u64>().ok())
        .sum()
}

#[cfg(test)]
mod tests {
    #[test]
    fn segments_are_found_by_column_name() {
        let snmp = "Ip: A\nIp: 1\nTcp: MaxConn InSegs OutSegs RetransSegs\nTcp: -1 30 12 5\n";
        assert_eq!(super::tcp_segments(snmp), Some(42));
    }
}
