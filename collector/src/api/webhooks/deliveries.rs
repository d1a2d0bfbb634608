//! What was sent to a webhook: its log, a test, and sending again.

use axum::Json;
use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use patchwatch_store::DeliveryRow;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::find;
use crate::api::access::AdminAccess;
use crate::api::extract::{Path, Query};
use crate::api::page::{Page, PageQuery};
use crate::api::{Problem, Reply, Routes, State};
use crate::webhooks::Courier;

pub(super) fn routes() -> Routes {
    (Routes::new().routes(routes!(list_deliveries)))
        .routes(routes!(test_webhook))
        .routes(routes!(redeliver))
}

#[derive(Serialize, ToSchema)]
struct Delivery {
    /// The `webhook-id` header, which is the same on every attempt and redelivery.
    message_id: String,
    /// `alert.firing`, `alert.updated`, `alert.resolved` or `webhook.test`.
    r#type: String,
    /// Null for a test.
    alert: Option<i64>,
    /// `pending`, `delivered` or `failed`.
    state: String,
    /// Since the last repeat, if there was one.
    attempts: i32,
    /// How often it was sent anew, as Alertmanager requires.
    repeats: i32,
    next_attempt_at: Option<DateTime<Utc>>,
    last_outcome: Option<String>,
    created_at: DateTime<Utc>,
}

/// Lists a webhook's messages, newest first.
#[utoipa::path(get, path = "/api/v1/webhooks/{id}/deliveries", tag = "webhooks", params(("id" = i64, Path), PageQuery), responses((status = OK, body = Page<Delivery>)))]
async fn list_deliveries(
    _: AdminAccess,
    api: State,
    Path(id): Path<i64>,
    Query(query): Query<PageQuery>,
) -> Reply<Page<Delivery>> {
    let (paging, webhook) = (query.paging()?, find(&api, id).await?);
    let rows = api.context.store.deliveries(webhook.id, paging.after, paging.fetch()).await?;
    Ok(Json(paging.page(rows, |row| row.id).map(view)))
}

/// Sends a test, once, and waits for the receiver. `state` says whether it took it.
#[utoipa::path(post, path = "/api/v1/webhooks/{id}/test", tag = "webhooks", params(("id" = i64, Path)), responses((status = OK, body = Delivery)))]
async fn test_webhook(_: AdminAccess, api: State, Path(id): Path<i64>) -> Reply<Delivery> {
    let webhook = find(&api, id).await?;
    Ok(Json(view(Courier::new()?.test(&api.context.store, &webhook).await?)))
}

/// Sends a message again, or a waiting one now. Its alert's later messages follow it.
#[utoipa::path(post, path = "/api/v1/webhooks/{id}/deliveries/{message_id}/redeliver", tag = "webhooks", params(("id" = i64, Path), ("message_id" = String, Path)), responses((status = NO_CONTENT)))]
async fn redeliver(
    _: AdminAccess,
    api: State,
    Path((id, message)): Path<(i64, String)>,
) -> Result<StatusCode, Problem> {
    if find(&api, id).await?.disabled {
        let detail =
            format!("webhook {id} is disabled; run `patchwatch webhook enable {id}` first");
        return Err(Problem::new(StatusCode::CONFLICT, detail));
    }
    if api.context.store.redeliver(id, &message).await? {
        return Ok(StatusCode::NO_CONTENT);
    }
    Err(Problem::not_found(format!(
        "webhook {id} has no message {message:?} about an alert; \
         `patchwatch webhook deliveries {id}` shows them, and `patchwatch webhook test {id}` repeats a test"
    )))
}

fn view(row: DeliveryRow) -> Delivery {
    Delivery {
        message_id: row.message_id,
        r#type: row.event,
        alert: row.alert_id,
        next_attempt_at: (row.state == "pending").then_some(row.due),
        state: row.state,
        attempts: row.attempts,
        repeats: row.repeats,
        last_outcome: row.last_outcome,
        created_at: row.created_at,
    }
}
