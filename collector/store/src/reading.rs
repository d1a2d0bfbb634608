//! Reading measurements back.
//!
//! A tier lags the one before it, so a read takes the tier's rows up to the hosts' cursors and the
//! finer tiers' rows after them. Nothing is missed or counted twice while a rollup runs.

use std::sync::Arc;

use futures_util::TryStreamExt;
use patchwatch_proto::Measurements;
use patchwatch_summary::{HOUR, MINUTE, Sample, StreamKey, decode_samples, floor};
use prost::Message;
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Row};

use crate::connection::Transaction;
use crate::ingest::column;
use crate::{Error, HostId, Result, Store, Tier, Time, time_of};

/// Unix milliseconds from `from` up to, but not including, `to`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub from: i64,
    pub to: i64,
}

/// How much time one stored sample covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grain {
    Report,
    Minute,
    FiveMinutes,
    Hour,
}

impl Span {
    pub fn length(self) -> i64 {
        self.to - self.from
    }

    /// The least span of whole blocks that holds this one.
    pub fn widened(self, block: i64) -> Self {
        Self { from: floor(self.from, block), to: floor(self.to + block - 1, block) }
    }
}

#[derive(sqlx::FromRow)]
struct Cursor {
    host_id: HostId,
    reports_rolled: i64,
    minutes_written: i64,
    minutes_rolled: i64,
}

impl Store {
    /// Visits, once each and in no order, measurements that add up to all that `hosts` reported
    /// in `span`. They come from `tier`, and from finer tiers where it is not written yet.
    pub async fn read_totals(
        &self,
        hosts: &[HostId],
        tier: Tier,
        span: Span,
        mut visit: impl FnMut(i64, &Measurements),
    ) -> Result<()> {
        let mut transaction = self.begin_indexed().await?;
        let cursors = cursors(&mut transaction, hosts).await?;
        for part in Tier::ALL.into_iter().filter(|&part| part <= tier) {
            read_tier(&mut transaction, &cursors, (part, tier), span, &mut visit).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Like [`Self::read_totals`] by the hour, for all `hosts` of an instance type.
    pub async fn read_instance_type(
        &self,
        (instance_type, hosts): (&str, &[HostId]),
        span: Span,
        mut visit: impl FnMut(i64, &Measurements),
    ) -> Result<()> {
        // One snapshot, so that the cursors say exactly what the hours hold.
        let mut snapshot = self.pool.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ").await?;
        let cursors = cursors(&mut snapshot, hosts).await?;
        let mut rows = sqlx::query(
            "SELECT start, totals FROM instance_type_hours
             WHERE instance_type = $1 AND start >= $2 AND start < $3",
        )
        .bind(instance_type)
        .bind(time_of(span.from))
        .bind(time_of(span.to))
        .fetch(&mut *snapshot);
        while let Some(row) = rows.try_next().await? {
            visit(start_of(&row)?, &decode_totals(row.try_get(1)?)?);
        }
        drop(rows);
        snapshot.commit().await?;
        self.read_after(&cursors, span, &mut visit).await
    }

    /// One host's five-minute samples, and the measurements that are not yet among them.
    pub async fn read_five_minutes(
        &self,
        host: HostId,
        span: Span,
        mut visit: impl FnMut(i64, &Measurements),
    ) -> Result<Vec<Sample>> {
        let mut transaction = self.begin_indexed().await?;
        let cursors = cursors(&mut transaction, &[host]).await?;
        let through = cursors.first().map_or(0, |cursor| cursor.minutes_rolled);
        let mut samples = Vec::new();
        let keep = |_, sample| samples.push(sample);
        read_samples(&mut transaction, &[(host, span)], Grain::FiveMinutes, through, keep).await?;
        transaction.commit().await?;
        self.read_after(&cursors, span, &mut visit).await?;
        Ok(samples)
    }

    /// Visits, in no order, the samples that are rolled up of each host over its own span.
    pub async fn read_samples(
        &self,
        hosts: &[(HostId, Span)],
        grain: Grain,
        visit: impl FnMut(HostId, Sample),
    ) -> Result<()> {
        let mut transaction = self.begin_indexed().await?;
        read_samples(&mut transaction, hosts, grain, i64::MAX, visit).await?;
        Ok(transaction.commit().await?)
    }

    /// Reads what the hours did not hold when `cursors` were taken.
    async fn read_after(
        &self,
        cursors: &[Cursor],
        span: Span,
        visit: &mut impl FnMut(i64, &Measurements),
    ) -> Result<()> {
        let mut transaction = self.begin_indexed().await?;
        for part in [Tier::Minutes, Tier::Reports] {
            read_tier(&mut transaction, cursors, (part, Tier::Hours), span, visit).await?;
        }
        Ok(transaction.commit().await?)
    }
}

pub(crate) fn decode_totals(bytes: &[u8]) -> Result<Measurements> {
    Measurements::decode(bytes).map_err(|_| Error::Damaged("measurement"))
}

async fn cursors(transaction: &mut Transaction, hosts: &[HostId]) -> Result<Vec<Cursor>> {
    let query = sqlx::query_as(
        "SELECT host_id, reports_rolled, minutes_written, minutes_rolled
         FROM cursors WHERE host_id = ANY($1)",
    );
    Ok(query.bind(hosts).fetch_all(&mut **transaction).await?)
}

/// Reads the rows of `part` that belong to a read of `whole`.
async fn read_tier(
    transaction: &mut Transaction,
    cursors: &[Cursor],
    (part, whole): (Tier, Tier),
    span: Span,
    visit: &mut impl FnMut(i64, &Measurements),
) -> Result<()> {
    let ordinals = |cursor: &Cursor| {
        let (rolled, last) = match part {
            Tier::Reports => (cursor.reports_rolled, i64::MAX),
            Tier::Minutes => (cursor.minutes_rolled, cursor.minutes_written),
            Tier::Hours => (0, cursor.minutes_rolled),
        };
        (if part == whole { 0 } else { rolled }, last)
    };
    let mut rows = sqlx::query(AssertSqlSafe(format!(
        "SELECT r.start, r.totals
         FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) c (host_id, after, last)
         JOIN {} r ON r.host_id = c.host_id AND r.ordinal > c.after AND r.ordinal <= c.last
         WHERE r.start >= $4 AND r.start < $5 AND r.written >= $6",
        part.table()
    )))
    .bind(column(cursors, |cursor| cursor.host_id))
    .bind(column(cursors, |cursor| ordinals(cursor).0))
    .bind(column(cursors, |cursor| ordinals(cursor).1))
    .bind(time_of(span.from))
    .bind(time_of(span.to))
    .bind(written_after(span.from))
    .fetch(&mut **transaction);
    while let Some(row) = rows.try_next().await? {
        visit(start_of(&row)?, &decode_totals(row.try_get(1)?)?);
    }
    Ok(())
}

async fn read_samples(
    transaction: &mut Transaction,
    hosts: &[(HostId, Span)],
    grain: Grain,
    through: i64,
    mut visit: impl FnMut(HostId, Sample),
) -> Result<()> {
    let (table, row_width) = match grain {
        Grain::Report | Grain::Minute => ("minutes", MINUTE),
        Grain::FiveMinutes | Grain::Hour => ("hours", HOUR),
    };
    let packed = matches!(grain, Grain::Report | Grain::FiveMinutes);
    let values = if packed { "r.samples" } else { "r.millis, r.host_metrics, r.stream_metrics" };
    let from = hosts.iter().map(|(_, span)| span.from).min().unwrap_or_default();
    let mut rows = sqlx::query(AssertSqlSafe(format!(
        "SELECT r.start, c.n, array_to_string(r.streams, chr(30)), {values}
         FROM unnest($1::bigint[], $2::timestamptz[], $3::timestamptz[])
              WITH ORDINALITY c (host_id, first, last, n)
         JOIN {table} r ON r.host_id = c.host_id AND r.start >= c.first AND r.start < c.last
         WHERE r.start >= $4 AND r.written >= $5 AND r.ordinal + 0 <= $6"
    )))
    .bind(column(hosts, |(host, _)| *host))
    .bind(column(hosts, |(_, span)| time_of(floor(span.from, row_width))))
    .bind(column(hosts, |(_, span)| time_of(span.to)))
    .bind(time_of(floor(from, row_width)))
    .bind(written_after(from))
    .bind(through)
    .fetch(&mut **transaction);

    // Neighbouring rows nearly always have the same streams.
    let (mut names, mut streams) = (String::new(), Arc::<[StreamKey]>::default());
    while let Some(row) = rows.try_next().await? {
        let (host, span) = hosts[row.try_get::<i64, _>(1)? as usize - 1];
        let row_names: &str = row.try_get(2)?;
        if row_names != names {
            names = row_names.to_owned();
            streams = names
                .split_terminator('\x1e')
                .map(|key| StreamKey::from_stored(key.into()))
                .collect();
        }
        if packed {
            let samples =
                decode_samples(row.try_get(3)?, &streams).ok_or(Error::Damaged("sample"))?;
            let inside = samples.into_iter().filter(|s| (span.from..span.to).contains(&s.start));
            inside.for_each(|sample| visit(host, sample));
        } else {
            let millis = row.try_get::<i64, _>(3)?.try_into().unwrap_or(u32::MAX);
            let (own, per_stream): (Vec<_>, Vec<_>) = (row.try_get(4)?, row.try_get(5)?);
            visit(
                host,
                Sample::from_arrays(start_of(&row)?, millis, streams.clone(), &own, &per_stream),
            );
        }
    }
    Ok(())
}

/// No row is written before its start, bar collectors' clocks differing. This prunes partitions.
fn written_after(start: i64) -> Time {
    time_of(start.saturating_sub(10 * MINUTE))
}

fn start_of(row: &PgRow) -> Result<i64> {
    Ok(row.try_get::<Time, _>(0)?.timestamp_millis())
}
