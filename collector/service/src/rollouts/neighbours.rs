//! What a patched member does to the unpatched members of its cluster, as a slow synchronous standby does
//! to its primary.

use std::collections::{BTreeMap, BTreeSet};

use chrono::Utc;
use patchwatch_analysis::{
    CheckName, Decision, EventKind, Fact, Finding, Labels, Limits, Measure, Options, PatchEvent,
    assess, check_signals, label,
};
use patchwatch_store::{HostId, HostRow, Time};

use super::exposure::{Exposure, LiveCohort};
use crate::fleet::has_stopped;

/// If there is no unpatched cluster to compare with, a cost counts only if it is surely above this many percent.
const MIN_COST_WITHOUT_CONTROLS_PCT: f64 = 50.0;

/// The member of each cluster that was patched first, and when.
fn first_patched(exposure: &Exposure) -> BTreeMap<&String, (Time, HostId)> {
    let mut touched = BTreeMap::new();
    for host in exposure.hosts.iter().filter(|host| !host.retired) {
        if let Some((cluster, time)) =
            label::cluster_of(&host.labels).zip(exposure.patched_since(host))
        {
            let first = touched.entry(cluster).or_insert((time, host.id));
            *first = (time, host.id).min(*first);
        }
    }
    touched
}

/// The instance types that have no patched host, but share a cluster with one. Each type is
/// returned only for the `cohort` that holds the earliest such patched host.
pub(super) fn elsewhere<'e>(exposure: &'e Exposure, cohort: &LiveCohort) -> Vec<LiveCohort<'e>> {
    let (touched, mut kinds) = (first_patched(exposure), BTreeMap::<_, Vec<_>>::new());
    for host in exposure.hosts.iter().filter(|_| !touched.is_empty()) {
        kinds.entry(&host.instance_type).or_default().push(host);
    }
    kinds.retain(|_, hosts| {
        let touches = hosts.iter().filter_map(|host| touched.get(label::cluster_of(&host.labels)?));
        hosts.iter().all(|host| !exposure.reached.contains_key(&host.id))
            && touches.min().is_some_and(|(_, by)| cohort.hosts.iter().any(|host| host.id == *by))
    });
    let cohort = |(kind, hosts): (&Option<String>, _)| {
        let labels = kind.iter().map(|kind| (label::INSTANCE_TYPE.into(), kind.clone())).collect();
        LiveCohort { labels, hosts }
    };
    kinds.into_iter().map(cohort).collect()
}

/// For each unpatched host of the cohort whose cluster has a patched member: an event, as if it had been
/// patched when the first of those was.
pub(super) fn events(exposure: &Exposure, cohort: &LiveCohort) -> Vec<PatchEvent> {
    let touched = first_patched(exposure);
    let unpatched = cohort
        .hosts
        .iter()
        .filter(|host| !host.retired && !exposure.reached.contains_key(&host.id));
    let events = unpatched.filter_map(|host| {
        Some(PatchEvent {
            rollout: exposure.rollout.clone(),
            time: touched.get(label::cluster_of(&host.labels)?)?.0.timestamp_millis(),
            kind: EventKind::Patched,
            host: Some(host.name.clone()),
            ..PatchEvent::default()
        })
    });
    events.collect()
}

/// Judges the hosts of the `imagined` events against untouched clusters, and returns the clear harm.
pub(super) fn check(
    (cohort, measures, signals): (&Labels, &[Measure], &[Measure]),
    (events, imagined): (&[PatchEvent], &[PatchEvent]),
    (options, limits): (&Options, Limits),
    patched: &[String],
) -> Vec<Finding> {
    let Some(PatchEvent { rollout, .. }) = imagined.first() else { return Vec::new() };
    let patched = BTreeSet::from_iter(patched.iter().map(String::as_str));
    let of_requests = measures.iter().filter(|one| one.stream.is_some() && one.is_traffic());
    let unpatched =
        |one| Measure::only(one, |track| track.host().is_none_or(|host| !patched.contains(host)));
    let (measures, events) =
        (Vec::from_iter(of_requests.map(unpatched)), [events, imagined].concat());
    let found = assess((cohort, &measures), (rollout, &events), options, limits);
    let mut findings = found.map(|one| one.impact.findings).unwrap_or_default();
    let signals = Vec::from_iter(signals.iter().map(unpatched));
    findings.extend(check_signals((cohort, &signals), (rollout, &events), options, limits));
    let harm = |mut finding: Finding| {
        let Fact::Moved(moved) = &mut finding.fact else { return None };
        moved.of_neighbours = true;
        let bar = moved.limit_pct.max(if moved.uncontrolled {
            MIN_COST_WITHOUT_CONTROLS_PCT
        } else {
            0.0
        });
        let is_clear = !moved.higher_is_better && moved.least_cost_pct() > bar;
        if finding.hosts.is_empty() {
            finding.hosts.extend(imagined.iter().filter_map(|event| event.host.clone()));
        }
        (is_clear && finding.decision != Decision::Pass).then_some(finding)
    };
    findings.into_iter().filter_map(harm).collect()
}

/// How many reports it may take for both sides of a switchover to show their new roles.
const SWITCHOVER_INTERVALS: i64 = 6;

/// Findings for patched replicas whose cluster is unknown, and for patched hosts that became a second primary.
pub(super) fn of_roles(exposure: &Exposure, cohort: &LiveCohort) -> Vec<Finding> {
    let now = Utc::now();
    // Since when a host has been a primary.
    let promoted = |host: &HostRow| {
        let (since, role) = exposure.labels.stretches(host, |name| name == label::ROLE).pop()?;
        label::is_primary(&role).then_some(since)
    };
    let mut primaries = BTreeMap::<_, Vec<_>>::new();
    for host in exposure.hosts.iter().filter(|host| !host.retired && !has_stopped(host, now)) {
        if let Some((cluster, since)) = label::cluster_of(&host.labels).zip(promoted(host)) {
            primaries.entry(cluster).or_default().push((since, host.newest.timestamp_millis()));
        }
    }
    let (mut unknown, mut second) = (Vec::new(), Vec::new());
    for host in cohort.hosts.iter().filter(|host| !host.retired) {
        let Some(patch) = exposure.patched_since(host) else { continue };
        let Some(cluster) = label::cluster_of(&host.labels) else {
            unknown.extend(label::is_replica(&host.labels).then_some(&host.name));
            continue;
        };
        // In a switchover, the old primary says so within a few reports, or falls silent.
        let is_second = promoted(host)
            .filter(|since| *since >= patch.timestamp_millis())
            .is_some_and(|since| {
                let settled = since + SWITCHOVER_INTERVALS * i64::from(host.interval_ms);
                primaries
                    .get(cluster)
                    .into_iter()
                    .flatten()
                    .any(|&(first, until)| first < since && until > settled)
            });
        second.extend(is_second.then_some(&host.name));
    }
    let all = [
        (Decision::Pass, Fact::ClusterUnknown, unknown),
        (Decision::Unknown, Fact::SecondPrimary, second),
    ];
    let found = all.into_iter().filter(|(.., hosts)| !hosts.is_empty());
    let finding = |(decision, fact, hosts): (_, _, Vec<_>)| {
        Finding::new(CheckName::Replication, decision, fact).on_hosts(hosts)
    };
    found.map(finding).collect()
}
