//! Counts of timed operations by bucket. Percentiles come from merged counts, never from averages.

use std::collections::BTreeMap;

use patchwatch_analysis::{LATENCY_MEAN, LATENCY_P50, LATENCY_P99};

use crate::run::{LATENCY_MAX, percentile_name};

/// Timings, in whatever unit they were recorded in.
#[derive(Clone, Debug, Default)]
pub(crate) struct Distribution {
    /// The count for each range of values.
    buckets: BTreeMap<(u64, u64), u64>,
    count: u64,
    sum: f64,
    max: u64,
}

/// Exact timings are kept to this many bits, which is better than 0.1%.
const BITS: u32 = 11;

impl Distribution {
    pub(crate) fn record(&mut self, value: u64) {
        let dropped = (u64::BITS - value.leading_zeros()).saturating_sub(BITS);
        let (max, top) = (self.max.max(value), value | ((1 << dropped) - 1));
        self.add(top, top, 1, value as f64);
        self.max = max;
    }

    /// Adds `count` timings with the given mean. Percentiles take them as spread evenly from `low`
    /// to `high`.
    pub(crate) fn add(&mut self, low: u64, high: u64, count: u64, mean: f64) {
        if count > 0 {
            let bucket = self.buckets.entry((low, high.max(low))).or_default();
            *bucket = bucket.saturating_add(count);
            self.count = self.count.saturating_add(count);
            self.sum += mean * count as f64;
            self.max = self.max.max(high);
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        let (sum, max) = (self.sum + other.sum, self.max.max(other.max));
        other.buckets.iter().for_each(|(&(low, high), &count)| self.add(low, high, count, 0.0));
        (self.sum, self.max) = (sum, max);
    }

    pub(crate) fn count(&self) -> u64 {
        self.count
    }

    /// The figures of an interval, multiplied by `scale`. There are none without timings.
    pub(crate) fn brief(&self, scale: f64) -> Vec<(&'static str, f64)> {
        let mean = (self.count > 0).then(|| self.sum / self.count as f64);
        let all =
            [(LATENCY_MEAN, mean), (LATENCY_P50, self.at(50.0)), (LATENCY_P99, self.at(99.0))];
        all.into_iter().filter_map(|(name, value)| Some((name, value? * scale))).collect()
    }

    /// The figures of a whole run.
    pub(crate) fn full(&self, scale: f64) -> BTreeMap<String, f64> {
        let named = |percent| Some((percentile_name(percent), self.at(percent)? * scale));
        let max = (self.count > 0).then_some((LATENCY_MAX, self.max as f64 * scale));
        let brief = self.brief(scale).into_iter().chain(max);
        let more = [90.0, 95.0, 99.9].into_iter().filter_map(named);
        brief.map(|(name, value)| (name.to_owned(), value)).chain(more).collect()
    }

    fn at(&self, percent: f64) -> Option<f64> {
        // Floating-point error must not push an exact rank, such as 99.9% of 1000, up to the next.
        let rank = (percent / 100.0 * self.count as f64 - 1e-6).ceil().max(1.0);
        let mut below = 0.0;
        for (&(low, high), &count) in &self.buckets {
            if below + count as f64 >= rank {
                let within = (high - low) as f64 * (rank - below) / count as f64;
                return Some((low as f64 + within).min(self.max as f64));
            }
            below += count as f64;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_of_merged_timings_are_those_of_all_of_them() {
        let (mut even, mut odd) = (Distribution::default(), Distribution::default());
        (1..=1000).for_each(|n| if n % 2 == 0 { &mut even } else { &mut odd }.record(n * 1000));
        even.merge(&odd);
        let figures = even.full(1e-3);
        assert_eq!((figures["latency_mean"], figures["latency_max"]), (500.5, 1000.0));
        for (name, exact) in [("latency_p50", 500.0), ("latency_p99.9", 999.0)] {
            assert!((figures[name] / exact - 1.0).abs() < 1e-3, "{figures:?}");
        }
    }

    #[test]
    fn a_percentile_moves_within_a_wide_bucket() {
        let mut wide = Distribution::default();
        wide.add(200, 300, 80, 250.0);
        wide.add(300, 400, 20, 350.0);
        assert_eq!(wide.at(50.0), Some(262.5));
    }
}
