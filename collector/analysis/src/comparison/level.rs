//! The level of some cells of one host, and the spikes among them.

use crate::panel::{Cell, Panel, median_or_zero};
use crate::stats::SPIKE_SDS;

/// A weighted mean of cells, in which spikes are clipped to a limit (a winsorised mean).
#[derive(Clone, Debug, Default)]
pub(crate) struct Level {
    pub(crate) value: f64,
    pub(crate) cells: usize,
    /// The effective sample size (Kish's): how many cells of equal weight would give an equally noisy mean.
    pub(crate) blocks: f64,
    /// The mean position of the cells in time.
    pub(crate) position: f64,
    pub(crate) demand: f64,
    /// The parts of the values that were clipped off.
    pub(crate) spikes: Vec<Spike>,
}

/// One or more neighbouring cells that lie far from the level, on one side of it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Spike {
    pub(crate) column: u32,
    pub(crate) length: u32,
    /// What the spike adds to the sum of the raw values, in multiples of the usual value. A block at three times the
    /// level adds about 2, and one in which a rate is zero adds about -1.
    pub(crate) size: f64,
}

impl Level {
    /// Takes each cell with its weight, in time order. `None` if there are none.
    pub(crate) fn of<'c>(
        panel: &Panel,
        cells: impl Iterator<Item = (f32, &'c Cell)> + Clone,
        scatter: f32,
    ) -> Option<Self> {
        let values = Vec::from_iter(cells.clone().map(|(_, cell)| cell.value));
        let mut level = Self { cells: values.len(), ..Self::default() };
        let (middle, reach) = (median_or_zero(&values), SPIKE_SDS * scatter);
        let (mut total, mut squares, mut previous) = (0.0, 0.0, 0.0);
        for (weight, cell) in cells {
            let (weight, kept) =
                (f64::from(weight), cell.value.clamp(middle - reach, middle + reach));
            total += weight;
            squares += weight * weight;
            level.value += weight * f64::from(kept);
            level.position += weight * f64::from(panel.positions[cell.column as usize]);
            level.demand += weight * f64::from(cell.demand);

            let cut = f64::from(cell.value - kept + cell.trimmed);
            if cut != 0.0 {
                let size = weight * (panel.sign * cut).exp_m1();
                match level.spikes.last_mut().filter(|_| previous * cut > 0.0) {
                    Some(spike) => {
                        (spike.size, spike.length) = (spike.size + size, spike.length + 1)
                    }
                    None => level.spikes.push(Spike { column: cell.column, length: 1, size }),
                }
            }
            previous = cut;
        }
        if total <= 0.0 {
            return None;
        }
        for spike in &mut level.spikes {
            spike.size *= level.cells as f64 / total;
        }
        Some(Self {
            value: level.value / total,
            blocks: total * total / squares,
            position: level.position / total,
            demand: level.demand / total,
            ..level
        })
    }
}
