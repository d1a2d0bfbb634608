//! The check of each cohort's verdict against the allowed cost.

use std::collections::BTreeSet;

use patchwatch_summary::{Metric, Purpose};

use super::{AllowedCost, CheckName, Checklist, Decision};
use crate::data::is_traffic;
use crate::metric::LATENCY_MEAN;
use crate::words::{in_role, of_stream, some_of};
use crate::{Impact, Outlier, Part, PartKind, Verdict};

impl Checklist {
    /// A cohort passes when the bad end of its headline's interval is under its limit, and no other
    /// latency leans over it. No data is never a pass.
    pub fn check_latency(&mut self, impacts: &[Impact], allowed: &dyn AllowedCost) {
        if impacts.is_empty() {
            self.add(CheckName::Latency, Decision::Unknown, "no patched cohort has any data");
        }
        for impact in impacts {
            let limit = |line: &Part| allowed.limit_of(&impact.cohort, line);
            let (cohort, (decision, reason)) =
                (impact.cohort_name(), headline(impact, limit(&impact.headline())));
            self.add(CheckName::Latency, decision, format!("{cohort}: {reason}"));
            // Each role must pass as the headline must, so that no role's cost hides behind another's.
            let roles = || impact.breakdown.iter().filter(|part| part.kind == PartKind::Role);
            for part in roles().filter(|part| part.role != impact.role) {
                let (decision, reason) = headline(&impact.with_headline(part), limit(part));
                self.add(CheckName::Latency, decision, format!("{cohort}: {reason}"));
            }
            let is_told = |part: &Part| {
                let own = (&part.metric, &part.stream, &part.role);
                own == (&impact.metric, &impact.stream, &impact.role)
                    || roles().any(|lead| own == (&lead.metric, &lead.stream, &lead.role))
            };
            let others = latencies(impact).filter(|part| !is_told(part));
            if let Some((own, part)) = gravest(others, limit).filter(|_| decision != Decision::Fail)
            {
                let metric =
                    in_role(of_stream(&part.metric, part.stream.as_deref()), part.role.as_deref());
                self.add(
                    CheckName::Latency,
                    own,
                    format!(
                        "{cohort}: {}",
                        in_words(&metric, part.interval_pct.unwrap_or_default(), own, limit(part))
                    ),
                );
            }
            self.check_left_out(impact, limit);
            let unjudged = latencies(impact)
                .filter(|part| part.metric == LATENCY_MEAN && part.interval_pct.is_none());
            let unjudged: Vec<_> = unjudged
                .filter_map(|part| Some(in_role(part.stream.clone()?, part.role.as_deref())))
                .collect();
            if !unjudged.is_empty() && impact.interval_pct.is_some() {
                self.untested(
                    CheckName::Latency,
                    format!(
                        "{cohort}: too little data on one side of the patch to judge {}",
                        some_of(&unjudged)
                    ),
                );
            }
        }
    }
    /// The patched hosts that a cohort's intervals do not speak for.
    fn check_left_out(&mut self, impact: &Impact, limit: impl Fn(&Part) -> f64) {
        let cohort = impact.cohort_name();
        // The `hosts` check looks at each host's mean, but at no percentile.
        for part in latencies(impact).filter(|part| part.metric != LATENCY_MEAN) {
            if let Some(Outlier { host, change_pct }) =
                part.outlier.as_ref().filter(|one| one.change_pct > limit(part))
            {
                let metric = of_stream(&part.metric, part.stream.as_deref());
                let reason = format!(
                    "{cohort}: {metric} rose {change_pct:.0}% on {host} alone, and too few hosts are patched to pass over it"
                );
                self.add(CheckName::Latency, Decision::Unknown, reason);
            }
        }
        let hosts = impact.breakdown.iter().filter(|part| part.kind == PartKind::Host);
        let judged: BTreeSet<_> = hosts.map(|part| &part.name).collect();
        let others: Vec<_> =
            impact.patched_hosts.iter().filter(|host| !judged.contains(host)).collect();
        if !judged.is_empty() && !others.is_empty() && impact.role.is_none() {
            let what = format!(
                "{cohort}: the latency verdict leaves out {}, for lack of data beside controls",
                some_of(&others)
            );
            self.untested(CheckName::Latency, what);
        }
    }
}

impl Impact {
    /// A latency that fails the gate (`Fail`), or else one that leans over its limit (`Unknown`),
    /// as a headline of its own.
    pub fn latency_over_limit(&self, allowed: &dyn AllowedCost) -> Option<(Decision, Self)> {
        let (decision, part) =
            gravest(latencies(self), |part| allowed.limit_of(&self.cohort, part))?;
        Some((decision, self.with_headline(part)))
    }

    /// Whether the estimate of every figure that the gate checks is within its limit, however unsure.
    pub fn is_estimated_within(&self, allowed: &dyn AllowedCost) -> bool {
        let roles = self.breakdown.iter().filter(|part| part.kind == PartKind::Role);
        let is_over = |line: &Part| {
            let cost = self.with_headline(line).cost_pct();
            cost.is_some_and(|cost| cost > allowed.limit_of(&self.cohort, line))
        };
        self.cost_pct().is_some()
            && !roles.chain(latencies(self)).chain([&self.headline()]).any(is_over)
    }
}

fn headline(impact: &Impact, limit: f64) -> (Decision, String) {
    let Some((interval, [least, most])) = impact.interval_pct.zip(impact.cost_interval_pct())
    else {
        return (
            Decision::Unknown,
            in_role("too little data to judge".into(), impact.role.as_deref()),
        );
    };
    let metric =
        in_role(of_stream(&impact.metric, impact.stream.as_deref()), impact.role.as_deref());
    if let Some(gain) = impact.cost_pct().filter(|cost| {
        impact.uncontrolled && impact.verdict == Verdict::Improvement && -cost > limit
    }) {
        return (
            Decision::Unknown,
            format!(
                "{metric} improved by {:.1}% with no controls, so something else may have changed and hidden a cost; \
             compare with unpatched hosts, or allow a change of that size",
                -gain
            ),
        );
    }
    let decision = if most < limit {
        Decision::Pass
    } else if least > limit {
        Decision::Fail
    } else {
        Decision::Unknown
    };
    let weaker =
        if impact.uncontrolled { " (with no controls, which is weaker evidence)" } else { "" };
    (decision, in_words(&metric, interval, decision, limit) + weaker)
}

/// The latencies of real requests. A probe's request does no work, so a fixed cost is a far larger
/// share of it than of any real one.
fn latencies(impact: &Impact) -> impl Iterator<Item = &Part> {
    impact.breakdown.iter().filter(|part| {
        part.kind == PartKind::Metric
            && Metric::named(&part.metric)
                .is_some_and(|metric| matches!(metric.purpose, Purpose::Latency(_)))
            && part.source.as_deref().is_none_or(is_traffic)
    })
}

/// The first of `parts` that is clearly over its limit, or else the first that leans over it.
fn gravest<'a>(
    parts: impl Iterator<Item = &'a Part>,
    limit: impl Fn(&Part) -> f64,
) -> Option<(Decision, &'a Part)> {
    let over = parts.filter_map(|part| Some((leaning(part, limit(part))?, part)));
    over.min_by_key(|(decision, _)| *decision)
}

/// `None` unless the estimate is over the limit and stands out from its noise. A percentile must
/// be clear of zero. A mean, being steadier, need only be halfway there.
fn leaning(part: &Part, limit: f64) -> Option<Decision> {
    let (change, [low, _]) = part.change_pct.zip(part.interval_pct)?;
    let floor = if part.metric == LATENCY_MEAN { -change } else { 0.0 };
    (change > limit && low > floor).then_some(if low > limit {
        Decision::Fail
    } else {
        Decision::Unknown
    })
}

fn in_words(metric: &str, [low, high]: [f64; 2], decision: Decision, limit: f64) -> String {
    let relation = match decision {
        Decision::Pass => "is within",
        Decision::Fail => "is beyond",
        Decision::Unknown => "may or may not be within",
    };
    format!(
        "{metric} changed by {low:+.1}% to {high:+.1}%, which {relation} the allowed cost of {limit}%"
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::LATENCY_P99;

    fn cohort(interval_pct: Option<[f64; 2]>) -> Impact {
        Impact { interval_pct, ..Impact::default() }
    }

    fn decide(impacts: &[Impact]) -> Decision {
        let mut list = Checklist::default();
        list.check_latency(impacts, &5.0);
        list.finish().checks[0].decision
    }

    #[test]
    fn the_worst_cohort_decides_and_no_data_is_never_a_pass() {
        let [within, unsure, beyond] = [[-9.0, 4.9], [4.0, 6.0], [5.1, 9.0]].map(Some);
        assert_eq!(decide(&[within].map(cohort)), Decision::Pass);
        assert_eq!(decide(&[within, unsure].map(cohort)), Decision::Unknown);
        assert_eq!(decide(&[within, None].map(cohort)), Decision::Unknown);
        assert_eq!(decide(&[unsure, beyond].map(cohort)), Decision::Fail);
        assert_eq!(decide(&[]), Decision::Unknown);
        assert_eq!(
            decide(&[Impact { higher_is_better: true, ..cohort(within) }]),
            Decision::Unknown
        );
    }

    #[test]
    fn another_latency_of_real_requests_fails_when_over_and_holds_when_it_leans() {
        for (metric, source, [low, high], decision) in [
            (LATENCY_P99, "server", [20.0, 30.0], Decision::Fail),
            (LATENCY_P99, "probe", [20.0, 30.0], Decision::Pass),
            (LATENCY_P99, "server", [-3.0, 25.0], Decision::Pass),
            (LATENCY_MEAN, "server", [-3.0, 25.0], Decision::Unknown),
            (LATENCY_MEAN, "server", [-30.0, 45.0], Decision::Pass),
        ] {
            let (change_pct, interval_pct) = (Some(f64::midpoint(low, high)), Some([low, high]));
            let part = Part {
                metric: metric.into(),
                source: Some(source.into()),
                change_pct,
                interval_pct,
                ..Part::default()
            };
            let impact = Impact { breakdown: vec![part], ..cohort(Some([0.0, 1.0])) };
            assert_eq!(
                impact.latency_over_limit(&5.0).map(|(own, line)| (own, line.interval_pct)),
                (decision != Decision::Pass).then_some((decision, interval_pct))
            );
            assert_eq!(decide(&[impact]), decision);
        }
    }

    #[test]
    fn one_canary_of_few_with_a_worse_tail_holds_the_gate() {
        for (change_pct, decision) in [(15.0, Decision::Unknown), (-15.0, Decision::Pass)] {
            let outlier = Some(Outlier { host: "db-1".into(), change_pct });
            let breakdown = vec![Part { metric: LATENCY_P99.into(), outlier, ..Part::default() }];
            assert_eq!(decide(&[Impact { breakdown, ..cohort(Some([0.0, 1.0])) }]), decision);
        }
    }

    #[test]
    fn a_large_gain_without_controls_holds_in_any_role() {
        let breakdown = vec![Part {
            kind: PartKind::Role,
            role: Some("primary".into()),
            uncontrolled: true,
            verdict: Verdict::Improvement,
            change_pct: Some(-15.0),
            interval_pct: Some([-17.0, -13.0]),
            ..Part::default()
        }];
        assert_eq!(decide(&[Impact { breakdown, ..cohort(Some([0.0, 1.0])) }]), Decision::Unknown);
    }

    #[test]
    fn a_large_gain_passes_only_beside_controls() {
        for (uncontrolled, decision) in [(false, Decision::Pass), (true, Decision::Unknown)] {
            let gain = Impact {
                uncontrolled,
                verdict: Verdict::Improvement,
                change_pct: Some(-11.0),
                ..cohort(Some([-13.0, -9.0]))
            };
            assert_eq!(decide(&[gain]), decision);
        }
    }
}
