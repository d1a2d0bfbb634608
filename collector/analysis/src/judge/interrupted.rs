//! An interrupted time series: the size of a change in one series that has no control.
//!
//! A regression on the share of hosts patched is run under every mix of noise, with and without a
//! trend, a daily cycle and a weekly one. Each result is weighted by its posterior probability.

use std::f64::consts::TAU;

use super::noise::NoiseModel;
use super::time_grid::TimeGrid;
use crate::distributions::{ScaledT, mixture_quantile};
use crate::stats::{SMALLEST_NOISE, normalise};
use crate::time::DAY;

/// The columns of the regression. The patch and the value come last, where elimination leaves them.
const LEVEL: usize = 0;
const TREND: usize = 1;
const DAILY: std::ops::Range<usize> = 2..8;
const WEEKLY: std::ops::Range<usize> = 8..15;
const PATCH: usize = 15;
const VALUE: usize = 16;
const COLUMNS: usize = 17;

/// Plausible sizes of each term, in standard deviations of the noise, with their priors.
const TRENDS: [(f64, f64); 3] = [(0.0, 0.8), (8.0, 0.18), (50.0, 0.02)];
const DAILY_SWINGS: [(f64, f64); 2] = [(0.0, 0.5), (6.0, 0.5)];
const WEEKLY_SWINGS: [(f64, f64); 2] = [(0.0, 0.9), (4.0, 0.1)];

/// The least that a fit needs, after the level and the patch have taken one each.
const FEWEST_DEGREES_OF_FREEDOM: usize = 4;

/// The longest block that can show a daily cycle, and the shortest series in which one is fitted.
const DAILY_NEEDS: (i64, i64) = (DAY / 3, DAY / 4);

/// The same for a weekly cycle.
const WEEKLY_NEEDS: (i64, i64) = (DAY, 3 * DAY);

/// A column with a smaller pivot is collinear with earlier ones, so its coefficient cannot be
/// estimated.
const SMALLEST_PIVOT: f64 = 1e-9;

type Gram = [[f64; COLUMNS]; COLUMNS];

/// One block of a cohort's mean.
#[derive(Clone, Copy)]
pub(super) struct BlockMean {
    pub(super) block: usize,
    pub(super) value: f64,
    /// The share of hosts that are patched.
    pub(super) patched: f64,
}

pub(super) struct InterruptedSeries {
    /// The posterior distribution of the change, as a weighted mixture.
    posterior: Vec<(f64, ScaledT)>,
    degrees_of_freedom: f64,
}

impl InterruptedSeries {
    /// `None` if the series is too short, or never changes its state.
    pub(super) fn fit(grid: &TimeGrid, block_means: &[BlockMean]) -> Option<Self> {
        let blocks = block_means.last()?.block - block_means.first()?.block + 1;
        let degrees_of_freedom =
            block_means.len().checked_sub(2).filter(|left| *left >= FEWEST_DEGREES_OF_FREEDOM)?
                as f64;
        let span = blocks as i64 * grid.block;
        let daily = if grid.block <= DAILY_NEEDS.0 && span >= DAILY_NEEDS.1 { 2 } else { 1 };
        let weekly = if grid.block <= WEEKLY_NEEDS.0 && span >= WEEKLY_NEEDS.1 { 2 } else { 1 };
        let rows: Vec<_> = block_means.iter().map(|m| (m.block, row(grid, m, blocks))).collect();

        let mut scored = Vec::new();
        for (prior, model) in NoiseModel::grid(blocks) {
            let (gram, log_determinant) = model.whiten(&rows);
            let Some(levelled) =
                PartialRegression::new(gram, prior - 0.5 * log_determinant).flat(LEVEL)
            else {
                continue;
            };
            let fits = TRENDS.iter().map(|size| levelled.shrunk(TREND..TREND + 1, size));
            let fits = fits
                .flat_map(|fit| DAILY_SWINGS[..daily].iter().map(move |s| fit.shrunk(DAILY, s)));
            let fits = fits
                .flat_map(|fit| WEEKLY_SWINGS[..weekly].iter().map(move |s| fit.shrunk(WEEKLY, s)));
            for fit in fits {
                let leverage = fit.gram[PATCH][PATCH];
                let centre = fit.gram[VALUE][PATCH] / leverage;
                let Some(fit) = fit.flat(PATCH) else { continue };
                let variance =
                    (fit.gram[VALUE][VALUE] / degrees_of_freedom).max(SMALLEST_NOISE.powi(2));
                let member = ScaledT { centre, scale: (variance / leverage).sqrt() };
                scored.push((fit.score - 0.5 * degrees_of_freedom * variance.ln(), member));
            }
        }
        let posterior = normalise(scored);
        (!posterior.is_empty()).then_some(Self { posterior, degrees_of_freedom })
    }

    /// The low end, the middle and the high end of the change.
    pub(super) fn interval(&self, tail: f64) -> [f64; 3] {
        [1.0 - tail, 0.5, tail]
            .map(|chance| mixture_quantile(&self.posterior, self.degrees_of_freedom, chance))
    }
}

fn row(grid: &TimeGrid, block_mean: &BlockMean, blocks: usize) -> [f64; COLUMNS] {
    let time = grid.middle_of(block_mean.block);
    let angle = time.rem_euclid(DAY) as f64 / DAY as f64 * TAU;
    let mut row = [0.0; COLUMNS];
    row[LEVEL] = 1.0;
    row[TREND] = block_mean.block as f64 / blocks as f64;
    for (harmonic, pair) in (1..).map(f64::from).zip(row[DAILY].chunks_exact_mut(2)) {
        let (sine, cosine) = (harmonic * angle).sin_cos();
        pair.copy_from_slice(&[sine / harmonic, cosine / harmonic]);
    }
    row[WEEKLY.start + time.div_euclid(DAY).rem_euclid(7) as usize] = 1.0;
    row[PATCH] = block_mean.patched;
    row[VALUE] = block_mean.value;
    row
}

/// A regression whose first columns have been integrated out, with its log likelihood so far.
#[derive(Clone, Copy)]
struct PartialRegression {
    gram: Gram,
    score: f64,
}

impl PartialRegression {
    fn new(gram: Gram, score: f64) -> Self {
        Self { gram, score }
    }

    /// Integrates out a column about which nothing is assumed.
    fn flat(mut self, column: usize) -> Option<Self> {
        let pivot = self.gram[column][column];
        (pivot > SMALLEST_PIVOT).then(|| {
            self.eliminate(column, pivot);
            self.score -= 0.5 * pivot.ln();
            self
        })
    }

    /// Integrates out columns whose coefficients have the standard deviation `size`.
    fn shrunk(mut self, columns: std::ops::Range<usize>, &(size, prior): &(f64, f64)) -> Self {
        let mut determinant = 1.0;
        for column in columns.filter(|_| size > 0.0) {
            let pivot = self.gram[column][column] + (size * size).recip();
            self.eliminate(column, pivot);
            determinant *= pivot * size * size;
        }
        self.score += prior.ln() - 0.5 * determinant.ln();
        self
    }

    fn eliminate(&mut self, column: usize, pivot: f64) {
        let source: [f64; COLUMNS] = std::array::from_fn(|row| self.gram[row][column]);
        for row in column + 1..COLUMNS {
            let factor = source[row] / pivot;
            let cells = self.gram[row][column + 1..=row].iter_mut();
            cells.zip(&source[column + 1..]).for_each(|(cell, other)| *cell -= factor * other);
        }
    }
}
