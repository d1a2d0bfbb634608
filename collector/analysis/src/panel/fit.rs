//! Subtracts from each cell its expected value without the patch, and fits the noise model to the residuals.

use std::collections::BTreeMap;

use super::cycle::{Clock, Cycle};
use super::row::{Cell, FEWEST_BLOCKS, Row, median_and_sd, median_or_zero};
use super::{Panel, common};
use crate::noise::{Noise, Terms, Tests};
use crate::stats::{SPIKE_SDS, mean};

/// With fewer unpatched blocks than this, as in a week of nightly runs, the estimate of the noise is poor. The scatter
/// of the patched blocks around their own level is then used as well.
const SHORT_HISTORY: usize = 24;

impl Panel<'_> {
    /// `before` is the number of blocks before the rollout.
    pub(super) fn fit(&mut self, before: usize) {
        let clock = Clock::of(self.grid);
        let mut common = vec![0.0; self.grid.starts.len()];
        let plain = Vec::from_iter(self.cells_with_no_load().map(|cell| cell.value));

        // The weights need each host's noise, which shows only once the common movement is out.
        // So both start rough, and are refined.
        self.measure_scatter();
        common::take_out(&mut self.rows, &mut common);
        for row in &mut self.rows {
            let Some(cycle) = clock.take_cycle(&mut row.unpatched) else { continue };
            for cell in row.patched.iter_mut().chain(&mut row.doubtful) {
                cell.value -= clock.at(&cycle, cell.column);
            }
        }
        self.measure_scatter();
        self.control_weights = common::take_out(&mut self.rows, &mut common);
        self.calibrate_hosts(before);
        self.calibrate_common(&clock, &common, before);

        // When planning, there are no patched blocks yet. Assume a seventh of the history: a day for a week.
        let longest = self.rows.iter().map(|row| row.patched.len()).max().filter(|n| *n > 0);
        let horizon = longest.unwrap_or(before / 7).max(FEWEST_BLOCKS) as f64;
        self.memory = self.best_baseline_length(horizon, before);
        common::weigh(&mut self.rows, |row| row.tests.factor(&self.typical, horizon));
        self.level_on_recent(before);
        self.control_weights = common::take_out(&mut self.rows, &mut common);
        let cycle = self.calibrate_common(&clock, &common, before);
        self.predict_common(&clock, cycle);

        // Where load is not known, a host is taken to be busiest when its value is expected to be highest.
        let sign = self.sign as f32;
        for (cell, plain) in self.cells_with_no_load().zip(plain) {
            cell.demand = (sign * (plain - cell.value)).exp();
        }
    }

    fn cells_with_no_load(&mut self) -> impl Iterator<Item = &mut Cell> {
        self.rows.iter_mut().filter(|row| row.load.is_none()).flat_map(Row::cells_mut)
    }

    fn measure_scatter(&mut self) {
        for row in &mut self.rows {
            let cells = if row.loan.is_some() { &row.patched } else { &row.unpatched };
            row.scatter = median_and_sd(cells.iter().map(|cell| cell.value)).1;
        }
        let variance = |row: &Row| {
            Some(f64::from(row.scatter).powi(2)).filter(|_| row.unpatched.len() >= FEWEST_BLOCKS)
        };
        common::weigh(&mut self.rows, variance);
    }

    /// Runs each host's A/A tests, in the blocks in which it was unpatched beside others.
    fn calibrate_hosts(&mut self, before: usize) {
        for row in &mut self.rows {
            // A host is part of the mean that was subtracted from it, which shrinks its residuals. Undo
            // that, as for a leverage correction.
            let unhidden = |cell: &Cell| {
                let others = 1.0 - row.weight as f32 / self.control_weights[cell.column as usize];
                (others > f32::EPSILON.sqrt()).then(|| f64::from(cell.value / others.sqrt()))
            };
            let values = Vec::from_iter(row.unpatched.iter().filter_map(unhidden));
            if values.len() >= FEWEST_BLOCKS {
                row.scatter = median_and_sd(values.iter().map(|value| *value as f32)).1;
            }
            row.tests = Tests::on(&values);
        }
        self.typical = Tests::typical(&Vec::from_iter(self.rows.iter().map(|row| &row.tests)));
        self.noise = Noise::fit(&self.typical, before, 1.0);
    }

    /// Runs the A/A tests on the common movement, and keeps it without its cycle.
    fn calibrate_common(&mut self, clock: &Clock, common: &[f32], before: usize) -> Option<Cycle> {
        let seen = (0..common.len()).filter(|at| self.control_weights[*at] > 0.0);
        let cell = |at: usize| Cell { column: at as u32, value: common[at], ..Cell::default() };
        self.common = seen.map(cell).collect();
        let cycle = clock.take_cycle(&mut self.common);
        let mut tests = Tests::on(&Vec::from_iter(self.common.iter().map(|one| one.value.into())));
        if self.common.len() < SHORT_HISTORY {
            let mut columns = BTreeMap::<_, Vec<f64>>::new();
            for cell in self.patched_cells().filter(|cell| !self.has_control(cell)) {
                columns.entry(cell.column).or_default().push(cell.value.into());
            }
            tests.add(&Tests::on(&Vec::from_iter(columns.into_values().filter_map(mean))), 1.0);
        }
        let is_enough = self.common.len() > FEWEST_BLOCKS + 1;
        // One host may suddenly drift far, but the mean of all seldom does after a long stable history. So lower the
        // prior weight of large drifts as the history grows.
        let large_drift_prior = (SHORT_HISTORY as f64 / (3 * before.max(1)) as f64).min(1.0);
        self.common_noise = Noise::fit(&tests, before, large_drift_prior).filter(|_| is_enough);
        cycle
    }

    /// The length of baseline that gives the narrowest interval over `horizon` patched blocks.
    fn best_baseline_length(&self, horizon: f64, before: usize) -> usize {
        let latest = Vec::from_iter(self.rows.iter().filter_map(|row| row.patched.last()));
        let controlled = self.patched_cells().filter(|cell| self.has_control(cell)).count();
        let has_controls = latest.is_empty()
            || latest.iter().any(|cell| self.has_control(cell))
            || controlled > 2 * FEWEST_BLOCKS * latest.len();
        // Without controls, nothing would reveal that a short baseline was untypical, so require a minimum length.
        let (noise, shortest) = match has_controls {
            true => (&self.noise, 0),
            false => (&self.common_noise, horizon as usize / 2),
        };
        let Some(noise) = noise else { return before.max(1) };
        let variance = |memory: &usize| noise.variance(&Terms::of(horizon, *memory as f64, 0.0));
        let halves = std::iter::successors(Some(before), |length| Some(length / 2));
        let lengths = halves.take_while(|length| *length >= shortest.max(2 * FEWEST_BLOCKS));
        lengths.min_by(|a, b| variance(a).total_cmp(&variance(b))).unwrap_or(before.max(1))
    }

    /// Centres each row on its level just before the rollout, so that the common movement does not jump when a host
    /// that has drifted stops being a control.
    fn level_on_recent(&mut self, before: usize) {
        let mut shifts = BTreeMap::new();
        for row in self.rows.iter_mut().filter(|row| row.loan.is_none()) {
            let end = row.unpatched.partition_point(|cell| (cell.column as usize) < before);
            let recent = row.unpatched[end.saturating_sub(self.memory)..].iter().take(self.memory);
            let shift = median_or_zero(&Vec::from_iter(recent.map(|cell| cell.value)));
            row.cells_mut().for_each(|cell| cell.value -= shift);
            if row.before > 0 {
                shifts.insert(row.host, shift);
            }
        }
        let usual = mean(shifts.values().map(|shift| f64::from(*shift))).unwrap_or(0.0) as f32;
        for row in &mut self.rows {
            let Some(loan) = row.loan else { continue };
            let shift = loan.lender.and_then(|lender| shifts.get(&Some(lender))).unwrap_or(&usual);
            row.cells_mut().for_each(|cell| cell.value -= shift);
        }
    }

    /// In blocks with no control, takes out the controls' last level and their daily cycle.
    fn predict_common(&mut self, clock: &Clock, cycle: Option<Cycle>) {
        let (mut expected, mut level) = (vec![0.0; self.control_weights.len()], 0.0);
        for column in (0..expected.len()).filter(|column| self.control_weights[*column] == 0.0) {
            if column > 0 && self.control_weights[column - 1] > 0.0 {
                level = self.centre_of(self.common_before(column as u32)).1;
            }
            let swing = cycle.as_ref().map_or(0.0, |cycle| clock.at(cycle, column as u32));
            expected[column] = level + swing;
        }
        for cell in self.rows.iter_mut().flat_map(Row::cells_mut) {
            cell.value -= expected[cell.column as usize];
        }
    }

    /// The slope of the common movement per block, shrunk to the share that the A/A tests attribute to a linear trend.
    pub(crate) fn common_slope(&self) -> Option<f32> {
        let half = self.common.len() / 2;
        let (early, late) =
            (self.centre_of(&self.common[..half]), self.centre_of(&self.common[half..]));
        let terms = Terms::of(half as f64, half as f64, f64::from(late.0 - early.0));
        let share = self.common_noise.as_ref()?.share_of_trend(&terms) as f32;
        Some(share * (late.1 - early.1) / (late.0 - early.0))
    }

    /// The mean position of some cells, and their mean value with spikes trimmed.
    fn centre_of(&self, cells: &[Cell]) -> (f32, f32) {
        let (middle, scatter) = median_and_sd(cells.iter().map(|cell| cell.value));
        let [low, high] = [middle - SPIKE_SDS * scatter, middle + SPIKE_SDS * scatter];
        let position = mean(cells.iter().map(|cell| self.positions[cell.column as usize].into()));
        let value = mean(cells.iter().map(|cell| cell.value.clamp(low, high).into()));
        (position.unwrap_or(0.0) as f32, value.unwrap_or(0.0) as f32)
    }
}
