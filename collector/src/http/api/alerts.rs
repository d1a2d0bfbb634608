//! Alerts, firing and resolved.

use axum::Json;
use axum::http::StatusCode;
use patchwatch_service::alerts;
use patchwatch_service::alerts::silences::{NewSilence, Silence};
use patchwatch_service::alerts::{Alert, AlertQuery, silences};
use patchwatch_service::page::{Page, PageQuery};
use utoipa_axum::routes;

use crate::http::access::{AdminAccess, ReadAccess};
use crate::http::api::{Reply, Routes};
use crate::http::app::State;
use crate::http::extract::{JsonBody, Path, Query};
use crate::http::problem::Problem;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_alerts))
        .routes(routes!(list_silences, add_silence))
        .routes(routes!(remove_silence))
}

/// Lists alerts, newest first.
#[utoipa::path(get, path = "/api/v1/alerts", tag = "alerts", params(AlertQuery), responses((status = OK, body = Page<Alert>)))]
async fn list_alerts(
    _: ReadAccess,
    app: State,
    Query(query): Query<AlertQuery>,
) -> Reply<Page<Alert>> {
    Ok(Json(alerts::list(&app.service, &query).await?))
}
/// Lists the silences in force, oldest first.
#[utoipa::path(get, path = "/api/v1/silences", tag = "alerts", params(PageQuery), responses((status = OK, body = Page<Silence>)))]
async fn list_silences(
    _: ReadAccess,
    app: State,
    Query(query): Query<PageQuery>,
) -> Reply<Page<Silence>> {
    Ok(Json(silences::list(&app.service, &query).await?))
}

/// Holds alerts back from every webhook. Those that still fire when it ends are sent then.
#[utoipa::path(post, path = "/api/v1/silences", tag = "alerts", request_body = NewSilence, responses((status = CREATED, body = Silence)))]
async fn add_silence(
    AdminAccess(actor): AdminAccess,
    app: State,
    JsonBody(new): JsonBody<NewSilence>,
) -> Result<(StatusCode, Json<Silence>), Problem> {
    Ok((StatusCode::CREATED, Json(silences::add(&app.service, &actor, new).await?)))
}

/// Ends a silence now.
#[utoipa::path(delete, path = "/api/v1/silences/{id}", tag = "alerts", params(("id" = i64, Path)), responses((status = NO_CONTENT)))]
async fn remove_silence(
    _: AdminAccess,
    app: State,
    Path(id): Path<i64>,
) -> Result<StatusCode, Problem> {
    silences::remove(&app.service, id).await?;
    Ok(StatusCode::NO_CONTENT)
}
