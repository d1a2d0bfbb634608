//! Patched hosts against their own past, when no host ran unpatched beside them.

use super::common::Common;
use super::estimate::{Design, Estimate, FEWEST_BLOCKS};
use super::hosts::{HostChange, apart};
use super::interrupted::{Interrupted, Moment};
use super::noise::{Exposure, Noise};
use super::panel::{Cell, Panel, Unit};
use super::warm_up::{Curve, WarmUp};
use crate::spikes;
use crate::stats::{mean, point_noise};

/// With no controls, the noise must be learnt from this many blocks before the patch.
pub(super) const FEWEST_BASELINE_BLOCKS: usize = 5;

pub(super) fn estimate<'a>(panel: &Panel<'a>, tail: f64) -> Option<Estimate<'a>> {
    let mut panel = comparable(panel);
    let warm_up = warm_up(&panel)?;
    panel = comparable(&panel.filtered(|_, cell| warm_up.is_over(cell)));
    let mut hosts = changes(&panel);
    let left_out = apart(&hosts);
    if !left_out.is_empty() {
        panel = panel.filtered(|unit, _| left_out.iter().all(|odd| odd.host != unit.host));
        hosts = changes(&panel);
    }
    let estimate = of_cohort_mean(&panel, tail)?;
    Some(Estimate { hosts, apart: left_out, warm_up, ..estimate }.widened(&panel, tail))
}

/// The change in the mean over all units, with an interval that holds only that mean's noise.
pub(super) fn of_cohort_mean<'a>(panel: &Panel<'a>, tail: f64) -> Option<Estimate<'a>> {
    let moments = moments(panel)?;
    let [low, change, high] = Interrupted::fit(&panel.frame, &moments)?.interval(tail);
    let mut patched = moments.iter().filter(|moment| moment.patched > 0.0).map(|m| m.block);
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
    let mut baseline = moments(panel)?;
    baseline.retain(|moment| moment.patched == 0.0);
    let noise = Noise::fit(&[baseline.iter().map(|m| (m.block, m.value)).collect()], 1.0)?;
    let hosts = panel.units.iter().map(|unit| unit.side(true).map(|cell| (cell, cell.value)));
    Some(Curve::new(panel.frame, hosts, &noise, |_| 1.0).warm_up())
}

/// The units that have enough on both sides of their patch.
fn comparable<'a>(panel: &Panel<'a>) -> Panel<'a> {
    let mut panel = panel.clone();
    let enough = |unit: &Unit, patched| unit.side(patched).count() >= FEWEST_BLOCKS;
    panel.units.retain(|unit| enough(unit, true) && enough(unit, false));
    panel
}

/// The cohort's mean in each block, without those that are spikes, such as one bad night.
fn moments(panel: &Panel) -> Option<Vec<Moment>> {
    let mut sums = vec![[0.0; 3]; panel.frame.blocks()];
    for cell in panel.units.iter().flat_map(|unit| &unit.cells) {
        let [count, value, patched] = sums[cell.block];
        sums[cell.block] = [count + 1.0, value + cell.value, patched + f64::from(cell.patched)];
    }
    let moment = |(block, [count, value, patched]): (usize, [f64; 3])| {
        (count > 0.0).then(|| Moment { block, value: value / count, patched: patched / count })
    };
    let mut moments: Vec<_> = sums.into_iter().enumerate().filter_map(moment).collect();
    let values: Vec<_> = moments.iter().map(|moment| moment.value).collect();
    let noise = point_noise(&values);
    let mut flags = Vec::with_capacity(values.len());
    for run in moments.chunk_by(|a, b| a.patched == b.patched) {
        // Noise taken from a handful of blocks can be far too small.
        let doubt = 1.0 + 8.0 / values.len() as f64;
        flags.extend(spikes::find(&values[flags.len()..][..run.len()], noise * doubt));
    }
    spikes::remove(&mut moments, &flags);
    let before = moments.iter().filter(|moment| moment.patched == 0.0).count();
    (before >= FEWEST_BASELINE_BLOCKS && moments.len() - before >= panel.frame.fewest_patched())
        .then_some(moments)
}

/// Each host's own change. One host alone has no own noise to tell from the common one.
fn changes<'a>(panel: &Panel<'a>) -> Vec<HostChange<'a>> {
    let Some(own) = Common::fit(panel).own_noise(panel) else { return Vec::new() };
    let change = |(at, unit): (usize, &Unit<'a>)| {
        let (after, before) = (unit.side(true).count() as f64, unit.side(false).count() as f64);
        let weight = |cell: &Cell| if cell.patched { 1.0 / after } else { -1.0 / before };
        let exposure = Exposure::of(unit.cells.iter().map(|cell| (cell.block, weight(cell))));
        HostChange {
            unit: at,
            host: unit.host,
            change: unit.cells.iter().map(|cell| weight(cell) * cell.value).sum(),
            sd: (own.noise.variance(&exposure) * own.factors[at]).sqrt(),
            weight: 1.0 / panel.units.len() as f64,
        }
    };
    panel.units.iter().enumerate().map(change).filter(|change| change.host.is_some()).collect()
}
