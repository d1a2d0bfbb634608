//! Kernel profiles.

use sqlx::PgConnection;

use crate::ingest::column;
use crate::{HostId, Result, Span, Store, Time, time_of};

#[derive(Clone, sqlx::FromRow)]
pub struct ProfileRow {
    pub host_id: HostId,
    pub start: Time,
    pub finish: Time,
    /// A protobuf `Profile`.
    pub profile: Vec<u8>,
}

impl Store {
    /// Up to `most` profiles that lie wholly in each span: the longest, and of those the latest.
    pub async fn profiles_within(
        &self,
        spans: &[(HostId, Span)],
        most: i64,
    ) -> Result<Vec<ProfileRow>> {
        let query = sqlx::query_as(
            "SELECT host_id, start, finish, profile
             FROM unnest($1::bigint[], $2::timestamptz[], $3::timestamptz[]) s (id, a, b),
             LATERAL (SELECT host_id, start, finish, profile
             FROM profiles WHERE host_id = s.id AND start >= a AND finish <= b
                      ORDER BY level DESC, start DESC LIMIT $4) p",
        );
        let query = query
            .bind(column(spans, |(host, _)| *host))
            .bind(column(spans, |(_, span)| time_of(span.from)))
            .bind(column(spans, |(_, span)| time_of(span.to)));
        Ok(query.bind(most).fetch_all(&self.pool.get()).await?)
    }

    /// Up to `most` of a host's profiles that overlap a span, the latest first.
    pub async fn profiles_during(
        &self,
        host: HostId,
        span: Span,
        most: i64,
    ) -> Result<Vec<ProfileRow>> {
        let query = sqlx::query_as(
            "SELECT host_id, start, finish, profile
             FROM profiles WHERE host_id = $1 AND finish > $2 AND start < $3
             ORDER BY start DESC LIMIT $4",
        );
        let query = query.bind(host).bind(time_of(span.from)).bind(time_of(span.to)).bind(most);
        Ok(query.fetch_all(&self.pool.get()).await?)
    }

    /// Replaces up to `most` profiles of a `level` that began `before` a time with what `merge` makes
    /// of them, a level higher. Returns how many it took.
    pub async fn merge_profiles(
        &self,
        level: i16,
        before: Time,
        most: i64,
        merge: impl FnOnce(Vec<ProfileRow>) -> Vec<ProfileRow>,
    ) -> Result<usize> {
        let mut transaction = self.begin().await?;
        // Whole hosts, so that a block's profiles are merged together.
        let query = sqlx::query_as(
            "DELETE FROM profiles WHERE ctid = ANY(ARRAY(
                 SELECT ctid FROM profiles WHERE level = $1 AND start < $2 AND host_id IN
                     (SELECT host_id FROM profiles WHERE level = $1 AND start < $2 ORDER BY start LIMIT 32)
                 ORDER BY host_id, start LIMIT $3 FOR UPDATE SKIP LOCKED))
             RETURNING host_id, start, finish, profile",
        );
        let rows: Vec<_> =
            query.bind(level).bind(before).bind(most).fetch_all(&mut *transaction).await?;
        let taken = rows.len();
        insert_profiles(&mut transaction, level + 1, &merge(rows)).await?;
        transaction.commit().await?;
        Ok(taken)
    }

    pub async fn expire_profiles(&self, level: i16, before: Time) -> Result<()> {
        let query = sqlx::query("DELETE FROM profiles WHERE level = $1 AND start < $2");
        query.bind(level).bind(before).execute(&self.pool.get()).await?;
        Ok(())
    }
}

pub(crate) async fn insert_profiles(
    connection: &mut PgConnection,
    level: i16,
    rows: &[ProfileRow],
) -> Result<()> {
    if rows.is_empty() {
        return Ok(());
    }
    sqlx::query(
        "INSERT INTO profiles (level, host_id, start, finish, profile) SELECT $1, * FROM
         unnest($2::bigint[], $3::timestamptz[], $4::timestamptz[], $5::bytea[])",
    )
    .bind(level)
    .bind(column(rows, |row| row.host_id))
    .bind(column(rows, |row| row.start))
    .bind(column(rows, |row| row.finish))
    .bind(column(rows, |row| &*row.profile))
    .execute(connection)
    .await?;
    Ok(())
}
