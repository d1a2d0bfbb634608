//! Checks that people have set aside for a time.

use sqlx::types::Json;

use crate::allowances::OUTDATE;
use crate::journal::{NewEntry, record};
use crate::{Labels, Result, Store, Time};

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct WaiverRow {
    pub rollout_id: String,
    pub check_name: String,
    #[sqlx(json)]
    pub selector: Labels,
    pub until: Time,
    pub reason: String,
    pub actor: String,
}

impl Store {
    /// Those in force, oldest first.
    pub async fn waivers(&self) -> Result<Vec<WaiverRow>> {
        Ok(sqlx::query_as(
            "SELECT rollout_id, check_name, selector, until, reason, actor FROM waivers
             WHERE until > now() ORDER BY id",
        )
        .fetch_all(&self.pool.get())
        .await?)
    }

    /// Replaces any of the same rollout, check and labels.
    pub async fn waive(&self, new: &WaiverRow, entry: NewEntry<'_>) -> Result<()> {
        let mut transaction = self.begin().await?;
        // This locks the rollout first, so that two waivers of one check take turns.
        sqlx::query(OUTDATE).bind(&new.rollout_id).execute(&mut *transaction).await?;
        sqlx::query(
            "WITH replaced AS (DELETE FROM waivers WHERE (rollout_id, check_name, selector) = ($1, $2, $3))
             INSERT INTO waivers (rollout_id, check_name, selector, until, reason, actor)
             VALUES ($1, $2, $3, $4, $5, $6)",
        )
        .bind(&new.rollout_id)
        .bind(&new.check_name)
        .bind(Json(&new.selector))
        .bind(new.until)
        .bind(&new.reason)
        .bind(&new.actor)
        .execute(&mut *transaction)
        .await?;
        record(&mut transaction, &[entry]).await?;
        Ok(transaction.commit().await?)
    }
}
