//! Looks closely at one step between two levels: where it is, how large, and whether it is a ramp.

use crate::stats::{SMALLEST_NOISE, mean, point_noise, robust_sd};

/// How many points on each side of a step give its levels.
pub(super) const LEVEL_POINTS: usize = 100;

/// How far a step may be moved from where it was proposed.
const SEARCH_POINTS: usize = 30;

/// A change spread over this many points or more is a drift.
const NARROWEST_RAMP: usize = 16;

/// The difference between the levels, less what a clear drift through both accounts for.
pub(super) fn size(values: &[f64], at: usize) -> f64 {
    let (values, at) = near(values, at);
    let plain = mean(values[at..].iter().copied()).zip(mean(values[..at].iter().copied()));
    let plain = plain.map_or(0.0, |(after, before)| after - before);
    let fit = Fit::new(values, at, 0);
    // The gap between the two estimates has three quarters of the variance of the fitted one.
    let drifts = (plain - fit.size).abs() > 3.0 * fit.error * 0.87;
    if drifts { fit.size } else { plain }
}

/// Whether a step explains the values better than a steady drift or a ramp does.
pub(super) fn is_sharp(values: &[f64], at: usize) -> bool {
    let (values, at) = near(values, at);
    let step = Fit::new(values, at, 0);
    let noise = step.squares / values.len() as f64;
    let widths = std::iter::successors(Some(NARROWEST_RAMP), |width| Some(width * 3 / 2));
    let mut widths = widths.take_while(|width| *width <= values.len());
    let ramp_is_better = |width: usize| {
        let centres = [at.saturating_sub(width / 4), at, at + width / 4];
        centres.iter().any(|&at| Fit::new(values, at, width).squares < step.squares - 6.0 * noise)
    };
    step.size.abs() > 2.0 * step.error && !widths.any(ramp_is_better)
}

/// The likeliest place of a step near `proposed`, by the noise's own distribution: cloud noise is
/// skewed and often has two modes, and its sharp edges place a step better than its mean does.
pub(super) fn locate(values: &[f64], proposed: usize) -> usize {
    let size = size(values, proposed);
    let (values, at) = near(values, proposed);
    let level = |(index, value): (usize, &f64)| if index < at { *value } else { value - size };
    let levelled: Vec<_> = values.iter().enumerate().map(level).collect();
    let centre = mean(levelled.iter().copied()).unwrap_or(0.0);
    let scatter = robust_sd(levelled.iter().map(|value| value - centre)).unwrap_or(0.0);
    let bandwidth = 0.35 * scatter.max(point_noise(&levelled));
    let log_density = |value: f64, own: usize| {
        let others = levelled.iter().enumerate().filter(|(index, _)| *index != own);
        let kernel = |other: f64| (1.0 + ((value - other) / bandwidth).powi(2) / 5.0).powi(-3);
        others.map(|(_, other)| kernel(*other)).sum::<f64>().ln()
    };

    let first = at.saturating_sub(SEARCH_POINTS).max(2).min(at);
    let last = (at + SEARCH_POINTS).min(values.len().saturating_sub(2)).max(at);
    let mut scores = vec![0.0];
    for (index, &value) in values.iter().enumerate().take(last).skip(first) {
        scores.push(
            scores[index - first] + log_density(value, index) - log_density(value - size, index),
        );
    }
    let best = scores.iter().copied().fold(f64::MIN, f64::max);
    let chances: Vec<_> = scores.iter().map(|score| (score - best).exp()).collect();
    let mut left = chances.iter().sum::<f64>() / 2.0;
    let median = chances.iter().position(|chance| {
        left -= chance;
        left <= 0.0
    });
    median.map_or(proposed, |offset| proposed - at + first + offset)
}

fn near(values: &[f64], at: usize) -> (&[f64], usize) {
    let start = at.saturating_sub(LEVEL_POINTS);
    (&values[start..values.len().min(at + LEVEL_POINTS)], at - start)
}

/// A least-squares fit of a line plus a change that is spread over some points.
struct Fit {
    size: f64,
    error: f64,
    /// The sum of squared residuals.
    squares: f64,
}

impl Fit {
    fn new(values: &[f64], at: usize, width: usize) -> Self {
        let count = values.len() as f64;
        let share = |index: usize| {
            ((index as f64 + 0.5 - at as f64) / (width as f64).max(0.5) + 0.5).clamp(0.0, 1.0)
        };
        let shares: Vec<_> = (0..values.len()).map(share).collect();
        let (values, shares) = (detrended(values), detrended(&shares));
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let leverage = dot(&shares, &shares).max(1e-9);
        let size = dot(&shares, &values) / leverage;
        let squares = (dot(&values, &values) - size * size * leverage).max(SMALLEST_NOISE.powi(2));
        Self { size, error: (squares / (count - 3.0).max(1.0) / leverage).sqrt(), squares }
    }
}

fn detrended(values: &[f64]) -> Vec<f64> {
    let count = values.len() as f64;
    let centre = mean(values.iter().copied()).unwrap_or(0.0);
    let centred =
        || values.iter().enumerate().map(|(at, v)| (at as f64 - (count - 1.0) / 2.0, v - centre));
    let spread = (count * (count * count - 1.0) / 12.0).max(1.0);
    let slope = centred().map(|(place, value)| place * value).sum::<f64>() / spread;
    centred().map(|(place, value)| value - slope * place).collect()
}
