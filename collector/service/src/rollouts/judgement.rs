//! All that is stored of a rollout's cost.

use chrono::{TimeDelta, Utc};
use patchwatch_analysis::Impact;
use patchwatch_store::{Labels, RolloutRow};
use serde::{Deserialize, Serialize};

use super::explain::{Advice, Explanation, Forecast};
use super::exposure::Progress;
use super::recency;

/// A rollout is judged until this long after the last news of it. Then its verdicts stand.
pub(crate) const WATCHED_FOR: TimeDelta = TimeDelta::days(14);

/// All that is known of a rollout's cost. It is stored, and outlives the data behind it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Judgement {
    pub(crate) impacts: Vec<Impact>,
    pub(crate) progress: Progress,
    /// One for each cohort of live hosts.
    pub(super) coverage: Vec<recency::Recency>,
    /// It reached no live host, and its imported files, or else its dates, are too old to be news.
    pub(crate) historical: bool,
    pub(crate) simulated: bool,
    /// Each live cohort with all the hosts that were patched, of which its impact may list a sample.
    pub(crate) patched_hosts: Vec<(Labels, Vec<String>)>,
    pub(crate) explanations: Vec<Explanation>,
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

    /// Whether hosts are likely still being patched: there was news within a day, or within a week
    /// while some wait.
    pub(crate) fn is_in_progress(&self, rollout: &RolloutRow) -> bool {
        let Progress { patched, rolled_back, total } = self.progress;
        let days = if patched > 0 && patched + rolled_back < total { 7 } else { 1 };
        !self.historical && Utc::now() - rollout.active_at < TimeDelta::days(days)
    }
}

/// Leaves out the kinds of advice that only a newer release knows.
pub(super) fn known_advice<'de, D: serde::Deserializer<'de>>(
    input: D,
) -> Result<Vec<Advice>, D::Error> {
    let all = Vec::<serde_json::Value>::deserialize(input)?;
    Ok(all.iter().filter_map(|one| Advice::deserialize(one).ok()).collect())
}
