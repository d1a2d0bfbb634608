//! Hosts born patched, against the hosts that they replaced.
//!
//! A new machine has no past, so the difference between machines is part of the noise.

use super::before_after;
use super::common::CommonMovement;
use super::estimate::{Design, Estimate, FEWEST_BLOCKS};
use super::fixed_effects::TwoWayLayout;
use super::hosts::{HostChange, outliers};
use super::noise::VarianceTerms;
use super::panel::{Panel, Unit};
use super::warm_up::WarmUpCurve;
use crate::distributions::t_quantile;
use crate::stats::{SMALLEST_NOISE, mean, robust_sd};

/// The least with which the variance between machines is estimated. It takes four hosts in all.
const FEWEST_DEGREES_OF_FREEDOM: usize = 2;

pub(super) fn estimate<'a>(panel: &Panel<'a>, tail: f64) -> Option<Estimate<'a>> {
    // A host patched in place counts among the old ones, for as long as it was unpatched.
    let mut panel = panel.clone();
    for unit in panel.units.iter_mut().filter(|unit| !is_new(unit)) {
        unit.cells.retain(|cell| !cell.patched);
    }
    let (panel, mut estimate, levels) =
        side_by_side(&panel, tail).or_else(|| one_after_the_other(&panel, tail))?;

    let group = |new: bool| -> Vec<_> {
        let units = panel.units.iter().zip(&levels).enumerate();
        let own = units.filter(|(_, (unit, _))| is_new(unit) == new);
        own.map(|(unit, (Unit { host, .. }, &change))| HostChange {
            unit,
            host: *host,
            change,
            sd: 1.0,
            weight: 0.0,
        })
        .collect()
    };
    let (mut old, mut new) = (group(false), group(true));
    let gap = |old: &[HostChange], new: &[HostChange]| Some(centre(new)? - centre(old)?);
    let with_all = gap(&old, &new)?;
    let sd = robust_sd(deviations(&old).chain(deviations(&new)))?.max(SMALLEST_NOISE);
    for hosts in [&mut old, &mut new] {
        hosts.iter_mut().for_each(|host| host.sd = sd);
        let found = outliers(hosts);
        hosts.retain(|host| found.iter().all(|outlier| outlier.unit != host.unit));
        estimate.outliers.extend(found);
    }

    let degrees_of_freedom = (old.len() + new.len())
        .checked_sub(2)
        .filter(|left| *left >= FEWEST_DEGREES_OF_FREEDOM)? as f64;
    let squares: f64 = deviations(&old).chain(deviations(&new)).map(|gap| gap * gap).sum();
    let variance = squares / degrees_of_freedom * (1.0 / old.len() as f64 + 1.0 / new.len() as f64);
    let margin = t_quantile(tail, degrees_of_freedom) * variance.sqrt();
    let change = estimate.change + gap(&old, &new)? - with_all;
    estimate.low = change - margin.hypot(estimate.change - estimate.low);
    estimate.high = change + margin.hypot(estimate.high - estimate.change);
    let base = centre(&old)?;
    for host in new.iter_mut().chain(&mut estimate.outliers) {
        host.change -= base;
    }
    let controls = old.iter().filter_map(|host| host.host).collect();
    let design = Design::Replaced;
    Some(Estimate { design, change, hosts: new, controls, ..estimate }.widened(&panel, tail))
}

/// The panel that was used, the difference with its noise alone, and each unit's level.
type GroupDifference<'a> = (Panel<'a>, Estimate<'a>, Vec<f64>);

/// Where old and new hosts overlapped, the common movement links them all.
fn side_by_side<'a>(panel: &Panel<'a>, tail: f64) -> Option<GroupDifference<'a>> {
    let common = CommonMovement::fit(panel);
    let own = common.own_noise(panel)?;
    let beside = |block: usize| common.mass[block] > 0.0;
    let residuals = panel.units.iter().map(|unit| {
        let cells = unit.side(true).filter(|cell| beside(cell.block));
        cells.map(|cell| (cell, cell.value - common.effects.columns[cell.block]))
    });
    let controls = residuals.clone().flatten().map(|(cell, _)| common.mass[cell.block].recip());
    let of_controls = mean(controls)?;
    let warm_up =
        WarmUpCurve::new(panel.grid, residuals, |_| 1.0, &own.noise, |n| 1.0 / n + of_controls)
            .warm_up();

    let mut panel = panel.filtered(|_, cell| warm_up.is_over(cell));
    panel.units.retain(|unit| unit.cells.len() >= FEWEST_BLOCKS);
    let table: Vec<Vec<_>> = (panel.units.iter())
        .map(|unit| unit.cells.iter().map(|cell| (cell.block, cell.value)).collect())
        .collect();
    let (layout, effects) = TwoWayLayout::fit(&table, panel.grid.blocks());
    let patched = || panel.units.iter().flat_map(|unit| unit.side(true)).map(|cell| cell.block);
    let blocks = (patched().min()?, patched().max()?);
    let overlap = (blocks.0..=blocks.1).filter(|block| beside(*block)).count();
    if overlap < FEWEST_BLOCKS || !(0..table.len()).all(|unit| layout.predicts(unit, blocks.0)) {
        return None;
    }

    let new = panel.units.iter().filter(|unit| is_new(unit)).count() as f64;
    let old = panel.units.len() as f64 - new;
    let share = |unit: &Unit| if is_new(unit) { 1.0 / new } else { -1.0 / old };
    let shares: Vec<_> = panel.units.iter().map(share).collect();
    let implied = layout.solve(&shares, vec![0.0; panel.grid.blocks()]);
    let (mut change, mut load_shift, mut link) = (0.0, [0.0; 2], VarianceTerms::default());
    for (at, unit) in panel.units.iter().enumerate() {
        for cell in &unit.cells {
            let weight = implied.at(at, cell.block);
            change += weight * cell.value;
            load_shift = [0, 1].map(|part| load_shift[part] + weight * cell.load[part]);
        }
        // The noise in a unit's plain mean already shows in the scatter between machines. Only the
        // rest, which comes from linking units through the block effects, is added here.
        let plain = shares[at] / unit.cells.len() as f64;
        let weights =
            unit.cells.iter().map(|cell| (cell.block, implied.at(at, cell.block) - plain));
        link = link.plus(&VarianceTerms::of(weights), 1.0);
    }
    let margin = own.noise.margin(&link, tail);
    let (low, high) = (change - margin, change + margin);
    let estimate =
        Estimate { change, low, high, blocks, warm_up, load_shift, ..Estimate::default() };
    Some((panel, estimate, effects.rows))
}

/// With no overlap, the cohort's mean before and after is all that there is.
fn one_after_the_other<'a>(panel: &Panel<'a>, tail: f64) -> Option<GroupDifference<'a>> {
    let warm_up = before_after::warm_up(panel)?;
    let mut panel = panel.filtered(|_, cell| warm_up.is_over(cell));
    panel.units.retain(|unit| unit.cells.len() >= FEWEST_BLOCKS);
    // While only a few hosts are new, the mean of all says nothing about them.
    let last = |new: bool| {
        let units = panel.units.iter().filter(|unit| is_new(unit) == new);
        units.filter_map(|unit| unit.cells.last()).map(|cell| cell.block).max()
    };
    if last(true)? < last(false)? + FEWEST_BLOCKS {
        return None;
    }
    let estimate = Estimate { warm_up, ..before_after::of_cohort_mean(&panel, tail)? };
    let level = |unit: &Unit| mean(unit.cells.iter().map(|cell| cell.value));
    let levels = panel.units.iter().map(level).collect::<Option<_>>()?;
    Some((panel, estimate, levels))
}

fn is_new(unit: &Unit) -> bool {
    unit.cells.iter().all(|cell| cell.patched)
}

fn centre(hosts: &[HostChange]) -> Option<f64> {
    mean(hosts.iter().map(|host| host.change))
}

fn deviations(hosts: &[HostChange]) -> impl Iterator<Item = f64> {
    let centre = centre(hosts).unwrap_or(0.0);
    hosts.iter().map(move |host| host.change - centre)
}
