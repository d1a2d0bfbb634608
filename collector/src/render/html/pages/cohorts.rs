//! One cohort in detail: why its verdict is what it is, and the charts and evidence behind it.

use maud::{Markup, html};
use patchwatch_analysis::{Impact, Part, PartKind};
use patchwatch_service::Span;
use patchwatch_service::overview::CohortDetail;

use super::verdicts::Axis;
use crate::render::html::charts::cohort::CohortCharts;
use crate::render::html::charts::distribution::distribution;
use crate::render::html::widgets;
use crate::render::words::{self, NONE};

const METRICS_SHOWN: usize = 45;

/// What a cohort's section shows beside its impact and its series.
#[derive(Default)]
pub(super) struct Extras<'a> {
    pub(super) why: &'a [String],
    pub(super) functions: Option<Markup>,
    pub(super) controls: Option<Markup>,
    pub(super) span: Option<Span>,
    pub(super) is_simulated: bool,
}

pub(super) fn section(detail: &CohortDetail, extras: Extras) -> Markup {
    let (impact, cohort) = (&detail.impact, CohortCharts::new(detail));
    let amount = |value| words::amount(value, impact.unit.as_deref());
    let mut figures = Vec::from_iter(detail.deciding.as_ref().and_then(|one| cohort.slice(one)));
    figures.extend(cohort.over_time(extras.span));
    figures.push(cohort.aligned());
    figures.extend(detail.distribution.as_ref().map(distribution));
    figures.extend(
        [PartKind::Workload, PartKind::Host].into_iter().filter_map(|kind| cohort.parts(kind)),
    );
    let basis = words::basis(impact);
    let judged = impact.breakdown.iter().filter(|part| part.kind == PartKind::Host).count();
    let roles: Vec<_> =
        impact.breakdown.iter().filter(|part| part.kind == PartKind::Role).collect();
    html! {
        section.card {
            header {
                div {
                    h2 {
                        (words::cohort(&impact.cohort)) " " (widgets::verdict(impact.verdict))
                        (widgets::simulated(extras.is_simulated))
                    }
                    p.quiet {
                        (words::in_role(words::metric(&impact.metric, impact.stream.as_deref()), impact.role.as_deref()))
                        @if let Some((before, after)) = impact.before.zip(impact.after) {
                            " " (amount(before)) " → " (amount(after))
                        }
                        @if !impact.patched_hosts.is_empty() {
                            @if (1..impact.patched_hosts.len()).contains(&judged) { " · judged on " (judged) " of " }
                            @else if impact.role.is_none() { " · judged on " } @else { " · among " }
                            (words::count(impact.patched_hosts.len(), "patched host"))
                        }
                        @if impact.compared_with.is_some() { " · against " (basis) }
                        @else if !basis.is_empty() { " · " (basis) }
                    }
                }
                @if let Some(controls) = extras.controls { div.controls { (controls) } }
            }
            @if let Some(ended) = &impact.ended { p.notice { (ended) } }
            @if let Some(pooled) = words::pooled(impact) { p.notice { (pooled) } }
            @if !roles.is_empty() { (table("Role", &roles)) }
            @if !extras.why.is_empty() {
                div.why { h3 { "Why" } ul { @for line in extras.why { li { (line) } } } }
            }
            @if let Some(functions) = extras.functions { (functions) }
            @if let Some(other) = &detail.other_metric {
                p.notice {
                    "These charts are of " (words::in_role(words::metric(&other.metric, other.stream.as_deref()), other.role.as_deref()))
                    @if let Some((change, interval)) = other.change_pct.zip(other.interval_pct) {
                        ", which changed by " (words::percent(change)) " (" (words::interval(interval)) ")"
                    }
                    ". The verdict above is the headline's."
                }
            }
            div.figures { @for figure in figures { (figure) } }
            details open[extras.why.is_empty()] {
                summary { "Evidence" }
                ul { @for line in &impact.evidence { li { (line) } } }
            }
            (metrics(impact))
        }
    }
}

fn metrics(impact: &Impact) -> Markup {
    let all: Vec<_> =
        impact.breakdown.iter().filter(|part| part.kind == PartKind::Metric).collect();
    let parts = &all[..all.len().min(METRICS_SHOWN)];
    html! {
        @if all.len() > 1 { details {
            summary { "All " (all.len()) " metrics" }
            (table("Metric", parts))
            (widgets::more(all.len(), parts.len()))
        } }
    }
}

fn table(title: &str, parts: &[&Part]) -> Markup {
    let axis = Axis::over(parts.iter().filter_map(|part| part.interval_pct));
    html! {
        table.verdicts {
            thead { tr {
                th { (title) } th { "Verdict" } th.number.wide { "Before" } th.number.wide { "After" }
                th.number { "Change" } th.axis { (axis.labels()) }
            } }
            tbody { @for part in parts {
                @let amount = |value: Option<f64>| value.map_or(NONE.into(), |v| words::amount(v, part.unit.as_deref()));
                @let metric = words::metric(&part.metric, part.stream.as_deref());
                tr {
                    th scope="row" {
                        @if part.kind == PartKind::Role { (part.name) " " span.quiet { (metric) } } @else {
                            (words::in_role(metric, part.role.as_deref()))
                            @if let Some(source) = &part.source { " " span.tag { (source) } }
                        }
                    }
                    td { (widgets::verdict(part.verdict)) }
                    td.number.wide { (amount(part.before)) }
                    td.number.wide { (amount(part.after)) }
                    td.number { (part.change_pct.map_or(NONE.into(), words::percent)) }
                    td.axis { (axis.bar(part.verdict, part.change_pct.zip(part.interval_pct), None)) }
                }
            } }
        }
    }
}
