//! The allowed cost: rules for every rollout, and costs that were accepted for one.

use sqlx::types::Json;

use crate::journal::{NewEntry, record};
use crate::rollouts::is_watched;
use crate::{Labels, Result, Store, Time};

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct NewAllowance {
    /// `None` for a rule of the policy.
    pub rollout_id: Option<String>,
    #[sqlx(json)]
    pub selector: Labels,
    pub max_change_pct: f64,
    pub floor_us: Option<f64>,
    pub reason: Option<String>,
    pub actor: String,
}

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct AllowanceRow {
    pub id: i64,
    #[sqlx(flatten)]
    pub allowance: NewAllowance,
    pub set_at: Time,
}

/// Every stored finding of the gate may now be wrong.
pub(crate) const OUTDATE: &str = concat!(
    "UPDATE rollouts SET revision = revision + 1, standing = NULL, standing_at = clock_timestamp()
     WHERE id IN (SELECT id FROM rollouts WHERE id = $1 OR $1 IS NULL AND ",
    is_watched!(),
    " ORDER BY id FOR NO KEY UPDATE)"
);

impl Store {
    /// Oldest first.
    pub async fn allowances(&self) -> Result<Vec<AllowanceRow>> {
        Ok(sqlx::query_as(
            "SELECT id, rollout_id, selector, max_change_pct, floor_us, reason, actor, set_at
             FROM allowances ORDER BY id",
        )
        .fetch_all(&self.pool.get())
        .await?)
    }

    /// Replaces any that has the same rollout and labels.
    pub async fn allow(
        &self,
        new: &NewAllowance,
        entries: &[NewEntry<'_>],
    ) -> Result<AllowanceRow> {
        let mut transaction = self.begin().await?;
        let row = sqlx::query_as(
            "INSERT INTO allowances (rollout_id, selector, max_change_pct, floor_us, reason, actor)
             VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT (coalesce(rollout_id, ''), md5(selector::text)) DO UPDATE
             SET max_change_pct = $3, floor_us = $4, reason = $5, actor = $6, set_at = now()
             RETURNING id, rollout_id, selector, max_change_pct, floor_us, reason, actor, set_at",
        )
        .bind(&new.rollout_id)
        .bind(Json(&new.selector))
        .bind(new.max_change_pct)
        .bind(new.floor_us)
        .bind(&new.reason)
        .bind(&new.actor)
        .fetch_one(&mut *transaction)
        .await?;
        sqlx::query(OUTDATE).bind(&new.rollout_id).execute(&mut *transaction).await?;
        record(&mut transaction, entries).await?;
        transaction.commit().await?;
        Ok(row)
    }

    pub async fn disallow(&self, row: &AllowanceRow, entries: &[NewEntry<'_>]) -> Result<()> {
        let mut transaction = self.begin().await?;
        sqlx::query("DELETE FROM allowances WHERE id = $1")
            .bind(row.id)
            .execute(&mut *transaction)
            .await?;
        sqlx::query(OUTDATE).bind(&row.allowance.rollout_id).execute(&mut *transaction).await?;
        record(&mut transaction, entries).await?;
        Ok(transaction.commit().await?)
    }
}
