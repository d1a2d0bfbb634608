//! Each instance type's minutes and hours, kept merged so that no query has to merge its hosts'.
//!
//! Each commit of reports appends what it adds to each type's minutes, as parts. A job moves the parts
//! into the merged rows, and a read takes both.

use futures_util::TryStreamExt;
use patchwatch_summary::{HOUR, MINUTE, Total, floor};
use sqlx::{AssertSqlSafe, PgConnection, Row};

use crate::connection::{Lock, lock, try_lock};
use crate::ingest::column;
use crate::reading::{start_of, unpack};
use crate::{Result, Span, Store, Tier, Time, time_of};

/// What some hosts of one instance type measured.
#[derive(Clone, sqlx::FromRow)]
pub(crate) struct TypeRow {
    pub(crate) instance_type: String,
    pub(crate) start: Time,
    pub(crate) packed: Vec<u8>,
}

const PARTS_PER_ROUND: i64 = 1000;

impl Store {
    /// Merges some of the parts that wait, and returns whether there may be more.
    pub async fn merge_instance_types(&self, minutes_kept_from: i64) -> Result<bool> {
        let mut transaction = self.begin_indexed().await?;
        if !try_lock(&mut transaction, Lock::InstanceTypes).await? {
            return Ok(false);
        }
        let mut parts: Vec<TypeRow> = sqlx::query_as(
            "DELETE FROM instance_type_parts WHERE ctid = ANY(ARRAY(
                 SELECT ctid FROM instance_type_parts ORDER BY instance_type, start LIMIT $1))
             RETURNING instance_type, start, packed",
        )
        .bind(PARTS_PER_ROUND)
        .fetch_all(&mut *transaction)
        .await?;
        let has_more = parts.len() as i64 == PARTS_PER_ROUND;
        parts = merged(parts, MINUTE)?;
        add_to_types(&mut transaction, Tier::Hours, parts.clone()).await?;
        parts.retain(|part| part.start.timestamp_millis() + MINUTE > minutes_kept_from);
        add_to_types(&mut transaction, Tier::Minutes, parts).await?;
        transaction.commit().await?;
        Ok(has_more)
    }

    /// Like [`Self::read_totals`] by the minute or the hour, for all hosts of an instance type.
    pub async fn read_instance_type(
        &self,
        instance_type: &str,
        (tier, span): (Tier, Span),
        mut visit: impl FnMut(i64, Total),
    ) -> Result<()> {
        let wanted = "WHERE instance_type = $1 AND start >= $2 AND start < $3";
        // One statement, so that each part is seen once, whether or not it is being merged.
        let query = sqlx::query(AssertSqlSafe(format!(
            "SELECT start, packed FROM {} {wanted}
             UNION ALL SELECT start, packed FROM instance_type_parts {wanted}",
            table(tier)
        )));
        let query = query.bind(instance_type).bind(time_of(span.from)).bind(time_of(span.to));
        let mut transaction = self.begin_indexed().await?;
        let mut rows = query.fetch(&mut *transaction);
        while let Some(row) = rows.try_next().await? {
            visit(start_of(&row)?, unpack(row.try_get(1)?)?);
        }
        drop(rows);
        Ok(transaction.commit().await?)
    }
}

pub(crate) async fn append_parts(connection: &mut PgConnection, parts: &[TypeRow]) -> Result<()> {
    write(connection, "instance_type_parts", "", parts).await
}

/// Adds `rows` to the merged minutes or hours that they fall in.
pub(crate) async fn add_to_types(
    connection: &mut PgConnection,
    tier: Tier,
    rows: Vec<TypeRow>,
) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    let (table, width) = (table(tier), if tier == Tier::Hours { HOUR } else { MINUTE });
    let mut rows = merged(rows, width)?;
    lock(connection, Lock::InstanceTypes).await?;
    let stored: Vec<TypeRow> = sqlx::query_as(AssertSqlSafe(format!(
        "SELECT instance_type, start, packed
         FROM unnest($1::text[], $2::timestamptz[]) n (instance_type, start)
         JOIN {table} USING (instance_type, start)"
    )))
    .bind(column(&rows, |row| &*row.instance_type))
    .bind(column(&rows, |row| row.start))
    .fetch_all(&mut *connection)
    .await?;
    rows.extend(stored);
    let replace = "ON CONFLICT (instance_type, start) DO UPDATE SET packed = excluded.packed";
    write(connection, table, replace, &merged(rows, width)?).await
}

/// One row for each instance type and block of `width`.
fn merged(mut rows: Vec<TypeRow>, width: i64) -> Result<Vec<TypeRow>> {
    for row in &mut rows {
        row.start = time_of(floor(row.start.timestamp_millis(), width));
    }
    rows.sort_by(|a, b| (&a.instance_type, a.start).cmp(&(&b.instance_type, b.start)));
    let blocks = rows.chunk_by(|a, b| (&a.instance_type, a.start) == (&b.instance_type, b.start));
    let merge = |block: &[TypeRow]| {
        let mut row = block[0].clone();
        if block.len() > 1 {
            let mut total = Total::default();
            for part in block {
                total.merge(&unpack(&part.packed)?);
            }
            row.packed = total.pack();
        }
        Ok(row)
    };
    blocks.map(merge).collect()
}

async fn write(
    connection: &mut PgConnection,
    table: &str,
    on_conflict: &str,
    rows: &[TypeRow],
) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    sqlx::query(AssertSqlSafe(format!(
        "INSERT INTO {table} (instance_type, start, packed)
         SELECT * FROM unnest($1::text[], $2::timestamptz[], $3::bytea[]) {on_conflict}"
    )))
    .bind(column(rows, |row| &*row.instance_type))
    .bind(column(rows, |row| row.start))
    .bind(column(rows, |row| &*row.packed))
    .execute(connection)
    .await?;
    Ok(())
}

fn table(tier: Tier) -> &'static str {
    if tier == Tier::Hours { "instance_type_hours" } else { "instance_type_minutes" }
}
