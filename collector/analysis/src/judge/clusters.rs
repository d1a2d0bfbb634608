//! Hosts with no past of their own, which take over that of their place in a cluster.
//!
//! A replica that is patched and then promoted was never an unpatched primary, and a replacement
//! machine was never unpatched at all. Each is compared with whoever had its cluster and role before.

use std::collections::{BTreeMap, BTreeSet};

use super::estimate::{Estimate, FEWEST_BLOCKS};
use super::panel::Panel;
use super::segments::SeriesSegment;
use crate::distributions::normal_quantile;
use crate::history::PatchHistory;
use crate::stats::{mean, median};
use crate::{EventKind, Series, label};

/// How much machines are taken to differ, in logarithms, unless a cluster's own show less.
const MACHINE_SD: f64 = 0.05;
/// That takes this many pairs of machines with one cluster and role.
const FEWEST_PAIRS: usize = 3;
/// From this many patched hosts on, their own scatter shows how much machines differ.
const ENOUGH_HOSTS: usize = 4;

/// Leaves out the unpatched points of the first `warm_up` in a new role. An old primary is patched
/// soon after its switchover, and those few cold points would be all of its baseline.
pub(super) fn drop_cold_baselines(
    segments: &mut [SeriesSegment],
    history: &PatchHistory,
    warm_up: i64,
) {
    for segment in segments.iter_mut().filter(|one| one.series.label(label::ROLE).is_some()) {
        let switches: Vec<_> = history
            .events(segment.series)
            .into_iter()
            .filter(|event| event.kind == EventKind::RoleChanged)
            .collect();
        let before = segment.observations.len();
        segment.observations.retain(|point| {
            point.patched
                || switches.iter().all(|event| !(0..warm_up).contains(&(point.time - event.time)))
        });
        segment.born_patched |= segment.observations.len() < before
            && segment.observations.iter().all(|point| point.patched);
    }
}

pub(super) fn inherit_baselines(segments: &mut [SeriesSegment]) {
    let mut places = BTreeMap::<Vec<_>, Vec<_>>::new();
    for (at, segment) in
        segments.iter().enumerate().filter(|(_, one)| one.series.label(label::CLUSTER).is_some())
    {
        let place = segment
            .series
            .labels
            .iter()
            .filter(|(name, _)| ![label::HOST, label::OBSERVER].contains(&name.as_str()));
        places
            .entry(place.collect())
            .or_default()
            .extend(segment.observations.first().map(|first| (first.time, at)));
    }
    for mut members in places.into_values() {
        members.sort_unstable();
        let mut used = BTreeSet::new();
        for &(start, heir) in &members {
            // One that had another rollout after ours would be compared across that too.
            let (other_rollout, arrival) = segments[heir].epoch;
            if !segments[heir].born_patched
                || other_rollout > arrival
                || segments[heir].observations.iter().any(|point| !point.patched)
            {
                continue;
            }
            let past = |at: usize| {
                segments[at]
                    .observations
                    .iter()
                    .filter(move |point| !point.patched && point.time < start)
            };
            // The one that left nearest to when the heir came.
            let distance = |at: &usize| {
                (
                    used.contains(at),
                    segments[*at].observations.last().map(|last| last.time.abs_diff(start)),
                )
            };
            let others = members
                .iter()
                .map(|(_, at)| *at)
                .filter(|at| past(*at).nth(FEWEST_BLOCKS).is_some());
            let Some(donor) = others.min_by_key(distance) else { continue };
            let past: Vec<_> = past(donor).copied().collect();
            // Left where they were too, the points would count as two hosts'.
            if past.len() == segments[donor].observations.len() {
                segments[donor].observations.clear();
            }
            used.insert(donor);
            let donor = segments[donor].donor.or(segments[donor].series.label(label::HOST));
            let heir = &mut segments[heir];
            heir.observations.splice(0..0, past);
            (heir.born_patched, heir.donor) = (false, donor);
        }
    }
}

/// How much the unpatched levels of machines with one cluster and role differ. `series` are of one
/// metric and stream.
pub(super) fn machine_sd<'s>(
    series: impl Iterator<Item = &'s Series>,
    history: &PatchHistory,
) -> f64 {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for one in series.filter(|one| one.label(label::CLUSTER).is_some()) {
        let patch = history.arrival(one).map_or(i64::MAX, |event| event.time);
        let level = median(
            one.points
                .iter()
                .filter(|point| point.time < patch)
                .filter_map(|point| point.log_value()),
        );
        places
            .entry([label::CLUSTER, label::ROLE, label::WORKLOAD].map(|name| one.label(name)))
            .or_default()
            .extend(level);
    }
    let pairs: Vec<_> = places
        .values()
        .flat_map(|levels| levels.windows(2))
        .map(|pair| (pair[0] - pair[1]).powi(2) / 2.0)
        .collect();
    let variance = mean(pairs.iter().copied()).filter(|_| pairs.len() >= FEWEST_PAIRS);
    variance.map_or(MACHINE_SD, |variance| variance.sqrt().min(MACHINE_SD))
}

impl Estimate<'_> {
    /// Widens the interval for the difference between heirs and the machines before them.
    pub(super) fn across_machines(mut self, panel: &Panel, machine_sd: f64, tail: f64) -> Self {
        let is_used = |host| self.hosts.is_empty() || self.hosts.iter().any(|one| one.host == host);
        let patched = || {
            panel.units.iter().filter(|unit| unit.side(true).next().is_some() && is_used(unit.host))
        };
        let (hosts, heirs) =
            (patched().count(), patched().filter(|unit| unit.donor.is_some()).count());
        if heirs > 0 && hosts < ENOUGH_HOSTS {
            let margin =
                normal_quantile(tail) * machine_sd * (2.0 * heirs as f64).sqrt() / hosts as f64;
            (self.low, self.high) =
                (self.low.min(self.change - margin), self.high.max(self.change + margin));
        }
        self
    }
}
