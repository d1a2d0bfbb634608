//! How well a stream's percentiles are known.

use patchwatch_proto::{Histogram, Stream};

/// A hook that is attached only for short windows runs with cold caches, which adds up to this much.
const SAMPLING_BIAS_PCT: f64 = 10.0;
/// Coarse buckets are stored in our own finer ones. That rounding can widen the ratio between two
/// of them by this factor.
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
/// With coarse buckets, even a tiny change can move a percentile by a whole bucket. With sampling, windows that
/// miss bursts of load make both the count and the percentiles uncertain, so the count's error is used for both.
pub fn percentile_error_pct(stream: &Stream, count: f64) -> Option<f64> {
    let coarse = stream.buckets.map(|buckets| 100.0 * (f64::from(buckets.ratio) * ROUNDING - 1.0));
    let sampled =
        stream.standard_error.map(|error| SAMPLING_BIAS_PCT + 200.0 * f64::from(error) / count);
    coarse.or(sampled).filter(|_| count > 0.0)
}
