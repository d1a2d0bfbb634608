//! Which hosts make good canaries: calm ones, whose change can be seen, that are like the rest.

use std::collections::{BTreeMap, BTreeSet};

use super::{PlanHost, lot};
use crate::judge::rehearsal::Rehearsal;
use crate::stats::median;
use crate::{Point, label};

/// Canaries are drawn from the calmest third. Taking the very calmest would favour a lucky week.
const CALM_PART: usize = 3;

/// The tenth of the hosts with the lowest level or load is not typical, nor that with the highest.
const EXTREME_PART: usize = 10;

/// Nor is a host with under this share of the median load, which would hide a cost that load brings.
const LEAST_LOAD: f64 = 0.5;

/// The unpatched hosts that need not wait: the calm and typical ones in a random order, then the
/// others from calm to restless, and last those of which nothing is known.
pub(super) fn in_order<'a>(
    hosts: &[&'a PlanHost],
    headline: Option<&Rehearsal>,
    seed: u64,
) -> Vec<&'a PlanHost> {
    let restlessness = headline.map(Rehearsal::restlessness).unwrap_or_default();
    let unusual = headline.map(unusual).unwrap_or_default();
    let mut hosts: Vec<_> =
        hosts.iter().copied().filter(|host| !host.is_patched && !host.must_wait()).collect();
    hosts.sort_by_cached_key(|host| lot(seed, &host.name));
    let rank = |host: &PlanHost| {
        let known = restlessness.get(&host.name);
        (
            (known.is_none(), unusual.contains(host.name.as_str())),
            known.copied().unwrap_or_default(),
        )
    };
    hosts.sort_by(|a, b| {
        let (a, b) = (rank(a), rank(b));
        a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))
    });
    let typical = hosts.iter().filter(|host| rank(host).0 == (false, false)).count();
    hosts[..typical.div_ceil(CALM_PART)].sort_by_cached_key(|host| lot(seed, &host.name));
    hosts
}

fn unusual<'a>(headline: &Rehearsal<'a>) -> BTreeSet<&'a str> {
    let sorted = |read: fn(&Point) -> Option<f64>| {
        let mut values = BTreeMap::<_, Vec<_>>::new();
        for one in &headline.series {
            if let Some(host) = one.label(label::HOST) {
                values.entry(host).or_default().extend(one.points.iter().filter_map(read));
            }
        }
        let mut usual: Vec<_> =
            values.into_iter().filter_map(|(host, all)| Some((host, median(all)?))).collect();
        usual.sort_by(|a, b| a.1.total_cmp(&b.1));
        usual
    };
    let (levels, loads) = (sorted(Point::log_value), sorted(|point| point.load));
    let least = LEAST_LOAD * median(loads.iter().map(|(_, load)| *load)).unwrap_or(0.0);
    let idle = loads.iter().filter(|(_, load)| *load < least);
    let ends = [&levels, &loads].into_iter().flat_map(|all| {
        let extreme = all.len() / EXTREME_PART;
        all[..extreme].iter().chain(&all[all.len() - extreme..])
    });
    ends.chain(idle).map(|(host, _)| *host).collect()
}
