//! Whether a rollout may continue.
//!
//! Each question has the rollout judged afresh, with database connections and a turn at the
//! analysis that no view or job shares.

mod campaign;
mod checks;
mod coverage;
mod hosts;
mod question;

use std::collections::BTreeSet;
use std::time::Duration;

use chrono::Utc;
use patchwatch_analysis::{Check, Decision, Gate, Limits};
use patchwatch_store::{RolloutRow, Store, Time};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};

pub use self::campaign::{CampaignAnswer, CampaignQuery, campaign};
use self::checks::decide;
use self::question::Question;
use super::judge::{find, judged, rejudge};
use super::judgement::{Judgement, is_watched};
use crate::error::require;
use crate::{Result, Service, labels, patches};

/// How long a question waits for hosts' changes to be examined, and then for its judgement. Together
/// they stay well under the minute after which clients give up.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(25));

#[derive(Serialize, ToSchema)]
pub struct GateAnswer {
    rollout: String,
    decision: Decision,
    max_change_pct: f64,
    /// That of each check that is no pass, worst first, and then what is untested.
    reasons: Vec<String>,
    checks: Vec<Check>,
    silent_hosts: Vec<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct GateQuery {
    /// The cost allowed, in percent: 5 by default.
    max_change_pct: Option<f64>,
    /// The share of a cohort's patched hosts that may be silent, in percent: 10 by default.
    max_silent_pct: Option<f64>,
    /// Form cohorts by this label, not by instance type. May be repeated.
    #[serde(default)]
    by: Vec<String>,
    /// No pass until a patched host has this label, as NAME=VALUE. May be repeated.
    #[serde(default)]
    require: Vec<String>,
    /// Ask about every other real rollout in progress too. The worst decides.
    #[serde(default)]
    all: bool,
}

/// No data is never a pass.
pub async fn gate(service: &Service, id: &str, query: GateQuery) -> Result<GateAnswer> {
    if query.all {
        let CampaignAnswer { decision, reasons, checks, rollouts } =
            campaign::ask(service, &[id.into()], &query).await?;
        let (rollout, max_change_pct) = (
            find(service, id).await?.id,
            query.max_change_pct.unwrap_or(Limits::default().max_change_pct),
        );
        let silent_hosts =
            BTreeSet::from_iter(rollouts.into_iter().flat_map(|one| one.silent_hosts))
                .into_iter()
                .collect();
        return Ok(GateAnswer { rollout, decision, max_change_pct, reasons, checks, silent_hosts });
    }
    let (service, question) = query.begin(service).await?;
    let row = find(&service, id).await?;
    answer(&service, row, &query.by, &question, Instant::now() + PATIENCE.1).await
}

/// The limit that a question gives, or else the usual one.
pub(super) fn allowed_cost_pct(given: Option<f64>) -> Result<f64> {
    let limit = given.unwrap_or(Limits::default().max_change_pct);
    require((0.0..1e6).contains(&limit), "give max_change_pct as a percentage from 0 up")?;
    Ok(limit)
}

impl GateQuery {
    /// Checks the question, and has the changes that hosts reported before it examined.
    async fn begin(&self, service: &Service) -> Result<(Service, Question)> {
        let (asked_at, usual) = (Some(Utc::now()), Limits::default());
        let max_change_pct = allowed_cost_pct(self.max_change_pct)?;
        let max_silent_pct = self.max_silent_pct.unwrap_or(usual.max_silent_pct);
        require(
            (0.0..100.0).contains(&max_silent_pct),
            "give max_silent_pct as a percentage from 0 to under 100",
        )?;
        let required = self
            .require
            .iter()
            .map(|pair| labels::parse(std::slice::from_ref(pair)))
            .collect::<Result<Vec<_>>>()?;
        let service = service.for_gates(!self.by.is_empty());
        let is_examined = tokio::time::timeout(PATIENCE.0, examine_all(&service.store))
            .await
            .ok()
            .transpose()?
            .is_some();
        Ok((
            service,
            Question {
                limits: Limits { max_change_pct, max_silent_pct },
                required,
                asked_at,
                is_examined,
                companions: Vec::new(),
            },
        ))
    }
}

/// Past the `deadline`, the stored judgement answers, and the `freshness` check says what it lacks.
async fn answer(
    service: &Service,
    stored: RolloutRow,
    by: &[String],
    question: &Question,
    deadline: Instant,
) -> Result<GateAnswer> {
    let (row, judgement) = if by.is_empty() {
        let fresh =
            tokio::time::timeout_at(deadline, judged_since(service, &stored, question.asked_at))
                .await;
        let row = fresh.unwrap_or(Ok(stored))?;
        let judgement = Judgement::of(&row);
        (row, judgement)
    } else {
        judged(service, &stored.id, by.to_vec()).await?
    };
    let (Gate { decision, reasons, checks }, silent_hosts) =
        decide(&service.store, &row, &judgement, question).await?;
    Ok(GateAnswer {
        rollout: row.id,
        decision,
        max_change_pct: question.limits.max_change_pct,
        reasons,
        checks,
        silent_hosts,
    })
}

/// The answer that the stored judgement gives at the usual limits, for a page.
pub(crate) async fn stored_gate(store: &Store, rollout: &RolloutRow) -> Result<Gate> {
    let is_examined = !store.has_unexamined_states().await?;
    let question = Question {
        limits: Limits::default(),
        required: Vec::new(),
        asked_at: None,
        companions: Vec::new(),
        is_examined,
    };
    Ok(decide(store, rollout, &Judgement::of(rollout), &question).await?.0)
}

async fn examine_all(store: &Store) -> Result<()> {
    loop {
        patches::examine(store).await?;
        if !store.has_unexamined_states().await? {
            return Ok(());
        }
        // Another collector, or this one's job, may be at it.
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// The rollout with a judgement that began after `time`. Questions that wait together share one.
async fn judged_since(
    service: &Service,
    rollout: &RolloutRow,
    time: Option<Time>,
) -> Result<RolloutRow> {
    let turn = service.analysis.clone().acquire_owned().await?;
    let rollout = find(service, &rollout.id).await?;
    let is_recent = !is_watched(&rollout) || Judgement::of(&rollout).began_at >= time;
    if is_recent && rollout.judged_revision == rollout.revision {
        return Ok(rollout);
    }
    // A task of its own, so that a judgement which outlasts this question serves the next.
    let service = service.clone();
    tokio::spawn(async move {
        let _turn = turn;
        rejudge(&service, rollout).await
    })
    .await?
}
