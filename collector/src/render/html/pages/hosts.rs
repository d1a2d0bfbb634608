//! Finding hosts, a page at a time.

use maud::{Markup, html};
use patchwatch_service::fleet::{HostState, HostStatus};
use patchwatch_service::labels;
use patchwatch_service::overview::HostTable;
use strum::VariantArray;

use crate::render::html::frame::HtmlPage;
use crate::render::html::view::{View, host_url, instance_type_url};
use crate::render::html::widgets;
use crate::render::words::{self, NONE};

pub(crate) fn page(found: &HostTable, view: &View) -> HtmlPage {
    let simulated = found.simulated;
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
                (widgets::kept(view, &["name", "state", "label"]))
                @if !view.flaw.is_empty() {
                    a.chip href=(view.with(|view| view.flaw.clear())) title="Remove this filter" { "exposed to " (view.flaw) " ×" }
                }
                (widgets::label_filter(view))
                input type="search" name="name" value=(view.name) placeholder="Name" aria-label="Part of a name";
                select name="state" aria-label="State" {
                    option value="" { "Any state" }
                    @for state in HostState::VARIANTS { option selected[view.state == state.to_string()] { (state) } }
                }
                button { "Filter" }
                a.button href={ "/hosts.csv" (view.with(|_| {})) } title="All hosts that have these labels" { "CSV" }
            }
        }
        section.card { (table(found, view)) }
    };
    HtmlPage { title: "Hosts".into(), body }
}

pub(super) fn table(HostTable { listed, window, .. }: &HostTable, view: &View) -> Markup {
    html! {
        @if listed.is_empty() {
            (widgets::empty("No host matches. Remove a filter, or start an agent."))
        } @else { div.scroll { table {
            thead { tr {
                th { "Host" } th.wide { "Instance type" } th { "State" } th { "Kernel" }
                th.wide { "Exposed to" } th.number.wide { "Last report" }
            } }
            @for host in listed { (row(host)) }
        } } }
        (widgets::pager(view, *window))
    }
}

fn row(host: &HostStatus) -> Markup {
    let is_simulated = labels::is_simulated(&host.labels);
    let exposed = host.mitigations.iter().filter(|(_, flaw)| flaw.state.may_be_exposed());
    let exposed: Vec<_> = exposed.map(|(name, _)| name.as_str()).collect();
    html! { tr {
        th scope="row" { a href=(host_url(&host.name)) { (host.name) } (widgets::simulated(is_simulated)) (widgets::agentless(host.agentless)) }
        td.wide {
            @if let Some(kind) = &host.instance_type { a href=(instance_type_url(kind, is_simulated)) { (kind) } } @else { (NONE) }
        }
        td { (widgets::host_state(host.state)) }
        td { (host.kernel.as_deref().unwrap_or(NONE)) }
        td.wide.quiet title=(exposed.join(", ")) {
            @match exposed.len() { 0 => (NONE), 1..=3 => (exposed.join(", ")), count => (words::count(count, "flaw")) }
        }
        td.number.wide.quiet { (words::ago(host.last_seen)) }
    } }
}
