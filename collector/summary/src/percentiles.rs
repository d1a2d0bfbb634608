//! How well a stream's percentiles are known.

use patchwatch_proto::Stream;

/// A hook that is attached only for short windows runs with cold caches, which adds up to this much.
const SAMPLING_BIAS_PCT: f64 = 10.0;

/// By how much the percentiles of a stream of `count` timings may be off. `None` if they are exact.
///
/// The fewer of a load's bursts that sampling windows meet, the less sure are both the count and
/// the percentiles. So the count's error stands for theirs.
pub fn percentile_error_pct(stream: &Stream, count: f64) -> Option<f64> {
    let error = stream.standard_error.filter(|_| count > 0.0)?;
    Some(SAMPLING_BIAS_PCT + 200.0 * f64::from(error) / count)
}
