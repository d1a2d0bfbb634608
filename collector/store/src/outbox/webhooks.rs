//! Webhooks, whether added through the API or declared in the collector's file.

use serde_json::Value;
use sqlx::PgConnection;

use crate::connection::{Lock, lock};
use crate::{Result, Store, Time};

/// It has no `Debug`, so that its secrets cannot slip into a log.
#[derive(Clone, sqlx::FromRow)]
pub struct WebhookSettings {
    pub name: Option<String>,
    pub format: String,
    pub url: String,
    /// The signing secret, or PagerDuty's routing key.
    pub secret: Option<String>,
    pub severity: String,
    pub route: Value,
}

#[derive(Clone, sqlx::FromRow)]
pub struct WebhookRow {
    pub id: i64,
    #[sqlx(flatten)]
    pub settings: WebhookSettings,
    pub declared: bool,
    pub disabled: bool,
    pub created_at: Time,
}

impl Store {
    pub async fn add_webhook(&self, settings: &WebhookSettings) -> Result<WebhookRow> {
        save(&mut *self.pool.get().acquire().await?, settings, false).await
    }

    /// Makes `all` the declared webhooks. One that keeps its name keeps its id and its messages.
    pub async fn declare_webhooks(&self, all: &[WebhookSettings]) -> Result<()> {
        let mut transaction = self.begin().await?;
        lock(&mut transaction, Lock::Alerts).await?;
        let names: Vec<_> = all.iter().filter_map(|settings| settings.name.as_deref()).collect();
        let query = sqlx::query("DELETE FROM webhooks WHERE declared AND name <> ALL($1)");
        query.bind(names).execute(&mut *transaction).await?;
        for settings in all {
            // Another destination has heard nothing yet. A new signing secret is no such change.
            sqlx::query(
                "UPDATE notices SET told = NULL FROM webhooks w
                 WHERE w.id = webhook_id AND NOT closed AND declared AND name = $1
                   AND (disabled OR format <> $2 OR url <> $3 OR format <> 'json' AND secret <> $4)",
            )
            .bind(&settings.name)
            .bind(&settings.format)
            .bind(&settings.url)
            .bind(&settings.secret)
            .execute(&mut *transaction)
            .await?;
            save(&mut transaction, settings, true).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Oldest first, from the one after `after`.
    pub async fn webhooks(&self, after: Option<i64>, limit: i64) -> Result<Vec<WebhookRow>> {
        let query = sqlx::query_as(
            "SELECT id, name, format, url, secret, severity, route, declared, disabled, created_at
             FROM webhooks WHERE id > $1 ORDER BY id LIMIT $2",
        );
        Ok(query.bind(after.unwrap_or(0)).bind(limit).fetch_all(&self.pool.get()).await?)
    }

    pub async fn webhook(&self, id: i64) -> Result<Option<WebhookRow>> {
        let query = sqlx::query_as(
            "SELECT id, name, format, url, secret, severity, route, declared, disabled, created_at
             FROM webhooks WHERE id = $1",
        );
        Ok(query.bind(id).fetch_optional(&self.pool.get()).await?)
    }

    /// A disabled webhook then hears afresh of the alerts that still fire.
    pub async fn enable_webhook(&self, id: i64) -> Result<()> {
        let mut transaction = self.begin().await?;
        lock(&mut transaction, Lock::Alerts).await?;
        let query = sqlx::query(
            "WITH enabled AS (
                 UPDATE webhooks SET disabled = false WHERE id = $1 AND disabled RETURNING id)
             UPDATE notices SET told = NULL WHERE NOT closed AND webhook_id IN (TABLE enabled)",
        );
        query.bind(id).execute(&mut *transaction).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn remove_webhook(&self, id: i64) -> Result<()> {
        sqlx::query("DELETE FROM webhooks WHERE id = $1")
            .bind(id)
            .execute(&self.pool.get())
            .await?;
        Ok(())
    }
}

async fn save(
    connection: &mut PgConnection,
    settings: &WebhookSettings,
    declared: bool,
) -> Result<WebhookRow> {
    let query = sqlx::query_as(
        "INSERT INTO webhooks (name, format, url, secret, severity, route, declared)
         VALUES ($1, $2, $3, $4, $5, $6, $7)
         ON CONFLICT (name) WHERE declared DO UPDATE
         SET format = $2, url = $3, secret = $4, severity = $5, route = $6, disabled = false
         RETURNING id, name, format, url, secret, severity, route, declared, disabled, created_at",
    );
    let WebhookSettings { name, format, url, secret, severity, route } = settings;
    let query = query.bind(name).bind(format).bind(url).bind(secret).bind(severity).bind(route);
    Ok(query.bind(declared).fetch_one(connection).await?)
}
