//! The observations that every source is reduced to.

use std::collections::BTreeMap;

use crate::{PatchEvent, time};

/// Names and values that identify a series or a cohort.
pub type Labels = BTreeMap<String, String>;

/// Labels that mean something to the analysis. Any other label only tells series apart.
pub mod label {
    /// The machine: the unit of evidence, and what a patch event names.
    pub const HOST: &str = "host";
    /// What cohorts are formed by, unless the options say otherwise.
    pub const INSTANCE_TYPE: &str = "instance_type";
    /// A query or test case. A host's workloads are combined by geometric mean.
    pub const WORKLOAD: &str = "workload";
    /// The software under test. Each version is compared only with itself.
    pub const VERSION: &str = "version";
    /// A latency stream. Streams are judged apart and never pooled.
    pub const STREAM: &str = "stream";
    /// Who timed a stream: the text of a [`patchwatch_proto::Source`].
    pub const SOURCE: &str = "source";
    /// A host's job in its cluster, in the user's own words. Each role is compared only with itself.
    pub const ROLE: &str = "role";
    /// Stands for the role of a host that has none, among hosts that do.
    pub const NO_ROLE: &str = "no role";
    /// Hosts that hold the same data. One that takes over a role takes over its baseline.
    pub const CLUSTER: &str = "cluster";
    /// How a stream was timed, where that changed. Each method is compared only with itself.
    pub const METHOD: &str = "method";
    /// The application's host that recorded a stream about another.
    pub const OBSERVER: &str = "observer";
    /// `true` on whatever the demo made up.
    pub const SIMULATED: &str = "simulated";
}

/// The names of the live metrics that the analysis and the file formats speak of.
pub mod metric {
    use patchwatch_summary::{HostMetric, StreamMetric};

    pub const LATENCY_MEAN: &str = StreamMetric::LatencyMean.name();
    pub const LATENCY_P50: &str = StreamMetric::LatencyP50.name();
    pub const LATENCY_P99: &str = StreamMetric::LatencyP99.name();
    pub const CPU_PER_REQUEST: &str = StreamMetric::CpuPerRequest.name();
    pub const THROUGHPUT: &str = StreamMetric::Throughput.name();
    /// Errors and timeouts a second. The load of its points is the stream's attempts a second.
    pub const FAILURES: &str = StreamMetric::Failures.name();
    /// What a fleet with no latency stream is judged on.
    pub const CPU_BUSY: &str = HostMetric::CpuBusy.name();
}

/// One measurement. A value that is negative or not finite counts as a gap, and `zeros` treats the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    /// Unix milliseconds. For a block of time, its start.
    pub time: i64,
    pub value: f64,
    /// Requests a second, where known.
    pub load: Option<f64>,
}

/// One metric of one thing over time. Points may come in any order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Series {
    pub labels: Labels,
    pub metric: String,
    pub unit: Option<String>,
    pub higher_is_better: bool,
    pub points: Vec<Point>,
    /// How far off its values may all be in one direction, in percent, as sampled percentiles may.
    pub error_pct: f64,
}

/// Measurements, and everything known to have happened to the hosts behind them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dataset {
    pub series: Vec<Series>,
    pub events: Vec<PatchEvent>,
}

impl Series {
    /// The value of one label.
    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.get(name).map(String::as_str)
    }
}

impl Point {
    /// `None` for a gap. A time that no calendar holds makes a gap too, so that no sum overflows.
    pub(crate) fn log_value(&self) -> Option<f64> {
        let usable = self.value.is_finite() && self.value > 0.0 && time::is_sane(self.time);
        usable.then(|| self.value.ln())
    }

    pub(crate) fn log_load(&self) -> Option<f64> {
        self.load.filter(|load| load.is_finite() && *load > 0.0).map(f64::ln)
    }
}

/// Whether a source times real requests. One that is not in the table is taken to.
pub(crate) fn is_traffic(source: &str) -> bool {
    patchwatch_proto::Source::parse(source).is_none_or(patchwatch_proto::Source::is_traffic)
}
