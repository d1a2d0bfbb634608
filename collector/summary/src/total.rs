//! The sum of any number of measurements, from one host or many.
//!
//! Counts and histograms add exactly, in any order and any grouping.

use std::borrow::Cow;
use std::collections::BTreeMap;

use patchwatch_proto::{
    Buckets, Canaries, Count, Cpu, Database, Disk, Histogram, Measurements, Memory, Network,
    Pressure, Source, Stream, SyscallClasses, Syscalls, Tcp, limits,
};

use crate::StreamKey;

/// Measurements added up, with histograms kept decoded.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Total {
    /// Everything but the streams. Its lists are sorted by name or number.
    pub(crate) rest: Measurements,
    pub(crate) streams: BTreeMap<StreamKey, (Stream, Histogram)>,
}

/// Names can differ from report to report, so a total allows more than one report may hold.
const CHURN: usize = 4;

/// The name under which streams are counted together when there are too many.
pub const OTHER_STREAMS: &str = "other streams";

impl Total {
    pub fn of(measurements: &Measurements) -> Self {
        let mut total = Self::default();
        total.add(measurements);
        total
    }

    pub fn add(&mut self, more: &Measurements) {
        self.add_rest(more);
        for stream in &more.streams {
            let (sum, histogram) = self.stream_for(StreamKey::of(stream), stream);
            // Ingest refuses a damaged histogram, so none can be met here.
            let _ = histogram.merge_encoded(&stream.histogram);
            let from_buckets = || Histogram::decode(&stream.histogram).map_or(0.0, |h| h.sum_us());
            let millis = if stream.millis == 0 { more.millis } else { stream.millis };
            add_stream(sum, stream, stream.sum_us.unwrap_or_else(from_buckets), millis);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.add_rest(&other.rest);
        for (key, (stream, more)) in &other.streams {
            self.merge_stream(key, stream, more);
        }
    }

    /// Everything but the streams.
    pub fn counters(&self) -> &Measurements {
        &self.rest
    }

    /// Each stream's sums, beside its histogram.
    pub fn streams(&self) -> impl ExactSizeIterator<Item = (&StreamKey, &Stream, &Histogram)> {
        self.streams.iter().map(|(key, (stream, histogram))| (key, stream, histogram))
    }

    pub fn retain_streams(&mut self, is_kept: impl Fn(&StreamKey) -> bool) {
        self.streams.retain(|key, _| is_kept(key));
    }

    /// Only the streams that are about a host which `is_wanted`. With `as_one`, those that differ in
    /// nothing but that host are added up.
    pub fn about(self, is_wanted: impl Fn(&str) -> bool, as_one: bool) -> Self {
        let mut total = Self::default();
        for (mut stream, timings) in self.streams.into_values() {
            if stream.about.as_deref().is_some_and(&is_wanted) {
                stream.about.take_if(|_| as_one);
                total.merge_stream(&StreamKey::of(&stream), &stream, &timings);
            }
        }
        total
    }

    pub fn into_measurements(self) -> Measurements {
        let encode = |(stream, histogram): (Stream, Histogram)| Stream {
            histogram: histogram.encode(),
            ..stream
        };
        Measurements { streams: self.streams.into_values().map(encode).collect(), ..self.rest }
    }

    fn merge_stream(&mut self, key: &StreamKey, stream: &Stream, timings: &Histogram) {
        let (sum, histogram) = self.stream_for(key.clone(), stream);
        histogram.merge(timings);
        add_stream(sum, stream, stream.sum_us.unwrap_or(0.0), stream.millis);
    }

    fn stream_for(&mut self, key: StreamKey, like: &Stream) -> &mut (Stream, Histogram) {
        if self.streams.len() >= limits::STREAMS * CHURN && !self.streams.contains_key(&key) {
            self.make_room();
        }
        self.streams.entry(key).or_insert_with(|| {
            let (name, source) = (like.name.clone(), like.source.clone());
            let (tags, about) = (like.tags.clone(), like.about.clone());
            (Stream { name, source, tags, about, ..Stream::default() }, Histogram::default())
        })
    }

    /// Merges the quarter of the streams that ran for the shortest time into one, so that streams
    /// with ever-changing names cannot push out the long-lived ones.
    fn make_room(&mut self) {
        let mut briefest = Vec::from_iter(
            self.streams.iter().map(|(key, (stream, _))| (stream.millis, key.clone())),
        );
        briefest.sort_unstable();
        briefest.truncate(limits::STREAMS);
        add(self.rest.dropped.entry(OVERFLOW.into()).or_default(), briefest.len() as u64);
        let taken = Vec::from_iter(briefest.iter().filter_map(|(_, key)| self.streams.remove(key)));
        // Streams about another host are dropped, since they must not count as this host's own.
        for (stream, timings) in taken.iter().filter(|(stream, _)| stream.about.is_none()) {
            let source = Source::parse(&stream.source).unwrap_or(Source::Statsd).as_str().into();
            let rest = Stream {
                name: OTHER_STREAMS.into(),
                source,
                tags: BTreeMap::new(),
                ..stream.clone()
            };
            self.merge_stream(&StreamKey::of(&rest), &rest, timings);
        }
    }

    fn add_rest(&mut self, more: &Measurements) {
        let sum = &mut self.rest;
        add(&mut sum.millis, more.millis);
        sum.counter_resets = sum.counter_resets.saturating_add(more.counter_resets);
        either(&mut sum.context_switches, more.context_switches, add_count);
        either(&mut sum.interrupts, more.interrupts, add_count);
        either(&mut sum.oom_kills, more.oom_kills, add);
        either(&mut sum.syscalls, more.syscalls, add_syscalls);
        either(&mut sum.network, more.network, add_network);
        either(&mut sum.pressure, more.pressure, add_pressure);
        either(&mut sum.canaries, more.canaries, least_canaries);
        either(&mut sum.memory, more.memory, add_memory);
        either(&mut sum.tcp, more.tcp, add_tcp);
        let mut lost = keyed(&mut sum.cpus, &more.cpus, limits::CPUS, |cpu| &cpu.cpu, add_cpu);
        lost += keyed(&mut sum.disks, &more.disks, limits::DISKS, |disk| &disk.name, add_disk);
        lost += keyed(
            &mut sum.databases,
            &with_time_stopped(more),
            limits::DATABASES,
            |d| &d.name,
            add_database,
        );
        lost += add_counts(&mut sum.dropped, &more.dropped);
        lost += add_counts(&mut sum.kernel_faults, &more.kernel_faults);
        if lost > 0 {
            add(sum.dropped.entry(OVERFLOW.into()).or_default(), lost);
        }
    }
}

const OVERFLOW: &str = "too_many_names_to_merge";

fn add(sum: &mut u64, more: u64) {
    *sum = sum.saturating_add(more);
}

/// Returns how many names found no room.
fn add_counts(sums: &mut BTreeMap<String, u64>, more: &BTreeMap<String, u64>) -> u64 {
    let mut lost = 0;
    for (name, &count) in more {
        if sums.len() < limits::ENTRIES || sums.contains_key(name) {
            add(sums.entry(name.clone()).or_default(), count);
        } else {
            lost += 1;
        }
    }
    lost
}

/// The databases, with each `replicating` flag converted to milliseconds stopped, which can be added up.
fn with_time_stopped(sums: &Measurements) -> Cow<'_, [Database]> {
    let mut databases = Cow::from(&sums.databases);
    for (at, database) in sums.databases.iter().enumerate() {
        if let Some(is_running) = database.replicating {
            let stopped = if is_running { 0 } else { sums.millis };
            let own = &mut databases.to_mut()[at];
            (own.replicating, own.stopped_ms) = (None, Some(Count::exact(stopped, sums.millis)));
        }
    }
    databases
}

/// Combines two readings, or keeps the one that exists.
fn either<T>(sum: &mut Option<T>, more: Option<T>, combine: impl FnOnce(&mut T, T)) {
    match (sum.as_mut(), more) {
        (Some(sum), Some(more)) => combine(sum, more),
        (None, more) => *sum = more,
        (Some(_), None) => {}
    }
}

/// Adds items to a sorted list by key, and returns how many found no room.
fn keyed<T: Clone, K: Ord>(
    sums: &mut Vec<T>,
    more: &[T],
    limit: usize,
    key: fn(&T) -> &K,
    combine: fn(&mut T, &T),
) -> u64 {
    let mut lost = 0;
    for item in more {
        match sums.binary_search_by(|sum| key(sum).cmp(key(item))) {
            Ok(at) => combine(&mut sums[at], item),
            Err(at) if sums.len() < limit * CHURN => sums.insert(at, item.clone()),
            Err(_) => lost += 1,
        }
    }
    lost
}

fn add_error(sum: &mut Option<f32>, more: Option<f32>) {
    either(sum, more, |sum, more| *sum = sum.hypot(more));
}

fn add_count(sum: &mut Count, more: Count) {
    add(&mut sum.count, more.count);
    add(&mut sum.millis, more.millis);
    add_error(&mut sum.standard_error, more.standard_error);
}

fn add_stream(sum: &mut Stream, more: &Stream, sum_us: f64, millis: u64) {
    *sum.sum_us.get_or_insert(0.0) += sum_us;
    add(&mut sum.errors, more.errors);
    add(&mut sum.timeouts, more.timeouts);
    either(&mut sum.set_aside, more.set_aside, add);
    either(&mut sum.buckets, more.buckets, Buckets::merge);
    add(&mut sum.millis, millis);
    add_error(&mut sum.standard_error, more.standard_error);
}

fn add_syscalls(sum: &mut Syscalls, more: Syscalls) {
    either(&mut sum.total, more.total, add_count);
    either(&mut sum.classes, more.classes, |sum, more| {
        let (a, b) = (sum.counts(), more.counts());
        *sum = SyscallClasses::from_counts(std::array::from_fn(|i| a[i].saturating_add(b[i])));
    });
}

fn add_cpu(sum: &mut Cpu, more: &Cpu) {
    add(&mut sum.user, more.user);
    add(&mut sum.nice, more.nice);
    add(&mut sum.system, more.system);
    add(&mut sum.idle, more.idle);
    add(&mut sum.iowait, more.iowait);
    add(&mut sum.irq, more.irq);
    add(&mut sum.softirq, more.softirq);
    either(&mut sum.steal, more.steal, add);
    either(&mut sum.network_softirqs, more.network_softirqs, add);
    sum.busiest_second_pct = sum.busiest_second_pct.max(more.busiest_second_pct);
}

fn add_database(sum: &mut Database, more: &Database) {
    either(&mut sum.cpu_us, more.cpu_us, add_count);
    either(&mut sum.requests, more.requests, add_count);
    either(&mut sum.restarts, more.restarts, add);
    either(&mut sum.syscalls, more.syscalls, add_syscalls);
    either(&mut sum.stopped_ms, more.stopped_ms, add_count);
    either(&mut sum.replication_lag_ms, more.replication_lag_ms, |sum, more| *sum = sum.max(more));
}

fn add_memory(sum: &mut Memory, more: Memory) {
    sum.total_bytes = sum.total_bytes.max(more.total_bytes);
    sum.kernel_bytes = sum.kernel_bytes.max(more.kernel_bytes);
    either(&mut sum.available_bytes, more.available_bytes, |sum, more| *sum = more.min(*sum));
    either(&mut sum.major_faults, more.major_faults, add_count);
    either(&mut sum.reclaimed_pages, more.reclaimed_pages, add_count);
}

fn add_tcp(sum: &mut Tcp, more: Tcp) {
    add(&mut sum.segments, more.segments);
    add(&mut sum.retransmits, more.retransmits);
}

fn add_disk(sum: &mut Disk, more: &Disk) {
    add(&mut sum.millis, more.millis);
    add(&mut sum.reads, more.reads);
    add(&mut sum.writes, more.writes);
    add(&mut sum.read_ms, more.read_ms);
    add(&mut sum.write_ms, more.write_ms);
    either(&mut sum.flushes, more.flushes, add);
    either(&mut sum.flush_ms, more.flush_ms, add);
}

fn add_network(sum: &mut Network, more: Network) {
    add(&mut sum.millis, more.millis);
    add(&mut sum.rx_packets, more.rx_packets);
    add(&mut sum.tx_packets, more.tx_packets);
    add(&mut sum.rx_bytes, more.rx_bytes);
    add(&mut sum.tx_bytes, more.tx_bytes);
}

fn add_pressure(sum: &mut Pressure, more: Pressure) {
    either(&mut sum.cpu, more.cpu, add_count);
    either(&mut sum.io, more.io, add_count);
    either(&mut sum.memory, more.memory, add_count);
}

/// Noise can only make a benchmark slower, so the minimum is the best reading.
fn least_canaries(sum: &mut Canaries, more: Canaries) {
    let least = |sum: &mut f32, more: f32| *sum = sum.min(more);
    either(&mut sum.syscall_ns, more.syscall_ns, least);
    either(&mut sum.vm_exit_ns, more.vm_exit_ns, least);
    either(&mut sum.context_switch_ns, more.context_switch_ns, least);
    either(&mut sum.arithmetic_ns, more.arithmetic_ns, least);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random(rng: &mut fastrand::Rng) -> Measurements {
        let mut histogram = Histogram::default();
        (0..20).for_each(|_| histogram.record(rng.u64(1000..9_000_000), rng.u64(1..50)));
        let stream = Stream {
            name: rng.choice(["a", "b"]).unwrap().into(),
            source: "statsd".into(),
            histogram: histogram.encode(),
            sum_us: Some(rng.u32(..).into()),
            ..Stream::default()
        };
        let steal = rng.bool().then(|| rng.u64(..9));
        Measurements {
            millis: 1000,
            cpus: vec![Cpu { cpu: rng.u32(..4), user: rng.u64(..99), steal, ..Cpu::default() }],
            interrupts: rng.bool().then(|| Count::exact(rng.u64(..999), 1000)),
            streams: vec![stream],
            memory: Some(Memory {
                available_bytes: rng.bool().then(|| rng.u64(..)),
                ..Memory::default()
            }),
            databases: vec![Database {
                replicating: rng.choice([None, Some(false), Some(true)]).unwrap(),
                replication_lag_ms: rng.bool().then(|| rng.f64()),
                ..Database::default()
            }],
            ..Measurements::default()
        }
    }

    #[test]
    fn grouping_and_order_do_not_change_a_total() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let mut parts: Vec<_> = (0..30).map(|_| random(&mut rng)).collect();
            let (mut direct, mut stored, mut merged) = <(Total, Total, Total)>::default();
            parts.iter().for_each(|part| direct.add(part));
            rng.shuffle(&mut parts);
            for group in parts.chunks(rng.usize(1..9)) {
                let mut total = Total::default();
                group.iter().for_each(|part| total.add(part));
                merged.merge(&total);
                stored.add(&total.into_measurements());
            }
            let direct = direct.into_measurements();
            assert_eq!(stored.into_measurements(), direct);
            assert_eq!(merged.into_measurements(), direct);
        }
    }

    #[test]
    fn a_missing_reading_does_not_lower_the_rate() {
        let mut total = Total::of(&Measurements { millis: 1000, ..Measurements::default() });
        let interrupts = Some(Count::exact(500, 1000));
        total.add(&Measurements { millis: 1000, interrupts, ..Measurements::default() });
        assert_eq!(total.counters().interrupts.unwrap().per_second(), Some(500.0));
    }

    #[test]
    fn endless_new_names_are_bounded_and_push_out_no_steady_stream() {
        let mut total = Total::default();
        for number in 0..5000 {
            let steady = (number > 2000).then(|| ("steady".into(), 60_000));
            let named = [(number.to_string(), 10_000)].into_iter().chain(steady);
            let streams = named
                .map(|(name, millis)| Stream { name, millis, errors: 1, ..Stream::default() })
                .collect();
            total.add(&Measurements { streams, ..Measurements::default() });
        }
        let errors = |wanted: fn(&str) -> bool| {
            total
                .streams()
                .filter(|(key, ..)| wanted(key.name()))
                .map(|(_, sums, _)| sums.errors)
                .sum::<u64>()
        };
        assert_eq!((errors(|name| name == "steady"), errors(|_| true)), (2999, 7999));
        assert!(total.streams().len() <= 1024 && total.counters().dropped[OVERFLOW] > 3000);
    }
}
