//! Handles zeros, which have no logarithm.
//!
//! A rate of zero is a stall, and the worst possible result. A duration of zero only means that nothing was timed.

use std::borrow::Cow;
use std::collections::BTreeMap;

use patchwatch_proto::microseconds_in;
use patchwatch_summary::Metric;

use crate::stats::median;
use crate::words::count;
use crate::{Dataset, Impact, Series};

/// Zero is judged as this share of the metric's usual size.
pub(crate) const FLOOR: f64 = 1e-3;

/// Whether a metric's name says that it is a time.
pub(crate) fn is_timing(metric: &str) -> bool {
    let name = metric.to_lowercase();
    ["latency", "time", "duration"].iter().any(|word| name.contains(word))
}

/// Whether a metric's zeros are real values rather than gaps, given that `zeros` of `all` values are zero. A
/// user-defined metric that is not a rate may be a duration, so its zeros count only if they are common.
pub(crate) fn are_values(
    (metric, unit): (&str, Option<&str>),
    higher_is_better: bool,
    zeros: usize,
    all: usize,
) -> bool {
    let is_time = is_timing(metric) || unit.and_then(microseconds_in).is_some();
    higher_is_better
        || metric == crate::FAILURE_SHARE
        || !is_time && Metric::named(metric).is_none() && 4 * zeros > all
}

/// Whether a series' zeros are values, and not gaps.
pub(crate) fn count_in(series: &Series) -> bool {
    let zeros = series.points.iter().filter(|point| point.value == 0.0).count();
    let metric = (series.metric.as_str(), series.unit.as_deref());
    are_values(metric, series.higher_is_better, zeros, series.points.len())
}

/// Prepares a dataset for the search for steps. Zeros at the start or the end of a series become a small positive
/// value, so that they count as a level. Other zeros remain gaps.
pub(crate) fn with_floors(dataset: &Dataset) -> Cow<'_, Dataset> {
    let usual = |series: &Series| {
        median(series.points.iter().map(|point| point.value).filter(|value| *value > 0.0))
    };
    let has_zeros = |series: &Series| {
        let mut ends = series.points.first().into_iter().chain(series.points.last());
        let metric = (series.metric.as_str(), series.unit.as_deref());
        ends.any(|point| point.value == 0.0) && are_values(metric, series.higher_is_better, 1, 1)
    };
    if !dataset.series.iter().any(has_zeros) {
        return Cow::Borrowed(dataset);
    }
    let mut sizes = BTreeMap::<_, Vec<_>>::new();
    for series in &dataset.series {
        sizes.entry(&series.metric).or_default().extend(usual(series));
    }
    let mut changed = dataset.clone();
    for series in changed.series.iter_mut().filter(|series| has_zeros(series)) {
        let of_metric = || median(sizes[&series.metric].iter().copied());
        let Some(size) = usual(series).or_else(of_metric) else { continue };
        for point in series.points.iter_mut().take_while(|point| point.value == 0.0) {
            point.value = FLOOR * size;
        }
        for point in series.points.iter_mut().rev().take_while(|point| point.value == 0.0) {
            point.value = FLOOR * size;
        }
    }
    Cow::Owned(changed)
}

/// Says how the zeros in an impact's headline were treated. `series` are those of its cohort.
pub(crate) fn explain(impact: &mut Impact, series: &[&Series]) {
    let is_headline = |one: &&&Series| {
        one.metric == impact.metric && one.label(crate::label::STREAM) == impact.stream.as_deref()
    };
    let (mut zeros, mut counted) = (0, false);
    for one in series.iter().filter(is_headline) {
        zeros += one.points.iter().filter(|point| point.value == 0.0).count();
        counted |= count_in(one);
    }
    if zeros == 0 {
        return;
    }
    let how = match (impact.higher_is_better, counted) {
        (true, _) => "They count as stalls if they recur. A stall throughout shows as -99.9%",
        (_, true) => "They count as a thousandth of the usual value",
        _ => "Nothing takes no time, so they are left out",
    };
    impact.evidence.push(format!("Zeros: {}. {how}.", count(zeros, "point")));
    if counted && impact.change_pct.is_some_and(|change| change > 50.0 / FLOOR) {
        let note = "It rose from zero, so only the sign of the percentage has a meaning.";
        impact.evidence.push(note.into());
    }
}
