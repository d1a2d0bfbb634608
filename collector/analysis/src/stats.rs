//! Small statistical building blocks.

use std::f64::consts::SQRT_2;

/// The lowest noise that is assumed, 0.01%, so that a constant series causes no division by zero.
pub(crate) const SMALLEST_NOISE: f64 = 1e-4;

/// The standard deviation of a normal distribution, in median absolute deviations.
pub(crate) const MAD_TO_SD: f64 = 1.4826;

/// A block further than this many standard deviations from its host's level is a spike. Normal noise
/// gets that far three times in a thousand.
pub(crate) const SPIKE_SDS: f32 = 3.0;

/// A percentile of the absolute values of normal noise, and its size in standard deviations.
const UPPER_PERCENTILE: (usize, f64) = (85, 1.44);

/// Log ratios are clamped to this, so that every percentage is finite.
const LARGEST_LOG_RATIO: f64 = 50.0;

/// A model whose log posterior is this far below the best has under 0.001% of its weight.
const NEGLIGIBLE_LOG_WEIGHT: f64 = 12.0;

/// Reorders `values`. `None` if there are none.
pub(crate) fn median_in_place(values: &mut [f64]) -> Option<f64> {
    let count = values.len();
    if count == 0 {
        return None;
    }
    let (below, &mut upper, _) = values.select_nth_unstable_by(count / 2, f64::total_cmp);
    if count % 2 == 1 {
        return Some(upper);
    }
    Some(f64::midpoint(below.iter().copied().fold(f64::MIN, f64::max), upper))
}

/// `None` if there are no values.
pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    median_in_place(&mut values.into_iter().collect::<Vec<_>>())
}

/// A difference of logarithms as a change in percent.
pub(crate) fn percent(log_ratio: f64) -> f64 {
    100.0 * log_ratio.clamp(-LARGEST_LOG_RATIO, LARGEST_LOG_RATIO).exp_m1()
}

/// `None` if there are no values.
pub fn mean(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    weighted_mean(values.into_iter().map(|value| (1.0, value)))
}

/// Takes pairs of weight and value. `None` if there is no weight.
pub(crate) fn weighted_mean(pairs: impl IntoIterator<Item = (f64, f64)>) -> Option<f64> {
    let add = |(total, sum), (weight, value)| (total + weight, sum + weight * value);
    let (total, sum) = pairs.into_iter().fold((0.0, 0.0), add);
    (total > 0.0).then(|| sum / total)
}

/// A robust standard deviation: the median absolute deviation, scaled for a normal distribution.
pub(crate) fn robust_sd(deviations: impl IntoIterator<Item = f64>) -> Option<f64> {
    median(deviations.into_iter().map(f64::abs)).map(|size| MAD_TO_SD * size)
}

/// The standard deviation of one value, estimated from the differences between neighbours. Steps and
/// slow movement do not inflate it.
///
/// Rounded readings often repeat, so if the median difference is zero, a higher percentile is used.
pub(crate) fn point_noise(values: &[f64]) -> f64 {
    let mut sizes: Vec<_> = values.windows(2).map(|pair| (pair[1] - pair[0]).abs()).collect();
    if sizes.is_empty() {
        return SMALLEST_NOISE;
    }
    let mut quantile = |percent: usize| {
        let rank = (sizes.len() - 1) * percent / 100;
        *sizes.select_nth_unstable_by(rank, f64::total_cmp).1
    };
    let sd = match quantile(50) {
        0.0 => quantile(UPPER_PERCENTILE.0) / UPPER_PERCENTILE.1,
        middle => middle * MAD_TO_SD,
    };
    (sd / SQRT_2).max(SMALLEST_NOISE)
}

/// Turns log posteriors into probabilities, dropping those too small to matter.
pub(crate) fn normalise<T>(mut scored: Vec<(f64, T)>) -> Vec<(f64, T)> {
    scored.retain(|(score, _)| score.is_finite());
    let best = scored.iter().map(|(score, _)| *score).fold(f64::MIN, f64::max);
    scored.retain(|(score, _)| *score > best - NEGLIGIBLE_LOG_WEIGHT);
    let total: f64 = scored.iter().map(|(score, _)| (score - best).exp()).sum();
    scored.into_iter().map(|(score, item)| ((score - best).exp() / total, item)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_median_of_an_even_count_lies_between_the_middle_two() {
        assert_eq!(median([4.0, 1.0, 3.0, 2.0]), Some(2.5));
        assert_eq!(median([]), None);
    }
}
