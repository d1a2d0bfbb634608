//! Which readings patched hosts have, lack, or have lost, and what they say before there are enough to compare.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_analysis::metric::{
    DISK_LATENCY, KERNEL_FAULTS, MEMORY_AVAILABLE, REPLICATION_LAG, REPLICATION_STOPPED,
    TCP_RETRANSMITS,
};
use patchwatch_analysis::{CheckName, Decision, FEWEST_BLOCKS, Fact, Finding, Limits, Measure};
use patchwatch_summary::MINUTE;

use super::recency::PatchedHost;

/// The reading that each check needs in order to work. A disk that completes no operation has no latency.
const NEEDED: [(CheckName, &str); 5] = [
    (CheckName::Replication, REPLICATION_STOPPED),
    (CheckName::Kernel, KERNEL_FAULTS),
    (CheckName::Memory, MEMORY_AVAILABLE),
    (CheckName::Disk, DISK_LATENCY),
    (CheckName::Network, TCP_RETRANSMITS),
];
/// A reading is lost once a host has reported for this long without it.
const LOST_AFTER: i64 = 15 * MINUTE;

/// A replica is in trouble with this share of a block stopped, in percent, or this many milliseconds behind.
const TROUBLE: [(&str, f32); 2] = [(REPLICATION_STOPPED, 25.0), (REPLICATION_LAG, 10_000.0)];

/// Passing findings that say what could be seen: that the kernel log was read, or that replication lag was not.
pub(super) fn seen(signals: &[Measure], patched: &[PatchedHost]) -> Vec<Finding> {
    let hosts_with = |metric: &str| {
        let all = readings(signals, metric);
        BTreeSet::from_iter(
            patched.iter().map(|host| &host.name).filter(|name| all.contains_key(name.as_str())),
        )
    };
    let mut findings = Vec::new();
    if !hosts_with(KERNEL_FAULTS).is_empty() {
        let fine = Fact::Fine { patched: 0, controls: 0 };
        findings.push(Finding::new(CheckName::Kernel, Decision::Pass, fine));
    }
    let unseen = &hosts_with(REPLICATION_STOPPED) - &hosts_with(REPLICATION_LAG);
    if !unseen.is_empty() {
        let found = Finding::new(CheckName::Replication, Decision::Pass, Fact::LagUnseen);
        findings.push(found.on_hosts(unseen));
    }
    findings
}

/// Findings for readings that hosts had regularly before their patch, and no longer have. `ends`
/// gives the time at which each host's reports end.
pub(super) fn lost(
    signals: &[Measure],
    (patched, ends): (&[PatchedHost], &BTreeMap<&str, i64>),
    limits: Limits,
) -> Vec<Finding> {
    let width = signals.first().map_or(0, |one| one.grid.width);
    let of_check = |(check, metric): (CheckName, &str)| {
        let all = readings(signals, metric);
        let has_lost = |host: &&PatchedHost| {
            let Some((own, end)) = all.get(&*host.name).zip(ends.get(&*host.name)) else {
                return false;
            };
            let recent = host.since - 4 * LOST_AFTER.max(width)..host.since;
            let had = own.iter().filter(|(end, _)| recent.contains(&(end - width))).count();
            let always =
                had >= FEWEST_BLOCKS && 4 * had as i64 * width >= 3 * (recent.end - recent.start);
            let last = own.last().map_or(0, |(end, _)| *end).max(host.since);
            // A replica that was promoted has nothing more to replicate.
            always
                && end - last >= LOST_AFTER.max(2 * width)
                && !(check == CheckName::Replication && host.is_primary)
        };
        let hosts = Vec::from_iter(patched.iter().filter(has_lost).map(|host| &host.name));
        let fact = Fact::ReadingLost { of: patched.len() };
        let holds = limits.is_too_many(hosts.len(), patched.len());
        holds.then(|| Finding::new(check, Decision::Unknown, fact).on_hosts(hosts))
    };
    NEEDED.into_iter().filter_map(of_check).collect()
}

/// Holds the gate for patched replicas that are stopped or far behind now, but have too few readings on
/// one side of their patch for the comparison to see it. A replica that was so before is left out.
pub(super) fn troubled_replicas(
    signals: &[Measure],
    patched: &[PatchedHost],
    limits: Limits,
) -> Option<Finding> {
    let replicas = patched.iter().filter(|host| !host.is_primary);
    let since = BTreeMap::from_iter(replicas.map(|host| (&*host.name, host.since)));
    let mut hosts = BTreeSet::new();
    for (metric, most) in TROUBLE {
        for (host, readings) in readings(signals, metric) {
            let Some(&since) = since.get(host) else { continue };
            let ends_before = |(end, _): &(i64, f32)| *end <= since;
            let (before, after) = readings.split_at(readings.partition_point(ends_before));
            let is_over = |(_, value): &(i64, f32)| *value > most;
            // The block in which the patch fell, and a warm-up, are no use to the comparison.
            let is_short = before.len().min(after.len()) < 3 * FEWEST_BLOCKS;
            let was_so = !before.is_empty() && before.iter().all(is_over);
            if is_short && !was_so && after.last().is_some_and(is_over) {
                hosts.insert(host);
            }
        }
    }
    let finding = Finding::new(CheckName::Replication, Decision::Unknown, Fact::NotKeepingUp);
    limits.is_too_many(hosts.len(), patched.len()).then(|| finding.on_hosts(hosts))
}

/// For each host, the ends of the blocks in which it has a reading, and those readings, in time order.
fn readings<'m>(signals: &[Measure<'m>], metric: &str) -> BTreeMap<&'m str, Vec<(i64, f32)>> {
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    for measure in signals.iter().filter(|one| one.metric == metric) {
        for track in &measure.tracks {
            let ends =
                measure.grid.starts[track.first..].iter().map(|start| start + measure.grid.width);
            let known = ends.zip(track.values.iter().copied()).filter(|(_, value)| !value.is_nan());
            hosts.entry(track.host().unwrap_or_default()).or_default().extend(known);
        }
    }
    hosts.values_mut().for_each(|own| own.sort_by_key(|(end, _)| *end));
    hosts
}
