//! Whether a rollout may continue.

use patchwatch_proto::Source;
use patchwatch_summary::{Metric, Purpose};
use serde::{Deserialize, Serialize};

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
    let Some(([low, high], [least, most])) = impact.interval_pct.zip(impact.cost_interval_pct())
    else {
        return (Decision::Unknown, format!("{cohort}: too little data to judge"));
    };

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
            && Metric::named(&part.metric)
                .is_some_and(|metric| matches!(metric.purpose, Purpose::Latency(_)))
            && part.source.as_deref().and_then(Source::parse).is_none_or(Source::is_traffic)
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{LATENCY_P99, Part};

    fn cohort(interval_pct: Option<[f64; 2]>) -> Impact {
        Impact { interval_pct, ..Impact::default() }
    }

    #[test]
    fn the_worst_cohort_decides_and_no_data_is_never_a_pass() {
        let [within, unsure, beyond] =
            [[-9.0, 4.9], [4.0, 6.0], [5.1, 9.0]].map(|ends| cohort(Some(ends)));
        let decide = |impacts: &[&Impact]| {
            gate(&impacts.iter().copied().cloned().collect::<Vec<_>>(), 5.0).decision
        };
        assert_eq!(decide(&[&within]), Decision::Pass);
        assert_eq!(decide(&[&within, &unsure]), Decision::Unknown);
        assert_eq!(decide(&[&within, &cohort(None)]), Decision::Unknown);
        assert_eq!(decide(&[&unsure, &beyond]), Decision::Fail);
        assert_eq!(decide(&[]), Decision::Unknown);
        assert_eq!(
            decide(&[&Impact { higher_is_better: true, ..within.clone() }]),
            Decision::Unknown
        );
    }

    #[test]
    fn a_tail_of_real_requests_fails_the_gate_and_a_probes_does_not() {
        for (source, decision) in [("server", Decision::Fail), ("probe", Decision::Pass)] {
            let tail = Part {
                metric: LATENCY_P99.into(),
                source: Some(source.into()),
                interval_pct: Some([20.0, 30.0]),
                ..Part::default()
            };
            assert_eq!(
                gate(&[Impact { breakdown: vec![tail], ..cohort(Some([0.0, 1.0])) }], 5.0).decision,
                decision
            );
        }
    }
}
