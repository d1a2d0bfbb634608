//! Storing what was read from a Prometheus as reports of its hosts, each stretch of time once.
//!
//! They go into the same log as an agent's reports, so that all else reads them alike. A host's stream
//! and its own measurements each have a mark of how far they are stored, which moves in the same commit.

use std::collections::BTreeMap;

use patchwatch_proto::Host;
use sqlx::PgConnection;
use sqlx::types::Json;

use crate::admission::is_full;
use crate::hosts::filter_labels;
use crate::ingest::{RESUMES_AFTER, column, insert_states};
use crate::reports::{NewReport, insert_reports};
use crate::{HostId, Result, Span, Store, Tier, Time, time_of};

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
    host_id: HostId,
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

    /// Returns how many hosts found no room.
    pub async fn store_followed(
        &self,
        stream: &str,
        hosts: &[FollowedHost],
        (interval_ms, most_hosts): (i32, i64),
        now: Time,
    ) -> Result<usize> {
        self.ensure_partition(Tier::Reports, now.timestamp_millis()).await?;
        let mut transaction = self.begin_indexed().await?;
        if !is_full(&mut transaction, most_hosts).await? {
            create(&mut transaction, hosts, interval_ms, now).await?;
        }
        let names = column(hosts, |host| &*host.name);
        let mut ledgers = lock_ledgers(&mut transaction, &names).await?;
        let mut described = scraped_descriptions(&mut transaction, &names).await?;
        let query = sqlx::query_as(
            "SELECT target, until FROM followed_streams WHERE stream = $1 AND target = ANY($2)",
        );
        let marks: Vec<(String, Time)> = query
            .bind(stream)
            .bind(column(hosts, |host| &*host.target))
            .fetch_all(&mut *transaction)
            .await?;
        let marks = BTreeMap::from_iter(marks);

        let (mut reports, mut states, mut moved) = (Vec::new(), Vec::new(), Vec::new());
        for host in hosts {
            let Some(ledger) = ledgers.iter_mut().find(|ledger| ledger.name == host.name) else {
                continue;
            };
            let mut until = marks.get(&host.target).copied().unwrap_or_default();
            for FollowedWindow { span, stream, own } in &host.windows {
                let [start, end] = [span.from, span.to].map(time_of);
                let is_open = Some(start) >= ledger.scraped_until
                    && ledger.agent_since.is_none_or(|since| end <= since);
                let mut bytes = Vec::new();
                if let Some((description, own)) = own.as_ref().filter(|_| is_open) {
                    if described.get(&host.name) != Some(description) {
                        described.insert(host.name.clone(), description.clone());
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

/// Creates the hosts that are new, as agentless.
async fn create(
    connection: &mut PgConnection,
    hosts: &[FollowedHost],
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
async fn lock_ledgers(connection: &mut PgConnection, names: &[&str]) -> Result<Vec<Ledger>> {
    let query = sqlx::query_as(
        "SELECT h.name, h.instance_type, host_id, stored, scraped_until,
                CASE WHEN NOT agentless THEN coalesce(agent_since, h.first_seen) END AS agent_since
         FROM hosts h JOIN ledgers l ON l.host_id = h.id WHERE h.name = ANY($1) ORDER BY holder FOR NO KEY UPDATE OF l",
    );
    Ok(query.bind(names).fetch_all(connection).await?)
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
