//! Counters that the kernel always keeps, by which samples are scaled to the whole interval.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use super::estimator::GaugeSpan;
use crate::root::Root;
use crate::samplers::cpu::stat::{self, Stat};
use crate::sys::clock;

const OWN_NETWORK: &str = "proc/self/net/snmp";

/// Reading the CPU time of more processes than this, twice a window, would cost too much.
const PROCESSES: usize = 32;

pub(super) struct HostGauges {
    root: Root,
    /// The network namespaces that matter, by the inode of their `snmp` file.
    networks: BTreeMap<u64, Network>,
    stat: Stat,
    read_at: Instant,
}

struct Network {
    path: String,
    segments: Option<u64>,
    rise: u64,
}

/// The gauges that one database moves by itself.
#[derive(Default)]
pub(super) struct DatabaseGauges {
    network: Option<u64>,
    cpu: BTreeMap<u32, Duration>,
}

impl HostGauges {
    pub(super) fn new() -> Self {
        let (root, read_at) = (Root::live(), Instant::now());
        let mut gauges = Self { root, networks: BTreeMap::new(), stat: Stat::default(), read_at };
        gauges.follow(std::iter::empty());
        gauges.advance();
        gauges
    }

    /// Counts TCP segments in the agent's namespace, and in those of these main processes.
    pub(super) fn follow<'a>(
        &mut self,
        databases: impl Iterator<Item = (Option<u32>, &'a mut DatabaseGauges)>,
    ) {
        let before = std::mem::take(&mut self.networks);
        let mut add = |path: String| {
            let inode = self.root.path(&path).metadata().ok()?.ino();
            let segments = before.get(&inode).and_then(|known| known.segments);
            self.networks.entry(inode).or_insert(Network { path, segments, rise: 0 });
            Some(inode)
        };
        let agents = add(OWN_NETWORK.into());
        for (pid, own) in databases {
            own.network = pid.map_or(agents, |pid| add(format!("proc/{pid}/net/snmp")));
        }
    }

    /// How far the host's gauges moved since the last call, and the CPU seconds for which it was busy.
    pub(super) fn advance(&mut self) -> (GaugeSpan, f64) {
        let stat = Stat::parse(&self.root.read_often("proc/stat").unwrap_or_default());
        for Network { path, segments, rise: risen } in self.networks.values_mut() {
            let own = path == OWN_NETWORK;
            let text = if own { self.root.read_often(OWN_NETWORK) } else { self.root.read(path) };
            let now = text.ok().and_then(|text| tcp_segments(&text));
            *risen = rise(now, std::mem::replace(segments, now));
        }
        let now = Instant::now();
        let cores = stat.cores.values();
        let ticks = cores.filter_map(|core| stat::since(core, self.stat.cores.get(&core.cpu)?));
        let (busy, system) = ticks
            .fold((0, 0), |(busy, system), t| (busy + stat::busy_ticks(&t), system + t.system));
        let tick = clock::tick().as_secs_f64();
        let span = GaugeSpan {
            seconds: (now - self.read_at).as_secs_f64(),
            segments: self.networks.values().map(|network| network.rise as f64).sum(),
            switches: rise(stat.context_switches, self.stat.context_switches) as f64,
            cpu_ms: system as f64 * tick * 1e3,
        };
        (self.stat, self.read_at) = (stat, now);
        (span, busy as f64 * tick)
    }

    /// Narrows the host's last span to one database's own gauges, so that other databases' load
    /// does not affect its estimate.
    pub(super) fn narrow(
        &self,
        mut span: GaugeSpan,
        own: &mut DatabaseGauges,
        pids: &[u32],
    ) -> GaugeSpan {
        if let Some(network) = own.network.and_then(|inode| self.networks.get(&inode)) {
            span.segments = network.rise as f64;
        }
        if (1..=PROCESSES).contains(&pids.len()) {
            let now = pids.iter().filter_map(|&pid| Some((pid, clock::process_cpu(pid)?)));
            let before = std::mem::replace(&mut own.cpu, now.collect());
            let rises = own.cpu.iter().filter_map(|(pid, now)| now.checked_sub(*before.get(pid)?));
            span.cpu_ms = rises.sum::<Duration>().as_secs_f64() * 1e3;
        } else {
            own.cpu.clear();
        }
        span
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
