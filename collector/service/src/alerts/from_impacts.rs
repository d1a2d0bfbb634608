//! What rollouts' verdicts mean for alerts.

use std::collections::BTreeMap;

use chrono::Utc;
use patchwatch_analysis::{Impact, Verdict, label};
use patchwatch_store::{RolloutRow, Store};

use super::finding::{AlertKind, Evidence, Finding, key};
use crate::Result;
use crate::patches::{Change, typical_changes};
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
    watched: Vec<(RolloutRow, Judgement)>,
) -> Result<BTreeMap<String, Evidence>> {
    let mut conclusions = BTreeMap::new();
    for (rollout, judgement) in watched {
        let mut patched_hosts = BTreeMap::from_iter(judgement.patched_hosts);
        for mut impact in judgement.impacts {
            // Routes and silences must see the hosts that the verdict's sample left out.
            if let Some(all) = patched_hosts.remove(&impact.cohort) {
                impact.patched_hosts = all;
            }
            let key = key(&impact.cohort, Some(&rollout.id));
            let evidence = match (impact.verdict, &impact.ended) {
                (_, Some(why)) => Evidence::Over(why.clone()),
                (Verdict::Regression, _) => {
                    let changes =
                        typical_changes(store, &rollout.id, impact.instance_type.as_deref())
                            .await?;
                    let mut finding = finding(&rollout, impact, changes);
                    if judgement.simulated {
                        finding.labels.insert(label::SIMULATED.into(), "true".into());
                    }
                    Evidence::Firing(finding.into())
                }
                (Verdict::Inconclusive | Verdict::InsufficientData, _) => Evidence::Undecided {
                    at_most_pct: impact.cost_interval_pct().map_or(f64::INFINITY, |[_, most]| most),
                },
                (verdict, _) => {
                    Evidence::Over(format!("With more data the verdict is: {verdict}."))
                }
            };
            conclusions.insert(key, evidence);
        }
    }
    Ok(conclusions)
}

fn finding(rollout: &RolloutRow, impact: Impact, fingerprint_changes: Vec<Change>) -> Finding {
    let cohort_name = impact.cohort_name();
    let mut finding = Finding {
        kind: AlertKind::Regression,
        cohort: impact.cohort,
        instance_type: impact.instance_type,
        rollout: Some(rollout.id.clone()),
        metric: impact.metric,
        stream: impact.stream,
        unit: impact.unit,
        before: impact.before,
        after: impact.after,
        change_pct: impact.change_pct.unwrap_or_default(),
        interval_pct: impact.interval_pct,
        since: rollout.started_at,
        fingerprint_changes,
        evidence: impact.evidence,
        ..Finding::default()
    };
    let interval =
        finding.interval_pct.map(|[low, high]| format!(", 95% interval {low:+.1} to {high:+.1}%"));
    finding.summary = format!(
        "Rollout {} is a regression on {cohort_name}: {}{}",
        rollout.name,
        finding.change_in_words(),
        interval.unwrap_or_default()
    );
    finding.with_hosts(impact.patched_hosts)
}
