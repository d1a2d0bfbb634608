//! What each host of a cohort shows without the patch, and how far it strays from that.
//!
//! That is its own recent level, plus its own daily cycle, plus what the unpatched hosts share at
//! the time. Calm hosts have more say than restless ones.

use super::common::{CommonMovement, OwnNoise};
use super::own_cycles;
use super::panel::{Cell, Panel};
use super::placebo::{Memory, calibrate};
use crate::stats::{SMALLEST_NOISE, mean, median};

/// No host weighs more than this many times the median one. A calm spell can end.
const LARGEST_WEIGHT: f64 = 4.0;

#[derive(Clone)]
pub(super) struct Baseline<'a> {
    /// With the hosts' own cycles taken out.
    pub(super) panel: Panel<'a>,
    pub(super) common: CommonMovement,
    pub(super) own: OwnNoise,
}

impl<'a> Baseline<'a> {
    /// Learns from the unpatched cells. `None` unless a patched host ran beside an unpatched one.
    pub(super) fn learn(mut panel: Panel<'a>) -> Option<Self> {
        // The weights need the noise, and the noise needs the common movement. So both start
        // rough, from the variance of the plain values, and are refined twice.
        let rough = by_variance(&panel, |_, cell| cell.value);
        let compared_time = |unit: usize| {
            let blocks = panel.units[unit].side(true).map(|cell| cell.block);
            let mut blocks = blocks.filter(|block| rough.layout.predicts(unit, *block));
            let first = blocks.next()?;
            Some(blocks.next_back().unwrap_or(first) - first + 1)
        };
        let horizon = (0..panel.units.len()).filter_map(compared_time).max()?;
        own_cycles::remove(&mut panel, &rough);
        let series =
            by_variance(&panel, |unit, cell| rough.residual(unit, cell)).own_series(&panel);

        let grid = panel.grid;
        let arrival = grid.block_of(grid.arrival.max(grid.span.0));
        let memory = Memory::best(&series, horizon, arrival.max(1));
        let mut own = OwnNoise::fit(&series)?;
        calibrate(&mut own, &series, horizon, memory);
        let recency = (0..grid.blocks()).map(|block| memory.weight(arrival.saturating_sub(block)));
        let common = CommonMovement::weighted(&panel, weights(&own.factors), recency.collect());
        Some(Self { panel, common, own })
    }

    /// Drops cells, and fits the common movement again if any of them was unpatched.
    pub(super) fn keeping(mut self, keep: impl Fn(Option<&str>, &Cell) -> bool) -> Self {
        let units = &mut self.panel.units;
        let same_fit = units.iter().all(|unit| unit.side(false).all(|cell| keep(unit.host, cell)));
        units.iter_mut().for_each(|unit| unit.cells.retain(|cell| keep(unit.host, cell)));
        if !same_fit {
            let CommonMovement { unit_weights, block_weights, .. } = self.common;
            self.common = CommonMovement::weighted(&self.panel, unit_weights, block_weights);
        }
        self
    }

    /// A unit's patched cells that have a control beside them.
    pub(super) fn compared(&self, unit: usize) -> impl Iterator<Item = &Cell> + Clone {
        let cells = self.panel.units[unit].side(true);
        cells.filter(move |cell| self.common.layout.predicts(unit, cell.block))
    }
}

/// The common movement, with each unit weighted by how little `value` varies in its unpatched cells.
fn by_variance(panel: &Panel, value: impl Fn(usize, &Cell) -> f64) -> CommonMovement {
    let variance = |unit: usize| {
        let values = || panel.units[unit].side(false).map(|cell| value(unit, cell));
        let centre = mean(values()).unwrap_or(0.0);
        mean(values().map(|value| (value - centre).powi(2)))
            .unwrap_or(0.0)
            .max(SMALLEST_NOISE.powi(2))
    };
    let variances: Vec<_> = (0..panel.units.len()).map(variance).collect();
    CommonMovement::weighted(panel, weights(&variances), vec![1.0; panel.grid.blocks()])
}

fn weights(variances: &[f64]) -> Vec<f64> {
    let usual = median(variances.iter().copied()).unwrap_or(1.0);
    variances.iter().map(|variance| (usual / variance).min(LARGEST_WEIGHT)).collect()
}
