//! Hosts patched in place, against hosts that ran unpatched in the same hours.
//!
//! The estimate is a weighted sum of cells, so its noise follows from the weight that each host's
//! cells get: directly if they are patched, and through the fitted prediction if they are not.

use super::common::{Common, OwnNoise};
use super::estimate::{Design, Estimate, FEWEST_BLOCKS};
use super::hosts::{HostChange, apart};
use super::noise::Exposure;
use super::panel::{Cell, Panel};
use super::warm_up::{Curve, WarmUp};
use crate::stats::{mean, weighted_mean};

/// For each unit, pairs of block and weight in time order.
type Weights = Vec<Vec<(usize, f64)>>;

/// How many standard deviations show that the patched hosts were moving before their patch.
const HEAD_START: f64 = 2.5;

pub(super) fn estimate<'a>(panel: &Panel<'a>, tail: f64) -> Option<Estimate<'a>> {
    let mut fit = Fit::new(panel.filtered(|_, _| true))?;
    let warm_up = fit.curve().warm_up();
    fit = fit.keeping(|_, cell| warm_up.is_over(cell))?;

    let mut left_out = Vec::new();
    let mut comparison = fit.compare()?;
    // Controls come first, since an odd one distorts every patched host's change.
    for of_controls in [true, false] {
        let odd = apart(if of_controls { &comparison.placebos } else { &comparison.hosts });
        if !odd.is_empty() {
            fit = fit.keeping(|host, _| odd.iter().all(|odd| odd.host != host))?;
            comparison = fit.compare()?;
            left_out.extend(odd);
        }
    }
    let warm_up = match left_out.is_empty() {
        true => warm_up,
        false => {
            let without =
                panel.filtered(|unit, _| left_out.iter().all(|odd| odd.host != unit.host));
            let cut = warm_up.cut;
            WarmUp { cut, ..Fit::new(without)?.curve().warm_up() }
        }
    };

    let Comparison { weights, hosts, placebos, share_of_controls } = comparison;
    // Controls had no patch, so if their changes scatter more than the model says, it is too calm.
    let scatter: f64 = placebos.iter().map(|placebo| (placebo.change / placebo.sd).powi(2)).sum();
    let inflation = ((scatter + 4.0) / (placebos.len() as f64 + 4.0)).max(1.0);
    let exposure = Exposure::default().plus(&fit.exposure(&weights), inflation);
    let margin = fit.own.noise.margin(&exposure, tail);
    let change = fit.sum(&weights, |cell| cell.value);
    let patched_blocks = || {
        let cells = hosts.iter().flat_map(|host| fit.compared(host.unit));
        cells.map(|cell| cell.block)
    };
    let mut in_use = vec![false; panel.frame.blocks()];
    patched_blocks().for_each(|block| in_use[block] = true);
    let controls = fit.panel.units.iter().filter(|unit| unit.side(false).any(|c| in_use[c.block]));
    let head_start = fit.head_start(&hosts, share_of_controls);
    let mut estimate = Estimate {
        design: Design::Controlled,
        change,
        low: change - margin,
        high: change + margin,
        apart: left_out,
        controls: controls.filter_map(|unit| unit.host).collect(),
        blocks: (patched_blocks().min()?, patched_blocks().max()?),
        warm_up,
        load_shift: [0, 1].map(|at| fit.sum(&weights, |cell| cell.load[at])),
        head_start,
        hosts,
    }
    .widened(panel, tail);
    if let Some(lead) = head_start {
        // The lead may have lasted, or it may have ended at the patch, having raised the baseline.
        estimate.allow_for(-lead);
        estimate.allow_for(lead / 2.0);
    }
    Some(estimate)
}

struct Fit<'a> {
    panel: Panel<'a>,
    common: Common,
    own: OwnNoise,
}

struct Comparison<'a> {
    /// The weight of every cell in the cohort's change.
    weights: Weights,
    hosts: Vec<HostChange<'a>>,
    /// The "change" of each host that served only as a control.
    placebos: Vec<HostChange<'a>>,
    /// The mean share of hosts that were unpatched in the hours compared.
    share_of_controls: f64,
}

impl<'a> Fit<'a> {
    fn new(panel: Panel<'a>) -> Option<Self> {
        let common = Common::fit(&panel);
        let mut units = panel.units.iter().enumerate();
        units.find(|(at, unit)| unit.side(true).any(|c| common.layout.predicts(*at, c.block)))?;
        Some(Self { own: common.own_noise(&panel)?, common, panel })
    }

    /// Drops cells, and fits again if any of them was unpatched.
    fn keeping(mut self, keep: impl Fn(Option<&str>, &Cell) -> bool) -> Option<Self> {
        let units = &mut self.panel.units;
        let same_fit = units.iter().all(|unit| unit.side(false).all(|cell| keep(unit.host, cell)));
        units.iter_mut().for_each(|unit| unit.cells.retain(|cell| keep(unit.host, cell)));
        if same_fit { Some(self) } else { Self::new(self.panel) }
    }

    /// A unit's patched cells that have a control beside them.
    fn compared(&self, unit: usize) -> impl Iterator<Item = &Cell> + Clone {
        let cells = self.panel.units[unit].side(true);
        cells.filter(move |cell| self.common.layout.predicts(unit, cell.block))
    }

    fn curve(&self) -> Curve<'_> {
        let units = 0..self.panel.units.len();
        let cells = units.clone().flat_map(|unit| self.compared(unit));
        let of_controls = mean(cells.map(|cell| self.common.layout.counts[cell.block].recip()));
        let patched = units.clone().filter(|unit| self.compared(*unit).next().is_some());
        let factor = mean(patched.map(|unit| self.own.factors[unit])).unwrap_or(1.0);
        let residuals =
            |unit| self.compared(unit).map(move |cell| (cell, self.common.residual(unit, cell)));
        let variance = |hosts: f64| factor / hosts + of_controls.unwrap_or(1.0);
        Curve::new(self.panel.frame, units.map(residuals), &self.own.noise, variance)
    }

    fn compare(&self) -> Option<Comparison<'a>> {
        let units = &self.panel.units;
        let enough = |unit: &usize| {
            self.compared(*unit).count() >= self.panel.frame.fewest_patched()
                && units[*unit].side(false).count() >= FEWEST_BLOCKS
        };
        let judged: Vec<_> = (0..units.len()).filter(enough).collect();
        let mut patched = vec![0.0; self.panel.frame.blocks()];
        judged.iter().flat_map(|&unit| self.compared(unit)).for_each(|c| patched[c.block] += 1.0);
        // A block with few controls for its patched hosts says less.
        let controls = &self.common.layout.counts;
        let worth =
            |cell: &Cell| controls[cell.block] / (controls[cell.block] + patched[cell.block]);

        let mut hosts = Vec::new();
        let mut direct: Weights = vec![Vec::new(); units.len()];
        for &unit in &judged {
            let after: f64 = self.compared(unit).map(worth).sum();
            let before = units[unit].side(false).count() as f64;
            direct[unit] = self.compared(unit).map(|c| (c.block, worth(c) / after)).collect();
            let baseline = units[unit].side(false).map(|cell| (cell.block, -1.0 / before));
            let sd = self.sd(unit, &merged(baseline, &direct[unit]));
            let residuals = self.compared(unit).map(|c| (worth(c), self.common.residual(unit, c)));
            let (host, change) = (units[unit].host, weighted_mean(residuals)?);
            let weight = after * before / (after + before);
            hosts.push(HostChange { unit, host, change, sd, weight });
        }
        let total: f64 = hosts.iter().map(|host| host.weight).sum();
        for host in &mut hosts {
            host.weight /= total;
            direct[host.unit].iter_mut().for_each(|(_, weight)| *weight *= host.weight);
        }
        let share_of_controls =
            mean(judged.iter().flat_map(|&unit| self.compared(unit)).map(worth))?;
        let weights = self.with_implied(&direct);
        let placebos = (0..units.len()).filter(|unit| direct[*unit].is_empty());
        let placebos = placebos.filter_map(|unit| self.placebo(unit, &weights[unit])).collect();
        Some(Comparison { weights, hosts, placebos, share_of_controls })
    }

    /// Turns weights on residuals into weights on cells.
    fn with_implied(&self, direct: &Weights) -> Weights {
        let implied = self.common.layout.project(direct);
        let of_unit = |(unit, direct): (usize, &Vec<_>)| {
            let cells = self.panel.units[unit].side(false);
            merged(cells.map(|cell| (cell.block, -implied.at(unit, cell.block))), direct)
        };
        direct.iter().enumerate().map(of_unit).collect()
    }

    /// How a control moved against the others, between the hours in which it is baseline and those
    /// in which it is control.
    fn placebo(&self, unit: usize, weights: &[(usize, f64)]) -> Option<HostChange<'a>> {
        let size: f64 = weights.iter().map(|(_, weight)| weight.max(0.0)).sum();
        if size < 1e-6 {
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
    /// Hosts that were picked for being slow lately are.
    fn head_start(&self, hosts: &[HostChange], share_of_controls: f64) -> Option<f64> {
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
            let sd = self.own.noise.variance(&self.exposure(&weights)).sqrt();
            // The hosts are part of the common movement before their patch, which shrinks the lead.
            (lead.abs() > HEAD_START * sd + 1e-6).then_some(lead / share_of_controls.max(0.25))
        };
        [4, 12].into_iter().filter_map(lead).max_by(|a, b| a.abs().total_cmp(&b.abs()))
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

    fn exposure(&self, weights: &Weights) -> Exposure {
        let add = |total: Exposure, (weights, factor): (&Vec<_>, &f64)| {
            total.plus(&Exposure::of(weights.iter().copied()), *factor)
        };
        weights.iter().zip(&self.own.factors).fold(Exposure::default(), add)
    }

    fn sd(&self, unit: usize, weights: &[(usize, f64)]) -> f64 {
        let variance = self.own.noise.variance(&Exposure::of(weights.iter().copied()));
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
