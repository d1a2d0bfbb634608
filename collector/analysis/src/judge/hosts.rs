//! Hosts as the units of evidence: which are outliers, and how much the others disagree.

use crate::distributions::{ScaledT, mixture_quantile, normal_quantile};
use crate::stats::{median, normalise, robust_sd, weighted_mean};

/// How many standard deviations from its peers make a host an outlier.
const OUTLIER_SDS: f64 = 4.5;

/// A reboot alone can shift a host for good, but is assumed not to shift all of them by over 10%.
const LARGEST_REBOOT_EFFECT: f64 = 0.1;

/// Of two hosts that differ, neither can be called the outlier.
pub(super) const FEWEST_FOR_OUTLIERS: usize = 3;

/// From this many hosts on, their observed scatter may be trusted to be less than the noise
/// model's, which an outlier inflates.
const MANY_HOSTS: usize = 8;

/// Even then it counts as at least this share of the model's.
const LEAST_SCATTER: f64 = 0.7;

/// A host is no outlier beside one that is this many times further out.
const FURTHEST_PER_OUTLIER: f64 = 3.0;

/// At most one host in this many is left out. More than that are a part of the cohort.
pub(super) const HOSTS_PER_OUTLIER: usize = 10;

/// The prior probability that the patch costs every host the same. The sizes of spread share the
/// rest.
const NO_SPREAD_PRIOR: f64 = 0.75;

/// How many sizes of spread are tried. The first equals the noise, and each is √2 times the last
/// and half as likely.
const SPREAD_SIZES: i32 = 26;

/// Degrees of freedom at which Student's t stands in for a normal distribution.
const NEARLY_NORMAL: f64 = 1e4;

/// The most restless half and quarter of the hosts are each compared with the others.
const RESTLESS_PARTS: [usize; 2] = [2, 4];

/// How many standard deviations show that they pay more.
const RESTLESS_SDS: f64 = 3.0;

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

/// The hosts whose change is far from their peers', as that of one with a noisy neighbour is.
pub(super) fn outliers<'a>(hosts: &[HostChange<'a>]) -> Vec<HostChange<'a>> {
    let Some(centre) =
        median(hosts.iter().map(|host| host.change)).filter(|_| hosts.len() >= FEWEST_FOR_OUTLIERS)
    else {
        return Vec::new();
    };
    let score = |host: &HostChange| ((host.change - centre) / host.sd).abs();
    let floor = if hosts.len() >= MANY_HOSTS { LEAST_SCATTER } else { 1.0 };
    let scatter = robust_sd(hosts.iter().map(score)).unwrap_or(floor).max(floor);
    let far = |host: &&HostChange| host.host.is_some() && score(host) > OUTLIER_SDS * scatter;
    let mut far: Vec<_> = hosts.iter().filter(far).copied().collect();
    let furthest = far.iter().map(score).fold(0.0, f64::max);
    far.retain(|host| score(host) > furthest / FURTHEST_PER_OUTLIER);
    if far.len() <= hosts.len().div_ceil(HOSTS_PER_OUTLIER) { far } else { Vec::new() }
}

/// The change of the restless hosts, if it is clearly above the others'. They have little weight in
/// the cohort's change, which would otherwise hide a cost that only they pay.
pub(super) fn restless_excess(hosts: &[HostChange]) -> Option<f64> {
    let mut hosts = hosts.to_vec();
    hosts.sort_by(|a, b| b.sd.total_cmp(&a.sd));
    let mean_and_variance = |hosts: &[HostChange]| {
        let pairs = || hosts.iter().map(|host| (host.sd.powi(-2), host.change));
        Some((
            weighted_mean(pairs())?,
            pairs().map(|(precision, _)| precision).sum::<f64>().recip(),
        ))
    };
    let excess = |part: usize| {
        let (restless, calm) = hosts.split_at(hosts.len() / part);
        let ((high, high_variance), (low, low_variance)) =
            (mean_and_variance(restless)?, mean_and_variance(calm)?);
        (high - low > RESTLESS_SDS * (high_variance + low_variance).sqrt()).then_some(high)
    };
    RESTLESS_PARTS.into_iter().filter_map(excess).reduce(f64::max)
}

/// What hosts that differ by more than their noise add, in quadrature, to the margin of their mean.
///
/// This is a random-effects model. The true spread between hosts is unknown, so each size of it is
/// weighted by its posterior probability. Few hosts cannot rule out a large spread, and the margin
/// then has a long tail.
pub(super) fn spread_margin(hosts: &[HostChange], tail: f64) -> f64 {
    let log_noise = weighted_mean(hosts.iter().map(|host| (host.weight, host.sd.ln())));
    let Some(noise) = log_noise.map(f64::exp).filter(|_| hosts.len() > 1) else {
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
    let spreads = (0..SPREAD_SIZES).map(|step| {
        (
            (1.0 - NO_SPREAD_PRIOR) * 0.5_f64.powi(step + 1),
            noise * 2_f64.powf(f64::from(step) / 2.0),
        )
    });
    let posterior = normalise(spreads.chain([(NO_SPREAD_PRIOR, 0.0)]).map(score).collect());
    (mixture_quantile(&posterior, NEARLY_NORMAL, tail).powi(2)
        - normal_quantile(tail).powi(2) * variance(0.0))
    .max(0.0)
    .sqrt()
}

/// Bounds on the cohort's change that hold however much the hosts disagree: it lies between the
/// lowest and the highest that any host's own interval reaches.
/// `margin` is that of the noise which they share.
pub(super) fn extreme_host_bounds(hosts: &[HostChange], margin: f64, tail: f64) -> (f64, f64) {
    let z = normal_quantile(tail);
    let reach = |host: &HostChange| margin.hypot(z * host.sd) + LARGEST_REBOOT_EFFECT;
    let low = hosts.iter().map(|host| host.change - reach(host)).reduce(f64::min);
    let high = hosts.iter().map(|host| host.change + reach(host)).reduce(f64::max);
    (low.unwrap_or(f64::MIN), high.unwrap_or(f64::MAX))
}
