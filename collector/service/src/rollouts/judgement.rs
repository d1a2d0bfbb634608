//! All that is stored of a rollout's cost.

use chrono::{TimeDelta, Utc};
use patchwatch_analysis::{FlameFrame, Health, Impact};
use patchwatch_store::{HostId, Labels, RolloutRow, Time};
use patchwatch_summary::RolloutKind;
use serde::{Deserialize, Serialize};

use super::explain::{Advice, Explanation, Forecast};
use super::exposure::{Progress, WATCHED_FOR};
use super::recency;

/// All that is known of a rollout's cost. It is stored, and outlives the data behind it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Judgement {
    pub(crate) impacts: Vec<Impact>,
    pub(crate) progress: Progress,
    /// The same for each cohort of live hosts.
    pub(crate) cohort_progress: Vec<(Labels, Progress)>,
    /// One for each cohort of live hosts.
    pub(crate) health: Vec<Health>,
    /// The rollout's revision that it is of.
    pub(super) revision: i64,
    /// When it began. It takes in every report that had been acknowledged by then.
    pub(crate) began_at: Option<Time>,
    /// The hosts that were read, with how many reports each had by then.
    pub(super) read: Vec<(HostId, i64)>,
    /// One for each cohort of live hosts.
    pub(super) coverage: Vec<recency::Recency>,
    /// Its patch events, or else its imported files or its dates, are too old to be news.
    pub(crate) historical: bool,
    pub(crate) simulated: bool,
    /// Each live cohort with all the hosts that were patched, of which its impact may list a sample.
    pub(crate) patched_hosts: Vec<(Labels, Vec<String>)>,
    pub(crate) explanations: Vec<Explanation>,
    /// For each cohort whose profiles were compared.
    pub(crate) call_trees: Vec<(Labels, Vec<FlameFrame>)>,
    pub(crate) forecast: Forecast,
    #[serde(deserialize_with = "known_advice")]
    pub(crate) advice: Vec<Advice>,
}

impl Judgement {
    /// One that only a newer release can read counts as none, which no gate passes.
    pub(crate) fn of(rollout: &RolloutRow) -> Self {
        rollout
            .judgement
            .as_ref()
            .and_then(|stored| Self::deserialize(stored).ok())
            .unwrap_or_default()
    }

    /// Whether hosts are likely still being patched: some have the patch, and there was news within
    /// a day, or within a week while others wait.
    pub(crate) fn is_in_progress(&self, rollout: &RolloutRow) -> bool {
        let Progress { patched, rolled_back, total } = self.progress;
        let days = if patched > 0 && patched + rolled_back < total { 7 } else { 1 };
        // A date that matches no host yet stays in view, since its hosts may be about to report.
        let is_pending = rollout.kind == RolloutKind::Declared && rollout.started_at <= Utc::now();
        let is_applied = patched > 0
            || is_pending
            || total == 0 && self.impacts.iter().any(|impact| impact.ended.is_none());
        is_applied
            && !self.historical
            && rollout.dismissed.is_none()
            && Utc::now() - rollout.active_at < TimeDelta::days(days)
    }
}

/// Leaves out the kinds of advice that only a newer release knows.
pub(super) fn known_advice<'de, D: serde::Deserializer<'de>>(
    input: D,
) -> Result<Vec<Advice>, D::Error> {
    let all = Vec::<serde_json::Value>::deserialize(input)?;
    Ok(all.iter().filter_map(|one| Advice::deserialize(one).ok()).collect())
}

/// Whether new data can still change a rollout's verdicts.
pub(super) fn is_watched(rollout: &RolloutRow) -> bool {
    Utc::now() - rollout.active_at < WATCHED_FOR
}
