//! The steps in every series of a dataset, each with the rollout near it.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::cause::Onset;
use super::{FleetStep, Step, find_steps, fleet_wide};
use crate::time::median_gap;
use crate::{Dataset, Labels, label};

/// A step in one series.
#[derive(Clone, Debug, Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct SeriesStep {
    #[cfg_attr(feature = "openapi", schema(value_type = BTreeMap<String, String>))]
    pub series: Labels,
    pub metric: String,
    #[serde(flatten)]
    pub step: Step,
    /// The rollout that reached the series near the step.
    pub rollout: Option<String>,
}

/// A step that much of a cohort took together, with no rollout near it.
#[derive(Clone, Debug, Serialize)]
pub struct CohortStep {
    pub cohort: Labels,
    pub metric: String,
    #[serde(flatten)]
    pub step: FleetStep,
}

/// One metric of one cohort.
#[derive(Default)]
struct CohortMetric<'a> {
    hosts: BTreeSet<&'a str>,
    unexplained: Vec<(String, Step)>,
    widest_spacing: i64,
}

/// Each series' points must be in time order. Cohorts are formed `by` these labels.
pub fn steps_in(dataset: &Dataset, by: &[String]) -> (Vec<SeriesStep>, Vec<CohortStep>) {
    let floored = crate::zeros::with_floors(dataset);
    let (mut steps, mut cohorts) = (Vec::new(), BTreeMap::<_, CohortMetric>::new());
    for series in &floored.series {
        let spacing = median_gap(series.points.iter().map(|point| point.time)).unwrap_or(0);
        let mut labels = series.labels.clone();
        labels.retain(|name, _| by.contains(name));
        let (cohort, host) =
            (cohorts.entry((labels, &series.metric)).or_default(), series.label(label::HOST));
        cohort.hosts.extend(host);
        cohort.widest_spacing = cohort.widest_spacing.max(spacing);
        for step in find_steps(&series.points) {
            let previous = series
                .points
                .get(step.index.saturating_sub(1))
                .map_or(step.time, |point| point.time);
            let events = dataset.events.iter().filter(|event| event.applies_to(&series.labels));
            let cause = Onset::in_file((previous, step.time), spacing)
                .cause(events.map(|event| (event, ())));
            let rollout = cause.map(|(event, ())| event.rollout.clone());
            if let (Some(host), None) = (host, &rollout) {
                cohort.unexplained.push((host.to_owned(), step));
            }
            steps.push(SeriesStep {
                series: series.labels.clone(),
                metric: series.metric.clone(),
                step,
                rollout,
            });
        }
    }
    let shared = cohorts.iter().flat_map(|((labels, metric), cohort)| {
        let found =
            fleet_wide(&cohort.unexplained, cohort.hosts.len(), Onset::blur(cohort.widest_spacing));
        found.into_iter().map(|step| CohortStep {
            cohort: labels.clone(),
            metric: (*metric).clone(),
            step,
        })
    });
    (steps, shared.collect())
}
