//! Gathering the findings of every check of the gate.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{TimeDelta, Utc};
use patchwatch_analysis::Decision::{Pass, Unknown};
use patchwatch_analysis::{CPU_BUSY, CheckName, Fact, Finding, Gate};
use patchwatch_store::{HostRow, Store};

use super::question::Question;
use super::{coverage, hosts};
use crate::fleet::has_stopped;
use crate::journal::EntryKind;
use crate::policy::{Allowance, Policy};
use crate::rollouts::judge::Judged;
use crate::rollouts::judgement::is_watched;
use crate::rollouts::waivers;
use crate::{Result, follows, steps};

/// The gate cannot pass on a judgement that is missing more than this much of the latest data.
const OLDEST: TimeDelta = TimeDelta::minutes(10);
const FINE: Fact = Fact::Fine { patched: 0, controls: 0 };

pub(super) async fn decide(store: &Store, judged: &Judged, question: &Question) -> Result<Gate> {
    let (impacts, mut findings) = (&judged.judgement.impacts, Vec::new());
    for impact in impacts {
        findings.extend(impact.gate_findings(&*judged.allowed));
    }
    if impacts.is_empty() {
        findings.push(Finding::new(CheckName::Latency, Unknown, Fact::TooLittleData));
    }
    findings.extend(decisions(store, judged, question).await?);
    findings.extend(steps(store, judged).await?);
    findings.push(rollbacks(judged));
    findings.extend(hosts::check(judged));
    findings.push(freshness(judged, question));
    if is_watched(&judged.row) && !judged.exposure.simulated {
        findings.extend(follows(store, judged).await?);
        findings.extend(unread_timings(store, judged).await?);
    }
    if is_watched(&judged.row) && !judged.exposure.reached.is_empty() {
        findings.extend(jobs(store).await?);
    }
    findings.extend(coverage::check(store, judged, question).await?);
    let rollout = (&*judged.row.id, &judged.exposure.hosts[..]);
    waivers::apply(&store.waivers().await?, rollout, &mut findings);
    // These checks ran for every cohort. A check with no finding had no data, and is reported as not measured.
    let mut unseen =
        Vec::from_iter(CheckName::OF_MEASURES.into_iter().chain(CheckName::OF_SIGNALS));
    unseen.retain(|check| findings.iter().all(|finding| finding.check != *check));
    findings.extend(unseen.iter().map(|check| Finding::new(*check, Pass, Fact::NotMeasured)));
    unseen.retain(|check| CheckName::OF_SIGNALS.contains(check));
    let of_coverage = |checks| Finding::new(CheckName::Coverage, Pass, Fact::Unseen { checks });
    for impact in impacts {
        let mut own = Vec::from(CheckName::OF_SIGNALS);
        own.retain(|check| {
            !unseen.contains(check) && impact.findings.iter().all(|one| one.check != *check)
        });
        findings.extend((!own.is_empty()).then(|| of_coverage(own).in_cohort(&impact.cohort)));
    }
    findings.extend((!unseen.is_empty()).then(|| of_coverage(unseen)));
    Ok(Gate::of(findings))
}

/// Every answer says what people have decided about the rollout.
async fn decisions(store: &Store, judged: &Judged, question: &Question) -> Result<Vec<Finding>> {
    let (row, mut findings) = (&judged.row, Vec::new());
    for accepted in Policy::load(store).await?.accepted_for(&row.id).map(Allowance::from) {
        let (cost, overridden_pct) = (accepted.in_words(), question.terms.max_change_pct);
        let fact = Fact::Accepted { by: accepted.by, cost, overridden_pct };
        findings.push(Finding::new(CheckName::Latency, Pass, fact));
    }
    if row.dismissed.is_some() {
        findings.push(Finding::new(CheckName::Coverage, Pass, Fact::Dismissed));
    }
    let mut removed = store.journal(&row.id, 0).await?;
    removed.retain(|entry| entry.kind == <&str>::from(EntryKind::Removed));
    removed.sort_by(|a, b| a.actor.cmp(&b.actor));
    for entries in removed.chunk_by(|a, b| a.actor == b.actor) {
        let by = entries[0].actor.clone().unwrap_or_default();
        let what =
            entries.iter().map(|entry| entry.text.trim_end_matches('.').to_owned()).collect();
        findings.push(Finding::new(CheckName::Hosts, Pass, Fact::Removed { by, what }));
    }
    Ok(findings)
}

/// The watch for steps sees a large change within minutes, before a host has enough blocks.
async fn steps(store: &Store, judged: &Judged) -> Result<Vec<Finding>> {
    let mut own = steps::alerting(store).await?;
    let outside = BTreeSet::from_iter(judged.exposure.outside.iter().map(|host| &host.name));
    own.retain(|one| {
        one.rollout.as_ref() == Some(&judged.row.id)
            && !outside.contains(&one.row.host)
            && !one.is_within(&*judged.allowed)
    });
    let found = |check: CheckName| {
        let of_check =
            own.iter().filter(|one| (one.row.step.metric == CPU_BUSY) == (check == CheckName::Cpu));
        let hosts = BTreeSet::from_iter(of_check.map(|one| &one.row.host));
        (!hosts.is_empty()).then(|| Finding::new(check, Unknown, Fact::Stepped).on_hosts(hosts))
    };
    Ok([CheckName::Cpu, CheckName::Hosts].into_iter().filter_map(found).collect())
}

/// The gate judges for itself, but relies on the watch for steps.
async fn jobs(store: &Store) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    for (job, since) in store.jobs_waiting_since().await? {
        let lag = Utc::now() - since;
        let decision = match job.as_str() {
            "minutes" if lag > OLDEST => Unknown,
            "alerts" | "webhooks" | "verdicts" | "hours" if lag > OLDEST * 2 => Pass,
            _ => continue,
        };
        let fact = Fact::JobBehind { job, millis: lag.num_milliseconds() };
        findings.push(Finding::new(CheckName::Freshness, decision, fact));
    }
    Ok(findings)
}

/// A Prometheus that is away or behind leaves the verdict on old data.
async fn follows(store: &Store, judged: &Judged) -> Result<Vec<Finding>> {
    let concerned = BTreeSet::from_iter(judged.exposure.concerned().map(|host| host.id));
    let mut findings = Vec::new();
    for follow in follows::all(store).await? {
        let may_reach = follow.caught_up_at.is_none() || follow.targets.is_empty();
        if !may_reach && !follow.targets.iter().any(|target| concerned.contains(&target.host_id)) {
            continue;
        }
        if let Some(problem) = follow.problem {
            let fact = Fact::FollowProblem { follow: follow.name.clone(), problem };
            findings.push(Finding::new(CheckName::Freshness, Unknown, fact));
        }
        let lacks =
            Fact::FollowLacks { follow: follow.name, reads_error_labels: follow.query.is_none() };
        if follow.errors.is_none() {
            findings.push(Finding::new(CheckName::Failures, Pass, lacks.clone()));
        }
        if follow.query.is_some() && follow.load_query.is_none() {
            findings.push(Finding::new(CheckName::Throughput, Pass, lacks));
        }
    }
    Ok(findings)
}

/// A verdict that lacks some of the timings could miss harm.
async fn unread_timings(store: &Store, Judged { exposure, .. }: &Judged) -> Result<Vec<Finding>> {
    let losing = BTreeMap::from_iter(store.hosts_losing_timings().await?);
    if losing.is_empty() {
        return Ok(Vec::new());
    }
    let concerned = BTreeSet::from_iter(exposure.concerned().map(|host| &host.name));
    let mut causes = BTreeMap::<_, Vec<_>>::new();
    for host in
        exposure.hosts.iter().chain(&exposure.outside).filter(|host| !has_stopped(host, Utc::now()))
    {
        let matters = host.observes.iter().chain([&host.name]).any(|name| concerned.contains(name));
        if let Some(why) = losing.get(&host.id).filter(|_| matters) {
            causes.entry((why.reason.clone(), why.remedy.clone())).or_default().push(&host.name);
        }
    }
    let finding = |((reason, remedy), hosts): (_, Vec<&String>)| {
        Finding::new(CheckName::Freshness, Unknown, Fact::UnreadTimings { reason, remedy })
            .on_hosts(hosts)
    };
    Ok(causes.into_iter().map(finding).collect())
}

fn rollbacks(Judged { exposure, judgement, .. }: &Judged) -> Finding {
    let is_back =
        |host: &&HostRow| exposure.reached.get(&host.id).is_some_and(|reach| reach.rolled_back);
    let names = Vec::from_iter(exposure.concerned().filter(is_back).map(|host| &host.name));
    let count =
        if exposure.reached.is_empty() { judgement.progress.rolled_back } else { names.len() };
    match count {
        0 => Finding::new(CheckName::Rollbacks, Pass, FINE),
        _ => {
            Finding::new(CheckName::Rollbacks, Unknown, Fact::RolledBack { count }).on_hosts(names)
        }
    }
}

fn freshness(Judged { row, .. }: &Judged, question: &Question) -> Finding {
    let age = Utc::now() - row.judged_at.unwrap_or_default();
    let (decision, fact) = if question.is_behind || row.judged_revision != row.revision {
        (Unknown, Fact::Unexamined)
    } else if !is_watched(row) {
        (Pass, Fact::Over)
    } else if age > OLDEST {
        (Unknown, Fact::Lacking { millis: age.num_milliseconds() })
    } else {
        (Pass, FINE)
    };
    Finding::new(CheckName::Freshness, decision, fact)
}
