//! Which patched hosts a cohort's verdict does not cover.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_analysis::{LATENCY_MEAN, Measure};
use serde::{Deserialize, Serialize};

/// A host counts as just patched for this many intervals. By then the search for steps has covered it too.
pub(super) const JUST_PATCHED_INTERVALS: i64 = 45;
/// A stream has stopped once it is missing from this many reports.
const QUIET_INTERVALS: i64 = 30;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Recency {
    /// Patched hosts that have too little data since their patch.
    pub(super) fresh: Vec<String>,
    /// Patched hosts whose requests are no longer timed.
    pub(super) quiet: Vec<String>,
}

/// A host that has the patch. Times are in milliseconds.
pub(super) struct PatchedHost {
    pub(super) name: String,
    pub(super) since: i64,
    pub(super) interval: i64,
    pub(super) is_primary: bool,
}

impl Recency {
    /// `ends` gives the time at which each host's reports end, and `measures` come from the view that
    /// reaches the present. The verdict is on the `headline` stream, and covers the `judged` hosts.
    pub(super) fn of(
        hosts: &[PatchedHost],
        (measures, ends): (&[Measure], &BTreeMap<&str, i64>),
        (headline, judged): (Option<&str>, &BTreeSet<String>),
    ) -> Self {
        // For each host: when its headline stream was last timed, and when any real request was.
        let mut timed = BTreeMap::<_, [Option<i64>; 2]>::new();
        let latencies = measures.iter().filter(|measure| measure.metric == LATENCY_MEAN);
        for (measure, track) in
            latencies.flat_map(|one| one.tracks.iter().map(move |own| (one, own)))
        {
            let end = track.lifetime(&measure.grid).map(|(_, last)| last);
            let counts = [measure.stream.as_deref() == headline, measure.is_traffic()];
            for (latest, counts) in timed.entry(track.host()).or_default().iter_mut().zip(counts) {
                *latest = end.filter(|_| counts).max(*latest);
            }
        }
        let width = measures.first().map_or(0, |measure| measure.grid.width);
        let mut recency = Self::default();
        for PatchedHost { name, since, interval, .. } in hosts {
            let end = ends.get(name.as_str()).copied().unwrap_or(*since);
            let mut last_timed = timed.get(&Some(name)).into_iter().flatten().flatten();
            if last_timed.any(|last| end - last > i64::max(QUIET_INTERVALS * interval, 2 * width)) {
                recency.quiet.push(name.clone());
            } else if end < since + JUST_PATCHED_INTERVALS * interval || !judged.contains(name) {
                recency.fresh.push(name.clone());
            }
        }
        recency
    }
}
