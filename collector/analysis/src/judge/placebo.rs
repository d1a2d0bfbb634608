//! How well each host can be predicted, learnt by pretending that it was patched at earlier dates.

use super::common::OwnNoise;
use super::noise::VarianceTerms;
use crate::stats::{SMALLEST_NOISE, mean};

/// Each host is tried at up to this many dates.
const DATES: usize = 16;

/// No date lies in the first fifth of a host's history, which is needed to predict from.
const LEAD_IN_PART: usize = 5;

/// A placebo lasts as long as the patch has, but at most a sixth of the history, so that several
/// fit. The noise model carries the result over to the longer time.
const LONGEST_PART: usize = 6;

/// The memories that are tried beside an endless one, as parts of the history.
const MEMORY_PARTS: [f64; 4] = [2.0, 4.0, 8.0, 16.0];

/// A shorter memory must lower the hosts' mean log variance by this, over the root of their number.
const MEMORY_PENALTY: f64 = 0.2;

/// The oldest block keeps this much weight, so that a host with only old blocks still has a level.
const LEAST_RECENCY: f64 = 1e-3;

/// The noise model weighs as much as this many independent placebos.
const MODEL_PLACEBOS: f64 = 10.0;

/// The hosts' true log variances are taken to scatter by at least this variance.
const LEAST_UNLIKENESS: f64 = 0.05;

/// A host whose placebos all miss by nothing, as a stuck reading's do, keeps this share of the
/// model's variance.
const LEAST_RATIO: f64 = 1e-3;

/// Pairs of block and value, or of block and weight, in time order.
type Cells = [(usize, f64)];

/// A host's level is its mean before the patch, in which each block weighs less the older it is.
#[derive(Clone, Copy)]
pub(super) struct Memory {
    /// The age, in blocks, at which the weight has fallen to 1/e.
    blocks: f64,
}

/// The placebos of one host.
struct Trials {
    /// For each date, the weights that give the mean after it less the level before it.
    contrasts: Vec<Vec<(usize, f64)>>,
    /// How many of them would fit without overlapping.
    independent: f64,
}

impl Memory {
    /// The one that predicts the cohort best over `horizon` blocks. Hosts that wander are best
    /// predicted from their last days, and steady ones from all.
    pub(super) fn best(hosts: &[Vec<(usize, f64)>], horizon: usize, history: usize) -> Self {
        let loss = |memory: Self| -> f64 {
            let of_host = |series: &Vec<_>| {
                let trials = Trials::new(series, horizon, memory)?;
                let squares = trials.contrasts.iter().map(|weights| miss(series, weights).powi(2));
                Some(mean(squares)?.max(SMALLEST_NOISE.powi(2)).ln())
            };
            hosts.iter().filter_map(of_host).sum()
        };
        let endless = Self { blocks: f64::INFINITY };
        let to_beat = (loss(endless) - MEMORY_PENALTY * (hosts.len() as f64).sqrt(), endless);
        let shorter = MEMORY_PARTS.map(|part| Self { blocks: history as f64 / part });
        let scored = shorter.into_iter().map(|memory| (loss(memory), memory));
        scored.fold(to_beat, |best, next| if next.0 < best.0 { next } else { best }).1
    }

    pub(super) fn weight(self, age: usize) -> f64 {
        (-(age as f64) / self.blocks).exp().max(LEAST_RECENCY)
    }
}

/// Scales each host's noise, up or down, to what its placebos show.
///
/// A host has only a few independent placebos. So its variance is drawn toward the cohort's, and the
/// more so the more alike the hosts are (an empirical Bayes estimate).
pub(super) fn calibrate(
    own: &mut OwnNoise,
    hosts: &[Vec<(usize, f64)>],
    horizon: usize,
    memory: Memory,
) {
    // The variance that the placebos show, over the model's, with its degrees of freedom.
    let ratio = |(series, factor): (&Vec<_>, &f64)| {
        let trials = Trials::new(series, horizon, memory)?;
        let score = |weights: &Vec<_>| {
            let expected = own.noise.variance(&VarianceTerms::of(weights.iter().copied()));
            miss(series, weights).powi(2) / (factor * expected)
        };
        Some((mean(trials.contrasts.iter().map(score))?.max(LEAST_RATIO), trials.independent))
    };
    let ratios: Vec<_> = hosts.iter().zip(&own.factors).map(ratio).collect();
    let known = || ratios.iter().flatten();

    // The logarithm of a variance with d degrees of freedom is too low by about 1/d + 1/3d², and
    // has a variance of about 2/d + 2/d².
    let logs: Vec<_> =
        known().map(|(ratio, d)| ratio.ln() + 1.0 / d + 1.0 / (3.0 * d * d)).collect();
    let by_chance = mean(known().map(|(_, d)| 2.0 / d + 2.0 / (d * d)));
    let Some((centre, by_chance)) = mean(logs.iter().copied()).zip(by_chance) else { return };
    let scatter =
        logs.iter().map(|log| (log - centre).powi(2)).sum::<f64>() / (logs.len() - 1).max(1) as f64;
    let unlikeness = (scatter - by_chance).max(LEAST_UNLIKENESS);
    // The cohort counts as the degrees of freedom that would leave a variance this uncertain.
    let prior = (1.0 + (1.0 + 2.0 * unlikeness).sqrt()) / unlikeness;
    let total: f64 = known().map(|(_, d)| d).sum();
    let usual = (centre * total / (total + MODEL_PLACEBOS) - 1.0 / prior).exp();
    for (factor, ratio) in own.factors.iter_mut().zip(&ratios) {
        let (ratio, d) = ratio.unwrap_or_default();
        *factor *= (prior * usual + d * ratio) / (prior + d);
    }
}

impl Trials {
    /// `None` if the series is too short for any.
    fn new(series: &Cells, horizon: usize, memory: Memory) -> Option<Self> {
        let (start, end) = (series.first()?.0, series.last()?.0 + 1);
        let length = horizon.min((end - start) / LONGEST_PART).max(1);
        let first = series.len() / LEAD_IN_PART + 1;
        let dates = first..series.partition_point(|(block, _)| block + length <= end);
        if dates.is_empty() {
            return None;
        }
        let by_age = Vec::from_iter((0..end - start).map(|age| memory.weight(age)));
        let contrast = |at: usize| {
            let date = series[at].0;
            let (before, later) = series.split_at(at);
            let after = &later[..later.partition_point(|(block, _)| *block < date + length)];
            let recency = before.iter().map(|&(block, _)| (block, by_age[date - block]));
            let scale = -recency.clone().map(|(_, weight)| weight).sum::<f64>().recip();
            let mut weights = Vec::with_capacity(before.len() + after.len());
            weights.extend(recency.map(|(block, weight)| (block, weight * scale)));
            weights.extend(after.iter().map(|&(block, _)| (block, 1.0 / after.len() as f64)));
            weights
        };
        let step = dates.len().div_ceil(DATES);
        let contrasts: Vec<_> = dates.rev().step_by(step).map(contrast).collect();
        let independent =
            ((end - series[first].0) as f64 / length as f64).min(contrasts.len() as f64);
        Some(Self { contrasts, independent })
    }
}

/// The change that a placebo finds, where the true one is zero.
fn miss(series: &Cells, weights: &Cells) -> f64 {
    series.iter().zip(weights).map(|((_, value), (_, weight))| value * weight).sum()
}
