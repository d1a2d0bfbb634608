//! One host, one instance type, or the hosts that a search finds.

use std::collections::BTreeSet;

use patchwatch_proto::MitigationState;
use patchwatch_store::{EventCount, HostFilter, HostId, HostRow, LevelCount};

use super::measured::{Activity, ActivityQuery, activity};
use crate::digest::hash;
use crate::fleet::{self, HostEvent, HostState, HostStatus, InstanceType};
use crate::labels::is_simulated;
use crate::measurements::{Subject, Whose};
use crate::page::PageWindow;
use crate::{Result, Service, labels};

pub struct HostOverview {
    pub host: HostStatus,
    /// Latest first.
    pub events: Vec<HostEvent>,
    pub activity: Activity,
}

pub struct TypeOverview {
    pub kind: InstanceType,
    /// How many hosts `activity` is of, if that is only a sample.
    pub sample: Option<usize>,
    pub activity: Activity,
    /// Latest first.
    pub changes: Vec<EventCount>,
    /// Commonest first.
    pub levels: Vec<LevelCount>,
    pub hosts: HostTable,
}

/// One page of hosts.
pub struct HostTable {
    pub listed: Vec<HostStatus>,
    pub window: PageWindow,
    /// Of all pages.
    pub simulated: usize,
}

/// An empty text matches every host.
pub struct HostSearch<'a> {
    pub labels: &'a [String],
    /// Part of a name, in any case.
    pub name: &'a str,
    pub state: &'a str,
    /// A flaw to which they are exposed.
    pub flaw: &'a str,
    pub page: Option<usize>,
}

const HOSTS_A_PAGE: usize = 50;
/// Reading more would make a page's cost grow with the fleet.
const MOST_HOSTS_DRAWN: usize = 100;
const MOST_LEVELS: i64 = 20;

pub async fn host(service: &Service, name: &str, query: ActivityQuery<'_>) -> Result<HostOverview> {
    let mut events = fleet::events(service, &fleet::find(service, name).await?).await?;
    events.reverse();
    let activity =
        activity(service, Subject::find(service, Whose::Host(name), &[]).await?, query).await?;
    Ok(HostOverview { host: fleet::host(service, name).await?, events, activity })
}

pub async fn instance_type(
    service: &Service,
    (name, labels): (&str, &[String]),
    query: ActivityQuery<'_>,
    page: Option<usize>,
) -> Result<TypeOverview> {
    let mut subject = Subject::find(service, Whose::InstanceType(name), labels).await?;
    let (rows, ids) = (subject.hosts().to_vec(), subject.ids());
    let sample = (rows.len() > MOST_HOSTS_DRAWN).then_some(MOST_HOSTS_DRAWN);
    if let Some(size) = sample {
        let mut hosts = rows.clone();
        hosts.sort_by_cached_key(|host| (host.retired, hash(&host.name)));
        hosts.truncate(size);
        subject = Subject::Hosts(hosts);
    }
    Ok(TypeOverview {
        kind: InstanceType::of(name.into(), &rows),
        sample,
        activity: activity(service, subject, query).await?,
        changes: service.store.level_changes(&ids, MOST_LEVELS).await?,
        levels: service.store.levels(&in_service(&rows), MOST_LEVELS).await?,
        hosts: table(service, &rows, page).await?,
    })
}

/// By name, real hosts first.
pub async fn search(service: &Service, search: HostSearch<'_>) -> Result<HostTable> {
    let filter = HostFilter { labels: labels::parse(search.labels)?, ..HostFilter::default() };
    let (mut rows, part) = (service.store.hosts(&filter).await?, search.name.trim().to_lowercase());
    rows.retain(|host| {
        host.name.to_lowercase().contains(&part)
            && (search.state.is_empty() || search.state == HostState::of(host).to_string())
    });
    if !search.flaw.is_empty() {
        let mut sets = service.store.mitigation_texts(&in_service(&rows)).await?;
        sets.retain(|(texts, _)| {
            texts.get(search.flaw).is_some_and(|text| MitigationState::of(text).may_be_exposed())
        });
        let exposed: BTreeSet<_> = sets.into_iter().flat_map(|(_, hosts)| hosts).collect();
        rows.retain(|host| exposed.contains(&host.id));
    }
    rows.sort_by_key(|host| is_simulated(&host.labels));
    table(service, &rows, search.page).await
}

async fn table(service: &Service, rows: &[HostRow], page: Option<usize>) -> Result<HostTable> {
    let window = PageWindow::new(page, HOSTS_A_PAGE, rows.len());
    let simulated = rows.iter().filter(|host| is_simulated(&host.labels)).count();
    Ok(HostTable {
        listed: fleet::describe(service, rows[window.range()].to_vec()).await?,
        window,
        simulated,
    })
}

fn in_service(rows: &[HostRow]) -> Vec<HostId> {
    rows.iter().filter(|host| !host.retired).map(|host| host.id).collect()
}
