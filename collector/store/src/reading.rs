//! Reading measurements back.
//!
//! A tier lags the one before it, so a read takes the tier's rows up to the hosts' cursors and the
//! finer tiers' rows after them. Nothing is missed or counted twice while a rollup runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::TryStreamExt;
use patchwatch_summary::{
    FIVE_MINUTES, HOUR, Kept, MINUTE, Sample, StreamKey, Total, floor, unpack_samples,
};
use sqlx::postgres::PgRow;
use sqlx::{AssertSqlSafe, Row};

use crate::connection::Transaction;
use crate::ingest::column;
use crate::open_blocks::OpenBlocks;
use crate::reals::append_reals;
use crate::{Error, HostId, Result, Store, Tier, Time, time_of};

/// Unix milliseconds from `from` up to, but not including, `to`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

impl Grain {
    /// In milliseconds. `None` for a report, whose length is its host's interval.
    pub fn width(self) -> Option<i64> {
        match self {
            Self::Report => None,
            Self::Minute => Some(MINUTE),
            Self::FiveMinutes => Some(FIVE_MINUTES),
            Self::Hour => Some(HOUR),
        }
    }

    /// The tier whose rows hold samples of this grain.
    pub fn tier(self) -> Tier {
        match self {
            Self::Report | Self::Minute => Tier::Minutes,
            Self::FiveMinutes | Self::Hour => Tier::Hours,
        }
    }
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

#[derive(sqlx::FromRow, Clone, Copy)]
struct RollupCursor {
    host_id: HostId,
    reports_rolled: i64,
    minutes_written: i64,
    minutes_rolled: i64,
}

impl RollupCursor {
    /// The last ordinal of a tier that has been rolled up, and the last ordinal that a read with this cursor may take.
    fn ordinals(&self, tier: Tier) -> (i64, i64) {
        match tier {
            Tier::Reports => (self.reports_rolled, i64::MAX),
            Tier::Minutes => (self.minutes_rolled, self.minutes_written),
            Tier::Hours => (0, self.minutes_rolled),
        }
    }
}

impl Store {
    /// Visits, once each and in no order, measurements that add up to all that `hosts` reported
    /// in `span`. They come from `tier`, and from finer tiers where it is not written yet.
    pub async fn read_totals(
        &self,
        hosts: &[HostId],
        tier: Tier,
        span: Span,
        mut visit: impl FnMut(i64, Total),
    ) -> Result<()> {
        let mut transaction = self.begin_indexed().await?;
        let cursors = self.cursors(&mut transaction, hosts).await?;
        for part in Tier::ALL.into_iter().filter(|&part| part <= tier) {
            read_tier(
                &mut transaction,
                &column(&cursors, |cursor| (cursor, span)),
                (part, tier),
                &mut |_, start, sums| visit(start, sums),
            )
            .await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Visits, in no order, each report that a host made in its own span.
    pub async fn read_reports(
        &self,
        hosts: &[(HostId, Span)],
        mut visit: impl FnMut(HostId, i64, Total),
    ) -> Result<()> {
        let mut transaction = self.begin_indexed().await?;
        let spans = BTreeMap::from_iter(hosts.iter().copied());
        let cursors = self.cursors(&mut transaction, &column(hosts, |(host, _)| *host)).await?;
        let reads = column(&cursors, |cursor| (cursor, spans[&cursor.host_id]));
        read_tier(&mut transaction, &reads, (Tier::Reports, Tier::Reports), &mut visit).await?;
        Ok(transaction.commit().await?)
    }

    /// For each host and time, the start of its last minute before then, if there is one in `reach_ms`.
    pub async fn last_minutes_before(
        &self,
        times: &[(HostId, i64)],
        reach_ms: i64,
    ) -> Result<Vec<(HostId, Time)>> {
        let query = sqlx::query_as(
            "SELECT w.id, max(m.start) FROM unnest($1::bigint[], $2::timestamptz[]) w (id, time)
             JOIN minutes m ON m.host_id = w.id AND m.start < w.time
                           AND m.start >= w.time - $3 * interval '1 ms'
             GROUP BY w.id, w.time",
        );
        let query = query
            .bind(column(times, |(host, _)| *host))
            .bind(column(times, |(_, time)| time_of(*time)));
        let mut transaction = self.begin_indexed().await?;
        let found = query.bind(reach_ms as f64).fetch_all(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(found)
    }

    /// Visits the minutes that are rolled up already, which is cheap enough for a whole fleet.
    pub async fn read_rolled_minutes(
        &self,
        hosts: &[HostId],
        span: Span,
        mut visit: impl FnMut(HostId, Sample),
    ) -> Result<()> {
        let mut transaction = self.begin_indexed().await?;
        let cursors = self.cursors(&mut transaction, hosts).await?;
        let reads = column(&cursors, |cursor| (cursor, span));
        read_rolled_samples(&mut transaction, &reads, Grain::Minute, &mut visit).await?;
        Ok(transaction.commit().await?)
    }

    /// Visits, in no order, samples that cover all that each host reported in its own span. What
    /// awaits rollup is merged here, so the last sample may cover only part of its block.
    pub async fn read_samples(
        &self,
        hosts: &[(HostId, Span)],
        grain: Grain,
        mut visit: impl FnMut(HostId, Sample),
    ) -> Result<()> {
        if hosts.is_empty() {
            return Ok(());
        }
        let mut transaction = self.begin_indexed().await?;
        let cursors = self.cursors(&mut transaction, &column(hosts, |(host, _)| *host)).await?;
        let cursors: BTreeMap<_, _> =
            cursors.iter().map(|cursor| (cursor.host_id, cursor)).collect();
        let reads: Vec<_> =
            hosts.iter().filter_map(|(host, span)| Some((*cursors.get(host)?, *span))).collect();
        read_rolled_samples(&mut transaction, &reads, grain, &mut visit).await?;
        let mut blocks = OpenBlocks::default();
        let mut add = |host, start, sums: Total| match grain.width() {
            Some(width) => blocks.add(host, floor(start, width), sums),
            None => visit(host, Sample::of(start, &sums, Kept::Report)),
        };
        for part in [Tier::Minutes, Tier::Reports].into_iter().filter(|part| *part < grain.tier()) {
            read_tier(&mut transaction, &reads, (part, grain.tier()), &mut add).await?;
        }
        for (host, block, total) in blocks.finish() {
            visit(host, Sample::of(block, &total, Kept::Minute));
        }
        Ok(transaction.commit().await?)
    }

    async fn cursors(
        &self,
        transaction: &mut Transaction,
        hosts: &[HostId],
    ) -> Result<Vec<RollupCursor>> {
        let query = sqlx::query_as(
            "SELECT host_id, reports_rolled, minutes_written, minutes_rolled
             FROM cursors WHERE host_id = ANY($1)",
        );
        let cursors = query.bind(hosts).fetch_all(&mut **transaction).await?;
        self.await_commits(transaction).await?;
        Ok(cursors)
    }
}

/// A total that was stored.
pub fn unpack(bytes: &[u8]) -> Result<Total> {
    Total::unpack(bytes).ok_or(Error::Damaged("measurement"))
}

/// Reads the rows of `part` that belong to a read of `whole`, for each host over its own span.
async fn read_tier(
    transaction: &mut Transaction,
    reads: &[(&RollupCursor, Span)],
    (part, whole): (Tier, Tier),
    visit: &mut impl FnMut(HostId, i64, Total),
) -> Result<()> {
    if reads.is_empty() {
        return Ok(());
    }
    let first = |cursor: &RollupCursor| if part == whole { 0 } else { cursor.ordinals(part).0 };
    let mut rows = sqlx::query(AssertSqlSafe(format!(
        "SELECT r.start, r.packed, r.host_id
         FROM unnest($1::bigint[], $2::bigint[], $3::bigint[], $4::timestamptz[], $5::timestamptz[])
              c (host_id, after, last, since, until)
         JOIN {} r ON r.host_id = c.host_id AND r.ordinal > c.after AND r.ordinal <= c.last
                  AND r.start >= c.since AND r.start < c.until
         WHERE r.start >= $6 AND r.start < $7 AND r.written >= $8",
        part.table()
    )))
    .bind(column(reads, |(cursor, _)| cursor.host_id))
    .bind(column(reads, |(cursor, _)| first(cursor)))
    .bind(column(reads, |(cursor, _)| cursor.ordinals(part).1))
    .bind(column(reads, |(_, span)| time_of(span.from)))
    .bind(column(reads, |(_, span)| time_of(span.to)))
    .bind(time_of(around(reads).from))
    .bind(time_of(around(reads).to))
    .bind(written_after(around(reads).from))
    .fetch(&mut **transaction);
    while let Some(row) = rows.try_next().await? {
        visit(row.try_get(2)?, start_of(&row)?, unpack(row.try_get(1)?)?);
    }
    Ok(())
}

/// The span that holds all of the hosts' spans. Postgres prunes partitions by it.
fn around(reads: &[(&RollupCursor, Span)]) -> Span {
    let spans = || reads.iter().map(|(_, span)| span);
    Span {
        from: spans().map(|span| span.from).min().unwrap_or(0),
        to: spans().map(|span| span.to).max().unwrap_or(0),
    }
}

async fn read_rolled_samples(
    transaction: &mut Transaction,
    reads: &[(&RollupCursor, Span)],
    grain: Grain,
    visit: &mut impl FnMut(HostId, Sample),
) -> Result<()> {
    let (table, row_width) =
        (grain.tier().table(), if grain.tier() == Tier::Hours { HOUR } else { MINUTE });
    let packed = matches!(grain, Grain::Report | Grain::FiveMinutes);
    let values = if packed { "r.samples" } else { "r.millis, r.host_metrics, r.stream_metrics" };
    let from = around(reads).from;
    let mut rows = sqlx::query(AssertSqlSafe(format!(
        "SELECT r.start, c.n, array_to_string(r.streams, chr(30)), {values}
         FROM unnest($1::bigint[], $2::timestamptz[], $3::timestamptz[], $6::bigint[])
              WITH ORDINALITY c (host_id, first, last, through, n)
         JOIN {table} r ON r.host_id = c.host_id AND r.start >= c.first AND r.start < c.last
         WHERE r.start >= $4 AND r.written >= $5 AND r.ordinal + 0 <= c.through"
    )))
    .bind(column(reads, |(cursor, _)| cursor.host_id))
    .bind(column(reads, |(_, span)| time_of(floor(span.from, row_width))))
    .bind(column(reads, |(_, span)| time_of(span.to)))
    .bind(time_of(floor(from, row_width)))
    .bind(written_after(from))
    .bind(column(reads, |(cursor, _)| cursor.ordinals(grain.tier()).1))
    .fetch(&mut **transaction);

    // Neighbouring rows nearly always have the same streams.
    let (mut names, mut streams, mut width) = (String::new(), Arc::<[StreamKey]>::default(), 0);
    while let Some(row) = rows.try_next().await? {
        let (&RollupCursor { host_id: host, .. }, span) =
            reads[row.try_get::<i64, _>(1)? as usize - 1];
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
                unpack_samples(row.try_get(3)?, &streams).ok_or(Error::Damaged("sample"))?;
            let inside = samples.into_iter().filter(|s| (span.from..span.to).contains(&s.start));
            inside.for_each(|sample| visit(host, sample));
        } else {
            let millis = row.try_get::<i64, _>(3)?.try_into().unwrap_or(u32::MAX);
            let mut values = Vec::with_capacity(width);
            let mut append = |column| -> Result<_> {
                let array = row.try_get_unchecked(column)?;
                append_reals(array, &mut values).ok_or(Error::Damaged("sample"))?;
                Ok(values.len())
            };
            let host_width = append(4)?;
            width = append(5)?;
            visit(
                host,
                Sample::from_values(start_of(&row)?, millis, streams.clone(), values, host_width),
            );
        }
    }
    Ok(())
}

/// The earliest time at which a row with this start can have been written, allowing for differences
/// between collectors' clocks. Postgres prunes partitions by it.
fn written_after(start: i64) -> Time {
    time_of(start.saturating_sub(10 * MINUTE))
}

pub(crate) fn start_of(row: &PgRow) -> Result<i64> {
    Ok(row.try_get::<Time, _>(0)?.timestamp_millis())
}
