//! What a patched member does to the unpatched members of its cluster, as a slow synchronous standby does
//! to its primary.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_analysis::{
    Decision, EventKind, Fact, Finding, Labels, Limits, Measure, Options, PatchEvent, assess, label,
};

use super::exposure::{Exposure, LiveCohort};

/// With no untouched cluster to compare with, only a cost of surely this many percent counts.
const UNMISTAKABLE_PCT: f64 = 50.0;

/// For each unpatched host of the cohort whose cluster has a patched member: an event, as if it had been
/// patched when the first of those was.
pub(super) fn events(exposure: &Exposure, cohort: &LiveCohort) -> Vec<PatchEvent> {
    let mut touched = BTreeMap::new();
    for host in exposure.hosts.iter().filter(|host| !host.retired) {
        if let Some((cluster, time)) =
            host.labels.get(label::CLUSTER).zip(exposure.patched_since(host))
        {
            let first = touched.entry(cluster).or_insert(time);
            *first = time.min(*first);
        }
    }
    let unpatched = cohort
        .hosts
        .iter()
        .filter(|host| !host.retired && !exposure.reached.contains_key(&host.id));
    let events = unpatched.filter_map(|host| {
        Some(PatchEvent {
            rollout: exposure.rollout.clone(),
            time: touched.get(host.labels.get(label::CLUSTER)?)?.timestamp_millis(),
            kind: EventKind::Patched,
            host: Some(host.name.clone()),
            ..PatchEvent::default()
        })
    });
    events.collect()
}

/// Judges the hosts of the `imagined` events against untouched clusters, and returns the clear harm.
pub(super) fn check(
    (cohort, measures): (&Labels, &[Measure]),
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
    let Some(found) = assess((cohort, &measures), (rollout, &events), options, limits) else {
        return Vec::new();
    };
    let harm = |mut finding: Finding| {
        let Fact::Moved(moved) = &mut finding.fact else { return None };
        moved.of_neighbours = true;
        let bar = moved.limit_pct.max(if moved.uncontrolled { UNMISTAKABLE_PCT } else { 0.0 });
        let is_clear = !moved.higher_is_better && moved.least_cost_pct() > bar;
        if finding.hosts.is_empty() {
            finding.hosts.clone_from(&found.impact.patched_hosts);
        }
        (is_clear && finding.decision != Decision::Pass).then_some(finding)
    };
    found.impact.findings.iter().cloned().filter_map(harm).collect()
}
