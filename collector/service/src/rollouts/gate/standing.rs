//! The gate's answer in brief, kept with each rollout for lists and messages.

use chrono::{TimeDelta, Utc};
use patchwatch_analysis::Decision;
use patchwatch_store::RolloutRow;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::stored_gate;
use crate::rollouts::exposure::Progress;
use crate::rollouts::judgement::Judgement;
use crate::{Result, Service};

/// Where a rollout stands at the stored policy.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Standing {
    pub decision: Decision,
    /// The first of the gate's reasons.
    pub reason: String,
    pub hosts: Progress,
}

/// Hosts fall silent with no new judgement, so an older answer is worked out again.
const GOOD_FOR: TimeDelta = TimeDelta::minutes(1);

/// The stored answer if it is recent, and else a fresh one.
pub(crate) async fn standing(service: &Service, rollout: &RolloutRow) -> Result<Standing> {
    let stored = rollout.standing.as_ref().and_then(|stored| Standing::deserialize(stored).ok());
    let is_recent = rollout.judged_revision == rollout.revision
        && rollout.standing_at >= rollout.judged_at.max(Some(Utc::now() - GOOD_FOR));
    match stored.filter(|_| is_recent) {
        Some(stored) => Ok(stored),
        None => fresh_standing(service, rollout).await,
    }
}

pub(crate) async fn fresh_standing(service: &Service, rollout: &RolloutRow) -> Result<Standing> {
    let gate = stored_gate(service, rollout).await?;
    let reason = gate.reasons().into_iter().next().unwrap_or_default();
    let standing =
        Standing { decision: gate.decision, reason, hosts: Judgement::of(rollout).progress };
    service
        .store
        .save_standing(&rollout.id, rollout.standing_at, &serde_json::to_value(&standing)?)
        .await?;
    Ok(standing)
}

impl Standing {
    pub fn in_words(&self) -> String {
        format!("{}. {}", self.decision.in_words(), self.reason).trim_end().to_owned()
    }
}
