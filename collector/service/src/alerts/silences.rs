//! Silences, which hold alerts back from webhooks for a time.

use std::time::Duration;

use chrono::{DateTime, Utc};
use patchwatch_proto::check_name;
use patchwatch_store::{Labels, SilenceRow};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::scoped::ROLLOUT;
use crate::error::require;
use crate::journal::EntryKind;
use crate::labels::{check_selector, narrowing};
use crate::page::{Page, PageQuery};
use crate::{Error, Result, Service};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewSilence {
    /// Only alerts whose hosts all have these labels. `rollout` counts as one.
    #[serde(default, rename = "where")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub selector: Labels,
    /// How long it lasts from now.
    pub seconds: u64,
    pub comment: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Silence {
    pub id: i64,
    #[serde(rename = "where")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub selector: Labels,
    pub comment: Option<String>,
    starts_at: DateTime<Utc>,
    pub ends_at: DateTime<Utc>,
}

const LONGEST_DAYS: u64 = 366;

/// Those in force, oldest first.
pub async fn list(service: &Service, query: &PageQuery) -> Result<Page<Silence>> {
    let paging = query.paging()?;
    let rows = service.store.silences(paging.after, paging.fetch()).await?;
    Ok(paging.page(rows, |row| row.id).map(view))
}

/// As many of those as a page shows.
pub(crate) async fn shown(service: &Service) -> Result<Vec<Silence>> {
    Ok(service.store.silences(None, 100).await?.into_iter().map(view).collect())
}

pub async fn add(
    service: &Service,
    actor: &str,
    NewSilence { selector, seconds, comment }: NewSilence,
) -> Result<Silence> {
    check_selector(&selector)?;
    comment.iter().try_for_each(|comment| check_name("comment", comment))?;
    require(
        (1..=LONGEST_DAYS * 86_400).contains(&seconds),
        format!(
            "a silence cannot last {seconds} seconds; give from 1 second to {LONGEST_DAYS} days"
        ),
    )?;
    let row = service
        .store
        .add_silence(&selector, comment.as_deref(), Duration::from_secs(seconds))
        .await?;
    if let Some(rollout) = selector.get(ROLLOUT) {
        let why = comment.map_or(".".into(), |comment| format!(": {comment}"));
        let text = format!(
            "Silenced alerts{} until {} UTC{why}",
            narrowing(&selector),
            row.ends_at.format("%Y-%m-%d %H:%M")
        );
        service.store.record(&[EntryKind::Silenced.entry(rollout, Some(actor), text)]).await?;
    }
    Ok(view(row))
}

pub async fn remove(service: &Service, id: i64) -> Result<()> {
    let unknown = || {
        Error::NotFound(format!("there is no silence {id}; `patchwatch silence list` shows them"))
    };
    service.store.remove_silence(id).await?.then_some(()).ok_or_else(unknown)
}

fn view(SilenceRow { id, selector, comment, starts_at, ends_at }: SilenceRow) -> Silence {
    Silence { id, selector, comment, starts_at, ends_at }
}
