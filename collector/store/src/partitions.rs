//! The three tiers of measurements: making their partitions, and dropping expired ones.

use std::time::Duration;

use patchwatch_summary::{DAY, HOUR, floor};
use sqlx::AssertSqlSafe;

use crate::connection::{Lock, lock};
use crate::{Result, Store, Time, time_of};

/// A table of measurements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Reports,
    Minutes,
    Hours,
}

/// How long each tier is kept, at least.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub reports: Duration,
    pub minutes: Duration,
    pub hours: Duration,
}

impl Tier {
    pub(crate) const ALL: [Self; 3] = [Self::Reports, Self::Minutes, Self::Hours];

    pub(crate) fn table(self) -> &'static str {
        match self {
            Self::Reports => "reports",
            Self::Minutes => "minutes",
            Self::Hours => "hours",
        }
    }

    fn partition_width(self) -> i64 {
        match self {
            Self::Reports => HOUR / 2,
            Self::Minutes => HOUR,
            Self::Hours => 7 * DAY,
        }
    }

    /// Storage parameters for a partition. Rows are never updated, so the short-lived tiers need no vacuum. Their
    /// statistics barely change, but by default Postgres would analyze them again each time they grow by 10%.
    fn storage(self) -> &'static str {
        match self {
            Self::Reports | Self::Minutes => {
                "toast_tuple_target = 8160, autovacuum_vacuum_insert_threshold = -1, \
                 autovacuum_analyze_scale_factor = 4"
            }
            // They are scanned for their small columns, so their large ones go out of line.
            Self::Hours => "toast_tuple_target = 1024, autovacuum_analyze_scale_factor = 1",
        }
    }

    fn partition_name(self, start: i64) -> String {
        format!("{}_{}", self.table(), time_of(start).format(NAME_FORMAT))
    }
}

const NAME_FORMAT: &str = "%Y%m%d_%H%M";

impl Retention {
    /// The earliest time for which `tier` is sure to be whole.
    pub fn horizon(&self, tier: Tier, now: Time) -> i64 {
        let kept = match tier {
            Tier::Reports => self.reports,
            Tier::Minutes => self.minutes,
            Tier::Hours => self.hours,
        };
        now.timestamp_millis().saturating_sub(kept.as_millis().try_into().unwrap_or(i64::MAX))
    }
}

impl Store {
    /// Drops what has outlived its retention, and returns the partitions dropped.
    ///
    /// A partition that still holds a row that is not rolled up stays, however old it is.
    pub async fn expire(&self, retention: &Retention, now: Time) -> Result<Vec<String>> {
        let mut dropped = Vec::new();
        for tier in Tier::ALL {
            // Made ahead of need, so that ingest never waits for one.
            self.ensure_partition(tier, now.timestamp_millis() + HOUR / 6).await?;
            for start in self.partition_starts(tier).await? {
                let end = start + tier.partition_width();
                if end <= retention.horizon(tier, now) && !self.awaits_rollup(tier, end).await? {
                    let name = tier.partition_name(start);
                    // Dropping locks the whole tier. If it is busy, the next round tries again.
                    let drop = format!("DROP TABLE IF EXISTS {name}");
                    let mut transaction = self.begin_with(&["lock_timeout = 300"]).await?;
                    sqlx::raw_sql(AssertSqlSafe(drop)).execute(&mut *transaction).await?;
                    transaction.commit().await?;
                    dropped.push(name);
                }
            }
        }
        let oldest = time_of(retention.horizon(Tier::Hours, now));
        for statement in [
            "DELETE FROM instance_type_hours WHERE start < $1",
            "DELETE FROM steps WHERE time < $1",
            "DELETE FROM deliveries WHERE created_at < $1",
        ] {
            sqlx::query(statement).bind(oldest).execute(&self.pool.get()).await?;
        }
        sqlx::query("DELETE FROM instance_type_minutes WHERE start < $1")
            .bind(time_of(retention.horizon(Tier::Minutes, now) - HOUR))
            .execute(&self.pool.get())
            .await?;
        // No verdict reads this far back, and no spool holds a late report that old.
        for statement in [
            "DELETE FROM incidents WHERE time < $1",
            "DELETE FROM kernel_faults WHERE time < $1",
            "DELETE FROM host_states s WHERE repeats AND time < $1
             AND EXISTS (SELECT FROM host_states WHERE host_id = s.host_id AND time > s.time)",
        ] {
            sqlx::query(statement)
                .bind(now - chrono::TimeDelta::days(30))
                .execute(&self.pool.get())
                .await?;
        }
        Ok(dropped)
    }

    pub(crate) async fn ensure_partition(&self, tier: Tier, time: i64) -> Result<()> {
        let start = floor(time, tier.partition_width());
        if self.partitions.lock().is_ok_and(|known| known.contains(&(tier, start))) {
            return Ok(());
        }
        let (table, name) = (tier.table(), tier.partition_name(start));
        let mut transaction = self.begin().await?;
        lock(&mut transaction, Lock::Schema).await?;
        let exists = sqlx::query_scalar(
            "SELECT EXISTS (SELECT FROM pg_class WHERE relname = $1 AND pg_table_is_visible(oid))",
        );
        if !exists.bind(&name).fetch_one(&mut *transaction).await? {
            let [from, to] =
                [start, start + tier.partition_width()].map(|t| time_of(t).to_rfc3339());
            let storage = tier.storage();

            // Attaching does not block inserts, as CREATE TABLE ... PARTITION OF would.
            // The two are sent apart, since Citus passes a request's whole text on to its workers.
            for statement in [
                format!("CREATE TABLE {name} (LIKE {table} INCLUDING STORAGE) WITH ({storage})"),
                format!(
                    "ALTER TABLE {table} ATTACH PARTITION {name} FOR VALUES FROM ('{from}') TO ('{to}')"
                ),
            ] {
                sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut *transaction).await?;
            }
        }
        transaction.commit().await?;
        if let Ok(mut known) = self.partitions.lock() {
            known.insert((tier, start));
        }
        Ok(())
    }

    async fn partition_starts(&self, tier: Tier) -> Result<Vec<i64>> {
        let names: Vec<String> = sqlx::query_scalar(
            "SELECT c.relname::text FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid
             WHERE i.inhparent = $1::regclass ORDER BY 1",
        )
        .bind(tier.table())
        .fetch_all(&self.pool.get())
        .await?;
        let start = |name: &String| {
            let stamp = name.split_once('_')?.1;
            let time = chrono::NaiveDateTime::parse_from_str(stamp, NAME_FORMAT).ok()?;
            Some(time.and_utc().timestamp_millis())
        };
        Ok(names.iter().filter_map(start).collect())
    }

    async fn awaits_rollup(&self, tier: Tier, written_before: i64) -> Result<bool> {
        let cursors = match tier {
            Tier::Reports => "SELECT host_id, reports_rolled FROM cursors",
            Tier::Minutes => "SELECT host_id, minutes_rolled FROM cursors",
            Tier::Hours => return Ok(false),
        };
        let cursors: Vec<(i64, i64)> = sqlx::query_as(cursors).fetch_all(&self.pool.get()).await?;
        let (hosts, rolled): (Vec<_>, Vec<_>) = cursors.into_iter().unzip();
        let waiting = sqlx::query(AssertSqlSafe(format!(
            "SELECT 1 FROM unnest($1::bigint[], $2::bigint[]) c (host_id, rolled)
             JOIN {} r ON r.host_id = c.host_id AND r.ordinal > c.rolled
             WHERE r.written < $3 LIMIT 1",
            tier.table()
        )));
        let waiting = waiting.bind(hosts).bind(rolled).bind(time_of(written_before));
        let mut transaction = self.begin_indexed().await?;
        let waiting = waiting.fetch_optional(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(waiting.is_some())
    }
}
