//! What the gate's findings mean for one instance type and role.

use std::collections::BTreeSet;

use patchwatch_analysis::{CheckName, Decision, Fact, Finding, Labels, Moved, Where, label};

/// A standard of evidence: the highest allowed estimate of a cost, and the highest allowed upper end of its interval.
/// Both are multiples of the limit.
#[derive(Clone, Copy)]
pub(crate) struct EvidenceStandard(f64, f64);

impl EvidenceStandard {
    pub(crate) const PASS: Self = Self(1.0, 1.0);
    /// The weaker standard that applies once more time would not narrow the interval.
    pub(crate) const SETTLED: Self = Self(0.5, 2.0);
    pub(crate) const DEADLINE: Self = Self(1.0, 3.0);
    pub(crate) const NO_SIGN_OF_HARM: Self = Self(1.0, f64::INFINITY);
}

#[derive(Default)]
pub(crate) struct Evidence<'f> {
    /// A finding that pauses the rollout: a sign of harm, or of something that could hide harm, in any
    /// role of the instance type.
    pub(crate) hold: Option<&'f Finding>,
    /// The role's estimated changes, each with its limit.
    verdicts: Vec<&'f Moved>,
    /// A finding about this role that keeps the gate from passing, such as too little data or too wide an interval.
    pub(crate) doubt: Option<&'f Finding>,
    pub(crate) too_fresh: BTreeSet<&'f str>,
    pub(crate) before_peak: BTreeSet<&'f str>,
    pub(crate) lacks_a_day: bool,
    /// No real request is timed.
    pub(crate) is_idle: bool,
    is_unjudged: bool,
    is_waived: bool,
}

impl<'f> Evidence<'f> {
    /// `leased` hosts hold a permit and may be restarting, so their silence does not pause the rollout.
    pub(crate) fn of(findings: &'f [Finding], cohort: &Labels, leased: &BTreeSet<&str>) -> Self {
        let mut evidence = Self::default();
        let kind = |labels: &Labels| labels.get(label::INSTANCE_TYPE).cloned();
        let is_of_type =
            |one: &&Finding| one.cohort.as_ref().is_none_or(|own| kind(own) == kind(cohort));
        for finding in findings.iter().filter(is_of_type) {
            let is_open = finding.decision != Decision::Pass;
            let role = finding.role.as_ref().filter(|role| *role != label::NO_ROLE);
            let is_own = finding.role.is_none() || role == cohort.get(label::ROLE);
            let hosts = finding.hosts.iter().map(String::as_str);
            match &finding.fact {
                Fact::Moved(moved)
                    if is_verdict(finding, moved) && !(is_open && suggests_harm(moved)) =>
                {
                    evidence.verdicts.extend(is_own.then_some(&**moved));
                }
                Fact::JustPatched { .. } => evidence.too_fresh.extend(hosts),
                Fact::BeforePeak { .. } => evidence.before_peak.extend(hosts.filter(|_| is_open)),
                Fact::PeakUnknown => evidence.lacks_a_day = true,
                Fact::NoRequests { .. } => evidence.is_idle |= is_own,
                Fact::Waived { .. } => {
                    evidence.is_waived |= is_own && finding.check == CheckName::Latency;
                }
                Fact::TooLittleData => evidence.is_unjudged |= is_own,
                Fact::Silent { .. } | Fact::Untimed { .. }
                    if hosts.clone().all(|host| leased.contains(host)) => {}
                _ => evidence.hold = evidence.hold.or(is_open.then_some(finding)),
            }
            evidence.doubt = evidence.doubt.or((is_open && is_own).then_some(finding));
        }
        evidence
    }

    pub(crate) fn has_verdict(&self) -> bool {
        !self.is_unjudged && (self.is_waived || !self.verdicts.is_empty())
    }

    pub(crate) fn clears(&self, EvidenceStandard(estimate, end): EvidenceStandard) -> bool {
        let is_under = |moved: &&Moved| {
            moved.cost_pct() <= estimate * moved.limit_pct
                && most_cost_pct(moved) / end < moved.limit_pct
        };
        self.has_verdict() && self.verdicts.iter().all(is_under)
    }
}

fn is_verdict(finding: &Finding, moved: &Moved) -> bool {
    finding.check == CheckName::Latency && moved.slice == Where::All && finding.hosts.is_empty()
}

/// Whether an estimate suggests harm: it is over its limit, and it either exceeds half of its margin of
/// error or includes stalls.
fn suggests_harm(moved: &Moved) -> bool {
    let (cost, margin) = (moved.cost_pct(), moved.cost_pct() - moved.least_cost_pct());
    cost > moved.limit_pct && (cost > margin / 2.0 || moved.stalls > 0)
}

fn most_cost_pct(moved: &Moved) -> f64 {
    if moved.higher_is_better { -moved.interval_pct[0] } else { moved.interval_pct[1] }
}
