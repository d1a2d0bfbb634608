//! Webhooks: the receivers of alerts.

mod deliveries;

use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use patchwatch_store::WebhookRow;
use serde::Serialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::access::AdminAccess;
use super::extract::{Json, Path, Query};
use super::page::{Page, PageQuery};
use super::{Api, Problem, Reply, Routes, State};
use crate::alerts::Route;
use crate::webhooks::{Format, NewWebhook, Severity, shown_url};

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_webhooks, add_webhook))
        .routes(routes!(remove_webhook))
        .routes(routes!(enable_webhook))
        .merge(deliveries::routes())
}

#[derive(Serialize, ToSchema)]
struct Webhook {
    id: i64,
    name: Option<String>,
    format: Format,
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

/// Lists webhooks, oldest first.
#[utoipa::path(get, path = "/api/v1/webhooks", tag = "webhooks", params(PageQuery), responses((status = OK, body = Page<Webhook>)))]
async fn list_webhooks(
    _: AdminAccess,
    api: State,
    Query(query): Query<PageQuery>,
) -> Reply<Page<Webhook>> {
    let paging = query.paging()?;
    let rows = api.context.store.webhooks(paging.after, paging.fetch()).await?;
    Ok(axum::Json(paging.page(rows, |row| row.id).try_map(view)?))
}

/// Adds a receiver. It hears of the alerts that fire now, and of all that follow.
#[utoipa::path(post, path = "/api/v1/webhooks", tag = "webhooks", request_body = NewWebhook, responses((status = CREATED, body = Webhook)))]
async fn add_webhook(
    _: AdminAccess,
    api: State,
    Json(new): Json<NewWebhook>,
) -> Result<(StatusCode, axum::Json<Webhook>), Problem> {
    let settings = new.check().map_err(|why| Problem::bad_request(why.to_string()))?;
    let mut webhook = view(api.context.store.add_webhook(&settings).await?)?;
    webhook.secret = settings.secret.filter(|_| webhook.format == Format::Json);
    Ok((StatusCode::CREATED, axum::Json(webhook)))
}

/// Removes a webhook with its messages.
#[utoipa::path(delete, path = "/api/v1/webhooks/{id}", tag = "webhooks", params(("id" = i64, Path)), responses((status = NO_CONTENT)))]
async fn remove_webhook(
    _: AdminAccess,
    api: State,
    Path(id): Path<i64>,
) -> Result<StatusCode, Problem> {
    if find(&api, id).await?.declared {
        let detail = format!("webhook {id} is declared in --config; remove it there, and restart");
        return Err(Problem::new(StatusCode::CONFLICT, detail));
    }
    api.context.store.remove_webhook(id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Resumes sending to a webhook that a 410 disabled.
#[utoipa::path(post, path = "/api/v1/webhooks/{id}/enable", tag = "webhooks", params(("id" = i64, Path)), responses((status = NO_CONTENT)))]
async fn enable_webhook(
    _: AdminAccess,
    api: State,
    Path(id): Path<i64>,
) -> Result<StatusCode, Problem> {
    api.context.store.enable_webhook(find(&api, id).await?.id).await?;
    Ok(StatusCode::NO_CONTENT)
}

async fn find(api: &Api, id: i64) -> Result<WebhookRow, Problem> {
    api.context.store.webhook(id).await?.ok_or_else(|| {
        Problem::not_found(format!(
            "there is no webhook {id}; `patchwatch webhook list` shows them"
        ))
    })
}

fn view(row: WebhookRow) -> anyhow::Result<Webhook> {
    let format = Format::from_stored(&row.settings.format)?;
    Ok(Webhook {
        id: row.id,
        format,
        url: shown_url(&row.settings),
        name: row.settings.name,
        severity: format.has_severity().then_some(row.settings.severity),
        route: serde_json::from_value(row.settings.route)?,
        declared: row.declared,
        disabled: row.disabled,
        created_at: row.created_at,
        secret: None,
    })
}
