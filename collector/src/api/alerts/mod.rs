//! Alerts, firing and resolved.

mod silences;

use axum::Json;
use serde::Deserialize;
use utoipa::IntoParams;
use utoipa_axum::routes;

use super::Routes;
use super::access::ReadAccess;
use super::extract::{self, Query};
use super::page::{Page, Paging};
use super::{Reply, State};
use crate::alerts::{Alert, AlertState};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_alerts)).merge(silences::routes())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct AlertQuery {
    state: Option<AlertState>,
    /// Only alerts whose hosts all have this label, as NAME=VALUE; `rollout` counts as one.
    /// May be repeated.
    #[serde(default)]
    label: Vec<String>,
    /// Items in a page: 100 by default, at most 1000.
    limit: Option<u32>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

/// Lists alerts, newest first.
#[utoipa::path(get, path = "/api/v1/alerts", tag = "alerts", params(AlertQuery), responses((status = OK, body = Page<Alert>)))]
pub(super) async fn list_alerts(
    _: ReadAccess,
    api: State,
    Query(query): Query<AlertQuery>,
) -> Reply<Page<Alert>> {
    let paging = Paging::new(query.limit, query.cursor.as_deref())?;
    let (firing, labels) =
        (query.state.map(|state| state == AlertState::Firing), extract::labels(&query.label)?);
    let rows = api.context.store.alerts((firing, &labels), paging.after, paging.fetch()).await?;
    Ok(Json(paging.page(rows, |row| row.id).try_map(Alert::try_from)?))
}
