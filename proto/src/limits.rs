//! Sizes that an agent keeps to and the collector enforces. They may rise, never fall.

/// Bytes in a request body, before and after decompression.
pub const BODY_BYTES: usize = 4 << 20;
/// Bytes in one encoded report.
pub const REPORT_BYTES: usize = 1 << 20;
/// Reports in one batch.
pub const BATCH_REPORTS: usize = 1000;
/// Cores in one report.
pub const CPUS: usize = 4096;
/// Latency streams in one report.
pub const STREAMS: usize = 256;
/// Watched databases in one report.
pub const DATABASES: usize = 64;
/// Block devices in one report.
pub const DISKS: usize = 256;
/// Labels of a host, and tags of a stream.
pub const LABELS: usize = 64;
/// Kinds of kernel fault in one report.
pub const FAULT_KINDS: usize = 16;
/// Entries in any other map or list: mitigations, context, boot options.
pub const ENTRIES: usize = 256;
/// Bytes in a name, label or tag.
pub const NAME_BYTES: usize = 255;
/// Bytes in free text, such as a mitigation's description.
pub const TEXT_BYTES: usize = 1024;
/// The shortest time between reports, in milliseconds.
pub const MIN_INTERVAL_MS: u32 = 100;
/// The longest time between reports, in milliseconds.
pub const MAX_INTERVAL_MS: u32 = 300_000;
/// Functions in a profile, and nodes of its call tree.
pub const PROFILE_ENTRIES: usize = 256;
