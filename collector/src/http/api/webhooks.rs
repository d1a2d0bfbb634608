//! Webhooks: the receivers of alerts.

use axum::Json;
use axum::http::StatusCode;
use patchwatch_service::page::{Page, PageQuery};
use patchwatch_service::webhooks;
use patchwatch_service::webhooks::{Delivery, NewWebhook, Webhook};
use utoipa_axum::routes;

use crate::http::access::AdminAccess;
use crate::http::api::{Reply, Routes};
use crate::http::app::State;
use crate::http::extract::{JsonBody, Path, Query};
use crate::http::problem::Problem;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_webhooks, add_webhook))
        .routes(routes!(remove_webhook))
        .routes(routes!(enable_webhook))
        .routes(routes!(list_deliveries))
        .routes(routes!(test_webhook))
        .routes(routes!(redeliver))
}

/// Lists webhooks, oldest first.
#[utoipa::path(get, path = "/api/v1/webhooks", tag = "webhooks", params(PageQuery), responses((status = OK, body = Page<Webhook>)))]
async fn list_webhooks(
    _: AdminAccess,
    app: State,
    Query(query): Query<PageQuery>,
) -> Reply<Page<Webhook>> {
    Ok(Json(webhooks::list(&app.service, &query).await?))
}

/// Adds a receiver. It hears of the alerts that fire now, and of all that follow.
#[utoipa::path(post, path = "/api/v1/webhooks", tag = "webhooks", request_body = NewWebhook, responses((status = CREATED, body = Webhook)))]
async fn add_webhook(
    _: AdminAccess,
    app: State,
    JsonBody(new): JsonBody<NewWebhook>,
) -> Result<(StatusCode, Json<Webhook>), Problem> {
    Ok((StatusCode::CREATED, Json(webhooks::add(&app.service, new).await?)))
}

/// Removes a webhook with its messages.
#[utoipa::path(delete, path = "/api/v1/webhooks/{id}", tag = "webhooks", params(("id" = i64, Path)), responses((status = NO_CONTENT)))]
async fn remove_webhook(
    _: AdminAccess,
    app: State,
    Path(id): Path<i64>,
) -> Result<StatusCode, Problem> {
    webhooks::remove(&app.service, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Resumes sending to a webhook that a 410 disabled.
#[utoipa::path(post, path = "/api/v1/webhooks/{id}/enable", tag = "webhooks", params(("id" = i64, Path)), responses((status = NO_CONTENT)))]
async fn enable_webhook(
    _: AdminAccess,
    app: State,
    Path(id): Path<i64>,
) -> Result<StatusCode, Problem> {
    webhooks::enable(&app.service, id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Lists a webhook's messages, newest first.
#[utoipa::path(get, path = "/api/v1/webhooks/{id}/deliveries", tag = "webhooks", params(("id" = i64, Path), PageQuery), responses((status = OK, body = Page<Delivery>)))]
async fn list_deliveries(
    _: AdminAccess,
    app: State,
    Path(id): Path<i64>,
    Query(query): Query<PageQuery>,
) -> Reply<Page<Delivery>> {
    Ok(Json(webhooks::deliveries(&app.service, id, &query).await?))
}

/// Sends a test, once, and waits for the receiver. `state` says whether it took it.
#[utoipa::path(post, path = "/api/v1/webhooks/{id}/test", tag = "webhooks", params(("id" = i64, Path)), responses((status = OK, body = Delivery)))]
async fn test_webhook(_: AdminAccess, app: State, Path(id): Path<i64>) -> Reply<Delivery> {
    Ok(Json(webhooks::test(&app.service, id).await?))
}

/// Sends a message again, or a waiting one now. Its alert's later messages follow it.
#[utoipa::path(post, path = "/api/v1/webhooks/{id}/deliveries/{message_id}/redeliver", tag = "webhooks", params(("id" = i64, Path), ("message_id" = String, Path)), responses((status = NO_CONTENT)))]
async fn redeliver(
    _: AdminAccess,
    app: State,
    Path((id, message)): Path<(i64, String)>,
) -> Result<StatusCode, Problem> {
    webhooks::redeliver(&app.service, id, &message).await?;
    Ok(StatusCode::NO_CONTENT)
}
