//! Series made comparable: each point as its distance from its own series' level before the patch.
//!
//! A mean of those does not jump when a slow host joins a line, or a workload misses a night.

use std::collections::BTreeMap;

use patchwatch_analysis::{JudgedSeries, mean, median, median_gap};
use patchwatch_summary::{DAY, floor};

/// Some series on one grid of time.
pub(super) struct Levels {
    pub(super) width: i64,
    /// The logarithm of their geometric mean before the patch.
    typical: f64,
    pub(super) readings: Vec<RelativePoint>,
}

pub(super) struct RelativePoint {
    /// The start of its block.
    pub(super) time: i64,
    /// In logarithms.
    pub(super) distance: f64,
    pub(super) is_patched: bool,
    /// When the patch first reached its series.
    pub(super) arrival: Option<i64>,
}

impl Levels {
    pub(super) fn new(series: &[&JudgedSeries]) -> Self {
        let gaps = series.iter().filter_map(|one| median_gap(one.points.iter().map(|p| p.time)));
        let width = match median(gaps.map(|gap| gap as f64)).map_or(1, |gap| gap as i64) {
            // Runs that start a little earlier or later each night are still of that night.
            gap if gap > DAY * 4 / 5 => DAY,
            gap => gap,
        };
        let level = |one: &JudgedSeries, until: i64| {
            let unpatched = one.points.iter().filter(|point| !point.patched && point.time < until);
            mean(unpatched.map(|point| point.value.ln()))
        };
        // From before any of them was patched where there is such a time, so that all share their hours.
        let began = series.iter().filter_map(|one| one.arrival).min().unwrap_or(i64::MAX);
        let own: Vec<_> =
            series.iter().map(|one| level(one, began).or_else(|| level(one, i64::MAX))).collect();
        let of_patched =
            series.iter().zip(&own).filter(|(one, _)| one.points.iter().any(|point| point.patched));
        let typical = mean(of_patched.filter_map(|(_, own)| *own))
            .or(mean(own.iter().flatten().copied()))
            .unwrap_or(0.0);
        let readings = series.iter().zip(own).flat_map(|(one, own)| {
            // A host that was born patched has no level of its own.
            let level = own.unwrap_or(typical);
            one.points.iter().map(move |point| RelativePoint {
                time: floor(point.time, width),
                distance: point.value.ln() - level,
                is_patched: point.patched,
                arrival: one.arrival,
            })
        });
        Self { width, typical, readings: readings.collect() }
    }

    /// The mean distance in each block, of the readings that `wanted` picks.
    pub(super) fn distances(&self, wanted: impl Fn(&RelativePoint) -> bool) -> BTreeMap<i64, f64> {
        means(self.readings.iter().filter(|r| wanted(r)).map(|r| (r.time, r.distance)))
    }

    /// The same in the series' own unit: their geometric mean.
    pub(super) fn line(&self, wanted: impl Fn(&RelativePoint) -> bool) -> Vec<(i64, f64)> {
        let value = |(time, distance): (i64, f64)| (time, (self.typical + distance).exp());
        self.distances(wanted).into_iter().map(value).collect()
    }
}

pub(super) fn means(values: impl IntoIterator<Item = (i64, f64)>) -> BTreeMap<i64, f64> {
    let mut sums = BTreeMap::<i64, (f64, f64)>::new();
    for (key, value) in values {
        let (sum, count) = sums.entry(key).or_default();
        (*sum, *count) = (*sum + value, *count + 1.0);
    }
    sums.into_iter().map(|(key, (sum, count))| (key, sum / count)).collect()
}
