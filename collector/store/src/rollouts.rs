//! Rollouts, their patch events and marks, and their latest judgement.

use std::time::Duration;

use patchwatch_summary::{EventKind, RolloutKind};
use serde_json::Value;
use sqlx::PgConnection;
use sqlx::types::Json;

use crate::journal::{NewEntry, record};
use crate::{HostId, Labels, Result, Store, Time};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewRollout {
    pub id: String,
    pub name: String,
    pub kind: RolloutKind,
}

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct RolloutRow {
    pub id: String,
    pub name: String,
    #[sqlx(try_from = "String")]
    pub kind: RolloutKind,
    pub started_at: Time,
    /// When the collector last learned of a patch event, a mark or imported data for it.
    pub active_at: Time,
    /// Rises with each of those.
    pub revision: i64,
    pub judged_revision: i64,
    /// When its judgement began, which takes in every report that had been acknowledged by then.
    pub judged_at: Option<Time>,
    pub explained_at: Option<Time>,
    /// Some host still waits for it.
    pub awaited: bool,
    pub judgement: Option<Value>,
    /// Why it was dismissed, and how many hosts had the patch then.
    pub dismissed: Option<String>,
    pub dismissed_hosts: Option<i64>,
    /// The gate's latest answer at the stored policy, and when that was stored or outdated.
    pub standing: Option<Value>,
    pub standing_at: Option<Time>,
    /// The decision that the timeline and subscribers last heard.
    pub announced: Option<String>,
}

/// A declared patch date.
#[derive(Clone, Debug, sqlx::FromRow)]
pub struct Mark {
    /// 0 until it is stored.
    pub id: i64,
    pub rollout_id: String,
    pub time: Time,
    pub whole_day: bool,
    #[sqlx(json)]
    pub selector: Labels,
    /// When it was last declared.
    pub made_at: Time,
}

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct EventRow {
    pub host_id: HostId,
    pub time: Time,
    #[sqlx(try_from = "String")]
    pub kind: EventKind,
    pub rollout_id: Option<String>,
    /// Null unless asked for.
    pub changes: Option<Value>,
}

/// A rollout is judged while hosts wait for it, and for this many days after its last activity.
pub const WATCHED_DAYS: i64 = 14;

macro_rules! is_watched {
    () => {
        "(awaited OR active_at > now() - interval '14 days')"
    };
}
pub(crate) use is_watched;

macro_rules! select_rollouts {
    ($($rest:expr),*) => {
        concat!(
            "SELECT id, name, kind, started_at, active_at, revision, judged_revision, judged_at, explained_at,
                    awaited, judgement, dismissed, dismissed_hosts, standing, standing_at, announced
             FROM rollouts ",
            $($rest),*
        )
    };
}

impl Store {
    /// Declares a date. Declaring it again changes nothing.
    pub async fn mark(
        &self,
        rollout: &NewRollout,
        mark: &Mark,
        entries: &[NewEntry<'_>],
    ) -> Result<()> {
        let mut transaction = self.begin().await?;
        touch_rollout(&mut transaction, rollout, mark.time).await?;
        sqlx::query(
            "INSERT INTO marks VALUES ($1, $2, $3, $4)
             ON CONFLICT (rollout_id, time, md5(selector::text)) DO UPDATE SET whole_day = $3, made_at = now()",
        )
        .bind(&rollout.id)
        .bind(mark.time)
        .bind(mark.whole_day)
        .bind(Json(&mark.selector))
        .execute(&mut *transaction)
        .await?;
        record(&mut transaction, entries).await?;
        // A new date limits which changes can be blamed on other rollouts, so all of them are judged again.
        sqlx::query("UPDATE rollouts SET judge_due = least(judge_due, now())")
            .execute(&mut *transaction)
            .await?;
        Ok(transaction.commit().await?)
    }

    /// Removes some of a rollout's declared dates. A rollout that consisted only of dates is deleted with the last one.
    pub async fn unmark(
        &self,
        rollout: &str,
        marks: &[i64],
        entries: &[NewEntry<'_>],
    ) -> Result<()> {
        let mut transaction = self.begin().await?;
        sqlx::query("DELETE FROM marks WHERE id = ANY($1)")
            .bind(marks)
            .execute(&mut *transaction)
            .await?;
        record(&mut transaction, entries).await?;
        for statement in [
            "UPDATE rollouts SET revision = revision + 1, started_at = coalesce(least(
                 (SELECT min(time) FROM marks WHERE rollout_id = $1),
                 (SELECT min(time) FROM patch_events WHERE rollout_id = $1),
                 CASE WHEN kind = 'imported' THEN started_at END), started_at)
             WHERE id = $1",
            "DELETE FROM rollouts WHERE id = $1 AND kind = 'declared'
             AND NOT EXISTS (SELECT FROM patch_events WHERE rollout_id = $1)
               AND NOT EXISTS (SELECT FROM starts WHERE rollout_id = $1)
               AND NOT EXISTS (SELECT FROM marks WHERE rollout_id = $1)",
        ] {
            sqlx::query(statement).bind(rollout).execute(&mut *transaction).await?;
        }
        Ok(transaction.commit().await?)
    }

    pub async fn marks(&self) -> Result<Vec<Mark>> {
        Ok(sqlx::query_as(
            "SELECT id, rollout_id, time, whole_day, selector, made_at
             FROM marks ORDER BY time",
        )
        .fetch_all(&self.pool.get())
        .await?)
    }

    /// Creates a rollout, or records new activity for an existing one.
    pub async fn touch_rollout(&self, rollout: &NewRollout, time: Time) -> Result<()> {
        touch_rollout(&mut *self.pool.get().acquire().await?, rollout, time).await
    }

    /// By id.
    pub async fn rollout_names(&self, ids: &[&str]) -> Result<crate::Labels> {
        let query = sqlx::query_as("SELECT id, name FROM rollouts WHERE id = ANY($1)").bind(ids);
        Ok(query.fetch_all(&self.pool.get()).await?.into_iter().collect())
    }

    pub async fn rollout(&self, id_or_name: &str) -> Result<Option<RolloutRow>> {
        let query = select_rollouts!("WHERE id = $1 OR name = $1 ORDER BY id = $1 DESC LIMIT 1");
        Ok(sqlx::query_as(query).bind(id_or_name).fetch_optional(&self.pool.get()).await?)
    }

    /// Earliest first, from the one after `after`.
    pub async fn rollouts(&self, after: Option<&str>, limit: i64) -> Result<Vec<RolloutRow>> {
        let query = sqlx::query_as(select_rollouts!(
            "WHERE $1::text IS NULL
                OR (started_at, id) > (SELECT started_at, id FROM rollouts WHERE id = $1)
             ORDER BY started_at, id LIMIT $2"
        ));
        Ok(query.bind(after).bind(limit).fetch_all(&self.pool.get()).await?)
    }

    /// Those whose verdicts new data can still change, earliest first.
    pub async fn watched_rollouts(&self) -> Result<Vec<RolloutRow>> {
        let query = select_rollouts!("WHERE ", is_watched!(), " ORDER BY started_at, id");
        Ok(sqlx::query_as(query).fetch_all(&self.pool.get()).await?)
    }

    /// The id and name of each, without the cost of reading its judgement.
    pub async fn watched_rollout_names(&self) -> Result<Vec<(String, String)>> {
        let query = concat!(
            "SELECT id, name FROM rollouts WHERE ",
            is_watched!(),
            " ORDER BY started_at, id"
        );
        Ok(sqlx::query_as(query).fetch_all(&self.pool.get()).await?)
    }

    /// The gate's stored answers, by rollout.
    pub async fn standings(&self, ids: &[&str]) -> Result<Vec<(String, Value)>> {
        let query = "SELECT id, standing FROM rollouts WHERE id = ANY($1) AND standing IS NOT NULL";
        Ok(sqlx::query_as(query).bind(ids).fetch_all(&self.pool.get()).await?)
    }

    /// Claims one rollout whose judgement is due, keeping other collectors off it for `lease`.
    pub async fn claim_rollout(&self, lease: Duration) -> Result<Option<String>> {
        let query = sqlx::query_scalar(concat!(
            "UPDATE rollouts SET judge_due = now() + $1 * interval '1 second'
             WHERE id = (SELECT id FROM rollouts WHERE judge_due <= now() AND ",
            is_watched!(),
            " ORDER BY judge_due LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED) RETURNING id",
        ));
        Ok(query.bind(lease.as_secs_f64()).fetch_optional(&self.pool.get()).await?)
    }

    /// Stores the judgement in `row`, unless one that began later is there already. The next is due
    /// after a `rest`.
    pub async fn save_judgement(&self, row: &RolloutRow, rest: Duration) -> Result<()> {
        sqlx::query(
            "UPDATE rollouts SET judgement = $2, judged_revision = $3, judged_at = $4, awaited = $5,
                                 judge_due = now() + $6 * interval '1 second'
             WHERE id = $1 AND (judged_at IS NULL OR (judged_revision, judged_at) <= ($3, $4))",
        )
        .bind(&row.id)
        .bind(&row.judgement)
        .bind(row.judged_revision)
        .bind(row.judged_at)
        .bind(row.awaited)
        .bind(rest.as_secs_f64())
        .execute(&self.pool.get())
        .await?;
        Ok(())
    }

    pub async fn explanation(&self, rollout: &str) -> Result<Option<Value>> {
        let query = sqlx::query_scalar("SELECT explanation FROM rollouts WHERE id = $1");
        Ok(query.bind(rollout).fetch_optional(&self.pool.get()).await?.flatten())
    }

    /// `judged_at` is the time of the judgement that it explains.
    pub async fn save_explanation(
        &self,
        rollout: &str,
        judged_at: Option<Time>,
        explanation: &Value,
    ) -> Result<()> {
        let query = "UPDATE rollouts SET explanation = $3, explained_at = $2 WHERE id = $1";
        sqlx::query(query)
            .bind(rollout)
            .bind(judged_at)
            .bind(explanation)
            .execute(&self.pool.get())
            .await?;
        Ok(())
    }

    /// The hosts that got a patch of the same kind in a rollout that began after this one.
    pub async fn hosts_moved_on(&self, rollout: &RolloutRow) -> Result<Vec<HostId>> {
        let query = sqlx::query_scalar(
            "SELECT DISTINCT host_id FROM patch_events WHERE kind IN ('patched', 'joined')
             AND rollout_id IN (SELECT id FROM rollouts WHERE started_at > $1 AND kind = $2)",
        );
        Ok(query
            .bind(rollout.started_at)
            .bind(rollout.kind.as_str())
            .fetch_all(&self.pool.get())
            .await?)
    }

    /// A rollout's events in time order, without their changes.
    pub async fn rollout_events(&self, rollout: &str) -> Result<Vec<EventRow>> {
        let query = sqlx::query_as(
            "SELECT host_id, time, kind, rollout_id, NULL::jsonb AS changes
             FROM patch_events WHERE rollout_id = $1 ORDER BY time, host_id",
        );
        Ok(query.bind(rollout).fetch_all(&self.pool.get()).await?)
    }

    /// The events of `hosts` from `from` on, in time order and without their changes.
    pub async fn bare_events(&self, hosts: &[HostId], from: Time) -> Result<Vec<EventRow>> {
        let query = sqlx::query_as(
            "SELECT host_id, time, kind, rollout_id, NULL::jsonb AS changes
             FROM patch_events WHERE host_id = ANY($1) AND time >= $2 ORDER BY time",
        );
        Ok(query.bind(hosts).bind(from).fetch_all(&self.pool.get()).await?)
    }

    /// Every host's changes of labels from `from` on, in time order.
    pub async fn label_events(&self, from: Time) -> Result<Vec<EventRow>> {
        let query = sqlx::query_as(
            "SELECT host_id, time, kind, rollout_id, changes
             FROM patch_events WHERE kind IN ('role_changed', 'relabelled') AND time >= $1
             ORDER BY time",
        );
        Ok(query.bind(from).fetch_all(&self.pool.get()).await?)
    }

    /// The set of changes that a rollout made most often, on one instance type or on all.
    pub async fn commonest_changes(
        &self,
        rollout: &str,
        kind: Option<&str>,
    ) -> Result<Option<Value>> {
        let query = sqlx::query_scalar(
            "SELECT e.changes FROM patch_events e JOIN hosts h ON h.id = e.host_id
             WHERE e.rollout_id = $1 AND e.kind <> 'rolled_back'
               AND ($2::text IS NULL OR h.instance_type = $2)
             GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 1",
        );
        Ok(query.bind(rollout).bind(kind).fetch_optional(&self.pool.get()).await?)
    }

    /// The events of `hosts` from `from` on, in time order.
    pub async fn host_events(&self, hosts: &[HostId], from: Time) -> Result<Vec<EventRow>> {
        let query = "SELECT host_id, time, kind, rollout_id, changes
             FROM patch_events WHERE host_id = ANY($1) AND time >= $2 ORDER BY time";
        Ok(sqlx::query_as(query).bind(hosts).bind(from).fetch_all(&self.pool.get()).await?)
    }
}

pub(crate) async fn touch_rollout(
    connection: &mut PgConnection,
    rollout: &NewRollout,
    time: Time,
) -> Result<()> {
    sqlx::query(
        "INSERT INTO rollouts AS r (id, name, kind, started_at, active_at)
         VALUES ($1, $2, $3, $4, greatest(now(), $4))
         ON CONFLICT (id) DO UPDATE
         SET started_at = least(r.started_at, $4), active_at = greatest(r.active_at, now(), $4),
             revision = r.revision + 1",
    )
    .bind(&rollout.id)
    .bind(&rollout.name)
    .bind(rollout.kind.as_str())
    .bind(time)
    .execute(connection)
    .await?;
    Ok(())
}
