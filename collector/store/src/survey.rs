//! What explanations, forecasts and coverage ask of many hosts at once.

use std::collections::BTreeMap;

use patchwatch_proto::Host;
use patchwatch_summary::HostMetric;
use sqlx::types::Json;

use crate::ingest::column;
use crate::{HostId, Result, Store, Time};

/// The busiest hour of one day of a host.
#[derive(Debug, sqlx::FromRow)]
pub struct BusiestHour {
    pub host_id: HostId,
    pub cpu_pct: f32,
    pub hottest_core_pct: Option<f32>,
    pub syscalls_per_second: Option<f32>,
}

impl Store {
    /// One for each of the `days` days before `until` in which a host measured its CPU.
    pub async fn busiest_hours(
        &self,
        hosts: &[HostId],
        until: Time,
        days: u32,
    ) -> Result<Vec<BusiestHour>> {
        let query = sqlx::query_as(
            "SELECT DISTINCT ON (host_id, day) host_id, cpu_pct, hottest_core_pct, syscalls_per_second
             FROM (SELECT host_id, floor(date_part('epoch', $3 - start) / 86400) AS day,
                          host_metrics[$4] AS cpu_pct, host_metrics[$5] AS hottest_core_pct,
                          host_metrics[$6] AS syscalls_per_second
                   FROM hours
                   WHERE host_id = ANY($1) AND start > $2 AND start < $3 AND millis >= 900000) h
             WHERE cpu_pct IS NOT NULL ORDER BY host_id, day, cpu_pct DESC",
        );
        let from = until - chrono::TimeDelta::days(days.into());
        let metrics = [HostMetric::CpuBusy, HostMetric::CpuHottestCore, HostMetric::Syscalls];
        let query = query.bind(hosts).bind(from).bind(until);
        let query = metrics.into_iter().fold(query, |query, metric| query.bind(metric as i32 + 1));
        let mut transaction = self.begin_indexed().await?;
        let hours = query.fetch_all(&mut *transaction).await?;
        transaction.commit().await?;
        Ok(hours)
    }

    /// How each host last described itself before its own time, if it had by then.
    pub async fn described_before(
        &self,
        hosts: &[(HostId, Time)],
    ) -> Result<BTreeMap<HostId, Host>> {
        let query = sqlx::query_as(
            "SELECT h.id, s.description FROM unnest($1::bigint[], $2::timestamptz[]) h (id, time),
             LATERAL (SELECT description FROM host_states WHERE host_id = h.id AND time < h.time
                      ORDER BY time DESC LIMIT 1) s",
        );
        let query = query.bind(column(hosts, |host| host.0)).bind(column(hosts, |host| host.1));
        let rows: Vec<(HostId, Json<Host>)> = query.fetch_all(&self.pool.get()).await?;
        Ok(rows.into_iter().map(|(id, Json(host))| (id, host)).collect())
    }

    /// Each kernel, with those of `hosts` that run it.
    pub async fn kernels(&self, hosts: &[HostId]) -> Result<Vec<(String, Vec<HostId>)>> {
        let query = sqlx::query_as(
"SELECT kernel, array_agg(id)
             FROM (SELECT id, description #>> '{fingerprint,kernel}' AS kernel FROM hosts WHERE id = ANY($1)) h
             WHERE kernel IS NOT NULL GROUP BY 1");
        Ok(query.bind(hosts).fetch_all(&self.pool.get()).await?)
    }

    /// Each set of mitigation texts, with those of `hosts` that report it.
    pub async fn mitigation_texts(
        &self,
        hosts: &[HostId],
    ) -> Result<Vec<(BTreeMap<String, String>, Vec<HostId>)>> {
        let query = sqlx::query_as(
            "SELECT coalesce(description #> '{fingerprint,mitigations}', '{}'), array_agg(id)
             FROM hosts WHERE id = ANY($1) GROUP BY 1",
        );
        let rows: Vec<(Json<_>, _)> = query.bind(hosts).fetch_all(&self.pool.get()).await?;
        Ok(rows.into_iter().map(|(Json(texts), hosts)| (texts, hosts)).collect())
    }
}
