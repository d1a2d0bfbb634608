//! Tail probabilities and quantiles of the normal distribution, Student's t and mixtures of t.

use std::f64::consts::PI;

use statrs::distribution::{Continuous, ContinuousCDF, Normal, StudentsT};

/// The search for a quantile takes its last step once the tail probability is this close, as a
/// ratio. Newton's method roughly squares the error, so that step leaves about a millionth.
const CLOSE_ENOUGH: f64 = 1e-3;

/// The search usually takes under five steps. This many would do even if each only bisected.
const MOST_STEPS: usize = 60;

/// One member of a mixture: Student's t, shifted and scaled.
#[derive(Clone, Copy)]
pub(crate) struct ScaledT {
    pub(crate) centre: f64,
    pub(crate) scale: f64,
}

/// The value that a standard normal exceeds with probability `tail`.
pub(crate) fn normal_quantile(tail: f64) -> f64 {
    -Normal::standard().inverse_cdf(tail)
}

/// The probability that Student's t exceeds `t`.
pub(crate) fn t_tail(t: f64, degrees_of_freedom: f64) -> f64 {
    match StudentsT::new(0.0, 1.0, degrees_of_freedom) {
        // statrs panics on NaN.
        Ok(distribution) if !t.is_nan() => distribution.sf(t),
        _ => f64::NAN,
    }
}

/// The value that Student's t exceeds with probability `tail`, which is at most a half. It takes
/// one degree of freedom or more.
///
/// This inverts [`t_tail`] in a bounded number of steps. statrs' own `inverse_cdf` has no such
/// bound, and the degrees of freedom come from users' data.
pub(crate) fn t_quantile(tail: f64, degrees_of_freedom: f64) -> f64 {
    // The quantile lies between that for unlimited degrees of freedom and that for one.
    let (normal, cauchy) = (normal_quantile(tail), (PI * tail).tan().recip());
    let density = t_density(degrees_of_freedom);
    let start = if degrees_of_freedom > 1.0 { normal } else { cauchy };
    invert(tail, [normal, cauchy], start, |t| (t_tail(t, degrees_of_freedom), density(t)))
}

/// The value that a mixture exceeds with probability `tail`. Its weights sum to one.
pub(crate) fn mixture_quantile(
    mixture: &[(f64, ScaledT)],
    degrees_of_freedom: f64,
    tail: f64,
) -> f64 {
    // A lower tail is the upper tail of the mirror image.
    let (side, tail) = if tail > 0.5 { (-1.0, 1.0 - tail) } else { (1.0, tail) };
    // The mixture's quantile lies among those of its members.
    let standard = t_quantile(tail, degrees_of_freedom);
    let (mut low, mut high, mut start) = (f64::MAX, f64::MIN, 0.0);
    for (weight, member) in mixture {
        let own = side * member.centre + standard * member.scale;
        (low, high, start) = (low.min(own), high.max(own), start + weight * own);
    }
    let density = t_density(degrees_of_freedom);
    let at = |value: f64| {
        mixture.iter().fold((0.0, 0.0), |(probability, slope), (weight, member)| {
            let t = (value - side * member.centre) / member.scale;
            (
                probability + weight * t_tail(t, degrees_of_freedom),
                slope + weight * density(t) / member.scale,
            )
        })
    };
    side * invert(tail, [low, high], start, at)
}

/// The density of Student's t. Its costly normalising constant is worked out only once.
fn t_density(degrees_of_freedom: f64) -> impl Fn(f64) -> f64 {
    let log_peak = StudentsT::new(0.0, 1.0, degrees_of_freedom).map_or(f64::NAN, |t| t.ln_pdf(0.0));
    move |t| {
        (log_peak - (degrees_of_freedom + 1.0) / 2.0 * (t * t / degrees_of_freedom).ln_1p()).exp()
    }
}

/// The value between two bounds that is exceeded with probability `tail`. `at` gives a value's tail
/// probability and density.
///
/// A mixture can have a thousand members, so each call of `at` counts. This is Newton's method on
/// the logarithm of the probability, with bisection where a step would leave the bounds.
fn invert(
    tail: f64,
    [mut low, mut high]: [f64; 2],
    start: f64,
    at: impl Fn(f64) -> (f64, f64),
) -> f64 {
    let mut value = start;
    for _ in 0..MOST_STEPS {
        if low >= high {
            break;
        }
        let (probability, density) = at(value);
        let excess = (probability / tail).ln();
        *if excess > 0.0 { &mut low } else { &mut high } = value;
        let next = value + excess * probability / density;
        let is_inside = (low..=high).contains(&next);
        if excess.abs() < CLOSE_ENOUGH {
            return if next.is_finite() { next.max(low).min(high) } else { value };
        }
        value = if is_inside && next != low && next != high { next } else { low.midpoint(high) };
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_match_the_tables() {
        assert!((normal_quantile(0.025) - 1.959_964).abs() < 1e-6);
        let table = [
            (0.025, 1.0, 12.706_205),
            (0.025, 2.0, 4.302_653),
            (0.005, 5.0, 4.032_143),
            (0.025, 10.0, 2.228_139),
            (0.001, 30.0, 3.385_185),
            (0.025, 1e6, 1.959_966),
        ];
        for (tail, degrees_of_freedom, exact) in table {
            let found = t_quantile(tail, degrees_of_freedom);
            assert!((found / exact - 1.0).abs() < 2e-6, "{found} for {exact}");
        }
    }

    #[test]
    fn the_quantile_inverts_the_tail_probability() {
        for degrees_of_freedom in [1.0, 1.000_001, 1.5, 3.0, 47.3, 4e3, 1e6] {
            for tail in [0.5, 0.4, 0.025, 1e-4, 1e-9] {
                let found = t_tail(t_quantile(tail, degrees_of_freedom), degrees_of_freedom);
                assert!((found / tail - 1.0).abs() < 1e-5, "{tail} at {degrees_of_freedom}");
            }
        }
    }

    #[test]
    fn quantiles_are_found_in_a_mixture_with_distant_modes() {
        let mixture = [(0.6, -3.0, 0.01), (0.399, 2.0, 0.1), (0.001, 0.0, 50.0)]
            .map(|(weight, centre, scale)| (weight, ScaledT { centre, scale }));
        for tail in [0.9999, 0.994, 0.5, 0.4, 0.006, 1e-4] {
            let value = mixture_quantile(&mixture, 8.0, tail);
            let share =
                |(weight, t): &(f64, ScaledT)| weight * t_tail((value - t.centre) / t.scale, 8.0);
            let found: f64 = mixture.iter().map(share).sum();
            assert!((found - tail).abs() < 1e-3 * tail.min(1.0 - tail), "{found} for {tail}");
        }
    }

    #[test]
    fn nonsense_gives_nan_and_no_panic() {
        assert!(t_tail(f64::NAN, 3.0).is_nan() && t_tail(1.0, 0.0).is_nan());
        let broken = ScaledT { centre: f64::NAN, scale: 0.0 };
        assert!(mixture_quantile(&[(1.0, broken)], 3.0, 0.025).is_nan());
    }
}
