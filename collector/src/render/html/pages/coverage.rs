//! Which hosts are still vulnerable to what, and which have gone silent.

use maud::{Markup, html};
use patchwatch_analysis::label;
use patchwatch_service::fleet::{Coverage, HostList};

use crate::render::html::view::View;
use crate::render::html::widgets;
use crate::render::words::{self, NONE};

const FLAWS_SHOWN: usize = 30;

pub(super) fn section(real: &Coverage, simulated: Option<&Coverage>) -> Markup {
    let has_simulated = simulated.is_some();
    html! {
        section #coverage .card {
            h2 { "Coverage" }
            @if real.hosts > 0 { (part(real, false, has_simulated)) }
            @if let Some(simulated) = simulated { (part(simulated, true, true)) }
            @if real.hosts == 0 && !has_simulated { (widgets::empty("No host is in service.")) }
        }
    }
}

fn part(coverage: &Coverage, is_simulated: bool, is_named: bool) -> Markup {
    let view = View {
        label: is_simulated.then(|| format!("{}=true", label::SIMULATED)).into_iter().collect(),
        ..View::default()
    };
    let names = |list: &HostList| widgets::host_names(Some(&view), &list.names, list.count);
    let url = |flaw: &str, exposure: &str| {
        format!(
            "/hosts{}",
            view.with(|view| (view.flaw, view.exposure) = (flaw.into(), exposure.into()))
        )
    };
    let cell = |list: &HostList, flaw: &str, exposure: &str| {
        html! { @if list.count == 0 { (NONE) } @else { a href=(url(flaw, exposure)) { (words::grouped(list.count)) } } }
    };
    html! {
        @if is_named { h3 { (words::count(coverage.hosts, "host")) (widgets::simulated(is_simulated)) } }
        @if coverage.flaws.is_empty() {
            p.quiet { "No host says that it is vulnerable." }
        } @else { table {
            thead { tr { th { "Flaw" } th.gauge.wide {} th.number { "Vulnerable" } th.number { "Partly" } th.number { "Unknown" } } }
            @for flaw in coverage.flaws.iter().take(FLAWS_SHOWN) { tr {
                th scope="row" { a href=(url(&flaw.name, "")) { (flaw.name) } }
                td.gauge.wide { progress.bad value=(flaw.vulnerable.count + flaw.partial.count) max=(coverage.hosts) {} }
                td.number { b { (cell(&flaw.vulnerable, &flaw.name, "vulnerable")) } }
                td.number { (cell(&flaw.partial, &flaw.name, "partial")) }
                td.number { (cell(&flaw.unknown, &flaw.name, "unknown")) }
            } }
        } }
        (widgets::more(coverage.flaws.len(), FLAWS_SHOWN))
        @if coverage.silent.count > 0 { p.note { b { "Silent: " } (names(&coverage.silent)) } }
        @if coverage.unreported.count > 0 { p.note { a href=(url("", "unreported")) { b { "Kernel does not say" } } ": " (names(&coverage.unreported)) } }
    }
}
