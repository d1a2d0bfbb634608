//! Silences, which hold alerts back from webhooks for a time.

use std::time::Duration;

use sqlx::types::Json;

use crate::{Labels, Result, Store, Time};

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct SilenceRow {
    pub id: i64,
    #[sqlx(json)]
    pub selector: Labels,
    pub comment: Option<String>,
    pub starts_at: Time,
    pub ends_at: Time,
}

impl Store {
    /// Also forgets the silences that have ended.
    pub async fn add_silence(
        &self,
        selector: &Labels,
        comment: Option<&str>,
        length: Duration,
    ) -> Result<SilenceRow> {
        let query = sqlx::query_as(
            "WITH ended AS (DELETE FROM silences WHERE ends_at <= now())
             INSERT INTO silences (selector, comment, ends_at)
             VALUES ($1, $2, now() + $3 * interval '1 second')
             RETURNING id, selector, comment, starts_at, ends_at",
        );
        let query = query.bind(Json(selector)).bind(comment).bind(length.as_secs_f64());
        Ok(query.fetch_one(&self.pool.get()).await?)
    }

    /// Those in force, oldest first, from the one after `after`.
    pub async fn silences(&self, after: Option<i64>, limit: i64) -> Result<Vec<SilenceRow>> {
        let query = "SELECT id, selector, comment, starts_at, ends_at
             FROM silences WHERE ends_at > now() AND id > $1 ORDER BY id LIMIT $2";
        Ok(sqlx::query_as(query)
            .bind(after.unwrap_or(0))
            .bind(limit)
            .fetch_all(&self.pool.get())
            .await?)
    }

    pub async fn remove_silence(&self, id: i64) -> Result<bool> {
        let query = sqlx::query("DELETE FROM silences WHERE id = $1").bind(id);
        Ok(query.execute(&self.pool.get()).await?.rows_affected() > 0)
    }
}
