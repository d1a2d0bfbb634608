//! Loading results that were measured without an agent.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use axum::Json;
use axum::extract::Request;
use chrono::{DateTime, Utc};
use patchwatch_formats::Table;
use patchwatch_store::{ImportedPoint, ImportedSeries, time_of};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use super::access::AdminAccess;
use super::extract::{self, Query, parse_json, read_body};
use super::{Problem, Reply, State};
use crate::context::compute;
use crate::verdicts::register_imported;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(import, remove_imports))
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Import {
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
pub(crate) struct Imported {
    pub(crate) stored: u64,
    /// Points that had been imported before.
    pub(crate) duplicates: u64,
    /// The rollouts that the points' patch levels belong to.
    pub(crate) rollouts: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Removed {
    series: u64,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct RemoveQuery {
    /// Only series with this label, as NAME=VALUE. May be repeated.
    #[serde(default)]
    label: Vec<String>,
    /// Needed to remove without a label.
    #[serde(default)]
    all: bool,
}

/// Room for the most points, each with a load and a patch level.
const BODY_BYTES: usize = 160 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(120);
const MOST_POINTS: i64 = Import::MOST_POINTS as i64;

/// Stores series, all of them or none. A point that was imported before is stored once,
/// and gains a load or a patch level that it lacked.
#[utoipa::path(post, path = "/api/v1/imports", tag = "imports", request_body = Import, responses((status = OK, body = Imported)))]
pub(super) async fn import(_: AdminAccess, api: State, request: Request) -> Reply<Imported> {
    let _turn = api.imports.try_acquire().map_err(|_| Problem::busy("imports"))?;
    let body = read_body(request.into_body(), BODY_BYTES, BODY_TIMEOUT).await?;
    let series = compute(move || parse_json::<Import>(&body).map(Import::into_stored)).await??;
    let points = || series.iter().flat_map(|series| &series.points);
    let (count, levels) =
        (points().count() as u64, points().filter_map(|point| point.patch.as_deref()));
    let levels: BTreeSet<_> = BTreeSet::from_iter(levels).into_iter().map(str::to_owned).collect();
    if count == 0 {
        return Err(Problem::bad_request("there is no point to import; send at least one"));
    }
    levels.iter().try_for_each(|level| patchwatch_proto::check_name("a patch level", level))?;
    let Some(stored) = api.context.store.import(&series, MOST_POINTS).await? else {
        return Err(Problem::bad_request(format!(
            "the collector holds at most {MOST_POINTS} imported points; import hourly values, or \
             remove old series with DELETE /api/v1/imports"
        )));
    };
    drop(series);
    let rollouts = register_imported(&api.context.store, &levels).await?;
    Ok(Json(Imported { stored, duplicates: count - stored, rollouts }))
}

/// Removes imported series, and the rollouts that only they showed.
#[utoipa::path(delete, path = "/api/v1/imports", tag = "imports", params(RemoveQuery), responses((status = OK, body = Removed)))]
pub(super) async fn remove_imports(
    _: AdminAccess,
    api: State,
    Query(query): Query<RemoveQuery>,
) -> Reply<Removed> {
    if query.label.is_empty() && !query.all {
        return Err(Problem::bad_request(
            "that would remove every import; give a label, or all=true",
        ));
    }
    Ok(Json(Removed {
        series: api.context.store.remove_imports(&extract::labels(&query.label)?).await?,
    }))
}

impl Import {
    /// They are judged in memory, at about 150 bytes each.
    pub(crate) const MOST_POINTS: usize = 1_000_000;

    fn into_stored(self) -> Vec<ImportedSeries> {
        let point =
            |ImportPoint { time, value, load, patch }| ImportedPoint { time, value, load, patch };
        let series =
            |ImportSeries { labels, metric, unit, higher_is_better, points }| ImportedSeries {
                labels,
                metric,
                unit,
                higher_is_better,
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
