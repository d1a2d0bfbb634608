//! Why a cohort's impact is what it is.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_analysis::words::{count, metric_label, metric_name};
use patchwatch_analysis::{
    CPU_PER_REQUEST, LATENCY_MEAN, Options, Part, PartKind, Verdict, mean, separations,
};
use patchwatch_store::Labels;
use patchwatch_summary::{HostMetric, StreamMetric};

use super::study::{Patched, Study, has_moved, usual, usual_in};
use super::words::{self, figure};
use super::{ContextChange, Explanation, Moved, Separator, SeparatorGroup, SyscallCost, functions};

const MOST_LISTED: usize = 8;

pub(super) fn explain(study: &Study, separator: Option<Separator>) -> Explanation {
    let cohort = study.impact.cohort.clone();
    let mut why =
        Explanation { cohort, context_changes: context_changes(study), ..Explanation::default() };
    if has_moved(study.impact.verdict) || study.hurt_by_pct.is_some() {
        why.text = words::fingerprint(&study.changes);
        if study.changes.is_empty() {
            why.text.push("The date was declared, and no fingerprint changed, as with a patch of the hypervisor.".into());
        }
        (why.moved, why.syscall_cost) = (moved(study), syscall_cost(study));
    }
    why.text.extend(why.context_changes.iter().map(|ContextChange { name, before, after, hosts }| {
        let hosts = count(*hosts, "host");
        format!("At the same time {name} went from {before} to {after} on {hosts}, and its effect counts as the patch's.")
    }));
    let mut who = String::new();
    if let Some(separator) = separator {
        who = separator.groups.first().map_or(who, |worst| format!("With {}: ", worst.value));
        why.separate(separator, "these hosts");
    }
    why.text.extend(why.syscall_cost.as_ref().map(|cost| who + &syscall_sentence(cost)));
    why.functions = study.functions.clone();
    let is_hurt = study.hurt_by_pct.is_some();
    why.text.extend(why.functions.iter().flat_map(|costs| functions::sentences(costs, is_hurt)));
    if !why.moved.is_empty() {
        let each = why
            .moved
            .iter()
            .map(|one| format!("{} {:+.0}%", metric_label(&one.metric), one.change_pct));
        why.text.push(format!(
            "At equal load, these moved too: {}.",
            each.collect::<Vec<_>>().join(", ")
        ));
    }
    why.text.extend(failures(study));
    why
}

fn context_changes(study: &Study) -> Vec<ContextChange> {
    let mut counts = BTreeMap::<_, usize>::new();
    for host in &study.patched {
        for (name, before) in host.was.iter().flat_map(|was| &was.context) {
            if let Some(after) = host.fact(name).filter(|after| after != before) {
                *counts.entry((name.as_str(), before.as_str(), after)).or_default() += 1;
            }
        }
    }
    let change = |((name, before, after), hosts): ((&str, &str, &str), usize)| ContextChange {
        name: name.into(),
        before: before.into(),
        after: after.into(),
        hosts,
    };
    let mut changes: Vec<_> = counts.into_iter().map(change).collect();
    changes.sort_by_key(|change| std::cmp::Reverse(change.hosts));
    changes.truncate(MOST_LISTED);
    changes
}

fn moved(study: &Study) -> Vec<Moved> {
    let figures = |part: &Part| {
        Some(Moved {
            metric: part.metric.clone(),
            unit: part.unit.clone(),
            before: part.before?,
            after: part.after?,
            change_pct: part.change_pct?,
        })
    };
    let clear = study
        .clues
        .iter()
        .filter(|part| has_moved(part.verdict) && part.metric != study.impact.metric);
    let mut moved: Vec<_> = clear.filter_map(figures).collect();
    moved.sort_by(|a, b| b.change_pct.abs().total_cmp(&a.change_pct.abs()));
    moved.truncate(MOST_LISTED);
    moved
}

/// How much of the slowdown the syscalls explain. They are compared with a mean, since that is what they add to.
fn syscall_cost(study: &Study) -> Option<SyscallCost> {
    let stream = study.impact.stream.as_deref()?;
    let hurt_by_pct = study.hurt_by_pct?;
    let rise = |part: &Part| Some(part.after? - part.before?);
    let of_stream = |metric: &str| {
        let mut parts = study.impact.breakdown.iter().filter(|part| part.kind == PartKind::Metric);
        parts.find(|part| {
            part.metric == metric
                && part.stream.as_deref() == Some(stream)
                && part.role == study.impact.role
        })
    };
    let mut totals = [LATENCY_MEAN, CPU_PER_REQUEST].into_iter().filter_map(of_stream);
    // Of a part of the cohort, only the headline's change is known.
    let (total, added_us) = if study.patched.iter().all(|host| host.is_hurt) {
        let total = totals.find(|part| part.verdict == Verdict::Regression)?;
        (total, rise(total)?)
    } else {
        let total = totals.find(|part| part.metric == study.impact.metric)?;
        (total, total.before? * hurt_by_pct / 100.0)
    };
    let canary = HostMetric::CanarySyscall;
    let judged = study.clues.iter().find(|part| part.metric == canary.name()).and_then(rise);
    // A verdict from single reports can come before there are enough blocks to judge the syscall benchmark.
    let own = |host: &Patched| Some(usual(&host.after, canary)? - usual(&host.before, canary)?);
    let added_us_per_syscall = judged.or_else(|| study.typical(own))? / 1000.0;
    let each = study
        .patched
        .iter()
        .filter(|host| host.is_hurt)
        .filter_map(|host| usual_in(&host.after, stream, StreamMetric::SyscallsPerRequest));
    let syscalls_per_request = mean(each)?;
    let explained_us = syscalls_per_request * added_us_per_syscall;
    Some(SyscallCost {
        metric: total.metric.clone(),
        syscalls_per_request,
        added_us_per_syscall,
        explained_us,
        unexplained_us: added_us - explained_us,
    })
}

impl SyscallCost {
    pub(super) fn share(&self) -> f64 {
        self.explained_us / (self.explained_us + self.unexplained_us)
    }
}

fn syscall_sentence(cost: &SyscallCost) -> String {
    let rise = format!(
        "the {} us that {} rose",
        figure(cost.explained_us + cost.unexplained_us),
        metric_name(&cost.metric, None)
    );
    if cost.share() < 0.005 {
        return format!("Slower syscalls explain none of {rise}.");
    }
    let (count, each) = (figure(cost.syscalls_per_request), figure(cost.added_us_per_syscall));
    let product = format!(
        "{count} syscalls per request, each {each} us slower, make {} us",
        figure(cost.explained_us)
    );
    match cost.unexplained_us {
        rest if rest > 0.0 => format!("{product} of {rise}; {} us are unexplained.", figure(rest)),
        _ => format!("{product}, which covers {rise}."),
    }
}

/// Failed requests are in no latency, so they are named whatever the verdict.
fn failures(study: &Study) -> Option<String> {
    let stream = study.impact.stream.as_deref()?;
    let share = |samples: &[_]| {
        let [failed, timed] = [StreamMetric::Failures, StreamMetric::Throughput]
            .map(|metric| usual_in(samples, stream, metric));
        Some(100.0 * failed? / (failed? + timed?)).filter(|share| share.is_finite())
    };
    let (before, after) =
        (study.typical(|host| share(&host.before))?, study.typical(|host| share(&host.after))?);
    (after >= 0.1 && after > 2.0 * before).then(|| {
        format!(
            "Errors and timeouts rose from {}% to {}% of requests, which no verdict counts.",
            figure(before),
            figure(after)
        )
    })
}

/// The fact that best separates hurt hosts from the rest in `studies`. Across several cohorts, a fact is
/// skipped unless two cohorts share one of its values. Otherwise it would only be another name for the cohort.
pub(super) fn separator(studies: &[&Study]) -> Option<Separator> {
    let mut hosts: Vec<(usize, Labels, f64)> = Vec::new();
    for (cohort, study) in studies.iter().enumerate() {
        let sign = if study.impact.higher_is_better { -1.0 } else { 1.0 };
        let cost = |host: &Patched| {
            Some((cohort, host.facts(), sign * host.part_in(&study.impact)?.change_pct?))
        };
        hosts.extend(study.patched.iter().filter_map(cost));
    }
    let joins_cohorts = |label: &str| {
        let pairs: BTreeSet<_> = hosts
            .iter()
            .filter_map(|(cohort, facts, _)| Some((facts.get(label)?, cohort)))
            .collect();
        pairs.len() > pairs.iter().map(|pair| pair.0).collect::<BTreeSet<_>>().len()
    };
    let costs: Vec<_> = hosts.iter().map(|(_, facts, cost)| (facts, *cost)).collect();
    let mut found = separations(&costs, Options::default().tolerance_pct).into_iter();
    let best = found.find(|one| studies.len() == 1 || joins_cohorts(&one.label))?;
    let groups = best.groups.into_iter().map(|(value, hosts, cost_pct)| SeparatorGroup {
        value,
        hosts,
        cost_pct,
    });
    Some(Separator { label: best.label, groups: groups.collect() })
}

impl Explanation {
    /// `among` says which hosts were compared.
    pub(super) fn separate(&mut self, separator: Separator, among: &str) {
        let each = |group: &SeparatorGroup| {
            format!("{} {:+.1}% ({})", group.value, group.cost_pct, count(group.hosts, "host"))
        };
        let groups: Vec<_> = separator.groups.iter().map(each).collect();
        self.text.push(format!(
            "Among {among}, the cost depends on {}: {}.",
            separator.label,
            groups.join(", ")
        ));
        self.separator = Some(separator);
    }
}
