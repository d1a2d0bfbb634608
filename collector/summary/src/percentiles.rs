//! How well a stream's percentiles are known.

use patchwatch_proto::{Histogram, Stream};

/// A hook that is attached only for short windows runs with cold caches, which adds up to this much.
const SAMPLING_BIAS_PCT: f64 = 10.0;
/// What two of a histogram's own buckets add to the distance between two coarser buckets' middles.
const ROUNDING: f64 = 1.02;

/// Quantiles in rising order. One that lies in a bucket with only one edge is not known.
pub fn known_quantiles_us<const N: usize>(
    stream: &Stream,
    timings: &Histogram,
    quantiles: [f64; N],
) -> [Option<f64>; N] {
    let is_known = |micros: &f64| stream.buckets.is_none_or(|buckets| buckets.bounds(*micros));
    timings
        .quantiles_us(quantiles)
        .map_or([None; N], |all| all.map(|micros| Some(micros).filter(is_known)))
}

/// By how much the percentiles of a stream of `count` timings may be off. `None` if they are exact.
///
/// In coarse buckets, the smallest change can move a percentile by a whole bucket. In sampling, the
/// fewer of a load's bursts that the windows meet, the less sure are both the count and the
/// percentiles, so the count's error stands for theirs.
pub fn percentile_error_pct(stream: &Stream, count: f64) -> Option<f64> {
    let coarse = stream.buckets.map(|buckets| 100.0 * (f64::from(buckets.ratio) * ROUNDING - 1.0));
    let sampled =
        stream.standard_error.map(|error| SAMPLING_BIAS_PCT + 200.0 * f64::from(error) / count);
    coarse.or(sampled).filter(|_| count > 0.0)
}
