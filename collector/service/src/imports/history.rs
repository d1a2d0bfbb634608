//! Imported series as the analysis takes them, and the steps in them.

use patchwatch_analysis::{Dataset, Options, PatchEvent, Series, SeriesStep, steps_in};
use patchwatch_formats::{Row, Table, TableSeries};
use patchwatch_store::{ImportedPoint, ImportedSeries, Store};
use patchwatch_summary::DAY;
use serde::Deserialize;
use utoipa::IntoParams;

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
    let _turn = service.analysis.acquire().await?;
    let mut dataset = dataset(&service.store, is_simulated(&labels)).await?;
    dataset.series.retain(|series| {
        labels::matches(&series.labels, &labels)
            && (query.metric.is_empty() || query.metric.contains(&series.metric))
    });
    let (mut steps, _) = compute(move || steps_in(&dataset, &Options::default().by)).await?;
    steps.sort_by_key(|found| found.step.time);
    Ok(paging.slice(steps))
}

/// The real series, or else the demo's, with their patch events and the marks that lie near them.
pub(crate) async fn dataset(store: &Store, simulated: bool) -> Result<Dataset> {
    let (series, mut marks) = (store.imported().await?, store.marks().await?);
    compute(move || {
        let mut dataset = to_dataset(series, simulated);
        for event in &mut dataset.events {
            event.rollout = patches::rollout_id(&event.rollout);
        }
        marks.retain(|mark| {
            let time = mark.time.timestamp_millis();
            is_simulated(&mark.selector) == simulated
                && dataset.series.iter().any(|series| has_points_near(series, (time, time)))
        });
        dataset.events.extend(
            marks.iter().map(|mark| PatchEvent {
                selector: mark.selector.clone(),
                ..patches::declared(mark)
            }),
        );
        dataset
    })
    .await
}

/// A date declared for today's fleet says nothing of files from years ago.
pub(crate) fn has_points_near(series: &Series, (from, to): (i64, i64)) -> bool {
    const NEAR: i64 = 14 * DAY;
    series.points.iter().any(|point| (from - NEAR..=to + NEAR).contains(&point.time))
}

/// The real series, or else the demo's: the two are never judged together.
pub(super) fn to_dataset(mut all: Vec<ImportedSeries>, simulated: bool) -> Dataset {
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
