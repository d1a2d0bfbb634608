//! The comparison behind every verdict and check, a difference in differences: how far the patched hosts moved in some
//! slice of a panel, minus how far the controls moved in the same blocks.

mod estimate;
mod hosts;
mod level;
mod stalls;
#[cfg(test)]
mod tests;

use std::cell::OnceCell;

pub(crate) use self::estimate::Estimate;
use self::estimate::sum_of_variances;
pub(crate) use self::hosts::Change;
use self::hosts::{counted, disagreement, mean_of, shares};
pub(crate) use self::level::Level;
use self::stalls::{SpikeRate, UsualSpikes};
use crate::noise::Terms;
use crate::panel::{Cell, FEWEST_BLOCKS, LARGEST_WEIGHT, Panel, Row, median_and_sd};
use crate::stats::{SMALLEST_NOISE, mean};
use crate::time::HOUR;

/// A host's busiest blocks are the top one in this many: a tenth, or two to three hours a day.
const BUSIEST_PART: usize = 10;
/// The worst part of the day is this many hours long, as a nightly job may be.
pub(crate) const DAILY_HOURS: i64 = 3;
/// The A/A tests at earlier dates weigh as much as this many controls, when the controls' own
/// changes are used to correct the width of the interval.
const WEIGHT_OF_EARLIER_DATES: f64 = 6.0;
/// Real noise has heavier tails than a normal distribution. So an interval's degrees of freedom are capped: at the
/// first number with controls, and at the second without.
const MOST_DEGREES_OF_FREEDOM: [f64; 2] = [30.0, 8.0];
/// A reboot alone changes a host's speed at random, because its memory layout changes. This is the standard deviation.
const REBOOT_SD: f64 = 0.008;

/// Which of the patched cells are compared.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Slice {
    All,
    /// Each host's busiest blocks, against the blocks of its past that were as busy.
    Busiest,
    /// The blocks from this hour of each day, against the same hours of each host's past.
    Daily(i64),
    /// The blocks from the first column up to, but not including, the second.
    Columns(u32, u32),
    /// The hosts that were patched between these two times, both included.
    Wave(i64, i64),
}

/// A panel that is ready for comparing.
pub(crate) struct Comparer<'p, 'a> {
    pub(crate) panel: &'p Panel<'a>,
    /// Whether to compare each row's `doubtful` cells instead of its `patched` ones.
    doubtful: bool,
    /// How high a slow warm-up may have begun: the expected height, and its variance.
    warm_up: (f64, f64),
    /// The scatter of the common movement, which is in every cell that has no control.
    common_scatter: f32,
    /// Each row's baseline, once it has been asked for.
    baselines: Vec<OnceCell<Option<Level>>>,
    /// The spikes of the unpatched history: first without those of the common movement, then with them.
    usual_spikes: [OnceCell<UsualSpikes>; 2],
}

/// What each host did in one slice.
pub(crate) struct Comparison<'c> {
    comparer: &'c Comparer<'c, 'c>,
    pub(crate) patched: Vec<Change>,
    pub(crate) controls: Vec<Change>,
    /// The first and last column that were compared.
    pub(crate) columns: (u32, u32),
    /// The share of the patched cells that have no control in the same block.
    pub(crate) uncontrolled: f64,
    /// The variance that the common movement adds in those cells, with its degrees of freedom.
    common: (f64, f64),
    /// How far the trend from before the rollout would have moved those cells.
    trend: f64,
    /// A correction to the variance: how much noisier the controls were during the rollout than the A/A tests predict.
    scale: f64,
    all_controls: Controls,
    controls_spikes: OnceCell<SpikeRate>,
}

/// The mean of some controls.
#[derive(Clone, Default)]
struct Controls {
    value: f64,
    terms: Terms,
    load_shift: f64,
}

/// The change of some patched hosts together.
pub(crate) struct Effect {
    pub(crate) estimate: Estimate,
    /// Each host's share of it, in the order in which they were given. An outlier has none.
    pub(crate) shares: Vec<f64>,
    pub(crate) load_shift: f64,
}

impl<'p, 'a> Comparer<'p, 'a> {
    pub(crate) fn new(panel: &'p Panel<'a>, doubtful: bool, warm_up: (f64, f64)) -> Self {
        Self {
            panel,
            doubtful,
            warm_up,
            common_scatter: median_and_sd(panel.common.iter().map(|cell| cell.value)).1,
            baselines: vec![OnceCell::new(); panel.rows.len()],
            usual_spikes: Default::default(),
        }
    }

    pub(crate) fn cells(&self, row: &'p Row) -> &'p [Cell] {
        if self.doubtful { &row.doubtful } else { &row.patched }
    }

    /// `None` if the slice has no host with enough cells, or its noise is not known.
    pub(crate) fn compare(&self, slice: Slice) -> Option<Comparison<'_>> {
        let panel = self.panel;
        // How much each block counts in the patched hosts' mean.
        let mut by_column = vec![0.0; panel.control_weights.len()];
        let mut patched = Vec::new();
        for at in 0..panel.rows.len() {
            patched.extend(self.patched_change(at, slice, &mut by_column));
        }
        let total: f32 = by_column.iter().sum();
        let first = by_column.iter().position(|weight| *weight > 0.0)? as u32;
        let last = by_column.iter().rposition(|weight| *weight > 0.0)? as u32;

        // The controls' baselines end when the first of these hosts was patched, so that both cover the same periods.
        let arrival = patched.iter().filter_map(|host| panel.rows[host.row].arrival).min()?;
        let split = panel.grid.starts.partition_point(|start| *start < arrival) as u32;
        let control = |at: usize| self.control_change(at, split, &by_column);
        let controls = Vec::from_iter((0..panel.rows.len()).filter_map(control));
        for (column, weight) in by_column.iter_mut().enumerate() {
            if panel.control_weights[column] > 0.0 && !controls.is_empty() {
                *weight = 0.0;
            }
        }
        let uncontrolled = f64::from(by_column.iter().sum::<f32>() / total);
        let (common, trend) = match uncontrolled > 0.0 {
            true => self.common_uncertainty(&by_column, uncontrolled)?,
            false => ((0.0, 1.0), 0.0),
        };
        if panel.noise.is_none() && uncontrolled < 1.0 {
            return None;
        }

        let all_controls = Controls::of(&Vec::from_iter(&controls), 1.0 - uncontrolled);
        Some(Comparison {
            comparer: self,
            scale: variance_correction(&controls, all_controls.value),
            patched,
            controls,
            columns: (first, last),
            uncontrolled,
            common,
            trend,
            all_controls,
            controls_spikes: OnceCell::new(),
        })
    }

    fn patched_change(&self, at: usize, slice: Slice, by_column: &mut [f32]) -> Option<Change> {
        let (panel, row) = (self.panel, &self.panel.rows[at]);
        let mut cells = self.cells(row);
        if !row.has_baseline() || cells.len() < panel.fewest_patched() {
            return None;
        }
        let mut least_demand = 0.0;
        match slice {
            Slice::All | Slice::Daily(_) => {}
            Slice::Wave(from, to) if (from..=to).contains(&row.arrival?) => {}
            Slice::Wave(..) => return None,
            Slice::Columns(from, to) => {
                let [from, to] =
                    [from, to].map(|end| cells.partition_point(|cell| cell.column < end));
                cells = &cells[from..to];
            }
            Slice::Busiest => {
                let mut demands = Vec::from_iter(cells.iter().map(|cell| cell.demand));
                // A peak lasts for an hour or so, and a few short blocks are only a burst.
                let fewest = if panel.grid.width < HOUR { panel.fewest_patched() } else { 1 };
                let rank = cells.len() - cells.len().div_ceil(BUSIEST_PART).max(fewest);
                least_demand = *demands.select_nth_unstable_by(rank, f32::total_cmp).1;
            }
        }
        let is_chosen = |cell: &&Cell| match slice {
            Slice::Daily(hour) => (panel.hour_of(cell) - hour).rem_euclid(24) < DAILY_HOURS,
            _ => cell.demand >= least_demand,
        };
        let chosen = cells.iter().filter(is_chosen);
        let weighted = chosen.clone().map(|cell| (self.weight(row, cell), cell));
        let is_alone = |cell: &Cell| panel.control_weights[cell.column as usize] == 0.0;
        let shared = if cells.last().is_some_and(is_alone) { self.common_scatter } else { 0.0 };
        let after = Level::of(panel, weighted.clone(), row.scatter.hypot(shared))?;

        let alike = row.past().iter().filter(is_chosen).map(|cell| (self.weight(row, cell), cell));
        let is_part = matches!(slice, Slice::Busiest | Slice::Daily(_));
        let like_baseline = match is_part && alike.clone().count() >= FEWEST_BLOCKS {
            true => Level::of(panel, alike, row.scatter),
            false => None,
        };
        let baseline =
            || self.baselines[at].get_or_init(|| self.baseline(row, row.past())).as_ref();
        let mut change = self.change(at, after, like_baseline.as_ref().or_else(baseline));

        let slowest = panel.slowest_warm_up as f32;
        let cold =
            chosen.filter(|cell| cell.age < 6.0 * slowest).map(|cell| (-cell.age / slowest).exp());
        change.coldness = f64::from(cold.sum::<f32>()) / change.after.cells as f64;
        let each = change.weight as f32 / change.after.cells as f32;
        for (weight, cell) in weighted {
            by_column[cell.column as usize] += each * weight;
        }
        Some(change)
    }

    fn control_change(&self, at: usize, split: u32, by_column: &[f32]) -> Option<Change> {
        let (panel, row) = (self.panel, &self.panel.rows[at]);
        let (before, after) =
            row.unpatched.split_at(row.unpatched.partition_point(|cell| cell.column < split));
        // In a block with few controls, each one gets more weight.
        let weight = |cell: &Cell| {
            by_column[cell.column as usize] / panel.control_weights[cell.column as usize]
        };
        let weighted =
            after.iter().map(|cell| (weight(cell), cell)).filter(|(weight, _)| *weight > 0.0);
        let presence: f32 = weighted.clone().map(|(weight, _)| weight).sum();
        let after = Level::of(panel, weighted, row.scatter)?;
        let change = self.change(at, after, Some(&self.baseline(row, before)?));
        Some(Change { weight: row.weight * f64::from(presence), ..change })
    }

    fn weight(&self, row: &Row, cell: &Cell) -> f32 {
        if self.panel.treatment.by_requests && row.load.is_some() { cell.demand } else { 1.0 }
    }

    /// The level of the latest cells of a row's `past`.
    fn baseline(&self, row: &Row, past: &[Cell]) -> Option<Level> {
        let recent = &past[past.len().saturating_sub(self.panel.memory)..];
        let weighted = recent.iter().map(|cell| (self.weight(row, cell), cell));
        Level::of(self.panel, weighted, row.scatter).filter(|_| recent.len() >= FEWEST_BLOCKS)
    }

    /// One host's change from its `baseline`. A host that has none has cells that are already relative
    /// to a borrowed level.
    fn change(&self, at: usize, after: Level, baseline: Option<&Level>) -> Change {
        let (panel, row) = (self.panel, &self.panel.rows[at]);
        let borrowed = Level {
            blocks: panel.memory as f64,
            position: after.position,
            demand: 1.0,
            ..Level::default()
        };
        let before = baseline.unwrap_or(&borrowed);
        let plain = Terms::of(after.blocks, before.blocks, after.position - before.position);
        let mut terms = Terms::default();
        terms.add(&plain, row.tests.factor(&panel.typical, after.blocks).unwrap_or(1.0));
        let of_machines = row.loan.map_or(0.0, |loan| loan.variance);

        let variance = (panel.own_variance(&terms) + of_machines + reboot_variance(row))
            .max(SMALLEST_NOISE.powi(2));
        Change {
            row: at,
            value: after.value - before.value,
            terms,
            variance,
            weight: variance.max(panel.own_variance(&plain) / LARGEST_WEIGHT).recip(),
            load_shift: if row.load.is_some() { (after.demand / before.demand).ln() } else { 0.0 },
            coldness: 0.0,
            after,
        }
    }

    /// The uncertainty that the common movement adds when a `share` of the cells, in these columns, have no control.
    /// Returns the variance with its degrees of freedom, and the change that the earlier trend would explain.
    fn common_uncertainty(&self, by_column: &[f32], share: f64) -> Option<((f64, f64), f64)> {
        let (panel, noise) = (self.panel, self.panel.common_noise.as_ref()?);
        let columns = by_column.iter().enumerate().filter(|(_, weight)| **weight > 0.0);
        let cells = Vec::from_iter(
            columns.map(|(at, weight)| (*weight, Cell { column: at as u32, ..Cell::default() })),
        );
        let after = Level::of(panel, cells.iter().map(|(weight, cell)| (*weight, cell)), 1.0)?;
        let before = panel.common_before(cells.first()?.1.column);
        let position =
            mean(before.iter().map(|cell| panel.positions[cell.column as usize].into()))?;
        let terms = Terms::of(after.blocks, before.len() as f64, after.position - position);
        let (variance, freedom) = noise.as_student(&terms);
        let trend = share * f64::from(panel.common_slope()?) * (after.position - position);
        Some(((share * share * variance, freedom.min(MOST_DEGREES_OF_FREEDOM[1])), trend))
    }
}

impl Controls {
    /// The controls' mean, multiplied by `part`: the share of the patched cells that have controls.
    fn of(hosts: &[&Change], part: f64) -> Self {
        let hosts = counted(hosts, &shares(hosts));
        let mut terms = Terms::default();
        for (host, share) in &hosts {
            terms.add(&host.terms, (part * share).powi(2));
        }
        Self {
            value: part * mean_of(&hosts, |host| host.value),
            load_shift: part * mean_of(&hosts, |host| host.load_shift),
            terms,
        }
    }
}

/// The factor by which to correct the predicted variance. The controls had no patch, so their changes are one more A/A
/// test, at the very time of the rollout. The result is shrunk toward 1 if there are few controls.
fn variance_correction(controls: &[Change], centre: f64) -> f64 {
    let all = Vec::from_iter(controls);
    let usual = counted(&all, &shares(&all));
    let squares: f64 = usual
        .iter()
        .map(|(host, _)| ((host.value - centre).powi(2) / host.variance).min(16.0))
        .sum();
    let tests = usual.len().saturating_sub(1) as f64;
    (WEIGHT_OF_EARLIER_DATES + squares) / (WEIGHT_OF_EARLIER_DATES + tests)
}

/// The variance that a reboot adds. A series that names no host is already a mean of many.
fn reboot_variance(row: &Row) -> f64 {
    if row.host.is_some() { REBOOT_SD.powi(2) } else { 0.0 }
}

impl Comparison<'_> {
    pub(crate) fn comparer(&self) -> &Comparer<'_, '_> {
        self.comparer
    }

    /// How far the controls moved.
    pub(crate) fn controls_change(&self) -> f64 {
        self.all_controls.value
    }

    /// The effect on all patched hosts in the slice.
    pub(crate) fn effect(&self) -> Effect {
        self.effect_of(&Vec::from_iter(&self.patched), &[])
    }

    /// The effect on some `hosts`, measured against `controls`, or against all controls if that list is empty.
    pub(crate) fn effect_of(&self, hosts: &[&Change], controls: &[&Change]) -> Effect {
        let (panel, shares) = (self.comparer.panel, shares(hosts));
        let hosts = counted(hosts, &shares);
        let controls = match controls {
            [] => self.all_controls.clone(),
            some => Controls::of(some, 1.0 - self.uncontrolled),
        };
        let (variance, degrees_of_freedom) = self.variance(&hosts, controls.terms);
        let mut estimate = Estimate {
            level: mean_of(&hosts, |host| host.value) - controls.value,
            variance,
            degrees_of_freedom,
            error: panel.error,
            trend: self.trend,
            ..Estimate::default()
        };

        let (coldness, (height, doubt)) =
            (mean_of(&hosts, |host| host.coldness), self.comparer.warm_up);
        estimate.fading = coldness * height;
        estimate.one_sided[0] = coldness * coldness * doubt;

        let load_shift = mean_of(&hosts, |host| host.load_shift) - controls.load_shift;
        if let Some(curve) = panel.load {
            for (sum, sd) in estimate.one_sided.iter_mut().zip(curve.doubt(load_shift)) {
                *sum += sd * sd;
            }
        }

        let members =
            Vec::from_iter(hosts.iter().map(|(host, share)| (host.row, *share, &host.after)));
        // Spikes that add less than the noise change nothing, and need no closer look.
        if stalls::excess(&members).abs() > variance.sqrt() {
            let levels = self.controls.iter().map(|host| &host.after);
            let beside = self.controls_spikes.get_or_init(|| SpikeRate::of(levels));
            estimate.stalls = stalls::find(panel, &members, self.usual_spikes(), beside);
        }
        // A warm-up can explain a level, but not stalls that keep coming.
        if estimate.stalls.is_some_and(|stalls| stalls.recur) {
            estimate.fading = estimate.fading.min(estimate.level.max(0.0));
            estimate.one_sided[0] = estimate.one_sided[0].min(estimate.level.powi(2));
        }
        Effect { estimate, shares, load_shift }
    }

    /// The expected number of bad periods like this host's among all patched hosts in the slice, estimated from the
    /// unpatched history. Any period that is at least half as bad counts.
    pub(crate) fn expected_episodes(&self, host: &Change) -> f64 {
        let cells = self.patched.iter().map(|one| one.after.cells).sum();
        self.usual_spikes().expected(self.half_episode_size(host), cells)
    }

    /// Whether most of these hosts had a bad period before the patch that was at least a quarter as bad as this one.
    pub(crate) fn had_similar_episode(&self, hosts: &[&Change]) -> bool {
        let had_one = |host: &&&Change| {
            self.usual_spikes().worst_episodes[host.row] > self.half_episode_size(host).abs() / 2.0
        };
        2 * hosts.iter().filter(had_one).count() > hosts.len()
    }

    fn half_episode_size(&self, host: &Change) -> f64 {
        (self.comparer.panel.sign * host.value).exp_m1() * host.after.cells as f64 / 2.0
    }

    fn usual_spikes(&self) -> &UsualSpikes {
        let (comparer, with_common) = (self.comparer, self.uncontrolled > 0.5);
        comparer.usual_spikes[usize::from(with_common)]
            .get_or_init(|| UsualSpikes::of(comparer.panel, with_common))
    }

    /// The variance of the hosts' mean minus the controls' mean, and its degrees of freedom. `terms` are the controls'.
    fn variance(&self, hosts: &[(&Change, f64)], mut terms: Terms) -> (f64, f64) {
        let panel = self.comparer.panel;
        let mass = f64::from(panel.common.last().map_or(1.0, |cell| {
            panel.control_weights[panel.common[0].column as usize]
                .max(panel.control_weights[cell.column as usize])
        }));
        // With enough hosts, their scatter shows how much machines differ, so the assumed variance is not needed.
        let is_assumed = |host: &Change| {
            hosts.len() > FEWEST_BLOCKS
                && panel.rows[host.row].loan.is_some_and(|loan| loan.lender.is_some())
        };
        let mut of_machines = (0.0, f64::MAX);
        for (host, share) in hosts {
            let row = &panel.rows[host.row];
            // Without controls, a host's own noise is partly in `self.common` already. Do not count that part twice.
            let in_common =
                if row.loan.is_some() { 0.0 } else { self.uncontrolled * row.weight / mass };
            terms.add(&host.terms, (share - in_common).powi(2));
            if let Some(loan) = row.loan.filter(|_| !is_assumed(host)) {
                of_machines.0 += share * share * loan.variance;
                of_machines.1 = loan.degrees_of_freedom.min(of_machines.1);
            }
        }
        let (own, freedom) =
            panel.noise.as_ref().map_or((0.0, 1.0), |noise| noise.as_student(&terms));
        // Noise in one block can hit all hosts together, so the number of blocks also caps the degrees of freedom.
        let blocks = f64::from(self.columns.1 + 1 - self.columns.0);
        let own = (self.scale * own, freedom.min(MOST_DEGREES_OF_FREEDOM[0]).min(2.0 * blocks));

        let noise_of = |host: &Change| match is_assumed(host) {
            true => (self.scale * panel.own_variance(&host.terms)).max(SMALLEST_NOISE.powi(2)),
            false => self.scale * host.variance,
        };
        let squares: f64 = hosts.iter().map(|(_, share)| share * share).sum();
        let between = (disagreement(hosts, noise_of) * squares, hosts.len() as f64 + 1.0);
        let luck = reboot_variance(&panel.rows[hosts[0].0.row]) * squares;
        let least = (SMALLEST_NOISE.powi(2) + luck, MOST_DEGREES_OF_FREEDOM[0]);
        sum_of_variances(&[own, self.common, of_machines, between, least])
    }
}
