//! Hosts, and databases, that went down with the patch and stay down.

use std::collections::BTreeMap;

use chrono::{TimeDelta, Utc};
use patchwatch_analysis::{CheckName, Decision, Fact, Finding, Limits};
use patchwatch_store::{HostRow, Span, Time, time_of};

use super::exposure::{Exposure, LiveCohort, SAME_WAVE};
use crate::fleet::has_stopped;

/// `served` has the last block in which each host had a database. Any reboot can break a few
/// machines, so the limit on silent hosts also applies to hosts that stay down.
pub(super) fn check(
    (exposure, cohort): (&Exposure, &LiveCohort),
    served: &BTreeMap<String, Span>,
    (boot_time, limits): (TimeDelta, Limits),
) -> Vec<Finding> {
    let now = Utc::now();
    let hosts = || cohort.hosts.iter().copied().filter(|host| !host.retired);
    let mut patches = Vec::from_iter(hosts().filter_map(|host| exposure.patched_since(host)));
    patches.sort_unstable();
    let patched_by = |time: Time| patches.partition_point(|patch| *patch <= time);

    let is_dead = |host: &&HostRow| {
        // A host that fails to boot never reports its patch. We infer it from the host going down when others did.
        let with_others = (host.newest - exposure.went_down).abs() < boot_time
            || patched_by(host.newest + boot_time) > patched_by(host.newest - boot_time);
        let with_patch = match exposure.reached.get(&host.id) {
            Some(reach) => !reach.rolled_back && host.newest - reach.last < SAME_WAVE,
            None => with_others,
        };
        // One whose old reports are still coming in is not down.
        with_patch && has_stopped(host, now) && now - host.newest.max(host.last_seen) > boot_time
    };
    let lacks_database = |host: &&HostRow| {
        let Some((patch, last)) = exposure.patched_since(host).zip(served.get(&host.name)) else {
            return false;
        };
        // It may also have started on the new kernel, and then died.
        let (from, to) = (time_of(last.from), time_of(last.to));
        let gone_since = if from <= patch { patch } else { to };
        (from - SAME_WAVE..=to + SAME_WAVE).contains(&patch) && host.newest - gone_since > boot_time
    };
    let dead = Vec::from_iter(hosts().filter(is_dead));
    let idle = Vec::from_iter(hosts().filter(lacks_database).filter(|host| !is_dead(host)));

    let finding = |(only_databases, down): (bool, Vec<&HostRow>)| {
        let unpatched = down.iter().filter(|host| exposure.patched_since(host).is_none()).count();
        let last =
            down.iter().map(|host| exposure.patched_since(host).unwrap_or(host.newest)).max()?;
        // They count against the hosts that had the patch by then, so that later waves cannot dilute them.
        let of = patched_by(last + SAME_WAVE) + unpatched;
        // One unpatched host may have died of anything.
        let fails = limits.is_too_many(down.len(), of) && (down.len(), unpatched) != (1, 1);
        let decision = if fails { Decision::Fail } else { Decision::Pass };
        let fact = Fact::Down { only_databases, allowed_ms: boot_time.num_milliseconds(), of };
        let found = Finding::new(CheckName::Hosts, decision, fact);
        // The gate names every silent host in any case.
        (fails || only_databases).then(|| found.on_hosts(down.iter().map(|host| &host.name)))
    };
    [(false, dead), (true, idle)].into_iter().filter_map(finding).collect()
}
