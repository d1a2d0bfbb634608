//! What the hosts of a cohort share, and the noise that is each one's own.

use super::fixed_effects::{FixedEffects, TwoWayLayout};
use super::noise::Noise;
use super::panel::{Cell, Panel};
use crate::stats::{SMALLEST_NOISE, mean};

/// The noise is fitted on at most this many hosts, evenly chosen.
const NOISE_SAMPLE: usize = 16;

/// A host's variance is shrunk toward the cohort's, which weighs as much as this many of its
/// blocks.
const NOISE_PRIOR_BLOCKS: f64 = 10.0;

/// Each unit's level and each block's common movement, fitted on unpatched cells.
pub(super) struct CommonMovement {
    pub(super) layout: TwoWayLayout,
    pub(super) effects: FixedEffects,
}

/// The noise that is left in one host once the common movement is taken out.
pub(super) struct OwnNoise {
    pub(super) noise: Noise,
    /// What to multiply a variance by, for each unit.
    pub(super) factors: Vec<f64>,
}

impl CommonMovement {
    pub(super) fn fit(panel: &Panel) -> Self {
        let table: Vec<Vec<_>> = panel
            .units
            .iter()
            .map(|unit| unit.side(false).map(|cell| (cell.block, cell.value)).collect())
            .collect();
        let (layout, effects) = TwoWayLayout::fit(&table, panel.grid.blocks());
        Self { layout, effects }
    }

    /// How far a cell is from what its host would show without the patch.
    pub(super) fn residual(&self, unit: usize, cell: &Cell) -> f64 {
        cell.value - self.effects.at(unit, cell.block)
    }

    /// `None` if hosts never ran unpatched side by side.
    pub(super) fn own_noise(&self, panel: &Panel) -> Option<OwnNoise> {
        let residuals = |unit: usize| -> Vec<_> {
            // A host is part of the mean that it is measured from, which hides some of its noise.
            let unshrunk = |cell: &Cell| {
                let hosts = self.layout.counts[cell.block];
                let value = self.residual(unit, cell) * (hosts / (hosts - 1.0)).sqrt();
                (hosts > 1.0).then_some((cell.block, value))
            };
            panel.units[unit].side(false).filter_map(unshrunk).collect()
        };
        let mut series: Vec<_> = (0..panel.units.len()).map(residuals).collect();
        let jitter = |series: &Vec<(usize, f64)>| -> f64 {
            series.windows(2).map(|pair| (pair[1].1 - pair[0].1).powi(2)).sum()
        };
        let pairs = |series: &Vec<_>| series.len().saturating_sub(1) as f64;
        let pooled = series.iter().map(jitter).sum::<f64>() / series.iter().map(pairs).sum::<f64>();
        let pooled = pooled.max(SMALLEST_NOISE.powi(2));
        let factor = |series: &Vec<_>| {
            (jitter(series) / pooled + NOISE_PRIOR_BLOCKS) / (pairs(series) + NOISE_PRIOR_BLOCKS)
        };
        let factors: Vec<_> = series.iter().map(factor).collect();
        for (series, factor) in series.iter_mut().zip(&factors) {
            series.iter_mut().for_each(|(_, value)| *value /= factor.sqrt());
        }
        series.retain(|series| series.len() > 1);
        let stride = series.len().div_ceil(NOISE_SAMPLE).max(1);
        let sample: Vec<_> = series.into_iter().step_by(stride).collect();
        let hosts = mean(self.layout.counts.iter().copied().filter(|hosts| *hosts > 1.0))?;
        Some(OwnNoise { noise: Noise::fit(&sample, 1.0 - 1.0 / hosts)?, factors })
    }
}
