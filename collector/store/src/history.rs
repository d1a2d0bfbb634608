//! Hosts' descriptions over time, and the patch events drawn from them.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_proto::{Fingerprint, Host};
use patchwatch_summary::EventKind;
use serde_json::Value;
use sqlx::types::Json;

use crate::connection::{Lock, Transaction, try_lock};
use crate::hosts::filter_labels;
use crate::ingest::column;
use crate::rollouts::touch_rollout;
use crate::{HostId, NewRollout, Result, Store, Time};

/// A transaction in which one collector turns new descriptions into patch events.
pub struct HistoryTransaction(Transaction);

/// A host that has a description not yet examined.
#[derive(sqlx::FromRow)]
pub struct HostHistory {
    pub id: HostId,
    name: String,
    /// The changes of the event by which it joined a rollout, if it did.
    pub joined: Option<Value>,
    /// Its latest description.
    #[sqlx(json)]
    latest: Host,
    /// Whether its earliest state is among those not yet examined.
    #[sqlx(skip)]
    pub first_is_new: bool,
    /// Those that differ from the one before in fingerprint, boot or labels, oldest first and not
    /// empty. To save memory they have no context, and a fingerprint only where it changed.
    #[sqlx(skip)]
    pub states: Vec<StateRow>,
}

#[derive(Debug, sqlx::FromRow)]
pub struct StateRow {
    #[sqlx(rename = "host_id")]
    pub host: HostId,
    pub time: Time,
    #[sqlx(json)]
    pub description: Host,
}

/// What a history shows.
pub struct Examined {
    pub history: HostHistory,
    pub events: Vec<NewEvent>,
}

/// A host that has joined no rollout, with the kernel that it had when it first appeared.
#[derive(sqlx::FromRow)]
pub struct Newcomer {
    pub id: HostId,
    pub first_seen: Time,
    pub kernel: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NewEvent {
    pub time: Time,
    pub kind: EventKind,
    pub rollout: Option<NewRollout>,
    pub changes: Value,
}

/// How far back a host's history is read. Events before that stand as they are.
const MOST_STATES: usize = 5000;

/// The parts of a state's description that can make an event.
macro_rules! essence {
    ($state:literal) => {
        concat!(
            "jsonb_build_array(",
            $state,
            ".description -> 'fingerprint', ",
            $state,
            ".description -> 'boot_id', ",
            $state,
            ".description -> 'labels')"
        )
    };
}

impl HostHistory {
    /// Whether `states` reach back to the host's first.
    pub fn is_whole(&self) -> bool {
        self.states.len() < MOST_STATES
    }

    /// Fills in the labels that the agent lacks from those that Prometheus gave, so that installing
    /// an agent does not move the host to another cohort.
    fn inherit_scraped_labels(&mut self) {
        let is_scraped = self.states.iter().scan(false, |is, state| {
            *is = state.description.fingerprint.as_ref().map_or(*is, |print| print.scraped);
            Some((*is, &state.description))
        });
        if let Some((_, scraped)) = is_scraped.filter(|(is, _)| *is).last() {
            let own = std::mem::replace(&mut self.latest.labels, scraped.labels.clone());
            self.latest.labels.extend(own);
            self.latest.instance_type =
                self.latest.instance_type.take().or(scraped.instance_type.clone());
        }
    }
}

impl Store {
    /// `None` if there is nothing to examine, or another collector is at it.
    pub async fn examine(
        &self,
        most_hosts: i64,
    ) -> Result<Option<(HistoryTransaction, Vec<HostHistory>)>> {
        if !self.has_unexamined_states().await? {
            return Ok(None);
        }
        let mut transaction = self.begin_indexed().await?;
        if !try_lock(&mut transaction, Lock::HostHistory).await? {
            return Ok(None);
        }
        // A late state may change whether the one after it is a repeat.
        let earliest: Vec<(HostId, Time)> = sqlx::query_as(concat!(
            "WITH new AS (
                 SELECT host_id, time FROM host_states WHERE NOT examined AND host_id = ANY(ARRAY(
                     SELECT DISTINCT host_id FROM host_states WHERE NOT examined ORDER BY 1 LIMIT $1))
             ), touched AS (
                 TABLE new UNION
                 SELECT host_id, (SELECT min(time) FROM host_states
                                  WHERE host_id = new.host_id AND time > new.time) FROM new
             ), settled AS (
                 UPDATE host_states s SET examined = true, repeats = coalesce(", essence!("s"), " = (
                     SELECT ", essence!("p"), " FROM host_states p
                     WHERE p.host_id = s.host_id AND p.time < s.time ORDER BY p.time DESC LIMIT 1), false)
                 FROM touched t WHERE s.host_id = t.host_id AND s.time = t.time
             )
             SELECT host_id, min(time) FROM new GROUP BY 1",
)).bind(most_hosts).fetch_all(&mut *transaction).await?;
        let earliest = BTreeMap::from_iter(earliest);
        let mut hosts: Vec<HostHistory> = sqlx::query_as(
            "SELECT id, name,
                    (SELECT changes FROM patch_events WHERE host_id = id AND kind = 'joined' LIMIT 1) AS joined,
                    (SELECT s.description FROM host_states s WHERE host_id = id ORDER BY time DESC LIMIT 1) AS latest
             FROM hosts WHERE id = ANY($1) ORDER BY id",
).bind(Vec::from_iter(earliest.keys().copied())).fetch_all(&mut *transaction).await?;
        let states: Vec<StateRow> = sqlx::query_as(
            "SELECT host_id, time,
                    CASE WHEN d -> 'fingerprint' = lag(d -> 'fingerprint') OVER (PARTITION BY host_id ORDER BY time)
                         THEN d - 'fingerprint' ELSE d END AS description
             FROM unnest($1::bigint[]) h (id),
             LATERAL (SELECT host_id, time, description - 'context' - 'unavailable' AS d FROM host_states
                      WHERE host_id = h.id AND NOT repeats ORDER BY time DESC LIMIT $2) s",
).bind(column(&hosts, |host| host.id)).bind(MOST_STATES as i64).fetch_all(&mut *transaction).await?;
        for state in states {
            if let Ok(at) = hosts.binary_search_by_key(&state.host, |host| host.id) {
                hosts[at].states.push(state);
            }
        }
        hosts.retain(|host| !host.states.is_empty());
        for host in &mut hosts {
            host.states.sort_by_key(|state| state.time);
            host.first_is_new = earliest.get(&host.id) == Some(&host.states[0].time);
            host.inherit_scraped_labels();
        }
        // Done first, since a backlog can make a host the established peer of another in this round.
        sqlx::query(
            "UPDATE hosts h SET first_seen = n.first
             FROM unnest($1::bigint[], $2::timestamptz[]) n (id, first)
             WHERE h.id = n.id AND h.first_seen > n.first",
        )
        .bind(column(&hosts, |host| host.id))
        .bind(column(&hosts, |host| host.states[0].time))
        .execute(&mut *transaction)
        .await?;
        Ok(Some((HistoryTransaction(transaction), hosts)))
    }

    pub async fn has_unexamined_states(&self) -> Result<bool> {
        let query = sqlx::query_scalar(
            "SELECT min(host_id) IS NOT NULL FROM host_states WHERE NOT examined",
        );
        Ok(query.fetch_one(&self.pool.get()).await?)
    }
}

impl HistoryTransaction {
    /// The fingerprints of the hosts of an instance type that were there before `time`, as they were then.
    pub async fn established(
        &mut self,
        kind: Option<&str>,
        time: Time,
    ) -> Result<Vec<Fingerprint>> {
        let prints: Vec<Json<Option<Fingerprint>>> = sqlx::query_scalar(
            "SELECT DISTINCT coalesce(s.description -> 'fingerprint', 'null') FROM (
                 SELECT h.id FROM hosts h JOIN ledgers l ON l.host_id = h.id
                 WHERE coalesce(h.instance_type, '') = $1 AND h.first_seen < $2
                   AND l.last_seen > $2 - interval '1 day' ORDER BY h.first_seen LIMIT 200) peers,
             LATERAL (SELECT description FROM host_states WHERE host_id = peers.id AND time <= $2
                      ORDER BY time DESC LIMIT 1) s",
        )
        .bind(kind.unwrap_or_default())
        .bind(time)
        .fetch_all(&mut *self.0)
        .await?;
        Ok(prints.into_iter().filter_map(|print| print.0).collect())
    }

    /// The hosts of an instance type that first appeared after `time`, and joined no rollout.
    pub async fn newcomers(&mut self, kind: Option<&str>, time: Time) -> Result<Vec<Newcomer>> {
        let query = sqlx::query_as(
            "SELECT id, first_seen, kernel FROM hosts,
             LATERAL (SELECT description #>> '{fingerprint,kernel}' AS kernel FROM host_states
                      WHERE host_id = id ORDER BY time LIMIT 1) s
             WHERE coalesce(instance_type, '') = $1 AND first_seen > $2 AND kernel IS NOT NULL
               AND NOT EXISTS (SELECT FROM patch_events WHERE host_id = id AND kind = 'joined')",
        );
        Ok(query.bind(kind.unwrap_or_default()).bind(time).fetch_all(&mut *self.0).await?)
    }

    /// Has the hosts' first states examined again.
    pub async fn reconsider(&mut self, hosts: &[HostId]) -> Result<()> {
        let query = sqlx::query(
            "UPDATE host_states s SET examined = false WHERE host_id = ANY($1)
             AND time = (SELECT min(time) FROM host_states WHERE host_id = s.host_id)",
        );
        query.bind(hosts).execute(&mut *self.0).await?;
        Ok(())
    }

    pub async fn has_rollout(&mut self, id: &str) -> Result<bool> {
        let query = sqlx::query_scalar("SELECT EXISTS (SELECT FROM rollouts WHERE id = $1)");
        Ok(query.bind(id).fetch_one(&mut *self.0).await?)
    }

    /// Records the hosts' events and latest descriptions, and that their states need no second look.
    pub async fn commit(mut self, hosts: &[Examined]) -> Result<()> {
        self.replace_events(hosts).await?;
        let rows = column(hosts, |host| (&host.history, &host.history.latest));
        sqlx::query(
            "UPDATE hosts h
             SET instance_type = n.instance_type, labels = n.labels, description = n.description
             FROM unnest($1::bigint[], $2::text[], $3::jsonb[], $4::jsonb[])
                  n (id, instance_type, labels, description)
             WHERE h.id = n.id AND h.description <> n.description",
        )
        .bind(column(&rows, |(history, _)| history.id))
        .bind(column(&rows, |(_, host)| host.instance_type.as_deref()))
        .bind(column(&rows, |(history, host)| Json(filter_labels(&history.name, host))))
        .bind(column(&rows, |(_, host)| Json(*host)))
        .execute(&mut *self.0)
        .await?;
        Ok(self.0.commit().await?)
    }

    /// Also touches the rollouts that gain or lose an event.
    async fn replace_events(&mut self, hosts: &[Examined]) -> Result<()> {
        let from = |Examined { history, .. }: &Examined| {
            history.states.get(usize::from(!history.is_whole())).map(|s| s.time)
        };
        let old: Vec<(HostId, Time, String, Option<String>)> = sqlx::query_as(
            "DELETE FROM patch_events e USING unnest($1::bigint[], $2::timestamptz[]) n (id, first)
             WHERE e.host_id = n.id AND e.time >= n.first RETURNING host_id, time, kind, rollout_id",
        )
        .bind(column(hosts, |host| host.history.id))
        .bind(column(hosts, from))
        .fetch_all(&mut *self.0)
        .await?;
        let mut old = BTreeSet::from_iter(old);
        let events: Vec<_> = hosts
            .iter()
            .flat_map(|host| host.events.iter().map(|event| (host.history.id, event)))
            .collect();
        let id_of = |event: &NewEvent| event.rollout.as_ref().map(|rollout| rollout.id.clone());
        let mut touched = BTreeMap::<_, (&NewRollout, Time)>::new();
        for (host, event) in &events {
            let is_new =
                !old.remove(&(*host, event.time, event.kind.as_str().to_owned(), id_of(event)));
            if let Some(rollout) = event.rollout.as_ref().filter(|_| is_new) {
                let (_, earliest) = touched.entry(&rollout.id).or_insert((rollout, event.time));
                *earliest = event.time.min(*earliest);
            }
        }
        for (rollout, earliest) in touched.into_values() {
            touch_rollout(&mut self.0, rollout, earliest).await?;
        }
        sqlx::query(
            "WITH revised AS (UPDATE rollouts SET revision = revision + 1 WHERE id = ANY($6))
             INSERT INTO patch_events
             SELECT * FROM unnest($1::bigint[], $2::timestamptz[], $3::text[], $4::text[], $5::jsonb[])",
        )
        .bind(column(&events, |(host, _)| *host))
        .bind(column(&events, |(_, event)| event.time))
        .bind(column(&events, |(_, event)| event.kind.as_str()))
        .bind(column(&events, |(_, event)| id_of(event)))
        .bind(column(&events, |(_, event)| &event.changes))
        .bind(old.into_iter().filter_map(|(.., id)| id).collect::<Vec<_>>())
        .execute(&mut *self.0)
        .await?;
        Ok(())
    }
}
