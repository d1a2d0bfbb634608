//! Whether a rollout may continue: the worst of a list of checks.

mod allowed;
mod latency;
mod symptoms;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::VariantArray;

pub use self::allowed::{AllowedCost, Payer, USUAL_COST_PCT, latency_us};

/// What a rollout is allowed.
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

/// The answer for a whole rollout.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Gate {
    pub decision: Decision,
    /// That of each check that is no pass, worst first, and then what is untested.
    pub reasons: Vec<String>,
    pub checks: Vec<Check>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Check {
    /// `latency`, `failures`, `throughput`, `cpu`, `restarts`, `rollbacks`, `hosts`, `freshness` or
    /// `coverage`. Later releases may add more.
    pub name: String,
    pub decision: Decision,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum CheckName {
    Latency,
    Failures,
    Throughput,
    Cpu,
    Restarts,
    Rollbacks,
    Hosts,
    Freshness,
    Coverage,
}

/// Ordered from worst to best.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
)]
#[strum(serialize_all = "snake_case")]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Fail,
    #[default]
    Unknown,
    Pass,
}

impl Decision {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Fail => "The gate fails",
            Self::Unknown => "The gate cannot pass yet",
            Self::Pass => "The gate passes",
        }
    }
}

/// Gathers what each check finds. A check that nobody ran is unknown, so no pass leaves one out.
#[derive(Default)]
pub struct Checklist {
    findings: BTreeMap<CheckName, Vec<(Decision, String)>>,
    untested: Vec<String>,
}

impl Checklist {
    pub fn add(&mut self, name: CheckName, decision: Decision, reason: impl Into<String>) {
        self.findings.entry(name).or_default().push((decision, reason.into()));
    }

    /// Notes something that could not be looked at. It holds nothing up, but every answer says so.
    pub fn untested(&mut self, name: CheckName, what: String) {
        self.untested.push(what.clone());
        self.add(name, Decision::Pass, what);
    }

    /// The worst that one check has found so far.
    pub fn decision_of(&self, name: CheckName) -> Decision {
        self.findings
            .get(&name)
            .into_iter()
            .flatten()
            .map(|(decision, _)| *decision)
            .min()
            .unwrap_or_default()
    }

    pub fn finish(mut self) -> Gate {
        let check = |name: &CheckName| {
            let mut findings = self
                .findings
                .remove(name)
                .unwrap_or_else(|| vec![(Decision::Unknown, format!("{name} was not checked"))]);
            findings.sort_by_key(|(decision, _)| *decision);
            let decision = findings[0].0;
            let told = findings
                .into_iter()
                .filter(|(own, _)| *own != Decision::Pass || decision == Decision::Pass);
            Check {
                name: name.to_string(),
                decision,
                reason: told.map(|(_, why)| why).collect::<Vec<_>>().join("; "),
            }
        };
        let checks: Vec<_> = CheckName::VARIANTS.iter().map(check).collect();
        // What the patch costs is worth saying even when it passes.
        let told = checks.iter().filter(|check| {
            check.decision != Decision::Pass || check.name == CheckName::Latency.to_string()
        });
        let mut told: Vec<_> = told.collect();
        told.sort_by_key(|check| check.decision);
        self.untested.retain(|what| told.iter().all(|check| !check.reason.contains(what)));
        let reasons = told.iter().map(|check| check.reason.clone()).chain(self.untested).collect();
        Gate { decision: told[0].decision, reasons, checks }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_worst_check_decides_and_one_left_out_is_unknown() {
        let gate = |change: fn(&mut Checklist), skipped| {
            let mut list = Checklist::default();
            CheckName::VARIANTS
                .iter()
                .skip(skipped)
                .for_each(|name| list.add(*name, Decision::Pass, "fine"));
            change(&mut list);
            let Gate { decision, reasons, .. } = list.finish();
            (decision, reasons.join("|"))
        };
        assert_eq!(
            gate(|list| list.untested(CheckName::Coverage, "arm".into()), 0),
            (Decision::Pass, "fine|arm".into())
        );
        assert_eq!(gate(|_| {}, 1), (Decision::Unknown, "latency was not checked".into()));
        assert_eq!(
            gate(|list| list.add(CheckName::Restarts, Decision::Fail, "loop"), 0),
            (Decision::Fail, "loop|fine".into())
        );
    }
}
