//! Zeros, which have no logarithm.
//!
//! In a rate, zero is a stall, and the worst result there is. In a time it only means that nothing was
//! timed. Between two patch events, a series' mean is its share of points above zero times their own
//! mean, so those points are scaled by that share and then judged as any others.

use std::borrow::Cow;
use std::collections::BTreeMap;

use patchwatch_proto::microseconds_in;
use patchwatch_summary::Metric;

use crate::stats::{median, percent};
use crate::words::count;
use crate::{Dataset, Impact, Point, Series};

/// What is zero throughout is judged as this share of the metric's usual size.
pub(crate) const FLOOR: f64 = 1e-3;
/// This many zeros, or this share of the points, are left out as any other spikes are.
const RARE: (usize, f64) = (2, 0.02);
/// Zeros at either end of the time between two events are the patch's downtime, up to this share of it.
const DOWNTIME_SHARE: f64 = 0.1;
const TIMINGS: [&str; 3] = ["latency", "time", "duration"];

/// Whether a metric's name says that it is a time.
pub(crate) fn is_timing(metric: &str) -> bool {
    let name = metric.to_lowercase();
    TIMINGS.iter().any(|word| name.contains(word))
}

/// Whether `zeros` among `all` values of a metric count. A metric of a user's own that is no rate may
/// be a time after all, so its zeros count only where they are the rule.
pub(crate) fn are_values(
    (metric, unit): (&str, Option<&str>),
    higher_is_better: bool,
    zeros: usize,
    all: usize,
) -> bool {
    let is_time = is_timing(metric) || unit.and_then(microseconds_in).is_some();
    higher_is_better || !is_time && Metric::named(metric).is_none() && 2 * zeros > all
}

/// The dataset as it is judged.
pub(crate) fn levelled(dataset: &Dataset) -> Cow<'_, Dataset> {
    with_each(dataset, |series, floor| {
        let events = dataset
            .events
            .iter()
            .filter(|one| one.kind.has_rollout() && one.applies_to(&series.labels));
        let mut times = Vec::from_iter(events.map(|event| event.time));
        times.sort_unstable();
        let stretch = |point: &Point| times.partition_point(|time| *time <= point.time);
        let mut points = std::mem::take(&mut series.points);
        points.sort_by_key(|point| point.time);
        let stalls = points
            .chunk_by_mut(|a, b| stretch(a) == stretch(b))
            .filter_map(|points| level(series, points, floor));
        series.error_pct = series.error_pct.max(match Vec::from_iter(stalls)[..] {
            // Stalls on one side of a patch alone are no chance, however few and long.
            [(effect, error)] if !times.is_empty() => percent(error.min(effect / 2.0)),
            ref stalls => {
                percent(stalls.iter().map(|(_, error)| error * error).sum::<f64>().sqrt())
            }
        });
        series.points = points;
    })
}

/// The dataset as it is searched for steps: only zeros that begin or end a series are a level.
pub(crate) fn with_floors(dataset: &Dataset) -> Cow<'_, Dataset> {
    with_each(dataset, |series, floor| {
        let [first, last] = zeros_at_ends(&series.points);
        if counts_zeros(series, 1, 1) {
            let end = series.points.len();
            (0..first).chain(end - last..end).for_each(|at| series.points[at].value = floor);
        }
    })
}

/// Says how the zeros in an impact's headline were treated. `dataset` is as it was given.
pub(crate) fn explain(impact: &mut Impact, dataset: &Dataset) {
    let own = dataset.series.iter().filter(|series| {
        series.metric == impact.metric
            && series.label(crate::label::STREAM) == impact.stream.as_deref()
            && impact.cohort.iter().all(|(name, value)| series.labels.get(name) == Some(value))
    });
    let (mut zeros, mut counted) = (0, false);
    for series in own {
        zeros += series.points.iter().filter(|point| point.value == 0.0).count();
        counted |= counts_zeros(series, 1, 1);
    }
    let how = match (impact.higher_is_better, counted) {
        (true, _) => {
            "They count as stalls, unless they are rare or the patch's own downtime; a stall throughout shows as -99.9%"
        }
        (_, true) => {
            "Where they are the rule they count as a thousandth of the usual value, and elsewhere as gaps"
        }
        _ => "Nothing takes no time, so they are left out",
    };
    impact
        .evidence
        .extend((zeros > 0).then(|| format!("Zeros: {}. {how}.", count(zeros, "point"))));
    if counted && zeros > 0 && impact.change_pct.is_some_and(|change| change > 50.0 / FLOOR) {
        impact
            .evidence
            .push("It rose from zero, so only the sign of the percentage has a meaning.".into());
    }
}

/// `change` gets each series that has a zero, with the value that stands for zero in its metric.
fn with_each(dataset: &Dataset, change: impl Fn(&mut Series, f64)) -> Cow<'_, Dataset> {
    let has_zero = |series: &Series| {
        counts_zeros(series, 1, 1) && series.points.iter().any(|point| point.value == 0.0)
    };
    if !dataset.series.iter().any(has_zero) {
        return Cow::Borrowed(dataset);
    }
    let usual = |series: &Series| {
        median(series.points.iter().map(|point| point.value).filter(|value| *value > 0.0))
    };
    let mut sizes = BTreeMap::<_, Vec<_>>::new();
    dataset
        .series
        .iter()
        .for_each(|series| sizes.entry(&series.metric).or_default().extend(usual(series)));
    let sizes = BTreeMap::from_iter(sizes.into_iter().map(|(metric, all)| (metric, median(all))));
    let mut changed = dataset.clone();
    for series in changed.series.iter_mut().filter(|series| has_zero(series)) {
        if let Some(size) = usual(series).or(sizes[&series.metric]) {
            change(series, FLOOR * size);
        }
    }
    Cow::Owned(changed)
}

fn counts_zeros(series: &Series, zeros: usize, all: usize) -> bool {
    are_values((&series.metric, series.unit.as_deref()), series.higher_is_better, zeros, all)
}

fn zeros_at_ends(points: &[Point]) -> [usize; 2] {
    let is_zero = |point: &&Point| point.value == 0.0;
    [points.iter().take_while(is_zero).count(), points.iter().rev().take_while(is_zero).count()]
}

/// Returns by how much that lowered the logarithms, and how far that may be off by chance.
fn level(series: &Series, points: &mut [Point], floor: f64) -> Option<(f64, f64)> {
    let all = points.len();
    let [first, last] = zeros_at_ends(points)
        .map(|zeros| if zeros as f64 > DOWNTIME_SHARE * all as f64 { 0 } else { zeros });
    let points = &mut points[first..all - last];
    let zeros = points.iter().filter(|point| point.value == 0.0).count();
    let share = zeros as f64 / points.len() as f64;
    if zeros <= RARE.0 || share <= RARE.1 || !counts_zeros(series, zeros, points.len()) {
        return None;
    }
    if zeros == points.len() {
        points.iter_mut().for_each(|point| point.value = floor);
        return None;
    }
    let spells = points
        .chunk_by(|a, b| (a.value == 0.0) == (b.value == 0.0))
        .filter(|run| run[0].value == 0.0)
        .count();
    points.iter_mut().for_each(|point| point.value *= 1.0 - share);
    // Two standard errors. Each spell of zeros is one observation, however long.
    Some((-(1.0 - share).ln(), 2.0 * share / (spells as f64).sqrt()))
}
