//! The panel: one measure of one role, as a table of hosts by blocks of time.
//!
//! Each cell says how far a host was from what was expected of it without the patch. That is its own
//! recent level, plus the effect of its load, plus its own daily cycle, plus what the unpatched hosts
//! did in the same block. Where no host was unpatched, all hosts' earlier level and daily cycle stand in.
//!
//! Cells are logarithms, so a cost of 10% is the same distance on a fast host and on a slow one.

mod build;
mod common;
mod cycle;
mod fit;
mod loans;
mod periods;
mod row;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::BTreeMap;

pub(crate) use self::build::Treatment;
pub(crate) use self::common::LARGEST_WEIGHT;
pub(crate) use self::loans::machine_variance;
use self::periods::Timeline;
pub use self::row::FEWEST_BLOCKS;
pub(crate) use self::row::{Cell, Row, median_and_sd, median_or_zero};
use crate::history::PatchHistory;
use crate::load::LoadCurve;
use crate::noise::{Noise, Terms, Tests};
use crate::time::{DAY, HOUR, MINUTE};
use crate::{Grid, Measure};

/// The slowest warm-up that is considered. Its time constant is at most the first number, and at most the history's
/// length divided by the second. A system with only minutes of history is assumed not to be a large database.
const SLOWEST_WARM_UP: (i64, i64) = (8 * HOUR, 20);

pub(crate) struct Panel<'a> {
    pub(crate) grid: &'a Grid,
    /// -1 where higher is better, and else 1.
    pub(crate) sign: f64,
    pub(crate) treatment: Treatment,
    pub(crate) rows: Vec<Row<'a>>,
    /// When the rollout first reached any row.
    pub(crate) arrival: Option<i64>,
    /// The load curve that was subtracted. There is none if load depends on the metric, as `is_closed_loop` says.
    pub(crate) load: Option<LoadCurve>,
    pub(crate) is_closed_loop: bool,
    /// The largest possible bias of the values, as a logarithm.
    pub(crate) error: f64,
    /// The time constant of the slowest warm-up that is allowed for, in milliseconds.
    pub(crate) slowest_warm_up: i64,
    /// For each block, the weight of the hosts that were unpatched in it.
    pub(crate) control_weights: Vec<f32>,
    /// The common movement, without its daily cycle, in each block that has an unpatched host.
    pub(crate) common: Vec<Cell>,
    /// Each block's position in time, in blocks. Regular gaps, such as those between nightly runs, do not add distance.
    pub(crate) positions: Vec<f32>,
    /// The A/A tests of a typical host, and the noise that they show.
    pub(crate) typical: Tests,
    pub(crate) noise: Option<Noise>,
    /// The noise of the common movement. Only controls can cancel it.
    pub(crate) common_noise: Option<Noise>,
    /// The length of a baseline, in blocks. Hosts that drift are best predicted from only their latest blocks.
    pub(crate) memory: usize,
    /// Other rollouts in the same time, each with whether it came too close to ours to be told apart.
    pub(crate) other_rollouts: BTreeMap<&'a str, bool>,
}

impl<'a> Panel<'a> {
    /// `machine_variance` is called only if some host has to borrow its baseline.
    pub(crate) fn new(
        measure: &'a Measure<'a>,
        history: &PatchHistory<'a>,
        treatment: Treatment,
        machine_variance: impl Fn() -> f64,
    ) -> Self {
        let (grid, timeline) = (&*measure.grid, Timeline::new(measure, history));
        let arrival = timeline.arrival;
        let before = grid.starts.partition_point(|start| Some(*start) < arrival.or(Some(i64::MAX)));
        let unread = grid.starts.first().map_or(0, |first| 0.max(first - grid.since));
        let measured = unread + before as i64 * grid.width;
        let slowest_warm_up = (measured / SLOWEST_WARM_UP.1).clamp(1, SLOWEST_WARM_UP.0);

        let (mut rows, mut other_rollouts) = (Vec::new(), BTreeMap::new());
        for track in &measure.tracks {
            let events = history.events(track.labels);
            let rules = (treatment.floor, slowest_warm_up);
            rows.extend(build::rows_of(measure, track, (&timeline, &events), rules));
            let Some(ours) = events.iter().find(|event| history.is_ours(event)) else { continue };
            for other in
                events.iter().filter(|one| one.kind.applies_patch() && !history.is_ours(one))
            {
                if grid.starts.first().is_some_and(|first| *first <= other.time) {
                    *other_rollouts.entry(other.rollout.as_str()).or_default() |=
                        timeline.coincide(ours, other);
                }
            }
        }
        loans::lend(&mut rows, machine_variance);
        let curve = match treatment.at_equal_load {
            true => build::load_curve(rows.iter().map(|(_, row)| row), grid.starts.len()),
            false => None,
        };
        let load = curve.filter(|curve| !curve.is_closed_loop());
        for (_, row) in &mut rows {
            build::centre(row, load.as_ref());
        }
        let error_pct = measure.tracks.iter().map(|track| track.error_pct).fold(0.0, f64::max);
        let mut panel = Self {
            grid,
            sign: measure.sign(),
            treatment,
            rows: build::combine(rows),
            arrival,
            load,
            is_closed_loop: curve.is_some() && load.is_none(),
            error: (error_pct / 100.0).ln_1p(),
            slowest_warm_up,
            control_weights: Vec::new(),
            common: Vec::new(),
            positions: positions(grid),
            typical: Tests::default(),
            noise: None,
            common_noise: None,
            memory: before.max(1),
            other_rollouts,
        };
        panel.fit(before);
        panel
    }

    /// How many patched blocks a verdict needs. Very short blocks need more, since a shared machine can
    /// be slow for many seconds at a time.
    pub(crate) fn fewest_patched(&self) -> usize {
        if self.grid.width < MINUTE { 4 * FEWEST_BLOCKS } else { FEWEST_BLOCKS }
    }

    /// The variance of one host's comparison, from its own noise.
    pub(crate) fn own_variance(&self, terms: &Terms) -> f64 {
        self.noise.as_ref().map_or(0.0, |noise| noise.variance(terms))
    }

    /// Converts a row's `level` back to the metric's own unit.
    pub(crate) fn value_at(&self, level: f64) -> f64 {
        ((self.sign * level).exp() - self.treatment.floor).max(0.0)
    }

    /// The hour of the day (UTC) that holds the middle of the cell's block.
    pub(crate) fn hour_of(&self, cell: &Cell) -> i64 {
        (self.grid.starts[cell.column as usize] + self.grid.width / 2).rem_euclid(DAY) / HOUR
    }

    /// Whether any host was unpatched in the cell's block.
    pub(crate) fn has_control(&self, cell: &Cell) -> bool {
        self.control_weights[cell.column as usize] > 0.0
    }

    /// The patched cells of the rows that have a baseline.
    pub(crate) fn patched_cells(&self) -> impl Iterator<Item = &Cell> {
        self.rows.iter().filter(|row| row.has_baseline()).flat_map(|row| &row.patched)
    }

    /// The baseline of the common movement, for a comparison that begins at `column`.
    pub(crate) fn common_before(&self, column: u32) -> &[Cell] {
        let end = self.common.partition_point(|cell| cell.column < column);
        &self.common[end.saturating_sub(self.memory)..end]
    }
}

/// Each track's rows, with plain logarithms and loads in their cells.
pub(crate) fn unfitted_rows<'m, 'a>(
    measure: &'m Measure<'a>,
    history: &PatchHistory,
    floor: f64,
) -> Vec<(&'m crate::Track<'a>, Row<'a>)> {
    let (timeline, mut rows) = (Timeline::new(measure, history), Vec::new());
    for track in &measure.tracks {
        let own =
            build::rows_of(measure, track, (&timeline, &history.events(track.labels)), (floor, 0));
        rows.extend(own.into_iter().map(|(_, row)| (track, row)));
    }
    rows
}

fn positions(grid: &Grid) -> Vec<f32> {
    let gaps = Vec::from_iter(grid.starts.windows(2).map(|pair| pair[1] - pair[0]));
    let longest = gaps.iter().copied().max().unwrap_or(0);
    let others = gaps.iter().sum::<i64>() - longest;
    let pace = (others / gaps.len().saturating_sub(1).max(1) as i64).max(grid.width);
    let first = grid.starts.first().copied().unwrap_or(0);
    grid.starts.iter().map(|start| ((start - first) as f64 / pace as f64) as f32).collect()
}
