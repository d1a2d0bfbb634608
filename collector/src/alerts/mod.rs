//! Keeping one alert for each cohort and cause, and announcing each turn that it takes.

mod announce;
mod case;
mod finding;
mod from_impacts;
mod from_steps;
mod gauges;
mod route;

use std::collections::BTreeMap;

use chrono::Utc;
use patchwatch_store::{AlertDesk, AlertRow, SilenceRow, Time};
use serde::Deserialize;

use self::announce::Announcer;
use self::case::Case;
pub(crate) use self::finding::{Alert, AlertState, Event, Finding, Kind, Message};
use self::gauges::Gauges;
pub(crate) use self::route::{Route, check_selector};
use crate::context::Context;
use crate::jobs::Round;

/// What the evidence says of one cohort and cause.
enum Standing {
    Firing(Box<Finding>),
    /// Not proven now. A verdict's alert keeps firing while the cost may still be half what it was.
    Undecided {
        at_most_pct: f64,
    },
    Over(String),
}

/// Brings the alerts in line with the steps and verdicts, and the receivers with the alerts.
pub(crate) async fn reconcile(context: &Context) -> anyhow::Result<Round> {
    let store = &context.store;
    let Some(mut desk) = store.alert_desk().await? else { return Ok(Round::Done) };
    let (now, watched) = (Utc::now(), from_impacts::watched(store).await?);
    let gauges = Gauges::new()?;
    watched.iter().for_each(|(rollout, judgement)| gauges.note_rollout(&rollout.id, judgement));
    let mut standings = from_impacts::standings(store, watched).await?;
    for finding in from_steps::findings(store).await? {
        if let Some(Standing::Firing(verdict)) = standings.get_mut(&finding.key()) {
            verdict.take_in(&finding);
        } else {
            standings.insert(finding.key(), Standing::Firing(finding.into()));
        }
    }

    let (mut alerts, mut firing) = (desk.firing().await?, Vec::new());
    adopt_causes(&mut alerts, &standings)?;
    for alert in alerts {
        let stored = Finding::deserialize(&alert.finding)?;
        let case = match standings.remove(&alert.key) {
            Some(Standing::Firing(finding)) => Case::of(store, *finding).await?,
            Some(Standing::Undecided { at_most_pct }) if stored.may_stand(at_most_pct) => {
                Case::reopen(store, stored).await?
            }
            other => {
                resolve(&mut desk, alert, other, now).await?;
                continue;
            }
        };
        firing.push((alert, case));
    }
    for (key, standing) in standings {
        if let Standing::Firing(finding) = standing {
            let case = Case::of(store, *finding).await?;
            let alert = desk.open(&key, &serde_json::to_value(&case.finding)?, now).await?;
            tracing::info!("alert {} fires: {}", alert.id, case.finding.summary);
            firing.push((alert, case));
        }
    }

    let webhooks = store.webhooks(None, i64::MAX).await?;
    let silences = store.silences(None, i64::MAX).await?;
    let announcer = Announcer::new(&mut desk, &webhooks, now, context.pace.tick()).await?;
    for alert in desk.unclosed().await? {
        announcer.resolved(&mut desk, &alert).await?;
    }
    for (mut alert, case) in firing {
        update(&mut desk, &mut alert, &case, &silences, now).await?;
        announcer.firing(&mut desk, &alert, &case).await?;
        gauges.note_firing(&case);
    }
    desk.commit().await?;
    gauges.note_outbox(&webhooks, store.pending_deliveries().await?);
    gauges.publish(&context.metrics);
    Ok(Round::Done)
}

/// A step that fired with no cause keeps its alert when a date is marked for it later.
fn adopt_causes(
    alerts: &mut [AlertRow],
    standings: &BTreeMap<String, Standing>,
) -> anyhow::Result<()> {
    for at in 0..alerts.len() {
        if standings.contains_key(&alerts[at].key) {
            continue;
        }
        let old = Finding::deserialize(&alerts[at].finding)?;
        let heir = standings.iter().find(|(key, standing)| {
            matches!(standing, Standing::Firing(new) if new.explains(&old))
                && alerts.iter().all(|alert| alert.key != **key)
        });
        if let Some((key, _)) = heir {
            alerts[at].key = key.clone();
        }
    }
    Ok(())
}

async fn update(
    desk: &mut AlertDesk,
    alert: &mut AlertRow,
    case: &Case,
    silences: &[SilenceRow],
    now: Time,
) -> anyhow::Result<()> {
    let covering = silences.iter().filter(|silence| case.all_hosts_have(&silence.selector));
    let silenced_until = covering.map(|silence| silence.ends_at).max();
    if Finding::deserialize(&alert.finding)? != case.finding {
        (alert.finding, alert.updated_at) = (serde_json::to_value(&case.finding)?, now);
    } else if alert.silenced_until == silenced_until {
        return Ok(());
    }
    alert.silenced_until = silenced_until;
    Ok(desk.save(alert).await?)
}

async fn resolve(
    desk: &mut AlertDesk,
    mut alert: AlertRow,
    standing: Option<Standing>,
    now: Time,
) -> anyhow::Result<()> {
    let why = match standing {
        Some(Standing::Over(why)) => why,
        _ => {
            "The level is back where it was, or its hosts or rollout are no longer watched.".into()
        }
    };
    tracing::info!("alert {} is resolved: {why}", alert.id);
    (alert.updated_at, alert.silenced_until) = (now, None);
    (alert.resolved_at, alert.resolution) = (Some(now), Some(why));
    Ok(desk.save(&alert).await?)
}
