//! The size of a change in one series that has nothing beside it to compare with.
//!
//! A regression on the share of hosts patched is run under every mix of noise, with and without a
//! trend, a daily cycle and a weekly one. Each result counts by how well it explains the series.

use std::f64::consts::TAU;

use super::frame::Frame;
use super::noise::Model;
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

type Gram = [[f64; COLUMNS]; COLUMNS];

/// One block of a cohort's mean.
#[derive(Clone, Copy)]
pub(super) struct Moment {
    pub(super) block: usize,
    pub(super) value: f64,
    /// The share of hosts that are patched.
    pub(super) patched: f64,
}

pub(super) struct Interrupted {
    /// The posterior distribution of the change, as a weighted mixture.
    posterior: Vec<(f64, ScaledT)>,
    freedom: f64,
}

impl Interrupted {
    /// `None` if the series is too short, or never changes its state.
    pub(super) fn fit(frame: &Frame, moments: &[Moment]) -> Option<Self> {
        let blocks = moments.last()?.block - moments.first()?.block + 1;
        let freedom = moments.len().checked_sub(2).filter(|left| *left >= 4)? as f64;
        let span = blocks as i64 * frame.block;
        let daily = if frame.block <= DAY / 3 && span >= DAY / 4 { 2 } else { 1 };
        let weekly = if frame.block <= DAY && span >= 3 * DAY { 2 } else { 1 };
        let rows: Vec<_> = moments.iter().map(|m| (m.block, row(frame, m, blocks))).collect();

        let mut scored = Vec::new();
        for (prior, model) in Model::grid(blocks) {
            let (gram, log_determinant) = model.whiten(&rows);
            let Some(levelled) = Partial::new(gram, prior - 0.5 * log_determinant).flat(LEVEL)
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
                let variance = (fit.gram[VALUE][VALUE] / freedom).max(SMALLEST_NOISE.powi(2));
                let member = ScaledT { centre, scale: (variance / leverage).sqrt() };
                scored.push((fit.score - 0.5 * freedom * variance.ln(), member));
            }
        }
        let posterior = normalise(scored);
        (!posterior.is_empty()).then_some(Self { posterior, freedom })
    }

    /// The low end, the middle and the high end of the change.
    pub(super) fn interval(&self, tail: f64) -> [f64; 3] {
        [1.0 - tail, 0.5, tail]
            .map(|chance| mixture_quantile(&self.posterior, self.freedom, chance))
    }
}

fn row(frame: &Frame, moment: &Moment, blocks: usize) -> [f64; COLUMNS] {
    let time = frame.middle_of(moment.block);
    let angle = time.rem_euclid(DAY) as f64 / DAY as f64 * TAU;
    let mut row = [0.0; COLUMNS];
    row[LEVEL] = 1.0;
    row[TREND] = moment.block as f64 / blocks as f64;
    for (harmonic, pair) in (1..).map(f64::from).zip(row[DAILY].chunks_exact_mut(2)) {
        let (sine, cosine) = (harmonic * angle).sin_cos();
        pair.copy_from_slice(&[sine / harmonic, cosine / harmonic]);
    }
    row[WEEKLY.start + time.div_euclid(DAY).rem_euclid(7) as usize] = 1.0;
    row[PATCH] = moment.patched;
    row[VALUE] = moment.value;
    row
}

/// A regression whose first columns have been integrated out, with its log likelihood so far.
#[derive(Clone, Copy)]
struct Partial {
    gram: Gram,
    score: f64,
}

impl Partial {
    fn new(gram: Gram, score: f64) -> Self {
        Self { gram, score }
    }

    /// Integrates out a column about which nothing is assumed.
    fn flat(mut self, column: usize) -> Option<Self> {
        let pivot = self.gram[column][column];
        (pivot > 1e-9).then(|| {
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
