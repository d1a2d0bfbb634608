//! What hosts measured: rolling it up, and reading it back whole over any range.

mod cores;
mod latency;
mod peaks;
mod profiles;
mod query;
mod read;
mod resolution;
mod rollup;
mod samples;
mod series;

pub use self::cores::{Core, CoreLoad, cores};
pub use self::latency::{Latency, StreamView, latency};
pub use self::peaks::Peaks;
pub(crate) use self::peaks::peaks;
pub use self::profiles::{HostProfile, profile};
pub(crate) use self::profiles::{compact_profiles, decoded};
pub use self::query::{RangeQuery, Whose, span};
pub use self::read::Measured;
pub(crate) use self::read::{RangeRead, Subject};
pub(crate) use self::resolution::{Resolution, Wanted};
pub(crate) use self::rollup::{RolledUp, roll};
pub use self::samples::{MetricSeries, Samples};
pub(crate) use self::samples::{drop_mixed_blocks, samples_by_host, unit_of};
pub(crate) use self::series::merged_samples;
pub use self::series::{Blocks, PointView, SeriesView, all_series, intervals, series};
