//! Follows: the latencies that the collector reads from a Prometheus.

use axum::Json;
use axum::http::StatusCode;
use patchwatch_service::follows::{self, Follow, NewFollow, Preview};
use patchwatch_service::page::{Page, PageQuery};
use utoipa_axum::routes;

use crate::http::access::{AdminAccess, ReadAccess};
use crate::http::api::{Reply, Routes};
use crate::http::app::State;
use crate::http::extract::{JsonBody, Path, Query};
use crate::http::problem::Problem;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_follows, add_follow))
        .routes(routes!(preview_follow))
        .routes(routes!(get_follow, remove_follow))
}

/// Lists follows by name, each with how far it has come.
#[utoipa::path(get, path = "/api/v1/follows", tag = "follows", params(PageQuery), responses((status = OK, body = Page<Follow>)))]
async fn list_follows(
    _: ReadAccess,
    app: State,
    Query(query): Query<PageQuery>,
) -> Reply<Page<Follow>> {
    Ok(Json(follows::list(&app.service, &query).await?))
}

/// Starts to take a latency's history from a Prometheus, and then to follow it.
#[utoipa::path(post, path = "/api/v1/follows", tag = "follows", request_body = NewFollow, responses((status = CREATED, body = Follow)))]
async fn add_follow(
    _: AdminAccess,
    app: State,
    JsonBody(new): JsonBody<NewFollow>,
) -> Result<(StatusCode, Json<Follow>), Problem> {
    Ok((StatusCode::CREATED, Json(follows::add(&app.service, new).await?)))
}

/// Tries a follow on its Prometheus, and says what it finds and what is missing. Nothing is stored.
#[utoipa::path(post, path = "/api/v1/follow-previews", tag = "follows", request_body = NewFollow, responses((status = OK, body = Preview)))]
async fn preview_follow(_: AdminAccess, JsonBody(new): JsonBody<NewFollow>) -> Reply<Preview> {
    Ok(Json(follows::preview(new).await?))
}

/// Returns one follow.
#[utoipa::path(get, path = "/api/v1/follows/{name}", tag = "follows", params(("name" = String, Path)), responses((status = OK, body = Follow)))]
async fn get_follow(_: ReadAccess, app: State, Path(name): Path<String>) -> Reply<Follow> {
    Ok(Json(follows::get(&app.service, &name).await?))
}

/// Stops following. What was stored stays.
#[utoipa::path(delete, path = "/api/v1/follows/{name}", tag = "follows", params(("name" = String, Path)), responses((status = NO_CONTENT)))]
async fn remove_follow(
    _: AdminAccess,
    app: State,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    follows::remove(&app.service, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
