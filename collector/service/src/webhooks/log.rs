//! What was sent to a webhook: its log, a test, and sending again.

use chrono::{DateTime, Utc};
use patchwatch_store::DeliveryRow;
use serde::Serialize;
use utoipa::ToSchema;

use super::dispatcher::Dispatcher;
use super::manage::find;
use crate::page::{Page, PageQuery};
use crate::{Error, Result, Service};

#[derive(Serialize, ToSchema)]
pub struct Delivery {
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

/// Newest first.
pub async fn deliveries(service: &Service, id: i64, query: &PageQuery) -> Result<Page<Delivery>> {
    let (paging, webhook) = (query.paging()?, find(service, id).await?);
    let rows = service.store.deliveries(webhook.id, paging.after, paging.fetch()).await?;
    Ok(paging.page(rows, |row| row.id).map(view))
}

/// Sends a test, once, and waits for the receiver.
pub async fn test(service: &Service, id: i64) -> Result<Delivery> {
    Ok(view(Dispatcher::new()?.test(&service.store, &find(service, id).await?).await?))
}

/// Sends a message again, or a waiting one now. Its alert's later messages follow it.
pub async fn redeliver(service: &Service, id: i64, message: &str) -> Result<()> {
    if find(service, id).await?.disabled {
        return Err(Error::Conflict(format!(
            "webhook {id} is disabled; run `patchwatch webhook enable {id}` first"
        )));
    }
    if service.store.redeliver(id, message).await? {
        return Ok(());
    }
    Err(Error::NotFound(format!(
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
