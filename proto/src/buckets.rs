//! Timings that come in an application's own buckets, as Prometheus's and OpenTelemetry's do.

use crate::{Buckets, Histogram};

/// The timings above one edge and up to the next. Either edge may be infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bucket {
    pub lower_us: f64,
    pub upper_us: f64,
    pub count: u64,
}

/// Beyond any timing that a histogram holds.
const NEVER_US: f64 = 1e12;
/// Where the timings of a bucket that is open on one side are put, as a multiple of its one edge.
const BEYOND_EDGE: f64 = 1.5;

impl Buckets {
    /// For timings of which only the count and the sum are known.
    pub const NONE: Self = Self { ratio: 1.0, lowest_us: Some(NEVER_US as f32), highest_us: None };

    /// Puts each bucket's timings at its middle. `buckets` are in rising order.
    pub fn record(buckets: &[Bucket], histogram: &mut Histogram) -> Self {
        let mut all = Self { ratio: 1.0, ..Self::default() };
        for (at, bucket) in buckets.iter().enumerate().filter(|(_, bucket)| bucket.count > 0) {
            let [lower, upper] =
                [bucket.lower_us, bucket.upper_us].map(|us| us.clamp(0.0, NEVER_US));
            // A slip across an edge lands in a neighbour, so their widths count too.
            let near = buckets[at.saturating_sub(1)..].iter().take(2 + at.min(1));
            let ratios =
                near.filter(|one| one.lower_us > 0.0).map(|one| one.upper_us / one.lower_us);
            let ratio = ratios.filter(|ratio| *ratio < NEVER_US).fold(1.0, f64::max) as f32;
            let (is_first, is_last) = (lower == 0.0, upper == NEVER_US);
            all.merge(Self {
                ratio,
                lowest_us: is_first.then_some(upper as f32),
                highest_us: (is_last && !is_first).then_some(lower as f32),
            });
            let middle_us = match (is_first, is_last) {
                (_, true) => lower * BEYOND_EDGE,
                (true, _) => upper / BEYOND_EDGE,
                _ => (lower * upper).sqrt(),
            };
            histogram.record((middle_us * 1e3) as u64, bucket.count);
        }
        all
    }

    /// Keeps the coarser of the two in each respect.
    pub fn merge(&mut self, other: Self) {
        self.ratio = self.ratio.max(other.ratio);
        self.lowest_us = self.lowest_us.into_iter().chain(other.lowest_us).reduce(f32::max);
        self.highest_us = self.highest_us.into_iter().chain(other.highest_us).reduce(f32::min);
    }

    /// Whether a timing lies in a bucket that has two edges.
    pub fn bounds(&self, micros: f64) -> bool {
        self.lowest_us.is_none_or(|edge| micros >= edge.into())
            && self.highest_us.is_none_or(|edge| micros <= edge.into())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_median_is_within_its_ratio_of_the_truth_or_is_not_given(
            ratios in prop::collection::vec(1.1..4.0, 0..8),
            mut timings in prop::collection::vec(10.0..5000.0, 1..40),
        ) {
            let rising = ratios.iter().scan(30.0, |edge, ratio: &f64| { *edge *= ratio; Some(*edge) });
            let edges = Vec::from_iter([f64::NEG_INFINITY].into_iter().chain(rising).chain([f64::INFINITY]));
            let bucket = |edges: &[f64]| {
                let count = timings.iter().filter(|us| edges[0] < **us && **us <= edges[1]).count() as u64;
                Bucket { lower_us: edges[0], upper_us: edges[1], count }
            };
            let mut histogram = Histogram::default();
            let known = Buckets::record(&Vec::from_iter(edges.windows(2).map(bucket)), &mut histogram);
            timings.sort_by(f64::total_cmp);
            let (truth, found) = (timings[(timings.len() - 1) / 2], histogram.quantile_us(0.5).unwrap());
            prop_assert_eq!(histogram.count(), timings.len() as u64);
            prop_assert_eq!(known.bounds(found), edges[1] < truth && truth <= edges[edges.len() - 2]);
            prop_assert!(!known.bounds(found) || (found / truth).ln().abs() <= known.ratio.ln().into());
        }
    }
}
