//! Claiming rows that await a rollup, and writing what they add up to.
//!
//! Each host's reports and minutes are numbered without gaps. A rollup reads on from a cursor,
//! appends to the next tier and moves the cursor in the same commit, so each row counts once
//! however late it came.

use std::collections::BTreeMap;
use std::fmt::Write;

use futures_util::TryStreamExt;
use patchwatch_summary::{Sample, StreamKey, Total, pack_samples};
use sqlx::AssertSqlSafe;

use crate::connection::Transaction;
use crate::ingest::column;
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
    rolled: i64,
    available: i64,
    minutes_written: i64,
    /// Start and packed total of each, in the order of their arrival.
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
    pub(crate) packed: Vec<u8>,
}

/// Where a row goes in its tier.
pub(crate) struct Placed {
    pub(crate) host: HostId,
    pub(crate) ordinal: i64,
    pub(crate) written: Time,
    pub(crate) row: RollupRow,
}

impl RollupRow {
    pub fn new(summary: Sample, samples: &[Sample], total: Total) -> Self {
        let samples = pack_samples(samples, summary.streams());
        Self { summary, samples, packed: total.pack() }
    }
}

impl Pending {
    /// Whether more rows wait than were read.
    pub fn has_more(&self) -> bool {
        self.rolled + (self.rows.len() as i64) < self.available
    }
}

const HOSTS_PER_BATCH: i64 = 100;
const ROWS_PER_HOST: i64 = 720;
const ROWS_PER_BATCH: i64 = 3000;
const BYTES_PER_BATCH: usize = 16 << 20;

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
        let find = sqlx::query_scalar(AssertSqlSafe(find)).bind(now).bind(HOSTS_PER_BATCH);
        let ids: Vec<HostId> = find.fetch_all(&self.pool.get()).await?;
        if ids.is_empty() {
            return Ok(None);
        }
        let mut transaction = self.begin_indexed().await?;
        let mut hosts: Vec<Pending> = sqlx::query_as(AssertSqlSafe(format!(
            "SELECT host_id, l.interval_ms, {rolled} AS rolled, {available} AS available,
                    c.minutes_written
             {waiting} AND c.host_id = ANY($2) ORDER BY {due} FOR NO KEY UPDATE OF c SKIP LOCKED"
        )))
        .bind(now)
        .bind(ids)
        .fetch_all(&mut *transaction)
        .await?;
        let mut room = ROWS_PER_BATCH;
        hosts.retain(|host| {
            let fits = room > 0;
            room -= (host.available - host.rolled).min(ROWS_PER_HOST);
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
        "SELECT r.host_id, r.ordinal, r.start, r.packed
         FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) c (host_id, rolled, last)
         JOIN {} r ON r.host_id = c.host_id AND r.ordinal > c.rolled AND r.ordinal <= c.last",
        from.table()
    )))
    .bind(column(hosts, |host| host.host_id))
    .bind(column(hosts, |host| host.rolled))
    .bind(column(hosts, |host| host.available.min(host.rolled + ROWS_PER_HOST)))
    .fetch(&mut **transaction);
    let mut bytes = 0;
    while let Some((host, ordinal, start, packed)) = rows.try_next().await? {
        bytes += packed.len();
        found.insert((host, ordinal), (start.timestamp_millis(), packed));
        while bytes > BYTES_PER_BATCH
            && let Some((_, (_, packed))) = found.pop_last()
        {
            bytes -= packed.len();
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
    pub async fn commit(mut self, mut hosts: Vec<(Pending, Rolled)>, now: Time) -> Result<()> {
        let to_minutes = self.from == Tier::Reports;
        let oldest =
            column(&hosts, |(_, rolled)| rolled.rows.first().map(|row| time_of(row.summary.start)));
        let written = column(&hosts, |(_, rolled)| rolled.rows.len() as i64);
        let (to, mut rows) = (if to_minutes { Tier::Minutes } else { Tier::Hours }, Vec::new());
        for (pending, rolled) in &mut hosts {
            let through = pending.rolled + rolled.consumed as i64;
            for (next, row) in (pending.minutes_written + 1..).zip(rolled.rows.drain(..)) {
                let (ordinal, time) = match to_minutes {
                    true => (next, now.timestamp_millis()),
                    false => (through, row.summary.start),
                };
                self.store.ensure_partition(to, time).await?;
                rows.push(Placed { host: pending.host_id, ordinal, written: now, row });
            }
        }
        append_rollups(&mut self.transaction, to, &rows).await?;
        // Minutes that belong to a long-past hour are rolled up without waiting for the current hour to end.
        let assignments = if to_minutes {
            "reports_rolled = n.rolled, minutes_written = minutes_written + n.written,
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
        .bind(column(&hosts, |(pending, _)| pending.host_id))
        .bind(column(&hosts, |(pending, rolled)| pending.rolled + rolled.consumed as i64))
        .bind(written)
        .bind(column(&hosts, |(_, rolled)| rolled.due))
        .bind(oldest)
        .bind(now)
        .execute(&mut *self.transaction)
        .await?;
        self.store.commit_rows(self.transaction).await
    }
}

pub(crate) async fn append_rollups(
    transaction: &mut Transaction,
    to: Tier,
    rows: &[Placed],
) -> Result<()> {
    let joined = |keys: &[StreamKey]| column(keys, StreamKey::as_stored).join("\x1e");
    sqlx::query(AssertSqlSafe(format!(
        "INSERT INTO {} (host_id, ordinal, start, written, millis, streams, host_metrics,
                         stream_metrics, samples, packed)
         SELECT host_id, ordinal, start, written, millis, string_to_array(streams, chr(30)),
                host::real[], per_stream::real[], samples, packed
         FROM unnest($1::bigint[], $2::bigint[], $3::timestamptz[], $4::timestamptz[], $5::bigint[],
                     $6::text[], $7::text[], $8::text[], $9::bytea[], $10::bytea[])
              n (host_id, ordinal, start, written, millis, streams, host, per_stream, samples, packed)",
        to.table()
    )))
    .bind(column(rows, |one| one.host))
    .bind(column(rows, |one| one.ordinal))
    .bind(column(rows, |one| time_of(one.row.summary.start)))
    .bind(column(rows, |one| one.written))
    .bind(column(rows, |one| i64::from(one.row.summary.millis)))
    .bind(column(rows, |one| joined(one.row.summary.streams())))
    .bind(column(rows, |one| array_literal(one.row.summary.host_values())))
    .bind(column(rows, |one| array_literal(one.row.summary.stream_values())))
    .bind(column(rows, |one| &*one.row.samples))
    .bind(column(rows, |one| &*one.row.packed))
    .execute(&mut **transaction)
    .await?;
    Ok(())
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
