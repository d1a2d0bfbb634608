//! Whether a rollout may continue.
//!
//! It has database connections and a turn at the analysis that no view or job shares.

mod campaign;
mod checks;
mod coverage;
mod fresh;
mod hosts;
mod question;
mod standing;

use std::collections::BTreeSet;
use std::time::Duration;

use chrono::Utc;
use patchwatch_analysis::{Check, Decision, Gate, Limits};
use patchwatch_store::{RolloutRow, Store};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};

pub use self::campaign::{CampaignAnswer, CampaignQuery, campaign};
pub use self::checks::CohortLimit;
use self::checks::{Decided, decide};
use self::question::Question;
pub use self::standing::Standing;
pub(crate) use self::standing::{fresh_standing, standing};
use super::judge::{find, judged};
use super::judgement::Judgement;
use crate::error::require;
use crate::policy::check_limit;
use crate::{Result, Service, labels, patches};

/// How long a question waits for hosts' changes to be examined, and then for its judgement. Together
/// they stay well under the minute after which clients give up.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(25));

#[derive(Serialize, ToSchema)]
pub struct GateAnswer {
    rollout: String,
    decision: Decision,
    /// The cost allowed where no rule or acceptance with labels applies.
    max_change_pct: f64,
    /// The cost allowed for each cohort.
    limits: Vec<CohortLimit>,
    /// That of each check that is no pass, worst first, and then what is untested.
    reasons: Vec<String>,
    checks: Vec<Check>,
    silent_hosts: Vec<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct GateQuery {
    /// The cost allowed, in percent. It overrides the stored policy and any acceptance.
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
        let rollout = find(service, id).await?.id;
        let own = rollouts.iter().find(|one| one.rollout == rollout);
        let (max_change_pct, limits) =
            own.map(|own| (own.max_change_pct, own.limits.clone())).unwrap_or_default();
        let silent_hosts =
            BTreeSet::from_iter(rollouts.into_iter().flat_map(|one| one.silent_hosts))
                .into_iter()
                .collect();
        return Ok(GateAnswer {
            rollout,
            decision,
            max_change_pct,
            limits,
            reasons,
            checks,
            silent_hosts,
        });
    }
    let (service, question) = query.begin(service).await?;
    let row = find(&service, id).await?;
    answer(&service, row, &question, Instant::now() + PATIENCE.1).await
}

impl GateQuery {
    /// Checks the question, and has the changes that hosts reported before it examined.
    async fn begin(&self, service: &Service) -> Result<(Service, Question)> {
        let (asked_at, usual) = (Some(Utc::now()), Limits::default());
        self.max_change_pct.iter().try_for_each(|pct| check_limit("max_change_pct", *pct))?;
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
        let is_examined = examine_all(&service.store).await?;
        Ok((
            service,
            Question {
                max_change_pct: self.max_change_pct,
                max_silent_pct,
                by: self.by.clone(),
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
    question: &Question,
    deadline: Instant,
) -> Result<GateAnswer> {
    let (row, judgement) = if question.by.is_empty() {
        let fresh = tokio::time::timeout_at(
            deadline,
            fresh::for_question(service, &stored, question.asked_at),
        )
        .await;
        let row = fresh.unwrap_or(Ok(stored))?;
        let judgement = Judgement::of(&row);
        (row, judgement)
    } else {
        judged(service, &stored.id, question.by.clone()).await?
    };
    let Decided { gate: Gate { decision, reasons, checks }, silent_hosts, general_pct, limits } =
        decide(&service.store, &row, &judgement, question).await?;
    Ok(GateAnswer {
        rollout: row.id,
        decision,
        max_change_pct: general_pct,
        limits,
        reasons,
        checks,
        silent_hosts,
    })
}

/// The answer that the stored judgement gives at the stored policy, for a page.
pub(crate) async fn stored_gate(store: &Store, rollout: &RolloutRow) -> Result<Gate> {
    let is_examined = examine_all(store).await?;
    let question = Question {
        max_change_pct: None,
        max_silent_pct: Limits::default().max_silent_pct,
        by: Vec::new(),
        required: Vec::new(),
        asked_at: None,
        companions: Vec::new(),
        is_examined,
    };
    Ok(decide(store, rollout, &Judgement::of(rollout), &question).await?.gate)
}

/// Whether every change that hosts have reported became an event in good time.
async fn examine_all(store: &Store) -> Result<bool> {
    let all = async {
        loop {
            patches::examine(store).await?;
            if !store.has_unexamined_states().await? {
                return Ok(true);
            }
            // Another collector, or this one's job, may be at it.
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(PATIENCE.0, all).await.unwrap_or(Ok(false))
}
