//! Keeping one alert for each cohort and cause, and announcing each turn that it takes.

use std::collections::BTreeMap;

use chrono::Utc;
use patchwatch_store::{AlertRow, AlertTransaction, FollowedTarget, RolloutRow, SilenceRow, Time};
use serde::Deserialize;

use super::announce::Announcer;
use super::finding::{AlertKind, Evidence, Finding};
use super::gauges::FindingGauges;
use super::scoped::ScopedFinding;
use super::{from_impacts, from_starts, from_steps, lost_members};
use crate::Result;
use crate::follows::{self, Follow};
use crate::policy::Policy;
use crate::rollouts::Judgement;
use crate::rollouts::steer::Started;
use crate::service::{Backlog, Service};

/// Brings the alerts in line with the steps and verdicts, and the receivers with the alerts.
pub(crate) async fn reconcile(service: &Service) -> Result<Backlog> {
    let store = &service.store;
    let Some(mut transaction) = store.begin_alerts().await? else { return Ok(Backlog::Empty) };
    let (now, watched) = (Utc::now(), from_impacts::watched(store).await?);
    let gauges = FindingGauges::new()?;
    watched.iter().for_each(|(rollout, judgement)| gauges.note_rollout(rollout, judgement));
    let policy = Policy::load(store).await?;
    let hosts = policy.hosts(store).await?;
    let allowed = watched
        .iter()
        .map(|(rollout, _)| (rollout.id.as_str(), policy.allowed(&rollout.id, &hosts, &[])))
        .collect();
    let (mut conclusions, suspects) = from_impacts::conclusions(store, &watched, &allowed).await?;
    for finding in from_steps::findings(store, &allowed).await? {
        if let Some(Evidence::Firing(verdict)) = conclusions.get_mut(&finding.key()) {
            verdict.take_in(&finding);
        } else {
            conclusions.insert(finding.key(), Evidence::Firing(finding.into()));
        }
    }
    let starts = store.starts().await?;
    let starts = Vec::from_iter(starts.iter().filter_map(Started::stored));
    starts.iter().for_each(|started| gauges.note_start(started));
    from_starts::conclude(service, &starts, &mut conclusions).await?;
    let told = conclusions.values().filter_map(|evidence| match evidence {
        Evidence::Firing(finding) if finding.kind == AlertKind::Down => Some(&finding.hosts),
        _ => None,
    });
    let (lost, mut alerts) = (
        lost_members::findings(service, &told.flatten().collect()).await?,
        transaction.firing().await?,
    );
    for (mut finding, has_lasted) in lost {
        let key = finding.key();
        if has_lasted || alerts.iter().any(|alert| alert.key == key) {
            if let Some(Evidence::Firing(step)) = conclusions.get(&key) {
                finding.absorb(step);
            }
            conclusions.insert(key, Evidence::Firing(finding.into()));
        }
    }

    let dismissal = |finding: &Finding| {
        let (rollout, _) =
            watched.iter().find(|(rollout, _)| finding.rollout.as_ref() == Some(&rollout.id))?;
        Some(format!("Its rollout was dismissed: {}", rollout.dismissed.as_ref()?))
    };
    let mut firing = Vec::new();
    adopt_causes(&mut alerts, &conclusions)?;
    for alert in alerts {
        let stored = Finding::deserialize(&alert.finding)?;
        if let Some(why) = dismissal(&stored) {
            resolve(&mut transaction, alert, Some(Evidence::Over(why)), now).await?;
            continue;
        }
        let lingers = stored.kind.is_health() && suspects.contains(&alert.key);
        let scoped = match conclusions.remove(&alert.key) {
            Some(Evidence::Firing(finding)) if finding.kind.is_health() || !lingers => {
                ScopedFinding::of(store, *finding).await?
            }
            _ if lingers => ScopedFinding::reopen(store, stored).await?,
            Some(Evidence::Undecided { at_most_pct, latest }) if stored.may_stand(at_most_pct) => {
                // The alert speaks of the metric that the verdict does.
                match latest
                    .filter(|new| (&new.metric, &new.stream) != (&stored.metric, &stored.stream))
                {
                    Some(latest) => ScopedFinding::of(store, *latest).await?,
                    None => ScopedFinding::reopen(store, stored).await?,
                }
            }
            _ if stored.kind.is_health() => {
                let why = "Its hosts have recovered, rolled back or retired, or its rollout is no longer watched.";
                resolve(&mut transaction, alert, Some(Evidence::Over(why.into())), now).await?;
                continue;
            }
            other => {
                resolve(&mut transaction, alert, other, now).await?;
                continue;
            }
        };
        firing.push((alert, scoped));
    }
    let follows = if conclusions.is_empty() { Vec::new() } else { follows::all(store).await? };
    for (key, evidence) in conclusions {
        if let Evidence::Firing(finding) = evidence
            && dismissal(&finding).is_none()
            && !is_of_partial_history(&finding, &follows, &watched)
        {
            let scoped = ScopedFinding::of(store, *finding).await?;
            let alert =
                transaction.open(&key, &serde_json::to_value(&scoped.finding)?, now).await?;
            tracing::info!("alert {} fires: {}", alert.id, scoped.finding.summary);
            firing.push((alert, scoped));
        }
    }

    let webhooks = store.webhooks(None, i64::MAX).await?;
    let silences = store.silences(None, i64::MAX).await?;
    let announcer = Announcer::new(service, &mut transaction, &webhooks, now).await?;
    for alert in transaction.unclosed().await? {
        announcer.resolved(&mut transaction, &alert).await?;
    }
    for (mut alert, scoped) in firing {
        update(&mut transaction, &mut alert, &scoped, &silences, now).await?;
        announcer.firing(&mut transaction, &alert, &scoped).await?;
        gauges.note_firing(&scoped);
    }
    transaction.commit().await?;
    gauges.note_outbox(&webhooks, store.pending_deliveries().await?);
    gauges.publish(&service.telemetry);
    Ok(Backlog::Empty)
}

/// While a follow takes its history, a cost that has long ended looks current, and must page nobody.
fn is_of_partial_history(
    finding: &Finding,
    follows: &[Follow],
    watched: &[(RolloutRow, Judgement)],
) -> bool {
    let own = watched.iter().find(|(rollout, _)| finding.rollout.as_ref() == Some(&rollout.id));
    let judged_at = own.map_or(Some(Utc::now()), |(_, judgement)| judgement.began_at);
    follows.iter().any(|follow| {
        // An agent's findings stand on its own data.
        let is_own = |target: &FollowedTarget| {
            finding.hosts.contains(&target.name)
                && target.agent_since.is_none_or(|since| finding.since < since)
        };
        follow.caught_up_at.is_none_or(|time| judged_at < Some(time))
            && follow.targets.iter().any(is_own)
    })
}

/// A step that fired with no cause keeps its alert when a date is marked for it later.
fn adopt_causes(alerts: &mut [AlertRow], conclusions: &BTreeMap<String, Evidence>) -> Result<()> {
    for at in 0..alerts.len() {
        if conclusions.contains_key(&alerts[at].key) {
            continue;
        }
        let old = Finding::deserialize(&alerts[at].finding)?;
        let heir = conclusions.iter().find(|(key, evidence)| {
            matches!(evidence, Evidence::Firing(new) if new.explains(&old))
                && alerts.iter().all(|alert| alert.key != **key)
        });
        if let Some((key, _)) = heir {
            alerts[at].key = key.clone();
        }
    }
    Ok(())
}

async fn update(
    transaction: &mut AlertTransaction,
    alert: &mut AlertRow,
    scoped: &ScopedFinding,
    silences: &[SilenceRow],
    now: Time,
) -> Result<()> {
    let covering = silences.iter().filter(|silence| scoped.all_hosts_have(&silence.selector));
    let silenced_until = covering.map(|silence| silence.ends_at).max();
    if Finding::deserialize(&alert.finding)? != scoped.finding {
        (alert.finding, alert.updated_at) = (serde_json::to_value(&scoped.finding)?, now);
    } else if alert.silenced_until == silenced_until {
        return Ok(());
    }
    alert.silenced_until = silenced_until;
    Ok(transaction.save(alert).await?)
}

async fn resolve(
    transaction: &mut AlertTransaction,
    mut alert: AlertRow,
    evidence: Option<Evidence>,
    now: Time,
) -> Result<()> {
    let why = match evidence {
        Some(Evidence::Over(why)) => why,
        _ => {
            "The level is back where it was or within the allowed cost, or its hosts or rollout are no longer watched.".into()
        }
    };
    tracing::info!("alert {} is resolved: {why}", alert.id);
    (alert.updated_at, alert.silenced_until) = (now, None);
    (alert.resolved_at, alert.resolution) = (Some(now), Some(why));
    Ok(transaction.save(&alert).await?)
}
