//! One host, or one instance type.

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use patchwatch_store::{EventCount, HostId, HostRow, LevelCount, time_of};

use super::measured::{Activity, ActivityQuery, activity};
use super::search::{HostSearch, HostTable, table};
use crate::digest::hash;
use crate::fleet::{self, HostEvent, HostStatus, InstanceType};
use crate::measurements::{Subject, Whose};
use crate::{Result, Service, labels};

pub struct HostOverview {
    pub host: HostStatus,
    /// Latest first.
    pub events: Vec<HostEvent>,
    /// The dates declared for it, each with its rollout's id.
    pub marks: Vec<(String, DateTime<Utc>)>,
    pub activity: Activity,
}

pub struct TypeOverview {
    pub kind: InstanceType,
    /// How many hosts the charts are of, if that is only a sample. The tables are of all.
    pub sample: Option<usize>,
    pub activity: Activity,
    /// Latest first.
    pub changes: Vec<EventCount>,
    /// Commonest first.
    pub levels: Vec<LevelCount>,
    pub hosts: HostTable,
}

/// Reading more would make a page's cost grow with the fleet.
const MOST_HOSTS_DRAWN: usize = 100;
const MOST_LEVELS: i64 = 20;

pub async fn host(service: &Service, name: &str, query: ActivityQuery<'_>) -> Result<HostOverview> {
    let row = fleet::find(service, name).await?;
    let mut marks = service.store.marks().await?;
    // Only a mark that names the simulated fleet covers it.
    marks.retain(|mark| {
        labels::matches(&row.labels, &mark.selector)
            && labels::is_simulated(&row.labels) == labels::is_simulated(&mark.selector)
    });
    let marks = marks.into_iter().rev().map(|mark| (mark.rollout_id, mark.time)).collect();
    let mut events = fleet::events(service, &row).await?;
    events.reverse();
    let activity =
        activity(service, Subject::find(service, Whose::Host(name), &[]).await?, None, query)
            .await?;
    Ok(HostOverview { host: fleet::host(service, name).await?, events, marks, activity })
}

pub async fn instance_type(
    service: &Service,
    name: &str,
    query: ActivityQuery<'_>,
    search: HostSearch<'_>,
) -> Result<TypeOverview> {
    let subject = Subject::find(service, Whose::InstanceType(name), search.labels).await?;
    let (rows, ids) = (subject.hosts().to_vec(), subject.ids());
    let in_service = Vec::from_iter(rows.iter().filter(|host| !host.retired).map(|host| host.id));
    let mut drawn = None;
    if rows.len() > MOST_HOSTS_DRAWN {
        let events = service.store.bare_events(&ids, time_of(query.span.from)).await?;
        let patched =
            events.iter().filter(|event| event.rollout_id.is_some()).map(|event| event.host_id);
        drawn = Some(sample(rows.clone(), &patched.collect()));
    }
    Ok(TypeOverview {
        kind: InstanceType::of(name.into(), &rows),
        sample: drawn.as_ref().map(Vec::len),
        activity: activity(service, subject, drawn, query).await?,
        changes: service.store.level_changes(&ids, MOST_LEVELS).await?,
        levels: service.store.levels(&in_service, MOST_LEVELS).await?,
        hosts: table(service, rows, &search).await?,
    })
}

/// A fixed sample, of which up to half are sure to be `patched` ones.
fn sample(mut hosts: Vec<HostRow>, patched: &BTreeSet<HostId>) -> Vec<HostRow> {
    hosts.sort_by_cached_key(|host| (host.retired, hash(&host.name)));
    let mut chosen = Vec::from_iter(
        hosts.extract_if(.., |host| patched.contains(&host.id)).take(MOST_HOSTS_DRAWN / 2),
    );
    chosen.extend(hosts.into_iter().take(MOST_HOSTS_DRAWN - chosen.len()));
    chosen
}
