//! Rollouts that were started, and so hand out permits.

use serde_json::Value;
use sqlx::types::Json;

use crate::journal::{NewEntry, record};
use crate::rollouts::touch_rollout;
use crate::{Labels, NewRollout, Result, Store, Time};

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct StartRow {
    pub rollout_id: String,
    pub terms: Value,
    pub started_at: Time,
    pub paused: Option<String>,
    pub rolling_back: bool,
    pub revision: i64,
    pub step: Option<Value>,
    /// The revision that the step is of, and when it was worked out.
    pub step_revision: i64,
    pub step_at: Option<Time>,
    /// The rollout's own, which rises with each patch event and decision.
    pub rollout_revision: i64,
    pub is_dismissed: bool,
}

macro_rules! select_starts {
    ($rest:literal) => {
        concat!(
            "SELECT s.rollout_id, s.terms, s.started_at, s.paused, s.rolling_back, s.revision, s.step,
                    s.step_revision, s.step_at, r.revision AS rollout_revision,
                    r.dismissed IS NOT NULL AS is_dismissed
             FROM starts s JOIN rollouts r ON r.id = s.rollout_id ",
            $rest
        )
    };
}

impl Store {
    /// Starts a rollout, and creates it if no host has it yet. Starting a paused rollout again leaves it paused.
    pub async fn start(
        &self,
        rollout: &NewRollout,
        (terms, course): (&Value, &Value),
        entry: NewEntry<'_>,
    ) -> Result<()> {
        let mut transaction = self.begin().await?;
        touch_rollout(&mut transaction, rollout, chrono::Utc::now()).await?;
        let query = sqlx::query(
            "INSERT INTO starts AS s (rollout_id, terms, course) VALUES ($1, $2, $3)
             ON CONFLICT (rollout_id) DO UPDATE
             SET terms = $2, course = $3, rolling_back = false, revision = s.revision + 1, done_at = NULL",
        );
        query.bind(&rollout.id).bind(terms).bind(course).execute(&mut *transaction).await?;
        record(&mut transaction, &[entry]).await?;
        Ok(transaction.commit().await?)
    }

    pub async fn start_of(&self, rollout: &str) -> Result<Option<StartRow>> {
        let query = sqlx::query_as(select_starts!("WHERE s.rollout_id = $1"));
        Ok(query.bind(rollout).fetch_optional(&self.pool.get()).await?)
    }

    /// The latest first. One that is done stays for two weeks, for the hosts that appear later.
    pub async fn starts(&self) -> Result<Vec<StartRow>> {
        let query = sqlx::query_as(select_starts!(
            "WHERE s.done_at IS NULL OR s.done_at > now() - interval '14 days' ORDER BY s.started_at DESC"
        ));
        Ok(query.fetch_all(&self.pool.get()).await?)
    }

    /// The labels that a started rollout is limited to.
    pub async fn scope_of(&self, rollout: &str) -> Result<Labels> {
        let query = sqlx::query_scalar("SELECT terms -> 'where' FROM starts WHERE rollout_id = $1");
        let scope: Option<Json<Labels>> =
            query.bind(rollout).fetch_optional(&self.pool.get()).await?;
        Ok(scope.unwrap_or_default().0)
    }

    pub async fn course(&self, rollout: &str) -> Result<Value> {
        let query = sqlx::query_scalar("SELECT course FROM starts WHERE rollout_id = $1");
        Ok(query.bind(rollout).fetch_one(&self.pool.get()).await?)
    }

    /// Pauses the entry's rollout with a reason, or with `None` lets it go on.
    pub async fn set_paused(&self, reason: Option<&str>, entry: NewEntry<'_>) -> Result<()> {
        let mut transaction = self.begin().await?;
        let query = "UPDATE starts SET paused = $2, revision = revision + 1 WHERE rollout_id = $1";
        sqlx::query(query).bind(entry.rollout).bind(reason).execute(&mut *transaction).await?;
        record(&mut transaction, &[entry]).await?;
        Ok(transaction.commit().await?)
    }

    /// Switches the entry's rollout to rolling back, which also ends a pause.
    pub async fn roll_back(&self, entry: NewEntry<'_>) -> Result<()> {
        let mut transaction = self.begin().await?;
        let query = sqlx::query(
            "UPDATE starts SET rolling_back = true, paused = NULL, revision = revision + 1, done_at = NULL
             WHERE rollout_id = $1 AND NOT rolling_back",
        );
        if query.bind(entry.rollout).execute(&mut *transaction).await?.rows_affected() > 0 {
            record(&mut transaction, &[entry]).await?;
        }
        Ok(transaction.commit().await?)
    }

    /// Stores a step that was worked out from `start`, unless another has been stored since. The
    /// `entries` tell of how it differs from the last.
    pub async fn save_step(
        &self,
        start: &StartRow,
        (step, is_done): (&Value, bool),
        entries: &[NewEntry<'_>],
    ) -> Result<()> {
        let mut transaction = self.begin().await?;
        let query = sqlx::query(
            "UPDATE starts SET step = $4, step_revision = $2, step_at = clock_timestamp(),
                               done_at = CASE WHEN $5 THEN coalesce(done_at, now()) END
             WHERE rollout_id = $1 AND revision = $2 AND step_at IS NOT DISTINCT FROM $3",
        );
        let query = query.bind(&start.rollout_id).bind(start.revision).bind(start.step_at);
        if query.bind(step).bind(is_done).execute(&mut *transaction).await?.rows_affected() > 0 {
            record(&mut transaction, entries).await?;
        }
        Ok(transaction.commit().await?)
    }
}
