//! Listing the steps of a host or an instance type.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use patchwatch_store::{HostId, Span, StepRow, Store};
use patchwatch_summary::StreamKey;
use serde::Serialize;
use utoipa::ToSchema;

use super::cause::{AttributedStep, attribute};
use super::watch::as_step;
use crate::measurements::{RangeQuery, StreamView, Subject, Whose, unit_of};
use crate::page::Page;
use crate::patches::Change;
use crate::{Result, Service};

/// A lasting level change in one series of one host.
#[derive(Serialize, ToSchema)]
#[schema(as = Step)]
pub struct StepView {
    id: i64,
    pub host: String,
    instance_type: Option<String>,
    pub metric: String,
    pub unit: Option<&'static str>,
    pub stream: Option<StreamView>,
    /// The first point after the step.
    pub time: DateTime<Utc>,
    pub before: f64,
    pub after: f64,
    pub change_pct: f64,
    /// The rollout that reached the host near that time.
    pub rollout: Option<String>,
    /// The host took another role near that time, so the step raises no alert.
    pub role_changed: bool,
    fingerprint_changes: Vec<Change>,
    /// The percentage by which each timing of the syscall benchmark changed across the step.
    canaries_pct: BTreeMap<String, f64>,
    /// For a step that called for an alert, when its series was back at the old level.
    ended_at: Option<DateTime<Utc>>,
}

/// Earliest first.
pub async fn list(
    service: &Service,
    whose: Whose<'_>,
    query: &RangeQuery,
) -> Result<Page<StepView>> {
    let ids = Subject::find(service, whose, &query.label).await?.ids();
    let (paging, only) = (query.paging()?, (query.metric.as_slice(), query.stream.as_deref()));
    let steps =
        steps_about(&service.store, &ids, query.span()?, only, (paging.after, paging.fetch()))
            .await?;
    Ok(paging.page(steps, |step| step.id))
}

/// The arguments are those of [`Store::steps_about`].
pub(crate) async fn steps_about(
    store: &Store,
    hosts: &[HostId],
    span: Span,
    only: (&[String], Option<&str>),
    page: (Option<i64>, i64),
) -> Result<Vec<StepView>> {
    let rows = store.steps_about(hosts, span, only, page).await?;
    Ok(attribute(store, rows).await?.into_iter().map(view).collect())
}

fn view(AttributedStep { row, rollout, changes, role_changed, .. }: AttributedStep) -> StepView {
    let StepRow { id, step, ended_at, host, instance_type, .. } = row;
    StepView {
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
        rollout,
        role_changed,
        fingerprint_changes: changes,
        canaries_pct: step.canaries,
        ended_at,
    }
}
