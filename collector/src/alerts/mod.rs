//! Keeping one alert for each cohort and cause, and announcing each turn that it takes.

mod finding;
mod from_impacts;
mod from_steps;

use std::collections::BTreeMap;

use chrono::Utc;
use patchwatch_store::{AlertDesk, AlertRow, Time};
use serde::Deserialize;

pub(crate) use self::finding::{Alert, AlertState};
use self::finding::{Finding, Message};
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

/// Brings the alerts in line with the steps and verdicts.
pub(crate) async fn reconcile(context: &Context) -> anyhow::Result<Round> {
    let Some(mut desk) = context.store.alert_desk().await? else { return Ok(Round::Done) };
    let now = Utc::now();
    let mut standings = from_impacts::standings(&context.store).await?;
    for finding in from_steps::findings(&context.store).await? {
        // A verdict says more than the steps behind it.
        if !matches!(standings.get(&finding.key()), Some(Standing::Firing(_))) {
            standings.insert(finding.key(), Standing::Firing(finding.into()));
        }
    }

    let mut alerts = desk.firing().await?;
    adopt_causes(&mut alerts, &standings)?;
    let mut firing = 0;
    for mut alert in alerts {
        let resolution = match standings.remove(&alert.key) {
            Some(Standing::Firing(finding)) => {
                update(&mut desk, alert, &finding, now).await?;
                firing += 1;
                continue;
            }
            Some(Standing::Undecided { at_most_pct })
                if Finding::deserialize(&alert.finding)?.may_stand(at_most_pct) =>
            {
                firing += 1;
                continue;
            }
            Some(Standing::Over(why)) => why,
            _ => "The level is back where it was, or its hosts or rollout are no longer watched."
                .into(),
        };
        (alert.updated_at, alert.resolved_at, alert.resolution) =
            (now, Some(now), Some(resolution));
        desk.save(&alert).await?;
        announce(&mut desk, "alert.resolved", alert).await?;
    }
    for (key, standing) in standings {
        if let Standing::Firing(finding) = standing {
            let alert = desk.open(&key, &serde_json::to_value(finding)?, now).await?;
            announce(&mut desk, "alert.firing", alert).await?;
            firing += 1;
        }
    }
    desk.commit().await?;
    context.metrics.alerts_firing.set(firing);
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
    mut alert: AlertRow,
    finding: &Finding,
    now: Time,
) -> anyhow::Result<()> {
    if Finding::deserialize(&alert.finding)? == *finding {
        return Ok(());
    }
    let is_news = finding.is_news_after(&Finding::deserialize(&alert.told)?);
    (alert.finding, alert.updated_at) = (serde_json::to_value(finding)?, now);
    if is_news {
        alert.told = alert.finding.clone();
    }
    desk.save(&alert).await?;
    if is_news { announce(desk, "alert.updated", alert).await } else { Ok(()) }
}

async fn announce(desk: &mut AlertDesk, event: &'static str, row: AlertRow) -> anyhow::Result<()> {
    let (id, timestamp) = (row.id, row.updated_at);
    let data = Alert::try_from(row)?;
    tracing::info!("{event} {id}: {}", data.finding.summary);
    let body = serde_json::to_string(&Message { r#type: event, timestamp, data })?;
    Ok(desk.announce(id, &body).await?)
}
