//! Steps as the API shows them.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use patchwatch_store::StepRow;
use patchwatch_summary::StreamKey;
use serde::Serialize;
use utoipa::ToSchema;

use super::measurements::{StreamView, Subject};
use super::page::Page;
use super::range::RangeQuery;
use super::{Api, Problem};
use crate::patches::Change;
use crate::tracks::unit_of;
use crate::watch::as_step;

/// A lasting level change in one series of one host.
#[derive(Serialize, ToSchema)]
pub(crate) struct Step {
    id: i64,
    pub(crate) host: String,
    instance_type: Option<String>,
    pub(crate) metric: String,
    pub(crate) unit: Option<&'static str>,
    pub(crate) stream: Option<StreamView>,
    /// The first point after the step.
    pub(crate) time: DateTime<Utc>,
    pub(crate) before: f64,
    pub(crate) after: f64,
    pub(crate) change_pct: f64,
    /// The rollout that reached the host near that time.
    pub(crate) rollout: Option<String>,
    fingerprint_changes: Vec<Change>,
    /// Percent by which each canary moved across the step.
    canaries_pct: BTreeMap<String, f64>,
    /// For a step that called for an alert, when its series was back at the old level.
    ended_at: Option<DateTime<Utc>>,
}

pub(super) async fn steps(
    api: &Api,
    subject: Subject,
    query: &RangeQuery,
) -> Result<Page<Step>, Problem> {
    let (paging, span) = (query.paging()?, query.span()?);
    let only = (query.metric.as_slice(), query.stream.as_deref());
    let rows = api
        .context
        .store
        .steps_about(&subject.ids(), span, only, (paging.after, paging.fetch()))
        .await?;
    Ok(paging.page(rows, |row| row.id).try_map(view)?)
}

pub(crate) fn view(row: StepRow) -> serde_json::Result<Step> {
    let StepRow { id, step, ended_at, host, instance_type, rollout_id, changes } = row;
    Ok(Step {
        id,
        host,
        instance_type,
        change_pct: as_step(&step).change_pct,
        unit: unit_of(&step.metric),
        metric: step.metric,
        stream: (!step.stream.is_empty()).then(|| (&StreamKey::from_stored(step.stream)).into()),
        time: step.time,
        before: step.before,
        after: step.after,
        rollout: rollout_id,
        fingerprint_changes: changes.map(serde_json::from_value).transpose()?.unwrap_or_default(),
        canaries_pct: step.canaries,
        ended_at,
    })
}
