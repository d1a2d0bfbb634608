//! How much a series moves with no patch, and how strongly that movement is autocorrelated.
//!
//! Noise is the sum of white noise, an AR(1) part whose autocorrelation fades with time, and a
//! random walk. A short history cannot tell their mix, so every mix on a grid is kept, weighted by
//! its posterior probability (Bayesian model averaging).

use crate::distributions::{ScaledT, mixture_quantile};
use crate::stats::{SMALLEST_NOISE, normalise};

/// Time constants of the AR(1) part, in blocks.
const TIME_CONSTANTS: [f64; 5] = [1.0, 2.5, 6.0, 15.0, 40.0];

/// The AR(1) part's share of the variance, the walk aside.
const SHARES: [f64; 3] = [0.3, 0.7, 0.95];

/// The variance that the walk gains over the whole history, relative to the rest, with its prior.
const WALKS: [(f64, f64); 6] =
    [(0.0, 0.76), (0.5, 0.13), (3.0, 0.06), (20.0, 0.03), (150.0, 0.013), (1500.0, 0.007)];

/// The prior probability that there is no AR(1) part. The models that have one share the rest
/// equally.
const WHITE_PRIOR: f64 = 0.4;

/// An AR(1) part is considered only if the history is this many of its time constants long.
const FEWEST_TIME_CONSTANTS: f64 = 4.0;

/// The least that a fit needs. Student's t has no finite variance at two or fewer.
const FEWEST_DEGREES_OF_FREEDOM: f64 = 3.0;

/// A running product is moved into its logarithm when it leaves this range, before it can overflow.
const SAFE_PRODUCT: std::ops::Range<f64> = 1e-100..1e100;

/// Keeps a standard error above zero, since values are divided by it.
const SMALLEST_SCALE: f64 = 1e-9;

/// One mix, of unit variance apart from the walk.
#[derive(Clone, Copy, Debug)]
pub(super) struct NoiseModel {
    /// An index into [`TIME_CONSTANTS`].
    memory: usize,
    share: f64,
    /// The variance that the walk gains each block.
    walk: f64,
}

/// The mixes that fit some series: each with its weight and its variance.
#[derive(Clone)]
pub(super) struct Noise {
    models: Vec<(f64, (NoiseModel, f64))>,
    degrees_of_freedom: f64,
}

/// The variance of a weighted sum of blocks under each kind of unit noise.
#[derive(Clone, Copy, Default)]
pub(super) struct VarianceTerms {
    white: f64,
    fading: [f64; TIME_CONSTANTS.len()],
    walk: f64,
}

impl NoiseModel {
    /// Every mix for a history of this many blocks, with the logarithm of its prior.
    pub(super) fn grid(blocks: usize) -> Vec<(f64, Self)> {
        let memories = TIME_CONSTANTS
            .iter()
            .filter(|memory| **memory * FEWEST_TIME_CONSTANTS <= blocks as f64)
            .count();
        let mut fading = vec![(WHITE_PRIOR, 0, 0.0)];
        for memory in 0..memories {
            let prior = (1.0 - WHITE_PRIOR) / (memories * SHARES.len()) as f64;
            fading.extend(SHARES.map(|share| (prior, memory, share)));
        }
        let with_walks = |(prior, memory, share): (f64, usize, f64)| {
            WALKS.map(|(total, walk_prior)| {
                ((prior * walk_prior).ln(), Self { memory, share, walk: total / blocks as f64 })
            })
        };
        fading.into_iter().flat_map(with_walks).collect()
    }

    /// The lower triangle of XᵀΣ⁻¹X and the log determinant of Σ, by a Kalman filter. Each row of X
    /// comes with its block, in rising order.
    pub(super) fn whiten<const K: usize>(
        &self,
        rows: &[(usize, [f64; K])],
    ) -> ([[f64; K]; K], f64) {
        let fade = (-1.0 / TIME_CONSTANTS[self.memory]).exp();
        let (mut fading, mut walk) = ([0.0; K], [0.0; K]);
        let (mut fading_var, mut cross_var, mut walk_var) = (self.share, 0.0, 0.0);
        let (mut gram, mut log_determinant, mut product) = ([[0.0; K]; K], 0.0, 1.0);
        let mut previous = rows.first().map_or(0, |row| row.0);
        for (block, row) in rows {
            let gap = block - std::mem::replace(&mut previous, *block);
            let kept = if gap == 1 { fade } else { fade.powi(gap as i32) };
            fading_var = kept * kept * (fading_var - self.share) + self.share;
            cross_var *= kept;
            walk_var += self.walk * gap as f64;

            let (to_fading, to_walk) = (fading_var + cross_var, cross_var + walk_var);
            let variance = to_fading + to_walk + 1.0 - self.share;
            let precision = variance.recip();
            let innovation: [f64; K] =
                std::array::from_fn(|at| row[at] - kept * fading[at] - walk[at]);
            for at in 0..K {
                let scaled = innovation[at] * precision;
                fading[at] = kept * fading[at] + to_fading * scaled;
                walk[at] += to_walk * scaled;
                gram[at]
                    .iter_mut()
                    .zip(&innovation[..=at])
                    .for_each(|(sum, other)| *sum += scaled * other);
            }
            fading_var -= to_fading * to_fading * precision;
            cross_var -= to_fading * to_walk * precision;
            walk_var -= to_walk * to_walk * precision;
            product *= variance;
            if !SAFE_PRODUCT.contains(&product) {
                log_determinant += std::mem::replace(&mut product, 1.0).ln();
            }
        }
        (gram, log_determinant + product.ln())
    }

    fn variance(&self, terms: &VarianceTerms) -> f64 {
        (1.0 - self.share) * terms.white
            + self.share * terms.fading[self.memory]
            + self.walk * terms.walk
    }
}

impl Noise {
    /// Fits series of block and value that share their noise but not their level. `independence` is
    /// the share of their degrees of freedom that is left after a common mean was subtracted.
    pub(super) fn fit(series: &[Vec<(usize, f64)>], independence: f64) -> Option<Self> {
        let with_level = |series: &Vec<(usize, f64)>| -> Vec<_> {
            series.iter().map(|&(block, value)| (block, [1.0, value])).collect()
        };
        let series: Vec<_> =
            series.iter().filter(|series| series.len() > 1).map(with_level).collect();
        let count = series.iter().map(|rows| rows.len() - 1).sum::<usize>() as f64;
        let blocks = series.iter().map(|rows| rows[rows.len() - 1].0 - rows[0].0 + 1).max()?;
        let score = |(prior, model): (f64, NoiseModel)| {
            let (mut squares, mut determinants) = (0.0, 0.0);
            for rows in &series {
                let ([[level, _], [cross, total]], log_determinant) = model.whiten(rows);
                squares += total - cross * cross / level;
                determinants += log_determinant + level.ln();
            }
            let variance = (squares / count).max(SMALLEST_NOISE.powi(2));
            (prior - 0.5 * independence * (determinants + count * variance.ln()), (model, variance))
        };
        let models = normalise(NoiseModel::grid(blocks).into_iter().map(score).collect());
        let degrees_of_freedom = count * independence;
        (degrees_of_freedom >= FEWEST_DEGREES_OF_FREEDOM && !models.is_empty())
            .then_some(Self { models, degrees_of_freedom })
    }

    /// The expected variance of a weighted sum.
    pub(super) fn variance(&self, terms: &VarianceTerms) -> f64 {
        self.models
            .iter()
            .map(|(weight, (model, scale))| weight * scale * model.variance(terms))
            .sum()
    }

    /// What a weighted sum exceeds with chance `tail`, averaged over the models.
    pub(super) fn margin(&self, terms: &VarianceTerms, tail: f64) -> f64 {
        let member = |(weight, (model, variance)): &(f64, (NoiseModel, f64))| {
            let scale = (variance * model.variance(terms)).sqrt().max(SMALLEST_SCALE);
            (*weight, ScaledT { centre: 0.0, scale })
        };
        mixture_quantile(
            &self.models.iter().map(member).collect::<Vec<_>>(),
            self.degrees_of_freedom,
            tail,
        )
    }
}

impl VarianceTerms {
    /// Takes blocks in rising order, with weights that sum to zero.
    pub(super) fn of(weights: impl IntoIterator<Item = (usize, f64)>) -> Self {
        let fades = TIME_CONSTANTS.map(|memory| (-1.0 / memory).exp());
        let (mut terms, mut echoes) = (Self::default(), [0.0; TIME_CONSTANTS.len()]);
        let (mut previous, mut total) = (0, 0.0);
        for (block, weight) in weights {
            let gap = block - std::mem::replace(&mut previous, block);
            terms.white += weight * weight;
            terms.walk += total * total * gap as f64;
            total += weight;
            for ((echo, sum), fade) in echoes.iter_mut().zip(&mut terms.fading).zip(fades) {
                *echo *= if gap == 1 { fade } else { fade.powi(gap as i32) };
                *sum += weight * (weight + 2.0 * *echo);
                *echo += weight;
            }
        }
        terms
    }

    /// Adds an independent sum whose variance is multiplied by `factor`.
    pub(super) fn plus(self, other: &Self, factor: f64) -> Self {
        Self {
            white: self.white + factor * other.white,
            fading: std::array::from_fn(|at| self.fading[at] + factor * other.fading[at]),
            walk: self.walk + factor * other.walk,
        }
    }
}
