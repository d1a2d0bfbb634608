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
    /// The index of its series.
    pub(super) series: usize,
    /// As a share of its series' load at a peak.
    pub(super) load: Option<f64>,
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
        let readings = series.iter().zip(own).enumerate().flat_map(|(index, (one, own))| {
            let peak = peak_load(one);
            // A host that was born patched has no level of its own.
            let level = own.unwrap_or(typical);
            one.points.iter().map(move |point| RelativePoint {
                time: floor(point.time, width),
                distance: point.value.ln() - level,
                is_patched: point.patched,
                arrival: one.arrival,
                series: index,
                load: point.load.zip(peak).map(|(load, peak)| load / peak),
            })
        });
        Self { width, typical, readings: readings.collect() }
    }

    /// The mean distance in each block, of the readings that `wanted` picks.
    pub(super) fn distances(&self, wanted: impl Fn(&RelativePoint) -> bool) -> BTreeMap<i64, f64> {
        means(self.readings.iter().filter(|r| wanted(r)).map(|r| (r.time, r.distance)))
    }

    /// Each reading, with its distance less what the unpatched hosts did at that time.
    pub(super) fn changes(
        &self,
        has_controls: bool,
    ) -> impl Iterator<Item = (&RelativePoint, f64)> {
        let shared = self.distances(|reading| !reading.is_patched);
        self.readings.iter().filter_map(move |reading| {
            let shared = if has_controls { *shared.get(&reading.time)? } else { 0.0 };
            Some((reading, reading.distance - shared))
        })
    }

    /// The geometric mean of those readings in each block, in the series' own unit.
    pub(super) fn line(&self, wanted: impl Fn(&RelativePoint) -> bool) -> Vec<(i64, f64)> {
        let value = |(time, distance): (i64, f64)| (time, (self.typical + distance).exp());
        self.distances(wanted).into_iter().map(value).collect()
    }
}

/// The 95th percentile, so that one spike is no peak.
fn peak_load(series: &JudgedSeries) -> Option<f64> {
    let mut loads = Vec::from_iter(series.points.iter().filter_map(|point| point.load));
    loads.sort_by(f64::total_cmp);
    loads.get(loads.len() * 19 / 20).copied().filter(|peak| *peak > 0.0)
}

pub(super) fn means(values: impl IntoIterator<Item = (i64, f64)>) -> BTreeMap<i64, f64> {
    let mut sums = BTreeMap::<i64, (f64, f64)>::new();
    for (key, value) in values {
        let (sum, count) = sums.entry(key).or_default();
        (*sum, *count) = (*sum + value, *count + 1.0);
    }
    sums.into_iter().map(|(key, (sum, count))| (key, sum / count)).collect()
}
