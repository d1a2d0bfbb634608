//! Judges a cohort's own history as if some hosts had been patched, to see what a rollout could show.

use std::collections::BTreeMap;

use super::baseline::Baseline;
use super::measure::{Measurement, TestPlan};
use super::panel::{Panel, Reference};
use super::time_grid::TimeGrid;
use super::{Options, headline};
use crate::history::PatchHistory;
use crate::time::{is_sane, median_gap};
use crate::{EventKind, PatchEvent, Series, label, metric};

/// The id of the made-up rollout. No real one can have it.
const PLACEBO: &str = "\0placebo";

/// Hosts are ranked by how well they can be predicted over this part of the history: a day of a week.
const RANKED_PART: i64 = 7;

/// One metric of the hosts of one instance type and role.
pub(crate) struct Rehearsal<'a> {
    /// Not empty, and alike in metric and stream.
    pub(crate) series: Vec<&'a Series>,
    events: &'a [PatchEvent],
    /// The times of the longest series, in order. There are at least two.
    pub(crate) times: Vec<i64>,
    pub(crate) spacing: i64,
}

impl<'a> Rehearsal<'a> {
    /// One for each metric and stream, in the order in which they would lead a verdict.
    pub(crate) fn each(series: &[&'a Series], events: &'a [PatchEvent]) -> Vec<Self> {
        let of_group = |series: Vec<&'a Series>| {
            let longest = series.iter().max_by_key(|one| one.points.len())?;
            let mut times: Vec<_> = longest
                .points
                .iter()
                .map(|point| point.time)
                .filter(|time| is_sane(*time))
                .collect();
            times.sort_unstable();
            Some(Self { spacing: median_gap(times.iter().copied())?, series, events, times })
        };
        headline::ranked(series, |_| 0, |_| true).into_iter().filter_map(of_group).collect()
    }

    /// The first and last times.
    pub(crate) fn span(&self) -> (i64, i64) {
        (self.times[0], self.times[self.times.len() - 1])
    }

    /// The variance of each host's change under a placebo, relative to the others'. Empty where
    /// the history is too short to tell.
    pub(crate) fn restlessness(&self) -> BTreeMap<String, f64> {
        let (first, last) = self.span();
        let any = self
            .series
            .iter()
            .max_by_key(|one| one.points.len())
            .and_then(|one| one.label(label::HOST));
        let events = self.with_placebo(any.as_slice(), last - (last - first) / RANKED_PART, last);
        let history = PatchHistory::new(&events, PLACEBO);
        let baseline = TimeGrid::new(&self.series, &history, &Options::default()).and_then(
            |(grid, segments)| {
                Baseline::learn(Panel::new(grid, &segments, Reference::Own, self.uses_load()))
            },
        );
        let Some(Baseline { panel, own, .. }) = baseline else { return BTreeMap::new() };
        // Where other rollouts cut a host's history, its longest stretch speaks for it.
        let mut units: Vec<_> = panel.units.iter().zip(own.factors).collect();
        units.sort_by_key(|(unit, _)| unit.cells.len());
        units
            .into_iter()
            .filter_map(|(unit, factor)| Some((unit.host?.to_owned(), factor)))
            .collect()
    }

    /// The largest cost, in percent, that could not be ruled out at `until`, had `canaries` been
    /// given a harmless patch at `date`.
    pub(crate) fn largest_cost_pct(&self, canaries: &[&str], date: i64, until: i64) -> Option<f64> {
        let known = |one: &&Series| {
            let points = one.points.iter().filter(|point| point.time < until).copied().collect();
            Series {
                labels: one.labels.clone(),
                metric: one.metric.clone(),
                unit: None,
                points,
                ..**one
            }
        };
        let known: Vec<_> = self.series.iter().map(known).collect();
        let events = self.with_placebo(canaries, date, until);
        let (history, options) = (&PatchHistory::new(&events, PLACEBO), &Options::default());
        let plan =
            TestPlan { history, options, tests: 1, use_load: self.uses_load(), machine_sd: 0.0 };
        let found = Measurement::new(known.iter().collect(), plan);
        Some(
            found.change_pct(found.estimate.as_ref()?.high)
                * if found.first().higher_is_better { -1.0 } else { 1.0 },
        )
    }

    fn uses_load(&self) -> bool {
        self.series[0].metric != metric::THROUGHPUT
    }

    fn with_placebo(&self, hosts: &[&str], date: i64, until: i64) -> Vec<PatchEvent> {
        let placebo = |host: &&str| PatchEvent {
            rollout: PLACEBO.to_owned(),
            time: date,
            kind: EventKind::Patched,
            host: Some((*host).to_owned()),
            ..PatchEvent::default()
        };
        self.events
            .iter()
            .filter(|event| event.time < until)
            .cloned()
            .chain(hosts.iter().map(placebo))
            .collect()
    }
}
