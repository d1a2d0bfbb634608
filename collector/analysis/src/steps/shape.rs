//! Looks closely at one step between two levels: where it is, how large, and whether it is a ramp.

use crate::stats::{SMALLEST_NOISE, mean, point_noise, robust_sd};

/// How many points on each side of a step give its levels.
pub(super) const LEVEL_POINTS: usize = 100;

/// How far a step may be moved from where it was proposed.
const SEARCH_POINTS: usize = 30;

/// A change spread over this many points or more is a drift.
const NARROWEST_RAMP: usize = 16;

/// A ramp replaces a step only if its sum of squares is lower by this many times the noise's variance.
const RAMP_WINS: f64 = 6.0;

/// How many standard errors show that there is a drift around a step.
const DRIFT_SDS: f64 = 3.0;

/// A step's size is estimated with and without a drift. The difference between the two estimates has three quarters of
/// the variance of the first, and so this share of its standard error.
const GAP_ERROR_SHARE: f64 = 0.87;

/// Within a drift, the lines fitted before and after a step must be this many standard errors
/// apart.
const STEP_IN_DRIFT_SDS: f64 = 4.0;

/// A fitted line has this many times the variance at its end that it has in its middle.
const END_OF_LINE_VARIANCE: f64 = 4.0;

/// The bandwidth of the kernel density estimate, in standard deviations of the values.
const BANDWIDTH: f64 = 0.2;

/// Avoids dividing by zero where a ramp is so wide that it equals the line.
const SMALLEST_LEVERAGE: f64 = 1e-9;

/// The difference between the levels, less what a clear drift through both accounts for.
pub(super) fn size(values: &[f64], at: usize) -> f64 {
    let (values, at) = near(values, at);
    let plain = mean(values[at..].iter().copied()).zip(mean(values[..at].iter().copied()));
    let plain = plain.map_or(0.0, |(after, before)| after - before);
    let fit = StepFit::new(values, at, 0);
    let drifts = (plain - fit.size).abs() > DRIFT_SDS * fit.error * GAP_ERROR_SHARE;
    if drifts { fit.size } else { plain }
}

/// Whether a step explains the values better than a steady drift or a ramp does.
pub(super) fn is_sharp(values: &[f64], at: usize) -> bool {
    let (values, at) = near(values, at);
    let step = StepFit::new(values, at, 0);
    let noise = step.squares / values.len() as f64;
    // Autocorrelated noise forms ramps by chance, so there a ramp must fit better by more.
    let inflation = (noise / point_noise(values).powi(2)).max(1.0).powi(2);
    let sides = [LinearTrend::new(&values[..at]), LinearTrend::new(&values[at..])];
    let direction = (sides[1].centre - sides[0].centre).signum();
    let drifts =
        sides.iter().any(|side| side.slope * direction > DRIFT_SDS * (noise / side.spread).sqrt());
    // A drift is easily mistaken for a series of steps. So within a drift, require a gap between the lines that are
    // fitted before and after the step.
    let gap = sides[1].centre
        - sides[0].centre
        - (sides[0].slope * sides[0].count + sides[1].slope * sides[1].count) / 2.0;
    let gap_error =
        (END_OF_LINE_VARIANCE * noise * (1.0 / sides[0].count + 1.0 / sides[1].count)).sqrt();
    (!drifts || gap * direction > STEP_IN_DRIFT_SDS * gap_error)
        && best_ramp(values, at) > step.squares - RAMP_WINS * noise * inflation
}

/// Whether two steps that follow closely are better taken for one ramp.
pub(super) fn are_one_ramp(values: &[f64], first: usize, second: usize) -> bool {
    if second - first > LEVEL_POINTS {
        return false;
    }
    let (start, end) =
        (first.saturating_sub(LEVEL_POINTS), values.len().min(second + LEVEL_POINTS));
    let squares = |level: &[f64]| {
        let centre = mean(level.iter().copied()).unwrap_or(0.0);
        level.iter().map(|value| (value - centre).powi(2)).sum::<f64>()
    };
    let stairs = squares(&values[start..first])
        + squares(&values[first..second])
        + squares(&values[second..end]);
    best_ramp(&values[start..end], usize::midpoint(first, second) - start) < stairs
}

/// The least sum of squares that a line and a ramp through `at` leave.
fn best_ramp(values: &[f64], at: usize) -> f64 {
    // Each width is a third more than the last, and is tried at five places a quarter of it apart.
    let widths = std::iter::successors(Some(NARROWEST_RAMP), |width| Some(width * 4 / 3));
    let ramps = widths.take_while(|width| *width <= values.len()).flat_map(|width| {
        (0..=4).map(move |quarters| ((at + width * quarters / 4).saturating_sub(width / 2), width))
    });
    ramps
        .map(|(centre, width)| StepFit::new(values, centre, width).squares)
        .fold(f64::MAX, f64::min)
}

/// A likelihood ratio test of the step against no step, as an approximate z-score. It assumes independent noise.
pub(super) fn z_score(values: &[f64], at: usize) -> f64 {
    let rough = size(values, at);
    let (values, at) = near(values, at);
    let bandwidth = KernelDensity::new(values, at, rough).bandwidth;
    let likelihood = |size: f64| {
        let density = KernelDensity { bandwidth, ..KernelDensity::new(values, at, size) };
        density
            .levelled
            .iter()
            .enumerate()
            .map(|(own, value)| density.log_at(*value, own))
            .sum::<f64>()
    };
    (2.0 * (likelihood(rough) - likelihood(0.0))).max(0.0).sqrt()
}

/// The most likely position of a step near `proposed`: the posterior median, under a kernel density estimate of the
/// noise. Cloud noise is skewed and often has two modes, and its sharp edges locate a step better than its mean does.
pub(super) fn locate(values: &[f64], proposed: usize) -> usize {
    let size = size(values, proposed);
    let (values, at) = near(values, proposed);
    let density = KernelDensity::new(values, at, size);
    let first = at.saturating_sub(SEARCH_POINTS).max(2).min(at);
    let last = (at + SEARCH_POINTS).min(values.len().saturating_sub(2)).max(at);
    let mut scores = vec![0.0];
    for (index, &value) in values.iter().enumerate().take(last).skip(first) {
        scores.push(
            scores[index - first] + density.log_at(value, index)
                - density.log_at(value - size, index),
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

/// The distribution of the values around a step, after the step is subtracted.
struct KernelDensity {
    levelled: Vec<f64>,
    bandwidth: f64,
}

impl KernelDensity {
    fn new(values: &[f64], at: usize, size: f64) -> Self {
        let level = |(index, value): (usize, &f64)| if index < at { *value } else { value - size };
        let levelled: Vec<_> = values.iter().enumerate().map(level).collect();
        let centre = mean(levelled.iter().copied()).unwrap_or(0.0);
        let scatter = robust_sd(levelled.iter().map(|value| value - centre)).unwrap_or(0.0);
        Self { bandwidth: BANDWIDTH * scatter.max(point_noise(&levelled)), levelled }
    }

    /// The log density at `value`, up to a constant. It leaves out the point at index `own`, so that no
    /// point raises its own likelihood.
    fn log_at(&self, value: f64, own: usize) -> f64 {
        let others = self.levelled.iter().enumerate().filter(|(index, _)| *index != own);
        // Student's t with five degrees of freedom, whose heavy tails tolerate stray points.
        let kernel = |other: f64| (1.0 + ((value - other) / self.bandwidth).powi(2) / 5.0).powi(-3);
        others.map(|(_, other)| kernel(*other)).sum::<f64>().ln()
    }
}

/// A least-squares fit of a line plus a change that is spread over some points.
pub(super) struct StepFit {
    pub(super) size: f64,
    pub(super) error: f64,
    /// The sum of squared residuals.
    squares: f64,
}

impl StepFit {
    pub(super) fn new(values: &[f64], at: usize, width: usize) -> Self {
        let count = values.len() as f64;
        let share = |index: usize| {
            ((index as f64 + 0.5 - at as f64) / (width as f64).max(0.5) + 0.5).clamp(0.0, 1.0)
        };
        let shares: Vec<_> = (0..values.len()).map(share).collect();
        let (values, shares) = (detrended(values), detrended(&shares));
        let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
        let leverage = dot(&shares, &shares).max(SMALLEST_LEVERAGE);
        let size = dot(&shares, &values) / leverage;
        let squares = (dot(&values, &values) - size * size * leverage).max(SMALLEST_NOISE.powi(2));
        Self { size, error: (squares / (count - 3.0).max(1.0) / leverage).sqrt(), squares }
    }
}

/// A least-squares line through values that are one apart.
struct LinearTrend {
    count: f64,
    centre: f64,
    slope: f64,
    /// The sum of squared distances from the middle.
    spread: f64,
}

impl LinearTrend {
    fn new(values: &[f64]) -> Self {
        let count = values.len() as f64;
        let centre = mean(values.iter().copied()).unwrap_or(0.0);
        let spread = (count * (count * count - 1.0) / 12.0).max(1.0);
        let products = values.iter().enumerate().map(|(at, value)| at as f64 * (value - centre));
        Self { count, centre, slope: products.sum::<f64>() / spread, spread }
    }

    fn at(&self, index: usize) -> f64 {
        self.centre + self.slope * (index as f64 - (self.count - 1.0) / 2.0)
    }
}

fn detrended(values: &[f64]) -> Vec<f64> {
    let line = LinearTrend::new(values);
    values.iter().enumerate().map(|(index, value)| value - line.at(index)).collect()
}
