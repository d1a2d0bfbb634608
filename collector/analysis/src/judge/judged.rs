//! The points behind each verdict, so that a chart can draw exactly what was judged.

use super::segments::{Observation, SeriesSegment};
use super::time_grid::TimeGrid;
use super::{Options, horizon, judge_cohorts};
use crate::history::PatchHistory;
use crate::{Dataset, Impact, Labels, zeros};

/// One stretch of one series of the headline metric. Another rollout ends a stretch and begins the
/// next, so several may have the same labels.
#[derive(Clone, Debug, PartialEq)]
pub struct JudgedSeries {
    pub labels: Labels,
    /// When the rollout first reached the series, in Unix milliseconds. `None` if it never did.
    pub arrival: Option<i64>,
    /// Its unpatched points are those of the host that had its place in the cluster.
    pub inherited: bool,
    /// In time order, and never empty. Gaps, points that straddle an event and points outside the
    /// window are absent. Spikes and warm-up are present, although the estimate discounts them.
    pub points: Vec<JudgedPoint>,
}

/// A measurement, and which side of the comparison it was on.
#[derive(Clone, Debug, PartialEq)]
pub struct JudgedPoint {
    /// Unix milliseconds.
    pub time: i64,
    /// In the metric's own unit. Among stalls, it is lowered by their share of the time.
    pub value: f64,
    pub patched: bool,
}

/// The impacts that [`judge`](super::judge) gives, each with the series of its headline metric.
pub fn judge_with_series(
    dataset: &Dataset,
    rollout: &str,
    options: &Options,
) -> Vec<(Impact, Vec<JudgedSeries>)> {
    let dataset = &*horizon::around(dataset, rollout, options);
    let history = PatchHistory::new(&dataset.events, rollout);
    // Selecting the headline's points a second time is cheaper than holding on to those of every
    // metric until it is known which one leads.
    let with_series = |(mut impact, headline): (Impact, Vec<_>)| {
        zeros::explain(&mut impact, dataset);
        let selected = TimeGrid::new(&headline, &history, options);
        let segments = selected.map(|(_, segments)| segments).unwrap_or_default();
        // A stretch that is patched throughout, after another rollout, is compared with nothing.
        let used = segments
            .iter()
            .filter(|one| one.born_patched || one.observations.iter().any(|point| !point.patched));
        (impact, used.map(JudgedSeries::of).collect())
    };
    judge_cohorts(&zeros::levelled(dataset), &history, options)
        .into_iter()
        .map(with_series)
        .collect()
}

impl JudgedSeries {
    fn of(segment: &SeriesSegment) -> Self {
        let point = |&Observation { time, measured, patched, .. }: &Observation| JudgedPoint {
            time,
            value: measured,
            patched,
        };
        let (_, arrival) = segment.epoch;
        let points = segment.observations.iter().map(point).collect();
        Self {
            labels: segment.series.labels.clone(),
            arrival,
            inherited: segment.donor.is_some(),
            points,
        }
    }
}
