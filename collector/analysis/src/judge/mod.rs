//! The impact of a rollout on each cohort.
//!
//! Each measure of a cohort becomes a panel. Comparing its patched hosts with its controls gives one line of the
//! breakdown, and the checks then look at its slices. One line is the headline, and gives the cohort's verdict.

mod cohort;
mod evidence;
mod headline;
mod judged;
mod line;
mod roles;
mod signals;

use std::collections::{BTreeMap, BTreeSet};

pub use self::cohort::Assessment;
pub use self::headline::ranked;
pub use self::judged::{JudgedPoint, JudgedSeries, judged_series};
use self::line::Question;
use crate::history::PatchHistory;
use crate::{
    Dataset, Impact, Labels, Measure, PatchEvent, Series, blocks, check_peak, label, zeros,
};
use patchwatch_findings::{Finding, Limits};

/// How to judge.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// The labels whose values form a cohort.
    pub by: Vec<String>,
    /// A change smaller than this, either way, is no change.
    pub tolerance_pct: f64,
    /// How much data to use on each side of a host's patch. By default, data that come once a day or less often use
    /// seven runs. Other data use 15 days before the rollout and everything after it.
    pub window_ms: Option<i64>,
    /// How long a database may take to start. Failures must last longer than this to fail the gate.
    pub start_up_ms: i64,
    /// Hosts that a person has retired. They count in the verdict, but are not reported individually.
    pub retired: BTreeSet<String>,
}

impl Default for Options {
    /// The default tolerance equals the smallest step that step detection reports.
    fn default() -> Self {
        Self {
            by: vec![label::INSTANCE_TYPE.to_owned()],
            tolerance_pct: 2.0,
            window_ms: None,
            start_up_ms: 0,
            retired: BTreeSet::new(),
        }
    }
}

/// One impact for each cohort that the rollout has reached, in the order of their labels. The findings
/// use the default limits.
pub fn judge(dataset: &Dataset, rollout: &str, options: &Options) -> Vec<Impact> {
    judge_within(dataset, rollout, options, Limits::default())
}

/// The same, with findings at the given limits.
pub fn judge_within(
    dataset: &Dataset,
    rollout: &str,
    options: &Options,
    limits: Limits,
) -> Vec<Impact> {
    let history = PatchHistory::new(&dataset.events, rollout);
    let mut impacts = Vec::new();
    for (cohort, series) in cohorts(dataset, options) {
        let measures = blocks::measures(&series, &history, (options.window_ms, true));
        let question = Question { cohort: &cohort, history: &history, options, limits };
        if let Some(Assessment { mut impact, warm_up_ms, .. }) = cohort::assess(&measures, question)
        {
            zeros::explain(&mut impact, &series);
            impact.findings.extend(peak_of((&impact, warm_up_ms), &series, question));
            impacts.push(impact);
        }
    }
    crate::pool(&mut impacts);
    impacts
}

/// The measures of one cohort of a dataset, as [`judge`] takes them.
pub fn cohort_measures<'a>(
    dataset: &'a Dataset,
    rollout: &str,
    options: &Options,
    cohort: &Labels,
) -> Vec<Measure<'a>> {
    let series = cohorts(dataset, options).remove(cohort).unwrap_or_default();
    let history = PatchHistory::new(&dataset.events, rollout);
    blocks::measures(&series, &history, (options.window_ms, true))
}

/// Judges one cohort whose measures are at hand. `None` if the rollout has reached none of their tracks.
pub fn assess(
    (cohort, measures): (&Labels, &[Measure]),
    (rollout, events): (&str, &[PatchEvent]),
    options: &Options,
    limits: Limits,
) -> Option<Assessment> {
    let history = PatchHistory::new(events, rollout);
    cohort::assess(measures, Question { cohort, history: &history, options, limits })
}

/// What the checks find in a cohort's signals, which are measures that get no verdict.
pub fn check_signals(
    (cohort, signals): (&Labels, &[Measure]),
    (rollout, events): (&str, &[PatchEvent]),
    options: &Options,
    limits: Limits,
) -> Vec<Finding> {
    let history = PatchHistory::new(events, rollout);
    signals::check(signals, Question { cohort, history: &history, options, limits })
}

/// Runs the daily peak check. It rebuilds the headline's measure from all of its history, because the shorter blocks of
/// a recent rollout cover too little time.
fn peak_of(
    (impact, warm_up_ms): (&Impact, i64),
    series: &[&Series],
    question: Question,
) -> Option<Finding> {
    let history = question.history;
    let mut series = series.to_vec();
    series.retain(|one| {
        one.metric == impact.metric && one.label(label::STREAM) == impact.stream.as_deref()
    });
    let since = |one: &&Series| history.arrival(&one.labels).map(|event| event.time + warm_up_ms);
    let hosts = series.iter().map(|one| (one.label(label::HOST).unwrap_or_default(), since(one)));
    let patched = hosts.filter_map(|(host, since)| Some((host, since?))).collect();
    let measure = blocks::measures(&series, history, (None, false)).pop()?;
    Some(check_peak(&measure, &patched, question.limits).in_cohort(question.cohort))
}

fn cohorts<'a>(dataset: &'a Dataset, options: &Options) -> BTreeMap<Labels, Vec<&'a Series>> {
    let mut cohorts = BTreeMap::<_, Vec<_>>::new();
    for series in &dataset.series {
        let labels = series.labels.iter().filter(|(name, _)| options.by.contains(name));
        let cohort = labels.map(|(name, value)| (name.clone(), value.clone())).collect();
        cohorts.entry(cohort).or_default().push(series);
    }
    cohorts
}
