//! Every rollout in a line, and what they have cost each instance type in all.

use chrono::Utc;
use maud::{Markup, html};
use patchwatch_service::Span;
use patchwatch_service::rollouts::{CostStep, CumulativeCost, History, RolloutLine};
use serde_json::json;

use super::{forms, verdicts};
use crate::render::history_words::{self, COST_COLUMNS};
use crate::render::html::charts::{Chart, PENS, date, short, text};
use crate::render::html::frame::HtmlPage;
use crate::render::html::view::{View, rollout_url};
use crate::render::html::widgets;
use crate::render::words;

const ROLLOUTS_PER_PAGE: usize = 50;

pub(crate) fn page(History { rollouts, instance_types }: &History, view: &View) -> HtmlPage {
    let latest_first = Vec::from_iter(rollouts.iter().rev());
    let (listed, pager) = widgets::paged(view, &latest_first, ROLLOUTS_PER_PAGE);
    let body = html! {
        header.title {
            div { h1 { "Rollouts" } p.quiet { (words::count(rollouts.len(), "rollout")) @if !view.since.is_empty() { " since " (view.since) } } }
            form.controls {
                label { "Since" input type="date" name="since" value=(view.since); }
                button { "Show" }
                a.button href={ "/rollouts.csv" (view.with(|_| {})) } { "CSV" }
            }
        }
        div.actions { (forms::mark(view, "")) }
        section.card {
            h2 { "Each rollout" }
            @if listed.is_empty() { (widgets::empty("No rollout began in this time.")) } @else { (table(listed)) }
            (pager)
        }
        @if !instance_types.is_empty() { (costs(instance_types)) }
    };
    HtmlPage { title: "Rollouts".into(), body }
}

pub(super) fn table(rollouts: &[&RolloutLine]) -> Markup {
    html! {
        table.lines {
            thead { tr { th { "Rollout" } th.wide { "Began, UTC" } th.number.wide { "Hosts" } th { "State" } th { "Outcome" } } }
            @for rollout in rollouts {
                tr {
                    th scope="row" { a href=(rollout_url(&rollout.id)) { (rollout.name) } (widgets::simulated(rollout.simulated)) }
                    td.time.wide { (words::stamp(rollout.started_at)) }
                    td.number.wide { (words::grouped(rollout.hosts.patched)) }
                    td { @if let Some(gate) = &rollout.gate { (verdicts::badge(gate.decision)) } @else { (history_words::state(rollout)) } }
                    td.line {
                        (words::summary(&Vec::from_iter(&rollout.impacts)))
                        @for accepted in &rollout.accepted { " " span.tag title=[&accepted.reason] { "accepted to " (accepted.in_words()) } }
                    }
                }
            }
        }
    }
}

fn costs(all: &[CumulativeCost]) -> Markup {
    html! {
        section.card {
            h2 { "What they have cost in all" }
            p.note { (history_words::METHOD) }
            div.scroll { table {
                thead { tr { th { (COST_COLUMNS[0]) } @for title in &COST_COLUMNS[1..] { th.number { (title) } } } }
                @for [name, figures @ ..] in all.iter().map(history_words::cost_row) {
                    tr { th scope="row" { (name) } @for figure in figures { td.number { (figure) } } }
                }
            } }
            div.figures {
                (stairs(all, "Cost over time", |step| Some(step.cost_pct)))
                (stairs(all, "CPU for the same work over time", |step| step.cpu_pct))
            }
        }
    }
}

fn stairs(all: &[CumulativeCost], title: &str, total: fn(&CostStep) -> Option<f64>) -> Markup {
    let points = |kind: &CumulativeCost| {
        Vec::from_iter(
            kind.steps.iter().filter_map(|step| Some((step.time.timestamp_millis(), total(step)?))),
        )
    };
    // Both charts take the types in one order, so that each keeps its colour.
    let mut kinds = Vec::from_iter(all.iter().filter(|kind| !kind.steps.is_empty()));
    kinds.sort_by(|a, b| b.cost_pct.total_cmp(&a.cost_pct));
    let mut lines = Vec::from_iter(kinds.iter().map(|kind| (*kind, points(kind))).zip(PENS));
    lines.retain(|((_, points), _)| points.iter().any(|point| point.1 != 0.0));
    let to = Utc::now().timestamp_millis();
    let first = lines.iter().map(|((_, points), _)| points[0].0).min().unwrap_or(to);
    let span = Span { from: first - (to - first) / 12, to };
    let mut chart = Chart::new(
        json!({"type": "date", "hoverformat": "%b %-d %Y %H:%M UTC"}),
        json!({"ticksuffix": "%", "hoverformat": "+.1f", "rangemode": "tozero", "fixedrange": true}),
    );
    for ((kind, points), pen) in &lines {
        let whole = [(span.from, 0.0)]
            .into_iter()
            .chain(points.iter().copied())
            .chain([(span.to, points[points.len() - 1].1)]);
        let (x, y): (Vec<_>, Vec<_>) =
            whole.map(|(time, value)| (date(time), short(value))).unzip();
        chart.add(json!({
            "name": text(&history_words::type_name(kind)), "x": x, "y": y, "mode": "lines",
            "line": {"color": pen.colour, "dash": pen.dash, "shape": "hv", "width": 1.5},
        }));
    }
    let cut = if kinds.len() > PENS.len() {
        format!(" It shows {} of {} types, those that cost most.", lines.len(), kinds.len())
    } else {
        String::new()
    };
    chart.figure(
        title,
        &format!("Each rollout counts from its first wave.{cut}"),
        "No rollout has a proven change in this.",
    )
}
