//! Everything that `analyze` finds in a dataset, in the shape of its JSON.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_analysis::{
    Dataset, FleetStep, Impact, Labels, Options, PatchEvent, Series, Step, find_steps, fleet_wide,
    judge, label, rollouts,
};
use patchwatch_formats::Reading;
use patchwatch_summary::DAY;
use serde::Serialize;

/// Noise blurs a step's place by a few points, so events and steps this close go together.
const NEAR_POINTS: i64 = 6;

#[derive(Serialize)]
pub(super) struct Findings<'a> {
    pub(super) steps: Vec<SeriesStep<'a>>,
    pub(super) impacts: Vec<Impact>,
    /// Unexplained fleet-wide changes.
    pub(super) fleet_steps: Vec<CohortStep<'a>>,
    files: &'a [Reading],
}

#[derive(Serialize)]
pub(super) struct SeriesStep<'a> {
    pub(super) series: &'a Labels,
    pub(super) metric: &'a str,
    #[serde(flatten)]
    pub(super) step: Step,
    /// The rollout that reached the series near the step.
    pub(super) rollout: Option<&'a str>,
}

#[derive(Serialize)]
pub(super) struct CohortStep<'a> {
    pub(super) cohort: Labels,
    pub(super) metric: &'a str,
    #[serde(flatten)]
    pub(super) step: FleetStep,
}

/// One metric of one cohort.
#[derive(Default)]
struct Fleet<'a> {
    hosts: BTreeSet<&'a str>,
    unexplained: Vec<(String, Step)>,
    near_ms: i64,
}

impl<'a> Findings<'a> {
    pub(super) fn new(dataset: &'a Dataset, options: &Options, files: &'a [Reading]) -> Self {
        let mut steps = Vec::new();
        let mut fleets: BTreeMap<(Labels, &str), Fleet> = BTreeMap::new();
        for series in &dataset.series {
            let near_ms = spacing(series).saturating_mul(NEAR_POINTS);
            let mut cohort = series.labels.clone();
            cohort.retain(|name, _| options.by.contains(name));
            let fleet = fleets.entry((cohort, &series.metric)).or_default();
            let host = series.label(label::HOST);
            fleet.hosts.extend(host);
            fleet.near_ms = fleet.near_ms.max(near_ms);
            for step in find_steps(&series.points) {
                let cause = dataset
                    .events
                    .iter()
                    .filter(|event| event.applies_to(&series.labels))
                    .map(|event| (distance(event, series, &step), event.rollout.as_str()))
                    .min();
                let rollout = cause.filter(|(apart, _)| *apart <= near_ms).map(|(_, id)| id);
                if let (Some(host), None) = (host, rollout) {
                    fleet.unexplained.push((host.to_owned(), step));
                }
                let metric = &series.metric;
                steps.push(SeriesStep { series: &series.labels, metric, step, rollout });
            }
        }
        let mut fleet_steps = Vec::new();
        for ((cohort, metric), fleet) in fleets {
            for step in fleet_wide(&fleet.unexplained, fleet.hosts.len(), fleet.near_ms) {
                fleet_steps.push(CohortStep { cohort: cohort.clone(), metric, step });
            }
        }
        let impacts = rollouts(dataset).iter().flat_map(|id| judge(dataset, id, options)).collect();
        Self { steps, impacts, fleet_steps, files }
    }
}

/// The median time between points, which are in time order.
fn spacing(series: &Series) -> i64 {
    let gaps = series.points.windows(2).map(|pair| pair[1].time.saturating_sub(pair[0].time));
    let mut gaps: Vec<_> = gaps.filter(|gap| *gap > 0).collect();
    gaps.sort_unstable();
    gaps.get(gaps.len() / 2).copied().unwrap_or(0)
}

/// The time between an event and the gap between two points in which a step lies.
fn distance(event: &PatchEvent, series: &Series, step: &Step) -> i64 {
    let previous = series.points.get(step.index.saturating_sub(1)).map_or(step.time, |p| p.time);
    let event_end = event.time + if event.whole_day { DAY } else { 0 };
    (previous - event_end).max(event.time - step.time).max(0)
}
