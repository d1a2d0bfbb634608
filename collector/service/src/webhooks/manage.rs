//! Adding, listing and removing webhooks.

use chrono::{DateTime, Utc};
use patchwatch_store::{WebhookRow, WebhookSettings};
use serde::Serialize;
use utoipa::ToSchema;

use super::format::{Severity, WebhookFormat};
use super::settings::{NewWebhook, shown_url};
use crate::alerts::Route;
use crate::page::{Page, PageQuery};
use crate::{Error, Result, Service};

#[derive(Serialize, ToSchema)]
pub struct Webhook {
    id: i64,
    name: Option<String>,
    #[schema(value_type = WebhookFormat)]
    format: String,
    /// Without any password or query, and for Slack without its path.
    url: String,
    /// Null for the formats that have none.
    #[schema(value_type = Option<Severity>)]
    severity: Option<String>,
    #[serde(flatten)]
    route: Route,
    /// It comes from the collector's file, and is changed there.
    declared: bool,
    /// The receiver answered 410, and gets no more until it is enabled.
    disabled: bool,
    created_at: DateTime<Utc>,
    /// The signing secret of a `json` webhook. It is shown once, when the webhook is added.
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
}

/// Oldest first.
pub async fn list(service: &Service, query: &PageQuery) -> Result<Page<Webhook>> {
    let paging = query.paging()?;
    let rows = service.store.webhooks(paging.after, paging.fetch()).await?;
    Ok(paging.page(rows, |row| row.id).map(view))
}

pub async fn add(service: &Service, new: NewWebhook) -> Result<Webhook> {
    let settings = new.check()?;
    let webhook = view(service.store.add_webhook(&settings).await?);
    let is_signed = settings.format.parse() == Ok(WebhookFormat::Json);
    Ok(Webhook { secret: settings.secret.filter(|_| is_signed), ..webhook })
}

/// Makes these the webhooks that the collector's file declares, and removes any that it did before.
pub async fn declare(service: &Service, all: &[WebhookSettings]) -> Result<()> {
    Ok(service.store.declare_webhooks(all).await?)
}

pub async fn remove(service: &Service, id: i64) -> Result<()> {
    if find(service, id).await?.declared {
        return Err(Error::Conflict(format!(
            "webhook {id} is declared in --config; remove it there, and restart"
        )));
    }
    Ok(service.store.remove_webhook(id).await?)
}

/// Resumes sending to a webhook that a 410 disabled.
pub async fn enable(service: &Service, id: i64) -> Result<()> {
    Ok(service.store.enable_webhook(find(service, id).await?.id).await?)
}

pub(super) async fn find(service: &Service, id: i64) -> Result<WebhookRow> {
    service.store.webhook(id).await?.ok_or_else(|| {
        Error::NotFound(format!("there is no webhook {id}; `patchwatch webhook list` shows them"))
    })
}

fn view(WebhookRow { id, settings, declared, disabled, created_at }: WebhookRow) -> Webhook {
    let has_severity = settings.format.parse().is_ok_and(WebhookFormat::has_severity);
    Webhook {
        id,
        url: shown_url(&settings),
        name: settings.name,
        format: settings.format,
        severity: has_severity.then_some(settings.severity),
        route: serde_json::from_value(settings.route).unwrap_or_default(),
        declared,
        disabled,
        created_at,
        secret: None,
    }
}
