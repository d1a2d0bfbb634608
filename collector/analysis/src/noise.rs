//! The noise model: how large an error a comparison has when there is no patch.
//!
//! An A/A test compares the mean of some unpatched blocks with that of as many blocks just before them. The true change
//! is zero, so what it finds is noise. Tests are run at every earlier date and at several lengths, as for an Allan
//! variance. How fast their errors shrink with length shows how much of the noise is jitter (white noise), which
//! averages away, and how much is wander (autocorrelated noise), which does not.
//!
//! A short history cannot determine that mix exactly. So every mix on a grid is kept, weighted by how well it explains
//! the tests (Bayesian model averaging). The more the mixes disagree, the wider the interval.

use crate::stats::{
    SMALLEST_NOISE, SPIKE_SDS, mean, median, normalise, point_noise, weighted_mean,
};

/// The lengths of the tests, in blocks. For hourly blocks, the long ones are whole days.
const LENGTHS: [usize; 8] = [1, 3, 6, 12, 24, 48, 96, 192];
/// Wander is modelled as an AR(1) process with one of these time constants ("memories"), in blocks.
const MEMORIES: [f64; 3] = [2.0, 8.0, 32.0];
/// How large the fading wander may be, as a multiple of the jitter's variance.
const WANDERS: [f64; 4] = [0.3, 1.5, 6.0, 30.0];
/// How far a series may drift over the whole history, in multiples of the jitter's variance, each with
/// its prior weight.
const DRIFTS: [(f64, f64); 6] =
    [(0.0, 0.6), (0.5, 0.112), (3.0, 0.07), (20.0, 0.049), (150.0, 0.0315), (1500.0, 0.0175)];
/// No length counts as more independent tests than this, since real noise fits no mix exactly.
const MOST_TESTS: f64 = 100.0;
/// A host's own tests of one length count as at most this many, since a host that was stable may not stay so.
const MOST_OWN_TESTS: f64 = 8.0;
/// A block is a spike if it is far from the median of this many blocks. So a spike can be up to two blocks long.
const SPIKE_WINDOW: usize = 5;

/// The number of kinds of noise: jitter, wander with each time constant, a random walk, and a linear trend.
const KINDS: usize = MEMORIES.len() + 3;

/// The variance of one comparison under each kind of noise, at unit size.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Terms([f64; KINDS]);

/// The results of A/A tests. For each length that fits in the history: the mean squared error, and the
/// number of independent tests.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tests(Vec<(f64, f64)>);

/// The fitted noise model: a weighted average of the mixes of noise that explain the A/A tests.
#[derive(Clone, Debug, Default)]
pub(crate) struct Noise {
    /// The expected variance of each kind of noise, and the expected product of each two.
    mean: Terms,
    products: [Terms; KINDS],
    tests: f64,
}

impl Terms {
    /// The terms for the mean of `after` blocks minus the mean of `before` blocks. The middles of the two periods are
    /// `distance` blocks apart.
    pub(crate) fn of(after: f64, before: f64, distance: f64) -> Self {
        let gap = (distance - (after + before) / 2.0).max(0.0);
        let mut terms = Self::default();
        terms.0[0] = after.recip() + before.recip();
        for (term, memory) in terms.0[1..].iter_mut().zip(MEMORIES) {
            let (a, b) = (after / memory, before / memory);
            // The covariance of an AR(1) process's mean over a period with its value at the edge of that period.
            let [edge_a, edge_b] = [a, b].map(|length| -(-length).exp_m1() / length);
            let variances = 2.0 * (1.0 - edge_a) / a + 2.0 * (1.0 - edge_b) / b;
            *term = variances - 2.0 * edge_a * edge_b * (-gap / memory).exp();
        }
        terms.0[MEMORIES.len() + 1] = (after + before) / 3.0 + gap;
        terms.0[MEMORIES.len() + 2] = ((after + before) / 2.0 + gap).powi(2);
        terms
    }

    /// Adds an independent comparison whose variance is multiplied by `factor`.
    pub(crate) fn add(&mut self, other: &Self, factor: f64) {
        for (sum, term) in self.0.iter_mut().zip(other.0) {
            *sum += factor * term;
        }
    }

    fn dot(&self, other: &Self) -> f64 {
        self.0.iter().zip(other.0).map(|(a, b)| a * b).sum()
    }
}

impl Tests {
    /// Runs the A/A tests on one series, which is in time order. Spikes are clipped, because they are
    /// judged separately.
    pub(crate) fn on(values: &[f64]) -> Self {
        let mut totals = vec![0.0];
        for value in without_spikes(values) {
            totals.push(totals[totals.len() - 1] + value);
        }
        let at_length = |length: usize| {
            let dates = (length..values.len() - length + 1).rev().step_by(length.div_ceil(2));
            let count = dates.len() as f64;
            let miss = |at: usize| totals[at + length] - 2.0 * totals[at] + totals[at - length];
            let squares: f64 = dates.map(|at| (miss(at) / length as f64).powi(2)).sum();
            let independent = values.len() as f64 / (2 * length) as f64;
            ((squares / count).max(SMALLEST_NOISE.powi(2)), independent)
        };
        let lengths = LENGTHS.into_iter().take_while(|length| 2 * length <= values.len());
        Self(lengths.map(at_length).collect())
    }

    /// Pools in the tests of a series that is `factor` times as noisy, after scaling them down by that factor.
    pub(crate) fn add(&mut self, other: &Self, factor: f64) {
        self.0.resize(self.0.len().max(other.0.len()), (0.0, 0.0));
        for ((square, count), (more, weight)) in self.0.iter_mut().zip(&other.0) {
            *count += weight;
            *square += (more / factor - *square) * weight / *count;
        }
    }

    /// The tests of a typical one of these hosts.
    pub(crate) fn typical(hosts: &[&Self]) -> Self {
        // Scale all hosts to the same noise level first, so that the noisiest does not decide how noise
        // varies with length.
        let size = |tests: &Self| {
            let shorter = tests.0.iter().take(LENGTHS.len() / 2);
            mean(shorter.map(|(square, _)| square.ln())).map(f64::exp)
        };
        let usual = median(hosts.iter().filter_map(|tests| size(tests))).unwrap_or(1.0);
        let mut typical = Self::default();
        for tests in hosts {
            typical.add(tests, size(tests).unwrap_or(usual) / usual);
        }
        typical
    }

    /// How many times as noisy as the `typical` host this one is, in a comparison of `blocks` blocks.
    /// The lengths near that one count the most: a host that swings within each day may be stable
    /// from one day to the next.
    pub(crate) fn factor(&self, typical: &Self, blocks: f64) -> Option<f64> {
        let ratios = self.0.iter().zip(&typical.0).zip(LENGTHS).map(|((own, usual), length)| {
            let octaves = (length as f64 / blocks).log2();
            let doubt = (1.0 + octaves * octaves) / MOST_OWN_TESTS;
            ((own.1.recip() + doubt).recip(), own.0 / usual.0)
        });
        weighted_mean(ratios)
    }
}

impl Noise {
    /// Fits the model to the tests of a history of `blocks` blocks. `None` if there are too few tests. The last
    /// argument multiplies the prior weights of the three largest drifts.
    pub(crate) fn fit(tests: &Tests, blocks: usize, large_drift_prior: f64) -> Option<Self> {
        let mut results = Vec::new();
        for (&(square, count), length) in tests.0.iter().zip(LENGTHS.map(|length| length as f64)) {
            // Overlapping tests hold about twice as much information as tests that do not overlap.
            results.push((Terms::of(length, length, length), square, MOST_TESTS.min(2.0 * count)));
        }
        let total: f64 = results.iter().map(|(.., count)| count).sum();
        if total < 2.0 {
            return None;
        }
        let mut fits = Vec::new();
        for (prior, mix) in mixes(blocks as f64, large_drift_prior) {
            let (mut scale, mut log_expected) = (0.0, 0.0);
            for (terms, square, count) in &results {
                let expected = mix.dot(terms);
                scale += count / total * square / expected;
                log_expected += count * expected.ln();
            }
            let score = prior.ln() - 0.5 * (log_expected + total * f64::ln(scale));
            fits.push((score, Terms(mix.0.map(|share| share * scale))));
        }
        let mut noise = Self { tests: total, ..Self::default() };
        for (weight, mix) in normalise(fits) {
            noise.mean.add(&mix, weight);
            for (products, share) in noise.products.iter_mut().zip(mix.0) {
                products.add(&mix, weight * share);
            }
        }
        Some(noise)
    }

    pub(crate) fn variance(&self, terms: &Terms) -> f64 {
        self.mean.dot(terms)
    }

    /// The share of a comparison's noise that is a linear trend, as a ratio of standard deviations.
    pub(crate) fn share_of_trend(&self, terms: &Terms) -> f64 {
        (self.mean.0[KINDS - 1] * terms.0[KINDS - 1] / self.variance(terms)).sqrt()
    }

    /// A comparison's error as a Student's t distribution: its squared scale and its degrees of freedom. Few tests, or
    /// mixes that disagree, give few degrees of freedom.
    pub(crate) fn as_student(&self, terms: &Terms) -> (f64, f64) {
        let variance = self.variance(terms);
        let square = Terms(self.products.map(|products| products.dot(terms))).dot(terms);
        let doubt = (square / (variance * variance) - 1.0).max(0.0);
        // Match the moments of a scaled inverse chi-squared distribution. With d degrees of freedom, its relative
        // variance is 2 / (d - 4), and its mean is d / (d - 2) times the squared scale.
        let inverse = doubt / (4.0 * doubt + 2.0);
        (variance * (1.0 - 2.0 * inverse), (inverse + self.tests.recip()).recip())
    }
}

/// Clips each value to within `SPIKE_SDS` standard deviations of the median of its neighbours (winsorising).
fn without_spikes(values: &[f64]) -> Vec<f64> {
    if values.len() < SPIKE_WINDOW {
        return values.to_vec();
    }
    let reach = f64::from(SPIKE_SDS) * point_noise(values);
    let limited = |(at, value): (usize, &f64)| {
        let from = at.saturating_sub(SPIKE_WINDOW / 2).min(values.len() - SPIKE_WINDOW);
        let mut around: [f64; SPIKE_WINDOW] = std::array::from_fn(|at| values[from + at]);
        around.sort_unstable_by(f64::total_cmp);
        let middle = around[SPIKE_WINDOW / 2];
        value.clamp(middle - reach, middle + reach)
    };
    values.iter().enumerate().map(limited).collect()
}

/// Every mix of noise for a history of this many blocks, with its prior weight. The jitter's variance is fixed at 1.
fn mixes(blocks: f64, large_drift_prior: f64) -> Vec<(f64, Terms)> {
    // A time constant is considered only if the history is long enough to see the wander decay.
    let memories = MEMORIES.iter().filter(|memory| 4.0 * **memory <= blocks).count();
    let mut wanders = vec![(1.0, 0, 0.0)];
    for memory in 0..memories {
        let prior = 2.0 / (memories * WANDERS.len()) as f64;
        wanders.extend(WANDERS.map(|size| (prior, memory, size)));
    }
    let mut mixes = Vec::new();
    for (prior, memory, size) in wanders {
        for (at, (drift, weight)) in DRIFTS.into_iter().enumerate() {
            let drift_prior =
                if 2 * at < DRIFTS.len() { weight } else { weight * large_drift_prior };
            let mut mix = Terms::default();
            mix.0[0] = 1.0;
            mix.0[1 + memory] = size;
            // A drift may be a random walk, or a steady trend such as growth.
            let (mut walk, mut trend, drift) = (mix, mix, drift * f64::sqrt(1.0 + size));
            walk.0[MEMORIES.len() + 1] = drift / blocks;
            trend.0[MEMORIES.len() + 2] = drift / (blocks * blocks);
            mixes.extend([(prior * drift_prior, walk), (prior * drift_prior, trend)]);
        }
    }
    mixes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_test_misses_by_the_difference_of_two_neighbouring_means() {
        // Each neighbour differs by 1. Three blocks average 1/3 or 2/3, and six always average 1/2.
        let tests = Tests::on(&[0.0, 1.0].repeat(6));
        assert_eq!(tests.0[0], (1.0, 6.0));
        assert!((tests.0[1].0 - 1.0 / 9.0).abs() < 1e-12 && tests.0[1].1 == 2.0);
        assert_eq!(tests.0[2], (SMALLEST_NOISE.powi(2), 1.0));
    }

    /// Sums the covariances of every pair of blocks, each block cut into 20 moments.
    #[test]
    fn the_formulas_match_a_plain_sum_of_covariances() {
        let (after, before, gap) = (6, 12, 3);
        let mut moments = Vec::from_iter((0..20 * before).map(|at| (at, -1.0 / before as f64)));
        let later = 20 * (before + gap)..20 * (before + gap + after);
        moments.extend(later.map(|at| (at, 1.0 / after as f64)));
        let sum = |covariance: &dyn Fn(f64, f64) -> f64| {
            let pairs = moments.iter().flat_map(|a| moments.iter().map(move |b| (a, b)));
            let term = |(a, b): (&(i32, f64), &(i32, f64))| {
                a.1 * b.1 * covariance(f64::from(a.0) / 20.0, f64::from(b.0) / 20.0) / 400.0
            };
            pairs.map(term).sum::<f64>()
        };
        let Terms([jitter, _, wander, _, walk, trend]) = Terms::of(6.0, 12.0, 12.0);
        assert_eq!(jitter, 0.25);
        assert!((wander - sum(&|s, t| (-(s - t).abs() / 8.0).exp())).abs() < 1e-3);
        assert!((walk - sum(&f64::min)).abs() < 1e-2);
        assert!((trend - sum(&|s, t| s * t)).abs() < 1e-6);
    }

    #[test]
    fn jitter_averages_away_and_a_random_walk_does_not() {
        let mut random = fastrand::Rng::with_seed(1);
        // Each step has a variance of 1/12.
        let steps = Vec::from_iter((0..2000).map(|_| random.f64() - 0.5));
        let walk = Vec::from_iter((0..2000).map(|at| steps[..at].iter().sum::<f64>()));
        for (series, exact) in [(steps, 2.0 / 24.0 / 12.0), (walk, 16.0 / 12.0)] {
            let noise = Noise::fit(&Tests::on(&series), 2000, 1.0).unwrap();
            let ratio = noise.variance(&Terms::of(24.0, 24.0, 24.0)) / exact;
            assert!((0.7..1.4).contains(&ratio), "{ratio}");
        }
    }
}
