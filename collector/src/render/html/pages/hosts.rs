//! Finding hosts, a page at a time.

use maud::{Markup, html};
use patchwatch_analysis::label;
use patchwatch_service::fleet::HostStatus;
use patchwatch_service::labels;
use patchwatch_service::overview::{HostSearch, HostTable, Offered, Vitals};

use crate::render::html::frame::HtmlPage;
use crate::render::html::view::{View, host_url, instance_type_url};
use crate::render::html::widgets;
use crate::render::words::{self, NONE};

pub(crate) fn page(found: &HostTable, view: &View) -> HtmlPage {
    let (simulated, Offered { labels, kernels, flaws }) = (found.simulated, &found.offered);
    let roles = labels.get(label::ROLE).into_iter().flatten().map(String::as_str);
    let body = html! {
        header.title {
            div {
                h1 { "Hosts" }
                p.quiet {
                    (words::count(found.window.total - simulated, "host"))
                    @if simulated > 0 { " + " (words::grouped(simulated)) " simulated" }
                }
            }
            form.controls role="search" {
                (widgets::kept(view, &["name", "state", "label", "kernel", "role", "flaw", "exposure"]))
                (widgets::label_filter(view, labels))
                input type="search" name="name" value=(view.name) placeholder="Name" aria-label="Part of a name";
                (widgets::choice("state", "Any state", &view.state, ["reporting", "silent", "retired"]))
                (widgets::choice("kernel", "Any kernel", &view.kernel, kernels.iter().map(String::as_str)))
                (widgets::choice("role", "Any role", &view.role, roles))
                (widgets::choice("flaw", "Any flaw", &view.flaw, flaws.iter().map(String::as_str)))
                (widgets::choice("exposure", if view.flaw.is_empty() { "Any exposure" } else { "Wholly or partly" }, &view.exposure, HostSearch::EXPOSURES))
                button { "Filter" }
                a.button href={ "/hosts.csv" (view.with(|_| {})) } title="The hosts of all pages of this list" { "CSV" }
            }
        }
        section.card { (table(found, view)) }
    };
    HtmlPage { title: "Hosts".into(), body }
}

pub(super) fn table(HostTable { listed, window, offered, .. }: &HostTable, view: &View) -> Markup {
    let ranked = |title: &str, rank: &str| {
        html! { a href=(view.with(|view| view.rank = rank.into())) title="Rank by this" { (title) @if view.rank == rank && !rank.is_empty() { " ↓" } } }
    };
    html! {
        @if listed.is_empty() { (widgets::empty(&why_none(view, offered))) } @else {
            div.scroll { table {
                thead { tr {
                    th { (ranked("Host", "")) } th.wide { "Instance type" } th { "State" } th.wide { "Kernel" }
                    th.number { (ranked("Latency", "latency")) } th.number { (ranked("CPU", "cpu")) } th.number { (ranked("Change", "change")) }
                    th.wide { "Exposed to" }
                } }
                @for (host, vitals) in listed { (row(host, vitals)) }
            } }
            p.note { "Latency and CPU are means of the last half hour. Change is the host's own over the rollouts of the last 14 days that judged it, compounded." }
        }
        (widgets::pager(view, *window))
    }
}

fn why_none(view: &View, offered: &Offered) -> String {
    let mut names = view.label.iter().filter_map(|filter| Some(filter.split_once('=')?.0));
    match names.find(|name| !offered.labels.contains_key(*name)) {
        _ if offered.labels.is_empty() && view.label.is_empty() => {
            "No host has reported yet.".into()
        }
        Some(name) if !offered.labels.is_empty() => {
            let known = Vec::from_iter(offered.labels.keys());
            format!(
                "No host has a label called {name:?}. There are: {}.",
                words::list(&known, 20, known.len())
            )
        }
        _ => "No host matches all of these filters.".into(),
    }
}

fn row(host: &HostStatus, vitals: &Vitals) -> Markup {
    let (is_simulated, (exposed, unknown)) =
        (labels::is_simulated(&host.labels), words::flaws(host));
    let brief = |names: &[&str]| {
        if names.len() <= 2 { names.join(", ") } else { words::count(names.len(), "flaw") }
    };
    html! {
        tr {
            th scope="row" {
                a href=(host_url(&host.name)) { (host.name) } (widgets::simulated(is_simulated)) (widgets::agentless(host.agentless))
                @if let Some(role) = host.labels.get(label::ROLE) { " " span.tag { (role) } }
            }
            td.wide {
                @if let Some(kind) = &host.instance_type { a href=(instance_type_url(kind, is_simulated)) { (kind) } } @else { (NONE) }
            }
            td.time { (widgets::host_state(host.state)) span.note.wide { " " (words::ago(host.last_seen)) } }
            td.time.wide { (host.kernel.as_deref().unwrap_or(NONE)) }
            td.number { (vitals.latency_us.map_or(NONE.into(), |us| words::amount(us, Some("us")))) }
            td.number { (vitals.cpu_pct.map_or(NONE.into(), |pct| format!("{pct:.0}%"))) }
            td.number { (vitals.change_pct.map_or(NONE.into(), words::percent)) }
            td.quiet.wide title=(exposed.join(", ")) {
                @if host.mitigations.is_empty() { "not reported" } @else if exposed.is_empty() && unknown.is_empty() { "nothing" }
                (brief(&exposed))
                @if !unknown.is_empty() { @if !exposed.is_empty() { "; " } "unknown: " (brief(&unknown)) }
            }
        }
    }
}
