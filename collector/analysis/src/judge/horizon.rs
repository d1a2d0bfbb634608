//! Leaves out the data that lie far from a rollout, so that a long history of many patch levels costs
//! no more for each than a short one.

use std::borrow::Cow;
use std::collections::BTreeSet;

use super::Options;
use super::time_grid::baseline_reach;
use crate::history::PatchHistory;
use crate::time::{HOUR, is_sane, spacing};
use crate::{Dataset, PatchEvent, Series};

/// Sparse data keep this many points on each side at least, which is several times what they use.
const FEWEST_POINTS: i64 = 30;
/// The spacing is taken from this many points of each series.
const SPACING_SAMPLE: usize = 64;

/// The data within a baseline's reach of the time in which the rollout was some host's latest. While
/// it still is, that is all of them.
pub(super) fn around<'a>(
    dataset: &'a Dataset,
    rollout: &str,
    options: &Options,
) -> Cow<'a, Dataset> {
    let history = PatchHistory::new(&dataset.events, rollout);
    let terms = Vec::from_iter(dataset.series.iter().filter_map(|one| term(one, &history)));
    if !terms.iter().any(|term| term.is_over) {
        return Cow::Borrowed(dataset);
    }
    let (from, to) = terms
        .iter()
        .fold((i64::MAX, i64::MIN), |(from, to), term| (from.min(term.from), to.max(term.to)));
    let gap = |one: &Series| {
        let times = one.points.iter().take(SPACING_SAMPLE).map(|point| point.time);
        spacing(BTreeSet::from_iter(times.filter(|time| is_sane(*time))).iter().copied())
    };
    let sparse =
        dataset.series.iter().filter_map(gap).max().unwrap_or(0).saturating_mul(FEWEST_POINTS);
    let reach = baseline_reach(to - from).max(sparse).max(options.window_ms.unwrap_or(0));
    let kept = from.saturating_sub(reach)..=to.saturating_add(reach);

    let near = |one: &Series| Series {
        labels: one.labels.clone(),
        metric: one.metric.clone(),
        unit: one.unit.clone(),
        points: one.points.iter().filter(|point| kept.contains(&point.time)).copied().collect(),
        ..*one
    };
    // A rollout keeps all of its events or none, since its first says whether it is older than ours.
    let is_near = |event: &&PatchEvent| kept.contains(&event.time);
    let rollouts =
        BTreeSet::from_iter(dataset.events.iter().filter(is_near).map(|event| &event.rollout));
    let events = dataset.events.iter().filter(|event| rollouts.contains(&event.rollout));
    Cow::Owned(Dataset {
        series: dataset.series.iter().map(near).collect(),
        events: events.cloned().collect(),
    })
}

/// From a rollout's arrival at a series to the next rollout's, or else to the series' end.
struct Term {
    from: i64,
    to: i64,
    is_over: bool,
}

fn term(series: &Series, history: &PatchHistory) -> Option<Term> {
    let events = history.events(series);
    let from = events.iter().find(|event| history.is_ours(event))?.time;
    let last = events.iter().rfind(|event| history.is_ours(event))?;
    let next = events.iter().find(|event| {
        event.kind.has_rollout()
            && event.time > last.time
            && !PatchHistory::coincide(event, last, HOUR)
    });
    let end = || series.points.iter().map(|point| point.time).filter(|time| is_sane(*time)).max();
    let to = next.map(|event| event.time).or_else(end).unwrap_or(from).max(last.time);
    Some(Term { from, to, is_over: next.is_some() })
}
