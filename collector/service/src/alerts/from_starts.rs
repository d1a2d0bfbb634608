//! Started rollouts that need a person: a host did not come back, or they make no progress.

use std::collections::BTreeMap;

use chrono::Utc;
use patchwatch_analysis::{label, span_in_words};
use patchwatch_plan::Step;
use patchwatch_store::Labels;

use super::finding::{AlertKind, Evidence, Finding};
use super::lost_members::RETURN_WITHIN;
use crate::rollouts::steer::Started;
use crate::{Result, Service};

/// Adds to the `conclusions` of the verdicts, so that one harm is one alert.
pub(super) async fn conclude(
    service: &Service,
    starts: &[Started],
    conclusions: &mut BTreeMap<String, Evidence>,
) -> Result<()> {
    for started in starts {
        let simulated = started.simulated.then(|| (label::SIMULATED.into(), "true".into()));
        let about = Finding {
            rollout: Some(started.rollout.clone()),
            labels: simulated.into_iter().collect(),
            metric: "hosts".into(),
            since: started.unchanged_since,
            ..Finding::default()
        };
        let evidence = match trouble(started) {
            Some(summary) => {
                let finding = Finding { kind: AlertKind::Stuck, summary, ..about.clone() };
                Evidence::Firing(finding.with_hosts(started.waiting.clone()).into())
            }
            None => Evidence::Over("The rollout has moved on, or was paused or stopped.".into()),
        };
        conclusions.insert(format!("stuck {}", started.rollout), evidence);

        let patience = RETURN_WITHIN.min(service.settings.boot_time());
        for lease in started.leases.iter().filter(|lease| lease.is_lost) {
            let Some(host) = service.store.host(&lease.host).await? else { continue };
            let kind =
                host.instance_type.iter().map(|one| (label::INSTANCE_TYPE.into(), one.clone()));
            let finding = Finding {
                kind: AlertKind::Down,
                summary: format!(
                    "Rollout {} has stopped: {}",
                    started.rollout,
                    lease.state.trim_end_matches('.')
                ),
                cohort: Labels::from_iter(kind),
                instance_type: host.instance_type,
                ..about.clone()
            };
            let mut finding = finding.with_hosts(vec![host.name]);
            // After the collector's own outage, every host seems lost for a moment.
            if !lease.is_unchanged && Utc::now() - started.unchanged_since < patience {
                continue;
            }
            if let Some(Evidence::Firing(other)) = conclusions.get(&finding.key()) {
                finding.absorb(other);
                finding.also.retain(|kind| *kind != AlertKind::Down);
            }
            conclusions.insert(finding.key(), Evidence::Firing(finding.into()));
        }
    }
    Ok(())
}

/// A rollout that is stopped has its own alert, and one that is paused has its person.
fn trouble(started: &Started) -> Option<String> {
    let step = started.step();
    let still = span_in_words((Utc::now() - started.unchanged_since).num_milliseconds());
    let what = match step.decision {
        Step::Stop | Step::Done => return None,
        _ if started.paused.is_some() => return None,
        _ if step.is_late => "will miss its deadline".into(),
        _ if Utc::now() < started.stuck_at => return None,
        _ if started.may_go() => format!("has had hosts that may go for {still}, and none went"),
        _ => format!("has not moved for {still}"),
    };
    Some(format!("Rollout {} {what}. {}", started.rollout, step.reason.trim_end_matches('.')))
}
