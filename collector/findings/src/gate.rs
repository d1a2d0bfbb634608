//! Whether a rollout may continue: the worst of what a list of checks found.

use serde::{Deserialize, Serialize};
use strum::VariantArray;

use crate::finding::{CheckName, Decision, Fact, Finding};

/// The answer for a whole rollout.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Gate {
    pub decision: Decision,
    /// Worst first.
    pub findings: Vec<Finding>,
}

/// What one check decided.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Check {
    /// `latency`, `failures`, `throughput`, `cpu`, `restarts`, `rollbacks`, `hosts`, `freshness`,
    /// `coverage`, `replication`, `kernel`, `memory`, `disk` or `network`. Later releases may add more.
    pub name: String,
    pub decision: Decision,
    pub reason: String,
}

impl Gate {
    /// Combines findings into a decision. A check with no finding counts as unknown, so the gate cannot
    /// pass unless every check ran.
    pub fn of(mut findings: Vec<Finding>) -> Self {
        for &check in CheckName::VARIANTS {
            if findings.iter().all(|finding| finding.check != check) {
                findings.push(Finding::new(check, Decision::Unknown, Fact::NotChecked));
            }
        }
        // If no cohort has enough history to know its daily peak, say so once for the whole rollout.
        let lacks_peak = |one: &Finding| one.fact == Fact::PeakUnknown;
        let young = Vec::from_iter(findings.iter().filter(|one| lacks_peak(one)).cloned());
        let is_young = |one: &Finding| young.iter().any(|other| other.cohort == one.cohort);
        if findings.iter().filter(|one| one.moved().is_some()).all(is_young) {
            findings.retain(|one| !lacks_peak(one));
            findings.extend(young.first().map(|one| Finding { cohort: None, ..one.clone() }));
        }
        // Among findings with the same decision, list measured changes first, because they are more informative.
        // Within one check, the change that is furthest over its limit leads.
        let excess =
            |one: &Finding| one.moved().map_or(0.0, |moved| moved.cost_pct() - moved.limit_pct);
        findings.sort_by(|a, b| excess(b).total_cmp(&excess(a)));
        findings
            .sort_by_key(|finding| (finding.decision, finding.moved().is_none(), finding.check));
        Self { decision: findings[0].decision, findings }
    }

    /// The findings that every answer mentions, worst first.
    pub fn told(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.is_told())
    }

    /// One sentence for each finding in [`Self::told`].
    pub fn reasons(&self) -> Vec<String> {
        self.told().map(Finding::to_string).collect()
    }

    /// The worst decision of each check, with the reasons for it.
    pub fn checks(&self) -> Vec<Check> {
        let check = |name: &CheckName| {
            let own = || self.findings.iter().filter(|finding| finding.check == *name);
            let decision = own().map(|finding| finding.decision).min().unwrap_or_default();
            let told =
                own().filter(|one| one.decision != Decision::Pass || decision == Decision::Pass);
            let reason = Vec::from_iter(told.map(Finding::to_string)).join(" ");
            Check { name: name.to_string(), decision, reason }
        };
        CheckName::VARIANTS.iter().map(check).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fine(check: &CheckName) -> Finding {
        Finding::new(*check, Decision::Pass, Fact::Fine { patched: 0, controls: 0 })
    }

    #[test]
    fn a_check_that_nobody_ran_is_no_pass() {
        assert_eq!(
            Gate::of(CheckName::VARIANTS.iter().map(fine).collect()).decision,
            Decision::Pass
        );
        let gate = Gate::of(CheckName::VARIANTS[1..].iter().map(fine).collect());
        assert_eq!(
            (gate.decision, gate.reasons()),
            (Decision::Unknown, vec!["The latency check did not run.".into()])
        );
    }

    #[test]
    fn the_worst_finding_decides_and_comes_first() {
        let mut findings = Vec::from_iter(CheckName::VARIANTS.iter().map(fine));
        findings.push(Finding::new(CheckName::Latency, Decision::Unknown, Fact::TooLittleData));
        findings.push(Finding::new(CheckName::Hosts, Decision::Fail, Fact::AllRetired));
        let gate = Gate::of(findings);
        assert_eq!(gate.decision, Decision::Fail);
        assert_eq!(
            gate.reasons(),
            ["Every patched host has been retired.", "There is too little data to judge."]
        );
    }

    #[test]
    fn of_two_costs_the_greater_comes_first() {
        let cost = |change_pct| {
            let moved = crate::Moved { change_pct, limit_pct: 5.0, ..Default::default() };
            Finding::new(CheckName::Latency, Decision::Fail, Fact::Moved(moved.into()))
        };
        assert_eq!(Gate::of(vec![cost(20.0), cost(50.0)]).findings[0], cost(50.0));
    }
}
