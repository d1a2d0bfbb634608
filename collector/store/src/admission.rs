//! Deciding which host a new sender is.
//!
//! A rebooted machine, a reinstalled one, a clone and another machine with the same name all look
//! alike at first: a new sender that claims a known name. Only waiting tells them apart. If the
//! name's current holder falls silent, the new sender replaces it. If the holder keeps reporting,
//! the new sender is a second machine. Meanwhile the new sender's reports wait in its spool.

use std::time::Duration;

use chrono::TimeDelta;
use sqlx::PgConnection;
use sqlx::types::Json;

use crate::connection::BRIEF;
use crate::hosts::filter_labels;
use crate::ingest::column;
use crate::{HostId, Result, Store, Submission, Time, time_of};

/// The answer to a new sender.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// `cloned`: another machine reports with the same agent id.
    Admitted { cloned: bool },
    /// It is too early to tell whether the name's holder has stopped.
    Wait(Duration),
    /// The collector holds as many hosts as it may.
    Full,
}

#[derive(sqlx::FromRow)]
struct Holder {
    host_id: HostId,
    holder: Vec<u8>,
    agent_id: String,
    boot_id: String,
    sequences: Vec<u8>,
    last_seen: Time,
    interval_ms: i32,
}

/// A holder is silent once it has missed this many reports.
const SILENT_INTERVALS: i32 = 2;
const SILENT_SLACK_MS: i32 = 1000;
const MOST_NAMESAKES: u32 = 1000;

impl Holder {
    fn interval(&self) -> TimeDelta {
        TimeDelta::milliseconds(self.interval_ms.into())
    }

    fn silent_from(&self) -> Time {
        self.last_seen
            + self.interval() * SILENT_INTERVALS
            + TimeDelta::milliseconds(SILENT_SLACK_MS.into())
    }
}

impl Store {
    /// Makes the submission's sender the holder of a host, old or new, if that can be decided.
    pub async fn admit(&self, new: &Submission, most_hosts: i64, now: Time) -> Result<Admission> {
        let sender = &new.sender;
        // The commit of the reports that follow makes this one durable.
        let mut transaction =
            self.begin_with(&[BRIEF, &["synchronous_commit = off"]].concat()).await?;
        sqlx::query("SELECT pg_advisory_xact_lock(hashtextextended($1, 7741))")
            .bind(&sender.name)
            .execute(&mut *transaction)
            .await?;
        let holders: Vec<Holder> = sqlx::query_as(
            "SELECT host_id, holder, agent_id, boot_id, sequences, last_seen, interval_ms
             FROM ledgers WHERE host_id = ANY(ARRAY(SELECT id FROM hosts WHERE $1 IN (claimed_name, name)))
             ORDER BY holder FOR NO KEY UPDATE",
        )
        .bind(&sender.name)
        .fetch_all(&mut *transaction)
        .await?;
        if holders.iter().any(|holder| holder.holder == sender.key) {
            return Ok(Admission::Admitted { cloned: false });
        }

        let likeness = |h: &Holder| (h.boot_id == sender.boot_id, h.agent_id == sender.agent_id);
        // Consider only the holders that best match this sender's boot id and agent id. Another
        // host with the same name may be silent for unrelated reasons.
        let closest = holders.iter().map(likeness).max();
        let candidates: Vec<_> = holders.iter().filter(|h| Some(likeness(h)) == closest).collect();
        let mut cloned = false;
        if let Some(silent) = candidates.iter().find(|holder| holder.silent_from() <= now) {
            take_over(&mut transaction, silent.host_id, new, now).await?;
        } else {
            if !candidates.is_empty() {
                let asked = first_asked(&mut transaction, new, now).await?;
                // A request in flight may land just after its sender has gone.
                let undecided =
                    candidates.iter().filter(|h| h.last_seen <= asked + h.interval() / 2);
                if let Some(until) = undecided.map(|holder| holder.silent_from()).min() {
                    transaction.commit().await?;
                    return Ok(Admission::Wait((until - now).to_std().unwrap_or_default()));
                }
            }
            if is_full(&mut transaction, most_hosts).await? {
                return Ok(Admission::Full);
            }
            // A clone inherits the original's spool, whose reports are stored already.
            let original = holders.iter().find(|holder| holder.agent_id == sender.agent_id);
            cloned = original.is_some();
            let sequences = original.map_or(&[][..], |holder| &holder.sequences);
            for number in 1..=MOST_NAMESAKES {
                let suffix = if number == 1 { String::new() } else { format!("~{number}") };
                let name = format!("{}{suffix}", sender.name);
                match create(&mut transaction, &[(&name, new)], sequences, now).await? {
                    0 if number == MOST_NAMESAKES => return Ok(Admission::Full),
                    0 => {}
                    _ => break,
                }
            }
        }
        if !holders.is_empty() {
            sqlx::query("DELETE FROM claims WHERE holder = $1 OR asked < $2 - interval '1 hour'")
                .bind(&sender.key)
                .bind(now)
                .execute(&mut *transaction)
                .await?;
        }
        transaction.commit().await?;
        Ok(Admission::Admitted { cloned })
    }
}

async fn first_asked(connection: &mut PgConnection, new: &Submission, now: Time) -> Result<Time> {
    let query = sqlx::query_scalar(
        "INSERT INTO claims VALUES ($1, $2)
         ON CONFLICT (holder) DO UPDATE SET asked = claims.asked RETURNING asked",
    );
    Ok(query.bind(&new.sender.key).bind(now).fetch_one(connection).await?)
}

/// Counting hosts is slow, so it is skipped until `most` ids have been given out.
pub(crate) async fn is_full(connection: &mut PgConnection, most: i64) -> Result<bool> {
    let query = sqlx::query_scalar(
        "SELECT CASE WHEN coalesce((SELECT max(id) FROM hosts), 0) < $1 THEN false
                ELSE (SELECT count(*) FROM hosts h JOIN ledgers l ON l.host_id = h.id
                      WHERE h.retired_at IS NULL OR h.retired_at < l.last_seen) >= $1 END",
    );
    Ok(query.bind(most).fetch_one(connection).await?)
}

async fn take_over(
    connection: &mut PgConnection,
    host: HostId,
    new: &Submission,
    now: Time,
) -> Result<()> {
    sqlx::query(
        "WITH renamed AS (UPDATE hosts SET claimed_name = $6 WHERE id = $1 AND claimed_name <> $6)
         UPDATE ledgers SET holder = $2, agent_id = $3, boot_id = $4, last_seen = $5 WHERE host_id = $1",
    )
    .bind(host)
    .bind(&new.sender.key)
    .bind(&new.sender.agent_id)
    .bind(&new.sender.boot_id).bind(now).bind(&new.sender.name)
    .execute(connection)
    .await?;
    Ok(())
}

/// Admits in three statements the senders about which there is no doubt, since a whole fleet can
/// start or reboot at once: those with a new name, the next boots of hosts that fell silent, and the
/// first agents of agentless hosts.
///
/// `reporting` are the hosts whose holders have reports in this very commit.
pub(crate) async fn admit_plain_cases(
    connection: &mut PgConnection,
    senders: &[&Submission],
    reporting: &[HostId],
    most_hosts: i64,
    now: Time,
) -> Result<()> {
    sqlx::query(
        "UPDATE ledgers l SET holder = n.holder, boot_id = n.boot_id, last_seen = $5
         FROM unnest($1::text[], $2::bytea[], $3::text[], $4::text[]) n (name, holder, agent_id, boot_id),
              LATERAL (SELECT min(id), count(*) FROM hosts WHERE claimed_name = n.name) h (id, namesakes)
         WHERE l.host_id = h.id AND h.namesakes = 1 AND l.agent_id = n.agent_id
           AND l.host_id <> ALL($8)
           AND l.last_seen + (l.interval_ms * $6 + $7) * interval '1 ms' <= $5",
    )
    .bind(column(senders, |new| &*new.sender.name))
    .bind(column(senders, |new| &*new.sender.key))
    .bind(column(senders, |new| &*new.sender.agent_id))
    .bind(column(senders, |new| &*new.sender.boot_id))
    .bind(now)
    .bind(SILENT_INTERVALS)
    .bind(SILENT_SLACK_MS).bind(reporting)
    .execute(&mut *connection)
    .await?;
    take_over_agentless_hosts(connection, senders, now).await?;
    if !is_full(connection, most_hosts - senders.len() as i64 + 1).await? {
        let named = column(senders, |new| (&*new.sender.name, *new));
        create(connection, &named, &[], now).await?;
    }
    Ok(())
}

/// An agent takes over the agentless host of its name. The host keeps the name that it has.
async fn take_over_agentless_hosts(
    connection: &mut PgConnection,
    senders: &[&Submission],
    now: Time,
) -> Result<()> {
    sqlx::query(
        "WITH taken AS (
             UPDATE ledgers l SET holder = n.holder, agent_id = n.agent_id, boot_id = n.boot_id, last_seen = $6,
                                  agentless = false, agent_since = n.first
             FROM unnest($1::text[], $2::bytea[], $3::text[], $4::text[], $5::timestamptz[])
                      n (name, holder, agent_id, boot_id, first),
                  LATERAL (SELECT id FROM hosts WHERE claimed_name = n.name
                           UNION ALL SELECT id FROM hosts WHERE node_name = n.name LIMIT 1) h
             WHERE l.host_id = h.id AND l.agentless RETURNING l.host_id, n.name
         )
         UPDATE hosts SET claimed_name = taken.name FROM taken WHERE id = taken.host_id",
    )
    .bind(column(senders, |new| &*new.sender.name))
    .bind(column(senders, |new| &*new.sender.key))
    .bind(column(senders, |new| &*new.sender.agent_id))
    .bind(column(senders, |new| &*new.sender.boot_id))
    .bind(column(senders, |new| new.reports.first().map_or(now, |first| time_of(first.time))))
    .bind(now)
    .execute(connection)
    .await?;
    Ok(())
}

/// Creates a host under each name that is free, and returns how many were.
async fn create(
    connection: &mut PgConnection,
    named: &[(&str, &Submission)],
    sequences: &[u8],
    now: Time,
) -> Result<u64> {
    let mut seen = std::collections::BTreeSet::new();
    let rows = named.iter().filter(|(name, _)| seen.insert(*name));
    let rows: Vec<_> = rows
        .filter_map(|(name, new)| {
            let first = new.reports.first()?;
            Some((*name, &new.sender, first.time, first.description.host()))
        })
        .collect();
    // The first rollup comes at a random point of the cycle, which spreads the fleet's work.
    let created = sqlx::query(
        "WITH new AS (
             SELECT * FROM unnest($1::text[], $2::text[], $3::text[], $4::jsonb[], $5::jsonb[],
                                  $6::timestamptz[], $7::bytea[], $8::text[], $9::text[], $10::integer[])
                 n (name, claimed, kind, labels, description, first, holder, agent_id, boot_id, interval_ms)
             WHERE NOT EXISTS (SELECT FROM hosts WHERE name = n.name)
               AND NOT EXISTS (SELECT FROM hosts WHERE claimed_name = n.name)
         ), host AS (
             INSERT INTO hosts (name, claimed_name, instance_type, labels, description, first_seen)
             SELECT name, claimed, kind, labels, description, first FROM new
             ON CONFLICT DO NOTHING RETURNING id, array_position($1, name::text COLLATE \"default\") AS n
         ), ledger AS (
             INSERT INTO ledgers (host_id, holder, agent_id, boot_id, sequences, last_seen, interval_ms)
             SELECT id, $7[n], $8[n], $9[n], $11, $12, $10[n] FROM host
         )
         INSERT INTO cursors (host_id, minutes_due, hours_due)
         SELECT id, $12 + random() * least($10[n] * 18, 600000) * interval '1 ms',
                $12 + interval '10 minutes' FROM host",
    )
    .bind(column(&rows, |(name, ..)| *name))
    .bind(column(&rows, |(_, sender, ..)| &*sender.name))
    .bind(column(&rows, |(.., host)| host.instance_type.as_deref()))
    .bind(column(&rows, |(name, .., host)| Json(filter_labels(name, host))))
    .bind(column(&rows, |(.., host)| Json(host)))
    .bind(column(&rows, |(.., first, _)| time_of(*first)))
    .bind(column(&rows, |(_, sender, ..)| &*sender.key))
    .bind(column(&rows, |(_, sender, ..)| &*sender.agent_id))
    .bind(column(&rows, |(_, sender, ..)| &*sender.boot_id))
    .bind(column(&rows, |(.., host)| host.interval_ms as i32))
    .bind(sequences)
    .bind(now)
    .execute(connection)
    .await?;
    Ok(created.rows_affected())
}
