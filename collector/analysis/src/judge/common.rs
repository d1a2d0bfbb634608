//! What the hosts of a cohort share, and the noise that is each one's own.

use super::fixed_effects::{FixedEffects, TwoWayLayout};
use super::noise::Noise;
use super::panel::{Cell, Panel};
use crate::stats::{SMALLEST_NOISE, mean, median};

/// The noise is fitted on at most this many hosts, evenly chosen.
const NOISE_SAMPLE: usize = 16;

/// A host's variance is shrunk toward the cohort's, which weighs as much as this many of its
/// blocks.
const NOISE_PRIOR_BLOCKS: f64 = 10.0;

/// A host with all but this share of a block's weight is alone in it.
const ALONE: f64 = 1e-9;

/// Each unit's level and each block's common movement, fitted on unpatched cells.
#[derive(Clone)]
pub(super) struct CommonMovement {
    pub(super) layout: TwoWayLayout,
    pub(super) effects: FixedEffects,
    /// How much each unit counts.
    pub(super) unit_weights: Vec<f64>,
    /// How much each block counts toward a unit's level.
    pub(super) block_weights: Vec<f64>,
    /// The weight of the units that were unpatched in each block.
    pub(super) mass: Vec<f64>,
}

/// The noise that is left in one host once the common movement is taken out.
#[derive(Clone)]
pub(super) struct OwnNoise {
    pub(super) noise: Noise,
    /// What to multiply a variance by, for each unit.
    pub(super) factors: Vec<f64>,
}

impl CommonMovement {
    /// Every unit and block counts the same.
    pub(super) fn fit(panel: &Panel) -> Self {
        Self::weighted(panel, vec![1.0; panel.units.len()], vec![1.0; panel.grid.blocks()])
    }

    pub(super) fn weighted(panel: &Panel, unit_weights: Vec<f64>, block_weights: Vec<f64>) -> Self {
        let table: Vec<Vec<_>> = panel
            .units
            .iter()
            .map(|unit| unit.side(false).map(|cell| (cell.block, cell.value)).collect())
            .collect();
        let weight = |unit: usize, block: usize| unit_weights[unit] * block_weights[block];
        let (layout, effects) = TwoWayLayout::fit_weighted(&table, panel.grid.blocks(), weight);
        let mass =
            layout.column_weights.iter().zip(&block_weights).map(|(all, own)| all / own).collect();
        Self { layout, effects, unit_weights, block_weights, mass }
    }

    /// How far a cell is from what its host would show without the patch.
    pub(super) fn residual(&self, unit: usize, cell: &Cell) -> f64 {
        cell.value - self.effects.at(unit, cell.block)
    }

    /// Each unit's noise: its residuals in the blocks in which it was unpatched beside others.
    pub(super) fn own_series(&self, panel: &Panel) -> Vec<Vec<(usize, f64)>> {
        let residuals = |unit: usize| -> Vec<_> {
            // A host is part of the mean that it is measured from, which hides some of its noise.
            let unshrunk = |cell: &Cell| {
                let others = 1.0 - self.unit_weights[unit] / self.mass[cell.block];
                (others > ALONE).then(|| (cell.block, self.residual(unit, cell) / others.sqrt()))
            };
            panel.units[unit].side(false).filter_map(unshrunk).collect()
        };
        (0..panel.units.len()).map(residuals).collect()
    }

    /// `None` if hosts never ran unpatched side by side.
    pub(super) fn own_noise(&self, panel: &Panel) -> Option<OwnNoise> {
        OwnNoise::fit(&self.own_series(panel))
    }
}

impl OwnNoise {
    /// Takes [`CommonMovement::own_series`]. The factors come from how much each jitters from one
    /// block to the next.
    pub(super) fn fit(series: &[Vec<(usize, f64)>]) -> Option<Self> {
        let jitter = |series: &Vec<(usize, f64)>| -> f64 {
            series.windows(2).map(|pair| (pair[1].1 - pair[0].1).powi(2)).sum()
        };
        let pairs = |series: &Vec<_>| series.len().saturating_sub(1) as f64;
        let each = series.iter().filter(|one| one.len() > 1).map(|one| jitter(one) / pairs(one));
        let usual = median(each)?.max(SMALLEST_NOISE.powi(2));
        let factor = |series: &Vec<_>| {
            (jitter(series) / usual + NOISE_PRIOR_BLOCKS) / (pairs(series) + NOISE_PRIOR_BLOCKS)
        };
        let factors: Vec<_> = series.iter().map(factor).collect();
        let fitted = || series.iter().zip(&factors).filter(|(one, _)| one.len() > 1);
        let scaled = |(series, factor): (&Vec<(usize, f64)>, &f64)| {
            series.iter().map(|&(block, value)| (block, value / factor.sqrt())).collect()
        };
        let stride = fitted().count().div_ceil(NOISE_SAMPLE).max(1);
        let sample: Vec<Vec<_>> = fitted().step_by(stride).map(scaled).collect();

        let blocks = series.iter().filter_map(|one| one.last()).map(|last| last.0 + 1).max()?;
        let mut counts = vec![0.0; blocks];
        series.iter().flatten().for_each(|(block, _)| counts[*block] += 1.0);
        let hosts = mean(counts.into_iter().filter(|hosts| *hosts > 1.0))?;
        Some(Self { noise: Noise::fit(&sample, 1.0 - 1.0 / hosts)?, factors })
    }
}
