//! Series that came from files. They are kept apart from all that agents report.

use std::collections::HashMap;

use futures_util::TryStreamExt;
use sqlx::types::Json;

use crate::connection::{Lock, lock};
use crate::ingest::column;
use crate::{Labels, Result, Store, Time};

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct ImportedSeries {
    #[sqlx(json)]
    pub labels: Labels,
    pub metric: String,
    pub unit: Option<String>,
    pub higher_is_better: bool,
    /// Shared by the series that first came in one import. The store sets it.
    pub imported_at: Time,
    #[sqlx(skip)]
    pub points: Vec<ImportedPoint>,
}

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct ImportedPoint {
    pub time: Time,
    pub value: f64,
    pub load: Option<f64>,
    pub patch: Option<String>,
}

#[derive(sqlx::FromRow)]
struct Keyed<T> {
    id: i64,
    #[sqlx(flatten)]
    row: T,
}

impl Store {
    /// Stores the points that are new, or that add a load or a patch level to a stored point, and returns their
    /// number. If the collector would then hold more than `most` points, it stores nothing and returns `None`.
    pub async fn import(&self, all: &[ImportedSeries], most: i64) -> Result<Option<u64>> {
        let mut transaction = self.begin().await?;
        lock(&mut transaction, Lock::Imports).await?;
        let mut added = 0;
        for series in all {
            let mut seen = HashMap::new();
            let runs = column(&series.points, |point| {
                let key = (point.time, (point.value + 0.0).to_bits());
                *seen.entry(key).and_modify(|run| *run += 1).or_insert(0_i32)
            });
            let inserted = sqlx::query(
                "WITH series AS (
                     INSERT INTO imported_series (identity, labels, metric, unit, higher_is_better)
                     VALUES (sha256(convert_to(
                                 jsonb_build_array($1::jsonb, $2::text, $3::text)::text,
                                 'UTF8')), $1, $2, $3, $4)
                     ON CONFLICT (identity) DO UPDATE SET higher_is_better = $4 RETURNING id
                 )
                 INSERT INTO imported_points AS old (time, value, run, load, patch, series_id)
                 SELECT * FROM unnest($5::timestamptz[], $6::float8[], $7::integer[], $8::float8[], $9::text[]),
                               series
                 ON CONFLICT (series_id, time, value, run) DO UPDATE
                 SET load = coalesce(old.load, excluded.load), patch = coalesce(old.patch, excluded.patch)
                 WHERE old.load IS NULL AND excluded.load IS NOT NULL
                    OR old.patch IS NULL AND excluded.patch IS NOT NULL",
            )
            .bind(Json(&series.labels))
            .bind(&series.metric)
            .bind(&series.unit)
            .bind(series.higher_is_better)
            .bind(column(&series.points, |point| point.time))
            .bind(column(&series.points, |point| point.value))
            .bind(runs)
            .bind(column(&series.points, |point| point.load))
            .bind(column(&series.points, |point| point.patch.as_deref()))
            .execute(&mut *transaction)
            .await?;
            added += inserted.rows_affected();
        }
        let held = sqlx::query_scalar::<_, i64>("SELECT count(*) FROM imported_points");
        if held.fetch_one(&mut *transaction).await? > most {
            return Ok(None);
        }
        sqlx::query(REVISE_MARKED).execute(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(Some(added))
    }

    /// Whether any series has all of `labels`.
    pub async fn has_imports(&self, labels: &Labels) -> Result<bool> {
        let query =
            sqlx::query_scalar("SELECT EXISTS (SELECT FROM imported_series WHERE labels @> $1)");
        Ok(query.bind(Json(labels)).fetch_one(&self.pool.get()).await?)
    }

    /// Removes the series that have all of `labels`, and returns their number.
    pub async fn remove_imports(&self, labels: &Labels) -> Result<u64> {
        let mut transaction = self.begin().await?;
        lock(&mut transaction, Lock::Imports).await?;
        let delete = sqlx::query("DELETE FROM imported_series WHERE labels @> $1");
        let removed = delete.bind(Json(labels)).execute(&mut *transaction).await?.rows_affected();
        if removed == 0 {
            return Ok(0);
        }
        for statement in [
            "UPDATE rollouts SET revision = revision + 1",
            "DELETE FROM rollouts r WHERE kind = 'imported'
             AND NOT EXISTS (SELECT FROM imported_points WHERE patch = r.name)
             AND NOT EXISTS (SELECT FROM patch_events WHERE rollout_id = r.id)
             AND NOT EXISTS (SELECT FROM starts WHERE rollout_id = r.id)
             AND NOT EXISTS (SELECT FROM marks WHERE rollout_id = r.id)",
        ] {
            sqlx::query(statement).execute(&mut *transaction).await?;
        }
        transaction.commit().await?;
        Ok(removed)
    }

    pub async fn has_imported_level(&self, level: &str) -> Result<bool> {
        let query =
            sqlx::query_scalar("SELECT EXISTS (SELECT FROM imported_points WHERE patch = $1)");
        Ok(query.bind(level).fetch_one(&self.pool.get()).await?)
    }

    /// A text that changes with every import and removal, since an import rewrites its series' rows.
    pub async fn imports_version(&self) -> Result<String> {
        let query = sqlx::query_scalar(
            "SELECT encode(sha256(convert_to(coalesce(string_agg(id || ':' || xmin, ',' ORDER BY id), ''),
                                             'UTF8')), 'hex')
             FROM imported_series",
        );
        Ok(query.fetch_one(&self.pool.get()).await?)
    }

    /// Everything imported, each series in time order.
    pub async fn imported(&self) -> Result<Vec<ImportedSeries>> {
        let mut snapshot = self.begin_snapshot().await?;
        let series = sqlx::query_as(
            "SELECT id, labels, metric, unit, higher_is_better, imported_at
             FROM imported_series ORDER BY id",
        );
        let mut series: Vec<Keyed<ImportedSeries>> = series.fetch_all(&mut *snapshot).await?;
        let mut points = sqlx::query_as::<_, Keyed<ImportedPoint>>(
            "SELECT series_id AS id, time, value, load, patch FROM imported_points
             ORDER BY series_id, time, value, run",
        )
        .fetch(&mut *snapshot);
        while let Some(point) = points.try_next().await? {
            if let Ok(at) = series.binary_search_by_key(&point.id, |series| series.id) {
                series[at].row.points.push(point.row);
            }
        }
        drop(points);
        snapshot.commit().await?;
        Ok(series.into_iter().map(|series| series.row).collect())
    }
}

/// New history can bear on any declared date.
const REVISE_MARKED: &str =
    "UPDATE rollouts SET revision = revision + 1 WHERE id IN (SELECT rollout_id FROM marks)";
