//! The waves in which to patch, and what the gate can be expected to do.

use maud::{Markup, html};
use patchwatch_service::rollouts::{Floor, Plan};

use crate::render::html::frame::HtmlPage;
use crate::render::html::view::{View, host_url};
use crate::render::html::widgets;
use crate::render::plan_words::{self, FLOOR_COLUMNS, FLOORS_SHOWN};
use crate::render::words;

pub(crate) fn page(plan: &Plan, view: &View) -> HtmlPage {
    let names = |hosts: &[String]| widgets::host_names(Some(view), hosts, hosts.len());
    let body = html! {
        header.title {
            div {
                h1 { "Plan" (widgets::simulated(plan.simulated)) }
                p.quiet { (plan_words::summary(plan)) }
            }
            form.controls {
                (widgets::kept(view, &["label", "max_change", "like", "new", "rollout"]))
                label { "Rollout " input name="rollout" value=(view.rollout) placeholder="The one in progress"; }
                (widgets::label_filter(view, &Default::default()))
                label { "Like " input name="like" value=(view.like) placeholder="Patched test host"; }
                label { "Limit, % " input type="number" name="max_change" value=(view.max_change) placeholder=(plan.max_change_pct) min="0" max="1000" step="any"; }
                label { input type="checkbox" name="new" checked[!view.new.is_empty()]; " New rollout" }
                button { "Plan" }
            }
        }
        @for note in &plan.notes { p.notice { (note) } }
        @if !plan.waves.is_empty() {
            section.card {
                h2 { "Next step: " (plan_words::next_title(&plan.next)) }
                ul { @for line in plan_words::next(&plan.next) { li { (line) } } }
            }
            section.card {
                h2 { "What the gate will need" }
                div.scroll { table.lines {
                    thead { tr { th { "Cohort" } th.number.wide { "Hosts" } th { "Canaries" } th.number.wide { "Controls" } th { "Outlook" } } }
                    @for outlook in &plan.cohorts { tr {
                        th scope="row" { (words::cohort(&outlook.cohort)) div.quiet { (plan_words::judged_on(outlook)) } }
                        td.number.wide { (words::grouped(outlook.hosts)) }
                        td { (names(&outlook.canaries)) }
                        td.number.wide { (words::grouped(outlook.controls.len())) }
                        td.line { (outlook.text) @for line in &outlook.help { div.quiet { (line) } } }
                    } }
                } }
            }
            section.card {
                h2 { "Waves" }
                div.scroll { table {
                    thead { tr { th.number { "Wave" } th { "Stage" } th.number { "Hosts" } th { "Names" } } }
                    @for (at, wave) in plan.waves.iter().enumerate() { tr {
                        td.number { (at + 1) }
                        td { (wave.stage) }
                        td.number { (words::grouped(wave.hosts.len())) }
                        td { details data-key={ "wave-" (at) } {
                            summary { (plan_words::names(&wave.hosts)) }
                            textarea id={ "wave-" (at) } readonly rows=(wave.hosts.len().clamp(1, 6)) aria-label="The wave's hosts" { (wave.hosts.join("\n")) }
                            button type="button" data-copies={ "wave-" (at) } { "Copy" }
                        } }
                    } }
                } }
                p.note { code { "patchwatch plan --ansible" } ", given the same rollout and options, writes every name as an inventory." }
            }
        }
        @if let Some(found) = &plan.floor { (floor(found)) }
    };
    HtmlPage { title: "Plan".into(), body }
}

fn floor(floor: &Floor) -> Markup {
    html! { section.card {
        h2 { "The least that it will cost" }
        ul { @for line in plan_words::floor(floor) { li { (line) } } }
        div.scroll { table {
            thead { tr { th { "Host" } @for title in &FLOOR_COLUMNS[1..] { th.number { (title) } } } }
            @for [host, figures @ ..] in floor.hosts.iter().take(FLOORS_SHOWN).map(plan_words::floor_row) { tr {
                th scope="row" { a href=(host_url(&host)) { (host) } }
                @for figure in figures { td.number { (figure) } }
            } }
        } }
        (widgets::more(floor.hosts.len(), FLOORS_SHOWN))
    } }
}
