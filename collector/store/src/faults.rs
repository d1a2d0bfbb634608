//! The faults that hosts' kernels logged, by the hour.

use sqlx::PgConnection;

use crate::ingest::column;
use crate::{HostId, Result, Store, Time};

/// One kind of fault in one report.
#[derive(Clone, Debug, sqlx::FromRow)]
pub struct Fault {
    pub kind: String,
    pub function: Option<String>,
}

#[derive(sqlx::FromRow)]
pub struct FaultRow {
    pub host_id: HostId,
    pub time: Time,
    #[sqlx(flatten)]
    pub fault: Fault,
}

impl Store {
    /// The last of each kind in each hour, in time order.
    pub async fn kernel_faults(&self, hosts: &[HostId], from: Time) -> Result<Vec<FaultRow>> {
        let query = sqlx::query_as(
            "SELECT host_id, time, kind, function FROM kernel_faults
             WHERE host_id = ANY($1) AND time >= $2 ORDER BY time",
        );
        Ok(query.bind(hosts).bind(from).fetch_all(&self.pool.get()).await?)
    }
}

pub(crate) async fn insert_faults(connection: &mut PgConnection, rows: &[FaultRow]) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    sqlx::query(
        "INSERT INTO kernel_faults AS old (host_id, hour, kind, time, function)
         SELECT host_id, date_bin('1 hour', time, 'epoch'), kind, max(time), max(function)
         FROM unnest($1::bigint[], $2::timestamptz[], $3::text[], $4::text[]) n (host_id, time, kind, function)
         GROUP BY 1, 2, 3
         ON CONFLICT (host_id, hour, kind) DO UPDATE
         SET time = greatest(old.time, excluded.time), function = coalesce(excluded.function, old.function)",
    )
    .bind(column(rows, |row| row.host_id))
    .bind(column(rows, |row| row.time))
    .bind(column(rows, |row| &*row.fault.kind))
    .bind(column(rows, |row| row.fault.function.as_deref()))
    .execute(connection)
    .await?;
    Ok(())
}
