//! Merges measurements and derives their series. No I/O happens here.

mod kinds;
pub mod label;
mod metric;
pub mod names;
mod packed;
mod percentiles;
pub mod releases;
mod sample;
mod stream_key;
mod sums;
mod total;

pub use kinds::{EventKind, RolloutKind};
pub use metric::{Better, HostMetric, Kept, Metric, Purpose, StreamMetric};
pub use packed::{pack_samples, unpack_samples};
pub use percentiles::{known_quantiles_us, percentile_error_pct};
pub use sample::Sample;
pub use stream_key::StreamKey;
pub use total::{OTHER_STREAMS, Total};

/// A second, in the milliseconds that all times here use.
pub const SECOND: i64 = 1000;
pub const MINUTE: i64 = 60 * SECOND;
/// The width of the samples kept inside an hour's rollup.
pub const FIVE_MINUTES: i64 = 5 * MINUTE;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;
pub const WEEK: i64 = 7 * DAY;

/// The start of the block of `width` that holds `time`.
pub fn floor(time: i64, width: i64) -> i64 {
    time - time.rem_euclid(width)
}

/// Names and values that identify a host, a series or a cohort.
pub type Labels = std::collections::BTreeMap<String, String>;
