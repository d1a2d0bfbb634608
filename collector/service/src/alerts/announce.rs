//! Telling each webhook what it has not yet heard.
//!
//! This compares states rather than passing on events. So an alert is announced whenever it first
//! comes to match a route or outlasts a silence, and only those who heard of it hear its end.

use std::collections::BTreeMap;
use std::time::Duration;

use patchwatch_store::{AlertRow, AlertTransaction, Labels, Notice, Time, WebhookRow};
use serde::Deserialize;
use tokio::sync::Mutex;

use super::finding::{Alert, Finding, Message, MessageType};
use super::route::Route;
use super::scoped::{ROLLOUT, ScopedFinding};
use crate::rollouts::{self, Standing};
use crate::{Result, Service};

/// A wave's hosts come in over minutes. So that each is not a message of its own, a rise in their
/// number alone is announced only this many ticks after the last message.
const TICKS_BETWEEN_COUNTS: u32 = 30;
const WAIT_FOR_GATE: Duration = Duration::from_secs(8);

pub(super) struct Announcer<'a> {
    service: &'a Service,
    /// Of the enabled webhooks, by id.
    routes: Vec<(i64, Route)>,
    /// By webhook and alert.
    heard: BTreeMap<(i64, i64), Notice>,
    /// By rollout, as far as a message has needed them.
    gates: Mutex<BTreeMap<String, Option<Standing>>>,
    now: Time,
}

impl<'a> Announcer<'a> {
    pub(super) async fn new(
        service: &'a Service,
        transaction: &mut AlertTransaction,
        webhooks: &[WebhookRow],
        now: Time,
    ) -> Result<Self> {
        let enabled = webhooks.iter().filter(|webhook| !webhook.disabled);
        let route = |row: &WebhookRow| Ok((row.id, Route::deserialize(&row.settings.route)?));
        let routes = enabled.map(route).collect::<Result<_>>()?;
        let notices = transaction.open_notices().await?.into_iter();
        let heard = notices.map(|notice| ((notice.webhook_id, notice.alert_id), notice)).collect();
        Ok(Self { service, routes, heard, gates: Mutex::default(), now })
    }

    pub(super) async fn firing(
        &self,
        transaction: &mut AlertTransaction,
        alert: &AlertRow,
        scoped: &ScopedFinding,
    ) -> Result<()> {
        if scoped.is_simulated() || alert.silenced_until.is_some() {
            return Ok(());
        }
        for (webhook, route) in &self.routes {
            let event = match self.heard.get(&(*webhook, alert.id)) {
                Some(Notice { told: Some(told), told_at, .. }) => {
                    let (finding, told) =
                        (&scoped.finding, Finding::deserialize(told).unwrap_or_default());
                    let rested =
                        self.now >= *told_at + self.service.pace.tick() * TICKS_BETWEEN_COUNTS;
                    (finding.is_news_after(&told) || rested && finding.has_spread_since(&told))
                        .then_some(MessageType::Updated)
                }
                _ => route.wants(scoped).then_some(MessageType::Firing),
            };
            if let Some(event) = event {
                self.tell(transaction, (*webhook, route), alert, event).await?;
            }
        }
        Ok(())
    }

    /// No silence holds this back, or a page would stay open.
    pub(super) async fn resolved(
        &self,
        transaction: &mut AlertTransaction,
        alert: &AlertRow,
    ) -> Result<()> {
        for (webhook, route) in &self.routes {
            if self.heard.contains_key(&(*webhook, alert.id)) {
                self.tell(transaction, (*webhook, route), alert, MessageType::Resolved).await?;
            }
        }
        Ok(())
    }

    /// A page goes out without the gate's answer sooner than late, or not at all.
    async fn gate(&self, id: &str) -> Option<Standing> {
        let (mut gates, store) = (self.gates.lock().await, &self.service.store);
        if !gates.contains_key(id) {
            let ask = async {
                let Some(row) = store.rollout(id).await? else { return Ok(None) };
                Ok(Some(rollouts::standing(self.service, &row).await?))
            };
            let standing =
                crate::with_deadline(WAIT_FOR_GATE, Box::pin(ask)).await.unwrap_or_else(|error| {
                    tracing::warn!(
                        "an alert goes out without the gate's answer for {id}: {error:#}"
                    );
                    None
                });
            gates.insert(id.into(), standing);
        }
        gates[id].clone()
    }

    async fn tell(
        &self,
        transaction: &mut AlertTransaction,
        (webhook_id, route): (i64, &Route),
        alert: &AlertRow,
        event: MessageType,
    ) -> Result<()> {
        let data = Alert::of(alert.clone())?;
        let gate = match &data.finding.rollout {
            Some(id) => self.gate(id).await,
            None => None,
        };
        let data = data.with_context(self.service, gate);
        let message = Message { r#type: event, timestamp: alert.updated_at, data };
        let finding = &message.data.finding;
        let mut labels = Labels::from([("kind".into(), finding.kind.to_string())]);
        labels.extend(finding.rollout.clone().map(|id| (ROLLOUT.into(), id)));
        labels.extend(finding.labels.clone());
        labels.extend(route.selector.clone());
        let notice = Notice {
            webhook_id,
            alert_id: alert.id,
            labels,
            told: Some(alert.finding.clone()),
            told_at: self.now,
            closed: event == MessageType::Resolved,
        };
        Ok(transaction.announce(&notice, &serde_json::to_string(&message)?).await?)
    }
}
