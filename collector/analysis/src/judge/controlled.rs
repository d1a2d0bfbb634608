//! Difference in differences: hosts patched in place, against hosts that ran unpatched in the same
//! hours.
//!
//! The estimate is a weighted sum of cells, so its noise follows from the weight that each host's
//! cells get: directly if they are patched, and through the fitted prediction if they are not.

use super::baseline::Baseline;
use super::estimate::{Design, Estimate, FEWEST_BLOCKS};
use super::hosts::{HostChange, outliers, restless_excess};
use super::noise::VarianceTerms;
use super::panel::{Cell, Panel};
use super::warm_up::{WarmUp, WarmUpCurve};
use crate::stats::{mean, weighted_mean};

/// A pre-trend is looked for in the last quarter and the last twelfth of the baseline.
const PRE_TREND_PARTS: [usize; 2] = [4, 12];

/// The share of a pre-trend by which it is assumed to have raised the baseline's mean.
const PRE_TREND_IN_BASELINE: f64 = 0.5;

/// A pre-trend is divided by the share of controls, but by no less than this, which bounds how much
/// its noise is magnified.
const LEAST_SHARE_OF_CONTROLS: f64 = 0.25;

/// The hosts' past weighs as much as this many controls when it is checked against their scatter: few
/// where that widens the interval, and more where it narrows it.
const PRIOR_PLACEBOS: [f64; 2] = [4.0, 8.0];

/// In that check no control counts as further out than this many standard deviations.
const FURTHEST_PLACEBO: f64 = 4.0;

/// A weight or a change below this is what the iterative solver leaves of zero.
const ROUNDING_ERROR: f64 = 1e-6;

/// For each unit, pairs of block and weight in time order.
type Weights = Vec<Vec<(usize, f64)>>;

/// How many standard deviations show that the patched hosts were moving before their patch.
const PRE_TREND_SDS: f64 = 2.5;

pub(super) fn estimate<'a>(panel: &Panel<'a>, tail: f64) -> Option<Estimate<'a>> {
    let whole = Baseline::learn(panel.filtered(|_, _| true))?;
    // Judged before the warm-up is known, so that finding one never takes a verdict away.
    let has_enough = |unit: &usize| {
        let counted = whole
            .compared(*unit)
            .filter(|cell| cell.age.is_none_or(|age| age >= panel.grid.least_warm_up()));
        counted.count() >= panel.grid.fewest_patched()
    };
    let judged: Vec<_> = (0..whole.panel.units.len()).filter(has_enough).collect();
    let mut warm_up = whole.curve().warm_up();
    let mut fit = whole.clone().keeping(|_, cell| warm_up.is_over(cell));

    let mut left_out: Vec<HostChange> = Vec::new();
    let mut comparison = fit.compare(&judged)?;
    // Controls come first, since an outlier among them distorts every patched host's change.
    for of_controls in [true, false] {
        let found = outliers(if of_controls { &comparison.placebos } else { &comparison.hosts });
        if !found.is_empty() {
            fit = fit.keeping(|host, _| found.iter().all(|outlier| outlier.host != host));
            comparison = fit.compare(&judged)?;
            left_out.extend(found);
        }
    }
    if !left_out.is_empty() {
        let without = whole.keeping(|host, _| left_out.iter().all(|outlier| outlier.host != host));
        warm_up = WarmUp { cut: warm_up.cut, ..without.curve().warm_up() };
    }

    let Contrasts { weights, hosts, placebos, share_of_controls } = comparison;
    // Controls had no patch, so their changes are pure noise. The variance is scaled to match it.
    let score =
        |placebo: &HostChange| (placebo.change / placebo.sd).abs().min(FURTHEST_PLACEBO).powi(2);
    let scatter: f64 = placebos.iter().map(score).sum();
    let [one, other] =
        PRIOR_PLACEBOS.map(|prior| (scatter + prior) / (placebos.len() as f64 + prior));
    let scale = one.max(other);
    let variance_terms = VarianceTerms::default().plus(&fit.variance_terms(&weights), scale);
    let margin = fit.own.noise.margin(&variance_terms, tail);
    let change = fit.sum(&weights, |cell| cell.value);
    let patched_blocks = || {
        let cells = hosts.iter().flat_map(|host| fit.compared(host.unit));
        cells.map(|cell| cell.block)
    };
    let mut in_use = vec![false; panel.grid.blocks()];
    patched_blocks().for_each(|block| in_use[block] = true);
    let controls = fit.panel.units.iter().filter(|unit| unit.side(false).any(|c| in_use[c.block]));
    let pre_trend = fit.pre_trend(&hosts, share_of_controls);
    let mut estimate = Estimate {
        design: Design::Controlled,
        change,
        low: change - margin,
        high: change + margin,
        outliers: left_out,
        controls: controls.filter_map(|unit| unit.donor.or(unit.host)).collect(),
        blocks: (patched_blocks().min()?, patched_blocks().max()?),
        warm_up,
        load_shift: [0, 1].map(|at| fit.sum(&weights, |cell| cell.load[at])),
        pre_trend,
        restless: restless_excess(&hosts),
        hosts,
    }
    .widened(panel, tail);
    if let Some(lead) = pre_trend {
        // If the pre-trend lasted, the estimate includes it. If it ended at the patch, it raised
        // only the baseline, and the estimate is too low. The interval covers both.
        estimate.allow_for(-lead);
        estimate.allow_for(lead * PRE_TREND_IN_BASELINE);
    }
    if let Some(change) = estimate.restless {
        estimate.high = estimate.high.max(change);
    }
    Some(estimate)
}

/// The change of the cohort and of each host, as weighted sums of cells.
struct Contrasts<'a> {
    /// The weight of every cell in the cohort's change.
    weights: Weights,
    hosts: Vec<HostChange<'a>>,
    /// The "change" of each host that served only as a control.
    placebos: Vec<HostChange<'a>>,
    /// The mean share of hosts that were unpatched in the hours compared.
    share_of_controls: f64,
}

impl<'a> Baseline<'a> {
    fn curve(&self) -> WarmUpCurve<'_> {
        let units = 0..self.panel.units.len();
        let weight = |unit: usize| self.common.unit_weights[unit];
        // The variance of a weighted mean is this over the total weight.
        let factor = |patched: bool| {
            let own = units.clone().filter(|unit| self.compared(*unit).next().is_some() == patched);
            weighted_mean(own.map(|unit| (weight(unit), weight(unit) * self.own.factors[unit])))
        };
        let of_patched = factor(true).unwrap_or(1.0);
        let cells = units.clone().flat_map(|unit| self.compared(unit));
        let of_controls = mean(cells.map(|cell| self.common.mass[cell.block].recip()))
            .unwrap_or(1.0)
            * factor(false).unwrap_or(of_patched);
        let residuals =
            |unit| self.compared(unit).map(move |cell| (cell, self.common.residual(unit, cell)));
        let variance = |mass: f64| of_patched / mass + of_controls;
        WarmUpCurve::new(self.panel.grid, units.map(residuals), weight, &self.own.noise, variance)
    }

    fn compare(&self, judged: &[usize]) -> Option<Contrasts<'a>> {
        let units = &self.panel.units;
        let has_both_sides = |unit: &usize| {
            self.compared(*unit).next().is_some()
                && units[*unit].side(false).count() >= FEWEST_BLOCKS
        };
        let judged: Vec<_> = judged.iter().copied().filter(has_both_sides).collect();
        let mut patched = vec![0.0; self.panel.grid.blocks()];
        for &unit in &judged {
            self.compared(unit)
                .for_each(|cell| patched[cell.block] += self.common.unit_weights[unit]);
        }
        // A block with few controls for its patched hosts says less.
        let controls = &self.common.mass;
        let precision =
            |cell: &Cell| controls[cell.block] / (controls[cell.block] + patched[cell.block]);

        let mut hosts = Vec::new();
        let mut direct: Weights = vec![Vec::new(); units.len()];
        for &unit in &judged {
            let after: f64 = self.compared(unit).map(precision).sum();
            let recency = &self.common.block_weights;
            let before: f64 = units[unit].side(false).map(|cell| recency[cell.block]).sum();
            direct[unit] = self.compared(unit).map(|c| (c.block, precision(c) / after)).collect();
            let baseline =
                units[unit].side(false).map(|cell| (cell.block, -recency[cell.block] / before));
            let sd = self.sd(unit, &merged(baseline, &direct[unit]));
            let residuals =
                self.compared(unit).map(|c| (precision(c), self.common.residual(unit, c)));
            let (host, change) = (units[unit].host, weighted_mean(residuals)?);
            // Its weight for calm, and more for having longer stretches on both sides of its patch.
            let length =
                self.own.factors[unit] / (sd * sd) * after / self.compared(unit).count() as f64;
            let weight = self.common.unit_weights[unit] * length;
            hosts.push(HostChange { unit, host, change, sd, weight });
        }
        let total: f64 = hosts.iter().map(|host| host.weight).sum();
        for host in &mut hosts {
            host.weight /= total;
            direct[host.unit].iter_mut().for_each(|(_, weight)| *weight *= host.weight);
        }
        let share_of_controls =
            mean(judged.iter().flat_map(|&unit| self.compared(unit)).map(precision))?;
        let weights = self.with_implied(&direct);
        let placebos = (0..units.len()).filter(|unit| direct[*unit].is_empty());
        let placebos = placebos.filter_map(|unit| self.placebo(unit, &weights[unit])).collect();
        Some(Contrasts { weights, hosts, placebos, share_of_controls })
    }

    /// Turns weights on residuals into weights on cells.
    fn with_implied(&self, direct: &Weights) -> Weights {
        let implied = self.common.layout.project(direct);
        let of_unit = |(unit, direct): (usize, &Vec<_>)| {
            let blocks = self.panel.units[unit].side(false).map(|cell| cell.block);
            let weight =
                |block: usize| self.common.unit_weights[unit] * self.common.block_weights[block];
            merged(blocks.map(|block| (block, -implied.at(unit, block) * weight(block))), direct)
        };
        direct.iter().enumerate().map(of_unit).collect()
    }

    /// How a control moved against the others, between the hours in which it is baseline and those
    /// in which it is control.
    fn placebo(&self, unit: usize, weights: &[(usize, f64)]) -> Option<HostChange<'a>> {
        let size: f64 = weights.iter().map(|(_, weight)| weight.max(0.0)).sum();
        if size < ROUNDING_ERROR {
            return None;
        }
        let weights: Vec<_> =
            weights.iter().map(|&(block, weight)| (block, -weight / size)).collect();
        let cells = self.panel.units[unit].side(false).zip(&weights);
        let change =
            cells.map(|(cell, (_, weight))| weight * self.common.residual(unit, cell)).sum();
        let host = self.panel.units[unit].host;
        Some(HostChange { unit, host, change, sd: self.sd(unit, &weights), weight: 0.0 })
    }

    /// How far the patched hosts were from their usual place just before their patch, if clearly.
    /// This happens when the first wave is made of hosts that have been slow lately.
    fn pre_trend(&self, hosts: &[HostChange], share_of_controls: f64) -> Option<f64> {
        let lead = |part: usize| {
            let mut direct: Weights = vec![Vec::new(); self.panel.units.len()];
            for host in hosts {
                let cells = &self.panel.units[host.unit].cells;
                let before = &cells[..cells.iter().position(|cell| cell.patched)?];
                let recent = &before[before.len() - before.len().div_ceil(part)..];
                let weight = host.weight / recent.len() as f64;
                direct[host.unit] = recent.iter().map(|cell| (cell.block, weight)).collect();
            }
            let weights = self.with_implied(&direct);
            let lead = self.sum(&weights, |cell| cell.value);
            let sd = self.own.noise.variance(&self.variance_terms(&weights)).sqrt();
            // The hosts are part of the common movement before their patch, which shrinks the lead.
            (lead.abs() > PRE_TREND_SDS * sd + ROUNDING_ERROR)
                .then_some(lead / share_of_controls.max(LEAST_SHARE_OF_CONTROLS))
        };
        PRE_TREND_PARTS.into_iter().filter_map(lead).max_by(|a, b| a.abs().total_cmp(&b.abs()))
    }

    fn sum(&self, weights: &Weights, of: impl Fn(&Cell) -> f64) -> f64 {
        let mut total = 0.0;
        for (unit, weights) in self.panel.units.iter().zip(weights) {
            let mut cells = unit.cells.iter();
            for (block, weight) in weights {
                total += cells.find(|cell| cell.block == *block).map_or(0.0, |c| weight * of(c));
            }
        }
        total
    }

    fn variance_terms(&self, weights: &Weights) -> VarianceTerms {
        let add = |total: VarianceTerms, (weights, factor): (&Vec<_>, &f64)| {
            total.plus(&VarianceTerms::of(weights.iter().copied()), *factor)
        };
        weights.iter().zip(&self.own.factors).fold(VarianceTerms::default(), add)
    }

    fn sd(&self, unit: usize, weights: &[(usize, f64)]) -> f64 {
        let variance = self.own.noise.variance(&VarianceTerms::of(weights.iter().copied()));
        (variance * self.own.factors[unit]).sqrt()
    }
}

/// Both lists in time order, with the weights of a shared block added.
fn merged(one: impl Iterator<Item = (usize, f64)>, other: &[(usize, f64)]) -> Vec<(usize, f64)> {
    let mut all: Vec<_> = one.chain(other.iter().copied()).collect();
    all.sort_by_key(|(block, _)| *block);
    all.dedup_by(|later, earlier| {
        let same = later.0 == earlier.0;
        earlier.1 += if same { later.1 } else { 0.0 };
        same
    });
    all
}
