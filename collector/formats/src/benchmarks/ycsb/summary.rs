//! The rows `[SECTION], name, value` that YCSB prints when a run ends.

use std::collections::BTreeMap;

use patchwatch_analysis::{LATENCY_MEAN, THROUGHPUT};

use crate::Run;
use crate::distribution::Distribution;
use crate::number::{micros_in, printed};
use crate::run::{LATENCY_MAX, RunInterval, percentile_name};

/// The rows of one kind of operation, or of `OVERALL`.
#[derive(Default)]
pub(super) struct Section {
    pub(super) rounds_percentiles: bool,
    /// Single timings, which `measurementtype=raw` prints.
    pub(super) raw: Distribution,
    operations: Option<u64>,
    /// In microseconds.
    figures: BTreeMap<String, f64>,
    /// Microseconds in the unit of the mean.
    scale: f64,
    returned: u64,
    failed: u64,
    /// Rows named by a number: windows of time with their means, unless `has_buckets`.
    numbered: Vec<(u32, f64)>,
    has_buckets: bool,
}

/// The section, the name and the value of a row.
pub(super) fn split(line: &str) -> Option<(&str, &str, &str)> {
    let (section, rest) = line.strip_prefix('[')?.split_once("],")?;
    let (name, value) = rest.split_once(',')?;
    (!section.contains(' ')).then(|| (section, name.trim(), value.trim()))
}

/// The operation and the microseconds of a line such as `READ,1514937600000,412`.
pub(super) fn raw_timing(line: &str) -> Option<(&str, u64)> {
    let (name, rest) = line.split_once(',')?;
    let (time, micros) = rest.split_once(',')?;
    time.parse::<u64>().ok().and(micros.parse().ok()).map(|micros| (name, micros))
}

impl Section {
    /// `None` if a row that matters has no number.
    pub(super) fn take(&mut self, name: &str, value: &str) -> Option<()> {
        // Java prints the mean of no operations as NaN, and their extremes as -1 or as huge.
        let value = match printed(value) {
            None if value.parse::<f64>().is_ok() => return Some(()),
            value => value,
        };
        let (what, unit) = name.trim_end_matches(')').split_once('(').unwrap_or((name, ""));
        let scale = micros_in(unit);
        let mut set = |metric: &str, scale: f64| {
            self.figures.insert(metric.to_owned(), value? * scale);
            Some(())
        };
        if let Some(percent) = what.strip_suffix("PercentileLatency") {
            set(&percentile_name(printed(percent.trim_end_matches(char::is_alphabetic))?), scale?)?;
            self.has_buckets = true;
            self.rounds_percentiles |= unit == "ms";
        } else if let Some(status) = what.strip_prefix("Return=") {
            let count = value? as u64;
            self.returned = self.returned.saturating_add(count);
            if !matches!(status, "OK" | "0" | "BATCHED_OK") {
                self.failed = self.failed.saturating_add(count);
            }
        } else {
            match what {
                "Operations" | "Total Operations" => self.operations = Some(value? as u64),
                "Throughput" => set(THROUGHPUT, 1.0)?,
                "MaxLatency" => set(LATENCY_MAX, scale?)?,
                "AverageLatency" => {
                    set(LATENCY_MEAN, scale?)?;
                    self.scale = scale?;
                }
                // These three are of `measurementtype=raw`.
                "Average" => set(LATENCY_MEAN, 1.0)?,
                "Max" => set(LATENCY_MAX, 1.0)?,
                _ if let Some(percent) = what.strip_prefix('p').and_then(printed) => {
                    set(&percentile_name(percent), 1.0)?
                }
                _ if what.starts_with('>') => self.has_buckets = true,
                _ => self.numbered.extend(what.parse().ok().zip(value)),
            }
        }
        Some(())
    }

    /// The summary's figures replace those added up from the status lines.
    pub(super) fn fill(&self, run: &mut Run) {
        run.figures.extend(self.raw.full(1.0).into_iter().chain(self.figures.clone()));
        run.count =
            self.operations.or(Some(self.raw.count()).filter(|count| *count > 0)).or(run.count);
        run.fail(self.failed, self.returned);
        if run.intervals.is_empty() && !self.has_buckets {
            run.intervals.extend(self.numbered.iter().map(|&(offset, mean)| RunInterval {
                offset: offset.into(),
                millis: 0,
                figures: vec![(LATENCY_MEAN, mean * self.scale)],
            }));
        }
    }
}
