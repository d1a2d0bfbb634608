//! The series that patchwatch keeps, and how each follows from a total.
//!
//! A metric's position is its place in stored arrays and in the SQL views: add only at the end.

use patchwatch_proto::{Count, CpuShares, Disk, Histogram, Measurements, Stream, Syscalls};

use crate::{StreamKey, Total};

macro_rules! metrics {
    ($(#[$doc:meta])* $type:ident { $($variant:ident $name:literal $unit:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $type { $($variant,)* }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            pub fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            pub fn unit(self) -> &'static str {
                match self { $(Self::$variant => $unit,)* }
            }

            pub fn named(name: &str) -> Option<Self> {
                Self::ALL.iter().copied().find(|metric| metric.name() == name)
            }
        }
    };
}

metrics! {
    /// A series that a host has once.
    HostMetric {
        CpuBusy "cpu_busy" "%",
        Syscalls "syscalls" "1/s",
        CanarySyscall "canary_syscall" "ns",
        CanaryVmExit "canary_vm_exit" "ns",
        CanaryContextSwitch "canary_context_switch" "ns",
        CanaryArithmetic "canary_arithmetic" "ns",
        CpuUser "cpu_user" "%",
        CpuSystem "cpu_system" "%",
        CpuInterrupt "cpu_interrupt" "%",
        CpuIowait "cpu_iowait" "%",
        CpuSteal "cpu_steal" "%",
        CpuHottestCore "cpu_hottest_core" "%",
        CpuBusiestSecond "cpu_busiest_second" "%",
        ContextSwitches "context_switches" "1/s",
        Interrupts "interrupts" "1/s",
        Packets "packets" "1/s",
        DiskOperations "disk_operations" "1/s",
        DiskLatency "disk_latency" "us",
        PressureCpu "pressure_cpu" "%",
        PressureIo "pressure_io" "%",
        PressureMemory "pressure_memory" "%",
        SyscallsRead "syscalls_read" "1/s",
        SyscallsWrite "syscalls_write" "1/s",
        SyscallsNetwork "syscalls_network" "1/s",
        SyscallsPoll "syscalls_poll" "1/s",
        SyscallsLock "syscalls_lock" "1/s",
        SyscallsSync "syscalls_sync" "1/s",
        SyscallsMemory "syscalls_memory" "1/s",
        SyscallsOther "syscalls_other" "1/s",
    }
}

metrics! {
    /// A series that each latency stream has.
    StreamMetric {
        Throughput "throughput" "1/s",
        LatencyMean "latency_mean" "us",
        LatencyP50 "latency_p50" "us",
        LatencyP99 "latency_p99" "us",
        CpuPerRequest "cpu_per_request" "us",
        SyscallsPerRequest "syscalls_per_request" "1",
        Failures "failures" "1/s",
    }
}

/// How many metrics, from the first, steps and verdicts are drawn from.
pub(crate) const JUDGED_HOST_METRICS: usize = HostMetric::CanaryArithmetic as usize + 1;
pub(crate) const JUDGED_STREAM_METRICS: usize = StreamMetric::CpuPerRequest as usize + 1;

impl HostMetric {
    pub(crate) fn of(self, sums: &Measurements, cpu: Option<CpuShares>) -> Option<f64> {
        let canary =
            |read: fn(&_) -> Option<f32>| sums.canaries.as_ref().and_then(read).map(f64::from);
        let stalled = |count: Option<Count>| Some(count?.per_second()? / 10_000.0);
        let operations = |disk: &Disk| disk.reads as f64 + disk.writes as f64;
        match self {
            Self::CpuBusy => Some(cpu?.busy_pct),
            Self::CpuUser => cpu.map(|cpu| cpu.user_pct + cpu.nice_pct),
            Self::CpuSystem => Some(cpu?.system_pct),
            Self::CpuInterrupt => cpu.map(|cpu| cpu.irq_pct + cpu.softirq_pct),
            Self::CpuIowait => Some(cpu?.iowait_pct),
            Self::CpuSteal => cpu?.steal_pct,
            Self::CpuHottestCore => {
                sums.cpus.iter().filter_map(|cpu| Some(cpu.shares()?.busy_pct)).reduce(f64::max)
            }
            Self::CpuBusiestSecond => {
                sums.cpus.iter().filter_map(|cpu| cpu.busiest_second_pct).max().map(f64::from)
            }
            Self::CanarySyscall => canary(|c| c.syscall_ns),
            Self::CanaryVmExit => canary(|c| c.vm_exit_ns),
            Self::CanaryContextSwitch => canary(|c| c.context_switch_ns),
            Self::CanaryArithmetic => canary(|c| c.arithmetic_ns),
            Self::Syscalls => sums.syscalls?.total?.per_second(),
            Self::ContextSwitches => sums.context_switches?.per_second(),
            Self::Interrupts => sums.interrupts?.per_second(),
            Self::Packets => {
                let network = sums.network?;
                per_second(network.rx_packets as f64 + network.tx_packets as f64, network.millis)
            }
            Self::DiskOperations => {
                let rates = sums.disks.iter().filter_map(|d| per_second(operations(d), d.millis));
                rates.reduce(|a, b| a + b)
            }
            Self::DiskLatency => {
                let waited = sums.disks.iter().map(|d| d.read_ms as f64 + d.write_ms as f64);
                ratio(1000.0 * waited.sum::<f64>(), sums.disks.iter().map(operations).sum())
            }
            Self::PressureCpu => stalled(sums.pressure?.cpu),
            Self::PressureIo => stalled(sums.pressure?.io),
            Self::PressureMemory => stalled(sums.pressure?.memory),
            Self::SyscallsRead
            | Self::SyscallsWrite
            | Self::SyscallsNetwork
            | Self::SyscallsPoll
            | Self::SyscallsLock
            | Self::SyscallsSync
            | Self::SyscallsMemory
            | Self::SyscallsOther => {
                class_rate(sums.syscalls?, self as usize - Self::SyscallsRead as usize)
            }
        }
    }
}

/// Each stream's metrics, in the order of [`StreamMetric::ALL`].
pub(crate) fn stream_metrics(
    total: &Total,
    cpu: Option<CpuShares>,
) -> impl Iterator<Item = (&StreamKey, [Option<f64>; 7])> {
    let rate =
        |stream: &Stream, timings: &Histogram| per_second(timings.count() as f64, stream.millis);
    let is_local_client =
        |key: &StreamKey| key.is_traffic() && key.source() != "server" && key.about().is_none();
    let clients = total.streams().filter(|(key, ..)| is_local_client(key));
    let client_rate: f64 = clients.filter_map(|(_, stream, timings)| rate(stream, timings)).sum();
    let sums = total.counters();
    total.streams().map(move |(key, stream, timings)| {
        let is_server = key.source() == "server";
        let database =
            sums.databases.iter().find(|database| is_server && database.name == stream.name);
        // A watched database has its own counters. An application's stream shares the host's.
        let (cpu_us, syscalls, requests) = match database {
            Some(database) => (
                database.cpu_us.and_then(|count| count.per_second()),
                database.syscalls,
                database.requests.and_then(|count| count.per_second()).or(rate(stream, timings)),
            ),
            None => (
                cpu.map(|cpu| cpu.busy_pct * 10_000.0 * sums.cpus.len() as f64),
                sums.syscalls,
                is_local_client(key).then_some(client_rate),
            ),
        };
        let per_request = |rate: Option<f64>| ratio(rate?, requests?);
        let percentiles = timings.quantiles_us([0.5, 0.99]);
        let metrics = [
            // Sampling windows can miss a burst. The database's own count is scaled to include it.
            database.and(requests).or(rate(stream, timings)),
            stream.sum_us.and_then(|sum| ratio(sum, timings.count() as f64)),
            percentiles.map(|[p50, _]| p50),
            percentiles.map(|[_, p99]| p99),
            per_request(cpu_us),
            per_request(syscalls.and_then(|syscalls| syscalls.total?.per_second())),
            per_second(stream.errors as f64 + stream.timeouts as f64, stream.millis),
        ];
        (key, metrics)
    })
}

/// Classes may cover less time than the total, so each takes its share of the total's rate.
fn class_rate(syscalls: Syscalls, class: usize) -> Option<f64> {
    let counts = syscalls.classes?.counts().map(|count| count as f64);
    Some(syscalls.total?.per_second()? * counts[class] / counts.iter().sum::<f64>().max(1.0))
}

fn per_second(count: f64, millis: u64) -> Option<f64> {
    ratio(count * 1000.0, millis as f64)
}

fn ratio(above: f64, below: f64) -> Option<f64> {
    (below > 0.0).then(|| above / below)
}
