//! A reading in two bytes, so that a fleet's panel fits in memory. It is exact to 0.03%.

use std::sync::LazyLock;

/// 0 is a missing reading, and 1 is zero. The others are steps of one factor each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Code(u16);

/// The code of 1. Codes reach from 0.00001 to 10,000,000,000,000.
const ONE: f64 = 18_200.0;
/// The logarithm of the factor between two neighbouring codes.
const STEP: f64 = 0.000_633;

static VALUES: LazyLock<Vec<f32>> = LazyLock::new(|| {
    let value = |code: u16| ((f64::from(code) - ONE) * STEP).exp() as f32;
    [f32::NAN, 0.0].into_iter().chain((2..=u16::MAX).map(value)).collect()
});

impl Code {
    pub(super) const MISSING: Self = Self(0);

    pub(super) fn of(value: Option<f64>) -> Self {
        match value {
            Some(0.0) => Self(1),
            Some(value) if value > 0.0 => Self((ONE + value.ln() / STEP).round().max(2.0) as u16),
            _ => Self::MISSING,
        }
    }

    /// NaN for a missing reading.
    pub(super) fn value(self) -> f32 {
        VALUES[usize::from(self.0)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_comes_back_to_three_digits_and_a_gap_is_no_zero() {
        let mut random = fastrand::Rng::with_seed(1);
        for value in (0..10_000).map(|_| 10f64.powf(18.0 * random.f64() - 5.0)) {
            let found = f64::from(Code::of(Some(value)).value());
            assert!((found / value - 1.0).abs() < 0.000_32, "{found} for {value}");
        }
        assert_eq!(Code::of(Some(0.0)).value(), 0.0);
        assert!([None, Some(f64::NAN), Some(-1.0)].iter().all(|v| Code::of(*v).value().is_nan()));
    }
}
