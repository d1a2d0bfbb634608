//! A rollout: whether to continue, what it costs each cohort, why, who is next and what to do.

use chrono::Utc;
use maud::{Markup, html};
use patchwatch_analysis::{Decision, Finding, Impact, Part, PartKind, label, worst_first};
use patchwatch_service::Span;
use patchwatch_service::overview::{CohortDetail, RolloutOverview, metric_key};

use super::cohorts::{self, Extras};
use super::{alerts, forms, functions, members, outlook, progress, steps, verdicts};
use crate::render::html::charts::waves::waves;
use crate::render::html::frame::HtmlPage;
use crate::render::html::view::{View, instance_type_url, rollout_url};
use crate::render::html::widgets;
use crate::render::words;

const FINDINGS_SHOWN: usize = 8;
const COHORTS_PER_PAGE: usize = 25;
/// A file lists more, and has the details of the worst few.
pub(super) const COHORTS_IN_A_FILE: usize = 1000;
pub(crate) const DETAILS_IN_A_FILE: usize = 16;

/// With no view, the page is for a file. `span` is the range of its charts, by default all time.
pub(crate) fn page(found: &RolloutOverview, view: Option<&View>, span: Option<Span>) -> HtmlPage {
    let RolloutOverview { rollout, reached, cohorts: detailed, .. } = found;
    let (impacts, is_live) = (worst_first(&rollout.impacts), found.is_live);
    let section = |cohort: &CohortDetail| {
        let why = rollout.explanations.iter().find(|why| why.cohort == cohort.impact.cohort);
        let controls =
            view.map(|view| controls(view, cohort, is_live.then_some(rollout.simulated)));
        let stacks = view.map(|view| {
            let query = view.with(|view| view.cohort = cohort.impact.cohort_name());
            format!("{}/stacks{query}", rollout_url(&rollout.id))
        });
        let costs = why.and_then(|why| why.functions.as_ref());
        cohorts::section(
            cohort,
            Extras {
                why: why.map_or(&[], |why| &why.text),
                functions: costs
                    .map(|costs| functions::section(costs, &cohort.stacks, stacks.as_deref())),
                controls,
                span,
                is_simulated: rollout.simulated,
            },
        )
    };
    let until = if is_live && rollout.in_progress { Utc::now().timestamp_millis() } else { 0 };
    let (stairs, wave_table) = waves(reached, rollout.hosts.total, until);
    let body = html! {
        (heading(found, view))
        @for notice in &found.notices { p.notice.sentence role="alert" { (notice) "." } }
        (answer(found, view, &impacts))
        @if let Some(started) = &found.started { (members::section(view, started, &found.hosts)) }
        @if !found.alerts.is_empty() { (alerts::firing(&found.alerts, view, false)) }
        @if let Some(view) = view { (alerts::silences(&found.silences, view)) }
        @if !impacts.is_empty() {
            section.card {
                (cohort_table(view, &impacts, found))
                p.note {
                    span.key {} "The allowed cost."
                    @if view.is_some_and(|view| !view.by.is_empty()) || impacts.iter().any(|impact| impact.instance_type.is_none() && !impact.cohort.is_empty()) {
                        " The gate judges instance types, however this table is grouped."
                    }
                }
            }
        }
        @for cohort in detailed { (section(cohort)) }
        @if view.is_none() && impacts.len() > detailed.len() {
            p.note { "This file has the details of the worst " (detailed.len()) " cohorts." }
        }
        @if is_live {
            @if !rollout.advice.is_empty() { (outlook::advice(view, &rollout.advice)) }
            (outlook::forecast(view, &rollout.forecast))
        } @else if !impacts.is_empty() {
            p.note { "This rests on imported results. Causes, forecasts and advice need agents on the hosts." }
            (steps::section(&found.imported_steps, &[]))
        }
        @if !reached.is_empty() { section.card { div.figures {
            (stairs)
            div.stack {
                h3 { "What it changes" }
                (widgets::changes(&rollout.fingerprint_changes))
                @if rollout.fingerprint_changes.is_empty() {
                    (widgets::empty("Nothing that hosts can see: it was declared, or read from files."))
                }
                (wave_table)
                    }
                }
            }
        }
        div.pair[is_live] { @if is_live { (progress::hosts(view, found)) } (progress::timeline(view, found)) }
    };
    HtmlPage { title: format!("Rollout {}", rollout.name), body }
}

fn heading(
    RolloutOverview { rollout, labels, .. }: &RolloutOverview,
    view: Option<&View>,
) -> Markup {
    html! {
        header.title {
            div {
                p.crumbs { @if view.is_some() { a href="/rollouts" { "Rollouts" } " / " } "Rollout" }
                h1 {
                    (rollout.name) (widgets::simulated(rollout.simulated))
                    @if rollout.in_progress { " " span.tag { "in progress" } }
                }
                p.quiet.sentence {
                    (rollout.kind.as_str()) @if rollout.scheduled { " · scheduled for " } @else { " · began " }
                    (words::stamp(rollout.started_at)) " UTC"
                    @match (view, rollout.judged_at) {
                        (Some(_), Some(time)) => { " · judged " (words::ago(time)) }
                        (None, _) => { " · as of " (words::stamp(Utc::now())) " UTC" }
                        _ => {}
                    }
                }
            }
            @if let Some(view) = view {
                form.controls {
                    (widgets::kept(view, &["by", "cohort", "metric"]))
                    label { "Cohorts by" input name="by" list="names" value=(view.by.join(",")) placeholder=(label::INSTANCE_TYPE); }
                    datalist #names { @for name in labels { option value=(name) {} } }
                    a.button href={ (rollout_url(&rollout.id)) "/report" (view.with(|_| {})) } { "Save report" }
                    a.button href={ (rollout_url(&rollout.id)) "/verdicts.csv" (view.with(|_| {})) } { "CSV" }
                }
            }
        }
    }
}

fn answer(found: &RolloutOverview, view: Option<&View>, impacts: &[&Impact]) -> Markup {
    let RolloutOverview { rollout, gate, .. } = found;
    let action = |name: &str| format!("{}/{name}", rollout_url(&rollout.id));
    let (open, passed): (Vec<_>, Vec<_>) =
        gate.findings.iter().partition(|one| one.decision != Decision::Pass);
    let deciding = gate.told().find(|one| one.decision != Decision::Pass).map(ToString::to_string);
    html! {
        section.answer.(verdicts::decision(gate.decision).0) {
            div {
                h2 { (verdicts::badge(gate.decision)) " " (deciding.unwrap_or_else(|| words::summary(impacts))) }
                p { (gate.decision.in_words()) "." }
            }
            (widgets::progress(rollout.hosts))
            (findings(&open[..open.len().min(FINDINGS_SHOWN)]))
            @if open.len() > FINDINGS_SHOWN {
                details open[view.is_none()] {
                    summary { "More that hold the gate: " (open.len() - FINDINGS_SHOWN) }
                    (findings(&open[FINDINGS_SHOWN..]))
                }
            }
            @if !passed.is_empty() {
                details open[view.is_none() || open.is_empty()] {
                    summary { "Findings that pass: " (passed.len()) }
                    (findings(&passed))
                }
            }
            @if let Some(why) = &rollout.dismissed {
                div.decided {
                    p { b { "Dismissed: " } (why) }
                    @if let Some(view) = view { (forms::button(view, &action("restore"), None, 0, "Restore")) }
                }
            }
            @for accepted in &found.accepted {
                div.decided {
                    p { b { "Accepted up to " (accepted.in_words()) } " by " (accepted.by) ": " (accepted.reason.as_deref().unwrap_or_default()) }
                    @if let Some(view) = view { (forms::button(view, &action("withdraw"), None, accepted.id, "Withdraw")) }
                }
            }
            @if let Some(view) = view { (forms::decisions(view, found, found.cohorts.first().map(|cohort| &cohort.impact))) }
        }
    }
}

fn findings(some: &[&Finding]) -> Markup {
    html! {
        @if !some.is_empty() {
            table.checks { tbody {
                @for finding in some.iter().take(COHORTS_IN_A_FILE) {
                    tr.(verdicts::decision(finding.decision).0) {
                        th scope="row" { (finding.check) }
                        td.outcome { (words::decision(finding.decision)) }
                        td.reason { @if let Some(subject) = finding.subject() { b { (subject) } ": " } (finding.sentence()) }
                    }
                }
            } }
            (widgets::more(some.len(), COHORTS_IN_A_FILE))
        }
    }
}

fn cohort_table(view: Option<&View>, impacts: &[&Impact], found: &RolloutOverview) -> Markup {
    let (is_simulated, limits) = (found.rollout.simulated, &found.limits);
    let Some(view) = view else {
        let listed = &impacts[..impacts.len().min(COHORTS_IN_A_FILE)];
        return html! {
            (verdicts::table(listed, is_simulated, limits, None, |_| None))
            (widgets::more(impacts.len(), listed.len()))
        };
    };
    let (listed, pager) = widgets::paged(view, impacts, COHORTS_PER_PAGE);
    let url = |impact: &Impact| {
        Some(view.with(|next| {
            (next.cohort, next.metric, next.page) =
                (words::cohort(&impact.cohort), String::new(), view.page)
        }))
    };
    let chosen = found.cohorts.first().map(|cohort| &cohort.impact);
    html! { (verdicts::table(listed, is_simulated, limits, chosen, url)) (pager) }
}

/// `live` is `None` for imported series, and else says whether the hosts are simulated.
fn controls(view: &View, cohort: &CohortDetail, live: Option<bool>) -> Markup {
    let impact = &cohort.impact;
    let is_drawn = |part: &Part| match &cohort.other_metric {
        _ if !view.metric.is_empty() => metric_key(part) == view.metric,
        Some(other) => {
            (&part.metric, &part.stream, &part.role) == (&other.metric, &other.stream, &other.role)
        }
        None => false,
    };
    let mut view = view.clone();
    view.cohort = words::cohort(&impact.cohort);
    let metrics = Vec::from_iter(
        impact
            .breakdown
            .iter()
            .filter(|part| part.kind == PartKind::Metric && part.change_pct.is_some()),
    );
    html! {
        @if metrics.len() > 1 {
            form {
                (widgets::kept(&view, &["metric"]))
                select name="metric" aria-label="Metric to draw" {
                    @for part in metrics {
                        option value=(metric_key(part)) selected[is_drawn(part)] {
                            (words::in_role(words::metric(&part.metric, part.stream.as_deref()), part.role.as_deref()))
                            @if let Some(source) = &part.source { " (" (source) ")" }
                        }
                    }
                }
            }
        }
        @if let Some((kind, is_simulated)) = impact.instance_type.as_ref().zip(live) {
            a.button href=(instance_type_url(kind, is_simulated)) { "Its hosts" }
        }
        (widgets::ranges(&view, "all"))
    }
}
