//! The routes that need no token.

use axum::Json;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use utoipa_axum::routes;

use crate::http::api::Routes;
use crate::http::app::State;
use crate::http::problem::Problem;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(alive))
        .routes(routes!(ready))
        .routes(routes!(metrics))
        .routes(routes!(openapi))
}

/// Answers while the process runs.
#[utoipa::path(get, path = "/healthz", tag = "health", security(()), responses((status = OK, body = String)))]
async fn alive() -> &'static str {
    "ok\n"
}

/// Answers 200 while reports can be committed.
#[utoipa::path(get, path = "/readyz", tag = "health", security(()), responses((status = OK, body = String)))]
async fn ready(app: State) -> Result<&'static str, Problem> {
    app.ingest.check().await?;
    Ok("ok\n")
}

/// Verdicts, alerts and the collector's own metrics, for Prometheus.
#[utoipa::path(get, path = "/metrics", tag = "health", security(()), responses((status = OK, body = String)))]
async fn metrics(app: State) -> Result<impl IntoResponse, Problem> {
    Ok(([(CONTENT_TYPE, "text/plain; version=0.0.4")], app.service.telemetry.render()?))
}

/// This document.
#[utoipa::path(get, path = "/api/v1/openapi.json", tag = "health", security(()), responses((status = OK, body = Object)))]
async fn openapi(app: State) -> impl IntoResponse {
    Json(app.openapi.clone())
}
