//! What failures and restarts mean for alerts.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_analysis::{Decision, FAILURES, Symptom, cohort_name, label, median};
use patchwatch_store::{RolloutRow, Store};

use super::finding::{AlertKind, Evidence, Finding, key};
use super::from_impacts::about;
use crate::Result;
use crate::rollouts::Judgement;

/// Puts what the gate fails on in place of the lesser `conclusions`. Returns the keys of the cohorts
/// that still show symptoms, whose alerts stand until those have gone.
pub(super) async fn add(
    store: &Store,
    watched: &[(RolloutRow, Judgement)],
    conclusions: &mut BTreeMap<String, Evidence>,
) -> Result<BTreeSet<String>> {
    let mut suspects = BTreeSet::new();
    for (rollout, judgement) in watched {
        for health in &judgement.health {
            let key = key(&health.cohort, Some(&rollout.id));
            let found = [
                (AlertKind::Failures, health.failing(), &health.failures, (FAILURES, Some("%"))),
                (AlertKind::CrashLoop, health.restarting(), &health.restarts, ("restarts", None)),
            ];
            for (kind, finding, symptoms, (metric, unit)) in found {
                suspects.extend(finding.as_ref().map(|_| key.clone()));
                let Some((Decision::Fail, words)) = finding else { continue };
                let hosts: Vec<_> = symptoms.hosts.iter().filter(|one| one.lasting).collect();
                let typical = |of: fn(&Symptom) -> f64| median(hosts.iter().map(|one| of(one)));
                let (before, after) = (typical(|one| one.before), typical(|one| one.after));
                // Under one restart, or one failure in 10,000 requests, is no base for a percentage.
                let least = if kind == AlertKind::CrashLoop { 1.0 } else { 0.01 };
                let instance_type = health.cohort.get(label::INSTANCE_TYPE).cloned();
                let mut finding = Finding {
                    kind,
                    summary: format!(
                        "Rollout {} on {}: {words}",
                        rollout.name,
                        cohort_name(&health.cohort)
                    ),
                    metric: metric.into(),
                    stream: hosts.first().and_then(|worst| worst.stream.clone()),
                    unit: unit.map(Into::into),
                    before,
                    after,
                    change_pct: before.zip(after).map_or(0.0, |(before, after)| {
                        100.0 * (after - before) / before.max(least)
                    }),
                    ..about(store, (rollout, judgement), &health.cohort, instance_type).await?
                }
                .with_hosts(hosts.iter().map(|one| one.host.clone()).collect());
                if let Some(Evidence::Firing(lesser)) = conclusions.get(&key) {
                    finding.absorb(lesser);
                }
                conclusions.insert(key.clone(), Evidence::Firing(finding.into()));
            }
        }
    }
    Ok(suspects)
}
