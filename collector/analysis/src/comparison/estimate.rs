//! An estimated change, and how its sources of uncertainty combine into an interval.

use super::stalls::Stalls;
use crate::distributions::t_quantile;

/// A change in logarithms. Higher is worse.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Estimate {
    /// The change in level, which leaves out stalls.
    pub(crate) level: f64,
    pub(crate) variance: f64,
    pub(crate) degrees_of_freedom: f64,
    /// Further variances, which each count only toward one end: the lower and the upper.
    pub(crate) one_sided: [f64; 2],
    /// How much of the change looks like a warm-up that is still fading.
    pub(crate) fading: f64,
    /// How much of the change a trend from before the patch would explain, in blocks that have no control.
    pub(crate) trend: f64,
    /// The largest possible bias of the values. More data do not reduce it.
    pub(crate) error: f64,
    pub(crate) stalls: Option<Stalls>,
}

impl Estimate {
    /// The estimated change. It includes stalls only if they recur.
    pub(crate) fn change(&self) -> f64 {
        self.level
            + self.stalls.filter(|stalls| stalls.recur).map_or(0.0, |stalls| stalls.cost(0.0))
    }

    /// The change including every unusual spike, even a single one.
    pub(crate) fn untrimmed(&self) -> f64 {
        self.level + self.stalls.map_or(0.0, |stalls| stalls.cost(0.0))
    }

    /// The true change lies beyond each end with probability `tail`.
    pub(crate) fn interval(&self, tail: f64) -> [f64; 2] {
        self.reaching(t_quantile(tail, self.degrees_of_freedom))
    }

    /// The interval that reaches this many standard deviations to each side.
    pub(crate) fn reaching(&self, sds: f64) -> [f64; 2] {
        let reach = |end: usize, errors: f64| {
            let stalls = self.stalls.filter(|stalls| stalls.recur);
            let of_stalls = stalls.map_or(0.0, |stalls| stalls.cost(errors) - stalls.cost(0.0));
            of_stalls.hypot(sds * (self.variance + self.one_sided[end]).sqrt())
        };
        let (below, above) = (reach(0, -sds), reach(1, sds));
        let (below, above) =
            (below + self.fading + self.trend.max(0.0), above - self.trend.min(0.0));
        [self.change() - below - self.error, self.change() + above + self.error]
    }

    /// The margin of error below the estimate, at `sds` standard deviations. It ignores the uncertainty of stalls.
    pub(crate) fn margin(&self, sds: f64) -> f64 {
        sds * (self.variance + self.one_sided[0]).sqrt()
            + self.fading
            + self.trend.max(0.0)
            + self.error
    }
}

/// Adds up independent variances, each with its degrees of freedom (by Satterthwaite's rule).
pub(super) fn sum_of_variances(parts: &[(f64, f64)]) -> (f64, f64) {
    let total: f64 = parts.iter().map(|(variance, _)| variance).sum();
    let doubt: f64 = parts.iter().map(|(size, freedom)| size * size / freedom.max(1.0)).sum();
    (total, (total * total / doubt).max(1.0))
}
