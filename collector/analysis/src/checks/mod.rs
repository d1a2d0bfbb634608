//! Compares every slice of a panel with the limit of a check.
//!
//! A slice whose whole interval is over the limit fails the gate. One whose estimate is over the limit, and stands out
//! from its noise, holds the gate. One that is merely noisy does neither. Each slice is a chance of a false alarm, so
//! they share the error rate between them (a Bonferroni correction).

mod affected;
mod events;
mod faults;
mod leaks;
mod slices;
mod table;

use std::cell::OnceCell;
use std::collections::BTreeMap;

use self::affected::Affected;
pub use self::events::{EventLog, check_restarts};
pub use self::faults::check_faults;
pub use self::leaks::check_leaks;
pub use self::slices::waves;
pub use self::table::may_show_harm;
pub(crate) use self::table::{MeasureUse, Rule, is_latency, negligible, rules_for, treatment};
use crate::comparison::{Change, Comparer, Comparison, Estimate, Slice};
use crate::distributions::{normal_quantile, poisson_tail, t_quantile};
use crate::stats::{mean, median, percent};
use crate::study::{Study, look_tail};
use crate::time::DAY;
use crate::{Labels, Measure, Options, peak};
use patchwatch_findings::{CheckName, Decision, Fact, Finding, Limits, Moved, Payer, Where};

/// One rule, applied to one measure of a cohort.
pub(crate) struct Examination<'e> {
    pub(crate) rule: &'e Rule,
    pub(crate) measure: &'e Measure<'e>,
    pub(crate) study: &'e Study<'e>,
    pub(crate) limits: Limits<'e>,
    pub(crate) cohort: &'e Labels,
    pub(crate) role: Option<&'e str>,
    /// This measure's share of the cohort's error rate.
    pub(crate) budget: f64,
    pub(crate) options: &'e Options,
    /// Each host's usual daily peak, once it has been asked for.
    pub(crate) peaks: OnceCell<BTreeMap<Option<&'e str>, f64>>,
}

/// Harm on only some hosts that has lasted less than this holds the gate, but does not fail it yet.
const LONGEST_EPISODE: i64 = 12 * crate::time::HOUR;

/// One slice of time.
struct View<'v> {
    comparison: &'v Comparison<'v>,
    slice: &'v Where,
    /// The error rate of each test on it.
    tail: f64,
    /// The worst decision that this slice may lead to.
    worst: Decision,
    is_doubtful: bool,
}

/// A limit: `value` is the worst allowed value, and `cost` is the same as a log ratio to the value `before` the patch.
struct Limit {
    cost: f64,
    before: f64,
    value: f64,
}

impl<'e> Examination<'e> {
    /// The most informative finding in the comparer's cells, if there is any. `whole` is the comparison of all of them.
    pub(crate) fn run(
        &self,
        comparer: &Comparer,
        whole: &Comparison,
        is_doubtful: bool,
    ) -> Option<Finding> {
        let slices = slices::of_time(comparer, whole);
        // Count one test for each slice of time, and three more: all the data, the groups, and the single hosts.
        let tail = self.budget * look_tail(whole) / (slices.len() + 3) as f64;
        let is_doubtful = is_doubtful || began_late(comparer, whole);
        let view = |comparison, slice| {
            let worst = self.worst(comparison, slice, is_doubtful);
            // The worst hours were the worst of 24 candidates, so correct for 24 more comparisons.
            let picked_from = if matches!(slice, Where::Daily { .. }) { 24.0 } else { 1.0 };
            View { comparison, slice, tail: tail / picked_from, worst, is_doubtful }
        };
        let others = Vec::from_iter(
            slices.iter().filter_map(|(slice, name)| Some((comparer.compare(*slice)?, name))),
        );
        let all = view(whole, &Where::All);
        let views = Vec::from_iter(others.iter().map(|(comparison, name)| view(comparison, name)));

        let mut found = Vec::from_iter(self.of_all(&all));
        if found.iter().all(|finding| finding.decision != all.worst) {
            let (waves, times): (Vec<_>, Vec<_>) =
                views.iter().partition(|view| matches!(view.slice, Where::Wave { .. }));
            found.extend(waves.into_iter().filter_map(|view| self.of_all(view)));
            found.extend(self.of_groups(comparer, &all));
            found.extend(times.into_iter().filter_map(|view| self.of_all(view)));
            found.extend(
                [&all].into_iter().chain(&views).filter_map(|view| self.of_single_hosts(view)),
            );
        }
        most_informative(found)
    }

    /// Harm that may have another cause, or that may be part of a start-up, only holds the gate.
    fn worst(&self, comparison: &Comparison, slice: &Where, is_doubtful: bool) -> Decision {
        let (first, last) = comparison.columns;
        let mut lasted = i64::from(last + 1 - first) * self.measure.grid.width;
        let is_late = matches!(slice, Where::Latest { .. });
        if !is_late && !matches!(slice, Where::Daily { .. }) {
            lasted += self.study.warm_up.cut;
        }
        let is_starting = self.rule.waits_for_start_up && lasted < self.options.start_up_ms;
        // A single host has bad periods even without a patch.
        let is_lone = *slice != Where::All && comparison.patched.len() == 1;
        let is_daily = matches!(slice, Where::Daily { .. });
        let is_once = is_daily && lasted < DAY;
        let is_unchecked = (is_late || is_daily) && comparison.uncontrolled > 0.5;
        match is_doubtful || is_starting || is_lone || is_once || is_unchecked {
            true => Decision::Unknown,
            false => self.rule.worst,
        }
    }

    fn of_all(&self, view: &View) -> Option<Finding> {
        let hosts = Vec::from_iter(&view.comparison.patched);
        let estimate = view.comparison.effect().estimate;
        let finding = self.test(view, &hosts, estimate, view.tail)?;
        Some(match view.slice {
            Where::Wave { .. } => finding.on_hosts(self.names(&hosts)),
            _ => finding,
        })
    }

    fn of_groups(&self, comparer: &Comparer, view: &View) -> Option<Finding> {
        let groups = slices::of_hosts(comparer, view.comparison);
        let tail = view.tail / groups.len() as f64;
        let findings = groups.iter().filter_map(|group| {
            let estimate = view.comparison.effect_of(&group.patched, &group.controls).estimate;
            let finding =
                self.test(&View { slice: &group.name, ..*view }, &group.patched, estimate, tail)?;
            Some(finding.on_hosts(self.names(&group.patched)))
        });
        // A small group of hosts may share an unrelated fault, and a single stall may be chance. Both
        // only hold the gate.
        let is_small = |finding: &Finding| {
            finding.hosts.len() < 3 && 3 * finding.hosts.len() < view.comparison.patched.len()
                || finding.moved().is_some_and(|moved| moved.stalls == 1)
        };
        let capped = findings.map(|finding| match is_small(&finding) {
            true => Finding { decision: Decision::Unknown, ..finding },
            false => finding,
        });
        capped.min_by_key(|finding| finding.decision)
    }

    /// `None` unless the hosts' estimate is over their limit, and stands out from its noise.
    fn test(
        &self,
        view: &View,
        hosts: &[&Change],
        estimate: Estimate,
        tail: f64,
    ) -> Option<Finding> {
        // These slices have few blocks, and one spike would dominate them. So spikes count only if they recur.
        let is_brief = matches!(view.slice, Where::Latest { .. } | Where::Daily { .. });
        let change =
            if is_brief { estimate.change() } else { estimate.change().max(estimate.untrimmed()) };
        if change <= estimate.margin(1.0)
            || *view.slice != Where::All && hosts.iter().all(|host| self.is_retired(host))
        {
            return None;
        }
        let (limit, sds) = (
            self.limit(hosts, Payer::Cohort(self.cohort, self.role)),
            t_quantile(tail, estimate.degrees_of_freedom),
        );
        // For the mean latency of all hosts and hours, with controls, half of the margin of error is
        // enough to hold the gate.
        let is_whole = *view.slice == Where::All
            && view.comparison.uncontrolled < 0.5
            && self.measure.metric == crate::LATENCY_MEAN;
        let leans =
            change > limit.cost && change > estimate.margin(if is_whole { sds / 2.0 } else { sds });
        let decision = match estimate.reaching(sds)[0] > limit.cost {
            // These hosts had similar periods before the patch, as a weekly job would cause.
            true if is_brief && view.comparison.had_similar_episode(hosts) => Decision::Unknown,
            true => view.worst,
            false if leans => Decision::Unknown,
            false => return None,
        };
        let sds = t_quantile(look_tail(view.comparison), estimate.degrees_of_freedom);
        let [least, most] = estimate.reaching(sds);
        let mut moved = self.moved(view, &limit, change, [least, most.max(change)]);
        moved.stalls = estimate
            .stalls
            .filter(|_| change > 1.25 * estimate.level)
            .map_or(0, |stalls| stalls.count);
        Some(Finding::new(self.rule.check, decision, Fact::Moved(moved.into())))
    }

    /// Tests each patched host alone. Each control gets the same test, to show how often it fires without a patch.
    fn of_single_hosts(&self, view: &View) -> Option<Finding> {
        let (comparison, rows) = (view.comparison, &self.study.panel.rows);
        let tail = view.tail / comparison.patched.len() as f64;
        let outliers = comparison.effect().shares;
        let is_over = |(at, host): (usize, &Change)| {
            // A cheap first test, which most hosts do not get past: is the change clearly above that of the controls?
            let spikes: f64 = host.after.spikes.iter().map(|spike| spike.size.abs()).sum();
            if host.value + spikes / (host.after.cells as f64)
                < comparison.controls_change() + 2.0 * host.variance.sqrt()
            {
                return None;
            }
            let estimate = comparison.effect_of(&[host], &[]).estimate;
            let limit = self.limit(&[host], Payer::Host(rows[host.row].host?));
            let sds = match *view.slice == Where::All && outliers.get(at) == Some(&0.0) {
                // An outlier is left out of the verdict, so here it is enough that its estimate is over the limit.
                true => 0.0,
                false => t_quantile(tail, estimate.degrees_of_freedom).max(normal_quantile(tail)),
            };
            (estimate.reaching(sds)[0] > limit.cost).then_some(estimate.change())
        };
        let over = Vec::from_iter(
            comparison
                .patched
                .iter()
                .enumerate()
                .filter(|(_, host)| !self.is_retired(host))
                .filter_map(|one| Some((one.1, is_over(one)?))),
        );
        if over.is_empty()
            || self.rule.tolerates_few
                && !self.limits.is_too_many(over.len(), comparison.patched.len())
        {
            return None;
        }
        let of_controls = Vec::from_iter(
            comparison.controls.iter().filter_map(|host| is_over((usize::MAX, host))),
        );
        let (mut hosts, sizes): (Vec<_>, Vec<_>) = over.into_iter().unzip();
        let patched = Affected { sizes: &sizes, of: comparison.patched.len() };
        let decision = affected::decide(
            &patched,
            &Affected { sizes: &of_controls, of: comparison.controls.len() },
        );
        if decision == Decision::Pass {
            return None;
        }
        hosts.sort_by(|a, b| b.value.total_cmp(&a.value));
        // Hosts have bad periods even without a patch. Report these only if the unpatched history makes them unlikely.
        let is_part = !matches!(view.slice, Where::All | Where::Wave { .. });
        if is_part
            && poisson_tail(hosts.len(), comparison.expected_episodes(hosts[0]))
                > affected::SIGNIFICANT
        {
            return None;
        }
        let estimate = comparison.effect_of(&hosts, &[]).estimate;
        let limit = self.limit(&hosts, Payer::Host(rows[hosts[0].row].host?));
        let interval = estimate.interval(look_tail(comparison));
        let slice = if *view.slice == Where::All { &Where::Hosts } else { view.slice };
        let moved = self.moved(&View { slice, ..*view }, &limit, estimate.change(), interval);
        // Some hosts may share an unrelated outage, such as that of a dependency. Harm from a patch lasts longer.
        let is_episode = matches!(slice, Where::Latest { millis } if *millis < LONGEST_EPISODE)
            && 2 * hosts.len() <= comparison.patched.len() + 1;
        let is_excused = hosts.len() == 1
            || is_episode
            || interval[0] <= limit.cost
            || is_part && comparison.had_similar_episode(&hosts);
        let decision = if is_excused { Decision::Unknown } else { decision.max(view.worst) };
        let is_lone_latency = self.rule.check == CheckName::Latency
            && decision != Decision::Fail
            && !self.rule.tolerates_few;
        let check = if is_lone_latency { CheckName::Hosts } else { self.rule.check };
        Some(Finding::new(check, decision, Fact::Moved(moved.into())).on_hosts(self.names(&hosts)))
    }

    fn limit(&self, hosts: &[&Change], payer: Payer) -> Limit {
        let (panel, measure) = (&self.study.panel, self.measure);
        let rows = || hosts.iter().map(|host| &panel.rows[host.row]);
        let before = panel.value_at(mean(rows().map(|row| row.level)).unwrap_or(0.0));
        let peak = || {
            let until = panel.arrival.unwrap_or(i64::MAX);
            let of_track = |track: &crate::Track<'e>| {
                Some((track.host(), peak::usual_peak(measure, track, until)?))
            };
            let peaks =
                self.peaks.get_or_init(|| measure.tracks.iter().filter_map(of_track).collect());
            median(rows().filter_map(|row| peaks.get(&row.host).copied())).unwrap_or(before)
        };
        let seconds = measure.grid.width as f64 / 1e3;
        let requests = hosts.iter().zip(rows()).map(|(host, row)| {
            row.load.unwrap_or(f64::INFINITY)
                * host.after.demand
                * host.after.cells as f64
                * seconds
        });
        let value = (self.rule.limit)(&table::Before {
            measure,
            allowed: self.limits.cost,
            payer,
            value: before,
            peak: &peak,
            requests: requests.sum(),
        });
        let floor = panel.treatment.floor;
        Limit { cost: panel.sign * ((value + floor) / (before + floor)).ln(), before, value }
    }

    fn moved(&self, view: &View, limit: &Limit, cost: f64, interval: [f64; 2]) -> Moved {
        let (measure, panel) = (self.measure, &self.study.panel);
        let [one, other] = interval.map(|end| percent(panel.sign * end));
        let floor = panel.treatment.floor;
        let since =
            panel.other_rollouts.iter().filter(|(_, coincides)| view.is_doubtful && !**coincides);
        Moved {
            metric: measure.metric.clone(),
            stream: measure.stream.clone(),
            unit: measure.unit.clone(),
            higher_is_better: measure.higher_is_better,
            slice: view.slice.clone(),
            before: limit.before,
            after: ((limit.before + floor) * (1.0 + percent(panel.sign * cost) / 100.0) - floor)
                .max(0.0),
            change_pct: percent(panel.sign * cost),
            interval_pct: [one.min(other), one.max(other)],
            limit: limit.value,
            limit_pct: panel.sign * percent((limit.value / limit.before.max(floor)).ln()),
            stalls: 0,
            of: view.comparison.patched.len(),
            uncontrolled: view.comparison.uncontrolled > 0.5,
            of_probe: !measure.is_traffic(),
            of_neighbours: false,
            other_rollouts: since.map(|(name, _)| (*name).to_owned()).collect(),
        }
    }

    fn is_retired(&self, host: &Change) -> bool {
        self.study.panel.rows[host.row].host.is_some_and(|name| self.options.retired.contains(name))
    }

    fn names(&self, hosts: &[&Change]) -> Vec<&str> {
        hosts.iter().filter_map(|host| self.study.panel.rows[host.row].host).collect()
    }
}

/// Whether there are no controls and the harm was mostly absent in the first half of the time. Such harm may have
/// another cause than the patch.
fn began_late(comparer: &Comparer, whole: &Comparison) -> bool {
    if whole.uncontrolled <= 0.5 {
        return false;
    }
    let (first, last) = whole.columns;
    let early = comparer.compare(Slice::Columns(first, first.midpoint(last) + 1));
    let cost = |comparison: &Comparison| comparison.effect().estimate.untrimmed();
    early.is_some_and(|early| cost(&early) < cost(whole) / 4.0)
}

/// Picks one finding, since the same harm shows in many slices. Among those with the worst decision, it
/// is the first whose cost is nearly the largest. "The noisier hosts" explains nothing, so that slice
/// is picked only if no other has that decision.
fn most_informative(mut found: Vec<Finding>) -> Option<Finding> {
    let rank = |one: &Finding| {
        (one.decision, one.moved().is_some_and(|moved| moved.slice == Where::Noisy))
    };
    let best = found.iter().map(rank).min()?;
    found.retain(|one| rank(one) == best);
    let size = |one: &Finding| one.moved().map_or(0.0, Moved::least_cost_pct);
    let largest = found.iter().map(size).fold(f64::MIN, f64::max);
    found.into_iter().find(|one| size(one) >= largest - largest.abs() / 5.0)
}
