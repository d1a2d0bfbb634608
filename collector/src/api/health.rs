//! The routes that need no token.

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use super::{Problem, State};

/// Answers while the process runs.
#[utoipa::path(get, path = "/healthz", tag = "health", security(()), responses((status = OK, body = String)))]
pub(super) async fn alive() -> &'static str {
    "ok\n"
}

/// Answers 200 while the database does.
#[utoipa::path(get, path = "/readyz", tag = "health", security(()), responses((status = OK, body = String)))]
pub(super) async fn ready(api: State) -> Result<&'static str, Problem> {
    api.context.store.ping().await?;
    Ok("ok\n")
}

/// Verdicts, alerts and the collector's own metrics, for Prometheus.
#[utoipa::path(get, path = "/metrics", tag = "health", security(()), responses((status = OK, body = String)))]
pub(super) async fn metrics(api: State) -> Result<impl IntoResponse, Problem> {
    let text = api.context.metrics.render().map_err(anyhow::Error::from)?;
    Ok(([(CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

/// This document.
#[utoipa::path(get, path = "/api/v1/openapi.json", tag = "health", security(()), responses((status = OK, body = Object)))]
pub(super) async fn openapi(api: State) -> impl IntoResponse {
    Json(api.openapi.clone())
}
