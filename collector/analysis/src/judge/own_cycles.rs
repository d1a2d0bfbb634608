//! Each host's own daily cycle, such as its backup or its users' time zone, beyond the cohort's.

use super::common::CommonMovement;
use super::panel::Panel;
use crate::stats::mean;
use crate::time::DAY;

/// A cycle needs this many blocks a day.
const FEWEST_BLOCKS_A_DAY: i64 = 4;

/// A cycle is taken out only where the other days predict a day this many standard errors well.
const CLEAR_SDS: f64 = 3.0;

/// Subtracts from every cell what its host showed at that time of day on other, unpatched days.
pub(super) fn remove(panel: &mut Panel, common: &CommonMovement) {
    let grid = panel.grid;
    if grid.block * FEWEST_BLOCKS_A_DAY > DAY {
        return;
    }
    let day = DAY as f64 / grid.block as f64;
    let blocks = grid.blocks();
    let same_hour = |block: usize| {
        let days = -((block as f64 / day) as i64 + 1)..=((blocks - block) as f64 / day) as i64 + 1;
        let other =
            |days: i64| usize::try_from((block as f64 + days as f64 * day).round() as i64).ok();
        Vec::from_iter(
            days.filter(|days| *days != 0).filter_map(other).filter(|other| *other < blocks),
        )
    };
    let same_hours = Vec::from_iter((0..blocks).map(same_hour));
    for (unit, series) in common.own_series(panel).iter().enumerate() {
        let swings = swings(series, day, blocks);
        let usual = |others: &Vec<usize>| {
            mean(others.iter().filter_map(|other| swings[*other])).unwrap_or(0.0)
        };
        let usual: Vec<_> = same_hours.iter().map(usual).collect();
        // The other days hold noise too, so only as much of them is taken as predicts this one.
        let (mut cross, mut predicted, mut seen) = (0.0, 0.0, 0.0);
        for (swing, usual) in swings.iter().zip(&usual).filter_map(|(a, b)| Some(((*a)?, b))) {
            cross += swing * usual;
            predicted += usual * usual;
            seen += swing * swing;
        }
        if cross <= CLEAR_SDS * (predicted * seen / series.len() as f64).sqrt() || series.is_empty()
        {
            continue;
        }
        let share = (cross / predicted).min(1.0);
        for cell in &mut panel.units[unit].cells {
            cell.value -= share * usual[cell.block];
        }
    }
}

/// For each block, how far the series is from its mean over the day around it.
fn swings(series: &[(usize, f64)], day: f64, blocks: usize) -> Vec<Option<f64>> {
    let mut swings = vec![None; blocks];
    let (Some(first), Some(last)) = (series.first(), series.last()) else { return swings };
    let mut totals = vec![0.0];
    series.iter().for_each(|(_, value)| totals.push(totals[totals.len() - 1] + value));
    for &(block, value) in series {
        let start = (block as f64 - day / 2.0).min(last.0 as f64 + 1.0 - day).max(first.0 as f64);
        let [from, to] =
            [start, start + day].map(|edge| series.partition_point(|cell| (cell.0 as f64) < edge));
        swings[block] = Some(value - (totals[to] - totals[from]) / (to - from) as f64);
    }
    swings
}
