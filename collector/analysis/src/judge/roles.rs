//! The roles in a cohort, each of which is judged apart so that replicas cannot hide what primaries pay.

use std::collections::{BTreeMap, BTreeSet};

use crate::history::PatchHistory;
use crate::stats::mean;
use crate::{Series, label};

/// Empty unless the cohort has several roles.
#[derive(Default)]
pub(super) struct Roles<'a> {
    /// Those that a patched host has now come first, and then the busiest.
    ranked: Vec<Option<&'a str>>,
    current: usize,
}

impl<'a> Roles<'a> {
    pub(super) fn of(series: &[&'a Series], history: &PatchHistory) -> Self {
        let named: BTreeSet<_> = series.iter().filter_map(|one| one.label(label::ROLE)).collect();
        if named.len() < 2 {
            return Self::default();
        }
        let (mut loads, mut latest) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for one in series {
            let role = one.label(label::ROLE);
            loads
                .entry(role)
                .or_default()
                .extend(mean(one.points.iter().filter_map(|point| point.load)));
            if history.arrival(one).is_some() {
                // Series with no host are each their own.
                let owner = one.label(label::HOST).ok_or(&one.labels);
                let last = (one.points.iter().map(|point| point.time).max(), role);
                latest.entry(owner).and_modify(|known| *known = last.max(*known)).or_insert(last);
            }
        }
        let current: BTreeSet<_> = latest.into_values().map(|(_, role)| role).collect();
        let mut ranked: Vec<_> =
            loads.into_iter().map(|(role, loads)| (role, mean(loads).unwrap_or(0.0))).collect();
        // By powers of two, so that like roles do not trade places.
        ranked.sort_by_key(|(role, load)| (!current.contains(role), -((1.0 + load).log2() as i32)));
        Self { ranked: ranked.into_iter().map(|(role, _)| role).collect(), current: current.len() }
    }

    /// The same for series of one role, and lower for the role that leads.
    pub(super) fn rank(&self, series: &Series) -> usize {
        self.ranked.iter().position(|role| *role == series.label(label::ROLE)).unwrap_or(0)
    }

    /// `None` where roles are not judged apart.
    pub(super) fn name(&self, series: &Series) -> Option<String> {
        (!self.ranked.is_empty())
            .then(|| series.label(label::ROLE).unwrap_or(label::NO_ROLE).to_owned())
    }

    /// How many roles patched hosts have now. They have the lowest ranks.
    pub(super) fn current(&self) -> usize {
        self.current
    }

    /// Whether the series ran with the patch. A host's earlier role did not.
    pub(super) fn is_tested(&self, series: &Series, history: &PatchHistory) -> bool {
        history.arrival(series).is_some_and(|event| {
            self.rank(series) < self.current.max(1)
                || series.points.iter().any(|point| point.time >= event.time)
        })
    }
}
