//! Delivering the outbox: signed, in order for each alert, and retried for over a day.

mod address;
mod signature;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use chrono::{DateTime, Utc};
use patchwatch_store::{Attempt, Outcome};
use reqwest::StatusCode;
use reqwest::header::{CONTENT_TYPE, HeaderMap, RETRY_AFTER};

pub(crate) use self::address::check_url;
pub(crate) use self::signature::new_secret;
use crate::context::Context;
use crate::jobs::Round;

/// A `[[webhook]]` table of the collector's file.
#[derive(serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Declared {}

pub(crate) async fn declare(
    _store: &patchwatch_store::Store,
    _declared: Vec<Declared>,
) -> anyhow::Result<()> {
    Ok(())
}

const TIMEOUT: Duration = Duration::from_secs(15);
/// How long a collector that died while sending holds a message up.
const LEASE: Duration = Duration::from_secs(20);
/// Seconds before each further attempt: 27 hours in all.
const RETRY_SECONDS: [u64; 15] =
    [2, 5, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 14_400, 18_000, 21_600, 28_800];
const LONGEST_WAIT: Duration = Duration::from_secs(8 * 3600);

/// Sends to each receiver one message at a time, so that a dead one delays no other.
#[derive(Clone)]
pub(crate) struct Courier {
    client: reqwest::Client,
    busy: Arc<Mutex<BTreeSet<i64>>>,
}

impl Courier {
    pub(crate) fn new() -> anyhow::Result<Self> {
        let client = reqwest::Client::builder()
            .timeout(TIMEOUT)
            .redirect(reqwest::redirect::Policy::none())
            // A proxy would resolve names itself, past the check of addresses.
            .no_proxy()
            .dns_resolver(Arc::new(address::Resolver))
            .user_agent(concat!("patchwatch/", env!("CARGO_PKG_VERSION")))
            .build()?;
        Ok(Self { client, busy: Arc::default() })
    }

    /// Starts sending the messages that are due.
    pub(crate) async fn dispatch(self, context: Context) -> anyhow::Result<Round> {
        let busy: Vec<_> = self.busy().iter().copied().collect();
        let attempts = context.store.claim_deliveries(&busy, LEASE).await?;
        if attempts.is_empty() {
            return Ok(Round::Done);
        }
        for attempt in attempts {
            self.busy().insert(attempt.webhook_id);
            tokio::spawn(self.clone().deliver(context.clone(), attempt));
        }
        // A quick receiver's next message need not wait for the next tick.
        tokio::time::sleep(Duration::from_millis(100)).await;
        Ok(Round::Again)
    }

    async fn deliver(self, context: Context, attempt: Attempt) {
        let (outcome, words) = match self.post(&attempt).await {
            Ok(reply) => {
                let asked = retry_after(reply.headers(), Utc::now());
                (outcome(Some(reply.status()), asked, attempt.attempts), reply.status().to_string())
            }
            Err(error) => (outcome(None, None, attempt.attempts), format!("{error:#}")),
        };
        let label = match outcome {
            Outcome::Delivered => "delivered",
            Outcome::RetryIn(_) => "retried",
            Outcome::Failed | Outcome::Gone => "failed",
        };
        context.metrics.deliveries.with_label_values(&[label]).inc();
        if outcome != Outcome::Delivered {
            tracing::warn!(
                "webhook {} did not take {} ({label}): {words}",
                attempt.webhook_id,
                attempt.message_id
            );
        }
        if let Err(error) = context.store.finish_delivery(&attempt, outcome, &words).await {
            tracing::warn!("{} will be sent again: {error}", attempt.message_id);
        }
        self.busy().remove(&attempt.webhook_id);
    }

    async fn post(&self, attempt: &Attempt) -> anyhow::Result<reqwest::Response> {
        let url = check_url(&attempt.url).map_err(anyhow::Error::msg)?;
        let now = Utc::now().timestamp();
        let signature = signature::sign(&attempt.secret, &attempt.message_id, now, &attempt.body)?;
        let request = (self.client.post(url))
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", &attempt.message_id)
            .header("webhook-timestamp", now)
            .header("webhook-signature", signature)
            .body(attempt.body.clone());
        // A URL can be a credential, so it stays out of logs.
        Ok(request.send().await.map_err(reqwest::Error::without_url)?)
    }

    fn busy(&self) -> std::sync::MutexGuard<'_, BTreeSet<i64>> {
        self.busy.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn outcome(status: Option<StatusCode>, asked: Option<Duration>, attempts: i32) -> Outcome {
    let scheduled = usize::try_from(attempts - 1).ok().and_then(|index| RETRY_SECONDS.get(index));
    match (status, scheduled) {
        (Some(status), _) if status.is_success() => Outcome::Delivered,
        (Some(StatusCode::GONE), _) => Outcome::Gone,
        (_, None) => Outcome::Failed,
        (_, Some(&seconds)) => {
            let jittered = Duration::from_secs(seconds).mul_f64(1.0 + fastrand::f64() / 5.0);
            Outcome::RetryIn(jittered.max(asked.unwrap_or_default().min(LONGEST_WAIT)))
        }
    }
}

fn retry_after(headers: &HeaderMap, now: DateTime<Utc>) -> Option<Duration> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
    let until_date = || (DateTime::parse_from_rfc2822(text).ok()?.to_utc() - now).to_std().ok();
    text.parse().map(Duration::from_secs).ok().or_else(until_date)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retries_last_over_a_day_and_then_stop() {
        let waits =
            (1..).map_while(|attempts| match outcome(Some(StatusCode::FOUND), None, attempts) {
                Outcome::RetryIn(wait) => Some(wait),
                _ => None,
            });
        assert!((24..36).contains(&(waits.sum::<Duration>().as_secs() / 3600)));
    }

    #[test]
    fn retry_after_is_honoured_as_seconds_or_a_date() {
        let now = "2018-01-03T10:00:00Z".parse().unwrap();
        for text in ["90", "Wed, 03 Jan 2018 10:01:30 GMT"] {
            let asked =
                retry_after(&HeaderMap::from_iter([(RETRY_AFTER, text.parse().unwrap())]), now);
            let outcome = outcome(Some(StatusCode::TOO_MANY_REQUESTS), asked, 1);
            assert_eq!(outcome, Outcome::RetryIn(Duration::from_secs(90)));
        }
    }
}
