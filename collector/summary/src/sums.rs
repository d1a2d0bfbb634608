//! A total, prepared so that each metric's formula is one line.

use patchwatch_proto::{
    Count, Cpu, CpuShares, Database, Disk, Histogram, Measurements, Pressure, Stream,
    SyscallClasses,
};

use crate::{StreamKey, Total, known_quantiles_us};

pub(crate) struct HostSums<'a> {
    pub(crate) all: &'a Measurements,
    /// Over all cores.
    pub(crate) cpu: Option<CpuShares>,
}

pub(crate) struct StreamSums<'a> {
    pub(crate) key: &'a StreamKey,
    pub(crate) stream: &'a Stream,
    /// How many timings the histogram holds.
    pub(crate) timed: f64,
    pub(crate) p50_p99: [Option<f64>; 2],
    pub(crate) throughput: Option<f64>,
    /// The total requests per second of all streams that share `cpu_us` and `syscalls`. Those are per second too.
    pub(crate) requests: Option<f64>,
    pub(crate) cpu_us: Option<f64>,
    pub(crate) syscalls: Option<f64>,
}

impl<'a> HostSums<'a> {
    pub(crate) fn of(total: &'a Total) -> Self {
        Self { all: total.counters(), cpu: CpuShares::of(&total.counters().cpus) }
    }

    pub(crate) fn hottest_core(&self, read: fn(&Cpu) -> Option<f64>) -> Option<f64> {
        self.all.cpus.iter().filter_map(read).reduce(f64::max)
    }

    pub(crate) fn disk_operations(&self) -> Option<f64> {
        self.all
            .disks
            .iter()
            .filter_map(|d| per_second(operations(d), d.millis))
            .reduce(|a, b| a + b)
    }

    pub(crate) fn disk_latency(&self) -> Option<f64> {
        let waited_ms = self.all.disks.iter().map(|d| d.read_ms as f64 + d.write_ms as f64);
        ratio(1000.0 * waited_ms.sum::<f64>(), self.all.disks.iter().map(operations).sum())
    }

    /// The latency of the slowest disk, if several disks each do at least one operation per second.
    /// In the overall mean, a fast and busy disk would hide the others.
    pub(crate) fn slowest_disk_latency(&self) -> Option<f64> {
        let busy =
            self.all.disks.iter().filter(|disk| 1000.0 * operations(disk) >= disk.millis as f64);
        let each = busy
            .filter_map(|d| ratio(1000.0 * (d.read_ms as f64 + d.write_ms as f64), operations(d)));
        each.clone().reduce(f64::max).filter(|_| each.count() > 1)
    }

    pub(crate) fn flush_latency(&self) -> Option<f64> {
        let all = || self.all.disks.iter().filter_map(|disk| disk.flushes.zip(disk.flush_ms));
        let waited_ms: f64 = all().map(|(_, millis)| millis as f64).sum();
        ratio(1000.0 * waited_ms, all().map(|(count, _)| count as f64).sum())
    }

    /// The percentage of time in which some task waited for I/O, capped at the time for which the disks
    /// were busy. The cap is needed because, from Linux 6.1.39, an idle io_uring also counts as waiting.
    pub(crate) fn disk_stall(&self) -> Option<f64> {
        let busy = |disk: &Disk| {
            ratio(100.0 * (disk.read_ms as f64 + disk.write_ms as f64), disk.millis as f64)
        };
        let busy_pct = self.all.disks.iter().filter_map(busy).reduce(|a, b| a + b)?;
        Some(self.stalled(|on| on.io)?.min(busy_pct))
    }

    pub(crate) fn retransmitted_pct(&self) -> Option<f64> {
        self.all.tcp.and_then(|tcp| ratio(100.0 * tcp.retransmits as f64, tcp.segments as f64))
    }

    pub(crate) fn worst_database(&self, read: fn(&Database) -> Option<f64>) -> Option<f64> {
        self.all.databases.iter().filter_map(read).reduce(f64::max)
    }

    pub(crate) fn kernel_faults(&self) -> Option<f64> {
        let counts = self.all.kernel_faults.values().map(|count| *count as f64);
        per_second(counts.reduce(|a, b| a + b)?, self.all.millis)
    }

    /// The percentage of time in which some task waited for a resource.
    pub(crate) fn stalled(&self, resource: fn(Pressure) -> Option<Count>) -> Option<f64> {
        Some(resource(self.all.pressure?)?.per_second()? / 10_000.0)
    }

    /// Classes may cover less time than the total, so each takes its share of the total's rate.
    pub(crate) fn syscalls(&self, class: fn(SyscallClasses) -> u64) -> Option<f64> {
        let (total, classes) = (self.all.syscalls?.total?, self.all.syscalls?.classes?);
        let all: f64 = classes.counts().iter().map(|count| *count as f64).sum();
        Some(total.per_second()? * class(classes) as f64 / all.max(1.0))
    }

    pub(crate) fn streams(&self, total: &'a Total) -> impl Iterator<Item = StreamSums<'a>> {
        let rate = |stream: &Stream, timings: &Histogram| {
            per_second(timings.count() as f64, stream.millis)
        };
        let is_local_client = |key: &StreamKey| key.is_own_traffic() && !key.is_server();
        // A followed stream may count the same requests as the agent's streams do.
        let client_rates = [false, true].map(|is_followed| {
            let clients = total
                .streams()
                .filter(|(key, ..)| is_local_client(key) && key.is_followed() == is_followed);
            clients.filter_map(|(_, stream, timings)| rate(stream, timings)).sum::<f64>()
        });
        let Self { all, cpu } = *self;
        total.streams().map(move |(key, stream, timings)| {
            let database =
                all.databases.iter().find(|one| key.is_server() && one.name == stream.name);
            // A watched database has its own counters. An application's stream shares the host's.
            let (cpu_us, syscalls, requests) = match database {
                Some(database) => (
                    database.cpu_us.and_then(|count| count.per_second()),
                    database.syscalls,
                    database
                        .requests
                        .and_then(|count| count.per_second())
                        .or(rate(stream, timings)),
                ),
                None => (
                    cpu.map(|cpu| cpu.busy_pct * 10_000.0 * all.cpus.len() as f64),
                    all.syscalls,
                    is_local_client(key).then_some(client_rates[usize::from(key.is_followed())]),
                ),
            };
            StreamSums {
                key,
                stream,
                timed: timings.count() as f64,
                p50_p99: known_quantiles_us(stream, timings, [0.5, 0.99]),
                // Sampling windows can miss a burst. The database's own count is scaled to include it.
                throughput: database.and(requests).or(rate(stream, timings)),
                requests,
                cpu_us,
                syscalls: syscalls.and_then(|syscalls| syscalls.total?.per_second()),
            }
        })
    }
}

pub(crate) fn per_second(count: f64, millis: u64) -> Option<f64> {
    ratio(count * 1000.0, millis as f64)
}

pub(crate) fn ratio(above: f64, below: f64) -> Option<f64> {
    (below > 0.0).then(|| above / below)
}

fn operations(disk: &Disk) -> f64 {
    disk.reads as f64 + disk.writes as f64
}
