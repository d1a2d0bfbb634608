//! The latency histogram and its codec.
//!
//! Buckets are those of an HDR histogram over nanoseconds with 64 to an octave, so a bucket's
//! middle is within 0.8% of any value in it. Values below 128 ns have a bucket each.
//!
//! The encoding is a list of varints that walks up the buckets from 0. An even number `2n` is
//! the count `n` of the next bucket; an odd number `2n + 1` skips `n` empty buckets.

use prost::encoding::{decode_varint, encode_varint};

/// Counts of timings. Merging two is exact.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// The bucket that `counts[0]` belongs to. The first and last counts are never 0.
    first: usize,
    counts: Vec<u64>,
    total: u64,
}

/// Why bytes are not an encoded histogram.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HistogramError {
    #[error("the histogram ends in the middle of a number")]
    Truncated,
    #[error("the histogram has a bucket beyond 9 hours")]
    OutOfRange,
}

impl Histogram {
    /// Longer timings (9.8 hours) are counted in the last bucket.
    pub const MAX_NANOS: u64 = (1 << 45) - 1;

    pub const BUCKETS_PER_OCTAVE: usize = 1 << OCTAVE_BITS;

    /// The reverse of [`Self::filled`]. `None` if there is no such bucket.
    pub fn from_filled(filled: impl Iterator<Item = (usize, u64)>) -> Option<Self> {
        let mut histogram = Self::default();
        histogram.counts.reserve((2 * filled.size_hint().0).min(BUCKETS as usize));
        for (bucket, count) in filled {
            if bucket >= BUCKETS as usize {
                return None;
            }
            histogram.add(bucket, count);
        }
        Some(histogram)
    }

    /// Adds `count` timings of `nanos` each.
    pub fn record(&mut self, nanos: u64, count: u64) {
        self.add(bucket_of(nanos.min(Self::MAX_NANOS)), count);
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, HistogramError> {
        let mut histogram = Self::default();
        histogram.merge_encoded(bytes)?;
        Ok(histogram)
    }

    /// The number of timings in an encoded histogram, without building it.
    pub fn count_encoded(bytes: &[u8]) -> Result<u64, HistogramError> {
        let mut total = 0_u64;
        walk(bytes, |_, count| total = total.saturating_add(count))?;
        Ok(total)
    }

    /// Adds an encoded histogram. After an error, the buckets before the fault have been added.
    pub fn merge_encoded(&mut self, bytes: &[u8]) -> Result<(), HistogramError> {
        if self.counts.is_empty() {
            self.counts.reserve(bytes.len().min(BUCKETS as usize));
        }
        walk(bytes, |bucket, count| self.add(bucket, count))
    }

    pub fn merge(&mut self, other: &Self) {
        let Some(last) = other.counts.len().checked_sub(1) else { return };
        self.widen(other.first + last);
        self.widen(other.first);
        for (sum, more) in self.counts[other.first - self.first..].iter_mut().zip(&other.counts) {
            *sum = sum.saturating_add(*more);
        }
        self.total = self.total.saturating_add(other.total);
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::with_capacity(self.counts.len() * 2);
        let mut next = 0;
        for (bucket, count) in self.filled() {
            if bucket > next {
                encode_varint(((bucket - next) as u64) << 1 | 1, &mut bytes);
            }
            encode_varint(count.min(u64::MAX >> 1) << 1, &mut bytes);
            next = bucket + 1;
        }
        bytes
    }

    pub fn count(&self) -> u64 {
        self.total
    }

    /// The smallest timing that at least the share `quantile` of all timings do not exceed.
    pub fn quantile_us(&self, quantile: f64) -> Option<f64> {
        self.quantiles_us([quantile]).map(|[micros]| micros)
    }

    /// Several quantiles, in rising order, from one pass.
    pub fn quantiles_us<const N: usize>(&self, quantiles: [f64; N]) -> Option<[f64; N]> {
        let (total, mut at, mut seen) = (self.count(), 0, *self.counts.first()?);

        Some(quantiles.map(|quantile| {
            // The nudge keeps 0.07 * 100 = 7.000000000000001 from rounding up to rank 8.
            let rank = (quantile * total as f64 * (1.0 - 1e-15)).ceil() as u64;
            while seen < rank
                && let Some(count) = self.counts.get(at + 1)
            {
                (at, seen) = (at + 1, seen.saturating_add(*count));
            }
            middle_us(self.first + at)
        }))
    }

    /// The sum of all timings, taking each at its bucket's middle.
    pub fn sum_us(&self) -> f64 {
        self.buckets().map(|(micros, count)| micros * count as f64).sum()
    }

    /// The middle, in microseconds, and the count of each bucket that is not empty.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> + '_ {
        self.filled().map(|(bucket, count)| (middle_us(bucket), count))
    }

    /// The number and the count of each bucket that is not empty, in rising order.
    #[inline]
    pub fn filled(&self) -> impl Iterator<Item = (usize, u64)> + '_ {
        (self.first..).zip(self.counts.iter().copied()).filter(|&(_, count)| count > 0)
    }

    #[inline]
    fn add(&mut self, bucket: usize, count: u64) {
        if count == 0 {
            return;
        }
        self.total = self.total.saturating_add(count);
        let index = bucket.wrapping_sub(self.first);
        if index == self.counts.len() {
            return self.counts.push(count);
        }
        if index > self.counts.len() {
            self.widen(bucket);
        }
        let slot = &mut self.counts[bucket - self.first];
        *slot = slot.saturating_add(count);
    }

    /// Makes room for a bucket, which the caller then fills.
    fn widen(&mut self, bucket: usize) {
        if self.counts.is_empty() {
            self.first = bucket;
        }
        if bucket < self.first {
            self.counts.splice(0..0, std::iter::repeat_n(0, self.first - bucket));
            self.first = bucket;
        } else {
            self.counts.resize(self.counts.len().max(bucket - self.first + 1), 0);
        }
    }
}

const OCTAVE_BITS: u32 = 6;
const BUCKETS: u64 = bucket_of(Histogram::MAX_NANOS) as u64 + 1;

const fn bucket_of(nanos: u64) -> usize {
    let shift = (nanos | 1).ilog2().saturating_sub(OCTAVE_BITS);
    ((shift as usize) << OCTAVE_BITS) + (nanos >> shift) as usize
}

fn middle_us(bucket: usize) -> f64 {
    let shift = (bucket >> OCTAVE_BITS).saturating_sub(1);
    let lowest = ((bucket - (shift << OCTAVE_BITS)) as u64) << shift;
    (lowest + ((1 << shift) >> 1)) as f64 / 1000.0
}

#[inline]
fn walk(mut bytes: &[u8], mut visit: impl FnMut(usize, u64)) -> Result<(), HistogramError> {
    let mut bucket = 0_u64;
    while !bytes.is_empty() {
        let number = match *bytes {
            // One-byte and two-byte varints are decoded without a branch, which the CPU would often
            // mispredict.
            [low, high, ..] if low & high < 0x80 => {
                let more = low >> 7;
                bytes = &bytes[1 + usize::from(more)..];
                u64::from(low & 0x7f) | u64::from(high * more) << 7
            }

            _ => decode_varint(&mut bytes).map_err(|_| HistogramError::Truncated)?,
        };
        if number & 1 == 1 {
            bucket = bucket.saturating_add(number >> 1);
        } else if bucket < BUCKETS {
            visit(bucket as usize, number >> 1);
            bucket += 1;
        } else {
            return Err(HistogramError::OutOfRange);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn of(timings: &[u64]) -> Histogram {
        let mut histogram = Histogram::default();
        timings.iter().for_each(|&nanos| histogram.record(nanos, 1));
        histogram
    }

    fn timings() -> impl Strategy<Value = Vec<u64>> {
        vec((0.0..45.0_f64).prop_map(|power| power.exp2() as u64), 1..300)
    }

    #[test]
    fn an_empty_histogram_has_no_percentile() {
        assert_eq!(Histogram::default().quantile_us(0.5), None);
    }

    #[test]
    fn the_encoding_is_the_documented_one() {
        assert_eq!(of(&[3, 3, 4, 128]).encode(), [7, 4, 2, 0xf7, 0x01, 2]);
    }

    #[test]
    fn damage_is_named() {
        assert_eq!(Histogram::decode(&[0x80]), Err(HistogramError::Truncated));
        assert_eq!(Histogram::decode(&[0xff, 0x7f, 2]), Err(HistogramError::OutOfRange));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn percentiles_are_within_one_percent(mut timings in timings(), percent in 1..=100_usize) {
            let found = of(&timings).quantile_us(percent as f64 / 100.0).unwrap();
            timings.sort_unstable();
            let exact = timings[(percent * timings.len()).div_ceil(100) - 1] as f64 / 1000.0;
            prop_assert!((found - exact).abs() <= exact * 0.008, "{found} for {exact}");
        }

        #[test]
        fn merging_encodings_equals_recording_together(a in timings(), b in timings()) {
            let mut merged = Histogram::decode(&of(&a).encode()).unwrap();
            merged.merge_encoded(&of(&b).encode()).unwrap();
            prop_assert_eq!(merged, of(&[a, b].concat()));
        }

        #[test]
        fn any_bytes_decode_or_fail_without_a_panic(bytes in vec(any::<u8>(), 0..60)) {
            let decoded = Histogram::decode(&bytes).map(|histogram| histogram.count());
            prop_assert_eq!(decoded, Histogram::count_encoded(&bytes));
        }
    }
}
