//! Whether a rollout may continue.

use serde::{Deserialize, Serialize};

use crate::Impact;

/// The answer for a whole rollout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Gate {
    pub decision: Decision,
    /// One sentence a cohort, worst first.
    pub reasons: Vec<String>,
}

/// Ordered from worst to best.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Fail,
    #[default]
    Unknown,
    Pass,
}

/// Passes when the bad end of every cohort's interval is under `max_change_pct`, and fails when
/// one whole interval is over it. No data is never a pass.
pub fn gate(impacts: &[Impact], max_change_pct: f64) -> Gate {
    let mut cohorts: Vec<_> = impacts.iter().map(|impact| decide(impact, max_change_pct)).collect();
    if cohorts.is_empty() {
        cohorts.push((Decision::Unknown, "no patched cohort has any data".to_owned()));
    }
    cohorts.sort_by_key(|(decision, _)| *decision);
    Gate { decision: cohorts[0].0, reasons: cohorts.into_iter().map(|(_, why)| why).collect() }
}

fn decide(impact: &Impact, limit: f64) -> (Decision, String) {
    let cohort = impact.cohort_name();
    let Some([low, high]) = impact.interval_pct else {
        return (Decision::Unknown, format!("{cohort}: too little data to judge"));
    };
    let (least, most) = if impact.higher_is_better { (-high, -low) } else { (low, high) };
    let (decision, relation) = if most < limit {
        (Decision::Pass, "is within")
    } else if least > limit {
        (Decision::Fail, "is beyond")
    } else {
        (Decision::Unknown, "may or may not be within")
    };
    let metric = &impact.metric;
    let change = format!("{metric} changed by {low:+.1}% to {high:+.1}%");
    (decision, format!("{cohort}: {change}, which {relation} the allowed cost of {limit}%"))
}
