//! Telling each webhook what it has not yet heard.
//!
//! This compares states rather than passing on events. So an alert is announced whenever it first
//! comes to match a route or outlasts a silence, and only those who heard of it hear its end.

use std::collections::BTreeMap;
use std::time::Duration;

use patchwatch_store::{AlertDesk, AlertRow, Notice, Time, WebhookRow};
use serde::Deserialize;

use super::case::Case;
use super::finding::{Event, Finding, Message};
use super::route::Route;

/// A wave's hosts come in over minutes. Their number alone is news only this long after a message.
const TICKS_BETWEEN_COUNTS: u32 = 30;

pub(super) struct Announcer {
    /// Of the enabled webhooks, by id.
    routes: Vec<(i64, Route)>,
    /// By webhook and alert.
    heard: BTreeMap<(i64, i64), Notice>,
    now: Time,
    tick: Duration,
}

impl Announcer {
    pub(super) async fn new(
        desk: &mut AlertDesk,
        webhooks: &[WebhookRow],
        now: Time,
        tick: Duration,
    ) -> anyhow::Result<Self> {
        let enabled = webhooks.iter().filter(|webhook| !webhook.disabled);
        let routes = enabled.map(|row| Ok((row.id, Route::deserialize(&row.settings.route)?)));
        let routes = routes.collect::<anyhow::Result<_>>()?;
        let notices = desk.open_notices().await?.into_iter();
        let heard = notices.map(|notice| ((notice.webhook_id, notice.alert_id), notice)).collect();
        Ok(Self { routes, heard, now, tick })
    }

    pub(super) async fn firing(
        &self,
        desk: &mut AlertDesk,
        alert: &AlertRow,
        case: &Case,
    ) -> anyhow::Result<()> {
        if case.is_simulated() || alert.silenced_until.is_some() {
            return Ok(());
        }
        for (webhook, route) in &self.routes {
            let event = match self.heard.get(&(*webhook, alert.id)) {
                Some(Notice { told: Some(told), told_at, .. }) => {
                    let (finding, told) = (&case.finding, Finding::deserialize(told)?);
                    let rested = self.now >= *told_at + self.tick * TICKS_BETWEEN_COUNTS;
                    (finding.is_news_after(&told) || rested && finding.has_spread_since(&told))
                        .then_some(Event::Updated)
                }
                _ => route.wants(case).then_some(Event::Firing),
            };
            if let Some(event) = event {
                self.tell(desk, (*webhook, route), alert, event).await?;
            }
        }
        Ok(())
    }

    /// No silence holds this back, or a page would stay open.
    pub(super) async fn resolved(
        &self,
        desk: &mut AlertDesk,
        alert: &AlertRow,
    ) -> anyhow::Result<()> {
        for (webhook, route) in &self.routes {
            if self.heard.contains_key(&(*webhook, alert.id)) {
                self.tell(desk, (*webhook, route), alert, Event::Resolved).await?;
            }
        }
        Ok(())
    }

    async fn tell(
        &self,
        desk: &mut AlertDesk,
        (webhook_id, route): (i64, &Route),
        alert: &AlertRow,
        event: Event,
    ) -> anyhow::Result<()> {
        let data = alert.clone().try_into()?;
        let message = Message { r#type: event, timestamp: alert.updated_at, data };
        let mut labels = message.data.finding.labels.clone();
        labels.extend(route.selector.clone());
        let notice = Notice {
            webhook_id,
            alert_id: alert.id,
            labels,
            told: Some(alert.finding.clone()),
            told_at: self.now,
            closed: event == Event::Resolved,
        };
        Ok(desk.announce(&notice, &serde_json::to_string(&message)?).await?)
    }
}
