//! Counts how often verdicts are right.

use std::fmt;

use patchwatch_analysis::{Dataset, Decision, Fact, Impact, Options, Verdict, judge};

use crate::fleet::ROLLOUT;

/// A count of events among chances.
#[derive(Clone, Copy, Default)]
pub(crate) struct Rate {
    hits: u32,
    chances: u32,
}

#[derive(Default)]
pub(crate) struct Score {
    /// A change was found, or a harmless patch raised no alarm.
    pub(crate) acceptable: Rate,
    /// Of the patches that changed something.
    pub(crate) found: Rate,
    pub(crate) false_alarms: Rate,
    pub(crate) cleared: Rate,
    pub(crate) covered: Rate,
    errors: Vec<f64>,
}

/// The impact on a dataset's only cohort.
pub(crate) fn impact(dataset: &Dataset) -> Impact {
    judge(dataset, ROLLOUT, &Options::default()).pop().unwrap_or_default()
}

/// What the gate makes of it at 5%, the wait for a daily peak aside.
pub(crate) fn latency_check(impact: Impact) -> Decision {
    let mut findings = impact.gate_findings(&5.0).into_iter();
    findings.find(|one| !matches!(one.fact, Fact::BeforePeak { .. })).expect("a headline").decision
}

pub(crate) fn is_alarm(impact: &Impact) -> bool {
    matches!(impact.verdict, Verdict::Regression | Verdict::Improvement)
}

pub(crate) fn median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2]
}

impl Rate {
    pub(crate) fn add(&mut self, hit: bool) {
        self.hits += u32::from(hit);
        self.chances += 1;
    }

    pub(crate) fn share(self) -> f64 {
        f64::from(self.hits) / f64::from(self.chances.max(1))
    }

    /// There is no allowance for chance: the runs are seeded, so the observed share is the bar.
    pub(crate) fn at_most(self, limit: f64) -> bool {
        self.chances > 0 && self.share() <= limit
    }

    pub(crate) fn at_least(self, limit: f64) -> bool {
        self.chances > 0 && self.share() >= limit
    }
}

impl FromIterator<bool> for Rate {
    fn from_iter<I: IntoIterator<Item = bool>>(hits: I) -> Self {
        let mut rate = Self::default();
        hits.into_iter().for_each(|hit| rate.add(hit));
        rate
    }
}

impl Score {
    pub(crate) fn add(&mut self, truth_pct: f64, impact: &Impact) {
        if truth_pct == 0.0 {
            self.acceptable
                .add(matches!(impact.verdict, Verdict::NoChange | Verdict::Inconclusive));
            self.false_alarms.add(is_alarm(impact));
            self.cleared.add(impact.verdict == Verdict::NoChange);
        } else {
            let wanted = if truth_pct > 0.0 { Verdict::Regression } else { Verdict::Improvement };
            self.acceptable.add(impact.verdict == wanted);
            self.found.add(impact.verdict == wanted);
        }
        let covers = |[low, high]: [f64; 2]| (low..=high).contains(&truth_pct);
        self.covered.add(impact.interval_pct.is_some_and(covers));
        self.errors.push(impact.change_pct.map_or(f64::MAX, |change| (change - truth_pct).abs()));
    }

    pub(crate) fn median_error(&self) -> f64 {
        median(&self.errors)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(&format!("{}/{}", self.hits, self.chances))
    }
}

impl fmt::Display for Score {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { found, false_alarms, cleared, covered, .. } = self;
        write!(
            out,
            "found {found:9} false alarms {false_alarms:7} cleared {cleared:9} covered {covered:9} \
             median error {:.2}",
            self.median_error()
        )
    }
}
