//! The impact of a rollout on each cohort.
//!
//! Series are cut into `segments` of patched and unpatched points, which are averaged into a
//! `panel` of hosts by blocks of time. `measure` then tries three designs, the most trusted first:
//! `controlled` (difference in differences), `before_after` (an interrupted time series) and
//! `replaced` (two groups of hosts).
//!
//! All of it works in logarithms that are signed so that higher is worse.

mod baseline;
mod before_after;
mod clusters;
mod common;
mod controlled;
mod ended;
mod estimate;
mod evidence;
mod fixed_effects;
mod headline;
mod horizon;
mod hosts;
mod interrupted;
mod judged;
mod measure;
mod noise;
mod own_cycles;
mod panel;
mod placebo;
pub(crate) mod rehearsal;
mod replaced;
mod roles;
mod segments;
mod time_grid;
mod warm_up;

use std::collections::{BTreeMap, BTreeSet};

pub use self::judged::{JudgedPoint, JudgedSeries, judge_with_series};
use self::measure::{Measurement, TestPlan};
pub use self::time_grid::SHORTEST_UNCONTROLLED_BASELINE;
use crate::distributions::normal_quantile;
use crate::history::PatchHistory;
use crate::time::in_words;
use crate::{Dataset, Impact, Labels, Part, PartKind, Series, label, metric, zeros};

/// The same as the smallest step that is reported without a date.
const DEFAULT_TOLERANCE_PCT: f64 = 2.0;

/// How to judge.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// The labels whose values form a cohort.
    pub by: Vec<String>,
    /// A change smaller than this, either way, is no change.
    pub tolerance_pct: f64,
    /// How much to use on each side of a host's patch. By default that is seven runs of data that
    /// come once a day or less often, and all of any other data.
    pub window_ms: Option<i64>,
    /// How long the hosts were measured before the patch, where only the end of that is given. The
    /// longer that is, the slower a warm-up is allowed for.
    pub history_ms: Option<i64>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            by: vec![label::INSTANCE_TYPE.to_owned()],
            tolerance_pct: DEFAULT_TOLERANCE_PCT,
            window_ms: None,
            history_ms: None,
        }
    }
}

/// One impact for each cohort that the rollout has reached, in the order of their labels.
pub fn judge(dataset: &Dataset, rollout: &str, options: &Options) -> Vec<Impact> {
    let dataset = &*horizon::around(dataset, rollout, options);
    let history = PatchHistory::new(&dataset.events, rollout);
    let levelled = zeros::levelled(dataset);
    let mut impacts = Vec::from_iter(
        judge_cohorts(&levelled, &history, options).into_iter().map(|(impact, _)| impact),
    );
    impacts.iter_mut().for_each(|impact| zeros::explain(impact, dataset));
    impacts
}

/// Each cohort's impact, with the series of its headline metric.
fn judge_cohorts<'a>(
    dataset: &'a Dataset,
    history: &PatchHistory<'a>,
    options: &Options,
) -> Vec<(Impact, Vec<&'a Series>)> {
    let mut cohorts: BTreeMap<Labels, Vec<&Series>> = BTreeMap::new();
    for series in &dataset.series {
        let labels = series.labels.iter().filter(|(name, _)| options.by.contains(name));
        let cohort = labels.map(|(name, value)| (name.clone(), value.clone())).collect();
        cohorts.entry(cohort).or_default().push(series);
    }
    let plan = TestPlan { history, options, tests: 1, use_load: true, machine_sd: 0.0 };
    let impact = |(cohort, mut series): (Labels, Vec<&'a Series>)| {
        // The order in which series arrive must not change a digit.
        series.sort_by_key(|series| &series.labels);
        let (impact, headline) = judge_cohort(&series, plan)?;
        Some((Impact { rollout: history.rollout.to_owned(), cohort, ..impact }, headline))
    };
    let (mut impacts, series): (Vec<_>, Vec<_>) = cohorts.into_iter().filter_map(impact).unzip();
    crate::pool(&mut impacts);
    impacts.into_iter().zip(series).collect()
}

fn judge_cohort<'a>(
    series: &[&'a Series],
    plan: TestPlan<'_, 'a>,
) -> Option<(Impact, Vec<&'a Series>)> {
    let history = plan.history;
    let (found, by_role) = headline::measure_all(series, plan);
    let headline = found.first()?;
    let patched: Vec<_> = series.iter().filter(|one| history.arrival(one).is_some()).collect();
    let hosts: BTreeSet<_> = patched.iter().filter_map(|one| one.label(label::HOST)).collect();
    let types: BTreeSet<_> = series.iter().map(|one| one.label(label::INSTANCE_TYPE)).collect();
    let controls = headline.estimate.iter().flat_map(|estimate| &estimate.controls);

    let rolled_back = patched.iter().all(|one| history.is_rolled_back(one));
    let ended = match headline.ended_cost {
        _ if rolled_back => Some("Every patched host was rolled back.".to_owned()),
        Some(ended_cost) => Some(format!(
            "A change of {:+.1}% went away at about {}; the figures are for the time since.",
            headline.change_pct(ended_cost.cost),
            in_words(ended_cost.until)
        )),
        None => None,
    };
    let (shape, shape_in_words) = headline::shape(&found).unzip();
    let mut breakdown: Vec<_> = found.iter().map(Measurement::part).collect();
    breakdown.extend(by_role);
    breakdown.extend(by_workload(headline, plan));
    breakdown.extend(by_host(headline));

    let part = headline.part();
    let impact = Impact {
        instance_type: types
            .first()
            .filter(|_| types.len() == 1)
            .and_then(|name| name.map(str::to_owned)),
        metric: part.metric,
        verdict: part.verdict,
        change_pct: part.change_pct,
        interval_pct: part.interval_pct,
        higher_is_better: part.higher_is_better,
        stream: part.stream,
        role: part.role,
        before: part.before,
        after: part.after,
        unit: part.unit,
        patched_hosts: hosts.into_iter().map(str::to_owned).collect(),
        control_hosts: controls.map(|host| (*host).to_owned()).collect(),
        compared_with: evidence::compared_with(headline),
        uncontrolled: part.uncontrolled,
        evidence: shape_in_words
            .into_iter()
            .chain(evidence::sentences(headline, history))
            .collect(),
        ended,
        shape,
        needs_seconds: headline
            .needs()
            .filter(|_| !rolled_back)
            .map(|ms| ms.unsigned_abs().div_ceil(1000)),
        breakdown,
        ..Impact::default()
    };
    Some((impact, headline.series.clone()))
}

fn by_workload<'a>(headline: &Measurement<'a>, plan: TestPlan<'_, 'a>) -> Vec<Part> {
    let mut workloads: BTreeMap<&str, Vec<&Series>> = BTreeMap::new();
    for &series in &headline.series {
        if let Some(name) = series.label(label::WORKLOAD) {
            workloads.entry(name).or_default().push(series);
        }
    }
    if workloads.len() < 2 {
        return Vec::new();
    }
    let use_load = headline.first().metric != metric::THROUGHPUT;
    let plan =
        TestPlan { tests: workloads.len(), use_load, machine_sd: headline.machine_sd, ..plan };
    let part = |(name, series): (&str, _)| Part {
        kind: PartKind::Workload,
        name: name.to_owned(),
        ..Measurement::new(series, plan).of_role(headline.role.clone()).part()
    };
    workloads.into_iter().map(part).collect()
}

/// Each host's change, with its own noise added to the uncertainty of the cohort's.
fn by_host(headline: &Measurement) -> Vec<Part> {
    let (Some(panel), Some(estimate)) = (&headline.panel, &headline.estimate) else {
        return Vec::new();
    };
    let had_patch: BTreeSet<_> = panel
        .units
        .iter()
        .filter(|unit| unit.side(true).next().is_some())
        .map(|u| u.host)
        .collect();
    let mut hosts: Vec<_> = estimate.hosts.iter().chain(&estimate.outliers).collect();
    hosts.retain(|host| had_patch.contains(&host.host));
    hosts.sort_by_key(|host| host.host);
    let z = normal_quantile(panel.grid.tail(estimate.design) / hosts.len().max(1) as f64);
    let part = |host: &hosts::HostChange| {
        let below = (estimate.change - estimate.low).hypot(z * host.sd);
        let above = (estimate.high - estimate.change).hypot(z * host.sd);
        let cost = [host.change - below, host.change, host.change + above];
        let name = host.host?.to_owned();
        let is_counted =
            estimate.hosts.iter().any(|one| one.unit == host.unit && one.host == host.host);
        let weight_pct = (estimate.design == estimate::Design::Controlled)
            .then_some(if is_counted { 100.0 * host.weight } else { 0.0 });
        Some(Part { kind: PartKind::Host, name, weight_pct, ..headline.part_for(Some(cost)) })
    };
    hosts.into_iter().filter_map(part).collect()
}
