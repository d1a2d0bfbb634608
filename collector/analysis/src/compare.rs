//! Comparing two sets of runs that have no dates.
//!
//! Runs are the unit of evidence. Each test case gets Welch's interval for the difference of its
//! mean logarithms, and the cases of a cohort are combined by geometric mean.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::distributions::{TAIL, t_quantile};
use crate::stats::{SMALLEST_NOISE, mean, percent};
use crate::{
    LATENCY_MEAN, LATENCY_P50, LATENCY_P99, Labels, Options, THROUGHPUT, Verdict, label, zeros,
};

/// What one run measured of one metric of one test case.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunResult {
    /// The labels identify the test case, except for `host`: a run on another host is another run of the same case.
    pub labels: Labels,
    pub metric: String,
    pub unit: Option<String>,
    pub higher_is_better: bool,
    /// Identifies the run. Results of one run were measured together, so their errors may be correlated.
    pub run: (usize, usize),
    pub value: f64,
}

/// How one metric changed in one cohort: the geometric mean over its test cases.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Comparison {
    pub cohort: Labels,
    pub metric: String,
    pub unit: Option<String>,
    pub higher_is_better: bool,
    /// Neither the files nor a flag said whether higher or lower is better, so the direction was assumed.
    pub direction_assumed: bool,
    #[serde(flatten)]
    pub change: RunChange,
    /// How many cases the geometric mean covers: those with a verdict, or all if none has one.
    pub cases_combined: usize,
    /// The cases that both sides ran. Their intervals are widened for their number (a Bonferroni correction).
    pub cases: Vec<CaseChange>,
}

/// How one test case changed.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CaseChange {
    pub labels: Labels,
    #[serde(flatten)]
    pub change: RunChange,
}

/// A difference between two sets of runs.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct RunChange {
    pub verdict: Verdict,
    /// Positive means that the value rose.
    pub change_pct: f64,
    /// Null unless each side has at least two runs.
    pub interval_pct: Option<[f64; 2]>,
    /// The geometric mean of the runs.
    pub before: f64,
    pub after: f64,
    /// For several cases, the fewest that any has.
    pub runs_before: usize,
    pub runs_after: usize,
}

/// A test case that only one side ran.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct UnmatchedCase {
    pub labels: Labels,
    pub metric: String,
    pub unit: Option<String>,
    /// `before` or `after`.
    pub only: &'static str,
}

/// Compares each metric of each cohort. A cohort's headline metric comes first.
pub fn compare_runs(
    before: &[RunResult],
    after: &[RunResult],
    options: &Options,
) -> (Vec<Comparison>, Vec<UnmatchedCase>) {
    let mut cohorts: BTreeMap<Labels, BTreeMap<Metric, Cases>> = BTreeMap::new();
    for (side, results) in [before, after].into_iter().enumerate() {
        for result in results.iter().filter(|one| one.value.is_finite() && one.value >= 0.0) {
            let (mut cohort, mut case) = (result.labels.clone(), result.labels.clone());
            cohort.retain(|name, _| options.by.contains(name));
            case.retain(|name, _| name != label::HOST || options.by.contains(name));
            let cases = cohorts.entry(cohort).or_default().entry(Metric::of(result)).or_default();
            cases.entry(case).or_default()[side].push(result);
        }
    }
    let (mut comparisons, mut unmatched) = (Vec::new(), Vec::new());
    for (cohort, mut metrics) in cohorts {
        for (metric, cases) in &mut metrics {
            for side in cases.values_mut().flatten() {
                let zeros = side.iter().filter(|result| result.value == 0.0).count();
                let keeps = zeros::are_values(
                    (metric.name, metric.unit),
                    metric.higher_is_better,
                    zeros,
                    side.len(),
                );
                side.retain(|result| keeps || result.value > 0.0);
            }
            cases.retain(|_, sides| sides.iter().flatten().any(|result| result.value > 0.0));
            let alone = cases.extract_if(.., |_, sides| sides.iter().any(Vec::is_empty));
            unmatched.extend(alone.map(|(labels, [before, _])| UnmatchedCase {
                labels,
                metric: metric.name.to_owned(),
                unit: metric.unit.map(str::to_owned),
                only: if before.is_empty() { "after" } else { "before" },
            }));
        }
        metrics.retain(|_, cases| !cases.is_empty());
        // As in a rollout, the first metric is tested at the full error rate. The others split
        // that rate between them (a Bonferroni correction).
        let others = metrics.len().saturating_sub(1);
        for (place, (metric, cases)) in metrics.into_iter().enumerate() {
            let tail = TAIL / if place == 0 { 1.0 } else { others as f64 };
            comparisons.push(compare_metric(cohort.clone(), &metric, cases, tail, options));
        }
    }
    (comparisons, unmatched)
}

/// For each test case, its results before and after.
type Cases<'a> = BTreeMap<Labels, [Vec<&'a RunResult>; 2]>;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Metric<'a> {
    rank: usize,
    name: &'a str,
    unit: Option<&'a str>,
    higher_is_better: bool,
}

impl<'a> Metric<'a> {
    fn of(result: &'a RunResult) -> Self {
        let RunResult { metric, unit, higher_is_better, .. } = result;
        let leading = [LATENCY_MEAN, THROUGHPUT, LATENCY_P50, "latency_p95", LATENCY_P99];
        let rank = leading.iter().position(|name| name == metric).unwrap_or(leading.len());
        Self { rank, name: metric, unit: unit.as_deref(), higher_is_better: *higher_is_better }
    }
}

fn compare_metric<'a>(
    cohort: Labels,
    metric: &Metric,
    cases: Cases<'a>,
    tail: f64,
    options: &Options,
) -> Comparison {
    let change = |sides: &[Side; 2], tail| {
        difference(sides, tail, options.tolerance_pct, metric.higher_is_better)
    };
    let both = |runs: &[Vec<&'a RunResult>; 2]| {
        let usual =
            mean(runs.iter().flatten().map(|result| result.value).filter(|value| *value > 0.0));
        runs.each_ref().map(|side| Side::of(side, zeros::FLOOR * usual.unwrap_or(1.0)))
    };
    let sides: Vec<_> = cases.values().map(both).collect();
    let is_repeated = |sides: &[Side; 2]| sides.iter().all(|side| side.runs > 1);
    let any_repeated = sides.iter().any(is_repeated);
    let combined: Vec<_> = sides.iter().filter(|one| is_repeated(one) || !any_repeated).collect();
    let whole = [0, 1]
        .map(|side| Side::mean_of(&combined.iter().map(|one| &one[side]).collect::<Vec<_>>()));
    let case =
        |(labels, one)| CaseChange { labels, change: change(one, tail / sides.len() as f64) };
    Comparison {
        cohort,
        metric: metric.name.to_owned(),
        unit: metric.unit.map(str::to_owned),
        higher_is_better: metric.higher_is_better,
        direction_assumed: false,
        change: change(&whole, tail),
        cases_combined: combined.len(),
        cases: cases.keys().cloned().zip(&sides).map(case).collect(),
    }
}

/// Identifies a run: its number, its host, and a counter for repeats of one case with that number and host.
type RunKey<'a> = ((usize, usize), Option<&'a String>, usize);

/// A mean of logarithms, with its standard error.
struct Side<'a> {
    level: f64,
    runs: usize,
    /// Each run's part in the standard error. Their squares sum to the variance.
    errors: BTreeMap<RunKey<'a>, f64>,
    /// The variance of the rounding error. It is added if every run gave the same whole number, which hides the noise.
    hidden: f64,
}

impl<'a> Side<'a> {
    /// `floor` replaces values that are smaller if the side has zeros, so that even a side of only zeros has a level.
    fn of(results: &[&'a RunResult], floor: f64) -> Self {
        let (runs, first) = (results.len(), results[0].value);
        let values = || results.iter().map(|result| result.value);
        // Zero has no logarithm. If there are zeros, use the logarithm of the mean instead of the mean
        // of the logarithms.
        let plain = mean(values())
            .filter(|_| values().any(|value| value == 0.0))
            .map(|plain| plain.max(floor));
        let level = plain.map(f64::ln).or(mean(values().map(f64::ln))).unwrap_or_default();
        let distance =
            |value: f64| plain.map_or(value.ln() - level, |plain| value.max(floor) / plain - 1.0);
        let scale = ((runs * (runs - 1)).max(1) as f64).sqrt();
        let (mut errors, mut seen) = (BTreeMap::new(), BTreeMap::new());
        for result in results {
            let (run, host) = (result.run, result.labels.get(label::HOST));
            let repeat = *seen.entry((run, host)).and_modify(|count| *count += 1).or_insert(0);
            errors.insert((run, host, repeat), distance(result.value) / scale);
        }
        let is_rounded =
            first > 0.0 && first.fract() == 0.0 && results.iter().all(|one| one.value == first);
        // An error that is uniform over one unit has a variance of a twelfth.
        let hidden = if is_rounded { 1.0 / (12.0 * first * first) } else { 0.0 };
        Self { level, runs, errors, hidden }
    }

    /// The mean of several cases, with a standard error that is clustered by run. A run's errors are added before they
    /// are squared, because the cases of one run are not independent: a slow run slows them all.
    fn mean_of(cases: &[&Self]) -> Self {
        let count = cases.len() as f64;
        let mut errors = BTreeMap::new();
        for (run, error) in cases.iter().flat_map(|case| &case.errors) {
            *errors.entry(*run).or_default() += error / count;
        }
        Self {
            level: cases.iter().map(|case| case.level / count).sum(),
            runs: cases.iter().map(|case| case.runs).min().unwrap_or_default(),
            errors,
            hidden: cases.iter().map(|case| case.hidden / (count * count)).sum(),
        }
    }

    fn variance(&self) -> f64 {
        let seen: f64 = self.errors.values().map(|error| error * error).sum();
        (seen + self.hidden).max(SMALLEST_NOISE * SMALLEST_NOISE)
    }
}

fn difference(
    sides: &[Side; 2],
    tail: f64,
    tolerance_pct: f64,
    higher_is_better: bool,
) -> RunChange {
    let [before, after] = sides;
    let change = after.level - before.level;
    let interval_pct = (before.runs > 1 && after.runs > 1).then(|| {
        let variance = before.variance() + after.variance();
        // The Welch-Satterthwaite equation gives the degrees of freedom.
        let spread: f64 = sides.iter().map(|s| s.variance().powi(2) / (s.runs - 1) as f64).sum();
        let margin = t_quantile(tail, variance * variance / spread) * variance.sqrt();
        [percent(change - margin), percent(change + margin)]
    });
    let verdict =
        interval_pct.map(|interval| Verdict::of(interval, tolerance_pct, higher_is_better));
    RunChange {
        verdict: verdict.unwrap_or(Verdict::InsufficientData),
        change_pct: percent(change),
        interval_pct,
        before: before.level.exp(),
        after: after.level.exp(),
        runs_before: before.runs,
        runs_after: after.runs,
    }
}
