//! One host's line of a panel.

use crate::Labels;
use crate::noise::Tests;
use crate::stats::{MAD_TO_SD, SMALLEST_NOISE};

/// A host needs this many blocks on each side of its patch. With fewer, one spike would distort the median.
pub const FEWEST_BLOCKS: usize = 3;

/// One host in one block of time.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cell {
    pub(crate) column: u32,
    /// The log ratio of the observed value to the expected one, signed so that higher is worse.
    pub(crate) value: f32,
    /// What was trimmed off `value` as a spike of a single workload.
    pub(crate) trimmed: f32,
    /// The load, as a multiple of the host's usual one.
    pub(crate) demand: f32,
    /// Milliseconds since the host's last patch, reboot or change of role.
    pub(crate) age: f32,
}

/// One host in one role and version, between two other rollouts, with its workloads combined.
#[derive(Clone, Debug)]
pub(crate) struct Row<'a> {
    pub(crate) labels: &'a Labels,
    pub(crate) host: Option<&'a str>,
    /// When the rollout first reached the host.
    pub(crate) arrival: Option<i64>,
    /// Each of these three lists is in time order.
    pub(crate) unpatched: Vec<Cell>,
    pub(crate) patched: Vec<Cell>,
    /// Patched cells in which a change could have another cause: a later rollout has reached the
    /// host, or the controls have run out.
    pub(crate) doubtful: Vec<Cell>,
    /// How many of the unpatched cells come before the arrival.
    pub(crate) before: usize,
    /// The signed logarithm of the host's usual value, and its usual load.
    pub(crate) level: f64,
    pub(crate) load: Option<f64>,
    /// Set for a host with no past of its own.
    pub(crate) loan: Option<Loan<'a>>,
    /// The standard deviation of one cell, spikes aside.
    pub(crate) scatter: f32,
    pub(crate) tests: Tests,
    /// The host's weight among the controls.
    pub(crate) weight: f64,
}

/// A level that was taken from other machines.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Loan<'a> {
    /// The machine that had the host's place in its cluster. `None` for the mean of its peers.
    pub(crate) lender: Option<&'a str>,
    /// The variance between machines, and the degrees of freedom of that estimate.
    pub(crate) variance: f64,
    pub(crate) degrees_of_freedom: f64,
}

impl Row<'_> {
    pub(crate) fn cells_mut(&mut self) -> impl Iterator<Item = &mut Cell> {
        self.unpatched.iter_mut().chain(&mut self.patched).chain(&mut self.doubtful)
    }

    /// The unpatched cells before the host's patch.
    pub(crate) fn past(&self) -> &[Cell] {
        &self.unpatched[..self.before]
    }

    /// Whether its patched cells can be compared with anything.
    pub(crate) fn has_baseline(&self) -> bool {
        self.before >= FEWEST_BLOCKS || self.loan.is_some()
    }
}

/// The median, and a robust standard deviation from the median absolute deviation.
pub(crate) fn median_and_sd(values: impl Iterator<Item = f32>) -> (f32, f32) {
    let mut values = Vec::from_iter(values);
    let middle = median_or_zero(&values);
    for value in &mut values {
        *value = (*value - middle).abs();
    }
    (middle, (MAD_TO_SD as f32 * median_or_zero(&values)).max(SMALLEST_NOISE as f32))
}

/// The median, or 0 if there are no values.
pub(crate) fn median_or_zero(values: &[f32]) -> f32 {
    // Most of a verdict's time goes here, and whole numbers compare faster. Flipping the lower bits
    // of a negative float puts its bits in the order of its value, and flipping again undoes that.
    let flip = |bits: i32| bits ^ ((bits >> 31) & i32::MAX);
    let value = |key: i32| f32::from_bits(flip(key) as u32);
    let mut keys = Vec::from_iter(values.iter().map(|value| flip(value.to_bits() as i32)));
    if keys.is_empty() {
        return 0.0;
    }
    let (below, &mut upper, _) = keys.select_nth_unstable(values.len() / 2);
    match below.iter().max().filter(|_| values.len().is_multiple_of(2)) {
        Some(lower) => f32::midpoint(value(*lower), value(upper)),
        None => value(upper),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_any_signs() {
        assert_eq!(median_or_zero(&[-3.0, 2.0, -0.5]), -0.5);
        assert_eq!(median_or_zero(&[-1.0, -4.0, 7.0, -2.0]), -1.5);
        assert_eq!(median_or_zero(&[]), 0.0);
    }
}
