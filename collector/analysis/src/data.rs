//! The observations that every source is reduced to.

use crate::{Labels, PatchEvent, time};

/// One measurement. A value that is negative or not finite counts as a gap. The `zeros` module decides about zeros.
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
    /// The largest possible bias of the values, in percent. Sampled percentiles have one, for example.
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
    /// `None` for a gap. A point with an absurd time also counts as a gap, so that arithmetic on times cannot overflow.
    pub(crate) fn log_value(&self) -> Option<f64> {
        let usable = self.value.is_finite() && self.value > 0.0 && time::is_sane(self.time);
        usable.then(|| self.value.ln())
    }

    pub(crate) fn log_load(&self) -> Option<f64> {
        self.load.filter(|load| load.is_finite() && *load > 0.0).map(f64::ln)
    }
}
