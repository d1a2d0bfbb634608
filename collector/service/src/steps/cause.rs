//! Stored steps, each with the patch that it belongs to.
//!
//! The cause is looked up at every read, since a late report or a new mark can supply one.

use std::collections::BTreeMap;

use chrono::Utc;
use patchwatch_analysis::{AllowedCost, CPU_BUSY, EventKind, Onset, Payer, START_UP_POINTS};
use patchwatch_store::{StepRow, Store, time_of};
use patchwatch_summary::DAY;

use crate::patches::Change;
use crate::{Result, patches};

pub(crate) struct AttributedStep {
    pub(crate) row: StepRow,
    pub(crate) rollout: Option<String>,
    /// Empty for a declared date.
    pub(crate) changes: Vec<Change>,
    /// The host changed its role at that time, which explains the step. Any cost of a patch is left to the verdict.
    pub(crate) role_changed: bool,
    /// Its patch was rolled back so recently that the end of the step cannot have been seen yet.
    is_just_undone: bool,
}

impl AttributedStep {
    /// Whether the cost that is allowed for its rollout covers it.
    pub(crate) fn is_within(&self, allowed: &dyn AllowedCost) -> bool {
        let (step, host) = (&self.row.step, &self.row.host);
        if step.metric == CPU_BUSY {
            return step.after
                <= step.before * (1.0 + allowed.accepted_pct(Payer::Host(host)) / 100.0);
        }
        step.after
            <= step.before * (1.0 + allowed.limit_pct(Payer::Host(host), Some(step.before)) / 100.0)
    }
}

/// A level that has held this long is the new normal, and its alert resolves.
pub(super) const STEP_LIFETIME: i64 = 7 * DAY;

/// The steps that call for an alert now, in time order.
pub(crate) async fn alerting(store: &Store) -> Result<Vec<AttributedStep>> {
    let from = time_of(Utc::now().timestamp_millis() - STEP_LIFETIME);
    let mut steps = attribute(store, store.alerting_steps(from).await?).await?;
    steps.retain(|step| !step.role_changed && !step.is_just_undone);
    Ok(steps)
}

pub(super) async fn attribute(store: &Store, rows: Vec<StepRow>) -> Result<Vec<AttributedStep>> {
    let Some(first) = rows.iter().map(|row| row.step.time.timestamp_millis()).min() else {
        return Ok(Vec::new());
    };
    let hosts =
        store.hosts_by_id(&rows.iter().map(|row| row.subject_id).collect::<Vec<_>>()).await?;
    let events =
        patches::events_of(store, &Vec::from_iter(&hosts), time_of(first - Onset::LONGEST_LEAD))
            .await?;
    let mut by_host = BTreeMap::<_, Vec<_>>::new();
    for (event, changes) in &events {
        by_host.entry(event.host.as_deref()).or_default().push((event, changes));
    }
    let attributed = |row: StepRow| {
        let [time, begun_by] =
            [row.step.time, row.step.onset_end].map(|time| time.timestamp_millis());
        let own = by_host.get(&Some(row.host.as_str())).into_iter().flatten().copied();
        let onset = Onset::live(time, begun_by, row.step.point_ms);
        let role_changed = onset.follows_role_change(own.clone().map(|(event, _)| event));
        let cause = onset.cause(own.clone()).filter(|_| !role_changed);
        let (rollout, changes) =
            cause.map(|(event, changes)| (event.rollout.clone(), changes.clone())).unzip();
        let lately = time.max(Utc::now().timestamp_millis() - START_UP_POINTS * row.step.point_ms);
        let is_just_undone = own.clone().any(|(event, _)| {
            event.kind == EventKind::RolledBack
                && Some(&event.rollout) == rollout.as_ref()
                && event.time > lately
        });
        let changes = changes.unwrap_or_default();
        AttributedStep { row, rollout, changes, role_changed, is_just_undone }
    };
    Ok(rows.into_iter().map(attributed).collect())
}
