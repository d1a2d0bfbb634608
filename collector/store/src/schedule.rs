//! Jobs that one collector runs for all, and how far behind each job is.

use std::time::Duration;

use crate::{Result, Store, Time};

impl Store {
    /// True for one collector each time `job` falls due, which is then again after `period`.
    pub async fn claim_job(&self, job: &str, period: Duration) -> Result<bool> {
        let query = sqlx::query(
            "INSERT INTO schedule VALUES ($1, now() + $2 * interval '1 second')
             ON CONFLICT (job) DO UPDATE SET due = excluded.due WHERE schedule.due <= now()",
        );
        Ok(query
            .bind(job)
            .bind(period.as_secs_f64())
            .execute(&self.pool.get())
            .await?
            .rows_affected()
            > 0)
    }

    pub async fn postpone_job(&self, job: &str, wait: Duration) -> Result<()> {
        let query = sqlx::query(
            "UPDATE schedule SET due = now() + $2 * interval '1 second' WHERE job = $1",
        );
        query.bind(job).bind(wait.as_secs_f64()).execute(&self.pool.get()).await?;
        Ok(())
    }

    /// Makes due again all that was put off for longer than any job waits. A clock that was wrong for a
    /// moment would otherwise put the work to sleep.
    pub async fn undo_clock_jumps(&self, now: Time) -> Result<()> {
        sqlx::query(
            "WITH minutes AS (
                 UPDATE cursors SET minutes_due = $1, hours_due = $1 WHERE host_id IN (
                     SELECT host_id FROM cursors
                     WHERE minutes_due > $1 + interval '15 minutes' OR hours_due > $1 + interval '2 hours'
                     FOR NO KEY UPDATE SKIP LOCKED)
             ), verdicts AS (
                 UPDATE rollouts SET judge_due = now(), judged_at = least(judged_at, $1), standing_at = now()
                 WHERE judge_due > now() + interval '1 hour' OR judged_at > $1 + interval '5 minutes'
             ), follows AS (
                 UPDATE follows SET due = now() WHERE due > now() + interval '2 hours'
             ), webhooks AS (
                 UPDATE webhooks SET busy_until = '-infinity', quiet_until = '-infinity'
                 WHERE greatest(busy_until, quiet_until) > now() + interval '2 hours'
             ), deliveries AS (
                 UPDATE deliveries SET due = now() WHERE state = 'pending' AND due > now() + interval '2 hours'
             )
             UPDATE schedule SET due = now() WHERE due > now() + interval '2 hours'",
        )
        .bind(now)
        .execute(&self.pool.get())
        .await?;
        Ok(())
    }

    /// Notes that a job has finished a round.
    pub async fn beat(&self, job: &str) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO heartbeats VALUES ($1, now()) ON CONFLICT (job) DO UPDATE SET time = now()",
        );
        query.bind(job).execute(&self.pool.get()).await?;
        Ok(())
    }

    /// Since when each job has had work undone: its last round, or for a rollup, the time at which
    /// the host that has waited longest was due.
    pub async fn jobs_waiting_since(&self) -> Result<Vec<(String, Time)>> {
        let query = sqlx::query_as(
            "SELECT job, least(time, CASE job
                 WHEN 'minutes' THEN (SELECT min(greatest(minutes_due, resumed_at))
                                      FROM cursors JOIN ledgers USING (host_id)
                                      WHERE minutes_due < now() - interval '1 minute' AND stored > reports_rolled)
                 WHEN 'hours' THEN (SELECT min(hours_due) FROM cursors WHERE minutes_written > minutes_rolled) END)
             FROM heartbeats ORDER BY job",
        );
        Ok(query.fetch_all(&self.pool.get()).await?)
    }
}
