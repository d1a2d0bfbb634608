//! The common movement: what all hosts of a cohort go through together, such as deploys, growth and the time of day.

use super::row::{Row, median_or_zero};
use crate::stats::{SPIKE_SDS, median};

/// No host weighs more than this many typical ones, since a host that was stable may not stay so.
pub(crate) const LARGEST_WEIGHT: f64 = 25.0;
/// In the common movement, a host's distance from the median is clipped at this share of the spike
/// threshold (a Huber mean).
const REACH: f32 = 0.6;

/// Sets each row's weight from its variance, so that stable hosts count for more.
pub(super) fn weigh(rows: &mut [Row], variance: impl Fn(&Row) -> Option<f64>) {
    let variances = Vec::from_iter(rows.iter().map(variance));
    let typical = median(variances.iter().flatten().copied()).unwrap_or(1.0);
    for (row, variance) in rows.iter_mut().zip(variances) {
        row.weight = variance.map_or(1.0, |own| (typical / own).min(LARGEST_WEIGHT));
    }
}

/// Subtracts from every cell what the unpatched hosts showed in its block, and adds that to `common`.
/// Returns the weight of the unpatched hosts in each block.
pub(super) fn take_out(rows: &mut [Row], common: &mut [f32]) -> Vec<f32> {
    let mut columns = vec![Vec::new(); common.len()];
    for cell in rows.iter().flat_map(|row| &row.unpatched) {
        columns[cell.column as usize].push(cell.value);
    }
    let middles = Vec::from_iter(columns.iter().map(|values| median_or_zero(values)));
    let typical = median(rows.iter().map(|row| row.scatter.into())).unwrap_or(0.0) as f32;

    // A weighted mean, in which one host's spike counts only up to a limit.
    let (mut sums, mut control_weights) = (vec![0.0; common.len()], vec![0.0; common.len()]);
    for row in rows.iter() {
        let (reach, weight) = (REACH * SPIKE_SDS * row.scatter.hypot(typical), row.weight as f32);
        for cell in &row.unpatched {
            let at = cell.column as usize;
            sums[at] += weight * (cell.value - middles[at]).clamp(-reach, reach);
            control_weights[at] += weight;
        }
    }
    let shift =
        |at: usize| middles[at] + sums[at] / f32::max(control_weights[at], f32::MIN_POSITIVE);
    let shifts = Vec::from_iter((0..common.len()).map(shift));
    for cell in rows.iter_mut().flat_map(Row::cells_mut) {
        cell.value -= shifts[cell.column as usize];
    }
    for (total, shift) in common.iter_mut().zip(shifts) {
        *total += shift;
    }
    control_weights
}
