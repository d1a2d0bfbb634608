//! How much a patch may cost. The gate asks for each figure that it checks.

use patchwatch_summary::{Metric, Purpose};

use crate::{CPU_LIMIT_PCT, Labels, Part};

/// The cost allowed where nobody has said otherwise, in percent.
pub const USUAL_COST_PCT: f64 = 5.0;

/// Whose cost a figure is.
#[derive(Clone, Copy)]
pub enum Payer<'a> {
    /// A cohort, or only its hosts in one role.
    Cohort(&'a Labels, Option<&'a str>),
    Host(&'a str),
}

pub trait AllowedCost {
    /// In percent. `before_us` is the level without the patch, if the figure is a latency.
    fn limit_pct(&self, payer: Payer<'_>, before_us: Option<f64>) -> f64;

    /// The rise that someone accepted for this very rollout, which covers CPU too.
    fn accepted_pct(&self, _payer: Payer<'_>) -> f64 {
        0.0
    }

    /// Whether a host's rise in CPU was accepted. No acceptance gives a host more headroom.
    fn accepts_cpu(&self, host: &str, before_pct: f64, after_pct: f64) -> bool {
        let accepted = self.accepted_pct(Payer::Host(host));
        accepted > 0.0
            && after_pct < CPU_LIMIT_PCT
            && after_pct <= before_pct * (1.0 + accepted / 100.0)
    }

    /// For one line of a cohort's verdict.
    fn limit_of(&self, cohort: &Labels, line: &Part) -> f64 {
        let before_us =
            line.before.and_then(|before| latency_us(&line.metric, line.unit.as_deref(), before));
        self.limit_pct(Payer::Cohort(cohort, line.role.as_deref()), before_us)
    }
}

/// One limit for all.
impl AllowedCost for f64 {
    fn limit_pct(&self, _: Payer<'_>, _: Option<f64>) -> f64 {
        *self
    }
}

/// `value` in microseconds, if it is a latency. A file's own metric is one if its unit is a time.
pub fn latency_us(metric: &str, unit: Option<&str>, value: f64) -> Option<f64> {
    let is_latency =
        Metric::named(metric).is_none_or(|row| matches!(row.purpose, Purpose::Latency(_)));
    let factor = match unit? {
        "ns" => 1e-3,
        "us" | "µs" => 1.0,
        "ms" => 1e3,
        "s" => 1e6,
        _ => return None,
    };
    (is_latency && value > 0.0).then_some(value * factor)
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Accepted(f64);

    impl AllowedCost for Accepted {
        fn limit_pct(&self, _: Payer<'_>, _: Option<f64>) -> f64 {
            self.0
        }

        fn accepted_pct(&self, _: Payer<'_>) -> f64 {
            self.0
        }
    }

    #[test]
    fn an_acceptance_covers_cpu_up_to_its_size_and_never_past_the_headroom() {
        let rises = [(50.0, 60.0), (50.0, 70.0), (72.0, 95.0)];
        assert_eq!(
            rises.map(|(from, to)| Accepted(35.0).accepts_cpu("db", from, to)),
            [true, false, false]
        );
    }
}
