//! Hosts that do too little of their work to have been tested, and streams that stopped.

use std::collections::BTreeMap;

use super::comparison::{Comparison, Quantity, Window, sustained};
use super::timeline::{Timeline, Timing};
use super::{Symptom, Symptoms};
use crate::label;
use crate::stats::mean;

/// A host is starved when its main stream falls by this factor.
const STARVED: f64 = 2.0;
/// A stream has stopped when it falls by this factor.
const STOPPED: f64 = 50.0;
/// A fall must also be this much deeper than any that the host had before, as at night.
const BEYOND_USUAL: f64 = 1.25;
/// A stream mattered if it had requests in this share of its host's baseline. A batch job does not.
const STEADY_SHARE: f64 = 0.8;

/// Returns the starved hosts, and the stopped streams.
pub(super) fn symptoms(groups: &[Vec<Timeline>], timing: Timing) -> (Symptoms, Symptoms) {
    let (mut hosts, mut latest) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
    for (host, last) in
        groups.iter().flatten().filter_map(|one| Some((one.host, one.after.last()?)))
    {
        // An application's host reports at other moments than the database's.
        let end = latest.entry(host).or_insert(i64::MIN);
        *end = (last.time - timing.settling()).max(*end);
    }
    for group in groups.iter().filter(|group| group.iter().all(Timeline::is_traffic)) {
        let comparison = Comparison::new(group, Quantity::Load, timing);
        for (at, one) in group.iter().enumerate() {
            let baseline =
                comparison.baseline_of(at).map_or(&[][..], |source| &group[source].before);
            let loads = || baseline.iter().filter_map(|point| point.load);
            let is_steady = mean(loads().map(|load| f64::from(load > 0.0))) >= Some(STEADY_SHARE);
            // Idling in a role that it has since left says nothing of a host.
            let is_current = one.after.last().map(|point| point.time)
                >= latest.get(one.host).copied()
                || one.is_superseded;
            if let Some(rate) = mean(loads()).filter(|_| is_steady && is_current) {
                hosts.entry((one.host, one.series.label(label::ROLE))).or_default().push((
                    rate,
                    one,
                    comparison.windows(at),
                ));
            }
        }
    }
    let (mut starved, mut stopped) = (Vec::new(), Vec::new());
    for mut streams in hosts.into_values() {
        streams.sort_by(|a, b| b.0.total_cmp(&a.0));
        for (rank, (_, one, windows)) in streams.iter().enumerate() {
            let (list, factor) =
                if rank == 0 { (&mut starved, STARVED) } else { (&mut stopped, STOPPED) };
            list.extend(
                windows.iter().map(|window| (one.host, one.is_patched, fall(one, window, factor))),
            );
        }
    }
    (Symptoms::gather(starved), Symptoms::gather(stopped))
}

fn fall(one: &Timeline, window: &Window, factor: f64) -> Option<Symptom> {
    let depth = sustained(&window.parts, f64::recip);
    (depth > factor && depth > BEYOND_USUAL * window.usual(f64::recip)).then(|| Symptom {
        stream: one.stream(),
        before: window.expected,
        after: window.seen,
        size: 1.0 - depth.recip(),
        from_patch: window.from_patch,
        lasting: window.lasting,
        ..Symptom::default()
    })
}
