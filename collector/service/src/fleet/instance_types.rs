//! Instance types, and which hosts belong to each.

use std::collections::BTreeMap;

use patchwatch_analysis::label::INSTANCE_TYPE;
use patchwatch_store::{HostFilter, HostRow};
use serde::Serialize;
use utoipa::ToSchema;

use super::hosts::LabelQuery;
use super::state::HostState;
use crate::labels::is_simulated;
use crate::page::{Page, Paging};
use crate::{Error, Result, Service, labels};

#[derive(Serialize, ToSchema)]
pub struct InstanceType {
    pub name: String,
    /// Hosts in service, silent or not.
    pub hosts: usize,
    pub silent_hosts: usize,
    retired_hosts: usize,
    /// Its hosts are the demo's. Those are left out of a type that has real hosts too.
    pub simulated: bool,
}

/// By name. Hosts of unknown type are in none.
pub async fn list_instance_types(
    service: &Service,
    query: &LabelQuery,
) -> Result<Page<InstanceType>> {
    let paging = Paging::<String>::new(query.limit, query.cursor.as_deref())?;
    let filter = HostFilter { labels: labels::parse(&query.label)?, ..HostFilter::default() };
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for host in service.store.hosts(&filter).await? {
        if let Some(kind) =
            host.instance_type.clone().filter(|kind| Some(kind) > paging.after.as_ref())
        {
            kinds.entry(kind).or_default().push(host);
        }
    }
    let kinds = kinds.into_iter().map(|(name, hosts)| InstanceType::of(name, &unmixed(hosts)));
    Ok(paging.page(kinds.collect(), |kind| kind.name.clone()))
}

pub async fn instance_type(service: &Service, name: &str) -> Result<InstanceType> {
    Ok(InstanceType::of(name.into(), &members(service, name, &[]).await?.0))
}

/// The hosts of a type that pass the label `filters`, and whether they are all of its hosts.
pub(crate) async fn members(
    service: &Service,
    name: &str,
    filters: &[String],
) -> Result<(Vec<HostRow>, bool)> {
    let (wanted, labels) = (labels::parse(filters)?, [(INSTANCE_TYPE.into(), name.into())].into());
    let mut hosts = service.store.hosts(&HostFilter { labels, ..HostFilter::default() }).await?;
    let all = hosts.len();
    if all == 0 {
        return Err(Error::NotFound(format!(
            "no host is of type {name:?}; /api/v1/instance-types lists the types"
        )));
    }
    hosts.retain(|host| labels::matches(&host.labels, &wanted));
    let hosts = unmixed(hosts);
    let is_whole = hosts.len() == all;
    Ok((hosts, is_whole))
}

/// Leaves the demo's hosts out, unless there are no others.
fn unmixed(mut hosts: Vec<HostRow>) -> Vec<HostRow> {
    if !hosts.iter().all(|host| is_simulated(&host.labels)) {
        hosts.retain(|host| !is_simulated(&host.labels));
    }
    hosts
}

impl InstanceType {
    pub(crate) fn of(name: String, hosts: &[HostRow]) -> Self {
        let count = |state| hosts.iter().filter(|host| HostState::of(host) == state).count();
        let (silent_hosts, retired_hosts) = (count(HostState::Silent), count(HostState::Retired));
        let simulated = hosts.iter().any(|host| is_simulated(&host.labels));
        Self { name, hosts: hosts.len() - retired_hosts, silent_hosts, retired_hosts, simulated }
    }
}
