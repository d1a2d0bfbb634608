//! The names of the metrics that the analysis and the file formats speak of.

use crate::{HostMetric, StreamMetric};

pub const LATENCY_MEAN: &str = StreamMetric::LatencyMean.name();
pub const LATENCY_P50: &str = StreamMetric::LatencyP50.name();
pub const LATENCY_P99: &str = StreamMetric::LatencyP99.name();
pub const CPU_PER_REQUEST: &str = StreamMetric::CpuPerRequest.name();
pub const THROUGHPUT: &str = StreamMetric::Throughput.name();
/// Errors and timeouts a second.
pub const FAILURES: &str = StreamMetric::Failures.name();
/// What a fleet with no latency stream is judged on.
pub const CPU_BUSY: &str = HostMetric::CpuBusy.name();
/// Errors and timeouts as a percentage of requests. It is derived for the gate, and not stored.
pub const FAILURE_SHARE: &str = "failure_share";
pub const DISK_LATENCY: &str = HostMetric::DiskLatency.name();
pub const DISK_FLUSH_LATENCY: &str = HostMetric::DiskFlushLatency.name();
pub const SLOWEST_DISK_LATENCY: &str = HostMetric::SlowestDiskLatency.name();
pub const DISK_STALL: &str = HostMetric::DiskStall.name();
pub const MAJOR_FAULTS: &str = HostMetric::MajorFaults.name();
pub const RECLAIMED_PAGES: &str = HostMetric::ReclaimedPages.name();
pub const TCP_RETRANSMITS: &str = HostMetric::TcpRetransmits.name();
pub const REPLICATION_LAG: &str = HostMetric::ReplicationLag.name();
/// The percentage of time in which a replica was not replicating.
pub const REPLICATION_STOPPED: &str = HostMetric::ReplicationStopped.name();
pub const MEMORY_AVAILABLE: &str = HostMetric::MemoryAvailable.name();
pub const MEMORY_KERNEL: &str = HostMetric::MemoryKernel.name();
pub const KERNEL_FAULTS: &str = HostMetric::KernelFaults.name();
/// The source of a stream of the agent's own pings.
pub const PROBE: &str = "probe";
