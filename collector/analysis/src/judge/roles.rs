//! The roles in a cohort. Each is judged separately, so that unaffected replicas cannot hide a cost on primaries.

use std::collections::{BTreeMap, BTreeSet};

use crate::history::PatchHistory;
use crate::stats::mean;
use crate::{Measure, Track, label};

/// Empty unless the cohort has several roles.
#[derive(Default)]
pub(super) struct Roles<'a> {
    /// The roles that a patched host has now come first. Within each part, the busiest comes first.
    ranked: Vec<Option<&'a str>>,
    /// How many roles patched hosts have now.
    pub(super) current: usize,
}

impl<'a> Roles<'a> {
    pub(super) fn of(measures: &[Measure<'a>], history: &PatchHistory) -> Self {
        let tracks = || measures.iter().flat_map(|measure| &measure.tracks);
        if BTreeSet::from_iter(tracks().filter_map(|track| track.label(label::ROLE))).len() < 2 {
            return Self::default();
        }
        let (mut loads, mut latest) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for measure in measures {
            for track in &measure.tracks {
                let role = track.label(label::ROLE);
                loads.entry(role).or_default().extend(usual(&track.loads));
                if history.arrival(track.labels).is_some() {
                    // A series with no host label is treated as a host of its own.
                    let last = (track.lifetime(&measure.grid).map(|(_, last)| last), role);
                    let known = latest.entry(track.host().ok_or(track.labels)).or_insert(last);
                    *known = last.max(*known);
                }
            }
        }
        let current = BTreeSet::from_iter(latest.into_values().map(|(_, role)| role));
        let mut ranked =
            Vec::from_iter(loads.into_iter().map(|(role, all)| (role, mean(all).unwrap_or(0.0))));
        // Round the load to a power of two, so that noise does not reorder roles that are about equally busy.
        ranked.sort_by_key(|(role, load)| (!current.contains(role), -((1.0 + load).log2() as i32)));
        Self { ranked: ranked.into_iter().map(|(role, _)| role).collect(), current: current.len() }
    }

    /// A measure for each role that ran with the patch, with the role's rank and name. A role that hosts had only
    /// before their patch is left out.
    pub(super) fn split<'m>(
        &self,
        measure: &'m Measure<'a>,
        history: &PatchHistory,
    ) -> Vec<(usize, Option<String>, Measure<'m>)> {
        let mut parts = Vec::new();
        for rank in 0..self.ranked.len().max(1) {
            let role = self.ranked.get(rank);
            let own =
                measure.only(|track| role.is_none_or(|role| track.label(label::ROLE) == *role));
            let is_tested = |track: &Track| {
                let Some(arrival) = history.arrival(track.labels) else { return false };
                let ran =
                    track.lifetime(&measure.grid).is_some_and(|(_, last)| last >= arrival.time);
                ran || rank < self.current.max(1)
            };
            if own.tracks.iter().any(is_tested) {
                parts.push((rank, role.map(|role| role.unwrap_or(label::NO_ROLE).to_owned()), own));
            }
        }
        parts
    }
}

/// The mean of a track's values or loads.
pub(super) fn usual(values: &[f32]) -> Option<f64> {
    mean(values.iter().filter(|value| value.is_finite()).map(|value| f64::from(*value)))
}
