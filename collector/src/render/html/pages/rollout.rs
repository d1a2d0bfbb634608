//! A rollout: whether to continue, what it costs each cohort, why, who is next and what to do.

use chrono::Utc;
use maud::{Markup, html};
use patchwatch_analysis::{Decision, Gate, Impact, Limits, label, worst_first};
use patchwatch_service::Span;
use patchwatch_service::overview::{CohortDetail, RolloutOverview};
use patchwatch_service::rollouts::Rollout;

use super::cohorts::{self, Extras};
use super::{functions, outlook, steps, verdicts};
use crate::render::html::charts::waves::waves;
use crate::render::html::frame::HtmlPage;
use crate::render::html::view::{View, instance_type_url, rollout_url};
use crate::render::html::widgets;
use crate::render::words;

const COHORTS_A_PAGE: usize = 25;
/// A file lists more, and has the details of the worst few.
pub(super) const COHORTS_IN_A_FILE: usize = 1000;
pub(crate) const DETAILS_IN_A_FILE: usize = 16;

/// With no view, the page is for a file. `span` is the range of its charts, by default all time.
pub(crate) fn page(found: &RolloutOverview, view: Option<&View>, span: Option<Span>) -> HtmlPage {
    let RolloutOverview { rollout, gate, reached, cohorts: detailed, .. } = found;
    let (impacts, is_live) = (worst_first(&rollout.impacts), found.is_live);
    let section = |cohort: &CohortDetail| {
        let why = rollout.explanations.iter().find(|why| why.cohort == cohort.impact.cohort);
        let controls =
            view.map(|view| controls(view, &cohort.impact, is_live.then_some(rollout.simulated)));
        let stacks =
            view.map(|view| format!("{}/stacks{}", rollout_url(&rollout.id), view.with(|_| {})));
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
        (heading(rollout, view))
        (answer(rollout, &impacts, gate))
        @if !impacts.is_empty() { section.card { (cohort_table(view, &impacts, rollout.simulated, detailed.first().map(|cohort| &cohort.impact))) } }
        @for cohort in detailed { (section(cohort)) }
        @if view.is_none() && impacts.len() > detailed.len() {
            p.note { "This file has the details of the worst " (detailed.len()) " cohorts." }
        }
        @if is_live {
            (outlook::advice(view, &rollout.advice))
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
        } } }
    };
    HtmlPage { title: format!("Rollout {}", rollout.name), body }
}

fn heading(rollout: &Rollout, view: Option<&View>) -> Markup {
    html! {
        header.title {
            div {
                p.crumbs { @if view.is_some() { a href="/" { "Fleet" } " / " } "Rollout" }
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
                    (widgets::kept(view, &["by", "cohort"]))
                    @for label in view.by.iter().skip(1) { input type="hidden" name="by" value=(label); }
                    label { "Cohorts by" input name="by" value=[view.by.first()] placeholder=(label::INSTANCE_TYPE); }
                    a.button href={ (rollout_url(&rollout.id)) "/report" (view.with(|_| {})) } { "Save report" }
                    a.button href={ (rollout_url(&rollout.id)) "/verdicts.csv" (view.with(|_| {})) } { "CSV" }
                }
            }
        }
    }
}

fn answer(rollout: &Rollout, impacts: &[&Impact], gate: &Gate) -> Markup {
    let (class, word) = verdicts::decision(gate.decision);
    let limit = Limits::default().max_change_pct;
    html! {
        section.answer.(class) {
            div {
                h2 { span.decision.(class) { (word) } " " (verdicts::summary(impacts)) }
                p {
                    @match gate.decision {
                        Decision::Fail => "The gate fails",
                        Decision::Unknown => "The gate cannot pass yet",
                        Decision::Pass => "The gate passes",
                    }
                    " at an allowed cost of " (limit) "%."
                }
            }
            (widgets::progress(rollout.hosts))
            table.checks { tbody { @for check in words::worst_checks_first(gate) {
                tr.(verdicts::decision(check.decision).0) {
                    th scope="row" { (check.name) }
                    td.outcome { (words::decision(check.decision)) }
                    td.sentence { (check.reason) }
                }
            } } }
        }
    }
}

fn cohort_table(
    view: Option<&View>,
    impacts: &[&Impact],
    is_simulated: bool,
    chosen: Option<&Impact>,
) -> Markup {
    let Some(view) = view else {
        let listed = &impacts[..impacts.len().min(COHORTS_IN_A_FILE)];
        return html! { (verdicts::table(listed, is_simulated, None, |_| None)) (widgets::more(impacts.len(), listed.len())) };
    };
    let (listed, pager) = widgets::paged(view, impacts, COHORTS_A_PAGE);
    let url = |impact: &Impact| {
        Some(
            view.with(|next| (next.cohort, next.page) = (words::cohort(&impact.cohort), view.page)),
        )
    };
    html! { (verdicts::table(listed, is_simulated, chosen, url)) (pager) }
}

/// `live` is `None` for imported series, and else says whether the hosts are simulated.
fn controls(view: &View, impact: &Impact, live: Option<bool>) -> Markup {
    let mut view = view.clone();
    view.cohort = words::cohort(&impact.cohort);
    html! {
        @if let Some((kind, is_simulated)) = impact.instance_type.as_ref().zip(live) {
            a.button href=(instance_type_url(kind, is_simulated)) { "Its hosts" }
        }
        (widgets::ranges(&view, "all"))
    }
}
