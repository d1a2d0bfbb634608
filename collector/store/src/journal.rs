//! What was decided about each rollout. An entry commits together with the change that it tells of.

use serde_json::Value;
use sqlx::PgConnection;

use crate::{AlertRow, Result, Store, Time};

pub struct NewEntry<'a> {
    pub rollout: &'a str,
    pub kind: &'a str,
    /// The name of a token, or `None` for the collector itself.
    pub actor: Option<&'a str>,
    pub text: String,
}

#[derive(sqlx::FromRow)]
pub struct EntryRow {
    pub time: Time,
    pub kind: String,
    pub actor: Option<String>,
    pub text: String,
}

impl Store {
    pub async fn record(&self, entries: &[NewEntry<'_>]) -> Result<()> {
        record(&mut *self.pool.get().acquire().await?, entries).await
    }

    /// Oldest first: all that people did, and the latest `most` of the collector's own entries.
    pub async fn journal(&self, rollout: &str, most: i64) -> Result<Vec<EntryRow>> {
        let query = sqlx::query_as(
            "SELECT id, time, kind, actor, text
             FROM journal WHERE rollout_id = $1 AND actor IS NOT NULL
             UNION ALL (SELECT id, time, kind, actor, text
             FROM journal WHERE rollout_id = $1 AND actor IS NULL ORDER BY id DESC LIMIT $2)
             ORDER BY id",
        );
        Ok(query.bind(rollout).bind(most).fetch_all(&self.pool.get()).await?)
    }

    /// Newest first.
    pub async fn alerts_of(&self, rollout: &str, most: i64) -> Result<Vec<AlertRow>> {
        let query =
            "SELECT id, key, finding, started_at, updated_at, silenced_until, resolved_at, resolution
             FROM alerts WHERE finding ->> 'rollout' = $1 ORDER BY id DESC LIMIT $2";
        Ok(sqlx::query_as(query).bind(rollout).bind(most).fetch_all(&self.pool.get()).await?)
    }

    /// Dismisses the entry's rollout with a reason and its count of patched hosts, or with `None`
    /// restores it. False if there was nothing to restore.
    pub async fn set_dismissed(
        &self,
        dismissal: Option<(&str, i64)>,
        entry: NewEntry<'_>,
    ) -> Result<bool> {
        let (mut transaction, (reason, hosts)) = (self.begin().await?, dismissal.unzip());
        let query = sqlx::query(
            "UPDATE rollouts SET dismissed = $2, dismissed_hosts = $3, standing = NULL, standing_at = clock_timestamp()
             WHERE id = $1 AND coalesce($2, dismissed) IS NOT NULL",
        );
        let query = query.bind(entry.rollout).bind(reason).bind(hosts);
        let changed = query.execute(&mut *transaction).await?.rows_affected() > 0;
        if changed {
            record(&mut transaction, &[entry]).await?;
        }
        transaction.commit().await?;
        Ok(changed)
    }

    /// Stores the gate's answer, unless it was replaced or outdated since it was read at `seen`.
    pub async fn save_standing(
        &self,
        rollout: &str,
        seen: Option<Time>,
        standing: &Value,
    ) -> Result<()> {
        let query = sqlx::query(
            "UPDATE rollouts SET standing = $3, standing_at = clock_timestamp()
             WHERE id = $1 AND standing_at IS NOT DISTINCT FROM $2",
        );
        query.bind(rollout).bind(seen).bind(standing).execute(&self.pool.get()).await?;
        Ok(())
    }

    /// Records that the gate's decision went from `old` to `new`, and queues `body` for `webhooks`.
    /// Of several collectors that see the change, one does.
    ///
    /// Earlier messages that still wait are given up, so that no deploy tool acts on a stale pass.
    pub async fn announce_gate(
        &self,
        (old, new): (Option<&str>, &str),
        entry: NewEntry<'_>,
        (webhooks, body): (&[i64], &str),
    ) -> Result<()> {
        let (mut transaction, rollout) = (self.begin().await?, entry.rollout);
        let query = sqlx::query(
            "UPDATE rollouts SET announced = $3
             WHERE id = $1 AND announced IS NOT DISTINCT FROM $2 AND standing ->> 'decision' = $3",
        );
        if query.bind(rollout).bind(old).bind(new).execute(&mut *transaction).await?.rows_affected()
            > 0
        {
            record(&mut transaction, &[entry]).await?;
            let query = sqlx::query(
                "WITH outdated AS (
                     UPDATE deliveries SET state = 'failed', last_outcome = 'a later answer replaced it'
                     WHERE rollout_id = $1 AND state = 'pending')
                 INSERT INTO deliveries (webhook_id, rollout_id, body)
                 SELECT id, $1, $3 FROM webhooks WHERE id = ANY($2) FOR KEY SHARE",
            );
            query.bind(rollout).bind(webhooks).bind(body).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }
}

pub(crate) async fn record(connection: &mut PgConnection, entries: &[NewEntry<'_>]) -> Result<()> {
    for NewEntry { rollout, kind, actor, text } in entries {
        let query = sqlx::query(
            "INSERT INTO journal (rollout_id, kind, actor, text) SELECT id, $2, $3, $4 FROM rollouts WHERE id = $1",
        );
        query.bind(rollout).bind(kind).bind(actor).bind(text).execute(&mut *connection).await?;
    }
    Ok(())
}
