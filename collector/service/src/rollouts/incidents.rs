//! Restarts and lost reports on every host of a cohort.

use std::collections::BTreeMap;

use patchwatch_analysis::{EventKind, EventLog};
use patchwatch_store::{HostId, HostRow, IncidentRow, Store, time_of};

use super::exposure::{Exposure, LiveCohort};
use crate::Result;

/// An OOM kill and a database's restart that are at most this many reports apart are one crash.
const SAME_CRASH_INTERVALS: i64 = 6;
/// A restart at most this many reports from a change of role is part of it.
const SAME_SWITCH_INTERVALS: i64 = 12;
/// Another rollout's patch at most this many reports after ours came with it.
const SAME_PATCH_INTERVALS: i64 = 90;
/// More restarts than this in one report change no finding.
const MAX_RESTARTS_PER_REPORT: usize = 10;
/// A host's data since its patch is full of holes once it has lost one report in this many.
const REPORTS_PER_LOSS: i64 = 4;

/// Each host's restarts from `from` on, and the patched hosts that have lost too many reports.
pub(super) async fn read(
    store: &Store,
    exposure: &Exposure,
    cohort: &LiveCohort<'_>,
    from: i64,
) -> Result<(Vec<EventLog>, Vec<String>)> {
    let is_back =
        |host: &HostRow| exposure.reached.get(&host.id).is_some_and(|reach| reach.rolled_back);
    let hosts: Vec<_> =
        cohort.hosts.iter().filter(|host| !host.retired && !is_back(host)).collect();
    let ids: Vec<_> = hosts.iter().map(|host| host.id).collect();
    let events = by_host(store.bare_events(&ids, time_of(from)).await?, |row| row.host_id);
    let incidents = by_host(store.incidents(&ids, time_of(from)).await?, |row| row.host_id);
    let began =
        exposure.reached.values().map(|reach| reach.first.timestamp_millis()).min().unwrap_or(from);
    let (mut logs, mut lossy) = (Vec::new(), Vec::new());
    for host in hosts {
        let (interval, newest) = (i64::from(host.interval_ms), host.newest.timestamp_millis());
        let events = events
            .get(&host.id)
            .into_iter()
            .flatten()
            .map(|row| (row.kind, row.time.timestamp_millis()));
        let incidents = incidents.get(&host.id).map_or(&[][..], Vec::as_slice);
        let patched_since =
            exposure.reached.get(&host.id).map(|reach| reach.applied.timestamp_millis());
        // What follows a later patch is that patch's to answer for.
        let ours = patched_since.unwrap_or(began) + SAME_PATCH_INTERVALS * interval;
        let next = events.clone().find(|&(kind, time)| kind == EventKind::Patched && time > ours);
        let until = next.map_or(newest, |(_, time)| time);
        let switches = events
            .clone()
            .filter(|(kind, _)| *kind == EventKind::RoleChanged)
            .map(|(_, time)| time);
        let reboots =
            events.filter(|(kind, _)| *kind == EventKind::Restarted).map(|(_, time)| time);
        let mut crashes: Vec<_> = crashes(incidents, interval).collect();
        // A switchover restarts the old primary, once.
        for switch in switches {
            let own = crashes.iter().position(|time| {
                time.abs_diff(switch) <= (SAME_SWITCH_INTERVALS * interval).unsigned_abs()
            });
            own.into_iter().for_each(|at| {
                crashes.remove(at);
            });
        }
        let mut times: Vec<_> = reboots.chain(crashes).filter(|time| *time < until).collect();
        times.sort_unstable();
        let span = (host.first_seen.timestamp_millis().max(from), until);
        logs.push(EventLog { host: host.name.clone(), patched_since, interval, span, times });

        if let Some(since) = patched_since {
            let later = incidents.iter().filter(|row| row.time.timestamp_millis() >= since);
            let lost: i64 = later.map(|row| i64::from(row.incidents.lost_reports)).sum();
            lossy.extend(
                (lost * REPORTS_PER_LOSS > (newest - since).max(0) / interval)
                    .then(|| host.name.clone()),
            );
        }
    }
    Ok((logs, lossy))
}

fn by_host<T>(rows: Vec<T>, host: fn(&T) -> HostId) -> BTreeMap<HostId, Vec<T>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    rows.into_iter().for_each(|row| all.entry(host(&row)).or_default().push(row));
    all
}

fn crashes(rows: &[IncidentRow], interval_ms: i64) -> impl Iterator<Item = i64> {
    rows.iter().enumerate().flat_map(move |(at, IncidentRow { time, incidents, .. })| {
        let restart_follows = rows.get(at + 1).is_some_and(|next| {
            next.incidents.database_restarts > 0
                && (next.time - time).num_milliseconds() <= SAME_CRASH_INTERVALS * interval_ms
        });
        let count =
            incidents.database_restarts.max((incidents.oom_kills > 0 && !restart_follows).into());
        std::iter::repeat_n(time.timestamp_millis(), MAX_RESTARTS_PER_REPORT.min(count as usize))
    })
}
