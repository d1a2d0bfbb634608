//! Members of clusters that went down and stay down, with no rollout to blame.
//!
//! A first canary that never boots never says that it was patched, so its rollout never appears.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use chrono::{TimeDelta, Utc};
use patchwatch_analysis::words::some_of;
use patchwatch_analysis::{label, span_in_words};
use patchwatch_store::{HostFilter, HostRow, Labels};

use super::finding::{AlertKind, Finding};
use crate::fleet::has_stopped;
use crate::{Result, Service};

/// After an outage of the collector or of the network, agents return within this time of each other.
pub(super) const RETURN_WITHIN: TimeDelta = TimeDelta::minutes(2);

/// One for each instance type, but for the hosts that another alert has `told` of. Each comes with
/// whether it has lasted long enough to be announced.
pub(super) async fn findings(
    service: &Service,
    told: &BTreeSet<&String>,
) -> Result<Vec<(Finding, bool)>> {
    let (now, boot_time) = (Utc::now(), service.settings.boot_time());
    let mut hosts = Vec::new();
    if service.store.has_silent_member(now - boot_time).await? {
        hosts = service.store.hosts(&HostFilter::default()).await?;
    }
    let mut lost = lost(&hosts, boot_time);
    lost.retain(|host| !told.contains(&host.name));

    let mut missed = service.missed.lock().await;
    let since = |host: &&HostRow| missed.get(&host.name).copied().unwrap_or_else(Instant::now);
    *missed = lost.iter().map(|host| (host.name.clone(), since(host))).collect();
    let patience = RETURN_WITHIN.min(boot_time).to_std().unwrap_or_default();

    lost.sort_by_key(|host| (&host.instance_type, host.newest));
    let finding = |hosts: &[&HostRow]| {
        let (first, names) = (hosts[0], Vec::from_iter(hosts.iter().map(|host| host.name.clone())));
        let kind =
            first.instance_type.iter().map(|kind| (label::INSTANCE_TYPE.into(), kind.clone()));
        let finding = Finding {
            kind: AlertKind::Down,
            summary: format!(
                "{} did not come back within {}, while other members of the cluster {} run",
                some_of(&names),
                span_in_words(boot_time.num_milliseconds()),
                label::cluster_in_words(&first.labels).map_or("", String::as_str)
            ),
            cohort: Labels::from_iter(kind),
            instance_type: first.instance_type.clone(),
            metric: "hosts".into(),
            since: first.newest,
            ..Finding::default()
        };
        let has_lasted = names.iter().any(|name| missed[name].elapsed() >= patience);
        (finding.with_hosts(names), has_lasted)
    };
    Ok(lost.chunk_by(|a, b| a.instance_type == b.instance_type).map(finding).collect())
}

/// A member that a newer machine has replaced is not lost.
fn lost(hosts: &[HostRow], boot_time: TimeDelta) -> Vec<&HostRow> {
    let (now, mut clusters) = (Utc::now(), BTreeMap::<_, Vec<_>>::new());
    for host in hosts.iter().filter(|host| !host.retired) {
        if let Some(cluster) = label::cluster_of(&host.labels) {
            clusters.entry(cluster).or_default().push(host);
        }
    }
    let mut lost = Vec::new();
    for members in clusters.into_values() {
        let (mut gone, mut running): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|host| has_stopped(host, now));
        gone.retain(|old| !running.is_empty() && now - old.newest.max(old.last_seen) > boot_time);
        gone.sort_by_key(|host| host.newest);
        for old in gone {
            match running.iter().position(|new| old.may_be_replaced_by(new)) {
                Some(successor) => _ = running.swap_remove(successor),
                None => lost.push(old),
            }
        }
    }
    lost
}
