//! Whether a rollout may continue: its verdicts, and every reason why they may not be the whole story.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{TimeDelta, Utc};
use patchwatch_analysis::words::some_of;
use patchwatch_analysis::{
    CPU_BUSY, Decision, Gate, {self as analysis},
};
use patchwatch_store::{RolloutRow, Store};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::exposure::Exposure;
use super::judge::judged;
use super::judgement::Judgement;
use crate::error::require;
use crate::fleet::is_silent;
use crate::steps::{
    as_step, {self},
};
use crate::{Result, Service};

pub struct Limits {
    pub max_change_pct: f64,
    pub max_silent_pct: f64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_change_pct: 5.0, max_silent_pct: 10.0 }
    }
}

#[derive(Serialize, ToSchema)]
pub struct GateAnswer {
    rollout: String,
    decision: Decision,
    max_change_pct: f64,
    /// Worst first.
    reasons: Vec<String>,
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
}

/// Whether a rollout may continue. No data is never a pass.
pub async fn gate(service: &Service, id: &str, query: GateQuery) -> Result<GateAnswer> {
    let max_change_pct = query.max_change_pct.unwrap_or(Limits::default().max_change_pct);
    let max_silent_pct = query.max_silent_pct.unwrap_or(Limits::default().max_silent_pct);
    require(
        (0.0..1e6).contains(&max_change_pct) && (0.0..100.0).contains(&max_silent_pct),
        "give max_change_pct as a percentage from 0 up, and max_silent_pct from 0 to under 100",
    )?;
    let (row, judgement) = judged(service, id, query.by).await?;
    let (Gate { decision, reasons }, silent_hosts) =
        decide(&service.store, &row, &judgement, &Limits { max_change_pct, max_silent_pct })
            .await?;
    Ok(GateAnswer { rollout: row.id, decision, max_change_pct, reasons, silent_hosts })
}

/// Also returns the silent hosts.
pub(crate) async fn decide(
    store: &Store,
    rollout: &RolloutRow,
    judgement: &Judgement,
    limits: &Limits,
) -> Result<(Gate, Vec<String>)> {
    let mut gate = analysis::gate(&judgement.impacts, limits.max_change_pct);
    let exposure = Exposure::load(store, rollout).await?;
    let retired = exposure.hosts.iter().filter(|host| host.retired);
    let retired: BTreeSet<_> = retired.map(|host| &host.name).collect();
    let mut doubts = Vec::new();
    let mut doubt = |hosts: &[String], of: usize, what: &str, remedy: &str| {
        let hosts: Vec<_> = hosts.iter().filter(|name| !retired.contains(name)).cloned().collect();
        if 100.0 * hosts.len() as f64 > limits.max_silent_pct * of as f64 {
            doubts.push(format!("{} of {of} {what} ({}); {remedy}", hosts.len(), some_of(&hosts)));
        }
        hosts
    };
    let mut silent = Vec::new();
    for (kind, lost, of) in silent_hosts(&exposure, rollout) {
        let remedy = "bring them back, or retire those that were removed";
        let kind = kind.map(|kind| format!(" of type {kind}")).unwrap_or_default();
        let what = format!("patched or vanished hosts{kind} have gone silent");
        silent.extend(doubt(&lost, of, &what, remedy));
    }
    for cohort in &judgement.coverage {
        let what = "patched hosts no longer time their requests";
        silent.extend(doubt(&cohort.quiet, cohort.sampled, what, "check that they still serve"));
        let what = "patched hosts have too little data since their patch";
        doubt(&cohort.fresh, cohort.patched, what, "wait for more");
    }
    if !exposure.reached.is_empty()
        && !exposure.concerned().any(|host| exposure.reached.contains_key(&host.id))
    {
        doubts.push("every patched host has been retired".into());
    }
    doubts.extend(stepped_hosts(store, rollout, limits.max_change_pct).await?);
    if gate.decision == Decision::Pass && store.has_unexamined_states().await? {
        doubts.push("some hosts have just changed, and are not yet examined".into());
    }
    if !doubts.is_empty() {
        let at = if gate.decision == Decision::Fail { gate.reasons.len() } else { 0 };
        gate.decision = gate.decision.min(Decision::Unknown);
        gate.reasons.splice(at..at, doubts);
    }
    silent.sort();
    silent.dedup();
    Ok((gate, silent))
}

/// Each instance type, with its silent hosts and the number of hosts that they are a share of.
///
/// A host that the patch left unable to boot never reports its new fingerprint, so any host that
/// vanished during the rollout counts, even in a type that the rollout seems not to have reached.
fn silent_hosts(
    exposure: &Exposure,
    rollout: &RolloutRow,
) -> Vec<(Option<String>, Vec<String>, usize)> {
    let (now, began) = (Utc::now(), rollout.started_at - TimeDelta::hours(1));
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for host in exposure.hosts.iter().filter(|host| !host.retired && !exposure.reached.is_empty()) {
        kinds
            .entry(&host.instance_type)
            .or_default()
            .push((host, exposure.reached.contains_key(&host.id)));
    }
    let tally = kinds.into_iter().map(|(kind, hosts)| {
        let lost = hosts
            .iter()
            .filter(|(host, patched)| is_silent(host, now) && (*patched || host.last_seen > began));
        let lost: Vec<_> = lost.map(|(host, _)| host.name.clone()).collect();
        let heard =
            hosts.iter().filter(|(host, patched)| *patched && !is_silent(host, now)).count();
        let of = if hosts.iter().any(|(_, patched)| *patched) {
            heard + lost.len()
        } else {
            hosts.len()
        };
        (kind.clone(), lost, of)
    });
    tally.collect()
}

/// A verdict may set a host aside as an outlier, or not have seen it yet. A step at its patch is
/// reason enough to look before going on.
async fn stepped_hosts(store: &Store, rollout: &RolloutRow, limit: f64) -> Result<Option<String>> {
    let own = steps::alerting(store)
        .await?
        .into_iter()
        .filter(|one| one.rollout.as_ref() == Some(&rollout.id));
    let over = own
        .map(|one| one.row)
        .filter(|row| row.step.metric != CPU_BUSY && as_step(&row.step).change_pct > limit);
    let hosts = Vec::from_iter(over.map(|row| row.host).collect::<BTreeSet<_>>());
    Ok((!hosts.is_empty()).then(|| {
        format!(
            "latency stepped up by more than {limit}% at the patch on {}; see the alerts",
            some_of(&hosts)
        )
    }))
}
