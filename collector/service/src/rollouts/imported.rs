//! Judging imported files, exactly as `analyze` would.

use std::collections::BTreeSet;
use std::sync::Arc;

use patchwatch_analysis::{
    self as analysis, Dataset, EventKind, Impact, Options, PatchEvent, Series, label,
};
use patchwatch_store::{Mark, RolloutRow};

use super::exposure::Progress;
use crate::Result;
use crate::imports::{self, has_points_near};
use crate::labels::is_simulated;
use crate::policy::Allowed;
use crate::service::{Service, compute};

#[derive(Default)]
pub(super) struct ImportedVerdicts {
    pub(super) impacts: Vec<Impact>,
    pub(super) progress: Progress,
    /// The time of the last point of the series that the rollout reached.
    pub(super) until: i64,
}

pub(super) async fn judge(
    service: &Service,
    rollout: &RolloutRow,
    marks: &[Mark],
    (options, allowed): (Options, &Arc<Allowed>),
) -> Result<ImportedVerdicts> {
    let (dataset, id) = (observe(service, rollout, marks).await?, rollout.id.clone());
    if dataset.series.is_empty() {
        return Ok(ImportedVerdicts::default());
    }
    let allowed = Arc::clone(allowed);
    compute(move || {
        let impacts = analysis::judge_within(&dataset, &id, &options, allowed.limits());
        let events: Vec<_> = dataset.events.iter().filter(|event| event.rollout == id).collect();
        let progress = progress(&dataset, &events, &impacts, &options.by);
        let reached = dataset
            .series
            .iter()
            .filter(|series| events.iter().any(|event| bears_on(event, series)));
        let times = reached.filter_map(|series| series.points.last()).map(|point| point.time);
        ImportedVerdicts { impacts, progress, until: times.max().unwrap_or_default() }
    })
    .await
}

/// The imported series as they are judged for a rollout. There are none if no import bears on it.
pub(super) async fn observe(
    service: &Service,
    rollout: &RolloutRow,
    marks: &[Mark],
) -> Result<Dataset> {
    let own = marks.iter().filter(|mark| mark.rollout_id == rollout.id);
    // `None` if nobody declared the rollout.
    let simulated = own.map(|mark| is_simulated(&mark.selector)).min();
    if simulated.is_none() && !service.store.has_imported_level(&rollout.name).await? {
        return Ok(Dataset::default());
    }
    imports::dataset(service, simulated.unwrap_or(false), Some(rollout.id.clone())).await
}

/// Whether an event is about a series, which had begun by then.
fn bears_on(event: &PatchEvent, series: &Series) -> bool {
    event.applies_to(&series.labels)
        && series.points.first().is_some_and(|point| point.time <= event.time)
}

/// Counts the hosts of the judged cohorts that were measured around the rollout's `events`.
fn progress(
    dataset: &Dataset,
    events: &[&PatchEvent],
    impacts: &[Impact],
    by: &[String],
) -> Progress {
    let mut progress = Progress::default();
    let times = events.iter().map(|event| event.time);
    let Some(span) = times.clone().min().zip(times.max()) else { return progress };
    for impact in impacts {
        let members = dataset.series.iter().filter(|series| {
            by.iter().all(|name| series.labels.get(name) == impact.cohort.get(name))
                && has_points_near(series, span)
        });
        let hosts: BTreeSet<_> = members.filter_map(|series| series.label(label::HOST)).collect();
        for host in hosts {
            let last = events.iter().rfind(|event| event.host.as_deref() == Some(host));
            let rolled_back = last.is_some_and(|event| event.kind == EventKind::RolledBack);
            let reached = impact.patched_hosts.iter().any(|name| name == host);
            progress.total += 1;
            progress.patched += usize::from(reached && !rolled_back);
            progress.rolled_back += usize::from(rolled_back);
        }
    }
    progress
}
