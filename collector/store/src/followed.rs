//! Storing what was read from a Prometheus as reports of its hosts, each stretch of time once.
//!
//! They go into the same log as an agent's reports, so that all else reads them alike. A host's stream
//! and its own measurements each have a mark of how far they are stored, which moves in the same commit.

use std::collections::BTreeMap;

use chrono::{TimeDelta, Utc};
use patchwatch_proto::Host;
use sqlx::PgConnection;
use sqlx::types::Json;

use crate::admission::is_full;
use crate::hosts::filter_labels;
use crate::ingest::{RESUMES_AFTER, column, insert_states};
use crate::reports::{NewReport, insert_reports};
use crate::{HostId, Result, Span, Store, Tier, Time, time_of};

/// An agent that took a host over and has then missed this many reports is gone.
const GONE_AFTER_REPORTS: i32 = 12;

/// What Prometheus has of one host.
pub struct FollowedHost {
    /// What its label calls the host.
    pub target: String,
    /// The host to give it to, which is created if need be.
    pub name: String,
    pub node_name: Option<String>,
    /// In time order, and not empty.
    pub windows: Vec<FollowedWindow>,
}

/// Both parts are protobuf `Measurements`, which merge when they are joined end to end.
pub struct FollowedWindow {
    pub span: Span,
    pub stream: Option<Vec<u8>>,
    /// What an agent would say of the host itself. It is left out where one does.
    pub own: Option<(Host, Vec<u8>)>,
}

#[derive(sqlx::FromRow)]
struct Ledger {
    name: String,
    claimed_name: String,
    host_id: HostId,
    last_seen: Time,
    interval_ms: i32,
    stored: i64,
    scraped_until: Option<Time>,
    agent_since: Option<Time>,
    instance_type: Option<String>,
}

impl Store {
    /// The latest description that node_exporter's series gave of each host, by name.
    pub async fn scraped_descriptions(&self, names: &[&str]) -> Result<BTreeMap<String, Host>> {
        scraped_descriptions(&mut *self.pool.get().acquire().await?, names).await
    }

    /// Stores the windows, and returns how many hosts were refused for lack of room. An agent's
    /// silence is measured from no earlier than when this collector `began`.
    pub async fn store_followed(
        &self,
        stream: &str,
        hosts: &[FollowedHost],
        (interval_ms, most_hosts): (i32, i64),
        began: Time,
    ) -> Result<usize> {
        let now = Utc::now();
        self.ensure_partition(Tier::Reports, now.timestamp_millis()).await?;
        let mut transaction = self.begin_indexed().await?;
        // A target stays with its host, whatever that has been renamed to since the round began.
        let known = marks(&mut transaction, stream, hosts).await?;
        let new = Vec::from_iter(hosts.iter().filter(|host| !known.contains_key(&host.target)));
        if !new.is_empty() && !is_full(&mut transaction, most_hosts).await? {
            create(&mut transaction, &new, interval_ms, now).await?;
        }
        let ids = Vec::from_iter(known.values().map(|(id, _)| *id));
        let mut ledgers =
            lock_ledgers(&mut transaction, &ids, &column(&new, |host| &*host.name)).await?;
        let mut described =
            scraped_descriptions(&mut transaction, &column(&ledgers, |one| &*one.name)).await?;
        let marks = marks(&mut transaction, stream, hosts).await?;

        let (mut reports, mut states, mut moved) = (Vec::new(), Vec::new(), Vec::new());
        for host in hosts {
            let (id, mut until) = marks
                .get(&host.target)
                .map_or((None, Time::default()), |(id, until)| (Some(*id), *until));
            let rank = |one: &&mut Ledger| {
                (Some(one.host_id) == id, one.name == host.name, one.claimed_name == host.name)
            };
            let Some(ledger) = ledgers
                .iter_mut()
                .max_by_key(rank)
                .filter(|one| rank(one) != (false, false, false))
            else {
                continue;
            };
            for FollowedWindow { span, stream, own } in &host.windows {
                let [start, end] = [span.from, span.to].map(time_of);
                if own.is_some() && ledger.has_lost_its_agent(start, began) {
                    take_back(&mut transaction, ledger.host_id, interval_ms).await?;
                    ledger.agent_since = None;
                    described.remove(&ledger.name);
                }
                let is_open = Some(start) >= ledger.scraped_until
                    && ledger.agent_since.is_none_or(|since| end <= since);
                let mut bytes = Vec::new();
                if let Some((description, own)) = own.as_ref().filter(|_| is_open) {
                    if described.get(&ledger.name) != Some(description) {
                        described.insert(ledger.name.clone(), description.clone());
                        states.push((ledger.host_id, span.from, description.clone()));
                    }
                    ledger.scraped_until = Some(end);
                    bytes.extend(own);
                }
                if let Some(stream) = stream.as_ref().filter(|_| start >= until) {
                    until = end;
                    bytes.extend(stream);
                }
                if !bytes.is_empty() {
                    ledger.stored += 1;
                    let scraped = own.as_ref().and_then(|(own, _)| own.instance_type.clone());
                    let kind = scraped.filter(|_| is_open).or(ledger.instance_type.clone());
                    reports.push((ledger.host_id, ledger.stored, span.from, kind, bytes));
                }
            }
            moved.push((&*host.target, ledger.host_id, until));
        }
        update_marks(&mut transaction, stream, &ledgers, &moved).await?;
        insert_states(&mut transaction, &states).await?;
        let reports = column(&reports, |(host, ordinal, start, kind, bytes)| NewReport {
            host: *host,
            ordinal: *ordinal,
            start: *start,
            written: now,
            sequence: 0,
            instance_type: kind.clone(),
            measurements: bytes,
        });
        insert_reports(&mut transaction, reports).await?;
        self.commit_rows(transaction).await?;
        Ok(hosts.len() - moved.len())
    }
}

impl Ledger {
    /// Whether the host should become agentless again, which is possible only if it began that way.
    /// `scraped` is when Prometheus saw it.
    fn has_lost_its_agent(&self, scraped: Time, began: Time) -> bool {
        let silence = TimeDelta::milliseconds(self.interval_ms.into()) * GONE_AFTER_REPORTS;
        self.agent_since.is_some()
            && self.scraped_until.is_some()
            && scraped > self.last_seen.max(began) + silence
    }
}

/// If the agent returns, it takes the host over as it did at first.
async fn take_back(connection: &mut PgConnection, host: HostId, interval_ms: i32) -> Result<()> {
    let query = sqlx::query(
        "UPDATE ledgers SET agentless = true, holder = int8send(host_id), agent_id = '', boot_id = '',
                            digest = NULL, newest = NULL, clock_skew_ms = NULL, interval_ms = $2
         WHERE host_id = $1",
    );
    query.bind(host).bind(interval_ms).execute(connection).await?;
    Ok(())
}

/// By target: its host, and how far its stream is stored.
async fn marks(
    connection: &mut PgConnection,
    stream: &str,
    hosts: &[FollowedHost],
) -> Result<BTreeMap<String, (HostId, Time)>> {
    let query = sqlx::query_as(
        "SELECT target, host_id, until FROM followed_streams WHERE stream = $1 AND target = ANY($2)",
    );
    let rows: Vec<(String, HostId, Time)> =
        query.bind(stream).bind(column(hosts, |host| &*host.target)).fetch_all(connection).await?;
    Ok(rows.into_iter().map(|(target, host, until)| (target, (host, until))).collect())
}

/// Creates the hosts that are new, as agentless.
async fn create(
    connection: &mut PgConnection,
    hosts: &[&FollowedHost],
    interval_ms: i32,
    now: Time,
) -> Result<()> {
    let new = Vec::from_iter(hosts.iter().filter_map(|host| {
        let first = host
            .windows
            .iter()
            .find_map(|window| Some((window.span.from, &window.own.as_ref()?.0)))?;
        Some((host, time_of(first.0), first.1))
    }));
    sqlx::query(
        "WITH host AS (
             INSERT INTO hosts (name, claimed_name, node_name, instance_type, labels, description, first_seen)
             SELECT name, * FROM unnest($1::text[], $2::text[], $3::text[], $4::jsonb[], $5::jsonb[], $6::timestamptz[])
                 n (name, node_name, kind, labels, description, first)
             WHERE NOT EXISTS (SELECT FROM hosts WHERE name = n.name)
               AND NOT EXISTS (SELECT FROM hosts WHERE claimed_name = n.name)
             ON CONFLICT DO NOTHING RETURNING id, first_seen
         ), ledger AS (
             INSERT INTO ledgers (host_id, holder, agent_id, boot_id, sequences, last_seen, interval_ms, agentless)
             SELECT id, int8send(id), '', '', '', first_seen, $7, true FROM host
         )
         INSERT INTO cursors (host_id, minutes_due, hours_due) SELECT id, $8, $8 FROM host",
    )
    .bind(column(&new, |(host, ..)| &*host.name))
    .bind(column(&new, |(host, ..)| host.node_name.as_deref()))
    .bind(column(&new, |(.., description)| description.instance_type.as_deref()))
    .bind(column(&new, |(host, _, description)| Json(filter_labels(&host.name, description))))
    .bind(column(&new, |(.., description)| Json(*description)))
    .bind(column(&new, |(_, first, _)| *first))
    .bind(interval_ms)
    .bind(now)
    .execute(connection)
    .await?;
    Ok(())
}

/// In the order in which ingest locks them.
async fn lock_ledgers(
    connection: &mut PgConnection,
    ids: &[HostId],
    names: &[&str],
) -> Result<Vec<Ledger>> {
    let query = sqlx::query_as(
        "SELECT h.name, h.claimed_name, h.instance_type, host_id, last_seen, interval_ms, stored, scraped_until,
                CASE WHEN NOT agentless THEN coalesce(agent_since, h.first_seen) END AS agent_since
         FROM hosts h JOIN ledgers l ON l.host_id = h.id
         WHERE h.id = ANY($2 || ARRAY(SELECT id FROM hosts WHERE name = ANY($1) OR claimed_name = ANY($1)))
         ORDER BY holder FOR NO KEY UPDATE OF l",
    );
    Ok(query.bind(names).bind(ids).fetch_all(connection).await?)
}

async fn scraped_descriptions(
    connection: &mut PgConnection,
    names: &[&str],
) -> Result<BTreeMap<String, Host>> {
    let query = sqlx::query_as(
        "SELECT h.name, s.description FROM hosts h JOIN ledgers l ON l.host_id = h.id,
         LATERAL (SELECT description FROM host_states WHERE host_id = h.id AND time < l.scraped_until
                  ORDER BY time DESC LIMIT 1) s
         WHERE h.name = ANY($1)",
    );
    let rows: Vec<(String, Json<Host>)> = query.bind(names).fetch_all(connection).await?;
    Ok(rows.into_iter().map(|(name, Json(host))| (name, host)).collect())
}

/// An agentless host was last seen when Prometheus last saw it, however long ago that was.
async fn update_marks(
    connection: &mut PgConnection,
    stream: &str,
    ledgers: &[Ledger],
    moved: &[(&str, HostId, Time)],
) -> Result<()> {
    sqlx::query(
        "WITH marked AS (
             INSERT INTO followed_streams SELECT $5, * FROM unnest($6::text[], $7::bigint[], $8::timestamptz[])
             ON CONFLICT (stream, target) DO UPDATE SET until = excluded.until
         )
         UPDATE ledgers l SET stored = n.stored, scraped_until = n.until, agent_since = n.agent_since,
             resumed_at = CASE WHEN n.until > last_seen + $9 THEN now() ELSE resumed_at END,
             last_seen = CASE WHEN agentless THEN coalesce(n.until, last_seen) ELSE last_seen END
         FROM unnest($1::bigint[], $2::bigint[], $3::timestamptz[], $4::timestamptz[]) n (host_id, stored, until, agent_since)
         WHERE l.host_id = n.host_id",
    )
    .bind(column(ledgers, |ledger| ledger.host_id))
    .bind(column(ledgers, |ledger| ledger.stored))
    .bind(column(ledgers, |ledger| ledger.scraped_until))
    .bind(column(ledgers, |ledger| ledger.agent_since))
    .bind(stream)
    .bind(column(moved, |(target, ..)| *target))
    .bind(column(moved, |(_, host, _)| *host))
    .bind(column(moved, |(.., until)| *until))
    .bind(RESUMES_AFTER)
    .execute(connection)
    .await?;
    Ok(())
}
