//! Tail probabilities and quantiles.

use std::f64::consts::PI;

use statrs::distribution::{
    Binomial, Continuous, ContinuousCDF, DiscreteCDF, Normal, Poisson, StudentsT,
};

/// The probability on each side of a 95% interval.
pub(crate) const TAIL: f64 = 0.025;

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
/// statrs' own `inverse_cdf` has no bound on its steps, and the degrees of freedom come from users'
/// data. This is Newton's method on the logarithms, in which the tail is nearly a straight line.
pub(crate) fn t_quantile(tail: f64, degrees_of_freedom: f64) -> f64 {
    let Ok(distribution) = StudentsT::new(0.0, 1.0, degrees_of_freedom) else { return f64::NAN };
    // The quantile lies between that for unlimited degrees of freedom and that for one.
    let (normal, cauchy) = (normal_quantile(tail), (PI * tail).tan().recip());
    let mut value = normal;
    for _ in 0..f64::MANTISSA_DIGITS {
        let probability = t_tail(value, degrees_of_freedom);
        let step =
            (probability / tail).ln() * probability / (value * distribution.ln_pdf(value).exp());
        if !step.is_finite() || step.abs() < f64::from(f32::EPSILON) {
            break;
        }
        value = (value * step.exp()).min(cauchy);
    }
    value
}

/// The probability of `seen` events or more, where `expected` come on average.
pub(crate) fn poisson_tail(seen: usize, expected: f64) -> f64 {
    match (seen.checked_sub(1), Poisson::new(expected)) {
        (None, _) => 1.0,
        (Some(fewer), Ok(counts)) => counts.sf(fewer as u64),
        (Some(_), Err(_)) => 0.0,
    }
}

/// The probability of `seen` successes or more in `tries`, each with this `chance`.
pub(crate) fn binomial_tail(seen: usize, tries: usize, chance: f64) -> f64 {
    match (seen.checked_sub(1), Binomial::new(chance, tries as u64)) {
        (Some(fewer), Ok(counts)) => counts.sf(fewer as u64),
        _ => 1.0,
    }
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
    fn tails_of_counts_match_their_formulas() {
        assert!((poisson_tail(2, 1.0) - (1.0 - 2.0 / std::f64::consts::E)).abs() < 1e-12);
        assert!((binomial_tail(3, 3, 0.5) - 0.125).abs() < 1e-12);
        assert_eq!(
            [poisson_tail(0, 1.0), poisson_tail(1, 0.0), binomial_tail(0, 3, 0.5)],
            [1.0, 0.0, 1.0]
        );
    }

    #[test]
    fn nonsense_gives_nan_and_no_panic() {
        assert!(t_tail(f64::NAN, 3.0).is_nan() && t_tail(1.0, 0.0).is_nan());
        assert!(t_quantile(0.025, f64::NAN).is_nan());
    }
}
