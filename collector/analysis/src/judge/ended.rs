//! Notices that a cost has gone away while the patch stayed.

use super::common::CommonMovement;
use super::estimate::{Design, Estimate, FEWEST_BLOCKS};
use super::panel::Panel;
use super::{before_after, controlled};
use crate::stats::mean;

/// A cost has ended when less than this share of it is left, or less than the tolerance.
const LARGEST_REMAINDER: f64 = 0.25;

/// Even a cost that falls inside the tolerance must fall below this share of its size.
const LEAST_FALL: f64 = 0.5;

/// The stretches before and after a fall each hold at least one in this many of the patched blocks.
const SHORTEST_PART: usize = 10;

/// The controls' last level is their mean over one in this many of all blocks.
const RECENT_PART: usize = 10;

/// The time of a fall is picked from the data, so it is tested at an error rate this many times
/// smaller.
const SELECTION_PENALTY: f64 = 10.0;

/// A cost that lasted for a while.
#[derive(Clone, Copy, Debug)]
pub(super) struct EndedCost {
    pub(super) cost: f64,
    pub(super) until: i64,
}

/// If a clear cost has clearly fallen to nothing, that cost and the change as it stands now.
pub(super) fn find<'a>(
    panel: &Panel<'a>,
    overall: &Estimate,
    tolerance: f64,
    tail: f64,
) -> Option<(EndedCost, Estimate<'a>)> {
    let method = match overall.design {
        Design::Controlled => controlled::estimate,
        Design::BeforeAfter => before_after::estimate,
        Design::Replaced => return None,
    };
    let split = likeliest_fall(panel, overall, tolerance)?;
    let earlier = method(&panel.filtered(|_, cell| cell.block < split), tail)?;
    if earlier.low <= 0.0 {
        return None;
    }
    let later = method(&panel.filtered(|_, cell| !cell.patched || cell.block >= split), tail);
    let now = later.or_else(|| after_the_controls(panel, &earlier, split, tail))?;
    let fell = now.high < earlier.change && now.change < earlier.low;
    let nothing_left =
        now.change < tolerance.max(earlier.change * LARGEST_REMAINDER) && now.low < tolerance;
    let ended_cost = EndedCost { cost: earlier.change, until: panel.grid.middle_of(split) };
    (fell && nothing_left).then_some((ended_cost, now))
}

/// The block that best splits the patched hours into a costly part and then a cheap one.
fn likeliest_fall(panel: &Panel, overall: &Estimate, tolerance: f64) -> Option<usize> {
    let common = CommonMovement::fit(panel);
    let mut by_block = vec![Vec::new(); panel.grid.blocks()];
    // Once the controls have run out, the common movement is taken to stay where it was.
    let seen = (0..by_block.len()).rev().filter(|block| common.mass[*block] > 0.0);
    let recent = if overall.design == Design::Controlled {
        by_block.len() / RECENT_PART + 1
    } else {
        usize::MAX
    };
    let last_common = mean(seen.take(recent).map(|block| common.effects.columns[block]))?;
    for (at, unit) in
        panel.units.iter().enumerate().filter(|(_, unit)| unit.side(false).count() > 0)
    {
        for cell in unit.side(true).filter(|cell| overall.warm_up.is_over(cell)) {
            by_block[cell.block].push(match common.layout.predicts(at, cell.block) {
                true => common.residual(at, cell),
                false => cell.value - common.effects.rows[at] - last_common,
            });
        }
    }
    let costs =
        by_block.into_iter().enumerate().filter_map(|(block, all)| Some((block, mean(all)?)));
    let (blocks, costs): (Vec<_>, Vec<_>) = costs.unzip();
    let shortest = (costs.len() / SHORTEST_PART).max(2 * FEWEST_BLOCKS);
    let fall = |at: usize| {
        let (before, after) =
            (mean(costs[..at].iter().copied())?, mean(costs[at..].iter().copied())?);
        let strength = (before - after) * ((at * (costs.len() - at)) as f64).sqrt();
        Some((
            strength,
            at,
            before > tolerance
                && after < tolerance.max(before * LARGEST_REMAINDER)
                && after < before * LEAST_FALL,
        ))
    };
    let falls = (shortest..=costs.len().checked_sub(shortest)?).filter_map(fall);
    let (_, at, is_whole) = falls.max_by(|a, b| a.0.total_cmp(&b.0))?;
    is_whole.then(|| blocks[at])
}

/// The cost that the controls gave, plus the step that the patched hosts took at `split`.
fn after_the_controls<'a>(
    panel: &Panel<'a>,
    earlier: &Estimate<'a>,
    split: usize,
    tail: f64,
) -> Option<Estimate<'a>> {
    let mut patched = panel.filtered(|_, cell| cell.patched && earlier.warm_up.is_over(cell));
    for unit in &mut patched.units {
        let level = mean(unit.cells.iter().filter(|cell| cell.block < split).map(|c| c.value));
        unit.cells.retain(|_| level.is_some());
        for cell in &mut unit.cells {
            (cell.value, cell.patched) = (cell.value - level.unwrap_or(0.0), cell.block >= split);
        }
    }
    let fall = before_after::of_cohort_mean(&patched, tail / SELECTION_PENALTY)
        .filter(|fall| fall.high < 0.0)?;
    let change = earlier.change + fall.change;
    let margin = earlier.width().hypot(fall.width()) / 2.0;
    let (low, high, blocks) = (change - margin, change + margin, fall.blocks);
    Some(Estimate { change, low, high, blocks, hosts: Vec::new(), ..earlier.clone() })
}
