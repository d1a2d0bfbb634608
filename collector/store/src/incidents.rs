//! Restarts, OOM kills and lost reports.

use sqlx::PgConnection;

use crate::ingest::column;
use crate::{HostId, Result, Store, Time};

/// What one report tells of, which is nearly always nothing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, sqlx::FromRow)]
pub struct Incidents {
    pub database_restarts: i32,
    pub oom_kills: i32,
    pub lost_reports: i32,
}

#[derive(sqlx::FromRow)]
pub struct IncidentRow {
    pub host_id: HostId,
    pub time: Time,
    #[sqlx(flatten)]
    pub incidents: Incidents,
}

/// A host's incidents beyond its latest so many are not read. They would change no finding.
const MAX_INCIDENTS_PER_HOST: i64 = 2000;

impl Store {
    /// In time order.
    pub async fn incidents(&self, hosts: &[HostId], from: Time) -> Result<Vec<IncidentRow>> {
        let query = sqlx::query_as(
            "SELECT host_id, time, database_restarts, oom_kills, lost_reports
             FROM unnest($1::bigint[]) h (id),
             LATERAL (SELECT host_id, time, database_restarts, oom_kills, lost_reports
             FROM incidents WHERE host_id = h.id AND time >= $2
                      ORDER BY time DESC LIMIT $3) i
             ORDER BY time",
        );
        Ok(query
            .bind(hosts)
            .bind(from)
            .bind(MAX_INCIDENTS_PER_HOST)
            .fetch_all(&self.pool.get())
            .await?)
    }
}

pub(crate) async fn insert_incidents(
    connection: &mut PgConnection,
    rows: &[IncidentRow],
) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    sqlx::query(
        "INSERT INTO incidents SELECT *
         FROM unnest($1::bigint[], $2::timestamptz[], $3::integer[], $4::integer[], $5::integer[])",
    )
    .bind(column(rows, |row| row.host_id))
    .bind(column(rows, |row| row.time))
    .bind(column(rows, |row| row.incidents.database_restarts))
    .bind(column(rows, |row| row.incidents.oom_kills))
    .bind(column(rows, |row| row.incidents.lost_reports))
    .execute(connection)
    .await?;
    Ok(())
}
