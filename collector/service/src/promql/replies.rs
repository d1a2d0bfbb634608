//! The JSON of Prometheus's answers.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_store::Labels;
use serde::Deserialize;

pub type Matrix = BTreeMap<Labels, Samples>;

/// One series, by Unix milliseconds in time order.
#[derive(Default)]
pub struct Samples {
    pub values: Vec<(i64, f64)>,
    pub histograms: Vec<(i64, Vec<NativeBucket>)>,
}

/// The lower edge, the upper edge and the count.
pub type NativeBucket = [f64; 3];

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Reply<T> {
    pub(super) status: String,
    pub(super) error: String,
    pub(super) warnings: Option<BTreeSet<String>>,
    /// VictoriaMetrics's way of saying that a storage node was away.
    #[serde(rename = "isPartial")]
    pub(super) is_partial: bool,
    pub(super) data: Option<T>,
}

#[derive(Default, Deserialize)]
pub(super) struct RangeData {
    result: Vec<RangeSeries>,
}

#[derive(Deserialize)]
struct RangeSeries {
    metric: Labels,
    #[serde(default)]
    values: Vec<(f64, Number)>,
    #[serde(default)]
    histograms: Vec<(f64, NativeHistogram)>,
}

#[derive(Deserialize)]
struct NativeHistogram {
    /// Each begins with a code for which of its edges it includes.
    #[serde(default)]
    buckets: Vec<(u8, Number, Number, Number)>,
}

/// Values come as text, so that they can be `NaN` or `+Inf`.
#[derive(Deserialize)]
#[serde(from = "&str")]
struct Number(f64);

impl From<&str> for Number {
    fn from(text: &str) -> Self {
        Self(text.parse().unwrap_or(f64::NAN))
    }
}

impl RangeData {
    /// Adds the samples whose times are `wanted`, and returns how many there were in all.
    pub(super) fn add_to(self, matrix: &mut Matrix, wanted: impl Fn(i64) -> bool) -> usize {
        let millis =
            |seconds: f64| Some((seconds * 1e3).round() as i64).filter(|time| wanted(*time));
        let mut count = 0;
        for RangeSeries { metric, values, histograms } in self.result {
            count +=
                values.len() + histograms.iter().map(|(_, one)| one.buckets.len()).sum::<usize>();
            let samples = matrix.entry(metric).or_default();
            samples.values.extend(
                values.into_iter().filter_map(|(time, value)| Some((millis(time)?, value.0))),
            );
            samples.histograms.extend(histograms.into_iter().filter_map(|(time, histogram)| {
                let buckets = histogram
                    .buckets
                    .into_iter()
                    .map(|(_, lower, upper, count)| [lower.0, upper.0, count.0]);
                Some((millis(time)?, buckets.collect()))
            }));
        }
        count
    }
}
