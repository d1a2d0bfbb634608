//! A change seen as a cost: positive is worse, whichever way its metric improves.

use crate::impact::{Impact, Verdict};

impl Impact {
    pub fn cost_pct(&self) -> Option<f64> {
        self.change_pct.map(|change| if self.higher_is_better { -change } else { change })
    }

    /// The interval of the cost, lower end first.
    pub fn cost_interval_pct(&self) -> Option<[f64; 2]> {
        self.interval_pct
            .map(|[low, high]| if self.higher_is_better { [-high, -low] } else { [low, high] })
    }
}

/// Regressions first, and within each verdict the highest cost.
pub fn worst_first(impacts: &[Impact]) -> Vec<&Impact> {
    let rank = |impact: &Impact| match impact.verdict {
        Verdict::Regression => 0,
        Verdict::Inconclusive => 1,
        Verdict::Improvement => 2,
        Verdict::NoChange => 3,
        Verdict::InsufficientData => 4,
    };
    let cost = |impact: &Impact| impact.cost_pct().unwrap_or(0.0);
    let mut sorted: Vec<_> = impacts.iter().collect();
    sorted.sort_by(|a, b| rank(a).cmp(&rank(b)).then(cost(b).total_cmp(&cost(a))));
    sorted
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lost_throughput_is_a_positive_cost_and_no_estimate_is_no_zero() {
        let lost = Impact {
            higher_is_better: true,
            change_pct: Some(-8.0),
            interval_pct: Some([-9.0, -6.0]),
            ..Impact::default()
        };
        assert_eq!((lost.cost_pct(), lost.cost_interval_pct()), (Some(8.0), Some([6.0, 9.0])));
        assert_eq!(Impact::default().cost_pct(), None);
    }
}
