//! What is followed in a Prometheus, and whose turn it is to read it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;

use crate::{HostId, Result, Store, Time};

#[derive(Clone, sqlx::FromRow)]
pub struct FollowRow {
    pub name: String,
    pub settings: Value,
    pub declared: bool,
    pub stream: String,
    pub host_label: Option<String>,
    pub began: Time,
    pub until: Time,
    pub caught_up_at: Option<Time>,
    pub problem: Option<String>,
    pub created_at: Time,
}

/// A host that a followed stream has reached.
#[derive(sqlx::FromRow)]
pub struct FollowedTarget {
    pub target: String,
    pub host_id: HostId,
    pub name: String,
    pub retired: bool,
    pub agent_since: Option<Time>,
    /// How far its stream is stored.
    pub until: Time,
    /// How far the host's own measurements are.
    pub scraped_until: Option<Time>,
    /// Its reports that await a rollup.
    pub unrolled: i64,
}

impl Store {
    pub async fn follows(&self) -> Result<Vec<FollowRow>> {
        Ok(sqlx::query_as("SELECT name, settings, declared, stream, host_label, began, until, caught_up_at, problem, created_at
             FROM follows ORDER BY name")
            .fetch_all(&self.pool.get())
            .await?)
    }

    /// Returns false if the name is taken. A declared follow instead replaces the settings of the
    /// follow with that name, and keeps its progress unless the stream has changed.
    pub async fn save_follow(&self, row: &FollowRow, meaning: &str) -> Result<bool> {
        let query = sqlx::query(
            "WITH meant AS (INSERT INTO followed_meanings VALUES ($4, $6) ON CONFLICT DO NOTHING)
             INSERT INTO follows AS f (name, settings, declared, stream, began, until) VALUES ($1, $2, $3, $4, $5, $5)
             ON CONFLICT (name) DO UPDATE SET settings = $2, declared = true, stream = $4, due = now(),
                 began = CASE WHEN f.stream = $4 THEN f.began ELSE $5 END,
                 until = CASE WHEN f.stream = $4 THEN f.until ELSE $5 END,
                 caught_up_at = CASE WHEN f.stream = $4 THEN f.caught_up_at END
             WHERE $3",
        );
        let query = query.bind(&row.name).bind(&row.settings).bind(row.declared).bind(&row.stream);
        Ok(query.bind(row.began).bind(meaning).execute(&self.pool.get()).await?.rows_affected() > 0)
    }

    /// By stream, of every follow that there ever was.
    pub async fn followed_meanings(&self) -> Result<BTreeMap<String, String>> {
        Ok(BTreeMap::from_iter(
            sqlx::query_as("SELECT stream, meaning FROM followed_meanings")
                .fetch_all(&self.pool.get())
                .await?,
        ))
    }

    pub async fn remove_follow(&self, name: &str) -> Result<()> {
        sqlx::query("DELETE FROM follows WHERE name = $1")
            .bind(name)
            .execute(&self.pool.get())
            .await?;
        Ok(())
    }

    /// The follow that has been due the longest. No other collector takes it during the `lease`.
    pub async fn claim_follow(&self, lease: Duration) -> Result<Option<FollowRow>> {
        let query = sqlx::query_as(
            "UPDATE follows SET due = now() + $1 * interval '1 second' WHERE name =
                 (SELECT name FROM follows WHERE due <= now() ORDER BY due LIMIT 1 FOR UPDATE SKIP LOCKED)
             RETURNING name, settings, declared, stream, host_label, began, until, caught_up_at, problem, created_at",
        );
        Ok(query.bind(lease.as_secs_f64()).fetch_optional(&self.pool.get()).await?)
    }

    /// Records how far a follow has come, and puts its next round off by `wait`.
    pub async fn advance_follow(&self, row: &FollowRow, wait: Duration) -> Result<()> {
        let query = sqlx::query(
            "UPDATE follows SET until = greatest(until, $3), caught_up_at = coalesce(caught_up_at, $4),
                                problem = $5, host_label = $8, due = now() + $6 * interval '1 second'
             WHERE name = $1 AND began = $2 AND created_at = $7",
        );
        let query = query.bind(&row.name).bind(row.began).bind(row.until).bind(row.caught_up_at);
        query
            .bind(&row.problem)
            .bind(wait.as_secs_f64())
            .bind(row.created_at)
            .bind(&row.host_label)
            .execute(&self.pool.get())
            .await?;
        Ok(())
    }

    pub async fn followed_targets(&self, stream: &str) -> Result<Vec<FollowedTarget>> {
        let query = sqlx::query_as(
            "SELECT f.target, f.host_id, h.name, f.until, l.scraped_until, l.agent_since, l.stored - c.reports_rolled AS unrolled,
                    coalesce(h.retired_at >= l.last_seen, false) AS retired
             FROM followed_streams f JOIN hosts h ON h.id = f.host_id
             JOIN ledgers l ON l.host_id = h.id JOIN cursors c ON c.host_id = h.id WHERE f.stream = $1",
        );
        Ok(query.bind(stream).fetch_all(&self.pool.get()).await?)
    }

    /// Makes the rollups of a stream's hosts due at once and, with `verdicts`, the verdicts too.
    pub async fn hurry_followed(&self, stream: &str, verdicts: bool) -> Result<()> {
        let query = sqlx::query(
            "WITH own AS (SELECT host_id FROM followed_streams WHERE stream = $1),
                  judged AS (UPDATE rollouts SET judge_due = now() WHERE $2 AND judge_due > now())
             UPDATE cursors SET minutes_due = least(minutes_due, now()), hours_due = least(hours_due, now())
             WHERE host_id IN (SELECT host_id FROM cursors WHERE host_id IN (TABLE own) FOR NO KEY UPDATE SKIP LOCKED)",
        );
        query.bind(stream).bind(verdicts).execute(&self.pool.get()).await?;
        Ok(())
    }
}
