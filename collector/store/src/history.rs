//! Hosts' descriptions over time, and the patch events drawn from them.

use patchwatch_proto::{Fingerprint, Host};
use serde_json::Value;
use sqlx::types::Json;

use crate::connection::{Lock, Transaction, try_lock};
use crate::hosts::filter_labels;
use crate::ingest::column;
use crate::rollouts::touch_rollout;
use crate::{HostId, NewRollout, Result, Store, Time};

/// A transaction in which one collector turns new descriptions into patch events.
pub struct Examination(Transaction);

#[derive(Debug, sqlx::FromRow)]
pub struct HostState {
    pub time: Time,
    #[sqlx(json)]
    pub description: Host,
    pub examined: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NewEvent {
    pub time: Time,
    pub kind: &'static str,
    pub rollout: Option<NewRollout>,
    pub changes: Value,
}

impl Store {
    /// `None` if there is nothing to examine, or another collector is at it.
    pub async fn examine(&self, most: i64) -> Result<Option<(Examination, Vec<HostId>)>> {
        let waiting = "SELECT DISTINCT host_id FROM host_states WHERE NOT examined LIMIT $1";
        let hosts: Vec<_> = sqlx::query_scalar(waiting).bind(most).fetch_all(&self.pool).await?;
        if hosts.is_empty() {
            return Ok(None);
        }
        let mut transaction = self.begin_indexed().await?;
        let locked = try_lock(&mut transaction, Lock::History).await?;
        Ok(locked.then_some((Examination(transaction), hosts)))
    }

    pub async fn has_unexamined_states(&self) -> Result<bool> {
        let query =
            sqlx::query_scalar("SELECT EXISTS (SELECT FROM host_states WHERE NOT examined)");
        Ok(query.fetch_one(&self.pool).await?)
    }
}

impl Examination {
    /// The host's name, and its latest states, oldest first.
    pub async fn states(&mut self, host: HostId) -> Result<(String, Vec<HostState>)> {
        let name = sqlx::query_scalar("SELECT name FROM hosts WHERE id = $1").bind(host);
        let name = name.fetch_one(&mut *self.0).await?;
        let states = sqlx::query_as(
            "SELECT * FROM (SELECT time, description, examined FROM host_states
                            WHERE host_id = $1 ORDER BY time DESC LIMIT $2) s ORDER BY time",
        );
        Ok((name, states.bind(host).bind(Self::MOST_STATES).fetch_all(&mut *self.0).await?))
    }

    /// The fingerprints of the hosts of an instance type that were there before `time`.
    pub async fn established(
        &mut self,
        kind: Option<&str>,
        time: Time,
    ) -> Result<Vec<Fingerprint>> {
        let prints: Vec<Json<Option<Fingerprint>>> = sqlx::query_scalar(
            "SELECT DISTINCT description -> 'fingerprint' FROM (
                 SELECT h.description FROM hosts h JOIN ledgers l ON l.host_id = h.id
                 WHERE (h.instance_type = $1 OR ($1 IS NULL AND h.instance_type IS NULL))
                   AND h.first_seen < $2 AND l.last_seen > $2 - interval '1 day' LIMIT 500) peers",
        )
        .bind(kind)
        .bind(time)
        .fetch_all(&mut *self.0)
        .await?;
        Ok(prints.into_iter().filter_map(|print| print.0).collect())
    }

    pub async fn has_rollout(&mut self, id: &str) -> Result<bool> {
        let query = sqlx::query_scalar("SELECT EXISTS (SELECT FROM rollouts WHERE id = $1)");
        Ok(query.bind(id).fetch_one(&mut *self.0).await?)
    }

    /// The changes of the event by which a host joined a rollout, if it did.
    pub async fn joining_changes(&mut self, host: HostId) -> Result<Option<Value>> {
        let query = "SELECT changes FROM patch_events WHERE host_id = $1 AND kind = 'joined'";
        Ok(sqlx::query_scalar(query).bind(host).fetch_optional(&mut *self.0).await?)
    }

    /// Makes `events` the host's events from `from` on, and touches the rollouts that this alters.
    pub async fn replace_events(
        &mut self,
        host: HostId,
        from: Time,
        events: &[NewEvent],
    ) -> Result<()> {
        let old: Vec<(Time, String, Option<String>)> = sqlx::query_as(
            "DELETE FROM patch_events WHERE host_id = $1 AND time >= $2
             RETURNING time, kind, rollout_id",
        )
        .bind(host)
        .bind(from)
        .fetch_all(&mut *self.0)
        .await?;
        let mut gone = old.clone();
        for event in events {
            let id = event.rollout.as_ref().map(|rollout| rollout.id.clone());
            let identity = (event.time, event.kind.to_owned(), id);
            gone.retain(|event| *event != identity);
            if let Some(rollout) = event.rollout.as_ref().filter(|_| !old.contains(&identity)) {
                touch_rollout(&mut self.0, rollout, event.time).await?;
            }
            let insert = sqlx::query("INSERT INTO patch_events VALUES ($1, $2, $3, $4, $5)");
            let insert = insert.bind(host).bind(event.time).bind(event.kind).bind(identity.2);
            insert.bind(&event.changes).execute(&mut *self.0).await?;
        }
        for id in gone.into_iter().filter_map(|(.., id)| id) {
            let query = sqlx::query("UPDATE rollouts SET revision = revision + 1 WHERE id = $1");
            query.bind(id).execute(&mut *self.0).await?;
        }
        Ok(())
    }

    /// Records the host's latest description, and that `states` need no second look.
    ///
    /// `redundant` are the times of states that no late report can make useful again.
    pub async fn settle(
        &mut self,
        (host, name): (HostId, &str),
        states: &[HostState],
        redundant: &[Time],
    ) -> Result<()> {
        let (Some(first), Some(last)) = (states.first(), states.last()) else { return Ok(()) };
        sqlx::query(
            "WITH forgotten AS (
                 DELETE FROM host_states WHERE host_id = $1 AND time = ANY($7)
             ), examined AS (
                 UPDATE host_states SET examined = true
                 WHERE host_id = $1 AND NOT examined AND time <> ALL($7)
                   AND (time = ANY($6) OR (time < $5 AND $8))
             )
             UPDATE hosts SET instance_type = $2, labels = $3, description = $4,
                              first_seen = least(first_seen, $5)
             WHERE id = $1 AND (description <> $4 OR first_seen > $5)",
        )
        .bind(host)
        .bind(&last.description.instance_type)
        .bind(Json(filter_labels(name, &last.description)))
        .bind(Json(&last.description))
        .bind(first.time)
        .bind(column(states, |state| state.time))
        .bind(redundant)
        .bind(states.len() as i64 >= Self::MOST_STATES)
        .execute(&mut *self.0)
        .await?;
        Ok(())
    }

    /// How far back a host's history is read.
    pub const MOST_STATES: i64 = 1000;

    pub async fn commit(self) -> Result<()> {
        Ok(self.0.commit().await?)
    }
}
