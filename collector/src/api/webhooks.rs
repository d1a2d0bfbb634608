//! Webhooks, and the log of what was sent to them.

use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use patchwatch_store::WebhookRow;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::Routes;
use super::access::AdminAccess;
use super::extract::{Json, Path, Query};
use super::page::{Page, PageQuery};
use super::{Problem, Reply, State};
use crate::webhooks::{check_url, new_secret};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_webhooks, add_webhook))
        .routes(routes!(remove_webhook))
        .routes(routes!(list_deliveries))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewWebhook {
    url: String,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Webhook {
    id: i64,
    /// Without any password or query.
    url: String,
    /// The receiver answered 410, and gets no more.
    disabled: bool,
    created_at: DateTime<Utc>,
    /// The signing secret. It is shown once, when the webhook is added.
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Delivery {
    /// The `webhook-id` header, which is the same on every attempt.
    message_id: String,
    alert: i64,
    /// `pending`, `delivered` or `failed`.
    state: String,
    attempts: i32,
    next_attempt_at: Option<DateTime<Utc>>,
    last_outcome: Option<String>,
    created_at: DateTime<Utc>,
}

/// Lists webhooks, oldest first.
#[utoipa::path(get, path = "/api/v1/webhooks", tag = "webhooks", params(PageQuery), responses((status = OK, body = Page<Webhook>)))]
pub(super) async fn list_webhooks(
    _: AdminAccess,
    api: State,
    Query(query): Query<PageQuery>,
) -> Reply<Page<Webhook>> {
    let paging = query.paging()?;
    let rows = api.context.store.webhooks(paging.after, paging.fetch()).await?;
    Ok(axum::Json(paging.page(rows, |row| row.id).map(|row| view(row, None))))
}

/// Adds a receiver for every turn that an alert takes from now on.
#[utoipa::path(post, path = "/api/v1/webhooks", tag = "webhooks", request_body = NewWebhook, responses((status = CREATED, body = Webhook)))]
pub(super) async fn add_webhook(
    _: AdminAccess,
    api: State,
    Json(new): Json<NewWebhook>,
) -> Result<(StatusCode, axum::Json<Webhook>), Problem> {
    let url = check_url(&new.url)
        .map_err(|why| Problem::bad_request(format!("url cannot be used: {why}")))?;
    let secret = new_secret()?;
    let row = api.context.store.add_webhook(url.as_str(), &secret).await?;
    Ok((StatusCode::CREATED, axum::Json(view(row, Some(secret)))))
}

/// Removes a webhook with its messages.
#[utoipa::path(delete, path = "/api/v1/webhooks/{id}", tag = "webhooks", params(("id" = i64, Path)), responses((status = NO_CONTENT)))]
pub(super) async fn remove_webhook(
    _: AdminAccess,
    api: State,
    Path(id): Path<i64>,
) -> Result<StatusCode, Problem> {
    api.context
        .store
        .remove_webhook(id)
        .await?
        .then_some(StatusCode::NO_CONTENT)
        .ok_or_else(|| unknown(id))
}

/// Lists a webhook's messages, newest first.
#[utoipa::path(get, path = "/api/v1/webhooks/{id}/deliveries", tag = "webhooks", params(("id" = i64, Path), PageQuery), responses((status = OK, body = Page<Delivery>)))]
pub(super) async fn list_deliveries(
    _: AdminAccess,
    api: State,
    Path(id): Path<i64>,
    Query(query): Query<PageQuery>,
) -> Reply<Page<Delivery>> {
    let (paging, store) = (query.paging()?, &api.context.store);
    if !store.has_webhook(id).await? {
        return Err(unknown(id));
    }
    let rows = store.deliveries(id, paging.after, paging.fetch()).await?;
    Ok(axum::Json(paging.page(rows, |row| row.id).map(|row| Delivery {
        message_id: row.message_id,
        alert: row.alert_id,
        next_attempt_at: (row.state == "pending").then_some(row.due),
        state: row.state,
        attempts: row.attempts,
        last_outcome: row.last_outcome,
        created_at: row.created_at,
    })))
}

fn view(row: WebhookRow, secret: Option<String>) -> Webhook {
    let shown =
        url::Url::parse(&row.url).map(|url| url.origin().ascii_serialization() + url.path());
    Webhook {
        id: row.id,
        url: shown.unwrap_or_default(),
        disabled: row.disabled,
        created_at: row.created_at,
        secret,
    }
}

fn unknown(id: i64) -> Problem {
    Problem::not_found(format!("there is no webhook {id}; /api/v1/webhooks lists them"))
}
