//! How much a patch may cost. The gate asks for each figure that it checks.

use patchwatch_summary::{Labels, Metric, Purpose};

/// The cost allowed where nobody has said otherwise, in percent.
pub const USUAL_COST_PCT: f64 = 5.0;

/// A host whose CPU peaks above this has no headroom.
pub const CPU_LIMIT_PCT: f64 = 85.0;

/// The limits that apply to a rollout.
#[derive(Clone, Copy)]
pub struct Limits<'a> {
    pub cost: &'a (dyn AllowedCost + Sync),
    /// The share of patched hosts that may go untested, in percent.
    pub max_silent_pct: f64,
}

impl Default for Limits<'_> {
    fn default() -> Self {
        Self { cost: &USUAL_COST_PCT, max_silent_pct: 10.0 }
    }
}

impl Limits<'_> {
    pub fn is_too_many(self, untested: usize, of: usize) -> bool {
        100.0 * untested as f64 > self.max_silent_pct * of as f64
    }
}

/// The hosts that a cost applies to. Their limits may differ.
#[derive(Clone, Copy)]
pub enum Payer<'a> {
    /// A cohort, or only its hosts in one role.
    Cohort(&'a Labels, Option<&'a str>),
    Host(&'a str),
}

pub trait AllowedCost {
    /// The allowed cost in percent. `before_us` is the value without the patch, if the metric is a latency.
    fn limit_pct(&self, payer: Payer<'_>, before_us: Option<f64>) -> f64;

    /// The increase that someone accepted for this particular rollout. It applies to CPU use as well as to latency.
    fn accepted_pct(&self, _payer: Payer<'_>) -> f64 {
        0.0
    }
}

/// A plain number is the same limit, in percent, for every host.
impl AllowedCost for f64 {
    fn limit_pct(&self, _: Payer<'_>, _: Option<f64>) -> f64 {
        *self
    }
}

/// `value` in microseconds, if it is a latency. A user-defined metric counts as a latency if its unit is a time.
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
