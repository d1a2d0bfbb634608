//! Judges one measure of one role: its line in the breakdown, what the checks find, and its details.

use std::collections::BTreeSet;

use super::evidence;
use crate::checks::{self, Examination, MeasureUse};
use crate::comparison::{Comparison, Effect, Estimate, Slice};
use crate::distributions::{TAIL, t_quantile};
use crate::history::PatchHistory;
use crate::noise::Terms;
use crate::panel::{Panel, machine_variance};
use crate::stats::{mean, percent};
use crate::study::{Study, look_tail};
use crate::time::{DAY, in_words};
use crate::{Impact, Labels, Measure, Options, Outlier, Part, PartKind, Verdict, label};
use patchwatch_findings::{Decision, Fact, Finding, Limits};

/// What all lines of a cohort are judged with.
#[derive(Clone, Copy)]
pub(super) struct Question<'q> {
    pub(super) cohort: &'q Labels,
    pub(super) history: &'q PatchHistory<'q>,
    pub(super) options: &'q Options,
    pub(super) limits: Limits<'q>,
}

/// One measure of one role, ready for comparing.
pub(super) struct Line<'l> {
    pub(super) measure: &'l Measure<'l>,
    pub(super) role: Option<&'l str>,
    pub(super) study: Study<'l>,
    question: Question<'l>,
}

impl<'l> Line<'l> {
    /// `all_roles` is the measure before it was split by role. Values are corrected for load only if `uses_load`.
    pub(super) fn new(
        (measure, all_roles): (&'l Measure<'l>, &Measure),
        role: Option<&'l str>,
        uses_load: bool,
        question: Question<'l>,
    ) -> Self {
        let mut treatment = checks::treatment(measure);
        treatment.at_equal_load &= uses_load;
        let history = question.history;
        let panel =
            Panel::new(measure, history, treatment, || machine_variance(all_roles, history));
        let study = Study::new(panel, (question.options.tolerance_pct / 100.0).ln_1p());
        Self { measure, role, study, question }
    }

    /// The measure's line in the breakdown. Its interval is widened for the number of `tests` that
    /// share the error rate.
    pub(super) fn part(&self, whole: Option<&Comparison>, tests: usize) -> Part {
        let panel = &self.study.panel;
        let Some(whole) = whole else {
            let levels = panel
                .rows
                .iter()
                .filter(|row| row.arrival.is_some() && row.before > 0)
                .map(|row| row.level);
            return Part {
                before: mean(levels).map(|level| panel.value_at(level)),
                ..self.part_for(None)
            };
        };
        let Effect { estimate, shares, .. } = whole.effect();
        let mut part = self.part_for(Some((
            estimate.change(),
            estimate.interval(look_tail(whole) / tests as f64),
        )));
        // The correction for repeated testing guards against false alarms. `no_change` is not an alarm, so it needs
        // only the plain 95% interval.
        let plain = self.part_for(Some((estimate.change(), estimate.interval(TAIL))));
        if plain.verdict == Verdict::NoChange && part.verdict != Verdict::NoChange {
            part = plain;
        }
        let level =
            mean(whole.patched.iter().map(|host| panel.rows[host.row].level)).unwrap_or(0.0);
        let before = panel.value_at(level).max(panel.treatment.floor);
        part.after = part
            .change_pct
            .map(|pct| before * (1.0 + pct / 100.0))
            .filter(|after| after.is_finite());
        part.before = Some(before).filter(|before| before.is_finite());
        let apart = whole.patched.iter().zip(shares).filter(|(_, share)| *share == 0.0);
        part.outlier =
            apart.max_by(|a, b| a.0.value.total_cmp(&b.0.value)).and_then(|(host, _)| {
                let change_pct = percent(panel.sign * (host.value - whole.controls_change()));
                Some(Outlier { host: panel.rows[host.row].host?.to_owned(), change_pct })
            });
        part.uncontrolled = whole.uncontrolled > 0.5 && !evidence::is_replaced(&self.study, whole);
        part
    }

    /// A line for a cost and its interval.
    fn part_for(&self, cost: Option<(f64, [f64; 2])>) -> Part {
        let measure = self.measure;
        let change_pct = |cost: f64| percent(measure.sign() * cost);
        let interval_pct = cost.map(|(_, interval)| {
            let [one, other] = interval.map(change_pct);
            [one.min(other), one.max(other)]
        });
        let verdict = |interval| {
            Verdict::of(interval, self.question.options.tolerance_pct, measure.higher_is_better)
        };
        Part {
            name: measure.metric.clone(),
            metric: measure.metric.clone(),
            stream: measure.stream.clone(),
            source: measure.source.clone(),
            role: self.role.map(str::to_owned),
            higher_is_better: measure.higher_is_better,
            verdict: interval_pct.map(verdict).unwrap_or_default(),
            change_pct: cost.map(|(cost, _)| change_pct(cost)),
            interval_pct,
            unit: measure.unit.clone(),
            ..Part::default()
        }
    }

    /// What each check that covers the measure finds. `budget` is the measure's share of the error rate.
    pub(super) fn findings(
        &self,
        whole: Option<&Comparison>,
        standing: MeasureUse,
        budget: f64,
    ) -> Vec<Finding> {
        let Question { cohort, options, limits, .. } = self.question;
        let (mut findings, doubtful) = (Vec::new(), self.study.comparer(true));
        let later = doubtful.compare(Slice::All);
        for rule in checks::rules_for(self.measure, standing) {
            let (measure, study, role, peaks) =
                (self.measure, &self.study, self.role, Default::default());
            let examination =
                Examination { rule, measure, study, limits, cohort, role, budget, options, peaks };
            let found = [(whole, false), (later.as_ref(), true)].into_iter().filter_map(
                |(comparison, is_doubtful)| {
                    let comparison = comparison?;
                    examination.run(comparison.comparer(), comparison, is_doubtful)
                },
            );
            let fine = whole.map(|whole| {
                let fact =
                    Fact::Fine { patched: whole.patched.len(), controls: whole.controls.len() };
                Finding::new(rule.check, Decision::Pass, fact)
            });
            findings.extend(found.min_by_key(|finding| finding.decision).or(fine));
        }
        findings
    }

    /// The patched hosts that were compared, and those that have enough data but nothing to compare with.
    pub(super) fn hosts(&self) -> [BTreeSet<&'l str>; 2] {
        let (panel, mut hosts) = (&self.study.panel, <[BTreeSet<_>; 2]>::default());
        for row in &panel.rows {
            if row.patched.len().max(row.doubtful.len()) >= panel.fewest_patched() {
                hosts[usize::from(!row.has_baseline())].extend(row.host);
            }
        }
        hosts
    }

    /// The parts of an impact that only its headline has.
    pub(super) fn details(&self, whole: Option<&Comparison>, part: &Part) -> Impact {
        let (study, measure, history) = (&self.study, self.measure, self.question.history);
        let mut impact = Impact::default();
        match whole {
            Some(whole) => {
                let effect = whole.effect();
                impact.control_hosts =
                    evidence::controls(study, whole).into_iter().map(str::to_owned).collect();
                impact.compared_with = Some(evidence::compared_with(study, whole));
                impact.evidence = evidence::of_verdict(study, whole, &effect);
                impact.breakdown = self.by_workload();
                impact.breakdown.extend(self.by_host(whole, &effect));
            }
            None => impact.evidence = evidence::of_missing_data(study, measure, history),
        }
        impact.evidence.extend(evidence::of_events(study, measure, history));
        if part.verdict.is_open() {
            impact.needs_seconds =
                self.needs(whole).map(|millis| millis.unsigned_abs().div_ceil(1000));
        }
        impact.ended = study.ended.map(|(cost, until)| {
            let change = percent(measure.sign() * cost);
            format!("A change of {change:+.1}% went away at about {}. The figures are for the time since.", in_words(until))
        });
        impact
    }

    fn by_workload(&self) -> Vec<Part> {
        let names = BTreeSet::from_iter(
            self.measure.tracks.iter().filter_map(|one| one.label(label::WORKLOAD)),
        );
        let part = |name: &&str| {
            let own = self.measure.only(|track| track.label(label::WORKLOAD) == Some(name));
            let line = Line::new(
                (&own, self.measure),
                self.role,
                !self.study.panel.is_closed_loop,
                self.question,
            );
            let comparer = line.study.comparer(false);
            let part = line.part(comparer.compare(Slice::All).as_ref(), names.len());
            Part { kind: PartKind::Workload, name: (*name).to_owned(), ..part }
        };
        if names.len() < 2 { Vec::new() } else { names.iter().map(part).collect() }
    }

    fn by_host(&self, whole: &Comparison, effect: &Effect) -> Vec<Part> {
        let sds = t_quantile(
            look_tail(whole) / whole.patched.len() as f64,
            effect.estimate.degrees_of_freedom,
        );
        let part = |(host, share): (&_, &f64)| {
            let estimate = whole.effect_of(&[host], &[]).estimate;
            Some(Part {
                kind: PartKind::Host,
                name: self.study.panel.rows[host.row].host?.to_owned(),
                weight_pct: Some(100.0 * share),
                ..self.part_for(Some((estimate.change(), estimate.reaching(sds))))
            })
        };
        whole.patched.iter().zip(&effect.shares).filter_map(part).collect()
    }

    /// About how many more milliseconds of data would settle the verdict, if any would.
    fn needs(&self, whole: Option<&Comparison>) -> Option<i64> {
        let (panel, width) = (&self.study.panel, self.measure.grid.width);
        let Some(whole) = whole else {
            let have = panel.rows.iter().map(|row| row.patched.len()).max().unwrap_or(0);
            let blocks = (panel.fewest_patched() + usize::from(width < DAY && have == 0))
                .saturating_sub(have)
                .max(1);
            return Some(blocks as i64 * width).filter(|_| !evidence::lacks_baseline(&self.study));
        };
        let noise =
            if whole.uncontrolled > 0.5 { &panel.common_noise } else { &panel.noise }.as_ref()?;
        let estimate: Estimate = whole.effect().estimate;
        let ([_, high], size) = (estimate.interval(look_tail(whole)), estimate.change().abs());
        let wanted = size.max((self.question.options.tolerance_pct / 100.0).ln_1p() - size);
        let have = f64::from(whole.columns.1 + 1 - whole.columns.0);
        let variance = |blocks: f64| noise.variance(&Terms::of(blocks, panel.memory as f64, 0.0));
        let is_enough = |blocks: &f64| {
            (high - estimate.change()) * (variance(*blocks) / variance(have)).sqrt() < wanted
        };
        // Autocorrelated noise does not average away, so beyond some point more data do not help.
        let longer = [1.25, 1.5, 2.0, 3.0, 5.0, 10.0].map(|times| (times * have).ceil());
        let enough =
            longer.into_iter().find(is_enough).filter(|_| self.study.controls_until.is_none())?;
        Some((enough - have) as i64 * width)
    }
}
