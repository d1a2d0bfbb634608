//! Which readings patched hosts have, lack, or have lost.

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

/// Passing findings that say what could be seen: that the kernel log was read, or that replication lag was not.
pub(super) fn seen(signals: &[Measure], patched: &[PatchedHost]) -> Vec<Finding> {
    let hosts_with = |metric: &str| {
        let all = times(signals, metric);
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
        let all = times(signals, metric);
        let has_lost = |host: &&PatchedHost| {
            let Some((own, end)) = all.get(&*host.name).zip(ends.get(&*host.name)) else {
                return false;
            };
            let recent = host.since - 4 * LOST_AFTER.max(width)..host.since;
            let had = own.iter().filter(|time| recent.contains(time)).count();
            let always =
                had >= FEWEST_BLOCKS && 4 * had as i64 * width >= 3 * (recent.end - recent.start);
            let last = own.iter().max().map_or(0, |last| last + width).max(host.since);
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

/// For each host, the starts of the blocks in which it has a reading.
fn times<'m>(signals: &[Measure<'m>], metric: &str) -> BTreeMap<&'m str, Vec<i64>> {
    let mut hosts = BTreeMap::<_, Vec<_>>::new();
    for measure in signals.iter().filter(|one| one.metric == metric) {
        for track in &measure.tracks {
            let blocks = measure.grid.starts[track.first..].iter().zip(track.values.iter());
            let known = blocks.filter(|(_, value)| !value.is_nan()).map(|(start, _)| *start);
            hosts.entry(track.host().unwrap_or_default()).or_default().extend(known);
        }
    }
    hosts
}
