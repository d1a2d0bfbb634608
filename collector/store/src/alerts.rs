//! Alerts, which change in the same commit as the messages that announce them.

use serde_json::Value;
use sqlx::types::Json;

use crate::connection::{Lock, Transaction, try_lock};
use crate::{Labels, Result, Store, Time};

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct AlertRow {
    pub id: i64,
    /// The cohort and the cause. No two firing alerts share one.
    pub key: String,
    pub finding: Value,

    pub started_at: Time,
    pub updated_at: Time,
    pub silenced_until: Option<Time>,
    pub resolved_at: Option<Time>,
    pub resolution: Option<String>,
}

/// What one webhook has heard of one alert.
#[derive(Clone, Debug, sqlx::FromRow)]
pub struct Notice {
    pub webhook_id: i64,
    pub alert_id: i64,
    /// Those of the first message. They never change.
    #[sqlx(json)]
    pub labels: Labels,
    /// The finding as last heard, or `None` if the receiver must hear it afresh.
    pub told: Option<Value>,
    pub told_at: Time,
    /// It has heard the resolution.
    pub closed: bool,
}

/// A transaction in which one collector changes alerts.
pub struct AlertTransaction(Transaction);

impl Store {
    /// `None` while another collector has it.
    pub async fn begin_alerts(&self) -> Result<Option<AlertTransaction>> {
        let mut transaction =
            self.begin_with(&["idle_in_transaction_session_timeout = '5min'"]).await?;
        Ok(try_lock(&mut transaction, Lock::Alerts).await?.then_some(AlertTransaction(transaction)))
    }

    /// Newest first, from the one after `after`. `labels` are those that they must have.
    pub async fn alerts(
        &self,
        (firing, labels): (Option<bool>, &Labels),
        after: Option<i64>,
        limit: i64,
    ) -> Result<Vec<AlertRow>> {
        let query = sqlx::query_as(
            "SELECT id, key, finding, started_at, updated_at, silenced_until, resolved_at, resolution
             FROM alerts
             WHERE ($1::boolean IS NULL OR (resolved_at IS NULL) = $1)
               AND jsonb_build_object('rollout', finding -> 'rollout') || (finding -> 'labels') @> $2
               AND id < coalesce($3, 9223372036854775807)
             ORDER BY id DESC LIMIT $4",
        );
        let query = query.bind(firing).bind(Json(labels));
        Ok(query.bind(after).bind(limit).fetch_all(&self.pool.get()).await?)
    }

    /// The labels of each of `hosts`, or where no agent has reported for any, of their imported
    /// series in `cohort`.
    pub async fn labels_of(&self, hosts: &[String], cohort: &Labels) -> Result<Vec<Labels>> {
        let query = sqlx::query_scalar(
            "WITH live AS (SELECT labels FROM hosts WHERE name = ANY($1))
             TABLE live
             UNION ALL
             SELECT labels FROM imported_series
             WHERE NOT EXISTS (TABLE live) AND labels @> $2
               AND labels ? 'instance_type' = $2 ? 'instance_type'
               AND (NOT labels ? 'host' OR labels ->> 'host' = ANY($1))",
        );
        let rows = query.bind(hosts).bind(Json(cohort)).fetch_all(&self.pool.get()).await?;
        Ok(rows.into_iter().map(|Json(labels)| labels).collect())
    }
}

impl AlertTransaction {
    pub async fn firing(&mut self) -> Result<Vec<AlertRow>> {
        let query = sqlx::query_as("SELECT id, key, finding, started_at, updated_at, silenced_until, resolved_at, resolution
             FROM alerts WHERE resolved_at IS NULL ORDER BY id");
        Ok(query.fetch_all(&mut *self.0).await?)
    }

    pub async fn open(&mut self, key: &str, finding: &Value, now: Time) -> Result<AlertRow> {
        let query = sqlx::query_as(
            "INSERT INTO alerts (key, finding, started_at, updated_at)
             VALUES ($1, $2, $3, $3)
             RETURNING id, key, finding, started_at, updated_at, silenced_until, resolved_at, resolution",
        );
        Ok(query.bind(key).bind(finding).bind(now).fetch_one(&mut *self.0).await?)
    }

    pub async fn save(&mut self, alert: &AlertRow) -> Result<()> {
        sqlx::query(
            "UPDATE alerts SET key = $2, finding = $3, silenced_until = $4, updated_at = $5,
                               resolved_at = $6, resolution = $7
             WHERE id = $1",
        )
        .bind(alert.id)
        .bind(&alert.key)
        .bind(&alert.finding)
        .bind(alert.silenced_until)
        .bind(alert.updated_at)
        .bind(alert.resolved_at)
        .bind(&alert.resolution)
        .execute(&mut *self.0)
        .await?;
        Ok(())
    }

    /// The resolved alerts whose end some enabled webhook has yet to hear.
    pub async fn unclosed(&mut self) -> Result<Vec<AlertRow>> {
        let query = sqlx::query_as(
            "SELECT id, key, finding, started_at, updated_at, silenced_until, resolved_at, resolution
             FROM alerts WHERE resolved_at IS NOT NULL AND id IN (
                 SELECT alert_id FROM notices JOIN webhooks w ON w.id = webhook_id
                 WHERE NOT closed AND NOT disabled)
             ORDER BY id",
        );
        Ok(query.fetch_all(&mut *self.0).await?)
    }

    pub async fn open_notices(&mut self) -> Result<Vec<Notice>> {
        let query = sqlx::query_as(
            "SELECT webhook_id, alert_id, labels, told, told_at, closed
             FROM notices WHERE NOT closed",
        );
        Ok(query.fetch_all(&mut *self.0).await?)
    }

    /// Puts a message in the outbox, and notes what its webhook will then have heard.
    pub async fn announce(&mut self, notice: &Notice, body: &str) -> Result<()> {
        sqlx::query(
            "WITH webhook AS (SELECT id FROM webhooks WHERE id = $1 FOR KEY SHARE),
             noted AS (
                 INSERT INTO notices (webhook_id, alert_id, labels, told, told_at, closed)
                 SELECT id, $2, $3, $4, $5, $6 FROM webhook
                 ON CONFLICT (webhook_id, alert_id) DO UPDATE SET told = $4, told_at = $5, closed = $6)
             INSERT INTO deliveries (webhook_id, alert_id, body) SELECT id, $2, $7 FROM webhook",
        )
        .bind(notice.webhook_id)
        .bind(notice.alert_id)
        .bind(Json(&notice.labels))
        .bind(&notice.told)
        .bind(notice.told_at)
        .bind(notice.closed)
        .bind(body)
        .execute(&mut *self.0)
        .await?;
        Ok(())
    }

    pub async fn commit(self) -> Result<()> {
        Ok(self.0.commit().await?)
    }
}
