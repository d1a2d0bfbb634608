//! Delivering the outbox: in order for each alert, and one message at a time to each receiver, so
//! that a dead one delays no other.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use chrono::Utc;
use patchwatch_store::{Attempt, DeliveryRow, Labels, Outcome, Store, WebhookRow, WebhookSettings};
use reqwest::StatusCode;
use reqwest::header::CONTENT_TYPE;

use super::format::{Format, REPEAT_EVERY, REPEAT_RESOLVED_FOR, Target, test_message};
use super::{address, retry, signature};
use crate::alerts::Event;
use crate::context::Context;
use crate::jobs::Round;

const TIMEOUT: Duration = Duration::from_secs(15);
/// How long a collector that died while sending holds a webhook up.
const LEASE: Duration = Duration::from_secs(20);
const LOG_KEPT: Duration = Duration::from_secs(30 * 86_400);

#[derive(Clone)]
pub(crate) struct Courier {
    client: reqwest::Client,
}

/// How an attempt went.
struct Answer {
    /// `None` if the receiver gave none.
    status: Option<StatusCode>,
    retry_after: Duration,
    /// For the logs, and so free of secrets.
    words: String,
}

impl Courier {
    pub(crate) fn new() -> anyhow::Result<Self> {
        let client = crate::http::client(None, |client| {
            // A proxy would resolve names itself, past the check of addresses.
            client.timeout(TIMEOUT).no_proxy().dns_resolver(Arc::new(address::Resolver))
        })?;
        Ok(Self { client })
    }

    /// Starts sending the messages that are due.
    pub(crate) async fn dispatch(self, context: Context) -> anyhow::Result<Round> {
        let store = &context.store;
        if store.take_turn("delivery_log", Duration::from_secs(3600)).await? {
            store.expire_deliveries(LOG_KEPT).await?;
        }
        let forgetful = Format::Alertmanager.as_str();
        store.repeat_deliveries(forgetful, REPEAT_EVERY, REPEAT_RESOLVED_FOR).await?;
        let attempts = store.claim_deliveries(None, LEASE).await?;
        let started = !attempts.is_empty();
        for attempt in attempts {
            let (courier, context) = (self.clone(), context.clone());
            tokio::spawn(async move {
                if let Err(error) = courier.drain(&context, attempt).await {
                    tracing::warn!("a webhook's message will be sent again: {error:#}");
                }
            });
        }
        Ok(if started { Round::Again } else { Round::Done })
    }

    /// Sends a test at once, past routes, silences and the outbox, and logs how it went.
    pub(crate) async fn test(
        &self,
        store: &Store,
        webhook: &WebhookRow,
    ) -> anyhow::Result<DeliveryRow> {
        let (settings, labels, now) = (&webhook.settings, Labels::new(), Utc::now());
        let format = Format::from_stored(&settings.format)?;
        let id = format!("msg_{:032x}", fastrand::u128(..));
        let body = serde_json::to_string(&test_message(Event::Test, now))?;
        let mut answer = self.send(format, settings, (&id, &body), &labels).await;
        // Nothing else would ever close the incident.
        if format == Format::Pagerduty && answer.is_success() {
            let closing = serde_json::to_string(&test_message(Event::Resolved, now))?;
            answer = self.send(format, settings, (&id, &closing), &labels).await;
        }
        Ok(store.log_test(webhook.id, (&id, &body), (answer.is_success(), &answer.words)).await?)
    }

    /// Makes an attempt, and then its webhook's further ones, at the pace that the receiver allows.
    async fn drain(&self, context: &Context, first: Attempt) -> anyhow::Result<()> {
        let (webhook, format) = (first.webhook_id, Format::from_stored(&first.webhook.format)?);
        let mut next = Some(first);
        while let Some(attempt) = next {
            self.deliver(context, format, &attempt).await?;
            tokio::time::sleep(format.pause()).await;
            next = context.store.claim_deliveries(Some(webhook), LEASE).await?.pop();
        }
        Ok(())
    }

    async fn deliver(
        &self,
        context: &Context,
        format: Format,
        attempt: &Attempt,
    ) -> anyhow::Result<()> {
        let Attempt { webhook_id, message_id, .. } = attempt;
        let Answer { status, retry_after, words } =
            self.send(format, &attempt.webhook, (message_id, &attempt.body), &attempt.labels).await;
        let outcome = retry::outcome(format, status, retry_after, attempt.attempts);
        let label = match outcome {
            Outcome::Delivered => "delivered",
            Outcome::RetryIn(_) => "retried",
            Outcome::Failed | Outcome::Gone => "failed",
        };
        context.metrics.deliveries.with_label_values(&[label]).inc();
        if outcome != Outcome::Delivered {
            tracing::warn!("webhook {webhook_id} did not take {message_id} ({label}): {words}");
        }
        // A receiver that asks for a pause means all of its messages.
        let pause = format.pause().max(retry_after);
        Ok(context.store.finish_delivery(attempt, (outcome, &words), pause).await?)
    }

    async fn send(
        &self,
        format: Format,
        webhook: &WebhookSettings,
        message: (&str, &str),
        labels: &Labels,
    ) -> Answer {
        match self.post(format, webhook, message, labels).await {
            Ok(reply) => Answer {
                status: Some(reply.status()),
                retry_after: retry::retry_after(reply.headers(), Utc::now()),
                words: describe(format, reply).await,
            },
            Err(error) => {
                Answer { status: None, retry_after: Duration::ZERO, words: format!("{error:#}") }
            }
        }
    }

    async fn post(
        &self,
        format: Format,
        webhook: &WebhookSettings,
        (id, body): (&str, &str),
        labels: &Labels,
    ) -> anyhow::Result<reqwest::Response> {
        let url = address::check_url(&webhook.url).map_err(anyhow::Error::msg)?;
        let (secret, now) = (webhook.secret.as_deref(), Utc::now());
        let target = Target { secret, severity: &webhook.severity, labels };
        let body = format.render(body, &target, now)?;
        let mut request = self.client.post(url).header(CONTENT_TYPE, "application/json");
        if format == Format::Json {
            let secret = secret.context("the webhook has no signing secret")?;
            request = (request.header("webhook-id", id))
                .header("webhook-timestamp", now.timestamp())
                .header("webhook-signature", signature::sign(secret, id, now.timestamp(), &body)?);
        }
        // A URL can be a credential, so it stays out of logs.
        Ok(request.body(body).send().await.map_err(reqwest::Error::without_url)?)
    }
}

impl Answer {
    fn is_success(&self) -> bool {
        self.status.is_some_and(|status| status.is_success())
    }
}

/// An error page may echo the URL or the key, so of a body only Slack's one-word reasons are kept.
async fn describe(format: Format, mut reply: reqwest::Response) -> String {
    let status = reply.status();
    let hint = match format {
        _ if status.is_redirection() => "redirects are not followed; give the final URL".into(),
        _ if !format.is_final(status) => String::new(),
        Format::Slack => {
            let start = reply.chunk().await.ok().flatten().unwrap_or_default();
            let is_word =
                start.len() <= 64 && start.iter().all(|c| matches!(c, b'a'..=b'z' | b'_'));
            if is_word { String::from_utf8_lossy(&start).into() } else { String::new() }
        }
        Format::Pagerduty => "check the routing key".into(),
        _ => "check the URL".into(),
    };
    if hint.is_empty() { status.to_string() } else { format!("{status}: {hint}") }
}
