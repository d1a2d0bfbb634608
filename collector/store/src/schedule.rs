//! Jobs that one collector runs for all.

use std::time::Duration;

use crate::{Result, Store};

impl Store {
    /// True for one collector each time `job` falls due, which is then again after `period`.
    pub async fn claim_job(&self, job: &str, period: Duration) -> Result<bool> {
        let query = sqlx::query(
            "INSERT INTO schedule VALUES ($1, now() + $2 * interval '1 second')
             ON CONFLICT (job) DO UPDATE SET due = excluded.due WHERE schedule.due <= now()",
        );
        Ok(query.bind(job).bind(period.as_secs_f64()).execute(&self.pool).await?.rows_affected()
            > 0)
    }
}
