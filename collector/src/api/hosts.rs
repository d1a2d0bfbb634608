//! Hosts, and what each has measured.

use std::collections::BTreeMap;

use axum::Json;
use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use patchwatch_proto::{CpuShares, Mitigation, Unavailable};
use patchwatch_store::{EventRow, HostFilter, HostRow, time_of};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::access::{AdminAccess, ReadAccess};
use super::extract::{self, Path, Query};
use super::measurements::{self, Latency, Measured, Reading, Subject};
use super::page::{Page, PageQuery, Paging};
use super::range::{HostCores, HostMetrics, HostStreams, Range};
use super::series::{self, Series};
use super::steps::{self, Step};
use super::{Api, Problem, Reply, State};
use crate::fleet::is_silent;
use crate::patches::Change;

#[derive(Serialize, ToSchema)]
#[schema(as = HostStatus)]
pub(crate) struct Host {
    pub(crate) name: String,
    pub(crate) instance_type: Option<String>,
    pub(crate) labels: BTreeMap<String, String>,
    pub(crate) state: HostState,
    pub(crate) kernel: Option<String>,
    pub(crate) microcode: Option<String>,
    pub(crate) pti: Option<bool>,
    pub(crate) mitigations: BTreeMap<String, Mitigation>,
    pub(crate) boot_options: Vec<String>,
    pub(crate) database_flags: BTreeMap<String, String>,
    pub(crate) context: BTreeMap<String, String>,
    /// Samplers that do not work on this host, and how to make them.
    pub(crate) unavailable: BTreeMap<String, Unavailable>,
    pub(crate) warnings: Vec<String>,
    pub(crate) agent_version: String,
    pub(crate) interval_seconds: f64,
    first_seen: DateTime<Utc>,
    pub(crate) last_seen: DateTime<Utc>,
    /// How far the host's clock is ahead of the collector's.
    clock_skew_seconds: Option<f64>,
    /// Reports stored, ever.
    reports: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum HostState {
    Reporting,
    /// It has missed six reports.
    Silent,
    Retired,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Core {
    cpu: u32,
    #[serde(flatten)]
    shares: CpuShares,
    busiest_second_pct: Option<u32>,
    /// How many ran on this core in the range.
    network_softirqs: Option<u64>,
}

#[derive(Serialize, ToSchema)]
pub(crate) struct PatchEvent {
    pub(crate) time: DateTime<Utc>,
    /// `patched`, `joined`, `rolled_back`, or `restarted` for a plain reboot.
    pub(crate) kind: String,
    pub(crate) rollout: Option<String>,
    pub(crate) fingerprint_changes: Vec<Change>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(super) struct LabelQuery {
    /// Only hosts with this label, as NAME=VALUE. May be repeated. `instance_type` is one.
    #[serde(default)]
    pub(super) label: Vec<String>,
    /// Items in a page: 100 by default, at most 1000.
    pub(super) limit: Option<u32>,
    /// The `next` of the page before.
    pub(super) cursor: Option<String>,
}

const SKEW_WARNING_MS: u64 = 30_000;

/// Lists hosts by name.
#[utoipa::path(get, path = "/api/v1/hosts", tag = "hosts", params(LabelQuery), responses((status = OK, body = Page<Host>)))]
pub(super) async fn list_hosts(
    _: ReadAccess,
    api: State,
    Query(query): Query<LabelQuery>,
) -> Reply<Page<Host>> {
    let paging = Paging::<String>::new(query.limit, query.cursor.as_deref())?;
    let labels = extract::labels(&query.label)?;
    let filter = HostFilter { labels, after: paging.after.as_deref(), limit: Some(paging.fetch()) };
    let page = paging.page(api.context.store.hosts(&filter).await?, |host| host.name.clone());
    Ok(Json(Page { items: describe(&api, page.items).await?, next: page.next }))
}

/// Returns one host with its fingerprint.
#[utoipa::path(get, path = "/api/v1/hosts/{name}", tag = "hosts", params(("name" = String, Path)), responses((status = OK, body = Host)))]
pub(super) async fn get_host(_: ReadAccess, api: State, Path(name): Path<String>) -> Reply<Host> {
    let mut described = describe(&api, vec![find(&api, &name).await?]).await?;
    described.pop().map(Json).ok_or_else(|| unknown(&name))
}

/// Lists each core's time by mode over a range. A core that was offline is absent.
#[utoipa::path(get, path = "/api/v1/hosts/{name}/cpus", tag = "hosts", params(("name" = String, Path), HostCores), responses((status = OK, body = Measured<Core>)))]
pub(super) async fn host_cpus(
    _: ReadAccess,
    api: State,
    Path(name): Path<String>,
    Range(query): HostCores,
) -> Reply<Measured<Core>> {
    let reading =
        Reading::plan(&api, Subject::Host(find(&api, &name).await?, Vec::new()), &query).await?;
    let total = reading.total().await?;
    let cores = total.counters().cpus.iter().filter_map(|core| {
        let (busiest_second_pct, network_softirqs) =
            (core.busiest_second_pct, core.network_softirqs);
        Some(Core { cpu: core.cpu, shares: core.shares()?, busiest_second_pct, network_softirqs })
    });
    Ok(Json(reading.answer(query.paging()?.slice(cores))))
}

/// Lists each latency stream's percentiles over a range, with those that other hosts record about it.
#[utoipa::path(get, path = "/api/v1/hosts/{name}/latency", tag = "hosts", params(("name" = String, Path), HostStreams), responses((status = OK, body = Measured<Latency>)))]
pub(super) async fn host_latency(
    _: ReadAccess,
    api: State,
    Path(name): Path<String>,
    Range(query): HostStreams,
) -> Reply<Measured<Latency>> {
    measurements::latency(&api, subject(&api, &name).await?, &query).await.map(Json)
}

/// Lists each metric over time.
#[utoipa::path(get, path = "/api/v1/hosts/{name}/series", tag = "hosts", params(("name" = String, Path), HostMetrics), responses((status = OK, body = Measured<Series>)))]
pub(super) async fn host_series(
    _: ReadAccess,
    api: State,
    Path(name): Path<String>,
    Range(query): HostMetrics,
) -> Reply<Measured<Series>> {
    series::series(&api, subject(&api, &name).await?, &query).await.map(Json)
}

/// Lists the steps in a range, earliest first.
#[utoipa::path(get, path = "/api/v1/hosts/{name}/steps", tag = "hosts", params(("name" = String, Path), HostMetrics), responses((status = OK, body = Page<Step>)))]
pub(super) async fn host_steps(
    _: ReadAccess,
    api: State,
    Path(name): Path<String>,
    Range(query): HostMetrics,
) -> Reply<Page<Step>> {
    steps::steps(&api, Subject::Host(find(&api, &name).await?, Vec::new()), &query).await.map(Json)
}

/// Lists all of a host's patch events and reboots, earliest first.
#[utoipa::path(get, path = "/api/v1/hosts/{name}/events", tag = "hosts", params(("name" = String, Path), PageQuery), responses((status = OK, body = Page<PatchEvent>)))]
pub(super) async fn host_events(
    _: ReadAccess,
    api: State,
    Path(name): Path<String>,
    Query(query): Query<PageQuery>,
) -> Reply<Page<PatchEvent>> {
    let events = events(&api, &find(&api, &name).await?).await?;
    Ok(Json(query.paging()?.slice(events)))
}

/// Retires a host that was removed or replaced, so that its silence holds up no gate.
///
/// Its data stays, and it returns to service if it reports again.
#[utoipa::path(post, path = "/api/v1/hosts/{name}/retire", tag = "hosts", params(("name" = String, Path)), responses((status = NO_CONTENT)))]
pub(super) async fn retire_host(
    _: AdminAccess,
    api: State,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    api.context.store.retire_host(find(&api, &name).await?.id, Utc::now()).await?;
    Ok(StatusCode::NO_CONTENT)
}

impl HostState {
    pub(crate) fn of(host: &HostRow) -> Self {
        match (host.retired, is_silent(host, Utc::now())) {
            (true, _) => Self::Retired,
            (false, true) => Self::Silent,
            (false, false) => Self::Reporting,
        }
    }
}

pub(crate) async fn find(api: &Api, name: &str) -> Result<HostRow, Problem> {
    api.context.store.host(name).await?.ok_or_else(|| unknown(name))
}

pub(crate) async fn subject(api: &Api, name: &str) -> Result<Subject, Problem> {
    Ok(Subject::Host(find(api, name).await?, api.context.store.observers(name).await?))
}

/// Earliest first.
pub(crate) async fn events(api: &Api, host: &HostRow) -> Result<Vec<PatchEvent>, Problem> {
    let view = |event: EventRow| {
        Ok(PatchEvent {
            time: event.time,
            kind: event.kind,
            rollout: event.rollout_id,
            fingerprint_changes: serde_json::from_value(event.changes.unwrap_or_default())?,
        })
    };
    api.context.store.host_events(&[host.id], time_of(0)).await?.into_iter().map(view).collect()
}

fn unknown(name: &str) -> Problem {
    Problem::not_found(format!(
        "no host named {name:?} has reported; /api/v1/hosts lists those that have"
    ))
}

pub(crate) async fn describe(api: &Api, rows: Vec<HostRow>) -> Result<Vec<Host>, Problem> {
    let ids: Vec<_> = rows.iter().map(|row| row.id).collect();
    let descriptions = api.context.store.descriptions(&ids).await?;
    let view = |(row, (host, namesakes)): (HostRow, (patchwatch_proto::Host, Vec<String>))| {
        let print = host.fingerprint.unwrap_or_default();
        Host {
            state: HostState::of(&row),
            warnings: warnings(&row, &namesakes),
            name: row.name,
            instance_type: row.instance_type,
            labels: host.labels,
            mitigations: print.mitigation_states(),
            kernel: print.kernel,
            microcode: print.microcode,
            pti: print.pti,
            boot_options: print.boot_options,
            database_flags: print.database_flags,
            context: host.context,
            unavailable: host.unavailable,
            agent_version: host.agent_version,
            interval_seconds: f64::from(row.interval_ms) / 1000.0,
            first_seen: row.first_seen,
            last_seen: row.last_seen,
            clock_skew_seconds: row.clock_skew_ms.map(|millis| millis as f64 / 1000.0),
            reports: row.reports,
        }
    };
    Ok(rows.into_iter().zip(descriptions).map(view).collect())
}

fn warnings(row: &HostRow, namesakes: &[String]) -> Vec<String> {
    let shared = (!namesakes.is_empty()).then(|| {
        format!(
            "several machines report as {:?}, and are kept apart (see {}); give each agent its own --name",
            row.claimed_name,
            namesakes.join(", ")
        )
    });
    let skewed = row.clock_skew_ms.filter(|skew| skew.unsigned_abs() > SKEW_WARNING_MS).map(|skew| {
        format!("its clock is {:+} s from the collector's, so its times were corrected; set it with NTP", skew / 1000)
    });
    shared.into_iter().chain(skewed).collect()
}
