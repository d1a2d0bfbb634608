//! Running every check of the gate.

use std::collections::BTreeSet;

use chrono::{TimeDelta, Utc};
use patchwatch_analysis::words::{count, some_of};
use patchwatch_analysis::{
    AllowedCost, CPU_BUSY, CheckName, Checklist, Decision, Gate, Impact, Limits, span_in_words,
};
use patchwatch_store::{HostRow, Labels, RolloutRow, Store};
use patchwatch_summary::{Metric, Purpose};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::question::Question;
use super::{coverage, hosts};
use crate::policy::{Allowance, Policy};
use crate::rollouts::exposure::Exposure;
use crate::rollouts::judgement::{Judgement, is_watched};
use crate::rollouts::lag::Lag;
use crate::steps;
use crate::{Result, follows};

/// A judgement that lacks the reports of more time than this passes nothing.
const OLDEST: TimeDelta = TimeDelta::minutes(10);

pub(super) struct Decided {
    pub(super) gate: Gate,
    pub(super) silent_hosts: Vec<String>,
    /// The limit for a host that no rule with labels selects.
    pub(super) general_pct: f64,
    /// The limit of each cohort's headline.
    pub(super) limits: Vec<CohortLimit>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct CohortLimit {
    #[schema(value_type = BTreeMap<String, String>)]
    pub cohort: Labels,
    /// What its headline figure may cost, in percent.
    pub max_change_pct: f64,
}

pub(super) async fn decide(
    store: &Store,
    rollout: &RolloutRow,
    judgement: &Judgement,
    question: &Question,
) -> Result<Decided> {
    let (exposure, policy, mut list) =
        (Exposure::load(store, rollout).await?, Policy::load(store).await?, Checklist::default());
    let allowed = policy
        .allowed(&rollout.id, exposure.concerned(), &question.by)
        .overridden(question.max_change_pct);
    let limits = Limits { cost: &allowed, max_silent_pct: question.max_silent_pct };
    list.check_latency(&judgement.impacts, &allowed);
    note_decisions(&mut list, rollout, &policy, question);
    check_retimed(&mut list, judgement);
    list.check_health(&judgement.health, limits);
    check_steps(&mut list, store, rollout, limits).await?;
    check_rollbacks(&mut list, &exposure, judgement);
    let silent = hosts::check(&mut list, &exposure, rollout, judgement, limits);
    check_freshness(&mut list, (rollout, &exposure, judgement), question, limits);
    check_follows(&mut list, store, &exposure, rollout).await?;
    if is_watched(rollout) && !exposure.reached.is_empty() {
        check_jobs(&mut list, store).await?;
    }
    coverage::check(&mut list, store, (rollout, &exposure, judgement), question).await?;
    let limit = |impact: &Impact| CohortLimit {
        cohort: impact.cohort.clone(),
        max_change_pct: allowed.limit_of(&impact.cohort, &impact.headline()),
    };
    Ok(Decided {
        gate: list.finish(),
        silent_hosts: silent,
        general_pct: allowed.general_pct(),
        limits: judgement.impacts.iter().map(limit).collect(),
    })
}

/// Every answer says what people have decided about the rollout.
fn note_decisions(
    list: &mut Checklist,
    rollout: &RolloutRow,
    policy: &Policy,
    question: &Question,
) {
    for accepted in policy.accepted_for(&rollout.id).map(Allowance::from) {
        let effect = question.max_change_pct.map_or(String::new(), |given| {
            format!(", but this question's own limit of {given}% overrides that")
        });
        list.untested(
            CheckName::Latency,
            format!("{} accepted a cost of up to {}{effect}", accepted.by, accepted.in_words()),
        );
    }
    if rollout.dismissed.is_some() {
        list.untested(
            CheckName::Coverage,
            "the rollout is dismissed, so it raises no alert".into(),
        );
    }
}

/// A cohort whose latency lost its baseline must not pass on its CPU alone.
fn check_retimed(list: &mut Checklist, judgement: &Judgement) {
    for (cohort, impact) in judgement.coverage.iter().zip(&judgement.impacts) {
        let is_latency = Metric::named(&impact.metric)
            .is_some_and(|metric| matches!(metric.purpose, Purpose::Latency(_)));
        if !cohort.retimed.is_empty() && !is_latency {
            list.add(CheckName::Latency, Decision::Unknown, format!(
"{}: the agent was upgraded with the patch on {}, and its server-side latency has no baseline; \
                 upgrade the other hosts' agents now, and patch a wave of them once they have one", impact.cohort_name(), some_of(&cohort.retimed)));
        }
    }
}

/// The watch for steps sees every host, also those outside a verdict's sample.
async fn check_steps(
    list: &mut Checklist,
    store: &Store,
    rollout: &RolloutRow,
    limits: Limits<'_>,
) -> Result<()> {
    let mut own = steps::alerting(store).await?;
    own.retain(|one| one.rollout.as_ref() == Some(&rollout.id) && !one.is_within(limits.cost));
    for (name, what) in [
        (CheckName::Cpu, "CPU stepped up"),
        (CheckName::Hosts, "latency stepped up by more than the allowed cost"),
    ] {
        let rows = own
            .iter()
            .map(|one| &one.row)
            .filter(|row| (row.step.metric == CPU_BUSY) == (name == CheckName::Cpu));
        let hosts = Vec::from_iter(rows.map(|row| &row.host).collect::<BTreeSet<_>>());
        if !hosts.is_empty() {
            list.add(
                name,
                Decision::Unknown,
                format!("{what} at the patch on {}; see the alerts", some_of(&hosts)),
            );
        }
    }
    Ok(())
}

/// The gate judges for itself, but relies on the watch for steps to see every host.
async fn check_jobs(list: &mut Checklist, store: &Store) -> Result<()> {
    for (job, since) in store.jobs_waiting_since().await? {
        let lag = Utc::now() - since;
        let behind = format!(
            "{} behind; the collector's log says why",
            span_in_words(lag.num_milliseconds())
        );
        match job.as_str() {
            "minutes" if lag > OLDEST => list.add(
                CheckName::Freshness,
                Decision::Unknown,
                format!("rollups and the watch for steps are {behind}"),
            ),
            "alerts" | "webhooks" | "verdicts" | "hours" if lag > OLDEST * 2 => {
                list.untested(CheckName::Freshness, format!("the {job} job is {behind}"))
            }
            _ => {}
        }
    }
    Ok(())
}

/// A Prometheus that is away or behind leaves the verdict on old data.
async fn check_follows(
    list: &mut Checklist,
    store: &Store,
    exposure: &Exposure,
    rollout: &RolloutRow,
) -> Result<()> {
    if exposure.simulated || !is_watched(rollout) {
        return Ok(());
    }
    let concerned: BTreeSet<_> = exposure.concerned().map(|host| host.id).collect();
    for follow in follows::all(store).await? {
        let may_reach = follow.caught_up_at.is_none() || follow.targets.is_empty();
        if !may_reach && !follow.targets.iter().any(|target| concerned.contains(&target.host_id)) {
            continue;
        }
        if let Some(problem) = &follow.problem {
            list.add(
                CheckName::Freshness,
                Decision::Unknown,
                format!("follow {}: {problem}", follow.name),
            );
        }
        if follow.errors.is_none() {
            let seen = if follow.query.is_some() {
                "no failure is"
            } else {
                "only failures with an error_type label are"
            };
            list.untested(
                CheckName::Failures,
                format!("follow {} has no counter of errors, so {seen} counted", follow.name),
            );
        }
        if follow.query.is_some() && follow.load_query.is_none() {
            list.untested(
                CheckName::Throughput,
                format!(
                    "follow {} has no load query, so its requests are not counted",
                    follow.name
                ),
            );
        }
    }
    Ok(())
}

fn check_rollbacks(list: &mut Checklist, exposure: &Exposure, judgement: &Judgement) {
    let is_back =
        |host: &&HostRow| exposure.reached.get(&host.id).is_some_and(|reach| reach.rolled_back);
    let names: Vec<_> = exposure.concerned().filter(is_back).map(|host| &host.name).collect();
    let (decision, reason) = match judgement.progress.rolled_back {
        _ if !names.is_empty() => (
            Decision::Unknown,
            format!(
                "{} rolled back ({}); patch them again, or retire them",
                count(names.len(), "host"),
                some_of(&names)
            ),
        ),
        imported if imported > 0 && exposure.reached.is_empty() => {
            (Decision::Unknown, format!("{} rolled back", count(imported, "imported host")))
        }
        _ => (Decision::Pass, "no host went back".into()),
    };
    list.add(CheckName::Rollbacks, decision, reason);
}

fn check_freshness(
    list: &mut Checklist,
    (rollout, exposure, judgement): (&RolloutRow, &Exposure, &Judgement),
    question: &Question,
    limits: Limits<'_>,
) {
    let mut hold = |reason: String| list.add(CheckName::Freshness, Decision::Unknown, reason);
    if !is_watched(rollout) && rollout.judged_revision == rollout.revision {
        return list.add(
            CheckName::Freshness,
            Decision::Pass,
            "the rollout is over, and its verdicts stand",
        );
    }
    if !question.is_examined || judgement.revision != rollout.revision {
        hold("some hosts have just changed, and are not yet in the verdict".into());
    }
    let lag = Lag::of(judgement, &exposure.hosts);
    if !lag.backlogged.is_empty() {
        hold(format!(
            "a backlog of reports from {} is not yet in the verdict",
            some_of(&lag.backlogged)
        ));
    }
    for cohort in &judgement.coverage {
        if limits.is_too_many(cohort.lossy.len(), cohort.patched) {
            hold(format!(
                "{} of {} dropped over a quarter of their reports since the patch ({}); see their warnings",
                cohort.lossy.len(),
                count(cohort.patched, "patched host"),
                some_of(&cohort.lossy)
            ));
        }
    }
    let lacking = format!(
        "the verdict lacks {} of the last {}",
        count(lag.reports as usize, "report"),
        span_in_words(lag.age.num_milliseconds())
    );
    match question.asked_at {
        _ if judgement.began_at.is_none() => hold("the rollout is still being judged".into()),
        asked if lag.reports == 0 || asked.is_some() && judgement.began_at >= asked => list.add(
            CheckName::Freshness,
            Decision::Pass,
            "every report acknowledged before the question is in the verdict",
        ),
        _ if lag.age > OLDEST => hold(lacking),
        Some(_) => list.untested(CheckName::Freshness, lacking),
        None => list.add(CheckName::Freshness, Decision::Pass, lacking),
    }
}
