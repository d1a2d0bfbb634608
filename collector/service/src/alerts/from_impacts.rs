//! What rollouts' verdicts mean for alerts.

use std::collections::BTreeMap;

use chrono::Utc;
use patchwatch_analysis::{CheckName, Checklist, Decision, Impact, Labels, Payer, Verdict, label};
use patchwatch_store::{RolloutRow, Store};

use super::finding::{AlertKind, Evidence, Finding, key};
use crate::Result;
use crate::patches::typical_changes;
use crate::policy::Allowed;
use crate::rollouts::{Judgement, WATCHED_FOR};

/// The rollouts that are still judged, but for those that are only history.
pub(super) async fn watched(store: &Store) -> Result<Vec<(RolloutRow, Judgement)>> {
    let mut watched = Vec::new();
    for mut rollout in store.rollouts_active_since(Utc::now() - WATCHED_FOR).await? {
        let judgement = Judgement::of(&rollout);
        rollout.judgement = None;
        watched.extend((!judgement.historical).then_some((rollout, judgement)));
    }
    Ok(watched)
}

pub(super) async fn conclusions(
    store: &Store,
    watched: &[(RolloutRow, Judgement)],
    allowed: &BTreeMap<&str, Allowed>,
) -> Result<BTreeMap<String, Evidence>> {
    let mut conclusions = BTreeMap::new();
    for (rollout, judgement) in watched {
        for impact in &judgement.impacts {
            let key = key(&impact.cohort, Some(&rollout.id));
            let (judged, allowed) = ((rollout, judgement), allowed.get(rollout.id.as_str()));
            let held = allowed.and_then(|allowed| against_stored_limit(impact, allowed));
            let evidence = match (impact.verdict, &impact.ended) {
                (_, Some(why)) => Evidence::Over(why.clone()),
                _ if held == Some(Decision::Pass) => {
                    Evidence::Over("Its cost is within what is allowed or was accepted.".into())
                }
                (Verdict::Regression, _) if held == Some(Decision::Unknown) => {
                    Evidence::Undecided { at_most_pct: f64::INFINITY, latest: None }
                }
                (Verdict::Regression, _) => {
                    Evidence::Firing(finding(store, judged, impact, "is").await?)
                }
                _ => without_regression(store, judged, impact, allowed).await?,
            };
            conclusions.insert(key, evidence);
        }
    }
    Ok(conclusions)
}

/// A headline that is no regression does not speak for the cohort's other latencies. One that
/// fails the gate alerts, and its alert stands while it leans over the limit.
async fn without_regression(
    store: &Store,
    judged: (&RolloutRow, &Judgement),
    impact: &Impact,
    allowed: Option<&Allowed>,
) -> Result<Evidence> {
    let over = allowed.and_then(|allowed| impact.latency_over_limit(allowed));
    if let Some((Decision::Fail, line)) = &over {
        return Ok(Evidence::Firing(finding(store, judged, line, "is").await?));
    }
    let at_most = |line: &Impact| line.cost_interval_pct().map_or(f64::INFINITY, |[_, most]| most);
    let unsure =
        over.iter().map(|(_, line)| line).chain(impact.verdict.is_open().then_some(impact));
    let Some(line) = unsure.max_by(|a, b| at_most(a).total_cmp(&at_most(b))) else {
        return Ok(Evidence::Over(format!("With more data the verdict is: {}.", impact.verdict)));
    };
    let latest = match line.interval_pct {
        Some(_) => Some(finding(store, judged, line, "may still be").await?),
        None => None,
    };
    Ok(Evidence::Undecided { at_most_pct: at_most(line), latest })
}

/// `None` where nobody has set a limit, so that any regression alerts.
///
/// An alert fires once the gate fails on latency, and stands until every estimate is back under its
/// limit. The gap between the two keeps a cost near the limit from paging again and again.
fn against_stored_limit(impact: &Impact, allowed: &Allowed) -> Option<Decision> {
    if !allowed.is_stored(Payer::Cohort(&impact.cohort, impact.role.as_deref())) {
        return None;
    }
    let mut list = Checklist::default();
    list.check_latency(std::slice::from_ref(impact), allowed);
    Some(match list.decision_of(CheckName::Latency) {
        Decision::Unknown if impact.is_estimated_within(allowed) => Decision::Pass,
        decision => decision,
    })
}

/// What every finding about one cohort of a rollout says.
pub(super) async fn about(
    store: &Store,
    (rollout, judgement): (&RolloutRow, &Judgement),
    cohort: &Labels,
    instance_type: Option<String>,
) -> Result<Finding> {
    Ok(Finding {
        cohort: cohort.clone(),
        labels: judgement
            .simulated
            .then(|| (label::SIMULATED.into(), "true".into()))
            .into_iter()
            .collect(),
        fingerprint_changes: typical_changes(store, &rollout.id, instance_type.as_deref()).await?,
        instance_type,
        rollout: Some(rollout.id.clone()),
        since: rollout.started_at,
        ..Finding::default()
    })
}

async fn finding(
    store: &Store,
    judged: (&RolloutRow, &Judgement),
    impact: &Impact,
    verb: &str,
) -> Result<Box<Finding>> {
    let (rollout, judgement) = judged;
    let mut finding = Finding {
        kind: AlertKind::Regression,
        metric: impact.metric.clone(),
        stream: impact.stream.clone(),
        unit: impact.unit.clone(),
        before: impact.before,
        after: impact.after,
        change_pct: impact.change_pct.unwrap_or_default(),
        interval_pct: impact.interval_pct,
        evidence: impact.evidence.clone(),
        ..about(store, judged, &impact.cohort, impact.instance_type.clone()).await?
    };
    let interval =
        finding.interval_pct.map(|[low, high]| format!(", 95% interval {low:+.1} to {high:+.1}%"));
    finding.summary = format!(
        "Rollout {} {verb} a regression on {}: {}{}",
        rollout.name,
        patchwatch_analysis::words::in_role(impact.cohort_name(), impact.role.as_deref()),
        finding.change_in_words(),
        interval.unwrap_or_default()
    );
    // Routes and silences must see the hosts that the verdict's sample left out.
    let all = judgement.patched_hosts.iter().find(|(cohort, _)| *cohort == impact.cohort);
    Ok(finding.with_hosts(all.map_or(&impact.patched_hosts, |(_, hosts)| hosts).clone()).into())
}
