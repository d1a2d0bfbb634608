//! A host's health, from its last few reports.

use std::collections::BTreeMap;

use chrono::{TimeDelta, Utc};
use patchwatch_analysis::label;
use patchwatch_plan::Health;
use patchwatch_proto::Source;
use patchwatch_store::{HostId, HostRow, Labels, Span, Store};
use patchwatch_summary::Total;

use crate::Result;

/// The worst of this many reports counts, and a host that has missed as many is silent.
pub(super) const REPORTS: i32 = 3;

#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    pub(super) health: Health,
    pub(super) reports: usize,
}

pub(super) fn is_reporting(host: &HostRow) -> bool {
    let allowed = TimeDelta::milliseconds(i64::from(REPORTS) * i64::from(host.interval_ms) + 2000);
    Utc::now() - host.newest.min(host.last_seen) <= allowed
}

/// Each host comes with the most lag that it may have, in milliseconds.
pub(super) async fn read(
    store: &Store,
    hosts: &[(&HostRow, f64)],
) -> Result<BTreeMap<HostId, Reading>> {
    let span = |host: &HostRow| {
        let (to, interval) = (host.newest.timestamp_millis(), i64::from(host.interval_ms));
        Span { from: to - i64::from(REPORTS) * interval - interval / 2, to }
    };
    let reporting = hosts.iter().filter(|(host, _)| is_reporting(host));
    let spans = Vec::from_iter(reporting.map(|(host, _)| (host.id, span(host))));
    let mut reports = BTreeMap::<_, Vec<_>>::new();
    store
        .read_reports(&spans, |host, _, total| {
            // A followed stream may come in a report of its own, which says nothing of the host.
            reports
                .entry(host)
                .or_default()
                .extend(Some(total).filter(|one| one.counters().millis > 0));
        })
        .await?;
    let reading = |&(host, most_lag_ms): &(&HostRow, f64)| {
        let own = reports.get(&host.id).map_or(&[][..], Vec::as_slice);
        let follows = follows(&host.labels);
        let each = Vec::from_iter(own.iter().map(|total| of_report(total, follows, most_lag_ms)));
        let ill = each.iter().find(|one| ![Health::Well, Health::LagUnseen].contains(one));
        let health = ill.or(each.iter().find(|one| **one != Health::Well)).or(each.first());
        (host.id, Reading { health: health.copied().unwrap_or_default(), reports: own.len() })
    };
    Ok(hosts.iter().map(reading).collect())
}

/// Whether the host must keep up with replication: a replica, or any cluster member that is neither
/// a primary nor an arbiter.
fn follows(labels: &Labels) -> bool {
    let only_votes = labels.get(label::ROLE).is_some_and(|role| role == "arbiter");
    label::is_replica(labels)
        || label::cluster_of(labels).is_some() && !label::is_primary(labels) && !only_votes
}

fn of_report(total: &Total, follows: bool, most_lag_ms: f64) -> Health {
    let databases = &total.counters().databases;
    let (mut serves, mut fails) = (!databases.is_empty(), false);
    for (key, stream, timings) in total.streams().filter(|(key, ..)| key.about().is_none()) {
        serves |= timings.count() > 0;
        // A probe's timeouts are among its timings too.
        let is_hung = stream.timeouts > 0 || timings.count() == 0;
        fails |=
            stream.errors > timings.count() || key.known_source() == Some(Source::Probe) && is_hung;
    }
    if !serves || fails || databases.iter().any(|one| one.restarts > Some(0)) {
        return Health::Down;
    }
    let lag = databases.iter().filter_map(|one| one.replication_lag_ms).reduce(f64::max);
    if !follows {
        return lag
            .filter(|lag| *lag > most_lag_ms)
            .map_or(Health::Well, |lag| Health::Ahead(lag as i64));
    }
    if databases.iter().any(|one| one.stopped_ms.is_some_and(|stopped| stopped.count > 0)) {
        return Health::NotReplicating;
    }
    match lag {
        None => Health::LagUnseen,
        Some(lag) if lag > most_lag_ms => Health::Behind(lag as i64),
        Some(_) => Health::Well,
    }
}
