//! Packing the measurements that releases before 0.3.0 stored as protobuf.
//!
//! A migration sets their tables aside, and lists them in `unpacked`. Each commit here moves some rows
//! and notes how far it came, so it resumes after a crash, and collectors that start together take turns.

use std::sync::Arc;
use std::time::{Duration, Instant};

use patchwatch_summary::{Sample, StreamKey};
use sqlx::AssertSqlSafe;

use crate::connection::Transaction;
use crate::instance_types::{TypeRow, add_to_types};
use crate::reports::{NewReport, insert_reports, total_of};
use crate::rollups::{Placed, RollupRow, append_rollups};
use crate::{HostId, Result, Store, Tier, Time};

#[derive(sqlx::FromRow)]
struct Unpacked {
    name: String,
    parent: String,
    done_through: HostId,
    merged_since: Time,
}

#[derive(sqlx::FromRow)]
struct Owner {
    host_id: HostId,
    instance_type: Option<String>,
    reports_rolled: i64,
    minutes_rolled: i64,
}

/// A row of any tier. The columns that its tier lacks are left empty.
#[derive(Default, sqlx::FromRow)]
#[sqlx(default)]
struct OldRow {
    ordinal: i64,
    start: Time,
    written: Time,
    sequence: i64,
    millis: i64,
    streams: Vec<String>,
    host_metrics: Vec<Option<f32>>,
    stream_metrics: Vec<Option<f32>>,
    samples: Vec<u8>,
    totals: Vec<u8>,
}

const ROWS_PER_COMMIT: usize = 2000;
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

impl Store {
    pub(crate) async fn pack_old_tables(&self) -> Result<()> {
        let (mut moved, mut told) = (0, None::<Instant>);
        loop {
            let mut transaction = self.begin().await?;
            let left: Vec<Unpacked> = sqlx::query_as(
                "SELECT name, parent, done_through, merged_since FROM unpacked ORDER BY name FOR UPDATE",
            )
            .fetch_all(&mut *transaction)
            .await?;
            let Some(table) = left.first() else { break };
            let rows = match Tier::ALL.into_iter().find(|tier| tier.table() == table.parent) {
                Some(tier) => self.move_hosts(&mut transaction, table, tier).await?,
                None => move_types(&mut transaction, table).await?,
            };
            if rows.is_none() {
                let name = &table.name;
                sqlx::raw_sql(AssertSqlSafe(format!("DROP TABLE {name}")))
                    .execute(&mut *transaction)
                    .await?;
                sqlx::query("DELETE FROM unpacked WHERE name = $1")
                    .bind(name)
                    .execute(&mut *transaction)
                    .await?;
            }
            self.commit_rows(transaction).await?;
            moved += rows.unwrap_or(0);
            if moved > 0 && told.is_none_or(|at| at.elapsed() > PROGRESS_EVERY) {
                tracing::info!(
                    "upgrading the stored measurements: {moved} rows done, {} tables to go. Agents keep \
                     their reports until it ends. It is safe to stop it, and it will resume",
                    left.len()
                );
                told = Some(Instant::now());
            }
        }
        if moved > 0 {
            tracing::info!("upgraded {moved} rows of measurements");
        }
        Ok(())
    }

    /// Moves the rows of the next few hosts, and returns how many those were. `None` if no host is left.
    async fn move_hosts(
        &self,
        transaction: &mut Transaction,
        table: &Unpacked,
        tier: Tier,
    ) -> Result<Option<usize>> {
        let owners: Vec<Owner> = sqlx::query_as(
            "SELECT host_id, instance_type, reports_rolled, minutes_rolled
             FROM cursors JOIN hosts ON id = host_id WHERE host_id > $1 ORDER BY host_id LIMIT 200",
        )
        .bind(table.done_through)
        .fetch_all(&mut **transaction)
        .await?;
        let (mut rows, mut through) = (Vec::new(), table.done_through);
        let columns = match tier {
            Tier::Reports => "sequence",
            _ => "millis, streams, host_metrics, stream_metrics, samples",
        };
        let read = format!(
            "SELECT ordinal, start, written, totals, {columns} FROM {} WHERE host_id = $1",
            table.name
        );
        for owner in &owners {
            let query = sqlx::query_as::<_, OldRow>(AssertSqlSafe(&*read)).bind(owner.host_id);
            let own = query.fetch_all(&mut **transaction).await?;
            rows.extend(own.into_iter().map(|row| (owner, row)));
            through = owner.host_id;
            if rows.len() >= ROWS_PER_COMMIT {
                break;
            }
        }
        for (_, row) in &rows {
            let time = if tier == Tier::Hours { row.start } else { row.written };
            self.ensure_partition(tier, time.timestamp_millis()).await?;
        }
        match tier {
            Tier::Reports => move_reports(transaction, table, &rows).await?,
            _ => move_rollups(transaction, (table, tier), &rows).await?,
        }
        let note = sqlx::query("UPDATE unpacked SET done_through = $2 WHERE name = $1");
        note.bind(&table.name).bind(through).execute(&mut **transaction).await?;
        Ok(owners.first().map(|_| rows.len()))
    }
}

/// An instance type's rows held only what had been rolled up, so the rest is added to them.
async fn move_reports(
    transaction: &mut Transaction,
    table: &Unpacked,
    rows: &[(&Owner, OldRow)],
) -> Result<()> {
    let reports = rows.iter().map(|(owner, row)| NewReport {
        host: owner.host_id,
        ordinal: row.ordinal,
        start: row.start.timestamp_millis(),
        written: row.written,
        sequence: row.sequence,
        instance_type: owner.instance_type.clone().filter(|_| row.ordinal > owner.reports_rolled),
        measurements: readable(
            &table.name,
            row.start,
            total_of(&row.totals).ok().map(|_| &row.totals[..]),
        ),
    });
    insert_reports(transaction, reports.collect()).await
}

async fn move_rollups(
    transaction: &mut Transaction,
    (table, tier): (&Unpacked, Tier),
    rows: &[(&Owner, OldRow)],
) -> Result<()> {
    let (mut placed, mut minutes, mut hours) = (Vec::new(), Vec::new(), Vec::new());
    for (owner, old) in rows {
        let row = old.packed(&table.name);
        if let Some(kind) = owner.instance_type.as_ref().filter(|_| tier == Tier::Minutes) {
            let part = || TypeRow {
                instance_type: kind.clone(),
                start: old.start,
                packed: row.packed.clone(),
            };
            if old.start < table.merged_since {
                minutes.push(part());
            }
            if old.ordinal > owner.minutes_rolled {
                hours.push(part());
            }
        }
        placed.push(Placed {
            host: owner.host_id,
            ordinal: old.ordinal,
            written: old.written,
            row,
        });
    }
    append_rollups(transaction, tier, &placed).await?;
    add_to_types(transaction, Tier::Minutes, minutes).await?;
    add_to_types(transaction, Tier::Hours, hours).await
}

/// Moves some of the instance types' rows, and returns how many. `None` if none is left.
async fn move_types(transaction: &mut Transaction, table: &Unpacked) -> Result<Option<usize>> {
    let name = &table.name;
    let mut rows: Vec<TypeRow> = sqlx::query_as(AssertSqlSafe(format!(
        "DELETE FROM {name} WHERE ctid = ANY(ARRAY(SELECT ctid FROM {name} LIMIT {ROWS_PER_COMMIT}))
         RETURNING instance_type, start, totals AS packed"
    )))
    .fetch_all(&mut **transaction)
    .await?;
    for row in &mut rows {
        row.packed = readable(name, row.start, total_of(&row.packed).ok()).pack();
    }
    let (tier, count) =
        (if name.ends_with("hours") { Tier::Hours } else { Tier::Minutes }, rows.len());
    add_to_types(transaction, tier, rows).await?;
    Ok(Some(count).filter(|count| *count > 0))
}

impl OldRow {
    fn packed(&self, table: &str) -> RollupRow {
        let streams: Arc<[_]> = self.streams.iter().cloned().map(StreamKey::from_stored).collect();
        let samples = readable(table, self.start, old_samples(&self.samples, &streams));
        let values = self.host_metrics.iter().chain(&self.stream_metrics);
        let values = values.map(|value| value.unwrap_or(f32::NAN)).collect();
        let (start, millis) = (self.start.timestamp_millis(), self.millis as u32);
        let summary = Sample::from_values(start, millis, streams, values, self.host_metrics.len());
        RollupRow::new(summary, &samples, readable(table, self.start, total_of(&self.totals).ok()))
    }
}

/// Bytes that no release could read cost only their own row, and do not stop the upgrade.
fn readable<T: Default>(table: &str, start: Time, decoded: Option<T>) -> T {
    decoded.unwrap_or_else(|| {
        tracing::warn!(
            "a row of {table} at {start} is damaged, and is kept without its measurements"
        );
        T::default()
    })
}

/// Two bytes gave the number of host metrics and of stream metrics. Each sample was then its start (i64),
/// its length (u32) and its values (f32), all little-endian.
fn old_samples(bytes: &[u8], streams: &Arc<[StreamKey]>) -> Option<Vec<Sample>> {
    let Some((widths, rows)) = bytes.split_first_chunk() else { return Some(Vec::new()) };
    let [host_width, stream_width] = widths.map(usize::from);
    let size = 12 + 4 * (host_width + stream_width * streams.len());
    let decode = |row: &[u8]| {
        let (start, row) = row.split_first_chunk().filter(|_| row.len() == size)?;
        let (millis, row) = row.split_first_chunk()?;
        let values = row.as_chunks().0.iter().map(|value| f32::from_le_bytes(*value)).collect();
        let (start, millis) = (i64::from_le_bytes(*start), u32::from_le_bytes(*millis));
        Some(Sample::from_values(start, millis, Arc::clone(streams), values, host_width))
    };
    rows.chunks(size).map(decode).collect()
}
