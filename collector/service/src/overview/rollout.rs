//! One rollout: its verdicts, the gate's answer, and the data behind some of its cohorts.

use std::collections::BTreeMap;

use patchwatch_analysis::{
    Dataset, EventKind, Gate, Impact, JudgedSeries, Options, PatchEvent, SeriesStep, folded_stacks,
    label, steps_in, worst_first,
};

use super::distribution::{BeforeAndAfter, before_and_after};
use crate::rollouts::{self, Observed, Rollout};
use crate::{Result, Service, compute};

pub struct RolloutOverview {
    pub rollout: Rollout,
    pub gate: Gate,
    /// It reached hosts that have agents.
    pub is_live: bool,
    /// For each named host, when it was patched and when rolled back.
    pub reached: Vec<(i64, Option<i64>)>,
    pub cohorts: Vec<CohortDetail>,
    /// In the imported series that it reached, if it reached no live host.
    pub imported_steps: Vec<SeriesStep>,
}

pub struct CohortDetail {
    pub impact: Impact,
    /// Those of the headline.
    pub series: Vec<JudgedSeries>,
    pub events: Vec<PatchEvent>,
    pub distribution: Option<BeforeAndAfter>,
    /// Folded, for a differential flame graph. Empty without profiles.
    pub stacks: Vec<String>,
}

/// Which cohorts to read the data of.
#[derive(Clone, Copy)]
pub enum Detailed<'a> {
    /// The one of this name, or else the worst.
    Named(&'a str),
    Worst(usize),
}

pub async fn rollout(
    service: &Service,
    id: &str,
    by: &[String],
    detailed: Detailed<'_>,
) -> Result<RolloutOverview> {
    let (row, mut judgement) = rollouts::judged(service, id, by.to_vec()).await?;
    // The decision never depends on how the page groups the hosts.
    let row = if by.is_empty() { row } else { rollouts::current(service, row).await? };
    let gate = rollouts::stored_gate(&service.store, &row).await?;
    let trees = std::mem::take(&mut judgement.call_trees);
    let rollout = rollouts::view(service, &row, judgement).await?;
    let mut impacts = worst_first(&rollout.impacts);
    match detailed {
        Detailed::Named(name) => {
            impacts.sort_by_key(|impact| impact.cohort_name() != name);
            impacts.truncate(1);
        }
        Detailed::Worst(most) => impacts.truncate(most),
    }
    let by = if by.is_empty() { Options::default().by } else { by.to_vec() };
    let (mut observed, mut cohorts) = (Observed::load(service, row).await?, Vec::new());
    for impact in impacts {
        let (series, events) = observed.judged(service, impact, &by).await?;
        let distribution =
            before_and_after(service, observed.reached().map(|(host, ..)| host), impact, &series)
                .await?;
        let tree = trees.iter().find(|(cohort, _)| *cohort == impact.cohort);
        let stacks = tree
            .map(|(_, frames)| folded_stacks(&impact.cohort_name(), frames))
            .unwrap_or_default();
        cohorts.push(CohortDetail { impact: impact.clone(), series, events, distribution, stacks });
    }
    let mut reached: Vec<_> =
        observed.reached().map(|(_, first, undone)| (first, undone)).collect();
    let (is_live, mut imported_steps) = (!reached.is_empty(), Vec::new());
    if !is_live {
        let _turn = service.analysis.acquire().await?;
        let (dataset, id) = (observed.imported(service).await?.clone(), rollout.id.clone());
        (reached, imported_steps) = compute(move || in_imports(&dataset, &id)).await?;
    }
    Ok(RolloutOverview { rollout, gate, is_live, reached, cohorts, imported_steps })
}

/// When a rollout reached each imported host, and the steps in the series that it reached.
fn in_imports(dataset: &Dataset, rollout: &str) -> (Vec<(i64, Option<i64>)>, Vec<SeriesStep>) {
    let mut own: Vec<_> = dataset.events.iter().filter(|event| event.rollout == rollout).collect();
    own.sort_by_key(|event| event.time);
    let (mut hosts, mut touched) =
        (BTreeMap::new(), Dataset { events: dataset.events.clone(), ..Dataset::default() });
    for series in &dataset.series {
        let events: Vec<_> = own.iter().filter(|event| event.applies_to(&series.labels)).collect();
        let Some((first, last)) = events.first().zip(events.last()) else { continue };
        let undone = (last.kind == EventKind::RolledBack).then_some(last.time);
        hosts.extend(series.label(label::HOST).map(|host| (host, (first.time, undone))));
        touched.series.push(series.clone());
    }
    (hosts.into_values().collect(), steps_in(&touched, &[]).0)
}
