//! Judging imported files, exactly as `analyze` would.

use std::collections::BTreeSet;

use patchwatch_analysis::{
    self as analysis, Dataset, EventKind, Impact, Options, PatchEvent, Series, label,
};
use patchwatch_formats::{Row, Table, TableSeries};
use patchwatch_store::{ImportedPoint, ImportedSeries, Mark, RolloutRow, Store, time_of};

use super::Progress;
use crate::context::compute;
use crate::fleet::is_simulated;
use crate::patches::{rollout_id, rollout_named};

#[derive(Default)]
pub(super) struct Judged {
    pub(super) impacts: Vec<Impact>,
    pub(super) progress: Progress,
    /// The time of the last point of the series that the rollout reached.
    pub(super) until: i64,
}

/// Creates the rollouts that the imported patch levels show, and returns the ids of those among
/// `levels`, which have had news.
pub(crate) async fn register_imported(
    store: &Store,
    levels: &BTreeSet<String>,
) -> anyhow::Result<Vec<String>> {
    let series = store.imported().await?;
    let mut dataset = compute(move || dataset(series, false)).await?;
    dataset.series.clear();
    let mut ids = Vec::new();
    for name in analysis::rollouts(&dataset) {
        let events = dataset.events.iter().filter(|event| event.rollout == name);
        let started = events.map(|event| event.time).min().unwrap_or_default();
        if levels.contains(&name) || store.rollout(&name).await?.is_none() {
            let rollout = rollout_named(name, "imported");
            store.touch_rollout(&rollout, time_of(started)).await?;
            ids.push(rollout.id);
        }
    }
    Ok(ids)
}

pub(super) async fn judge(
    store: &Store,
    rollout: &RolloutRow,
    marks: Vec<Mark>,
    options: Options,
) -> anyhow::Result<Judged> {
    let (dataset, id) = (observe(store, rollout, marks).await?, rollout.id.clone());
    if dataset.series.is_empty() {
        return Ok(Judged::default());
    }
    compute(move || {
        let impacts = analysis::judge(&dataset, &id, &options);
        let events: Vec<_> = dataset.events.iter().filter(|event| event.rollout == id).collect();
        let progress = progress(&dataset, &events, &impacts, &options.by);
        let reached = dataset
            .series
            .iter()
            .filter(|series| events.iter().any(|event| bears_on(event, series)));
        let times = reached.filter_map(|series| series.points.last()).map(|point| point.time);
        Judged { impacts, progress, until: times.max().unwrap_or_default() }
    })
    .await
}

/// The imported series as they are judged for a rollout. There are none if no import bears on it.
pub(super) async fn observe(
    store: &Store,
    rollout: &RolloutRow,
    mut marks: Vec<Mark>,
) -> anyhow::Result<Dataset> {
    let own = marks.iter().filter(|mark| mark.rollout_id == rollout.id);
    // `None` if nobody declared the rollout.
    let simulated = own.map(|mark| is_simulated(&mark.selector)).min();
    if simulated.is_none() && !store.has_imported_level(&rollout.name).await? {
        return Ok(Dataset::default());
    }
    let simulated = simulated.unwrap_or(false);
    marks.retain(|mark| is_simulated(&mark.selector) == simulated);
    let series = store.imported().await?;
    compute(move || {
        let mut dataset = dataset(series, simulated);
        for event in &mut dataset.events {
            event.rollout = rollout_id(&event.rollout);
        }
        marks.retain(|mark| is_near_data(&dataset, mark));
        dataset.events.extend(marks.into_iter().map(|mark| PatchEvent {
            rollout: mark.rollout_id,
            time: mark.time.timestamp_millis(),
            kind: EventKind::Declared,
            selector: mark.selector,
            whole_day: mark.whole_day,
            ..PatchEvent::default()
        }));
        dataset
    })
    .await
}

/// The real series, or else the demo's: the two are never judged together.
fn dataset(mut all: Vec<ImportedSeries>, simulated: bool) -> Dataset {
    all.retain(|series| is_simulated(&series.labels) == simulated);
    let row = |ImportedPoint { time, value, load, patch }| Row {
        time: time.timestamp_millis(),
        value,
        load,
        patch,
    };
    let series =
        all.into_iter().map(|ImportedSeries { labels, metric, unit, higher_is_better, points }| {
            TableSeries {
                labels,
                metric,
                unit,
                higher_is_better,
                rows: points.into_iter().map(row).collect(),
            }
        });
    let mut table = Table::default();
    table.merge(Table { series: series.collect(), ..Table::default() });
    table.to_dataset()
}

/// Whether an event is about a series, which had begun by then.
fn bears_on(event: &PatchEvent, series: &Series) -> bool {
    event.host.as_deref().is_none_or(|host| series.label(label::HOST) == Some(host))
        && event.selector.iter().all(|(name, value)| series.labels.get(name) == Some(value))
        && series.points.first().is_some_and(|point| point.time <= event.time)
}

/// A date declared for today's fleet says nothing of files from years ago.
fn is_near_data(dataset: &Dataset, mark: &Mark) -> bool {
    let time = mark.time.timestamp_millis();
    dataset.series.iter().any(|series| has_points_near(series, (time, time)))
}

fn has_points_near(series: &Series, (from, to): (i64, i64)) -> bool {
    let near = super::WATCHED_FOR.num_milliseconds();
    series.points.iter().any(|point| (from - near..=to + near).contains(&point.time))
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
