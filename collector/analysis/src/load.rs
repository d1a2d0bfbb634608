//! How a metric depends on load: a regression of log value on log load, fitted to the movement within short periods.

/// The history is cut into this many periods, each with a level of its own, so that a deploy or a
/// drift is not taken for an effect of load. Leaving out one at a time (a jackknife) gives the
/// curve's error.
pub(crate) const PERIODS: usize = 8;

/// What slope and curvature are plausible before any data are seen, as standard deviations.
const PRIOR: [f64; 2] = [0.7, 0.5];

/// The model error that is always assumed, as a share of the slope and of the curvature.
const MISFIT: [f64; 2] = [0.03, 0.1];

/// A slope below this shows a closed loop: each client waits for its last reply, so higher latency lowers the load.
const CLOSED_LOOP_SLOPE: f64 = -0.5;

/// The least residual variance assumed, so that the prior still counts in a perfect fit.
const SMALLEST_VARIANCE: f64 = 1e-6;

/// With this many degrees of freedom or fewer, the residual variance is not estimated but taken to be very large.
const FEWEST_DEGREES_OF_FREEDOM: f64 = 4.0;

/// The least determinant, relative to the diagonal, so that collinear terms cause no division by
/// zero.
const SINGULAR: f64 = 1e-12;

/// The bend stops growing at about twenty times the usual load, so that it stays finite.
const FURTHEST_BEND: f64 = 3.0;

/// The change in log value as a function of the log load. Load is relative to the usual load.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct LoadCurve {
    pub(crate) slope: f64,
    pub(crate) curvature: f64,
    /// The standard errors of slope and bend.
    pub(crate) errors: [f64; 2],
}

/// Sums of products of load, its bend and the value, by period.
#[derive(Default)]
pub(crate) struct LoadFit {
    periods: [[[f64; 3]; 3]; PERIODS],
    degrees_of_freedom: f64,
}

/// The curve's second term. Near the usual load it is the square of the log load. Further out it
/// flattens toward idle and steepens under load, as a queue's delay does.
pub(crate) fn bend(load: f64) -> f64 {
    2.0 * (load.min(FURTHEST_BEND).exp_m1() - load.min(FURTHEST_BEND))
}

impl LoadCurve {
    pub(crate) fn at(&self, load: f64) -> f64 {
        self.slope * load + self.curvature * bend(load)
    }

    /// Like [`Self::at`], but takes the load as a multiple of the usual load instead of as its logarithm.
    pub(crate) fn at_ratio(&self, ratio: f32) -> f32 {
        let (log, capped) = (ratio.ln(), ratio.min(FURTHEST_BEND.exp() as f32));
        let bend = 2.0 * (capped - 1.0 - log.min(FURTHEST_BEND as f32));
        self.slope as f32 * log + self.curvature as f32 * bend
    }

    /// The error that correcting for a `shift` in log load adds to a change. Returns two standard deviations: for the
    /// change being too high, and for it being too low.
    ///
    /// Less load is assumed never to slow a host. So even if the curve is uncertain, the slope cannot
    /// be too steep by more than its own size.
    pub(crate) fn doubt(&self, shift: f64) -> [f64; 2] {
        let steeper = (self.errors[0] * shift).hypot(self.errors[1] * bend(shift));
        let flatter = steeper.min((self.slope * shift).abs() / 3.0);
        if shift > 0.0 { [steeper, flatter] } else { [flatter, steeper] }
    }

    /// Whether load is an effect of the metric. Correcting for load would then hide every slowdown.
    pub(crate) fn is_closed_loop(&self) -> bool {
        self.slope < CLOSED_LOOP_SLOPE
    }
}

impl LoadFit {
    /// Adds the pairs of log load and log value that one series has in one period.
    pub(crate) fn add(&mut self, period: usize, pairs: impl Iterator<Item = (f64, f64)> + Clone) {
        let rows = pairs.map(|(load, value)| [load, bend(load), value]);
        let (mut count, mut totals) = (0.0, [0.0; 3]);
        for row in rows.clone() {
            count += 1.0;
            totals = std::array::from_fn(|at| totals[at] + row[at]);
        }
        let means = totals.map(|total| total / count);
        let sums = &mut self.periods[period.min(PERIODS - 1)];
        for row in rows {
            let row: [f64; 3] = std::array::from_fn(|at| row[at] - means[at]);
            for (sums, left) in sums.iter_mut().zip(row) {
                *sums = std::array::from_fn(|at| sums[at] + left * row[at]);
            }
        }
        self.degrees_of_freedom += f64::max(count - 1.0, 0.0);
    }

    pub(crate) fn curve(&self) -> LoadCurve {
        let all = self.without(None);
        let rough = solve(&all, SMALLEST_VARIANCE).0;
        let unexplained = all[2][2] - rough[0] * all[0][2] - rough[1] * all[1][2];
        let noise = if self.degrees_of_freedom > FEWEST_DEGREES_OF_FREEDOM {
            unexplained / (self.degrees_of_freedom - 2.0)
        } else {
            1.0
        };
        let noise = noise.max(SMALLEST_VARIANCE);
        let (best, variances) = solve(&all, noise);
        let others: [_; PERIODS] =
            std::array::from_fn(|at| solve(&self.without(Some(at)), noise).0);
        let errors = std::array::from_fn(|at| {
            let jackknife: f64 = others.iter().map(|other| (other[at] - best[at]).powi(2)).sum();
            jackknife.max(variances[at]).sqrt().hypot(MISFIT[at] * best[at])
        });
        LoadCurve { slope: best[0], curvature: best[1], errors }
    }

    fn without(&self, left_out: Option<usize>) -> [[f64; 3]; 3] {
        let kept = || (0..PERIODS).filter(|at| Some(*at) != left_out).map(|at| &self.periods[at]);
        std::array::from_fn(|row| std::array::from_fn(|at| kept().map(|sums| sums[row][at]).sum()))
    }
}

/// Solves for slope and curvature, and their variances. This is ridge regression: the prior shrinks
/// both toward zero if load varied little.
fn solve(sums: &[[f64; 3]; 3], noise: f64) -> ([f64; 2], [f64; 2]) {
    let [first, second] = [0, 1].map(|at| sums[at][at] + noise / PRIOR[at].powi(2));
    let cross = sums[0][1];
    let determinant = (first * second - cross * cross).max(SINGULAR * first * second);
    let slope = (second * sums[0][2] - cross * sums[1][2]) / determinant;
    let curvature = (first * sums[1][2] - cross * sums[0][2]) / determinant;
    ([slope, curvature], [noise * second / determinant, noise * first / determinant])
}
