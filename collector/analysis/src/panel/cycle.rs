//! The daily cycle of a series, such as that of a host's backup or of its users' time zone.

use std::collections::{BTreeMap, BTreeSet};

use super::row::{Cell, median_and_sd, median_or_zero};
use crate::Grid;
use crate::stats::SPIKE_SDS;
use crate::time::DAY;

/// Each block's time of day, numbered from midnight.
pub(super) struct Clock {
    slots: Vec<usize>,
    /// How many times of day there are. Only part of each day may be measured.
    blocks_a_day: usize,
}

/// What a series usually shows at each time of day, beyond its level.
pub(super) struct Cycle(Vec<f32>);

impl Clock {
    pub(super) fn of(grid: &Grid) -> Self {
        let time_of_day = |start: &i64| (start + grid.width / 2).rem_euclid(DAY) / grid.width;
        let times = Vec::from_iter(BTreeSet::from_iter(grid.starts.iter().map(time_of_day)));
        let slot = |start: &i64| times.partition_point(|time| *time < time_of_day(start));
        Self { slots: grid.starts.iter().map(slot).collect(), blocks_a_day: times.len() }
    }

    /// Learns the cycle from `cells`, and subtracts it from them. Each cell is predicted from the other days only
    /// (leave-one-out), because otherwise part of its own noise would be subtracted too.
    pub(super) fn take_cycle(&self, cells: &mut [Cell]) -> Option<Cycle> {
        if self.blocks_a_day < 2 || cells.len() < 2 * self.blocks_a_day {
            return None;
        }
        let swings = self.swings(cells);
        let mut totals = vec![(0.0, 0.0); self.blocks_a_day];
        for (cell, swing) in cells.iter().zip(&swings) {
            let (sum, days) = &mut totals[self.slots[cell.column as usize]];
            *sum += swing;
            *days += 1.0;
        }
        let other_days = Vec::from_iter(cells.iter().zip(&swings).map(|(cell, swing)| {
            let (sum, days) = totals[self.slots[cell.column as usize]];
            (sum - swing) / f32::max(days - 1.0, 1.0)
        }));
        // The other days are noisy too. So shrink the cycle by the slope of a regression of each cell
        // on its prediction.
        let agreement: f32 = other_days.iter().zip(&swings).map(|(usual, own)| usual * own).sum();
        let size: f32 = other_days.iter().map(|usual| usual * usual).sum();
        if agreement <= 0.0 {
            return None;
        }
        let share = (agreement / size).min(1.0);
        for (cell, usual) in cells.iter_mut().zip(other_days) {
            cell.value -= share * usual;
        }
        Some(Cycle(totals.iter().map(|(sum, days)| share * sum / f32::max(*days, 1.0)).collect()))
    }

    /// What the cycle adds in one block.
    pub(super) fn at(&self, cycle: &Cycle, column: u32) -> f32 {
        cycle.0[self.slots[column as usize]]
    }

    /// Each cell minus the mean of the day around it, with spikes clipped.
    fn swings(&self, cells: &[Cell]) -> Vec<f32> {
        let day = self.blocks_a_day;
        let mut totals = vec![0.0];
        for cell in cells {
            totals.push(totals[totals.len() - 1] + cell.value);
        }
        let mut swings = Vec::from_iter(cells.iter().enumerate().map(|(at, cell)| {
            let from = at.saturating_sub(day / 2).min(cells.len() - day);
            cell.value - (totals[from + day] - totals[from]) / day as f32
        }));
        let reach = SPIKE_SDS * median_and_sd(swings.iter().copied()).1;
        // What comes at the same time on most days, as a backup does, is no spike however large it is.
        let mut large = BTreeMap::<usize, Vec<f32>>::new();
        let slot = |cell: &Cell| self.slots[cell.column as usize];
        for (cell, swing) in cells.iter().zip(&swings).filter(|(_, swing)| swing.abs() > reach) {
            large.entry(slot(cell)).or_default().push(*swing);
        }
        let mut usual = vec![0.0; self.blocks_a_day];
        for (at, sizes) in
            large.into_iter().filter(|(_, all)| 2 * all.len() > cells.len().div_ceil(day))
        {
            usual[at] = median_or_zero(&sizes);
        }
        for (cell, swing) in cells.iter().zip(&mut swings) {
            *swing = swing.clamp(usual[slot(cell)] - reach, usual[slot(cell)] + reach);
        }
        swings
    }
}
