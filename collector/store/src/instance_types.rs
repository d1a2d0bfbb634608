//! Each instance type's minutes and hours, kept merged so that no query has to merge its hosts'.

use std::collections::BTreeMap;

use chrono::Utc;
use futures_util::TryStreamExt;
use patchwatch_proto::Measurements;
use patchwatch_summary::{HOUR, MINUTE, Total, floor};
use prost::Message;
use sqlx::{AssertSqlSafe, Row};

use crate::connection::{Lock, Transaction, lock};
use crate::ingest::column;
use crate::reading::{RollupCursor, cursors, decode_totals, read_tier, start_of};
use crate::{HostId, Result, Span, Store, Tier, Time, time_of};

/// What one rollup adds, by instance type and start.
#[derive(Default)]
pub struct TypeTotals(BTreeMap<(String, Time), Total>);

/// An hour that ended this long ago is rolled up on every host that is not overdue.
const SETTLED: i64 = 20 * MINUTE;

/// Merged minutes stand in for the hours that have not settled, so they are kept at least this long.
pub(crate) const MERGED_MINUTES_KEPT: i64 = 3 * HOUR;

fn table(tier: Tier) -> &'static str {
    if tier == Tier::Hours { "instance_type_hours" } else { "instance_type_minutes" }
}

impl TypeTotals {
    pub fn add(&mut self, instance_type: &str, start: i64, total: &Total) {
        self.0.entry((instance_type.into(), time_of(start))).or_default().merge(total);
    }

    pub(crate) async fn store(mut self, transaction: &mut Transaction, tier: Tier) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let ((kinds, starts), table): ((Vec<_>, Vec<_>), _) =
            (self.0.keys().cloned().unzip(), table(tier));
        lock(
            transaction,
            if tier == Tier::Hours { Lock::InstanceTypeHours } else { Lock::InstanceTypeMinutes },
        )
        .await?;
        let stored: Vec<(String, Time, Vec<u8>)> = sqlx::query_as(AssertSqlSafe(format!(
            "SELECT t.instance_type, t.start, t.totals
             FROM unnest($1::text[], $2::timestamptz[]) n (instance_type, start) JOIN {table} t USING (instance_type, start)"
        )))
        .bind(&kinds)
        .bind(&starts)
        .fetch_all(&mut **transaction)
        .await?;
        for (kind, start, bytes) in stored {
            self.0.entry((kind, start)).or_default().add(&decode_totals(&bytes)?);
        }
        let encode = |total: Total| total.into_measurements().encode_to_vec();
        sqlx::query(AssertSqlSafe(format!(
            "INSERT INTO {table} SELECT * FROM unnest($1::text[], $2::timestamptz[], $3::bytea[])
             ON CONFLICT (instance_type, start) DO UPDATE SET totals = excluded.totals"
        )))
        .bind(kinds)
        .bind(starts)
        .bind(Vec::from_iter(self.0.into_values().map(encode)))
        .execute(&mut **transaction)
        .await?;
        Ok(())
    }
}

impl Store {
    /// Like [`Self::read_totals`] by the minute or the hour, for all `hosts` of an instance type.
    pub async fn read_instance_type(
        &self,
        (instance_type, hosts): (&str, &[HostId]),
        (tier, span): (Tier, Span),
        mut visit: impl FnMut(i64, &Measurements),
    ) -> Result<()> {
        // One snapshot, so that the cursors say exactly what the merged rows hold.
        let (mut snapshot, now) = (self.begin_snapshot().await?, Utc::now());
        let cursors = cursors(&mut snapshot, hosts).await?;
        let since: Time =
            sqlx::query_scalar("TABLE merged_since").fetch_one(&mut *snapshot).await?;
        let settled = floor(now.timestamp_millis() - SETTLED, HOUR);
        // Merged minutes answer from `split` on. Before it, hours do, or else the hosts' own minutes.
        let split = match tier {
            Tier::Hours => settled.max(floor(since.timestamp_millis(), HOUR) + HOUR),
            _ => floor(since.timestamp_millis(), MINUTE) + MINUTE,
        };
        let split = split.clamp(span.from, span.to);
        let (early, late) = (Span { to: split, ..span }, Span { from: split, ..span });
        for (part, span) in [(Tier::Hours, early), (Tier::Minutes, late)]
            .into_iter()
            .filter(|(part, _)| *part <= tier)
        {
            let query = format!(
                "SELECT start, totals FROM {} WHERE instance_type = $1 AND start >= $2 AND start < $3",
                table(part)
            );
            let query = sqlx::query(AssertSqlSafe(query))
                .bind(instance_type)
                .bind(time_of(span.from))
                .bind(time_of(span.to));
            let mut rows = query.fetch(&mut *snapshot);
            while let Some(row) = rows.try_next().await? {
                visit(start_of(&row)?, &decode_totals(row.try_get(1)?)?);
            }
        }
        snapshot.commit().await?;

        let may_lag = |cursor: &&RollupCursor| {
            early.length() > 0
                && (tier != Tier::Hours || split > settled || cursor.hours_due <= now)
        };
        let lagging = Vec::from_iter(cursors.iter().filter(may_lag).map(|cursor| (cursor, early)));
        let unmerged =
            cursors.iter().filter(|cursor| cursor.minutes_merged < cursor.minutes_written);
        let unmerged = Vec::from_iter(
            unmerged
                .map(|cursor| RollupCursor { minutes_rolled: cursor.minutes_merged, ..*cursor }),
        );
        let mut transaction = self.begin_indexed().await?;
        for (reads, tiers) in [
            (lagging, (Tier::Minutes, tier)),
            (column(&unmerged, |cursor| (cursor, late)), (Tier::Minutes, Tier::Hours)),
            (column(&cursors, |cursor| (cursor, span)), (Tier::Reports, tier)),
        ] {
            read_tier(&mut transaction, &reads, tiers, &mut |_, start, sums| visit(start, sums))
                .await?;
        }
        Ok(transaction.commit().await?)
    }
}
