//! Delivering the outbox: in order for each alert, and one message at a time to each receiver, so
//! that a dead one delays no other.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use patchwatch_store::{
    Attempt, DeliveryOutcome, DeliveryRow, Labels, Store, WebhookRow, WebhookSettings,
};
use reqwest::StatusCode;
use reqwest::header::CONTENT_TYPE;

use super::format::{Destination, REPEAT_EVERY, REPEAT_RESOLVED_FOR, WebhookFormat, test_message};
use super::{refusal, retry, signature};
use crate::address;
use crate::alerts::MessageType;
use crate::service::{Backlog, Service};
use crate::{Error, Result};

const TIMEOUT: Duration = Duration::from_secs(15);
/// How long a collector that died while sending holds a webhook up.
const LEASE: Duration = Duration::from_secs(20);
const LOG_KEPT: Duration = Duration::from_secs(30 * 86_400);

#[derive(Clone)]
pub(crate) struct Dispatcher {
    client: reqwest::Client,
}

/// How an attempt went.
struct AttemptResult {
    /// `None` if the receiver gave none.
    status: Option<StatusCode>,
    retry_after: Duration,
    /// For the logs, and so free of secrets.
    words: String,
}

impl Dispatcher {
    pub(crate) fn new() -> Result<Self> {
        let client = crate::http_client::client(None, |client| {
            // A proxy would resolve names itself, past the check of addresses.
            client.timeout(TIMEOUT).no_proxy().dns_resolver(Arc::new(address::Resolver))
        })?;
        Ok(Self { client })
    }

    /// Starts sending the messages that are due.
    pub(crate) async fn dispatch(self, service: Service) -> Result<Backlog> {
        let store = &service.store;
        if store.claim_job("delivery_log", Duration::from_secs(3600)).await? {
            store.expire_deliveries(LOG_KEPT).await?;
        }
        // Alertmanager forgets an alert that is not sent again.
        let format = WebhookFormat::Alertmanager.to_string();
        store.repeat_deliveries(&format, REPEAT_EVERY, REPEAT_RESOLVED_FOR).await?;
        let attempts = store.claim_deliveries(None, LEASE).await?;
        let started = !attempts.is_empty();
        for attempt in attempts {
            let (dispatcher, service) = (self.clone(), service.clone());
            tokio::spawn(async move {
                if let Err(error) = dispatcher.drain(&service, attempt).await {
                    tracing::warn!("a webhook's message will be sent again: {error:#}");
                }
            });
        }
        Ok(if started { Backlog::More } else { Backlog::Empty })
    }

    /// Sends a test at once, past routes, silences and the outbox, and logs how it went.
    pub(crate) async fn test(&self, store: &Store, webhook: &WebhookRow) -> Result<DeliveryRow> {
        let (settings, labels, now) = (&webhook.settings, Labels::new(), Utc::now());
        let format = WebhookFormat::from_stored(&settings.format)?;
        let id = format!("msg_{:032x}", fastrand::u128(..));
        let body = serde_json::to_string(&test_message(MessageType::Test, now))?;
        let mut answer = self.send(format, settings, (&id, &body), &labels).await;
        // Nothing else would ever close the incident.
        if format == WebhookFormat::Pagerduty && answer.is_success() {
            let closing = serde_json::to_string(&test_message(MessageType::Resolved, now))?;
            answer = self.send(format, settings, (&id, &closing), &labels).await;
        }
        Ok(store.log_test(webhook.id, (&id, &body), (answer.is_success(), &answer.words)).await?)
    }

    /// Makes an attempt, and then its webhook's further ones, at the pace that the receiver allows.
    async fn drain(&self, service: &Service, first: Attempt) -> Result<()> {
        let (webhook, format) =
            (first.webhook_id, WebhookFormat::from_stored(&first.webhook.format)?);
        let mut next = Some(first);
        while let Some(attempt) = next {
            self.deliver(service, format, &attempt).await?;
            tokio::time::sleep(format.pause()).await;
            next = service.store.claim_deliveries(Some(webhook), LEASE).await?.pop();
        }
        Ok(())
    }

    async fn deliver(
        &self,
        service: &Service,
        format: WebhookFormat,
        attempt: &Attempt,
    ) -> Result<()> {
        let Attempt { webhook_id, message_id, .. } = attempt;
        let AttemptResult { status, retry_after, words } =
            self.send(format, &attempt.webhook, (message_id, &attempt.body), &attempt.labels).await;
        let outcome = retry::outcome(format, status, retry_after, attempt.attempts);
        let label = match outcome {
            DeliveryOutcome::Delivered => "delivered",
            DeliveryOutcome::RetryIn(_) => "retried",
            DeliveryOutcome::Failed | DeliveryOutcome::Gone => "failed",
        };
        service.telemetry.deliveries.with_label_values(&[label]).inc();
        if outcome != DeliveryOutcome::Delivered {
            tracing::warn!("webhook {webhook_id} did not take {message_id} ({label}): {words}");
        }
        let pause = format.pause().max(retry::pause(status, retry_after, outcome));
        Ok(service.store.finish_delivery(attempt, (outcome, &words), pause).await?)
    }

    async fn send(
        &self,
        format: WebhookFormat,
        webhook: &WebhookSettings,
        message: (&str, &str),
        labels: &Labels,
    ) -> AttemptResult {
        match self.post(format, webhook, message, labels).await {
            Ok(reply) => AttemptResult {
                status: Some(reply.status()),
                retry_after: retry::retry_after(reply.headers(), Utc::now()),
                words: describe(format, reply).await,
            },
            Err(error) => AttemptResult {
                status: None,
                retry_after: Duration::ZERO,
                words: with_causes(&error),
            },
        }
    }

    async fn post(
        &self,
        format: WebhookFormat,
        webhook: &WebhookSettings,
        (id, body): (&str, &str),
        labels: &Labels,
    ) -> Result<reqwest::Response> {
        let url = address::check_url(&webhook.url).map_err(Error::Invalid)?;
        let (secret, now) = (webhook.secret.as_deref(), Utc::now());
        let target = Destination { url: &url, secret, severity: &webhook.severity, labels };
        let body = format.render(body, &target, now)?;
        let mut request = self.client.post(url).header(CONTENT_TYPE, "application/json");
        if format == WebhookFormat::Json {
            let secret = secret.ok_or(Error::invalid("the webhook has no signing secret"))?;
            request = (request.header("webhook-id", id))
                .header("webhook-timestamp", now.timestamp())
                .header("webhook-signature", signature::sign(secret, id, now.timestamp(), &body)?);
        }
        // A URL can be a credential, so it stays out of logs.
        request.body(body).send().await.map_err(|error| Error::internal(error.without_url()))
    }
}

impl AttemptResult {
    fn is_success(&self) -> bool {
        self.status.is_some_and(|status| status.is_success())
    }
}

async fn describe(format: WebhookFormat, mut reply: reqwest::Response) -> String {
    let status = reply.status();
    if status.is_redirection() {
        return format!("{status}: redirects are not followed; give the final URL");
    }
    if !format.is_final(status) {
        return status.to_string();
    }
    let start = reply.chunk().await.ok().flatten().unwrap_or_default();
    format!("{status}: {}", refusal::cause(format, status, &start))
}

/// "error sending request: connection refused".
fn with_causes(error: &dyn std::error::Error) -> String {
    let chain = std::iter::successors(Some(error), |error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
