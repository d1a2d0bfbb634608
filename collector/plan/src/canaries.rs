//! Chooses canaries: hosts that are typical of their group, and stable enough for a change to be visible.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_analysis::{Calibration, UsualHost, median};

use crate::{PlanHost, shuffle_key};

/// Canaries are drawn from the most stable third. Taking the very best would favour a lucky week.
const STABLE_PART: usize = 3;

/// Hosts in the lowest or the highest tenth, by metric value or by load, are not typical.
const EXTREME_PART: usize = 10;

/// A host with under this share of the median load is not typical either: it would hide a cost that needs load.
const LEAST_LOAD: f64 = 0.5;

/// Orders the candidates for canary, best first: the most stable typical hosts in random order, the
/// other typical hosts from stable to noisy, the untypical hosts, and last those whose noise is
/// unknown. Hosts that are patched or must wait are left out.
pub(super) fn in_order<'a>(
    hosts: &[&'a PlanHost],
    headline: Option<&Calibration>,
    seed: u64,
) -> Vec<&'a PlanHost> {
    let rows = headline.map(Calibration::hosts).unwrap_or_default();
    let unusual = unusual(&rows);
    let noise = |host: &PlanHost| rows.get(host.name.as_str())?.noise;
    let mut hosts: Vec<_> =
        hosts.iter().copied().filter(|host| !host.is_patched && !host.must_wait()).collect();
    hosts.sort_by_cached_key(|host| shuffle_key(seed, &host.name));
    let rank = |host: &PlanHost| {
        let known = noise(host);
        ((known.is_none(), unusual.contains(host.name.as_str())), known.unwrap_or_default())
    };
    hosts.sort_by(|a, b| {
        let (a, b) = (rank(a), rank(b));
        a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))
    });
    let typical = hosts.iter().filter(|host| rank(host).0 == (false, false)).count();
    hosts[..typical.div_ceil(STABLE_PART)].sort_by_cached_key(|host| shuffle_key(seed, &host.name));
    hosts
}

fn unusual<'a>(rows: &BTreeMap<&'a str, UsualHost>) -> BTreeSet<&'a str> {
    let sorted = |read: fn(&UsualHost) -> Option<f64>| {
        let mut usual =
            Vec::from_iter(rows.iter().filter_map(|(host, row)| Some((*host, read(row)?))));
        usual.sort_by(|a, b| a.1.total_cmp(&b.1));
        usual
    };
    let (levels, loads) = (sorted(|row| Some(row.level)), sorted(|row| row.load));
    let least = LEAST_LOAD * median(loads.iter().map(|(_, load)| *load)).unwrap_or(0.0);
    let idle = loads.iter().filter(|(_, load)| *load < least);
    let ends = [&levels, &loads].into_iter().flat_map(|all| {
        let extreme = all.len() / EXTREME_PART;
        all[..extreme].iter().chain(&all[all.len() - extreme..])
    });
    ends.chain(idle).map(|(host, _)| *host).collect()
}
