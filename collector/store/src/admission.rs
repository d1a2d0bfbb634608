//! Deciding which host a new sender is.
//!
//! A rebooted machine, a reinstalled one, a clone and a namesake all look alike at first: a new
//! sender that claims a known name. Only time tells them apart. If the name's holder falls silent,
//! the newcomer is its successor; if it reports on, the newcomer is a second machine. Meanwhile the
//! newcomer's reports wait in its spool.

use std::time::Duration;

use chrono::TimeDelta;
use sqlx::PgConnection;
use sqlx::types::Json;

use crate::hosts::filter_labels;
use crate::{Error, HostId, Result, Store, Submission, Time, time_of};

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

impl Holder {
    fn interval(&self) -> TimeDelta {
        TimeDelta::milliseconds(self.interval_ms.into())
    }

    fn silent_from(&self) -> Time {
        self.last_seen + self.interval() * 2 + TimeDelta::seconds(1)
    }
}

impl Store {
    /// Makes the submission's sender the holder of a host, old or new, if that can be decided.
    pub async fn admit(&self, new: &Submission, most_hosts: i64, now: Time) -> Result<Admission> {
        let sender = &new.sender;
        // The commit of the reports that follow makes this one durable.
        let begin = "BEGIN; SET LOCAL synchronous_commit = off";
        let mut transaction = self.pool.begin_with(begin).await?;
        sqlx::query("SELECT pg_advisory_xact_lock(hashtextextended($1, 7741))")
            .bind(&sender.name)
            .execute(&mut *transaction)
            .await?;
        let holders: Vec<Holder> = sqlx::query_as(
            "SELECT host_id, holder, agent_id, boot_id, sequences, last_seen, interval_ms
             FROM ledgers WHERE host_id = ANY(ARRAY(SELECT id FROM hosts WHERE claimed_name = $1))
             ORDER BY holder FOR NO KEY UPDATE",
        )
        .bind(&sender.name)
        .fetch_all(&mut *transaction)
        .await?;
        if holders.iter().any(|holder| holder.holder == sender.key) {
            return Ok(Admission::Admitted { cloned: false });
        }

        let likeness = |h: &Holder| (h.boot_id == sender.boot_id, h.agent_id == sender.agent_id);
        // A namesake's silence says nothing about a sender that is known to be another's successor.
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
            create(&mut transaction, new, sequences, now).await?;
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

/// Counting is dear, so it waits until that many ids have been given out.
async fn is_full(connection: &mut PgConnection, most: i64) -> Result<bool> {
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
        "UPDATE ledgers SET holder = $2, agent_id = $3, boot_id = $4, last_seen = $5
         WHERE host_id = $1",
    )
    .bind(host)
    .bind(&new.sender.key)
    .bind(&new.sender.agent_id)
    .bind(&new.sender.boot_id)
    .bind(now)
    .execute(connection)
    .await?;
    Ok(())
}

async fn create(
    connection: &mut PgConnection,
    new: &Submission,
    sequences: &[u8],
    now: Time,
) -> Result<()> {
    let (sender, report) = (&new.sender, new.reports.first().ok_or(Error::Damaged("submission"))?);
    let host = &report.description.host;
    for number in 1.. {
        let name = if number == 1 { host.name.clone() } else { format!("{}~{number}", host.name) };
        // The first rollup comes at a random point of the cycle, which spreads the fleet's work.
        let created = sqlx::query(
            "WITH host AS (
                 INSERT INTO hosts (name, claimed_name, instance_type, labels, description, first_seen)
                 VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING RETURNING id
             ), ledger AS (
                 INSERT INTO ledgers (host_id, holder, agent_id, boot_id, sequences, last_seen, interval_ms)
                 SELECT id, $7, $8, $9, $10, $11, $12 FROM host
             )
             INSERT INTO cursors (host_id, minutes_due, hours_due)
             SELECT id, $11 + random() * least($12 * 15, 600000) * interval '1 ms', $11 FROM host",
        )
        .bind(&name)
        .bind(&host.name)
        .bind(&host.instance_type)
        .bind(Json(filter_labels(&name, host)))
        .bind(Json(host))
        .bind(time_of(report.time))
        .bind(&sender.key)
        .bind(&sender.agent_id)
        .bind(&sender.boot_id)
        .bind(sequences)
        .bind(now)
        .bind(host.interval_ms as i32)
        .execute(&mut *connection)
        .await?;
        if created.rows_affected() > 0 {
            break;
        }
    }
    Ok(())
}
