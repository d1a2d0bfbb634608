//! Whether a rollout may continue.

use serde::{Deserialize, Serialize};

use crate::metric::{LATENCY_MEAN, LATENCY_P50, LATENCY_P99};
use crate::{Impact, PartKind};

/// The answer for a whole rollout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    pub decision: Decision,
    /// Worst first.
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
/// one whole interval is over it: the headline's, or that of any latency of real requests.
/// No data is never a pass.
pub fn gate(impacts: &[Impact], max_change_pct: f64) -> Gate {
    let mut cohorts: Vec<_> = impacts.iter().map(|impact| decide(impact, max_change_pct)).collect();
    cohorts.extend(impacts.iter().filter_map(|impact| hidden_cost(impact, max_change_pct)));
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

/// A latency other than the headline that is clearly over the limit. A probe's is left out: its
/// request does no work, so a fixed cost is a far larger share of it than of any real one.
fn hidden_cost(impact: &Impact, limit: f64) -> Option<(Decision, String)> {
    if decide(impact, limit).0 == Decision::Fail {
        return None;
    }
    let latencies = impact.breakdown.iter().filter(|part| {
        part.kind == PartKind::Metric
            && [LATENCY_MEAN, LATENCY_P50, LATENCY_P99].contains(&part.metric.as_str())
            && part.source.as_deref() != Some("probe")
    });
    let over = latencies
        .filter_map(|part| Some((part, part.interval_pct.filter(|[low, _]| *low > limit)?)));
    let (part, [low, high]) = over.max_by(|a, b| a.1[0].total_cmp(&b.1[0]))?;
    let stream = part.stream.as_ref().map(|name| format!(" of {name}")).unwrap_or_default();
    let change = format!("{}{stream} changed by {low:+.1}% to {high:+.1}%", part.metric);
    let cohort = impact.cohort_name();
    Some((
        Decision::Fail,
        format!("{cohort}: {change}, which is beyond the allowed cost of {limit}%"),
    ))
}
