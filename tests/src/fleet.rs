//! Simulated hosts, which make the reports that agents would.

use std::collections::BTreeMap;

use patchwatch_proto::{
    Batch, Count, Cpu, Database, Disk, Fingerprint, Histogram, Host, Measurements, Memory, Report,
    Stream, Syscalls, Tcp, limits,
};
use prost::Message;

use crate::http::Client;

pub const OLD_KERNEL: &str = "6.1.0-47";
pub const NEW_KERNEL: &str = "6.1.0-50";

/// A simulated host. Change its fields between reports to make things happen to it.
#[derive(Clone)]
pub struct SimulatedHost {
    pub host: Host,
    pub agent_id: String,
    pub sequence: u64,
    pub cores: u32,
    pub streams: Vec<String>,
    pub median_us: f64,
    /// Scales the busy share of each core, which is about 40%.
    pub cpu_factor: f64,
    pub requests_per_second: f64,
    /// The standard deviation, in logs, of one report's level.
    pub noise: f64,
    /// It also reports its memory, two disks, TCP, kernel faults and a replica's lag.
    pub has_signals: bool,
    pub rng: fastrand::Rng,
}

impl SimulatedHost {
    /// Two cores and one stream, `query`.
    pub fn new(name: &str, instance_type: &str, interval_ms: u32) -> Self {
        let seed =
            name.bytes().fold(0_u64, |seed, byte| seed.wrapping_mul(131).wrapping_add(byte.into()));
        let mut rng = fastrand::Rng::with_seed(seed);
        let mitigations = BTreeMap::from([("meltdown".into(), "Vulnerable".into())]);
        let fingerprint =
            Fingerprint { kernel: Some(OLD_KERNEL.into()), mitigations, ..Default::default() };
        let host = Host {
            name: name.into(),
            instance_type: Some(instance_type.into()),
            boot_id: format!("{:x}", rng.u64(..)),
            interval_ms,
            agent_version: "simulated".into(),
            fingerprint: Some(fingerprint),
            ..Host::default()
        };
        Self {
            host,
            agent_id: format!("{:x}", rng.u64(..)),
            sequence: rng.u64(..1 << 52),
            cores: 2,
            streams: vec!["query".into()],
            median_us: 300.0 + 100.0 * rng.f64(),
            cpu_factor: 1.0,
            requests_per_second: 2000.0,
            noise: 0.02,
            has_signals: false,
            rng,
        }
    }

    /// The host of the benchmarks: 16 cores, four busy histograms, a full fingerprint, 10 seconds.
    pub fn standard(name: &str, instance_type: &str) -> Self {
        let streams = ["read", "write", "scan", "commit"].map(String::from).into();
        let mut standard = Self { cores: 16, streams, ..Self::new(name, instance_type, 10_000) };
        let flaws =
            (0..18).map(|n| (format!("simulated_flaw_{n}"), "Mitigation: simulated".into()));
        standard.host.fingerprint.as_mut().unwrap().mitigations.extend(flaws);
        standard.host.context.extend((0..12).map(|n| (format!("setting_{n}"), "simulated".into())));
        standard
    }

    pub fn name(&self) -> &str {
        &self.host.name
    }

    pub fn reboot(&mut self) {
        self.host.boot_id = format!("{:x}", self.rng.u64(..));
        self.sequence = self.rng.u64(..1 << 52);
    }

    /// Reboots into a kernel, which makes requests `factor` times as slow.
    pub fn install(&mut self, kernel: &str, factor: f64) {
        self.reboot();
        self.median_us *= factor;
        let print = self.host.fingerprint.as_mut().unwrap();
        print.kernel = Some(kernel.into());
        let meltdown = if kernel == OLD_KERNEL { "Vulnerable" } else { "Mitigation: PTI" };
        print.mitigations.insert("meltdown".into(), meltdown.into());
    }

    pub fn report(&mut self, time: i64) -> Report {
        let millis = u64::from(self.host.interval_ms);
        let level = self.median_us * (self.noise * self.normal()).exp();
        let requests = self.requests_per_second * millis as f64 / 1000.0;
        let streams = (0..self.streams.len()).map(|index| {
            let timings = self.timings(level * (1.0 + index as f64), requests);
            stream(&self.streams[index], &timings)
        });
        let streams = streams.collect();
        let (ticks, factor, rng) = (millis / 10, self.cpu_factor, &mut self.rng);
        let mut share =
            |percent: u64| (factor * (ticks * (10 * percent + rng.u64(..20))) as f64) as u64 / 1000;
        let cpus = (0..self.cores).map(|cpu| {
            let (user, system, softirq, iowait) = (share(25), share(10), share(2), share(1));
            let idle = ticks - user - system - softirq - iowait;
            Cpu { cpu, user, system, softirq, iowait, idle, steal: Some(0), ..Cpu::default() }
        });
        let cpus = cpus.collect();
        let mut count = |each: f64| {
            Some(Count::exact((each * requests * (1.0 + rng.f64() / 50.0)) as u64, millis))
        };
        let (context_switches, interrupts) = (count(4.0), count(3.0));
        let syscalls = Some(Syscalls { total: count(20.0), classes: None });
        let rest = if self.has_signals { self.signals(millis) } else { Measurements::default() };
        self.report_of(
            time,
            Measurements { millis, cpus, streams, context_switches, interrupts, syscalls, ..rest },
        )
    }

    fn signals(&mut self, millis: u64) -> Measurements {
        let mut about = |usual: u64| usual + self.rng.u64(..=usual / 20);
        let disk = |name: &str, writes, write_ms| Disk {
            name: name.into(),
            millis,
            writes,
            write_ms,
            ..Disk::default()
        };
        let replica = Database {
            name: "postgres".into(),
            replicating: Some(true),
            replication_lag_ms: Some(about(20) as f64),
            ..Database::default()
        };
        Measurements {
            memory: Some(Memory {
                total_bytes: Some(64 << 30),
                available_bytes: Some(about(20 << 30)),
                kernel_bytes: Some(about(1 << 30)),
                major_faults: Some(Count::exact(about(millis / 1000), millis)),
                reclaimed_pages: Some(Count::exact(about(millis), millis)),
            }),
            tcp: Some(Tcp { segments: about(8 * millis), retransmits: about(millis / 500) }),
            disks: ["sda", "sdb"].map(|name| disk(name, about(millis), about(millis))).into(),
            databases: vec![replica],
            kernel_faults: [("oops".into(), 0)].into(),
            ..Measurements::default()
        }
    }

    pub fn report_of(&mut self, time: i64, measurements: Measurements) -> Report {
        self.sequence += 1;
        let (host, measurements) = (Some(self.host.clone()), Some(measurements));
        Report { sequence: self.sequence, time, host, measurements, ..Report::default() }
    }

    /// One report for each interval from `from` up to `to`.
    pub fn reports(&mut self, from: i64, to: i64) -> Vec<Report> {
        (from..to).step_by(self.host.interval_ms as usize).map(|time| self.report(time)).collect()
    }

    pub fn batch(&self, reports: &[Report]) -> Batch {
        let reports = reports.iter().map(Message::encode_to_vec).collect();
        Batch {
            agent_id: self.agent_id.clone(),
            boot_id: self.host.boot_id.clone(),
            reports,
            ..Batch::default()
        }
    }

    /// Delivers reports, and returns how many were new.
    #[track_caller]
    pub fn send(&self, collector: &Client, reports: &[Report]) -> u32 {
        let largest = reports.iter().map(Message::encoded_len).max().unwrap_or(1);
        let each = (limits::BODY_BYTES / 2 / largest).clamp(1, 500);
        let acks: Vec<_> =
            reports.chunks(each).map(|chunk| collector.report(&self.batch(chunk))).collect();
        assert!(acks.iter().all(|ack| ack.rejected.is_empty()), "{acks:?}");
        acks.iter().map(|ack| ack.stored).sum()
    }

    /// A log-normal body with a slow tail, drawn bucket by bucket, since a draw for each request
    /// would cost more than the collector under test.
    fn timings(&mut self, median_us: f64, requests: f64) -> Histogram {
        const STEP: f64 = std::f64::consts::LN_2 / 64.0;
        let density = |x: f64, spread: f64| (-0.5 * (x / spread).powi(2)).exp() / (spread * 2.5066);
        static SHARES: std::sync::OnceLock<Vec<f64>> = std::sync::OnceLock::new();
        let places = (-150..350).map(|place| f64::from(place) * STEP);
        let share = |x| STEP * (0.97 * density(x, 0.4) + 0.03 * density(x - 1.2, 0.7));
        let shares = SHARES.get_or_init(|| places.map(share).collect());
        let (mut timings, ratio) = (Histogram::default(), STEP.exp());
        let mut nanos = 1000.0 * median_us * (-150.0 * STEP).exp();
        for share in shares {
            let expected = share * requests;
            let scatter =
                if expected < 1.0 { 0.0 } else { expected.sqrt() * 3.46 * (self.rng.f64() - 0.5) };
            timings.record(nanos as u64, (expected + scatter + self.rng.f64()) as u64);
            nanos *= ratio;
        }
        timings
    }

    pub fn normal(&mut self) -> f64 {
        (0..12).map(|_| self.rng.f64()).sum::<f64>() - 6.0
    }
}

pub fn stream(name: &str, timings: &Histogram) -> Stream {
    let (histogram, sum_us) = (timings.encode(), Some(timings.sum_us()));
    Stream { name: name.into(), source: "statsd".into(), histogram, sum_us, ..Stream::default() }
}
