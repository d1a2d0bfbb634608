//! Results that were measured without an agent.

mod history;
mod related;

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use patchwatch_analysis as analysis;
use patchwatch_formats::Table;
use patchwatch_proto::check_name;
use patchwatch_store::{ImportedPoint, ImportedSeries, Store, time_of};
use patchwatch_summary::RolloutKind;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use self::history::to_datasets;
pub use self::history::{ImportedStepQuery, steps};
pub(crate) use self::history::{dataset, has_points_near};
use crate::error::require;
use crate::patches::rollout_named;
use crate::{Error, Result, Service, compute, labels};

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Import {
    series: Vec<ImportSeries>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ImportSeries {
    #[serde(default)]
    labels: BTreeMap<String, String>,
    metric: String,
    unit: Option<String>,
    #[serde(default)]
    higher_is_better: bool,
    points: Vec<ImportPoint>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct ImportPoint {
    time: DateTime<Utc>,
    value: f64,
    /// Requests a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    load: Option<f64>,
    /// The host's patch level. A change is a patch event.
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Imported {
    pub stored: u64,
    /// Points that had been imported before.
    pub duplicates: u64,
    /// The rollouts that the points' patch levels belong to.
    pub rollouts: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Removed {
    series: u64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct RemoveQuery {
    /// Only series with this label, as NAME=VALUE. May be repeated.
    #[serde(default)]
    label: Vec<String>,
    /// Needed to remove without a label.
    #[serde(default)]
    all: bool,
}

const MOST_POINTS: i64 = Import::MOST_POINTS as i64;

/// Stores series, all of them or none. `read` is awaited only once no other import is in memory.
pub async fn import<E: From<Error>>(
    service: &Service,
    read: impl Future<Output = Result<Import, E>>,
) -> Result<Imported, E> {
    let _turn = service.imports.try_acquire().map_err(|_| Error::Busy("imports"))?;
    Ok(save(&service.store, read.await?.into_stored()).await?)
}

/// Removes series, and the rollouts that only they showed.
pub async fn remove(service: &Service, query: &RemoveQuery) -> Result<Removed> {
    require(
        !query.label.is_empty() || query.all,
        "that would remove every import; give a label, or all=true",
    )?;
    Ok(Removed { series: service.store.remove_imports(&labels::parse(&query.label)?).await? })
}

async fn save(store: &Store, series: Vec<ImportedSeries>) -> Result<Imported> {
    let points = || series.iter().flat_map(|series| &series.points);
    let (count, levels) =
        (points().count() as u64, points().filter_map(|point| point.patch.as_deref()));
    let levels: BTreeSet<_> = BTreeSet::from_iter(levels).into_iter().map(str::to_owned).collect();
    require(count > 0, "there is no point to import; send at least one")?;
    levels.iter().try_for_each(|level| check_name("a patch level", level))?;
    let Some(stored) = store.import(&series, MOST_POINTS).await? else {
        return Err(Error::invalid(format!(
            "the collector holds at most {MOST_POINTS} imported points; import hourly values, or \
             remove old series with DELETE /api/v1/imports"
        )));
    };
    drop(series);
    Ok(Imported { stored, duplicates: count - stored, rollouts: register(store, &levels).await? })
}

/// Creates a rollout for each imported patch level that has none, and notes new data for those in
/// `levels`. Returns the ids of both.
async fn register(store: &Store, levels: &BTreeSet<String>) -> Result<Vec<String>> {
    let series = store.imported().await?;
    let groups = compute(move || to_datasets(series, false)).await?;
    let events = groups.into_iter().flat_map(|(_, group)| group.events).collect();
    let dataset = analysis::Dataset { series: Vec::new(), events };
    let mut ids = Vec::new();
    for name in analysis::rollouts(&dataset) {
        let events = dataset.events.iter().filter(|event| event.rollout == name);
        let started = events.map(|event| event.time).min().unwrap_or_default();
        if levels.contains(&name) || store.rollout(&name).await?.is_none() {
            let rollout = rollout_named(name, RolloutKind::Imported);
            store.touch_rollout(&rollout, time_of(started)).await?;
            ids.push(rollout.id);
        }
    }
    Ok(ids)
}

impl Import {
    /// They are judged in memory, at about 150 bytes each.
    pub const MOST_POINTS: usize = 1_000_000;

    /// Refuses JSON that has too many points, before parsing it takes several times its size.
    pub fn check_size(json: &[u8]) -> Result<()> {
        let points = json.split(|byte| *byte == b'"').filter(|word| *word == b"time").count();
        require(
            points <= Self::MOST_POINTS,
            format!(
                "it has {points} points, and the collector holds at most {MOST_POINTS}; import hourly values"
            ),
        )
    }

    fn into_stored(self) -> Vec<ImportedSeries> {
        let point =
            |ImportPoint { time, value, load, patch }| ImportedPoint { time, value, load, patch };
        let series =
            |ImportSeries { labels, metric, unit, higher_is_better, points }| ImportedSeries {
                labels,
                metric,
                unit,
                higher_is_better,
                imported_at: Utc::now(),
                points: points.into_iter().map(point).collect(),
            };
        self.series.into_iter().map(series).collect()
    }
}

impl From<Table> for Import {
    fn from(table: Table) -> Self {
        let series = table.series.into_iter().map(|series| ImportSeries {
            labels: series.labels,
            metric: series.metric,
            unit: series.unit,
            higher_is_better: series.higher_is_better,
            points: (series.rows.into_iter())
                .map(|row| ImportPoint {
                    time: time_of(row.time),
                    value: row.value,
                    load: row.load,
                    patch: row.patch,
                })
                .collect(),
        });
        Self { series: series.collect() }
    }
}
