//! The messages that wait for webhooks, and the log of those that have left.
//!
//! Whatever locks both a webhook and its messages takes the webhook first.

mod webhooks;

use std::time::Duration;

pub use self::webhooks::{WebhookRow, WebhookSettings};
use crate::connection::{Lock, lock};
use crate::{Labels, Result, Store, Time};

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct DeliveryRow {
    pub id: i64,
    pub message_id: String,
    /// `None` for a test.
    pub alert_id: Option<i64>,
    pub event: String,
    pub state: String,
    pub attempts: i32,
    pub repeats: i32,
    /// The next attempt while it is pending, and the last one after that.
    pub due: Time,
    pub last_outcome: Option<String>,
    pub created_at: Time,
}

/// A message that this collector is to send now.
#[derive(sqlx::FromRow)]
pub struct Attempt {
    pub id: i64,
    pub message_id: String,
    pub webhook_id: i64,
    #[sqlx(flatten)]
    pub webhook: WebhookSettings,
    pub body: String,
    /// Those under which the receiver first heard of the alert.
    #[sqlx(json)]
    pub labels: Labels,
    /// Counting this one.
    pub attempts: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryOutcome {
    Delivered,
    RetryIn(Duration),
    Failed,
    /// The receiver asks for no more messages.
    Gone,
}

impl Store {
    /// Newest first, from the one after `after`.
    pub async fn deliveries(
        &self,
        webhook: i64,
        after: Option<i64>,
        limit: i64,
    ) -> Result<Vec<DeliveryRow>> {
        let query = sqlx::query_as(
            "SELECT id, message_id, alert_id, state, attempts, repeats, due, last_outcome, created_at,
                    body::json ->> 'type' AS event
             FROM deliveries WHERE webhook_id = $1 AND id < $2 ORDER BY id DESC LIMIT $3",
        );
        let query = query.bind(webhook).bind(after.unwrap_or(i64::MAX));
        Ok(query.bind(limit).fetch_all(&self.pool.get()).await?)
    }

    pub async fn pending_deliveries(&self) -> Result<i64> {
        let query = sqlx::query_scalar("SELECT count(*) FROM deliveries WHERE state = 'pending'");
        Ok(query.fetch_one(&self.pool.get()).await?)
    }

    /// Claims each free webhook that has a message due, with that message, for up to `lease`.
    /// `only` narrows that to one webhook.
    ///
    /// An alert's messages go in order, so that "resolved" never overtakes "firing".
    pub async fn claim_deliveries(
        &self,
        only: Option<i64>,
        lease: Duration,
    ) -> Result<Vec<Attempt>> {
        let query = sqlx::query_as(
            "WITH next AS (
                 SELECT w.id AS webhook_id, n.id FROM webhooks w CROSS JOIN LATERAL (
                     SELECT id FROM deliveries n
                     WHERE webhook_id = w.id AND state = 'pending' AND due <= now()
                       AND NOT EXISTS (SELECT FROM deliveries e
                                       WHERE e.state = 'pending' AND e.webhook_id = w.id
                                         AND e.alert_id = n.alert_id AND e.id < n.id)
                     ORDER BY due, id LIMIT 1) n
                 WHERE NOT disabled AND greatest(busy_until, quiet_until) <= now()
                   AND w.id = coalesce($2, w.id)
                 LIMIT 100 FOR NO KEY UPDATE OF w SKIP LOCKED),
             taken AS (
                 UPDATE deliveries d SET attempts = attempts + 1 FROM next
                 WHERE d.id = next.id AND d.state = 'pending' AND d.due <= now()
                 RETURNING d.id, message_id, d.webhook_id, alert_id, body, attempts)
             UPDATE webhooks w SET busy_until = now() + $1 * interval '1 second'
             FROM taken d LEFT JOIN notices n USING (webhook_id, alert_id)
             WHERE w.id = d.webhook_id
             RETURNING d.id, d.message_id, d.webhook_id, d.body, d.attempts,
                       coalesce(n.labels, '{}') AS labels,
                       w.name, w.format, w.url, w.secret, w.severity, w.route",
        );
        Ok(query.bind(lease.as_secs_f64()).bind(only).fetch_all(&self.pool.get()).await?)
    }

    /// Records an attempt, and frees its webhook for the next message after `pause`.
    pub async fn finish_delivery(
        &self,
        attempt: &Attempt,
        (outcome, words): (DeliveryOutcome, &str),
        pause: Duration,
    ) -> Result<()> {
        let (state, wait) = match outcome {
            DeliveryOutcome::Delivered => ("delivered", Duration::ZERO),
            DeliveryOutcome::RetryIn(wait) => ("pending", wait),
            DeliveryOutcome::Failed | DeliveryOutcome::Gone => ("failed", Duration::ZERO),
        };
        sqlx::query(
            "WITH freed AS (
                 UPDATE webhooks
                 SET disabled = disabled OR $6, busy_until = '-infinity',
                     quiet_until = now() + $7 * interval '1 second'
                 WHERE id = $5 RETURNING id)
             UPDATE deliveries
             SET state = $2, due = now() + $3 * interval '1 second', last_outcome = $4
             WHERE state = 'pending' AND webhook_id = (TABLE freed) AND (id = $1 OR $6)",
        )
        .bind(attempt.id)
        .bind(state)
        .bind(wait.as_secs_f64())
        .bind(words)
        .bind(attempt.webhook_id)
        .bind(outcome == DeliveryOutcome::Gone)
        .bind(pause.as_secs_f64())
        .execute(&self.pool.get())
        .await?;
        Ok(())
    }

    /// Logs a test, which was sent past the outbox.
    pub async fn log_test(
        &self,
        webhook: i64,
        (message_id, body): (&str, &str),
        (delivered, words): (bool, &str),
    ) -> Result<DeliveryRow> {
        let query = sqlx::query_as(
            "INSERT INTO deliveries (webhook_id, message_id, body, state, attempts, last_outcome)
             VALUES ($1, $2, $3, $4, 1, $5)
             RETURNING id, message_id, alert_id, state, attempts, repeats, due, last_outcome, created_at,
                       body::json ->> 'type' AS event",
        );
        let state = if delivered { "delivered" } else { "failed" };
        let query = query.bind(webhook).bind(message_id).bind(body).bind(state).bind(words);
        Ok(query.fetch_one(&self.pool.get()).await?)
    }

    /// Sends an alert's message at once, or again. False if the log has no such message.
    ///
    /// The alert's later messages follow it again, so that the receiver is not left in the past.
    pub async fn redeliver(&self, webhook: i64, message_id: &str) -> Result<bool> {
        let mut transaction = self.begin().await?;
        lock(&mut transaction, Lock::Alerts).await?;
        let wake = sqlx::query("UPDATE webhooks SET quiet_until = '-infinity' WHERE id = $1");
        wake.bind(webhook).execute(&mut *transaction).await?;
        let query = sqlx::query_scalar(
            "WITH wanted AS (
                 SELECT alert_id, min(id) AS id, bool_or(state = 'pending') AS waiting
                 FROM deliveries WHERE webhook_id = $1 AND message_id = $2 AND alert_id IS NOT NULL
                 GROUP BY alert_id),
             hurried AS (
                 UPDATE deliveries d SET due = now() FROM wanted w
                 WHERE d.webhook_id = $1 AND d.alert_id = w.alert_id AND d.state = 'pending'),
             copied AS (
                 INSERT INTO deliveries (webhook_id, alert_id, message_id, body)
                 SELECT $1, alert_id, message_id, body FROM deliveries d JOIN wanted w USING (alert_id)
                 WHERE d.webhook_id = $1 AND NOT w.waiting
                 GROUP BY alert_id, message_id, body, w.id HAVING min(d.id) >= w.id
                 ORDER BY min(d.id))
             SELECT EXISTS (TABLE wanted)",
        );
        let found = query.bind(webhook).bind(message_id).fetch_one(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(found)
    }

    /// For webhooks of one format, makes each alert's last message due again once `every` has
    /// passed: while the alert fires, and for `linger` after it resolved.
    pub async fn repeat_deliveries(
        &self,
        format: &str,
        every: Duration,
        linger: Duration,
    ) -> Result<()> {
        let query = sqlx::query(
            "UPDATE deliveries SET state = 'pending', attempts = 0, repeats = repeats + 1, due = now()
             WHERE id IN (
                 SELECT id FROM deliveries
                 WHERE state <> 'pending' AND due <= now() - $2 * interval '1 second' AND id IN (
                     SELECT max(d.id) FROM alerts a
                     JOIN deliveries d ON d.alert_id = a.id JOIN webhooks w ON w.id = d.webhook_id
                     WHERE w.format = $1 AND NOT w.disabled
                       AND (a.resolved_at IS NULL OR a.resolved_at > now() - $3 * interval '1 second')
                     GROUP BY a.id, w.id)
                 FOR UPDATE SKIP LOCKED)",
        );
        let query = query.bind(format).bind(every.as_secs_f64()).bind(linger.as_secs_f64());
        query.execute(&self.pool.get()).await?;
        Ok(())
    }

    /// Forgets an alert's messages once it has been resolved for `keep`, and tests of that age.
    pub async fn expire_deliveries(&self, keep: Duration) -> Result<()> {
        let query = sqlx::query(
            "WITH old AS (SELECT id FROM alerts WHERE resolved_at < now() - $1 * interval '1 second'),
             forgotten AS (DELETE FROM notices WHERE alert_id IN (TABLE old))
             DELETE FROM deliveries
             WHERE alert_id IN (TABLE old)
                OR alert_id IS NULL AND created_at < now() - $1 * interval '1 second'",
        );
        query.bind(keep.as_secs_f64()).execute(&self.pool.get()).await?;
        Ok(())
    }
}
