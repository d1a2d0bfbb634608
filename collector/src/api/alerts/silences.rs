//! Silences, which hold alerts back from webhooks for a time.

use std::time::Duration;

use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use patchwatch_proto::check_name;
use patchwatch_store::{Labels, SilenceRow};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use crate::alerts::check_selector;
use crate::api::access::{AdminAccess, ReadAccess};
use crate::api::extract::{Json, Path, Query};
use crate::api::page::{Page, PageQuery};
use crate::api::{Problem, Reply, Routes, State};

const LONGEST_DAYS: u64 = 366;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_silences, add_silence)).routes(routes!(remove_silence))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewSilence {
    /// Only alerts whose hosts all have these labels. `rollout` counts as one.
    #[serde(default, rename = "where")]
    #[schema(value_type = BTreeMap<String, String>)]
    selector: Labels,
    /// How long it lasts from now.
    seconds: u64,
    comment: Option<String>,
}

#[derive(Serialize, ToSchema)]
struct Silence {
    id: i64,
    #[serde(rename = "where")]
    #[schema(value_type = BTreeMap<String, String>)]
    selector: Labels,
    comment: Option<String>,
    starts_at: DateTime<Utc>,
    ends_at: DateTime<Utc>,
}

/// Lists the silences in force, oldest first.
#[utoipa::path(get, path = "/api/v1/silences", tag = "alerts", params(PageQuery), responses((status = OK, body = Page<Silence>)))]
async fn list_silences(
    _: ReadAccess,
    api: State,
    Query(query): Query<PageQuery>,
) -> Reply<Page<Silence>> {
    let paging = query.paging()?;
    let rows = api.context.store.silences(paging.after, paging.fetch()).await?;
    Ok(axum::Json(paging.page(rows, |row| row.id).map(view)))
}

/// Holds alerts back from every webhook. Those that still fire when it ends are sent then.
#[utoipa::path(post, path = "/api/v1/silences", tag = "alerts", request_body = NewSilence, responses((status = CREATED, body = Silence)))]
async fn add_silence(
    _: AdminAccess,
    api: State,
    Json(new): Json<NewSilence>,
) -> Result<(StatusCode, axum::Json<Silence>), Problem> {
    check_selector(&new.selector).map_err(|why| Problem::bad_request(why.to_string()))?;
    new.comment.iter().try_for_each(|comment| check_name("comment", comment))?;
    if !(1..=LONGEST_DAYS * 86_400).contains(&new.seconds) {
        return Err(Problem::bad_request(format!(
            "a silence cannot last {} seconds; give from 1 second to {LONGEST_DAYS} days",
            new.seconds
        )));
    }
    let length = Duration::from_secs(new.seconds);
    let row = api.context.store.add_silence(&new.selector, new.comment.as_deref(), length).await?;
    Ok((StatusCode::CREATED, axum::Json(view(row))))
}

/// Ends a silence now.
#[utoipa::path(delete, path = "/api/v1/silences/{id}", tag = "alerts", params(("id" = i64, Path)), responses((status = NO_CONTENT)))]
async fn remove_silence(
    _: AdminAccess,
    api: State,
    Path(id): Path<i64>,
) -> Result<StatusCode, Problem> {
    if api.context.store.remove_silence(id).await? {
        return Ok(StatusCode::NO_CONTENT);
    }
    Err(Problem::not_found(format!(
        "there is no silence {id}; `patchwatch silence list` shows them"
    )))
}

fn view(SilenceRow { id, selector, comment, starts_at, ends_at }: SilenceRow) -> Silence {
    Silence { id, selector, comment, starts_at, ends_at }
}
