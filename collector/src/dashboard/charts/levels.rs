//! Series made comparable: each point as its distance from its own series' level before the patch.
//!
//! A mean of those does not jump when a slow host joins a line, or a workload misses a night.

use std::collections::BTreeMap;

use patchwatch_analysis::{Dataset, EventKind, PatchEvent, Series, label};
use patchwatch_summary::{DAY, floor};

/// When one rollout reached each series, and left it.
pub(in crate::dashboard) struct Phases<'a> {
    rollout: &'a str,
    by_host: BTreeMap<Option<&'a str>, Vec<&'a PatchEvent>>,
    /// When it reached the first.
    pub(super) began: i64,
}

/// Some series on one grid of time.
pub(super) struct Levels {
    pub(super) width: i64,
    /// The logarithm of their geometric mean before the patch.
    typical: f64,
    pub(super) readings: Vec<Reading>,
}

pub(super) struct Reading {
    /// The start of its block.
    pub(super) time: i64,
    /// In logarithms.
    pub(super) distance: f64,
    pub(super) is_patched: bool,
    /// When the patch first reached its series.
    pub(super) arrival: Option<i64>,
}

impl<'a> Phases<'a> {
    pub(in crate::dashboard) fn new(dataset: &'a Dataset, rollout: &'a str) -> Self {
        let mut by_host = BTreeMap::<_, Vec<_>>::new();
        for event in dataset.events.iter().filter(|event| event.kind != EventKind::Restarted) {
            by_host.entry(event.host.as_deref()).or_default().push(event);
        }
        let own = dataset.events.iter().filter(|event| event.rollout == rollout);
        Self { rollout, by_host, began: own.map(|event| event.time).min().unwrap_or(i64::MAX) }
    }

    /// This rollout's events for a series, then those of others, each in time order.
    pub(super) fn events(&self, series: &Series) -> (Vec<&'a PatchEvent>, Vec<&'a PatchEvent>) {
        let keys = [None].into_iter().chain(series.label(label::HOST).map(Some));
        let mut events = Vec::new();
        for key in keys {
            let by_host: &BTreeMap<Option<&str>, Vec<&'a PatchEvent>> = &self.by_host;
            let all = by_host.get(&key).into_iter().flatten().copied();
            events.extend(all.filter(|event| event.applies_to(&series.labels)));
        }
        events.sort_by_key(|event| event.time);
        events.into_iter().partition(|event| event.rollout == self.rollout)
    }

    /// When the rollout first reached a series, and when it left for good.
    pub(in crate::dashboard) fn reach(&self, series: &Series) -> Option<(i64, Option<i64>)> {
        let (own, _) = self.events(series);
        let undone = own.last().filter(|event| event.kind == EventKind::RolledBack);
        Some((own.first()?.time, undone.map(|event| event.time)))
    }
}

impl Levels {
    /// With `alone`, leaves out what lies across another rollout, or on a day that is left out.
    pub(super) fn new(series: &[&Series], phases: &Phases, alone: bool) -> Self {
        let gaps = series.iter().filter_map(|one| spacing(one.points.iter().map(|p| p.time)));
        let mut gaps: Vec<_> = gaps.collect();
        gaps.sort_unstable();
        let width = match gaps.get(gaps.len() / 2).copied().unwrap_or(1) {
            // Runs that start a little earlier or later each night are still of that night.
            gap if gap > DAY * 4 / 5 => DAY,
            gap => gap,
        };
        let each: Vec<_> = series.iter().map(|one| logs(one, phases, alone, width)).collect();
        let level = |logs: &Vec<Reading>, until: i64| {
            let unpatched = logs.iter().filter(|r| !r.is_patched && r.time + width <= until);
            mean(unpatched.map(|reading| reading.distance))
        };
        let began = each.iter().flatten().filter_map(|r| r.arrival).min().unwrap_or(phases.began);
        let own: Vec<_> =
            each.iter().map(|logs| level(logs, began).or_else(|| level(logs, i64::MAX))).collect();
        // A host that was born patched has no level of its own.
        let typical = mean(own.iter().flatten().copied()).unwrap_or(0.0);
        let readings = each.into_iter().zip(own).flat_map(|(logs, own)| {
            let level = own.unwrap_or(typical);
            logs.into_iter().map(move |r| Reading { distance: r.distance - level, ..r })
        });
        Self { width, typical, readings: readings.collect() }
    }

    /// The mean distance in each block, of the readings that `wanted` picks.
    pub(super) fn distances(&self, wanted: impl Fn(&Reading) -> bool) -> BTreeMap<i64, f64> {
        means(self.readings.iter().filter(|r| wanted(r)).map(|r| (r.time, r.distance)))
    }

    /// The same in the series' own unit: their geometric mean.
    pub(super) fn line(&self, wanted: impl Fn(&Reading) -> bool) -> Vec<(i64, f64)> {
        let value = |(time, distance): (i64, f64)| (time, (self.typical + distance).exp());
        self.distances(wanted).into_iter().map(value).collect()
    }
}

fn logs(series: &Series, phases: &Phases, alone: bool, width: i64) -> Vec<Reading> {
    let (own, others) = phases.events(series);
    let arrival = own.first().map(|event| event.time);
    let middle = arrival.unwrap_or(phases.began);
    let others = || others.iter().map(|event| event.time);
    let from = others().filter(|time| *time < middle).max().unwrap_or(i64::MIN);
    let to = others().filter(|time| *time > middle).min().unwrap_or(i64::MAX);
    let usable = series.points.iter().filter(|point| point.value.is_finite() && point.value > 0.0);
    let readings = usable.filter_map(|point| {
        let last = own.iter().rev().find(|event| event.time <= point.time);
        let is_left_out =
            last.is_some_and(|event| event.whole_day && point.time < event.time + DAY);
        (!alone || !is_left_out && (from..to).contains(&point.time)).then(|| Reading {
            time: floor(point.time, width),
            distance: point.value.ln(),
            is_patched: last.is_some_and(|event| event.kind != EventKind::RolledBack),
            arrival,
        })
    });
    readings.collect()
}

pub(super) fn means(values: impl IntoIterator<Item = (i64, f64)>) -> BTreeMap<i64, f64> {
    let mut sums = BTreeMap::<i64, (f64, f64)>::new();
    for (key, value) in values {
        let (sum, count) = sums.entry(key).or_default();
        (*sum, *count) = (*sum + value, *count + 1.0);
    }
    sums.into_iter().map(|(key, (sum, count))| (key, sum / count)).collect()
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    means(values.map(|value| (0, value))).remove(&0)
}

/// The median gap between times that are in order.
pub(in crate::dashboard) fn spacing(times: impl Iterator<Item = i64> + Clone) -> Option<i64> {
    let gaps = times.clone().zip(times.skip(1)).map(|(earlier, later)| later - earlier);
    let mut gaps: Vec<_> = gaps.filter(|gap| *gap > 0).collect();
    gaps.sort_unstable();
    gaps.get(gaps.len() / 2).copied()
}
