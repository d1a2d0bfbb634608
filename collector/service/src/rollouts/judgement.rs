//! All that is stored of a rollout's cost.

use chrono::{TimeDelta, Utc};
use patchwatch_analysis::Impact;
use patchwatch_store::{Labels, RolloutRow, Time};
use patchwatch_summary::RolloutKind;
use serde::{Deserialize, Serialize};

use super::exposure::{Progress, WATCHED_FOR};
use super::recency::Recency;

/// All that is known of a rollout's cost. It is stored, and outlives the data behind it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Judgement {
    pub(crate) impacts: Vec<Impact>,
    pub(crate) progress: Progress,
    /// The same for each cohort of live hosts.
    pub(crate) cohort_progress: Vec<(Labels, Progress)>,
    /// When it began. It takes in every report that had been acknowledged by then.
    pub(crate) began_at: Option<Time>,
    pub(super) recency: Recency,
    /// Its patch events, or else its imported files or declared dates, are too old to raise an alert.
    pub(crate) historical: bool,
    pub(crate) simulated: bool,
}

impl Judgement {
    /// Empty until it is judged, which no gate passes.
    pub(crate) fn of(rollout: &RolloutRow) -> Self {
        rollout
            .judgement
            .as_ref()
            .and_then(|stored| Self::deserialize(stored).ok())
            .unwrap_or_default()
    }

    /// Whether hosts are likely still being patched: some have the patch, and either others wait
    /// for it or the rollout was active within the last day.
    pub(crate) fn is_in_progress(&self, rollout: &RolloutRow) -> bool {
        let Progress { patched, total, .. } = self.progress;
        // A date that matches no host yet stays in view, since its hosts may be about to report.
        let is_pending = rollout.kind == RolloutKind::Declared && rollout.started_at <= Utc::now();
        let is_applied = patched > 0
            || is_pending
            || total == 0 && self.impacts.iter().any(|impact| impact.ended.is_none());
        is_applied
            && !self.historical
            && rollout.dismissed.is_none()
            && (rollout.awaited || Utc::now() - rollout.active_at < TimeDelta::days(1))
    }
}

/// Whether new data can still change a rollout's verdicts.
pub(super) fn is_watched(rollout: &RolloutRow) -> bool {
    rollout.awaited || Utc::now() - rollout.active_at < WATCHED_FOR
}
