//! Patched hosts against their own past, when no host ran unpatched beside them.

use super::common::CommonMovement;
use super::estimate::{Design, Estimate, FEWEST_BLOCKS};
use super::hosts::{HostChange, outliers};
use super::interrupted::{BlockMean, InterruptedSeries};
use super::noise::{Noise, VarianceTerms};
use super::panel::{Cell, Panel, Unit};
use super::warm_up::{WarmUp, WarmUpCurve};
use crate::spikes;
use crate::stats::{mean, point_noise};

/// With no controls, the noise must be learnt from this many blocks before the patch.
pub(super) const FEWEST_BASELINE_BLOCKS: usize = 5;

/// Noise estimated from few blocks can be far too small, so the test for spikes multiplies it by 1
/// + this / blocks.
const SMALL_SAMPLE_BLOCKS: f64 = 8.0;

pub(super) fn estimate<'a>(panel: &Panel<'a>, tail: f64) -> Option<Estimate<'a>> {
    let mut panel = comparable(panel);
    let warm_up = warm_up(&panel)?;
    panel = comparable(&panel.filtered(|_, cell| warm_up.is_over(cell)));
    let mut hosts = changes(&panel);
    let left_out = outliers(&hosts);
    if !left_out.is_empty() {
        panel = panel.filtered(|unit, _| left_out.iter().all(|outlier| outlier.host != unit.host));
        hosts = changes(&panel);
    }
    let estimate = of_cohort_mean(&panel, tail)?;
    Some(Estimate { hosts, outliers: left_out, warm_up, ..estimate }.widened(&panel, tail))
}

/// The change in the mean over all units, with an interval that holds only that mean's noise.
pub(super) fn of_cohort_mean<'a>(panel: &Panel<'a>, tail: f64) -> Option<Estimate<'a>> {
    let block_means = block_means(panel)?;
    let [low, change, high] = InterruptedSeries::fit(&panel.grid, &block_means)?.interval(tail);
    let mut patched =
        block_means.iter().filter(|block_mean| block_mean.patched > 0.0).map(|m| m.block);
    let load = |at: usize, patched| {
        mean(panel.units.iter().flat_map(|unit| unit.side(patched)).map(|cell| cell.load[at]))
    };
    Some(Estimate {
        design: Design::BeforeAfter,
        change,
        low,
        high,
        blocks: (patched.clone().next()?, patched.next_back()?),
        load_shift: [load(0, true)? - load(0, false)?, load(1, true)? - load(1, false)?],
        ..Estimate::default()
    })
}

/// The warm-up, measured against the noise of the cohort's mean before the patch.
pub(super) fn warm_up(panel: &Panel) -> Option<WarmUp> {
    let mut baseline = block_means(panel)?;
    baseline.retain(|block_mean| block_mean.patched == 0.0);
    let noise = Noise::fit(&[baseline.iter().map(|m| (m.block, m.value)).collect()], 1.0)?;
    let hosts = panel.units.iter().map(|unit| unit.side(true).map(|cell| (cell, cell.value)));
    Some(WarmUpCurve::new(panel.grid, hosts, |_| 1.0, &noise, |_| 1.0).warm_up())
}

/// The units that have enough on both sides of their patch.
fn comparable<'a>(panel: &Panel<'a>) -> Panel<'a> {
    let mut panel = panel.clone();
    let enough = |unit: &Unit, patched| unit.side(patched).count() >= FEWEST_BLOCKS;
    panel.units.retain(|unit| enough(unit, true) && enough(unit, false));
    panel
}

/// The cohort's mean in each block, without those that are spikes, such as one bad night.
fn block_means(panel: &Panel) -> Option<Vec<BlockMean>> {
    let mut sums = vec![[0.0; 3]; panel.grid.blocks()];
    for cell in panel.units.iter().flat_map(|unit| &unit.cells) {
        let [count, value, patched] = sums[cell.block];
        sums[cell.block] = [count + 1.0, value + cell.value, patched + f64::from(cell.patched)];
    }
    let block_mean = |(block, [count, value, patched]): (usize, [f64; 3])| {
        (count > 0.0).then(|| BlockMean { block, value: value / count, patched: patched / count })
    };
    let mut block_means: Vec<_> = sums.into_iter().enumerate().filter_map(block_mean).collect();
    let values: Vec<_> = block_means.iter().map(|block_mean| block_mean.value).collect();
    let noise = point_noise(&values);
    let mut flags = Vec::with_capacity(values.len());
    for run in block_means.chunk_by(|a, b| a.patched == b.patched) {
        let inflation = 1.0 + SMALL_SAMPLE_BLOCKS / values.len() as f64;
        flags.extend(spikes::find(&values[flags.len()..][..run.len()], noise * inflation));
    }
    spikes::remove(&mut block_means, &flags);
    let before = block_means.iter().filter(|block_mean| block_mean.patched == 0.0).count();
    (before >= FEWEST_BASELINE_BLOCKS && block_means.len() - before >= panel.grid.fewest_patched())
        .then_some(block_means)
}

/// Each host's own change. Empty for a single host, whose own noise cannot be told from shared
/// noise.
fn changes<'a>(panel: &Panel<'a>) -> Vec<HostChange<'a>> {
    let Some(own) = CommonMovement::fit(panel).own_noise(panel) else { return Vec::new() };
    let change = |(at, unit): (usize, &Unit<'a>)| {
        let (after, before) = (unit.side(true).count() as f64, unit.side(false).count() as f64);
        let weight = |cell: &Cell| if cell.patched { 1.0 / after } else { -1.0 / before };
        let terms = VarianceTerms::of(unit.cells.iter().map(|cell| (cell.block, weight(cell))));
        HostChange {
            unit: at,
            host: unit.host,
            change: unit.cells.iter().map(|cell| weight(cell) * cell.value).sum(),
            sd: (own.noise.variance(&terms) * own.factors[at]).sqrt(),
            weight: 1.0 / panel.units.len() as f64,
        }
    };
    panel.units.iter().enumerate().map(change).filter(|change| change.host.is_some()).collect()
}
