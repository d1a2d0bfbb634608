//! Hosts as the units of evidence: which stand apart, and how much the others disagree.

use crate::distributions::{ScaledT, mixture_quantile, normal_quantile};
use crate::stats::{median, normalise, robust_sd, weighted_mean};

/// How many standard deviations from its peers put a host apart.
const APART: f64 = 4.5;

/// A reboot alone can move a host, but hardly every one of them by more than this: 10%.
const LUCK_OF_A_REBOOT: f64 = 0.1;

/// One host's change.
#[derive(Clone, Copy, Debug)]
pub(super) struct HostChange<'a> {
    /// Its index in the panel.
    pub(super) unit: usize,
    pub(super) host: Option<&'a str>,
    pub(super) change: f64,
    /// The standard deviation that its own noise gives the change.
    pub(super) sd: f64,
    /// Its share of the cohort's change.
    pub(super) weight: f64,
}

/// The hosts that stand far from three or more peers, as one with a noisy neighbour does. They are
/// one host or a tenth at most: more than that is a part of the cohort, and stays in.
pub(super) fn apart<'a>(hosts: &[HostChange<'a>]) -> Vec<HostChange<'a>> {
    let Some(centre) = median(hosts.iter().map(|host| host.change)).filter(|_| hosts.len() >= 3)
    else {
        return Vec::new();
    };
    let score = |host: &HostChange| ((host.change - centre) / host.sd).abs();
    // Among many hosts their own scatter is the yardstick, since the odd one inflates the model.
    let floor = if hosts.len() >= 8 { 0.7 } else { 1.0 };
    let yardstick = robust_sd(hosts.iter().map(score)).unwrap_or(floor).max(floor);
    let far = |host: &&HostChange| host.host.is_some() && score(host) > APART * yardstick;
    let mut far: Vec<_> = hosts.iter().filter(far).copied().collect();
    let furthest = far.iter().map(score).fold(0.0, f64::max);
    far.retain(|host| score(host) > furthest / 3.0);
    if far.len() <= hosts.len().div_ceil(10) { far } else { Vec::new() }
}

/// What hosts that differ by more than their noise add, in quadrature, to the margin of their mean.
///
/// Their true spread is unknown, so each size of it is weighted by how well it fits. Few hosts
/// cannot rule out a large spread, and the margin then has a long tail.
pub(super) fn spread_margin(hosts: &[HostChange], tail: f64) -> f64 {
    let Some(noise) = median(hosts.iter().map(|host| host.sd)).filter(|_| hosts.len() > 1) else {
        return 0.0;
    };
    let variance = |spread: f64| -> f64 {
        hosts.iter().map(|host| host.weight.powi(2) * (host.sd.powi(2) + spread * spread)).sum()
    };
    let score = |(prior, spread): (f64, f64)| {
        let precisions =
            || hosts.iter().map(|h| ((h.sd.powi(2) + spread * spread).recip(), h.change));
        let centre = weighted_mean(precisions()).unwrap_or(0.0);
        let misfit: f64 =
            precisions().map(|(p, change)| p * (change - centre).powi(2) - p.ln()).sum();
        let total: f64 = precisions().map(|(precision, _)| precision).sum();
        let member = ScaledT { centre: 0.0, scale: variance(spread).sqrt() };
        (prior.ln() - 0.5 * (misfit + total.ln()), member)
    };
    // No spread at all is likeliest; each doubling of it is a quarter as likely.
    let spreads =
        (0..26).map(|step| (0.125 * 0.5_f64.powi(step), noise * 2_f64.powf(f64::from(step) / 2.0)));
    let posterior = normalise(spreads.chain([(0.75, 0.0)]).map(score).collect());
    (mixture_quantile(&posterior, 1e4, tail).powi(2)
        - normal_quantile(tail).powi(2) * variance(0.0))
    .max(0.0)
    .sqrt()
}

/// Bounds that hold however much the hosts disagree: if every one moved far, so did the cohort.
/// `margin` is that of the noise which they share.
pub(super) fn unanimous(hosts: &[HostChange], margin: f64, tail: f64) -> (f64, f64) {
    let z = normal_quantile(tail);
    let reach = |host: &HostChange| margin.hypot(z * host.sd) + LUCK_OF_A_REBOOT;
    let low = hosts.iter().map(|host| host.change - reach(host)).reduce(f64::min);
    let high = hosts.iter().map(|host| host.change + reach(host)).reduce(f64::max);
    (low.unwrap_or(f64::MIN), high.unwrap_or(f64::MAX))
}
