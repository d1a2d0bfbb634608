//! Claiming rows that await a rollup, and writing what they add up to.
//!
//! Each host's reports and minutes are numbered without gaps. A rollup reads on from a cursor,
//! appends to the next tier and moves the cursor in the same commit, so each row counts once
//! however late it came.

use std::collections::BTreeMap;
use std::fmt::Write;

use futures_util::TryStreamExt;
use patchwatch_summary::{Sample, StreamKey, Total, encode_samples};
use prost::Message;
use sqlx::AssertSqlSafe;

use crate::connection::Transaction;
use crate::ingest::column;
use crate::instance_types::TypeTotals;
use crate::{HostId, Result, Store, Tier, Time, time_of};

/// Hosts whose rows of one tier this collector alone is rolling up.
pub struct RollupTransaction {
    store: Store,
    transaction: Transaction,
    from: Tier,
}

/// A host's rows that follow its cursor.
#[derive(sqlx::FromRow)]
pub struct Pending {
    pub host_id: HostId,
    pub interval_ms: i32,
    pub instance_type: Option<String>,
    rolled: i64,
    available: i64,
    minutes_written: i64,
    /// An older release has written minutes that its instance type does not hold.
    has_unmerged: bool,
    /// Start and protobuf `Measurements` of each, in the order of their arrival.
    #[sqlx(skip)]
    pub rows: Vec<(i64, Vec<u8>)>,
}

/// What the first `consumed` of a host's pending rows add up to.
pub struct Rolled {
    pub consumed: usize,
    pub rows: Vec<RollupRow>,
    /// When to look at this host again.
    pub due: Time,
}

/// One minute or hour of one host.
pub struct RollupRow {
    summary: Sample,
    samples: Vec<u8>,
    totals: Vec<u8>,
}

impl RollupRow {
    pub fn new(summary: Sample, samples: &[Sample], total: Total) -> Self {
        let samples = encode_samples(samples, summary.streams());
        Self { summary, samples, totals: total.into_measurements().encode_to_vec() }
    }
}

impl Pending {
    /// Whether more rows wait than were read.
    pub fn has_more(&self) -> bool {
        self.rolled + (self.rows.len() as i64) < self.available
    }
}

const HOSTS_A_BATCH: i64 = 100;
const ROWS_A_HOST: i64 = 720;
const ROWS_A_BATCH: i64 = 3000;
const BYTES_A_BATCH: usize = 16 << 20;

impl Store {
    /// Claims some hosts that are due, with their waiting reports or minutes.
    pub async fn claim_rollups(
        &self,
        from: Tier,
        now: Time,
    ) -> Result<Option<(RollupTransaction, Vec<Pending>)>> {
        let (rolled, available, due) = match from {
            Tier::Reports => ("c.reports_rolled", "l.stored", "c.minutes_due"),
            _ => ("c.minutes_rolled", "c.minutes_written", "c.hours_due"),
        };
        let waiting = format!(
            "FROM cursors c JOIN ledgers l USING (host_id) WHERE {due} <= $1 AND {available} > {rolled}"
        );
        let find = format!("SELECT host_id {waiting} ORDER BY {due} LIMIT $2");
        let find = sqlx::query_scalar(AssertSqlSafe(find)).bind(now).bind(HOSTS_A_BATCH);
        let ids: Vec<HostId> = find.fetch_all(&self.pool.get()).await?;
        if ids.is_empty() {
            return Ok(None);
        }
        let mut transaction = self.begin_indexed().await?;
        let mut hosts: Vec<Pending> = sqlx::query_as(AssertSqlSafe(format!(
            "SELECT host_id, l.interval_ms, {rolled} AS rolled, {available} AS available,
                    c.minutes_written, c.minutes_merged < c.minutes_written AS has_unmerged,
                    (SELECT instance_type FROM hosts WHERE id = host_id)
             {waiting} AND c.host_id = ANY($2) ORDER BY {due} FOR NO KEY UPDATE OF c SKIP LOCKED"
        )))
        .bind(now)
        .bind(ids)
        .fetch_all(&mut *transaction)
        .await?;
        let mut room = ROWS_A_BATCH;
        hosts.retain(|host| {
            let fits = room > 0;
            room -= (host.available - host.rolled).min(ROWS_A_HOST);
            fits
        });
        read_pending(&mut transaction, from, &mut hosts).await?;
        hosts.retain(|host| !host.rows.is_empty());
        Ok((!hosts.is_empty())
            .then(|| (RollupTransaction { store: self.clone(), transaction, from }, hosts)))
    }
}

async fn read_pending(
    transaction: &mut Transaction,
    from: Tier,
    hosts: &mut [Pending],
) -> Result<()> {
    let mut found = BTreeMap::new();
    let mut rows = sqlx::query_as::<_, (HostId, i64, Time, Vec<u8>)>(AssertSqlSafe(format!(
        "SELECT r.host_id, r.ordinal, r.start, r.totals
         FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) c (host_id, rolled, last)
         JOIN {} r ON r.host_id = c.host_id AND r.ordinal > c.rolled AND r.ordinal <= c.last",
        from.table()
    )))
    .bind(column(hosts, |host| host.host_id))
    .bind(column(hosts, |host| host.rolled))
    .bind(column(hosts, |host| host.available.min(host.rolled + ROWS_A_HOST)))
    .fetch(&mut **transaction);
    let mut bytes = 0;
    while let Some((host, ordinal, start, totals)) = rows.try_next().await? {
        bytes += totals.len();
        found.insert((host, ordinal), (start.timestamp_millis(), totals));
        while bytes > BYTES_A_BATCH
            && let Some((_, (_, totals))) = found.pop_last()
        {
            bytes -= totals.len();
        }
    }
    // Only an unbroken run counts: on Citus a worker shows its rows a moment after the ledger.
    for host in hosts {
        let run = (host.rolled + 1..).map_while(|ordinal| found.remove(&(host.host_id, ordinal)));
        host.rows = run.collect();
    }
    Ok(())
}

impl RollupTransaction {
    /// Appends the rows to the next tier and moves the cursors.
    pub async fn commit(
        mut self,
        hosts: &[(Pending, Rolled)],
        types: TypeTotals,
        now: Time,
    ) -> Result<()> {
        let to_minutes = self.from == Tier::Reports;
        let mut rows = Vec::new();
        for (pending, rolled) in hosts {
            let through = pending.rolled + rolled.consumed as i64;
            for (ordinal, row) in (pending.minutes_written + 1..).zip(&rolled.rows) {
                rows.push((pending, if to_minutes { ordinal } else { through }, row));
            }
        }
        if to_minutes {
            self.store.ensure_partition(Tier::Minutes, now.timestamp_millis()).await?;
            self.append(Tier::Minutes, &rows, now).await?;
            if hosts.iter().any(|(pending, _)| pending.has_unmerged) {
                let passed_over = "UPDATE merged_since SET time = now() + interval '10 minutes'";
                sqlx::query(passed_over).execute(&mut *self.transaction).await?;
            }
            types.store(&mut self.transaction, Tier::Minutes).await?;
        } else {
            for (.., row) in &rows {
                self.store.ensure_partition(Tier::Hours, row.summary.start).await?;
            }
            self.append(Tier::Hours, &rows, now).await?;
            types.store(&mut self.transaction, Tier::Hours).await?;
        }
        // Minutes of an hour that is long over need not wait for the end of this one.
        let assignments = if to_minutes {
            "reports_rolled = n.rolled, minutes_written = minutes_written + n.written,
             minutes_merged = minutes_written + n.written,
             minutes_due = n.due,
             hours_due = least(hours_due,
                 greatest(date_bin('1 hour', n.oldest, 'epoch') + interval '75 minutes', $6))"
        } else {
            "minutes_rolled = n.rolled, hours_due = n.due"
        };
        sqlx::query(AssertSqlSafe(format!(
            "UPDATE cursors c SET {assignments}
             FROM (SELECT host_id, rolled, written, due, coalesce(oldest, $6) AS oldest
                   FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::timestamptz[],
                               $5::timestamptz[]) u (host_id, rolled, written, due, oldest)) n
             WHERE c.host_id = n.host_id"
        )))
        .bind(column(hosts, |(pending, _)| pending.host_id))
        .bind(column(hosts, |(pending, rolled)| pending.rolled + rolled.consumed as i64))
        .bind(column(hosts, |(_, rolled)| rolled.rows.len() as i64))
        .bind(column(hosts, |(_, rolled)| rolled.due))
        .bind(column(hosts, |(_, rolled)| {
            rolled.rows.first().map(|row| time_of(row.summary.start))
        }))
        .bind(now)
        .execute(&mut *self.transaction)
        .await?;
        Ok(self.transaction.commit().await?)
    }

    async fn append(
        &mut self,
        to: Tier,
        rows: &[(&Pending, i64, &RollupRow)],
        now: Time,
    ) -> Result<()> {
        let joined = |keys: &[StreamKey]| column(keys, StreamKey::as_stored).join("\x1e");
        sqlx::query(AssertSqlSafe(format!(
            "INSERT INTO {} (host_id, ordinal, start, written, millis, streams, host_metrics,
                             stream_metrics, samples, totals)
             SELECT host_id, ordinal, start, $10::timestamptz, millis,
                    string_to_array(streams, chr(30)), host::real[], per_stream::real[], samples, totals
             FROM unnest($1::bigint[], $2::bigint[], $3::timestamptz[], $4::bigint[], $5::text[],
                         $6::text[], $7::text[], $8::bytea[], $9::bytea[])
                  n (host_id, ordinal, start, millis, streams, host, per_stream, samples, totals)",
            to.table()
        )))
        .bind(column(rows, |(pending, ..)| pending.host_id))
        .bind(column(rows, |(_, ordinal, _)| *ordinal))
        .bind(column(rows, |(.., row)| time_of(row.summary.start)))
        .bind(column(rows, |(.., row)| i64::from(row.summary.millis)))
        .bind(column(rows, |(.., row)| joined(row.summary.streams())))
        .bind(column(rows, |(.., row)| array_literal(row.summary.host_values())))
        .bind(column(rows, |(.., row)| array_literal(row.summary.stream_values())))
        .bind(column(rows, |(.., row)| &*row.samples))
        .bind(column(rows, |(.., row)| &*row.totals))
        .bind(now)
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }
}

/// `unnest` cannot carry arrays of different lengths, so each travels as text.
fn array_literal(values: &[f32]) -> String {
    let mut text = String::from("{");
    for (index, value) in values.iter().enumerate() {
        let comma = if index == 0 { "" } else { "," };
        let _ = match value.is_finite() {
            true => write!(text, "{comma}{value:e}"),
            false => write!(text, "{comma}NULL"),
        };
    }
    text + "}"
}
