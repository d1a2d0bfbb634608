//! Many hosts stepping together, which suggests a change that their guest systems cannot see, such as a
//! hypervisor patch.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Step;
use crate::stats::median;

/// Two hosts may share a noisy neighbour, so it takes three to suggest a fleet-wide cause.
const FEWEST_HOSTS: usize = 3;

/// An unexplained fleet-wide change, and a candidate hypervisor patch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FleetStep {
    /// When the first host stepped: Unix milliseconds, serialized as RFC 3339.
    #[serde(with = "patchwatch_findings::time")]
    pub time: i64,
    pub hosts: Vec<String>,
    /// The median over the hosts.
    pub change_pct: f64,
    /// The median over the hosts.
    pub before: f64,
    /// `before` with the change applied.
    pub after: f64,
}

/// Finds each span of `within_ms` in which at least three hosts, and half of the cohort, stepped
/// in the same direction. Earliest first.
pub fn fleet_wide(steps: &[(String, Step)], cohort_hosts: usize, within_ms: i64) -> Vec<FleetStep> {
    let quorum = cohort_hosts.div_ceil(2).max(FEWEST_HOSTS);
    let mut found = Vec::new();
    for direction in [1.0, -1.0] {
        let mut left: Vec<_> =
            steps.iter().filter(|(_, step)| step.change_pct * direction > 0.0).collect();
        left.sort_by_key(|(_, step)| step.time);
        while let Some(span) = busiest_span(&left, within_ms, quorum) {
            found.extend(summarise(&left.drain(span).collect::<Vec<_>>()));
        }
    }
    found.sort_by_key(|step| step.time);
    found
}

/// The run of steps that involves the most hosts, if they make a quorum.
fn busiest_span(
    steps: &[&(String, Step)],
    within_ms: i64,
    quorum: usize,
) -> Option<std::ops::Range<usize>> {
    let mut hosts: BTreeMap<&str, usize> = BTreeMap::new();
    let (mut start, mut most, mut best) = (0, quorum, None);
    for (end, (host, step)) in steps.iter().enumerate() {
        *hosts.entry(host).or_default() += 1;
        while start < end && step.time.saturating_sub(steps[start].1.time) > within_ms {
            let leaving = steps[start].0.as_str();
            match hosts.get_mut(leaving) {
                Some(count) if *count > 1 => *count -= 1,
                _ => drop(hosts.remove(leaving)),
            }
            start += 1;
        }
        if hosts.len() >= most {
            (most, best) = (hosts.len(), Some(start..end + 1));
        }
    }
    best
}

fn summarise(steps: &[&(String, Step)]) -> Option<FleetStep> {
    let mut hosts: Vec<_> = steps.iter().map(|(host, _)| host.clone()).collect();
    hosts.sort_unstable();
    hosts.dedup();
    let change_pct = median(steps.iter().map(|(_, step)| step.change_pct))?;
    let before = median(steps.iter().map(|(_, step)| step.before))?;
    let after = before * (1.0 + change_pct / 100.0);
    Some(FleetStep { time: steps.first()?.1.time, hosts, change_pct, before, after })
}
