//! Judges every measure of one cohort, and gathers the lines into its impact.

use std::collections::{BTreeMap, BTreeSet};

use super::evidence::lacks_baseline;
use super::headline::{self, fallback_rank, stream};
use super::line::{Line, Question};
use super::roles::{Roles, usual};
use crate::checks::{MeasureUse, is_latency};
use crate::comparison::Slice;
use crate::metric::{FAILURE_SHARE, LATENCY_MEAN};
use crate::{Impact, Measure, Part, PartKind, label};
use patchwatch_findings::{CheckName, Decision, Fact, Finding};

/// A stream with no baseline holds the gate if it carries this share of the cohort's requests, or if
/// this share of its own requests fail.
const NOTABLE_SHARE: f64 = 0.1;

/// What is known of one cohort.
#[derive(Clone, Debug, Default)]
pub struct Assessment {
    pub impact: Impact,
    /// The patched hosts that have enough data to count in the headline of their role.
    pub judged_hosts: BTreeSet<String>,
    /// The longest warm-up that was left out of any latency after the patch, in milliseconds.
    pub warm_up_ms: i64,
}

impl Assessment {
    /// Merges in the findings of another assessment of the same cohort. The verdict does not change. Anything that the
    /// other assessment found without controls can only hold the gate.
    pub fn take_in(&mut self, other: Self) {
        self.judged_hosts.extend(other.judged_hosts);
        self.warm_up_ms = self.warm_up_ms.max(other.warm_up_ms);
        let mut findings = std::mem::take(&mut self.impact.findings);
        for mut finding in other.impact.findings {
            let Some(moved) = finding.moved() else {
                findings
                    .extend(matches!(finding.fact, Fact::ReadingLost { .. }).then_some(finding));
                continue;
            };
            if moved.uncontrolled {
                finding.decision = finding.decision.max(Decision::Unknown);
            }
            findings.push(finding);
        }
        self.impact.findings = without_repeats(findings);
    }
}

/// One measure of one role.
struct Entry<'e> {
    all_roles: &'e Measure<'e>,
    measure: Measure<'e>,
    /// The rank of the role. The leading role has the lowest.
    rank: usize,
    role: Option<String>,
}

/// `None` if the rollout has reached none of the tracks.
pub(super) fn assess(measures: &[Measure], question: Question) -> Option<Assessment> {
    let (history, traffic) = (question.history, headline::traffic(measures));
    let roles = Roles::of(measures, history);
    let mut entries = Vec::new();
    for all_roles in headline::ranked(measures) {
        let parts = roles.split(all_roles, history).into_iter();
        entries.extend(parts.map(|(rank, role, measure)| Entry { all_roles, measure, rank, role }));
    }
    let busiest =
        traffic.iter().filter(|(stream, _)| stream.0.is_some()).max_by(|a, b| a.1.total_cmp(b.1));
    let all_traffic: f64 =
        traffic.iter().filter(|(stream, _)| stream.0.is_some()).map(|(_, rate)| rate).sum();
    let verdicts = entries.iter().filter(|entry| entry.measure.metric != FAILURE_SHARE).count();

    let mut assessment = Assessment::default();
    let (mut parts, mut findings, mut details) = (Vec::new(), Vec::new(), None);
    // By the rank of each role: the index of its preferred line, and whether it has a latency that only
    // needs more data.
    let (mut preferred, mut awaited) = (BTreeMap::new(), BTreeSet::new());
    let mut closed_loops = BTreeSet::new();
    for (at, Entry { all_roles, measure, rank, role }) in entries.iter().enumerate() {
        // The first metric of a stream shows whether it is a closed loop, in which clients wait for each reply.
        let uses_load = !closed_loops.contains(&(rank, stream(measure)));
        let line = Line::new((measure, all_roles), role.as_deref(), uses_load, question);
        if line.study.panel.is_closed_loop {
            closed_loops.extend([(rank, stream(measure)), (rank, (None, None))]);
        }
        let comparer = line.study.comparer(false);
        let whole = comparer.compare(Slice::All);

        let is_fallback = fallback_rank(&measure.metric).is_some();
        if !is_fallback && !lacks_baseline(&line.study) {
            awaited.insert(rank);
        }
        // While latency only needs more data, a fallback metric must not become the headline and pass the rollout.
        let may_lead = measure.metric != FAILURE_SHARE && !(is_fallback && awaited.contains(rank));
        let is_headline = whole.is_some() && may_lead && !preferred.contains_key(rank);
        // The preferred line is chosen without looking at any result, so it is tested at the full error rate. The other
        // lines split a second such error rate between them (a Bonferroni correction).
        let part = line
            .part(whole.as_ref(), if is_headline { roles.current.max(1) } else { verdicts.max(1) });
        let [judged, without_baseline] = line.hosts();
        if is_headline || is_latency(&measure.metric) && measure.is_traffic() {
            assessment.warm_up_ms = assessment.warm_up_ms.max(line.study.warm_up.cut);
        }
        if is_headline {
            preferred.insert(rank, at);
            assessment.judged_hosts.extend(judged.into_iter().map(str::to_owned));
            details.get_or_insert_with(|| (at, line.details(whole.as_ref(), &part)));
        }

        // Half of the error rate is split by each stream's share of requests, and half equally. So a large stream keeps
        // its statistical power even among many small ones.
        let share = if all_traffic > 0.0 && measure.stream.is_some() {
            traffic[&stream(measure)] / all_traffic
        } else {
            1.0
        };
        let budget =
            f64::midpoint(share, (traffic.len() as f64).recip()) / roles.current.max(1) as f64;
        let is_main = busiest.is_none_or(|(busiest, _)| *busiest == stream(measure));
        let mut found = line.findings(
            whole.as_ref(),
            MeasureUse { is_headline, is_main, is_signal: false },
            budget,
        );
        let is_failing = measure.metric == FAILURE_SHARE && fails_often(measure, &without_baseline);
        let is_timed = measure.metric == LATENCY_MEAN && measure.is_traffic();
        if (is_timed || is_failing) && !without_baseline.is_empty() {
            let decision = if share >= NOTABLE_SHARE || is_failing {
                Decision::Unknown
            } else {
                Decision::Pass
            };
            let fact = Fact::NoBaseline {
                stream: measure.stream.clone().unwrap_or_else(|| measure.metric.clone()),
            };
            found.push(Finding::new(CheckName::Latency, decision, fact).on_hosts(without_baseline));
        }
        findings.extend(
            found
                .into_iter()
                .map(|one| Finding { role: role.clone(), ..one.in_cohort(question.cohort) }),
        );
        parts.push(part);
    }

    let tolerance_pct = question.options.tolerance_pct;
    let lead_of = |wanted: &dyn Fn(usize) -> bool| {
        let own = Vec::from_iter((0..parts.len()).filter(|at| wanted(entries[*at].rank)));
        let first = own.iter().position(|at| preferred.values().any(|one| one == at));
        let lines = Vec::from_iter(own.iter().map(|at| &parts[*at]));
        own.get(first.map_or(0, |first| headline::worst_rival(&lines, first, tolerance_pct)))
            .copied()
    };
    let lead = lead_of(&|_| true)?;
    let of_role = |rank: usize| {
        let part = &parts[lead_of(&|own| own == rank)?];
        Some(Part { kind: PartKind::Role, name: part.role.clone()?, ..part.clone() })
    };
    let by_role = Vec::from_iter((0..roles.current).filter_map(of_role));
    let details = match details {
        Some((at, details)) if at == lead => details,
        _ => {
            let Entry { all_roles, measure, rank, role } = &entries[lead];
            let uses_load = !closed_loops.contains(&(rank, stream(measure)));
            let line = Line::new((measure, all_roles), role.as_deref(), uses_load, question);
            line.details(line.study.comparer(false).compare(Slice::All).as_ref(), &parts[lead])
        }
    };
    // A much worse line may replace the preferred one as the headline, but the preferred one must still pass.
    let displaced = preferred
        .iter()
        .filter(|(rank, at)| **at != lead && lead_of(&|own| own == ***rank) != Some(**at));
    let displaced = Vec::from_iter(displaced.map(|(_, at)| parts[*at].clone()));
    parts[..=lead].rotate_right(1);
    parts.retain(|part| part.metric != FAILURE_SHARE);
    assessment.impact = impact_of(measures, question, parts, by_role, details)?;
    let owed =
        displaced.iter().map(|part| assessment.impact.against_limit(part, question.limits.cost));
    findings.extend(owed.filter(|finding| finding.decision != Decision::Pass));
    assessment.impact.findings = without_repeats(findings);
    Some(assessment)
}

fn fails_often(failure_share: &Measure, hosts: &BTreeSet<&str>) -> bool {
    let own = failure_share
        .tracks
        .iter()
        .filter(|one| one.host().is_some_and(|host| hosts.contains(host)));
    own.filter_map(|track| usual(&track.values)).any(|pct| pct >= 100.0 * NOTABLE_SHARE)
}

/// `parts` begin with the headline, whose `details` are given.
fn impact_of(
    measures: &[Measure],
    question: Question,
    mut parts: Vec<Part>,
    by_role: Vec<Part>,
    mut details: Impact,
) -> Option<Impact> {
    let history = question.history;
    let mut labels = Vec::from_iter(
        measures.iter().flat_map(|measure| &measure.tracks).map(|track| track.labels),
    );
    labels.sort_by_key(|labels| std::ptr::from_ref(*labels));
    labels.dedup_by_key(|labels| std::ptr::from_ref(*labels));
    let types = BTreeSet::from_iter(labels.iter().map(|labels| labels.get(label::INSTANCE_TYPE)));
    labels.retain(|labels| history.arrival(labels).is_some());
    let patched = BTreeSet::from_iter(labels.iter().filter_map(|labels| labels.get(label::HOST)));
    if labels.iter().all(|labels| history.is_rolled_back(labels)) {
        details.ended = Some("Every patched host was rolled back.".into());
        details.needs_seconds = None;
    }
    let (shape, in_words) = headline::shape(&parts).unzip();
    let headline = Impact::default().with_headline(parts.first()?);
    parts.extend(by_role);
    parts.extend(details.breakdown);
    Some(Impact {
        rollout: history.rollout.to_owned(),
        cohort: question.cohort.clone(),
        instance_type: types.first().copied().flatten().filter(|_| types.len() == 1).cloned(),
        patched_hosts: patched.into_iter().cloned().collect(),
        control_hosts: details.control_hosts,
        compared_with: details.compared_with,
        evidence: in_words.into_iter().chain(details.evidence).collect(),
        ended: details.ended,
        needs_seconds: details.needs_seconds,
        shape,
        breakdown: parts,
        ..headline
    })
}

/// Sorts findings worst first, and drops repeats. The mean and the percentiles of one stream usually show the same
/// harm, so only the first of them is kept. Each check keeps only one `Fact::Fine`.
pub(super) fn without_repeats(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.sort_by_key(|finding| finding.decision);
    let mut seen = BTreeSet::new();
    findings.retain(|finding| match &finding.fact {
        Fact::Moved(moved) => {
            let metric = if is_latency(&moved.metric) { LATENCY_MEAN } else { &moved.metric };
            seen.insert((metric.to_owned(), finding.role.clone(), moved.stream.clone()))
        }
        Fact::Fine { .. } => seen.insert((finding.check.to_string(), None, Some(String::new()))),

        _ => true,
    });
    findings
}
