//! Steps in live hosts' series.

use std::collections::BTreeMap;

use sqlx::types::Json;

use crate::{HostId, Result, Span, Store, Time, time_of};

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct NewStep {
    /// The host that reported the series.
    pub host_id: HostId,
    pub metric: String,
    /// A stored stream key, or empty for a metric of the host itself.
    pub stream: String,
    pub time: Time,
    /// A patch event up to this time can be its cause.
    pub onset_end: Time,
    /// The width of the points in which it was found.
    pub point_ms: i64,
    pub before: f64,
    pub after: f64,
    /// The percentage by which each timing of the syscall benchmark changed across the step.
    #[sqlx(json)]
    pub canaries: BTreeMap<String, f64>,
    pub alerting: bool,
}

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct StepRow {
    pub id: i64,
    #[sqlx(flatten)]
    pub step: NewStep,
    pub ended_at: Option<Time>,
    /// The host that the series is about.
    pub subject_id: HostId,
    pub host: String,
    pub instance_type: Option<String>,
}

macro_rules! select_steps {
    ($rest:literal) => {
        concat!(
            "SELECT s.id, s.host_id, s.subject_id, s.metric, s.stream, s.time, s.onset_end, s.point_ms,
                    s.before, s.after, s.canaries, s.alerting, s.ended_at, h.name AS host, h.instance_type
             FROM steps s JOIN hosts h ON h.id = s.subject_id ",
            $rest
        )
    };
}

impl Store {
    /// `about` names the host that the series is about, if not the one that reported it.
    pub async fn add_step(&self, step: &NewStep, about: Option<&str>) -> Result<()> {
        sqlx::query(
            "INSERT INTO steps AS s (host_id, subject_id, metric, stream, time, point_ms, before,
                                     after, canaries, alerting, onset_end)
             VALUES ($1, coalesce((SELECT id FROM hosts WHERE name = $2), $1),
                     $3, $4, $5, $6, $7, $8, $9, $10, $11)
             ON CONFLICT (host_id, time, metric, md5(stream))
             DO UPDATE SET alerting = s.alerting OR $10",
        )
        .bind(step.host_id)
        .bind(about)
        .bind(&step.metric)
        .bind(&step.stream)
        .bind(step.time)
        .bind(step.point_ms)
        .bind(step.before)
        .bind(step.after)
        .bind(Json(&step.canaries))
        .bind(step.alerting)
        .bind(step.onset_end)
        .execute(&self.pool.get())
        .await?;
        Ok(())
    }

    /// Notes that a step's series is back where it was.
    pub async fn end_step(&self, id: i64, time: Time) -> Result<()> {
        let query =
            sqlx::query("UPDATE steps SET ended_at = $2 WHERE id = $1 AND ended_at IS NULL");
        query.bind(id).bind(time).execute(&self.pool.get()).await?;
        Ok(())
    }

    /// The steps in series that `hosts` reported, from `from` on, in time order.
    pub async fn steps_reported_by(&self, hosts: &[HostId], from: Time) -> Result<Vec<StepRow>> {
        let query = select_steps!("WHERE s.host_id = ANY($1) AND s.time >= $2 ORDER BY s.time");
        Ok(sqlx::query_as(query).bind(hosts).bind(from).fetch_all(&self.pool.get()).await?)
    }

    /// The steps about `hosts` in time order, from the one after `after`. An empty list of
    /// metrics means all.
    pub async fn steps_about(
        &self,
        hosts: &[HostId],
        span: Span,
        (metrics, stream): (&[String], Option<&str>),
        (after, limit): (Option<i64>, i64),
    ) -> Result<Vec<StepRow>> {
        let query = sqlx::query_as(select_steps!(
            "WHERE s.subject_id = ANY($1) AND s.time >= $2 AND s.time < $3
               AND ($4::bigint IS NULL OR (s.time, s.id) > (SELECT time, id FROM steps WHERE id = $4))
               AND (cardinality($6::text[]) = 0 OR s.metric = ANY($6))
               AND ($7::text IS NULL OR split_part(s.stream, chr(31), 2) = $7)
             ORDER BY s.time, s.id LIMIT $5"
        ));
        let query = query.bind(hosts).bind(time_of(span.from)).bind(time_of(span.to));
        Ok(query
            .bind(after)
            .bind(limit)
            .bind(metrics)
            .bind(stream)
            .fetch_all(&self.pool.get())
            .await?)
    }

    /// The steps from `from` on that call for an alert: not ended, on hosts that are not retired.
    /// A step waits until its host's changes around it are examined, since one may explain it.
    pub async fn alerting_steps(&self, from: Time) -> Result<Vec<StepRow>> {
        let query = select_steps!(
            "JOIN ledgers l ON l.host_id = h.id
             WHERE s.alerting AND s.ended_at IS NULL AND s.time >= $1
               AND (h.retired_at IS NULL OR h.retired_at < l.last_seen)
               AND NOT EXISTS (SELECT FROM host_states WHERE host_id = h.id AND NOT examined
                               AND time BETWEEN s.time - (s.onset_end - s.time) AND s.onset_end)
             ORDER BY s.time, h.name"
        );
        Ok(sqlx::query_as(query).bind(from).fetch_all(&self.pool.get()).await?)
    }
}
