//! Hosts as the units of evidence: their mean, their outliers, and how much they disagree.

use super::level::Level;
use crate::noise::Terms;
use crate::stats::{median, robust_sd};

/// How many standard deviations from its peers make a host an outlier. Real hosts often differ
/// by five with no patch at all.
const OUTLIER_SDS: f64 = 10.0;
/// At most one host in this many is an outlier. If more are far from the rest, they all count in the mean.
const HOSTS_PER_OUTLIER: usize = 10;

/// How one host moved from its own baseline.
#[derive(Clone, Debug)]
pub(crate) struct Change {
    /// The host's index in the panel's rows.
    pub(crate) row: usize,
    pub(crate) value: f64,
    /// The noise terms of this change, scaled to how noisy the host is.
    pub(crate) terms: Terms,
    pub(crate) variance: f64,
    pub(crate) weight: f64,
    /// The log ratio of the host's load to its load in the baseline.
    pub(crate) load_shift: f64,
    /// The share of a slow warm-up that would still be in its cells.
    pub(crate) coldness: f64,
    pub(crate) after: Level,
}

/// Each host's weight in the hosts' mean. The weights sum to 1. A host that moved far more than its peers, for example
/// because of a noisy neighbour, gets zero and is checked separately.
pub(super) fn shares(hosts: &[&Change]) -> Vec<f64> {
    let middle = median(hosts.iter().map(|host| host.value)).unwrap_or(0.0);
    let score = |host: &Change| (host.value - middle).abs() / host.variance.sqrt();
    let scatter = robust_sd(hosts.iter().map(|host| score(host))).unwrap_or(1.0).max(1.0);
    let is_far = |host: &Change| score(host) > OUTLIER_SDS * scatter;
    let far = hosts.iter().filter(|host| is_far(host)).count();
    // Of two hosts that differ, neither can be called the outlier.
    let has_outliers = hosts.len() > 2 && far <= hosts.len().div_ceil(HOSTS_PER_OUTLIER);
    let weight = |host: &&Change| if has_outliers && is_far(host) { 0.0 } else { host.weight };
    let total: f64 = hosts.iter().map(weight).sum();
    hosts.iter().map(|host| weight(host) / total).collect()
}

/// The hosts that count, each with its share.
pub(super) fn counted<'c>(hosts: &[&'c Change], shares: &[f64]) -> Vec<(&'c Change, f64)> {
    let pairs = hosts.iter().copied().zip(shares.iter().copied());
    pairs.filter(|(_, share)| *share > 0.0).collect()
}

pub(super) fn mean_of(hosts: &[(&Change, f64)], figure: impl Fn(&Change) -> f64) -> f64 {
    hosts.iter().map(|(host, share)| share * figure(host)).sum()
}

/// The variance between the hosts' true changes, beyond their noise (DerSimonian and Laird's estimate).
pub(super) fn disagreement(hosts: &[(&Change, f64)], variance: impl Fn(&Change) -> f64) -> f64 {
    let precisions = || hosts.iter().map(|(host, _)| (variance(host).recip(), host.value));
    let total: f64 = precisions().map(|(precision, _)| precision).sum();
    let centre = precisions().map(|(precision, value)| precision * value).sum::<f64>() / total;
    let misfit: f64 =
        precisions().map(|(precision, value)| precision * (value - centre).powi(2)).sum();
    let scale =
        total - precisions().map(|(precision, _)| precision * precision).sum::<f64>() / total;
    // `misfit` is Cochran's Q. By chance it has a mean of `freedom` and a variance of twice that. Only the excess
    // beyond one standard deviation counts.
    let freedom = (hosts.len() - 1) as f64;
    let excess = misfit - freedom - (2.0 * freedom).sqrt();
    if freedom > 0.0 && excess > 0.0 { excess / scale } else { 0.0 }
}
