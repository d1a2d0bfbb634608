//! Alerts, which change in the same commit as the messages that announce them.

use serde_json::Value;

use crate::connection::{Lock, Transaction, try_lock};
use crate::{Result, Store, Time};

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct AlertRow {
    pub id: i64,
    /// The cohort and the cause. No two firing alerts share one.
    pub key: String,
    pub finding: Value,
    /// The finding as receivers last heard it.
    pub told: Value,
    pub started_at: Time,
    pub updated_at: Time,
    pub resolved_at: Option<Time>,
    pub resolution: Option<String>,
}

/// A transaction in which one collector changes alerts.
pub struct AlertDesk(Transaction);

impl Store {
    /// `None` while another collector has it.
    pub async fn alert_desk(&self) -> Result<Option<AlertDesk>> {
        let mut transaction = self.pool.begin().await?;
        Ok(try_lock(&mut transaction, Lock::Alerts).await?.then_some(AlertDesk(transaction)))
    }

    /// Newest first, from the one after `after`. `cohort` is labels that their cohort must have.
    pub async fn alerts(
        &self,
        (firing, cohort): (Option<bool>, &crate::Labels),
        after: Option<i64>,
        limit: i64,
    ) -> Result<Vec<AlertRow>> {
        let query = sqlx::query_as(
            "SELECT * FROM alerts
             WHERE ($1::boolean IS NULL OR (resolved_at IS NULL) = $1)
               AND finding -> 'cohort' @> $2 AND id < coalesce($3, 9223372036854775807)
             ORDER BY id DESC LIMIT $4",
        );
        let query = query.bind(firing).bind(sqlx::types::Json(cohort));
        Ok(query.bind(after).bind(limit).fetch_all(&self.pool).await?)
    }
}

impl AlertDesk {
    pub async fn firing(&mut self) -> Result<Vec<AlertRow>> {
        let query = sqlx::query_as("SELECT * FROM alerts WHERE resolved_at IS NULL ORDER BY id");
        Ok(query.fetch_all(&mut *self.0).await?)
    }

    pub async fn open(&mut self, key: &str, finding: &Value, now: Time) -> Result<AlertRow> {
        let query = sqlx::query_as(
            "INSERT INTO alerts (key, finding, told, started_at, updated_at)
             VALUES ($1, $2, $2, $3, $3) RETURNING *",
        );
        Ok(query.bind(key).bind(finding).bind(now).fetch_one(&mut *self.0).await?)
    }

    pub async fn save(&mut self, alert: &AlertRow) -> Result<()> {
        sqlx::query(
            "UPDATE alerts SET key = $2, finding = $3, told = $4, updated_at = $5, resolved_at = $6,
                               resolution = $7
             WHERE id = $1",
        )
        .bind(alert.id)
        .bind(&alert.key)
        .bind(&alert.finding)
        .bind(&alert.told)
        .bind(alert.updated_at)
        .bind(alert.resolved_at)
        .bind(&alert.resolution)
        .execute(&mut *self.0)
        .await?;
        Ok(())
    }

    /// Puts a message in the outbox for every webhook.
    pub async fn announce(&mut self, alert: i64, body: &str) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO deliveries (webhook_id, alert_id, body)
             SELECT id, $1, $2 FROM webhooks WHERE NOT disabled FOR KEY SHARE",
        );
        query.bind(alert).bind(body).execute(&mut *self.0).await?;
        Ok(())
    }

    pub async fn commit(self) -> Result<()> {
        Ok(self.0.commit().await?)
    }
}
