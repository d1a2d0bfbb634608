//! What an impact means for the gate.

use patchwatch_summary::names::{CPU_BUSY, PROBE};

use crate::finding::{CheckName, Decision, Fact, Finding, Moved, Where};
use crate::impact::{Impact, Part, PartKind, Verdict};
use crate::limits::{AllowedCost, Payer, latency_us};

/// No patch improves a metric by more than this. A larger gain means that something else is being timed now, such as
/// requests that fail quickly.
const LARGEST_GAIN_PCT: f64 = 60.0;

impl Impact {
    /// The findings of the checks, plus each role's headline compared with its limit, worst first. A role passes only
    /// when the worse end of its interval is under the limit, so a role with no data cannot pass.
    pub fn gate_findings(&self, allowed: &dyn AllowedCost) -> Vec<Finding> {
        let mut findings = self.findings.clone();
        for line in self.leading_lines() {
            let own = self.against_limit(&line, allowed);
            findings.extend(line.stand_in().map(|fact| Finding {
                decision: Decision::Pass,
                fact,
                ..own.clone()
            }));
            let is_about_it = |other: &Finding| {
                let moved = other.moved().filter(|_| other.role == line.role);
                moved.is_some_and(|moved| {
                    (&moved.metric, &moved.stream) == (&line.metric, &line.stream)
                })
            };
            // Report each metric once. Drop a check's finding about all the data unless it is worse than the
            // headline's, and leave out the headline's if a check found something worse.
            let is_whole =
                |other: &Finding| other.moved().is_some_and(|moved| moved.slice == Where::All);
            findings.retain(|other| {
                !(is_about_it(other) && is_whole(other) && own.decision <= other.decision)
            });
            if !findings.iter().any(|other| is_about_it(other) && other.decision < own.decision) {
                findings.insert(0, own);
            }
        }
        let ended = |how: &String| {
            Finding::new(CheckName::Latency, Decision::Pass, Fact::Ended { how: how.clone() })
        };
        findings.extend(self.ended.iter().map(|how| ended(how).in_cohort(&self.cohort)));
        findings.sort_by_key(|finding| finding.decision);
        findings
    }

    /// The cost that is allowed for one line of the breakdown.
    pub fn limit_pct(&self, line: &Part, allowed: &dyn AllowedCost) -> f64 {
        let before_us =
            line.before.and_then(|before| latency_us(&line.metric, line.unit.as_deref(), before));
        allowed.limit_pct(Payer::Cohort(&self.cohort, line.role.as_deref()), before_us)
    }

    /// The headline of each other role, followed by the cohort's own headline.
    fn leading_lines(&self) -> Vec<Part> {
        let is_other_role = |part: &&Part| part.kind == PartKind::Role && part.role != self.role;
        self.breakdown.iter().filter(is_other_role).cloned().chain([self.headline()]).collect()
    }

    /// Compares one line of the breakdown with its limit.
    pub fn against_limit(&self, line: &Part, allowed: &dyn AllowedCost) -> Finding {
        let found = |decision, fact| Finding {
            role: line.role.clone(),
            ..Finding::new(CheckName::Latency, decision, fact).in_cohort(&self.cohort)
        };
        let Some((change_pct, [low, high])) = line.change_pct.zip(line.interval_pct) else {
            return found(Decision::Unknown, Fact::TooLittleData);
        };
        let (limit_pct, before) = (self.limit_pct(line, allowed), line.before.unwrap_or(0.0));
        let (sign, least, most) =
            if line.higher_is_better { (-1.0, -high, -low) } else { (1.0, low, high) };
        let (metric, stream) = (line.metric.clone(), line.stream.clone());
        let plausible_pct =
            if line.uncontrolled { limit_pct } else { limit_pct.max(LARGEST_GAIN_PCT) };
        if line.verdict == Verdict::Improvement && change_pct.abs() > plausible_pct {
            return found(
                Decision::Unknown,
                Fact::SuspectGain { metric, stream, gain_pct: change_pct.abs() },
            );
        }
        let decision = if most < limit_pct {
            Decision::Pass
        } else if least > limit_pct {
            Decision::Fail
        } else {
            Decision::Unknown
        };
        let moved = Moved {
            metric,
            stream,
            unit: line.unit.clone(),
            higher_is_better: line.higher_is_better,
            before,
            after: line.after.unwrap_or(0.0),
            change_pct,
            interval_pct: [low, high],
            limit: before * (1.0 + sign * limit_pct / 100.0),
            limit_pct,
            of: self.patched_hosts.len(),
            uncontrolled: line.uncontrolled,
            of_probe: line.is_of_probe(),
            ..Moved::default()
        };
        found(decision, Fact::Moved(moved.into()))
    }
}

impl Part {
    fn is_of_probe(&self) -> bool {
        self.source.as_deref() == Some(PROBE)
    }

    /// A note for a verdict that is based on a probe's pings or on CPU use, instead of on real requests.
    fn stand_in(&self) -> Option<Fact> {
        let of_probe = self.is_of_probe();
        let is_stand_in = self.change_pct.is_some() && (of_probe || self.metric == CPU_BUSY);
        is_stand_in.then(|| Fact::NoRequests { metric: self.metric.clone(), of_probe })
    }
}
