//! What hosts have added since their rows were last read, so that a reader need only read that.

use std::collections::HashMap;

use chrono::{TimeDelta, Utc};
use sqlx::AssertSqlSafe;

use crate::connection::Transaction;
use crate::ingest::column;
use crate::{HostId, Result, Store, Tier, Time};

/// How far a host's rows went at some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::FromRow)]
pub struct Bookmark {
    pub host_id: HostId,
    generation: i64,
    stored: i64,
    reports_rolled: i64,
    minutes_written: i64,
    minutes_rolled: i64,
    taken_at: Time,
}

/// A row committed after a bookmark may have a timestamp up to this much earlier, from a slow commit or another clock.
const SLACK: TimeDelta = TimeDelta::minutes(10);

impl Store {
    /// For each of the hosts that exists: a new bookmark, and the earliest time from which a read of
    /// `tier` may differ from one at the old bookmark. With no old one, that is all time.
    pub async fn changes_since(
        &self,
        hosts: &HashMap<HostId, Option<Bookmark>>,
        tier: Tier,
    ) -> Result<Vec<(Bookmark, i64)>> {
        let mut transaction = self.begin_indexed().await?;
        let marks: Vec<Bookmark> = sqlx::query_as(
            "SELECT host_id, generation, stored, reports_rolled, minutes_written, minutes_rolled,
                    $2::timestamptz AS taken_at
             FROM cursors JOIN ledgers USING (host_id) WHERE host_id = ANY($1)",
        )
        .bind(Vec::from_iter(hosts.keys().copied()))
        .bind(Utc::now())
        .fetch_all(&mut *transaction)
        .await?;

        self.await_commits(&mut transaction).await?;
        let (mut earliest, mut reports, mut minutes) = (HashMap::new(), Vec::new(), Vec::new());
        for new in &marks {
            let old = hosts[&new.host_id].filter(|old| old.generation == new.generation);
            let Some(old) = old else { continue };
            earliest.insert(new.host_id, i64::MAX);
            let lately = old.taken_at - SLACK;
            reports.push((new.host_id, old.stored.max(new.reports_rolled), new.stored, lately));
            // Rolling rows up can split a block between two rows, so that counts as a change too.
            let has_rolled = tier == Tier::Hours && old.minutes_rolled != new.minutes_rolled;
            let (seen, written) = match has_rolled {
                true => (old.minutes_rolled, Time::UNIX_EPOCH),
                false => (old.minutes_written, lately),
            };
            minutes.push((new.host_id, seen, new.minutes_written, written));
        }
        for (tier, ranges) in [(Tier::Reports, reports), (Tier::Minutes, minutes)] {
            for (host, start) in earliest_starts(&mut transaction, tier, ranges).await? {
                earliest.entry(host).and_modify(|time| *time = start.min(*time));
            }
        }
        transaction.commit().await?;
        let since = |mark: &Bookmark| earliest.get(&mark.host_id).copied().unwrap_or(i64::MIN);
        Ok(column(&marks, |mark| (*mark, since(mark))))
    }
}

/// The earliest start among each host's rows in a range of ordinals: after the first, up to the
/// second. Only rows written after the given time are searched, which skips most partitions. If any
/// row is not found, the result for that host is `i64::MIN`.
async fn earliest_starts(
    transaction: &mut Transaction,
    tier: Tier,
    mut ranges: Vec<(HostId, i64, i64, Time)>,
) -> Result<Vec<(HostId, i64)>> {
    ranges.retain(|(_, after, last, _)| after < last);
    if ranges.is_empty() {
        return Ok(Vec::new());
    }
    let found: Vec<(HostId, Time, i64)> = sqlx::query_as(AssertSqlSafe(format!(
        "SELECT r.host_id, min(r.start), count(*)
         FROM unnest($1::bigint[], $2::bigint[], $3::bigint[]) c (host_id, after, last)
         JOIN {} r ON r.host_id = c.host_id AND r.ordinal > c.after AND r.ordinal <= c.last
         WHERE r.written >= $4 GROUP BY 1",
        tier.table()
    )))
    .bind(column(&ranges, |range| range.0))
    .bind(column(&ranges, |range| range.1))
    .bind(column(&ranges, |range| range.2))
    .bind(ranges.iter().map(|range| range.3).min())
    .fetch_all(&mut **transaction)
    .await?;
    let found: HashMap<_, _> =
        found.into_iter().map(|(host, at, rows)| ((host, rows), at)).collect();
    let start = |&(host, after, last, _): &(HostId, i64, i64, Time)| {
        (host, found.get(&(host, last - after)).map_or(i64::MIN, Time::timestamp_millis))
    };
    Ok(column(&ranges, start))
}
