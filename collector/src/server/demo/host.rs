//! One simulated host, which makes the reports that an agent would.

use std::f64::consts::TAU;

use patchwatch_analysis::label;
use patchwatch_proto::{
    Canaries, Count, Cpu, Database, Disk, Fingerprint, Histogram, Host, Measurements, Network,
    Report, Stream, SyscallClasses, Syscalls,
};
use patchwatch_summary::{DAY, FIVE_MINUTES, MINUTE};

use super::accounts::{HostGroup, Level, Patch, USUAL_CONTEXT};
use super::profile;

/// The longest that a collector takes, so that days of history load in seconds.
pub(super) const INTERVAL: i64 = FIVE_MINUTES;
const CORES: u32 = 4;
/// How far load swings about its mean over a day.
const SWING: f64 = 0.3;

/// A primary's requests, latency and CPU, as multiples of a replica's.
const PRIMARY_LOAD: f64 = 2.5;

pub(super) struct SimulatedHost {
    name: String,
    group: &'static HostGroup,
    number: usize,
    /// The time from which the group's `ago` count back.
    epoch: i64,
    /// What its latency is against the group's.
    own_level: f64,
    rng: fastrand::Rng,
}

/// What the patches that a host has do together.
struct PatchCost {
    added_us: f64,
    factor: f64,
    syscall_ns: f64,
    cpu_factor: f64,
    disk_factor: f64,
}

impl SimulatedHost {
    pub(super) fn new(group: &'static HostGroup, number: usize, epoch: i64, seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (name, own_level) =
            (format!("sim-{}-{:02}", group.name, number + 1), noise(&mut rng, 0.03));
        Self { name, group, number, epoch, own_level, rng }
    }

    pub(super) fn instance_type(&self) -> String {
        format!("sim-{}", self.group.instance_type)
    }

    /// Whether it is in a cluster.
    pub(super) fn is_member(&self) -> bool {
        self.number < self.group.members.len()
    }

    /// A label by which a wave of the hypervisor's patch can be declared.
    pub(super) fn wave(&self) -> String {
        (self.number / 3 + 1).to_string()
    }

    /// Each patch that it gets, and when.
    pub(super) fn patches(&self) -> impl Iterator<Item = (&'static Patch, i64)> {
        self.group
            .patches
            .iter()
            .filter_map(|patch| Some((patch, self.epoch - patch.ago.get(self.number)?)))
    }

    /// `None` once it has gone silent.
    pub(super) fn report(&mut self, time: i64) -> Option<Report> {
        let is_last = self.number + 1 == self.group.peaks.len();
        if self.group.silent_for.is_some_and(|span| is_last && time > self.epoch - span) {
            return None;
        }
        let (host, measurements) = (Some(self.description(time)), self.measure(time));
        let cost = self.cost(time);
        let profile = (time > self.epoch - profile::KEPT)
            .then(|| profile::of(&measurements, cost.cpu_factor, &mut self.rng));
        Some(Report {
            sequence: (time / INTERVAL).unsigned_abs(),
            time,
            uptime_ms: None,
            host,
            measurements: Some(measurements),
            profile,
        })
    }

    fn replication(&self, time: i64) -> Option<Database> {
        let is_replica = self.is_member() && !self.is_primary(time);
        is_replica.then(|| Database {
            name: "db".into(),
            replicating: Some(true),
            replication_lag_ms: Some(40.0),
            ..Database::default()
        })
    }

    fn is_primary(&self, time: i64) -> bool {
        self.group.members.get(self.number).is_some_and(|member| {
            member.began_as_primary != member.switched.is_some_and(|ago| time >= self.epoch - ago)
        })
    }

    fn description(&self, time: i64) -> Host {
        let owned = |(name, value): &(&str, &str)| ((*name).to_owned(), (*value).to_owned());
        let flaws = [
            ("meltdown", "Vulnerable"),
            ("spectre_v1", "Mitigation: __user pointer sanitization"),
            ("spectre_v2", "Vulnerable"),
        ];
        let mut print = Fingerprint {
            kernel: Some(self.group.kernel.into()),
            microcode: Some("0xba".into()),
            pti: Some(false),
            mitigations: flaws.iter().map(owned).collect(),
            ..Fingerprint::default()
        };
        let mut host = Host {
            name: self.name.clone(),
            instance_type: Some(self.instance_type()),
            labels: self
                .group
                .labels
                .iter()
                .chain(&[(label::SIMULATED, "true")])
                .map(owned)
                .collect(),
            interval_ms: INTERVAL as u32,
            agent_version: "simulated".into(),
            context: USUAL_CONTEXT.iter().chain(self.group.context).map(owned).collect(),
            ..Host::default()
        };
        if self.group.patches.iter().any(|patch| matches!(patch.level, Level::Hypervisor(_))) {
            host.labels.insert("wave".into(), self.wave());
        }
        if let Some(member) = self.group.members.get(self.number) {
            host.labels.insert(label::CLUSTER.into(), format!("sim-orders-{}", member.cluster));
            host.labels.insert(
                label::ROLE.into(),
                if self.is_primary(time) { "primary" } else { "replica" }.into(),
            );
        }
        for (patch, since) in self.patches().filter(|(_, since)| *since <= time) {
            host.context.extend(patch.also.iter().map(owned));
            match patch.level {
                Level::Kernel(kernel) => {
                    (print.kernel, print.pti) = (Some(kernel.into()), Some(true));
                    print.mitigations.insert("meltdown".into(), "Mitigation: PTI".into());
                }
                Level::Microcode(revision) => {
                    print.microcode = Some(revision.into());
                    print.mitigations.insert("spectre_v2".into(), "Mitigation: IBRS".into());
                }
                Level::Hypervisor(_) => continue,
            }
            host.boot_id = format!("simulated-{since}");
        }
        Host { fingerprint: Some(print), ..host }
    }

    fn cost(&self, time: i64) -> PatchCost {
        let mut cost = PatchCost {
            added_us: 0.0,
            factor: 1.0,
            syscall_ns: 0.0,
            cpu_factor: 1.0,
            disk_factor: 1.0,
        };
        for (patch, since) in self.patches().filter(|(_, since)| *since <= time) {
            let reboots = !matches!(patch.level, Level::Hypervisor(_));
            let cold_caches = if reboots {
                0.4 * ((since - time) as f64 / (8 * MINUTE) as f64).exp()
            } else {
                0.0
            };
            cost.added_us += patch.added_us;
            cost.factor *= patch.factor * (1.0 + cold_caches);
            cost.factor *= if self.is_primary(time) { patch.primary_factor } else { 1.0 };
            cost.syscall_ns += patch.syscall_ns;
            cost.cpu_factor *= patch.cpu_factor;
            cost.disk_factor *= patch.disk_factor;
        }
        cost
    }

    fn measure(&mut self, time: i64) -> Measurements {
        let (group, cost, millis) = (self.group, self.cost(time), INTERVAL.unsigned_abs());
        // The day peaks five hours before the epoch, so that every run shows the same story.
        let day = 1.0 + SWING * (TAU * ((time - self.epoch) as f64 / DAY as f64 + 0.2)).cos();
        let role = if self.is_primary(time) { PRIMARY_LOAD } else { 1.0 };
        let peak = role * group.peaks[self.number];
        let pace = if group.closed_loop { cost.factor.recip() } else { 1.0 };
        let demand = day * pace * noise(&mut self.rng, 0.02);
        let requests = group.requests_per_second * peak / 50.0 * demand * millis as f64 / 1000.0;
        let level = role
            * group.median_us
            * self.own_level
            * demand.powf(0.05)
            * noise(&mut self.rng, 0.012);
        let timings = timings(level * cost.factor, cost.added_us, requests);
        let busy =
            peak * demand / (1.0 + SWING) * cost.cpu_factor / pace * noise(&mut self.rng, 0.01);
        let cpus = self.cpus(busy, requests);

        let mut about = |amount: f64| (amount * noise(&mut self.rng, 0.01)) as u64;
        let syscalls = about(group.syscalls_per_request * requests) as f64;
        let rest = 1.0 - group.lock_share;
        let shares = [
            0.3 * rest,
            0.2 * rest,
            0.3 * rest,
            0.12 * rest,
            group.lock_share,
            0.02 * rest,
            0.03 * rest,
            0.03 * rest,
        ];
        let classes = SyscallClasses::from_counts(shares.map(|share| (share * syscalls) as u64));
        let (reads, packets) = (about(requests / 4.0), about(requests));
        let read_ms = about(reads as f64 * 0.12 * cost.disk_factor);
        let mut canary = |nanos: f64| Some(about(1000.0 * nanos) as f32 / 1000.0);
        let canaries = Canaries {
            syscall_ns: canary(90.0 + cost.syscall_ns),
            vm_exit_ns: canary(1200.0),
            context_switch_ns: canary(2400.0 + 2.0 * cost.syscall_ns),
            arithmetic_ns: canary(100.0),
        };
        let (histogram, sum_us) = (timings.encode(), Some(timings.sum_us()));
        Measurements {
            millis,
            cpus,
            context_switches: Some(Count::exact(about(3.0 * requests), millis)),
            interrupts: Some(Count::exact(about(2.0 * requests), millis)),
            syscalls: Some(Syscalls {
                total: Some(Count::exact(classes.counts().iter().sum(), millis)),
                classes: Some(classes),
            }),
            streams: vec![Stream {
                name: "query".into(),
                source: "statsd".into(),
                histogram,
                sum_us,
                ..Stream::default()
            }],
            disks: vec![Disk { name: "sda".into(), millis, reads, read_ms, ..Disk::default() }],
            network: Some(Network {
                millis,
                rx_packets: packets,
                tx_packets: packets,
                rx_bytes: 200 * packets,
                tx_bytes: 900 * packets,
            }),
            canaries: Some(canaries),
            databases: self.replication(time).into_iter().collect(),
            ..Measurements::default()
        }
    }

    fn cpus(&mut self, busy_pct: f64, requests: f64) -> Vec<Cpu> {
        let core = |cpu: u32| {
            let (network, weight) = match (self.group.one_queue, cpu) {
                (true, 0) => (0.86, 1.45),
                (true, _) => (0.14 / 3.0, 0.85),
                (false, _) => (0.25, 1.0),
            };
            let busy = (busy_pct * weight * noise(&mut self.rng, 0.015)).min(100.0);
            let ticks = |percent: f64| (percent * INTERVAL as f64 / 1000.0) as u64;
            let softirq = busy * network * if self.group.one_queue { 0.5 } else { 0.2 };
            Cpu {
                cpu,
                user: ticks(0.7 * (busy - softirq)),
                system: ticks(0.3 * (busy - softirq)),
                softirq: ticks(softirq),
                idle: ticks(100.0 - busy),
                steal: Some(0),
                network_softirqs: Some((network * requests) as u64),
                busiest_second_pct: Some((1.1 * busy).min(100.0) as u32),
                ..Cpu::default()
            }
        };
        (0..CORES).map(core).collect()
    }
}

/// A log-normal distribution, filled in from its density since a draw for each request would take hours.
fn timings(median_us: f64, added_us: f64, requests: f64) -> Histogram {
    const STEP: f64 = 0.08;
    let mut timings = Histogram::default();
    for z in (-36..=45).map(|place| f64::from(place) * STEP) {
        let share = STEP * (-0.5 * z * z).exp() / TAU.sqrt();
        timings.record(
            (1000.0 * (median_us * (0.4 * z).exp() + added_us)) as u64,
            (share * requests).round() as u64,
        );
    }
    timings
}

/// A factor near one, with about this standard deviation.
pub(super) fn noise(rng: &mut fastrand::Rng, spread: f64) -> f64 {
    1.0 + spread * 2.0 * (rng.f64() + rng.f64() + rng.f64() - 1.5)
}
