//! The table of metrics: what each is called, what it is used for, and how it follows from a total.
//!
//! A metric's position is its place in stored arrays and in the SQL views: add only at the end.

use crate::percentile_error_pct;
use crate::sums::{HostSums, StreamSums, per_second, ratio};

/// One row of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metric {
    pub name: &'static str,
    pub unit: &'static str,
    pub better: Better,
    pub kept: Kept,
    pub purpose: Purpose,
}

/// The direction in which a metric improves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Better {
    Lower,
    Higher,
}

/// The finest resolution at which a metric is kept once its reports are rolled up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kept {
    /// For each report. Verdicts on a young rollout, and the watch for steps, need this.
    Report,
    Minute,
}

/// Whether a metric is judged, and how. Of two with one purpose, the lower rank leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Judged in every verdict, and compared with the gate's limit.
    Latency(u8),
    /// Judged in every verdict, but used as the headline only if no latency can be judged.
    Fallback(u8),
    /// A timing of the syscall benchmark, which does not depend on load. Judged to explain a verdict or a step.
    Canary,
    /// A benchmark that no mitigation slows down, so a change in it shows a change of clock speed.
    Control,
    /// Judged only to explain a verdict.
    Clue,
    /// Served and drawn, but given no verdict.
    Shown,
}

macro_rules! metrics {
    ($(#[$doc:meta])* $type:ident of $sums:ident {
        $($variant:ident $name:literal $unit:literal $better:ident $kept:ident $purpose:expr => $value:expr;)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $type { $($variant,)* }

        impl $type {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its row of the table.
            pub const fn row(self) -> Metric {
                use Purpose::*;
                match self {
                    $(Self::$variant => Metric {
                        name: $name,
                        unit: $unit,
                        better: Better::$better,
                        kept: Kept::$kept,
                        purpose: $purpose,
                    },)*
                }
            }

            pub const fn name(self) -> &'static str {
                self.row().name
            }

            /// Those whose purpose is `wanted`.
            pub fn with(wanted: impl Fn(Purpose) -> bool) -> impl Iterator<Item = Self> {
                Self::ALL.iter().copied().filter(move |metric| wanted(metric.row().purpose))
            }

            /// The length of the shortest prefix of the table that includes every metric kept for each report.
            pub(crate) fn kept_by_report() -> usize {
                Self::ALL.iter().rposition(|m| m.row().kept == Kept::Report).map_or(0, |at| at + 1)
            }

            pub(crate) fn of(self, sums: &$sums) -> Option<f64> {
                let value: fn(&$sums) -> Option<f64> = match self { $(Self::$variant => $value,)* };
                value(sums)
            }
        }
    };
}

metrics! {
    /// A series that a host has once.
    HostMetric of HostSums {
        CpuBusy "cpu_busy" "%" Lower Report Fallback(1) => |h| Some(h.cpu?.busy_pct);
        Syscalls "syscalls" "1/s" Lower Report Clue => |h| h.all.syscalls?.total?.per_second();
        CanarySyscall "canary_syscall" "ns" Lower Report Canary => |h| Some(h.all.canaries?.syscall_ns?.into());
        CanaryVmExit "canary_vm_exit" "ns" Lower Report Canary => |h| Some(h.all.canaries?.vm_exit_ns?.into());
        CanaryContextSwitch "canary_context_switch" "ns" Lower Report Canary => |h| Some(h.all.canaries?.context_switch_ns?.into());
        CanaryArithmetic "canary_arithmetic" "ns" Lower Report Control => |h| Some(h.all.canaries?.arithmetic_ns?.into());
        CpuUser "cpu_user" "%" Lower Minute Shown => |h| h.cpu.map(|cpu| cpu.user_pct + cpu.nice_pct);
        CpuSystem "cpu_system" "%" Lower Minute Clue => |h| Some(h.cpu?.system_pct);
        CpuInterrupt "cpu_interrupt" "%" Lower Minute Clue => |h| h.cpu.map(|cpu| cpu.irq_pct + cpu.softirq_pct);
        CpuIowait "cpu_iowait" "%" Lower Minute Shown => |h| Some(h.cpu?.iowait_pct);
        CpuSteal "cpu_steal" "%" Lower Minute Clue => |h| h.cpu?.steal_pct;
        CpuHottestCore "cpu_hottest_core" "%" Lower Minute Clue => |h| h.hottest_core(|core| Some(core.shares()?.busy_pct));
        CpuBusiestSecond "cpu_busiest_second" "%" Lower Minute Shown => |h| h.hottest_core(|core| Some(core.busiest_second_pct?.into()));
        ContextSwitches "context_switches" "1/s" Lower Minute Clue => |h| h.all.context_switches?.per_second();
        Interrupts "interrupts" "1/s" Lower Minute Shown => |h| h.all.interrupts?.per_second();
        Packets "packets" "1/s" Lower Minute Clue => |h| h.all.network.and_then(|n| per_second(n.rx_packets as f64 + n.tx_packets as f64, n.millis));
        DiskOperations "disk_operations" "1/s" Lower Minute Clue => |h| h.disk_operations();
        DiskLatency "disk_latency" "us" Lower Minute Clue => |h| h.disk_latency();
        PressureCpu "pressure_cpu" "%" Lower Minute Shown => |h| h.stalled(|on| on.cpu);
        PressureIo "pressure_io" "%" Lower Minute Shown => |h| h.stalled(|on| on.io);
        PressureMemory "pressure_memory" "%" Lower Minute Shown => |h| h.stalled(|on| on.memory);
        SyscallsRead "syscalls_read" "1/s" Lower Minute Shown => |h| h.syscalls(|class| class.read);
        SyscallsWrite "syscalls_write" "1/s" Lower Minute Shown => |h| h.syscalls(|class| class.write);
        SyscallsNetwork "syscalls_network" "1/s" Lower Minute Shown => |h| h.syscalls(|class| class.network);
        SyscallsPoll "syscalls_poll" "1/s" Lower Minute Shown => |h| h.syscalls(|class| class.poll);
        SyscallsLock "syscalls_lock" "1/s" Lower Minute Shown => |h| h.syscalls(|class| class.lock);
        SyscallsSync "syscalls_sync" "1/s" Lower Minute Shown => |h| h.syscalls(|class| class.sync);
        SyscallsMemory "syscalls_memory" "1/s" Lower Minute Shown => |h| h.syscalls(|class| class.memory);
        SyscallsOther "syscalls_other" "1/s" Lower Minute Shown => |h| h.syscalls(|class| class.other);
        MemoryAvailable "memory_available" "B" Higher Minute Shown => |h| Some(h.all.memory?.available_bytes? as f64);
        MemoryKernel "memory_kernel" "B" Lower Minute Shown => |h| Some(h.all.memory?.kernel_bytes? as f64);
        MajorFaults "major_faults" "1/s" Lower Minute Clue => |h| h.all.memory?.major_faults?.per_second();
        ReclaimedPages "reclaimed_pages" "1/s" Lower Minute Clue => |h| h.all.memory?.reclaimed_pages?.per_second();
        TcpRetransmits "tcp_retransmits" "%" Lower Minute Clue => |h| h.retransmitted_pct();
        ReplicationLag "replication_lag" "ms" Lower Minute Shown => |h| h.worst_database(|one| one.replication_lag_ms);
        ReplicationStopped "replication_stopped" "%" Lower Minute Shown => |h| h.worst_database(|one| Some(one.stopped_ms?.per_second()? / 10.0));
        KernelFaults "kernel_faults" "1/s" Lower Minute Shown => |h| h.kernel_faults();
        Databases "databases" "1" Higher Minute Shown => |h| Some(h.all.databases.len() as f64).filter(|found| *found > 0.0);
        DiskFlushLatency "disk_flush_latency" "us" Lower Minute Clue => |h| h.flush_latency();
        DiskStall "disk_stall" "%" Lower Minute Clue => |h| h.disk_stall();
        SlowestDiskLatency "slowest_disk_latency" "us" Lower Minute Shown => |h| h.slowest_disk_latency();
    }
}

metrics! {
    /// A series that each latency stream has.
    StreamMetric of StreamSums {
        Throughput "throughput" "1/s" Higher Report Fallback(2) => |s| s.throughput;
        LatencyMean "latency_mean" "us" Lower Report Latency(0) => |s| ratio(s.stream.sum_us?, s.timed);
        LatencyP50 "latency_p50" "us" Lower Report Latency(1) => |s| s.p50_p99[0];
        LatencyP99 "latency_p99" "us" Lower Report Latency(2) => |s| s.p50_p99[1];
        CpuPerRequest "cpu_per_request" "us" Lower Report Fallback(0) => |s| ratio(s.cpu_us?, s.requests?);
        SyscallsPerRequest "syscalls_per_request" "1" Lower Minute Shown => |s| ratio(s.syscalls?, s.requests?);
        Failures "failures" "1/s" Lower Report Shown => |s| per_second(s.stream.errors as f64 + s.stream.timeouts as f64, s.stream.millis);
        SetAside "set_aside" "1/s" Lower Report Shown => |s| per_second(s.stream.set_aside? as f64, s.stream.millis);
        PercentileError "percentile_error" "%" Lower Report Shown => |s| percentile_error_pct(s.stream, s.timed);
    }
}

impl HostMetric {
    /// Those that the gate checks for harm which latency does not show.
    pub const SIGNALS: [Self; 13] = [
        Self::DiskLatency,
        Self::SlowestDiskLatency,
        Self::DiskFlushLatency,
        Self::DiskStall,
        Self::MajorFaults,
        Self::ReclaimedPages,
        Self::TcpRetransmits,
        Self::ReplicationLag,
        Self::ReplicationStopped,
        Self::MemoryAvailable,
        Self::MemoryKernel,
        Self::KernelFaults,
        Self::Databases,
    ];
}

impl Metric {
    /// The hosts' metrics, then the streams'.
    pub fn all() -> impl Iterator<Item = Self> {
        let host = HostMetric::ALL.iter().map(|metric| metric.row());
        host.chain(StreamMetric::ALL.iter().map(|metric| metric.row()))
    }

    /// `None` for a name from a user's file.
    pub fn named(name: &str) -> Option<Self> {
        Self::all().find(|metric| metric.name == name)
    }
}

impl Purpose {
    /// Whether every verdict judges it.
    pub fn is_judged(self) -> bool {
        matches!(self, Self::Latency(_) | Self::Fallback(_))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_unique_and_what_is_judged_is_kept_for_each_report() {
        for metric in Metric::all() {
            assert_eq!(Metric::all().filter(|other| other.name == metric.name).count(), 1);
            assert!(!metric.purpose.is_judged() || metric.kept == Kept::Report, "{metric:?}");
        }
    }
}
