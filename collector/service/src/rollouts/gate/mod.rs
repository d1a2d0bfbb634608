//! Whether a rollout may continue.
//!
//! The gate has its own database connections and analysis slots, so it never waits behind a view or a job.

mod campaign;
mod checks;
mod coverage;
mod hosts;
mod question;
mod standing;

use std::collections::BTreeSet;
use std::time::Duration;

use patchwatch_analysis::{Check, Decision, Fact, Finding, Gate, Impact, Limits};
use patchwatch_store::{Labels, RolloutRow, Store};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};

pub use self::campaign::{CampaignAnswer, CampaignQuery, campaign};
use self::checks::decide;
use self::question::Question;
pub use self::standing::Standing;
pub(crate) use self::standing::{fresh_standing, standing};
use super::exposure::Progress;
use super::judge::{Judged, Terms, find};
use crate::error::require;
use crate::policy::check_limit;
use crate::{Result, Service, labels, patches, with_deadline};

/// Past this a judgement's connection is taken for dead, and the next question may try again.
pub(super) const LONGEST_JUDGEMENT: Duration = Duration::from_secs(120);
/// How long a question waits for its judgement: well under the minute after which clients give up.
const PATIENCE: Duration = Duration::from_secs(25);

#[derive(Serialize, ToSchema)]
pub struct GateAnswer {
    rollout: String,
    decision: Decision,
    /// How far the rollout has got.
    hosts: Progress,
    /// The cost allowed where no rule or acceptance with labels applies.
    max_change_pct: f64,
    /// The cost allowed for each cohort.
    limits: Vec<CohortLimit>,
    /// The reason for each check that does not pass, worst first, followed by what is untested.
    reasons: Vec<String>,
    checks: Vec<Check>,
    /// The same reasons as data, plus the findings of the checks that passed. The worst come first.
    findings: Vec<Finding>,
    silent_hosts: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct CohortLimit {
    #[schema(value_type = BTreeMap<String, String>)]
    pub cohort: Labels,
    /// What its headline figure may cost, in percent.
    pub max_change_pct: f64,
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
    /// Ask only about hosts with this label, as NAME=VALUE. May be repeated.
    #[serde(default)]
    label: Vec<String>,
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
        let CampaignAnswer { decision, reasons, checks, rollouts, .. } =
            campaign::ask(service, &[id.into()], &query).await?;
        let rollout = find(service, id).await?.id;
        let own = rollouts.iter().find(|one| one.rollout == rollout);
        let (hosts, max_change_pct, limits) =
            own.map(|own| (own.hosts, own.max_change_pct, own.limits.clone())).unwrap_or_default();
        let gate = Gate::of(rollouts.into_iter().flat_map(|one| one.findings).collect());
        let (silent_hosts, findings) = (silent_hosts(&gate), gate.findings);
        return Ok(GateAnswer {
            rollout,
            decision,
            hosts,
            max_change_pct,
            limits,
            reasons,
            checks,
            findings,
            silent_hosts,
        });
    }
    let (service, question) = query.begin(service).await?;
    let row = find(&service, id).await?;
    answer(&service, row, &question, Instant::now() + PATIENCE).await
}

impl GateQuery {
    /// Validates the query, and waits for the changes that hosts have already reported to become patch events.
    async fn begin(&self, service: &Service) -> Result<(Service, Question)> {
        let usual = Limits::default();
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
        let selector = labels::parse(&self.label)?;
        labels::check_in_use(&service.store, &selector).await?;
        let service = service.for_gates(!self.by.is_empty());
        let terms = Terms {
            by_context: false,
            by: self.by.clone(),
            selector,
            max_change_pct: self.max_change_pct,
            max_silent_pct: Some(max_silent_pct).filter(|pct| *pct != usual.max_silent_pct),
        };
        let is_behind = !patches::examine_all(&service.store).await?;
        Ok((service, Question { terms, required, is_behind, companions: Vec::new() }))
    }
}

/// Judges the rollout and answers. After the `deadline` it answers from the stored judgement, but never with a pass.
async fn answer(
    service: &Service,
    stored: RolloutRow,
    question: &Question,
    deadline: Instant,
) -> Result<GateAnswer> {
    // A task of its own, so that what it has read serves the next question even if this one gives up.
    let (own, id, terms) = (service.clone(), stored.id.clone(), question.terms.clone());
    let judging = tokio::spawn(async move {
        with_deadline(LONGEST_JUDGEMENT, Judged::now(&own, &id, &terms)).await
    });
    let judged = match tokio::time::timeout_at(deadline, judging).await {
        Ok(judged) => judged??,
        Err(_) => {
            let outdated = RolloutRow { judged_revision: 0, ..stored };
            let mut judged = Judged::stored(service, outdated, &question.terms).await?;
            // The stored findings used the default terms, so they must not fail a question with other terms.
            let findings = judged.judgement.impacts.iter_mut().flat_map(|one| &mut one.findings);
            for finding in findings.filter(|_| question.terms != Terms::default()) {
                finding.decision = finding.decision.max(Decision::Unknown);
            }
            judged
        }
    };
    let gate = decide(&service.store, &judged, question).await?;
    let limit = |impact: &Impact| CohortLimit {
        cohort: impact.cohort.clone(),
        max_change_pct: impact.limit_pct(&impact.headline(), &*judged.allowed),
    };
    Ok(GateAnswer {
        decision: gate.decision,
        hosts: judged.judgement.progress,
        max_change_pct: judged.allowed.general_pct(),
        limits: judged.judgement.impacts.iter().map(limit).collect(),
        reasons: gate.reasons(),
        checks: gate.checks(),
        silent_hosts: silent_hosts(&gate),
        findings: gate.findings,
        rollout: judged.row.id,
    })
}

/// Those that are silent or no longer timed, by name.
fn silent_hosts(gate: &Gate) -> Vec<String> {
    let is_silence =
        |one: &&Finding| matches!(one.fact, Fact::Silent { .. } | Fact::Untimed { .. });
    let hosts = gate.findings.iter().filter(is_silence).flat_map(|one| one.hosts.clone());
    BTreeSet::from_iter(hosts).into_iter().collect()
}

/// The answer that a judgement gives to the usual question, for a page.
pub(crate) async fn gate_of(store: &Store, judged: &Judged) -> Result<Gate> {
    let is_behind = !patches::examine_all(store).await?;
    decide(store, judged, &Question { is_behind, ..Question::default() }).await
}

/// The same for the stored judgement.
pub(crate) async fn stored_gate(service: &Service, rollout: &RolloutRow) -> Result<Gate> {
    gate_of(&service.store, &Judged::stored(service, rollout.clone(), &Terms::default()).await?)
        .await
}
