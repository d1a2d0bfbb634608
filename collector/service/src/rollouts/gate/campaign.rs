//! One question about several rollouts, as when a patch has a kernel for each architecture.

use patchwatch_analysis::{Check, Decision, Finding};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};

use super::{GateAnswer, GateQuery, PATIENCE, answer};
use crate::error::require;
use crate::rollouts::decisions::restore_if_spread;
use crate::rollouts::judge::{current, ever_judged, find};
use crate::rollouts::judgement::Judgement;
use crate::{Result, Service};

const MOST_ROLLOUTS: usize = 50;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct CampaignQuery {
    /// A rollout's id or name. May be repeated.
    #[serde(default)]
    rollout: Vec<String>,
    /// Every real rollout in progress, beside any that are named.
    #[serde(default)]
    all: bool,
    /// This and the rest are as for one rollout. A label that any of them has reached meets `require`.
    max_change_pct: Option<f64>,
    max_silent_pct: Option<f64>,
    #[serde(default)]
    by: Vec<String>,
    #[serde(default)]
    label: Vec<String>,
    #[serde(default)]
    require: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct CampaignAnswer {
    /// The worst of the rollouts'.
    pub(super) decision: Decision,
    /// Each begins with its rollout.
    pub(super) reasons: Vec<String>,
    /// Each check at its worst.
    pub(super) checks: Vec<Check>,
    /// Those that are about no single rollout.
    findings: Vec<Finding>,
    /// Worst first.
    pub(super) rollouts: Vec<GateAnswer>,
}

pub async fn campaign(service: &Service, query: CampaignQuery) -> Result<CampaignAnswer> {
    let CampaignQuery {
        rollout: named,
        all,
        max_change_pct,
        max_silent_pct,
        by,
        label,
        require: required,
    } = query;
    require(all || !named.is_empty(), "name a rollout, or give all=true")?;
    require(named.len() <= MOST_ROLLOUTS, format!("name at most {MOST_ROLLOUTS} rollouts"))?;
    ask(
        service,
        &named,
        &GateQuery { max_change_pct, max_silent_pct, by, label, require: required, all },
    )
    .await
}

pub(super) async fn ask(
    service: &Service,
    named: &[String],
    query: &GateQuery,
) -> Result<CampaignAnswer> {
    let (service, mut question) = query.begin(service).await?;
    let (deadline, mut rows) = (Instant::now() + PATIENCE, Vec::new());
    for id in named {
        rows.push(find(&service, id).await?);
    }
    for row in service.store.watched_rollouts().await?.into_iter().filter(|_| query.all) {
        let mut row = ever_judged(&service, row).await?;
        if row.dismissed.is_some() {
            restore_if_spread(&service.store, &current(&service, row.clone()).await?).await?;
            row = find(&service, &row.id).await?;
        }
        let judgement = Judgement::of(&row);
        // A rollout with changes that have not been judged yet may have just resumed.
        let is_going = judgement.is_in_progress(&row)
            || row.judged_revision != row.revision && !judgement.historical;
        rows.extend((is_going && !judgement.simulated && row.dismissed.is_none()).then_some(row));
    }
    rows.sort_by(|a, b| a.id.cmp(&b.id));
    rows.dedup_by(|a, b| a.id == b.id);
    question.companions = rows.iter().map(|row| row.id.clone()).collect();
    let mut rollouts = Vec::new();
    for row in rows {
        rollouts.push(answer(&service, row, &question, deadline).await?);
    }
    rollouts.sort_by_key(|one| one.decision);
    let Some(worst) = rollouts.first() else {
        return Ok(CampaignAnswer {
            decision: Decision::Unknown,
            reasons: vec![Finding::no_rollout().to_string()],
            findings: vec![Finding::no_rollout()],
            checks: Vec::new(),
            rollouts,
        });
    };
    let at_worst = |(at, check): (usize, &Check)| {
        let decision = rollouts.iter().map(|one| one.checks[at].decision).min().unwrap_or_default();
        let told = rollouts
            .iter()
            .filter(|one| one.checks[at].decision != Decision::Pass || decision == Decision::Pass);
        let reasons: Vec<_> =
            told.map(|one| format!("{}: {}", one.rollout, one.checks[at].reason)).collect();
        Check { name: check.name.clone(), decision, reason: reasons.join(" ") }
    };
    let checks = worst.checks.iter().enumerate().map(at_worst).collect();
    let reasons = rollouts
        .iter()
        .flat_map(|one| one.reasons.iter().map(|reason| format!("{}: {reason}", one.rollout)));
    Ok(CampaignAnswer {
        decision: worst.decision,
        reasons: reasons.collect(),
        checks,
        findings: Vec::new(),
        rollouts,
    })
}
