//! What the analysis is given: each metric of a cohort, as one value for each host and block of time.
//!
//! Live hosts' measurements are kept in this form. Files are brought into it by `blocks`.

use std::borrow::Cow;
use std::sync::Arc;

use crate::{Labels, label};

/// Blocks of time of equal length. There may be gaps between them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grid {
    /// Unix milliseconds, in rising order.
    pub starts: Vec<i64>,
    /// In milliseconds.
    pub width: i64,
    /// When the hosts were first measured, which may be long before the first block.
    pub since: i64,
}

/// One metric of one stream, on every host that has it.
#[derive(Clone, Debug, Default)]
pub struct Measure<'a> {
    pub metric: String,
    pub unit: Option<String>,
    pub higher_is_better: bool,
    pub stream: Option<String>,
    /// The source of the stream's timings, such as StatsD or a probe.
    pub source: Option<String>,
    pub grid: Arc<Grid>,
    pub tracks: Vec<Track<'a>>,
}

/// One series of a measure, for as long as it kept its labels.
#[derive(Clone, Debug)]
pub struct Track<'a> {
    pub labels: &'a Labels,
    /// The block of the first value.
    pub first: usize,
    /// One for each block from the first. NaN is a gap.
    pub values: Cow<'a, [f32]>,
    /// Requests a second in the same blocks, or empty if not known. The tracks of one host usually share this array.
    pub loads: Arc<[f32]>,
    /// The first and last time that each value covers. Empty if each covers its whole block.
    pub spans: Cow<'a, [(i64, i64)]>,
    /// The largest possible bias of the values, in percent. Sampled percentiles have one, for example.
    pub error_pct: f64,
}

impl<'a> Measure<'a> {
    /// The same measure with only some of its tracks. No value is copied.
    pub fn only(&self, keep: impl Fn(&Track) -> bool) -> Measure<'_> {
        Measure {
            metric: self.metric.clone(),
            unit: self.unit.clone(),
            higher_is_better: self.higher_is_better,
            stream: self.stream.clone(),
            source: self.source.clone(),
            grid: Arc::clone(&self.grid),
            tracks: self.tracks.iter().filter(|one| keep(one)).map(Track::borrowed).collect(),
        }
    }

    /// Whether the measure times real requests, as opposed to a probe's pings. An unknown source counts as real.
    pub fn is_traffic(&self) -> bool {
        let source = self.source.as_deref().and_then(patchwatch_proto::Source::parse);
        source.is_none_or(patchwatch_proto::Source::is_traffic)
    }

    /// What turns a change in the value into a cost: -1 where higher is better, and else 1.
    pub(crate) fn sign(&self) -> f64 {
        if self.higher_is_better { -1.0 } else { 1.0 }
    }
}

impl<'a> Track<'a> {
    pub(crate) fn label(&self, name: &str) -> Option<&'a str> {
        self.labels.get(name).map(String::as_str)
    }

    pub fn host(&self) -> Option<&'a str> {
        self.label(label::HOST)
    }

    /// The first and last time that the value at `index` covers.
    pub(crate) fn span(&self, index: usize, grid: &Grid) -> (i64, i64) {
        let start = grid.starts[self.first + index];
        self.spans.get(index).copied().unwrap_or((start, start + grid.width - 1))
    }

    /// From the start of the first value to the end of the last. `None` if all are gaps.
    pub fn lifetime(&self, grid: &Grid) -> Option<(i64, i64)> {
        let first = self.values.iter().position(|value| !value.is_nan())?;
        let last = self.values.iter().rposition(|value| !value.is_nan())?;
        Some((self.span(first, grid).0, self.span(last, grid).1))
    }

    fn borrowed(&self) -> Track<'_> {
        Track {
            values: Cow::Borrowed(&self.values),
            loads: Arc::clone(&self.loads),
            spans: Cow::Borrowed(&self.spans),
            ..*self
        }
    }
}
