//! Webhooks, and the messages that wait for them.

use std::time::Duration;

use crate::{Result, Store, Time};

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct WebhookRow {
    pub id: i64,
    pub url: String,
    pub disabled: bool,
    pub created_at: Time,
}

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct DeliveryRow {
    pub id: i64,
    pub message_id: String,
    pub alert_id: i64,
    pub state: String,
    pub attempts: i32,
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
    pub url: String,
    pub secret: String,
    pub body: String,
    /// Counting this one.
    pub attempts: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Delivered,
    RetryIn(Duration),
    Failed,
    /// The receiver asks for no more messages.
    Gone,
}

impl Store {
    pub async fn add_webhook(&self, url: &str, secret: &str) -> Result<WebhookRow> {
        let query =
            sqlx::query_as("INSERT INTO webhooks (url, secret) VALUES ($1, $2) RETURNING *");
        Ok(query.bind(url).bind(secret).fetch_one(&self.pool).await?)
    }

    pub async fn webhooks(&self, after: Option<i64>, limit: i64) -> Result<Vec<WebhookRow>> {
        let query = sqlx::query_as("SELECT * FROM webhooks WHERE id > $1 ORDER BY id LIMIT $2");
        Ok(query.bind(after.unwrap_or(0)).bind(limit).fetch_all(&self.pool).await?)
    }

    pub async fn has_webhook(&self, id: i64) -> Result<bool> {
        let query = sqlx::query_scalar("SELECT EXISTS (SELECT FROM webhooks WHERE id = $1)");
        Ok(query.bind(id).fetch_one(&self.pool).await?)
    }

    pub async fn remove_webhook(&self, id: i64) -> Result<bool> {
        let query = sqlx::query("DELETE FROM webhooks WHERE id = $1").bind(id);
        Ok(query.execute(&self.pool).await?.rows_affected() > 0)
    }

    /// Newest first, from the one after `after`.
    pub async fn deliveries(
        &self,
        webhook: i64,
        after: Option<i64>,
        limit: i64,
    ) -> Result<Vec<DeliveryRow>> {
        let query =
            "SELECT * FROM deliveries WHERE webhook_id = $1 AND id < $2 ORDER BY id DESC LIMIT $3";
        let query = sqlx::query_as(query).bind(webhook).bind(after.unwrap_or(i64::MAX));
        Ok(query.bind(limit).fetch_all(&self.pool).await?)
    }

    /// Claims one due message for each webhook but the `busy` ones, for the length of `lease`.
    ///
    /// An alert's messages go in order, so that "resolved" never overtakes "firing".
    pub async fn claim_deliveries(&self, busy: &[i64], lease: Duration) -> Result<Vec<Attempt>> {
        let query = sqlx::query_as(
            "UPDATE deliveries d SET attempts = attempts + 1, due = now() + $2 * interval '1 second'
             FROM webhooks w
             WHERE w.id = d.webhook_id AND d.state = 'pending' AND d.due <= now() AND d.id IN (
                 SELECT DISTINCT ON (webhook_id) id FROM deliveries n
                 WHERE state = 'pending' AND due <= now() AND webhook_id <> ALL($1)
                   AND NOT EXISTS (SELECT FROM deliveries e
                                   WHERE e.state = 'pending' AND e.webhook_id = n.webhook_id
                                     AND e.alert_id = n.alert_id AND e.id < n.id)
                 ORDER BY webhook_id, due LIMIT 100)
             RETURNING d.id, d.message_id, d.webhook_id, w.url, w.secret, d.body, d.attempts",
        );
        Ok(query.bind(busy).bind(lease.as_secs_f64()).fetch_all(&self.pool).await?)
    }

    pub async fn finish_delivery(
        &self,
        attempt: &Attempt,
        outcome: Outcome,
        words: &str,
    ) -> Result<()> {
        let (state, wait) = match outcome {
            Outcome::Delivered => ("delivered", Duration::ZERO),
            Outcome::RetryIn(wait) => ("pending", wait),
            Outcome::Failed | Outcome::Gone => ("failed", Duration::ZERO),
        };
        sqlx::query(
            "WITH disabled AS (UPDATE webhooks SET disabled = true WHERE id = $5 AND $6)
             UPDATE deliveries
             SET state = $2, due = now() + $3 * interval '1 second', last_outcome = $4
             WHERE state = 'pending' AND webhook_id = $5 AND (id = $1 OR $6)",
        )
        .bind(attempt.id)
        .bind(state)
        .bind(wait.as_secs_f64())
        .bind(words)
        .bind(attempt.webhook_id)
        .bind(outcome == Outcome::Gone)
        .execute(&self.pool)
        .await?;
        Ok(())
    }
}
