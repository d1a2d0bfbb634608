//! What rollouts' verdicts mean for alerts.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_analysis::{
    self as analysis, CheckName, Decision, FAILURES, Fact, Impact, Payer, Verdict, label, median,
};
use patchwatch_store::{HostFilter, RolloutRow, Store};

use super::finding::{AlertKind, Evidence, Finding, key};
use crate::Result;
use crate::patches::typical_changes;
use crate::policy::Allowed;
use crate::rollouts::{Judgement, waivers};

/// The rollouts that are still judged, but for those that are only history.
pub(super) async fn watched(store: &Store) -> Result<Vec<(RolloutRow, Judgement)>> {
    let mut watched = Vec::new();
    for mut rollout in store.watched_rollouts().await? {
        let judgement = Judgement::of(&rollout);
        rollout.judgement = None;
        watched.extend((!judgement.historical).then_some((rollout, judgement)));
    }
    Ok(watched)
}

/// What each cohort calls for, by key. Also returns the keys of those whose failures or restarts still
/// hold the gate, so that their alerts stand until those have gone.
pub(super) async fn conclusions(
    store: &Store,
    watched: &[(RolloutRow, Judgement)],
    allowed: &BTreeMap<&str, Allowed>,
) -> Result<(BTreeMap<String, Evidence>, BTreeSet<String>)> {
    let (mut conclusions, mut suspects) = (BTreeMap::new(), BTreeSet::new());
    let waivers = store.waivers().await?;
    let hosts =
        if waivers.is_empty() { Vec::new() } else { store.hosts(&HostFilter::default()).await? };
    for (rollout, judgement) in watched {
        let allowed = &allowed[rollout.id.as_str()];
        for impact in &judgement.impacts {
            let (key, mut found) =
                (key(&impact.cohort, Some(&rollout.id)), impact.gate_findings(allowed));
            waivers::apply(&waivers, (&rollout.id, &hosts), &mut found);
            let mut cohort =
                Cohort { name: &rollout.name, impact, about: about(rollout, judgement, impact) };
            let is_back = judgement
                .cohort_progress
                .iter()
                .any(|(labels, hosts)| *labels == impact.cohort && hosts.patched == 0);
            let (grave, costs): (Vec<_>, Vec<_>) =
                found.iter().partition(|one| kind_of(one) != AlertKind::Regression);
            if found.iter().any(|one| one.decision != Decision::Pass)
                || impact.verdict == Verdict::Regression
            {
                let kind = impact.instance_type.as_deref();
                cohort.about.fingerprint_changes =
                    typical_changes(store, &rollout.id, kind).await?;
            }
            let mut evidence = cohort.of_cost(&costs, allowed, is_back);
            // A database that stays down pages, also where too few do to fail the gate.
            let is_down = |one: &analysis::Finding| kind_of(one) == AlertKind::Down;
            let is_harm = |one: &&analysis::Finding| one.decision != Decision::Pass || is_down(one);
            let mut grave =
                Vec::from_iter(grave.into_iter().filter(|one| is_harm(one) && !is_back));
            if !grave.is_empty() {
                suspects.insert(key.clone());
            }
            grave.retain(|one| one.decision == Decision::Fail || is_down(one));
            grave.sort_by_key(|one| kind_of(one) as u8);
            grave.dedup_by_key(|one| kind_of(one));
            for one in grave {
                let mut finding = cohort.of_finding(one);
                if let Evidence::Firing(lesser) = &evidence {
                    finding.absorb(lesser);
                }
                evidence = Evidence::Firing(finding);
            }
            conclusions.insert(key, evidence);
        }
    }
    Ok((conclusions, suspects))
}

fn kind_of(finding: &analysis::Finding) -> AlertKind {
    match finding.check {
        CheckName::Failures => AlertKind::Failures,
        CheckName::Restarts => AlertKind::CrashLoop,
        _ if matches!(finding.fact, Fact::Down { .. }) => AlertKind::Down,
        _ => AlertKind::Regression,
    }
}

/// One cohort of a rollout, with what every alert about it says.
struct Cohort<'a> {
    name: &'a str,
    impact: &'a Impact,
    about: Finding,
}

fn about(rollout: &RolloutRow, judgement: &Judgement, impact: &Impact) -> Finding {
    let simulated = judgement.simulated.then(|| (label::SIMULATED.into(), "true".into()));
    let finding = Finding {
        kind: AlertKind::Regression,
        cohort: impact.cohort.clone(),
        labels: simulated.into_iter().collect(),
        instance_type: impact.instance_type.clone(),
        rollout: Some(rollout.id.clone()),
        since: rollout.started_at,
        evidence: impact.evidence.clone(),
        ..Finding::default()
    };
    finding.with_hosts(impact.patched_hosts.clone())
}

impl Cohort<'_> {
    /// A slice that fails the gate alerts. Where nobody has set a limit, so does any regression.
    ///
    /// An alert stands until every estimate is back under its limit. The gap between the two keeps a
    /// cost near the limit from paging again and again.
    fn of_cost(&self, found: &[&analysis::Finding], allowed: &Allowed, is_back: bool) -> Evidence {
        let impact = self.impact;
        let is_cost = |one: &&analysis::Finding| {
            matches!(one.check, CheckName::Latency | CheckName::Hosts | CheckName::Replication)
        };
        let is_over = |one: &&analysis::Finding| {
            one.decision != Decision::Pass
                && one.moved().is_some_and(|moved| moved.cost_pct() > moved.limit_pct)
        };
        let worst = found.iter().copied().filter(is_cost).find(is_over);
        let has_limit = allowed.is_stored(Payer::Cohort(&impact.cohort, impact.role.as_deref()));
        match (worst, &impact.ended) {
            (_, Some(why)) if is_back || worst.is_none() => Evidence::Over(why.clone()),
            (Some(worst), _) if worst.decision == Decision::Fail => {
                Evidence::Firing(self.of_finding(worst))
            }
            _ if impact.verdict == Verdict::Regression && !has_limit => {
                Evidence::Firing(self.of_verdict("is"))
            }
            (Some(_), _) => Evidence::Undecided { at_most_pct: f64::INFINITY, latest: None },
            _ if has_limit && impact.change_pct.is_some() => {
                Evidence::Over("Its cost is within what is allowed or was accepted.".into())
            }
            _ if impact.verdict.is_open() => Evidence::Undecided {
                at_most_pct: impact.cost_interval_pct().map_or(f64::INFINITY, |[_, most]| most),
                latest: impact.interval_pct.map(|_| self.of_verdict("may still be")),
            },
            _ => Evidence::Over(format!("With more data the verdict is: {}.", impact.verdict)),
        }
    }

    fn of_verdict(&self, verb: &str) -> Box<Finding> {
        let impact = self.impact;
        let mut finding = Finding {
            metric: impact.metric.clone(),
            stream: impact.stream.clone(),
            unit: impact.unit.clone(),
            before: impact.before,
            after: impact.after,
            change_pct: impact.change_pct.unwrap_or_default(),
            interval_pct: impact.interval_pct,
            ..self.about.clone()
        };
        let interval = impact
            .interval_pct
            .map(|[low, high]| format!(" (95% interval {low:+.1} to {high:+.1}%)"));
        finding.summary = format!(
            "Rollout {} {verb} a regression on {}: {}{}",
            self.name,
            analysis::words::in_role(impact.cohort_name(), impact.role.as_deref()),
            analysis::words::capitalised(finding.change_in_words()),
            interval.unwrap_or_default()
        );
        finding.into()
    }

    fn of_finding(&self, found: &analysis::Finding) -> Box<Finding> {
        let (subject, sentence) = (found.subject().unwrap_or_default(), found.sentence());
        let verb =
            if kind_of(found) == AlertKind::Regression { "is a regression" } else { "does harm" };
        let mut finding = Finding {
            kind: kind_of(found),
            summary: format!(
                "Rollout {} {verb} on {subject}: {}",
                self.name,
                sentence.trim_end_matches('.')
            ),
            ..self.about.clone()
        };
        match &found.fact {
            Fact::Moved(moved) => {
                let is_failures = finding.kind == AlertKind::Failures;
                finding.metric = if is_failures { FAILURES.into() } else { moved.metric.clone() };
                (finding.stream, finding.unit) = (moved.stream.clone(), moved.unit.clone());
                (finding.before, finding.after) = (Some(moved.before), Some(moved.after));
                finding.change_pct = moved.change_pct;
                finding.interval_pct = Some(moved.interval_pct).filter(|_| !is_failures);
                if !is_failures {
                    finding
                        .evidence
                        .insert(0, analysis::words::capitalised(finding.change_in_words()) + ".");
                }
            }
            Fact::Events { counts, .. } => {
                let typical = median(counts.iter().map(|count| *count as f64));
                (finding.metric, finding.before, finding.after) =
                    (found.check.to_string(), Some(0.0), typical);
                finding.change_pct = 100.0 * typical.unwrap_or_default();
            }
            _ => finding.metric = found.check.to_string(),
        }
        if !found.hosts.is_empty() {
            finding = finding.with_hosts(found.hosts.clone());
        }
        finding.into()
    }
}
