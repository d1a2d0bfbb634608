//! What one execution of a benchmark measured, and how that becomes series or results.

use std::collections::BTreeMap;

use patchwatch_analysis::{Labels, RunResult, THROUGHPUT, label};
use serde::Serialize;

use crate::{Grain, Row, TableSeries};

pub(crate) const LATENCY_MAX: &str = "latency_max";
pub(crate) const RUNTIME: &str = "runtime";
/// Marks latency that counts from when an operation was due, not from when it was sent.
pub(crate) const INTENDED: &str = "intended_";

/// HammerDB's new orders, and all its transactions, a minute.
pub(crate) const NOPM: &str = "nopm";
pub(crate) const TPM: &str = "tpm";

/// Figures further out, such as the maximum, rest on too few operations to be judged.
const JUDGED: [&str; 8] =
    ["latency_mean", "latency_p50", "latency_p95", "latency_p99", THROUGHPUT, RUNTIME, NOPM, TPM];

/// One test case or kind of operation, in one execution of a benchmark.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Run {
    #[serde(skip)]
    pub labels: Labels,
    /// The operations timed, where the file says.
    pub count: Option<u64>,
    /// The operations that failed or were skipped.
    pub failed: u64,
    /// The unit of every figure but throughput, which is in operations a second.
    pub unit: Option<&'static str>,
    /// For the whole run, by metric.
    pub figures: BTreeMap<String, f64>,
    /// Why it is left out of the series.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unusable: Option<String>,
    /// Which of a file's executions it belongs to.
    #[serde(skip)]
    pub(crate) execution: usize,
    /// Unix milliseconds.
    #[serde(skip)]
    pub(crate) start: Option<i64>,
    #[serde(skip)]
    pub(crate) intervals: Vec<RunInterval>,
    /// It ran to its end and did no work, which is a result.
    #[serde(skip)]
    pub(crate) is_stalled: bool,
}

/// A stretch of a run.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct RunInterval {
    /// Milliseconds from the run's start to its own.
    pub(crate) offset: i64,
    pub(crate) millis: i64,
    pub(crate) figures: Vec<(&'static str, f64)>,
}

/// In a rate more is better, and zero is a value.
fn is_rate(metric: &str) -> bool {
    [THROUGHPUT, NOPM, TPM].contains(&metric)
}

/// The name of a percentile that is judged.
pub(crate) fn judged_percentile(percent: f64) -> Option<&'static str> {
    JUDGED.into_iter().find(|name| *name == percentile_name(percent))
}

pub(crate) fn percentile_name(percent: f64) -> String {
    format!("latency_p{percent}")
}

impl Run {
    /// A run whose latency is in microseconds.
    pub(crate) fn of_stream(stream: Option<&str>) -> Self {
        let labels = stream.map(|name| (label::STREAM.to_owned(), name.to_owned()));
        Self { labels: labels.into_iter().collect(), unit: Some("us"), ..Self::default() }
    }

    /// The name that distinguishes this run from the others in its file.
    pub fn name(&self) -> String {
        let names = [label::WORKLOAD, label::STREAM].map(|name| self.labels.get(name).cloned());
        let names: Vec<_> = names.into_iter().flatten().collect();
        if names.is_empty() { "the run".to_owned() } else { names.join(" ") }
    }

    pub(crate) fn set(&mut self, metric: &str, value: impl Into<Option<f64>>) {
        let value = value.into().filter(|value| value.is_finite());
        self.figures.extend(value.map(|value| (metric.to_owned(), value)));
    }

    pub(crate) fn label(&mut self, name: &str, value: impl Into<Option<String>>) {
        let value = value.into().filter(|value| !value.is_empty());
        self.labels.extend(value.map(|value| (name.to_owned(), value)));
    }

    /// A setting names the test case, unless it has the value that the program takes by itself.
    pub(crate) fn setting(&mut self, name: &str, value: Option<&str>, default: &str) {
        self.label(name, value.map(str::trim).filter(|value| *value != default).map(str::to_owned));
    }

    /// Failures are quick, so a run that mostly failed would pass for a fast one.
    pub(crate) fn fail(&mut self, failed: u64, attempted: u64) {
        self.failed = failed;
        if failed > attempted / 2 {
            self.unusable = Some(format!("{failed} of {attempted} operations failed"));
        }
    }

    /// Adds an interval at a Unix time. The first one dates the run.
    pub(crate) fn push(&mut self, time: i64, millis: i64, figures: Vec<(&'static str, f64)>) {
        let offset = time - *self.start.get_or_insert(time);
        self.intervals.push(RunInterval { offset, millis, figures });
    }

    pub(crate) fn is_empty(&self) -> bool {
        let mut parts = self.intervals.iter().flat_map(|interval| &interval.figures);
        !self.judged().any(|(_, value)| value > 0.0 || self.is_stalled)
            && !parts.any(|(_, value)| *value > 0.0)
    }

    /// One series a metric: of intervals where the run logged any of that kind, else of one point.
    pub(crate) fn series(&self, start: i64, grain: Grain) -> Vec<TableSeries> {
        let mut lengths: Vec<_> = self.intervals.iter().map(|interval| interval.millis).collect();
        lengths.sort_unstable();
        let usual = lengths.get(lengths.len() / 2).copied().unwrap_or_default();
        let row = |time, value| Row { time, value, ..Row::default() };
        let mut rows: BTreeMap<&str, Vec<Row>> = BTreeMap::new();
        for interval in self.intervals.iter().filter(|_| grain == Grain::Intervals) {
            for &(metric, value) in &interval.figures {
                // A run's last interval may be too short to give a meaningful rate.
                let is_scrap = is_rate(metric) && interval.millis < usual / 2;
                if (value > 0.0 || is_rate(metric)) && value.is_finite() && !is_scrap {
                    rows.entry(metric).or_default().push(row(start + interval.offset, value));
                }
            }
        }
        let logged: Vec<_> = rows.keys().map(|metric| is_rate(metric)).collect();
        for (metric, value) in self.judged() {
            if !logged.contains(&is_rate(metric)) {
                rows.insert(metric, vec![row(start, value)]);
            }
        }
        let series = |(metric, rows): (&str, _)| TableSeries {
            labels: self.labels.clone(),
            metric: metric.to_owned(),
            unit: self.unit_of(metric).map(str::to_owned),
            higher_is_better: is_rate(metric),
            rows,
        };
        rows.into_iter().map(series).collect()
    }

    pub(crate) fn results(&self, file: usize) -> impl Iterator<Item = RunResult> {
        self.judged().map(move |(metric, value)| RunResult {
            labels: self.labels.clone(),
            metric: metric.to_owned(),
            unit: self.unit_of(metric).map(str::to_owned),
            higher_is_better: is_rate(metric),
            run: (file, self.execution),
            value,
        })
    }

    fn judged(&self) -> impl Iterator<Item = (&str, f64)> {
        let all = self.figures.iter().map(|(metric, value)| (metric.as_str(), *value));
        all.filter(|(metric, value)| {
            (*value > 0.0 || is_rate(metric))
                && JUDGED.contains(&metric.trim_start_matches(INTENDED))
        })
    }

    fn unit_of(&self, metric: &str) -> Option<&'static str> {
        match metric {
            THROUGHPUT => Some("1/s"),
            NOPM | TPM => Some("1/min"),
            _ => self.unit,
        }
    }
}
