//! The points behind a verdict, so that a chart can draw exactly what was judged.

use crate::history::PatchHistory;
use crate::panel::{Cell, unfitted_rows};
use crate::{Impact, Labels, Measure, PatchEvent, Track, label};

/// One stretch of one series. Another rollout may end a stretch and begin the next, so several may
/// have the same labels.
#[derive(Clone, Debug, PartialEq)]
pub struct JudgedSeries {
    pub labels: Labels,
    /// When the rollout first reached the series, in Unix milliseconds. `None` if it never did.
    pub arrival: Option<i64>,
    /// In time order, and never empty. Gaps and blocks with an event in them are absent. Spikes and
    /// warm-up are present, although the estimate may discount them.
    pub points: Vec<JudgedPoint>,
}

/// A block's value, and which side of the comparison it was on.
#[derive(Clone, Debug, PartialEq)]
pub struct JudgedPoint {
    /// Unix milliseconds.
    pub time: i64,
    /// In the metric's own unit.
    pub value: f64,
    /// Requests a second, where known.
    pub load: Option<f64>,
    pub patched: bool,
}

/// The series of an impact's headline, as its verdict takes them. `measures` are its cohort's.
pub fn judged_series(
    measures: &[Measure],
    impact: &Impact,
    events: &[PatchEvent],
) -> Vec<JudgedSeries> {
    let source = impact.breakdown.first().and_then(|part| part.source.as_ref());
    let is_headline = |one: &&Measure| {
        (&one.metric, &one.unit, &one.stream) == (&impact.metric, &impact.unit, &impact.stream)
            && source.is_none_or(|source| one.source.as_ref() == Some(source))
    };
    let Some(measure) = measures.iter().find(is_headline) else { return Vec::new() };
    let role = impact.role.as_deref();
    let has_role = |track: &Track| track.label(label::ROLE).or(Some(label::NO_ROLE)) == role;
    let measure = &measure.only(|track| role.is_none() || has_role(track));
    let history = PatchHistory::new(events, &impact.rollout);
    let floor = crate::checks::treatment(measure).floor;
    let mut all = Vec::new();
    for (track, row) in unfitted_rows(measure, &history, floor) {
        let point = |cell: &Cell, patched: bool| {
            let index = cell.column as usize - track.first;
            JudgedPoint {
                time: track.span(index, &measure.grid).0,
                value: f64::from(track.values[index]).max(floor),
                load: Some(f64::from(cell.demand)).filter(|load| load.is_finite()),
                patched,
            }
        };
        let mut points = Vec::from_iter(row.unpatched.iter().map(|cell| point(cell, false)));
        points.extend(row.patched.iter().map(|cell| point(cell, true)));
        points.sort_by_key(|point| point.time);
        if !points.is_empty() {
            all.push(JudgedSeries { labels: row.labels.clone(), arrival: row.arrival, points });
        }
    }
    all
}
