//! Instance types, and what their hosts have measured together.

use std::collections::BTreeMap;

use axum::Json;
use patchwatch_analysis::label::INSTANCE_TYPE;
use patchwatch_store::{HostFilter, HostRow};
use serde::Serialize;
use utoipa::ToSchema;

use super::access::ReadAccess;
use super::extract::{self, Path, Query};
use super::hosts::{HostState, LabelQuery};
use super::measurements::{self, Latency, Measured, Subject};
use super::page::{Page, Paging};
use super::range::{Range, TypeMetrics, TypeStreams};
use super::series::{self, Series};
use super::steps::{self, Step};
use super::{Api, Problem, Reply, State};
use crate::fleet::is_simulated;

#[derive(Serialize, ToSchema)]
pub(crate) struct InstanceType {
    pub(crate) name: String,
    /// Hosts in service, silent or not.
    pub(crate) hosts: usize,
    pub(crate) silent_hosts: usize,
    retired_hosts: usize,
    /// Its hosts are the demo's. Those are left out of a type that has real hosts too.
    pub(crate) simulated: bool,
}

/// Lists instance types by name. Hosts of unknown type are in none.
#[utoipa::path(get, path = "/api/v1/instance-types", tag = "instance types", params(LabelQuery), responses((status = OK, body = Page<InstanceType>)))]
pub(super) async fn list_instance_types(
    _: ReadAccess,
    api: State,
    Query(query): Query<LabelQuery>,
) -> Reply<Page<InstanceType>> {
    let paging = Paging::<String>::new(query.limit, query.cursor.as_deref())?;
    let filter = HostFilter { labels: extract::labels(&query.label)?, ..HostFilter::default() };
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for host in api.context.store.hosts(&filter).await? {
        if let Some(kind) =
            host.instance_type.clone().filter(|kind| Some(kind) > paging.after.as_ref())
        {
            kinds.entry(kind).or_default().push(host);
        }
    }
    let kinds = kinds.into_iter().map(|(name, hosts)| view(name, &unmixed(hosts))).collect();
    Ok(Json(paging.page(kinds, |kind| kind.name.clone())))
}

/// Returns one instance type.
#[utoipa::path(get, path = "/api/v1/instance-types/{type}", tag = "instance types", params(("type" = String, Path)), responses((status = OK, body = InstanceType)))]
pub(super) async fn get_instance_type(
    _: ReadAccess,
    api: State,
    Path(name): Path<String>,
) -> Reply<InstanceType> {
    let subject = subject(&api, name.clone(), &[]).await?;
    Ok(Json(view(name, subject.hosts())))
}

/// Lists each latency stream's percentiles, from the merged histograms of all its hosts.
#[utoipa::path(get, path = "/api/v1/instance-types/{type}/latency", tag = "instance types", params(("type" = String, Path), TypeStreams), responses((status = OK, body = Measured<Latency>)))]
pub(super) async fn instance_type_latency(
    _: ReadAccess,
    api: State,
    Path(name): Path<String>,
    Range(query): TypeStreams,
) -> Reply<Measured<Latency>> {
    measurements::latency(&api, subject(&api, name, &query.label).await?, &query).await.map(Json)
}

/// Lists each metric over time, for all its hosts together.
#[utoipa::path(get, path = "/api/v1/instance-types/{type}/series", tag = "instance types", params(("type" = String, Path), TypeMetrics), responses((status = OK, body = Measured<Series>)))]
pub(super) async fn instance_type_series(
    _: ReadAccess,
    api: State,
    Path(name): Path<String>,
    Range(query): TypeMetrics,
) -> Reply<Measured<Series>> {
    series::series(&api, subject(&api, name, &query.label).await?, &query).await.map(Json)
}

/// Lists its hosts' steps in a range, earliest first.
#[utoipa::path(get, path = "/api/v1/instance-types/{type}/steps", tag = "instance types", params(("type" = String, Path), TypeMetrics), responses((status = OK, body = Page<Step>)))]
pub(super) async fn instance_type_steps(
    _: ReadAccess,
    api: State,
    Path(name): Path<String>,
    Range(query): TypeMetrics,
) -> Reply<Page<Step>> {
    steps::steps(&api, subject(&api, name, &query.label).await?, &query).await.map(Json)
}

pub(crate) async fn subject(
    api: &Api,
    name: String,
    filters: &[String],
) -> Result<Subject, Problem> {
    let wanted = extract::labels(filters)?;
    let filter = HostFilter {
        labels: [(INSTANCE_TYPE.into(), name.clone())].into(),
        ..HostFilter::default()
    };
    let mut hosts = api.context.store.hosts(&filter).await?;
    let all = hosts.len();
    if all == 0 {
        let detail = format!("no host is of type {name:?}; /api/v1/instance-types lists the types");
        return Err(Problem::not_found(detail));
    }
    hosts.retain(|host| wanted.iter().all(|(label, value)| host.labels.get(label) == Some(value)));
    let hosts = unmixed(hosts);
    Ok(if hosts.len() == all { Subject::InstanceType(name, hosts) } else { Subject::Hosts(hosts) })
}

fn unmixed(mut hosts: Vec<HostRow>) -> Vec<HostRow> {
    if !hosts.iter().all(|host| is_simulated(&host.labels)) {
        hosts.retain(|host| !is_simulated(&host.labels));
    }
    hosts
}

pub(crate) fn view(name: String, hosts: &[HostRow]) -> InstanceType {
    let count = |state| hosts.iter().filter(|host| HostState::of(host) == state).count();
    let (silent_hosts, retired_hosts) = (count(HostState::Silent), count(HostState::Retired));
    let simulated = hosts.iter().any(|host| is_simulated(&host.labels));
    InstanceType {
        name,
        hosts: hosts.len() - retired_hosts,
        silent_hosts,
        retired_hosts,
        simulated,
    }
}
