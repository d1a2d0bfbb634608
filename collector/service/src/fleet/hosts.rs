//! Hosts: what each runs, and what has happened to it.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, TimeDelta, Utc};
use patchwatch_analysis::EventKind;
use patchwatch_proto::{Mitigation, UNREAD_TIMINGS, Unavailable};
use patchwatch_store::{EventRow, HostFilter, HostRow, NewEntry, time_of};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::state::{HostState, has_stopped};
use crate::journal::EntryKind;
use crate::page::{Page, PageQuery, Paging};
use crate::patches::Change;
use crate::{Error, Result, Service, labels, patches};

#[derive(Serialize, ToSchema)]
pub struct HostStatus {
    pub name: String,
    pub instance_type: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub state: HostState,
    /// It has no agent, and is known from the series in a Prometheus.
    pub agentless: bool,
    pub kernel: Option<String>,
    /// What `uname -v` prints.
    pub kernel_build: Option<String>,
    /// Null where the agent does not say, as in the first minutes of a boot.
    pub live_patches: Option<Vec<String>>,
    pub microcode: Option<String>,
    pub pti: Option<bool>,
    pub mitigations: BTreeMap<String, Mitigation>,
    pub boot_options: Vec<String>,
    pub database_flags: BTreeMap<String, String>,
    pub context: BTreeMap<String, String>,
    /// Samplers that do not work on this host, and how to make them.
    pub unavailable: BTreeMap<String, Unavailable>,
    pub warnings: Vec<String>,
    pub agent_version: String,
    pub interval_seconds: f64,
    pub first_seen: DateTime<Utc>,
    pub last_seen: DateTime<Utc>,
    /// How far the host's clock is ahead of the collector's.
    clock_skew_seconds: Option<f64>,
    /// Reports stored, ever.
    reports: i64,
}

#[derive(Serialize, ToSchema)]
#[schema(as = PatchEvent)]
pub struct HostEvent {
    pub time: DateTime<Utc>,
    /// `patched`, `joined`, `rolled_back`, `restarted` for a plain reboot, `role_changed`, or
    /// `relabelled` for any other label.
    #[schema(value_type = String)]
    pub kind: EventKind,
    pub rollout: Option<String>,
    /// It differs from the id where it is not safe in a URL, such as `mitigations=auto,nosmt`.
    pub rollout_name: Option<String>,
    pub fingerprint_changes: Vec<Change>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct LabelQuery {
    /// Only hosts with this label, as NAME=VALUE. May be repeated. `instance_type` is one.
    #[serde(default)]
    pub label: Vec<String>,
    /// Items in a page: 100 by default, at most 1000.
    pub limit: Option<u32>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

const SKEW_WARNING_MS: u64 = 30_000;

/// By name.
pub async fn list_hosts(service: &Service, query: &LabelQuery) -> Result<Page<HostStatus>> {
    let paging = Paging::<String>::new(query.limit, query.cursor.as_deref())?;
    let labels = labels::parse(&query.label)?;
    let filter = HostFilter { labels, after: paging.after.as_deref(), limit: Some(paging.fetch()) };
    let page = paging.page(service.store.hosts(&filter).await?, |host| host.name.clone());
    Ok(Page { items: describe(service, page.items).await?, next: page.next })
}

/// All that have these labels, by name.
pub async fn all_hosts(service: &Service, labels: &[String]) -> Result<Vec<HostStatus>> {
    let filter = HostFilter { labels: labels::parse(labels)?, ..HostFilter::default() };
    describe(service, service.store.hosts(&filter).await?).await
}

pub async fn host(service: &Service, name: &str) -> Result<HostStatus> {
    describe(service, vec![find(service, name).await?]).await?.pop().ok_or_else(|| unknown(name))
}

/// A host's patch events and reboots, earliest first.
pub async fn host_events(
    service: &Service,
    name: &str,
    query: &PageQuery,
) -> Result<Page<HostEvent>> {
    let events = events(service, &find(service, name).await?).await?;
    Ok(query.paging()?.slice(events))
}

/// Takes a host out of service until it reports again.
pub async fn retire(service: &Service, actor: &str, name: &str) -> Result<()> {
    let host = find(service, name).await?;
    let rollouts = rollouts_about(service, &host).await?;
    let entries = removal(&rollouts, actor, &format!("Retired {}.", host.name));
    Ok(service.store.retire_host(host.id, actor, &entries).await?)
}

/// The watched rollouts whose gate might open if this host is removed, because it has their patch or is silent.
pub(super) async fn rollouts_about(service: &Service, host: &HostRow) -> Result<Vec<String>> {
    let events = patches::events_of(&service.store, &[host], time_of(0)).await?;
    let mut rollouts = service.store.watched_rollouts().await?;
    rollouts.retain(|rollout| {
        let vanished =
            has_stopped(host, Utc::now()) && host.newest > rollout.started_at - TimeDelta::days(1);
        vanished || events.iter().any(|(event, _)| event.rollout == rollout.id)
    });
    Ok(rollouts.into_iter().map(|rollout| rollout.id).collect())
}

/// An entry for each rollout's timeline.
pub(super) fn removal<'a>(rollouts: &'a [String], actor: &'a str, text: &str) -> Vec<NewEntry<'a>> {
    rollouts.iter().map(|id| EntryKind::Removed.entry(id, Some(actor), text.to_owned())).collect()
}

pub(crate) async fn events(service: &Service, host: &HostRow) -> Result<Vec<HostEvent>> {
    let rows = service.store.host_events(&[host.id], time_of(0)).await?;
    let ids = Vec::from_iter(rows.iter().filter_map(|row| row.rollout_id.as_deref()));
    let names = service.store.rollout_names(&ids).await?;
    let view = |row: EventRow| HostEvent {
        time: row.time,
        kind: row.kind,
        rollout_name: row.rollout_id.as_ref().and_then(|id| names.get(id).cloned()),
        rollout: row.rollout_id,
        fingerprint_changes: Change::all_in(row.changes),
    };
    Ok(rows.into_iter().map(view).collect())
}

pub(crate) async fn find(service: &Service, name: &str) -> Result<HostRow> {
    service.store.host(name).await?.ok_or_else(|| unknown(name))
}

fn unknown(name: &str) -> Error {
    Error::NotFound(format!(
        "no host named {name:?} has reported; /api/v1/hosts lists those that have"
    ))
}

pub(crate) async fn describe(service: &Service, rows: Vec<HostRow>) -> Result<Vec<HostStatus>> {
    let ids: Vec<_> = rows.iter().map(|row| row.id).collect();
    let descriptions = service.store.descriptions(&ids).await?;
    let mut lost = BTreeMap::<_, usize>::new();
    for row in service.store.incidents(&ids, Utc::now() - chrono::TimeDelta::days(1)).await? {
        *lost.entry(row.host_id).or_default() += row.incidents.lost_reports as usize;
    }
    let subjects = Vec::from_iter(rows.iter().flat_map(|row| &row.observes).map(String::as_str));
    let unknown = BTreeSet::from_iter(service.store.unknown_hosts(&subjects).await?);
    let view = |(row, (host, namesakes)): (HostRow, (patchwatch_proto::Host, Vec<String>))| {
        let print = host.fingerprint.unwrap_or_default();
        let mut warnings =
            warnings(&row, &namesakes, lost.get(&row.id).copied().unwrap_or(0), &unknown);
        if let Some(Unavailable { reason, remedy }) = host.unavailable.get(UNREAD_TIMINGS) {
            warnings.push(format!("it is losing timings, because {reason}; {remedy}"));
        }
        HostStatus {
            state: HostState::of(&row),
            agentless: row.agentless,
            warnings,
            name: row.name,
            instance_type: row.instance_type,
            labels: host.labels,
            mitigations: print.mitigation_states(),
            live_patches: print.live_patch_names(),
            kernel: print.kernel,
            kernel_build: print.kernel_build,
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

fn warnings(
    row: &HostRow,
    namesakes: &[String],
    lost_reports: usize,
    unknown: &BTreeSet<String>,
) -> Vec<String> {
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
    let lossy = (lost_reports > 0).then(|| format!("its agent lost {} in the last day; its log says why, and a larger --spool-size outlasts a longer outage", patchwatch_analysis::words::count(lost_reports, "report")));
    let strangers = Vec::from_iter(row.observes.iter().filter(|name| unknown.contains(*name)));
    let unjudged = (!strangers.is_empty()).then(|| {
        format!("it times requests to {}, but no host has such a name, so they are not judged; see the agent's --rename-host", patchwatch_analysis::words::some_of(&strangers))
    });
    let folded = row.folded_stream.as_ref().map(|stream| {
format!("its streams' names or tags keep changing, as those of {stream:?} do, so the new ones are counted together; leave ids out of them")
});
    shared.into_iter().chain(folded).chain(skewed).chain(lossy).chain(unjudged).collect()
}
