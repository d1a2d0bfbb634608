//! Imported series as the analysis takes them, and the steps in them.

use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::Utc;
use patchwatch_analysis::{Dataset, EventKind, Options, PatchEvent, Series, SeriesStep, steps_in};
use patchwatch_formats::{Row, Table, TableSeries};
use patchwatch_store::{ImportedPoint, ImportedSeries, Mark, Time};
use patchwatch_summary::DAY;
use serde::Deserialize;
use utoipa::IntoParams;

use crate::import_cache::ImportGroups;
use crate::labels::is_simulated;
use crate::page::{Page, Paging};
use crate::{Result, Service, compute, labels, patches};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct ImportedStepQuery {
    /// Only series with this label, as NAME=VALUE. May be repeated. The demo's need `simulated=true`.
    #[serde(default)]
    label: Vec<String>,
    /// Only this metric. May be repeated.
    #[serde(default)]
    metric: Vec<String>,
    /// Items in a page: 100 by default, at most 1000.
    limit: Option<u32>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

/// The steps that `analyze` would find in the same series, earliest first. Marks count as causes.
pub async fn steps(service: &Service, query: &ImportedStepQuery) -> Result<Page<SeriesStep>> {
    let (paging, labels) =
        (Paging::new(query.limit, query.cursor.as_deref())?, labels::parse(&query.label)?);
    let _turn = service.analysis_turn().await?;
    let mut dataset = dataset(service, is_simulated(&labels), None).await?;
    dataset.series.retain(|series| {
        labels::matches(&series.labels, &labels)
            && (query.metric.is_empty() || query.metric.contains(&series.metric))
    });
    let (mut steps, _) = compute(move || steps_in(&dataset, &Options::default().by)).await?;
    steps.sort_by_key(|found| found.step.time);
    Ok(paging.slice(steps))
}

/// The real series, or else the demo's, with their patch events and the marks that are about them.
/// With a `rollout`, only those that are related to a series which it reached.
pub(crate) async fn dataset(
    service: &Service,
    simulated: bool,
    rollout: Option<String>,
) -> Result<Dataset> {
    let (groups, mut marks) = (groups(service, simulated).await?, service.store.marks().await?);
    marks.retain(|mark| is_simulated(&mark.selector) == simulated && mark.time <= Utc::now());
    compute(move || {
        let mut events = Vec::from_iter(groups.iter().map(|(_, group)| group.events.clone()));
        marks.iter().for_each(|mark| apply(mark, &groups, &mut events));
        let mut all = Dataset::default();
        for ((_, group), events) in groups.iter().zip(events) {
            if rollout.as_ref().is_none_or(|id| events.iter().any(|event| event.rollout == *id)) {
                all.series.extend_from_slice(&group.series);
                all.events.extend(events);
            }
        }
        // A mark that applies to several groups has been added once for each, so remove the duplicates.
        let mut seen = BTreeSet::new();
        all.events.retain(|event| {
            event.kind != EventKind::Declared
                || seen.insert((event.rollout.clone(), event.time, event.selector.clone()))
        });
        all
    })
    .await
}

async fn groups(service: &Service, simulated: bool) -> Result<Arc<ImportGroups>> {
    // The version comes first, so that what is kept under it is never older than it.
    let key = (service.store.imports_version().await?, simulated);
    if let Some(groups) = service.import_cache.get(&key) {
        return Ok(groups);
    }
    let series = service.store.imported().await?;
    let mut groups = compute(move || to_datasets(series, simulated)).await?;
    for event in groups.iter_mut().flat_map(|(_, group)| &mut group.events) {
        event.rollout = patches::rollout_id(&event.rollout);
    }
    Ok(service.import_cache.keep(key, groups))
}

/// Adds a mark to the `events` of each group that has measurements both before and after it. A group that was
/// imported after the mark was made, and has rollouts of its own, is skipped unless it is the first such group.
fn apply(mark: &Mark, groups: &ImportGroups, events: &mut [Vec<PatchEvent>]) {
    let event = PatchEvent { selector: mark.selector.clone(), ..patches::declared(mark) };
    let spans_it = |group: &Dataset| {
        let own = || group.series.iter().filter(|series| event.applies_to(&series.labels));
        [(-NEAR, 0), (0, NEAR)].iter().all(|(from, to)| {
            own().any(|series| has_points(series, event.time + from..=event.time + to))
        })
    };
    let spanning = groups.iter().zip(events).filter(|((_, group), _)| spans_it(group));
    for (place, ((imported_at, _), events)) in spanning.enumerate() {
        if place == 0
            || *imported_at <= mark.made_at
            || events.iter().all(|own| own.kind == EventKind::Declared)
        {
            events.push(event.clone());
        }
    }
}

/// A mark applies only to series with points this close to its date, and so not to files from years ago.
const NEAR: i64 = 14 * DAY;

fn has_points(series: &Series, times: std::ops::RangeInclusive<i64>) -> bool {
    series.points.iter().any(|point| times.contains(&point.time))
}

pub(crate) fn has_points_near(series: &Series, (from, to): (i64, i64)) -> bool {
    has_points(series, from - NEAR..=to + NEAR)
}

/// The real series, or else the demo's: the two are never judged together.
/// Each group of related series comes with when it was first imported.
pub(super) fn to_datasets(mut all: Vec<ImportedSeries>, simulated: bool) -> Vec<(Time, Dataset)> {
    all.retain(|series| is_simulated(&series.labels) == simulated);
    let first = |group: &[ImportedSeries]| {
        group.iter().map(|series| series.imported_at).min().unwrap_or_default()
    };
    super::related::groups(all)
        .into_iter()
        .map(|group| (first(&group), to_dataset(group)))
        .collect()
}

fn to_dataset(all: Vec<ImportedSeries>) -> Dataset {
    let row = |ImportedPoint { time, value, load, patch }| Row {
        time: time.timestamp_millis(),
        value,
        load,
        patch,
    };
    let series = all.into_iter().map(
        |ImportedSeries { labels, metric, unit, higher_is_better, points, .. }| TableSeries {
            labels,
            metric,
            unit,
            higher_is_better,
            rows: points.into_iter().map(row).collect(),
        },
    );
    let mut table = Table::default();
    table.merge(Table { series: series.collect(), ..Table::default() });
    table.to_dataset()
}
