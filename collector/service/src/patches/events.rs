//! What happened to live hosts, in the analysis's terms.

use std::collections::BTreeMap;

use chrono::{TimeDelta, Utc};
use patchwatch_analysis::{EventKind, PatchEvent};
use patchwatch_store::{EventRow, HostRow, Mark, Store, Time};

use super::changes::Change;
use crate::labels::is_simulated;
use crate::{Result, labels};

/// Whether a declared date is about this host: its labels match, and it ran around then.
pub(crate) fn is_marked(host: &HostRow, mark: &Mark) -> bool {
    labels::matches(&host.labels, &mark.selector)
        && is_simulated(&host.labels) == is_simulated(&mark.selector)
        && host.first_seen < mark.time + TimeDelta::days(7)
        && host.last_seen > mark.time - TimeDelta::hours(1)
}

/// Every event of `hosts` from `from` on, in any rollout, each with what it changed. A declared
/// date is an event of each host that it is about, once that date has come.
pub(crate) async fn events_of(
    store: &Store,
    hosts: &[&HostRow],
    from: Time,
) -> Result<Vec<(PatchEvent, Vec<Change>)>> {
    let names: BTreeMap<_, _> = hosts.iter().map(|host| (host.id, &host.name)).collect();
    let own = |row: EventRow| {
        let event = PatchEvent {
            kind: row.kind,
            rollout: row.rollout_id.unwrap_or_default(),
            time: row.time.timestamp_millis(),
            host: names.get(&row.host_id).map(|name| (*name).clone()),
            ..PatchEvent::default()
        };
        (event, Change::all_in(row.changes))
    };
    let rows = store.host_events(&Vec::from_iter(names.keys().copied()), from).await?;
    let mut events: Vec<_> =
        rows.into_iter().filter(|row| row.kind != EventKind::Relabelled).map(own).collect();
    for mark in store.marks().await?.iter().filter(|mark| mark.time <= Utc::now()) {
        let marked = hosts.iter().filter(|host| is_marked(host, mark));
        events.extend(marked.map(|host| {
            (PatchEvent { host: Some(host.name.clone()), ..declared(mark) }, Vec::new())
        }));
    }
    Ok(events)
}

/// A mark as an event that names no host yet.
pub(crate) fn declared(mark: &Mark) -> PatchEvent {
    PatchEvent {
        rollout: mark.rollout_id.clone(),
        time: mark.time.timestamp_millis(),
        kind: EventKind::Declared,
        whole_day: mark.whole_day,
        ..PatchEvent::default()
    }
}
