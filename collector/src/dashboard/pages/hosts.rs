//! Finding hosts, a page at a time.

use std::collections::BTreeSet;

use maud::{Markup, html};
use patchwatch_proto::MitigationState;
use patchwatch_store::{HostFilter, HostRow};

use crate::api::hosts::{self, Host, HostState};
use crate::api::{Api, Problem, State};
use crate::dashboard::frame::{Answer, Page};
use crate::dashboard::session::Viewer;
use crate::dashboard::view::{View, host_url, instance_type_url};
use crate::dashboard::widgets;
use crate::dashboard::words::{self, NONE};
use crate::fleet;

const HOSTS_A_PAGE: usize = 50;

pub(in crate::dashboard) async fn page(_: Viewer, api: State, view: View) -> Answer {
    let store = &api.context.store;
    let mut rows =
        store.hosts(&HostFilter { labels: view.labels()?, ..HostFilter::default() }).await?;
    let part = view.name.trim().to_lowercase();
    rows.retain(|host| {
        host.name.to_lowercase().contains(&part)
            && (view.state.is_empty() || view.state == widgets::state_name(HostState::of(host)))
    });
    if !view.flaw.is_empty() {
        let ids: Vec<_> = rows.iter().filter(|host| !host.retired).map(|host| host.id).collect();
        let mut exposed = BTreeSet::new();
        for (texts, hosts) in store.mitigation_texts(&ids).await? {
            if texts.get(&view.flaw).is_some_and(|text| is_exposed(MitigationState::of(text))) {
                exposed.extend(hosts);
            }
        }
        rows.retain(|host| exposed.contains(&host.id));
    }
    rows.sort_by_key(|host| fleet::is_simulated(&host.labels));
    let simulated = rows.iter().filter(|host| fleet::is_simulated(&host.labels)).count();
    let body = html! {
        header.title {
            div {
                h1 { "Hosts" }
                p.quiet {
                    (words::count(rows.len() - simulated, "host"))
                    @if simulated > 0 { " + " (words::grouped(simulated)) " simulated" }
                }
            }
            form.controls role="search" {
                (widgets::kept(&view, &["name", "state", "label"]))
                @if !view.flaw.is_empty() {
                    a.chip href=(view.with(|view| view.flaw.clear())) title="Remove this filter" { "exposed to " (view.flaw) " ×" }
                }
                (widgets::label_filter(&view))
                input type="search" name="name" value=(view.name) placeholder="Name" aria-label="Part of a name";
                select name="state" aria-label="State" {
                    option value="" { "Any state" }
                    @for state in ["reporting", "silent", "retired"] { option selected[view.state == state] { (state) } }
                }
                button { "Filter" }
            }
        }
        section.card { (table(&api, &view, &rows).await?) }
    };
    Ok(Page { title: "Hosts".into(), body })
}

/// The page of `rows` that the view asks for.
pub(super) async fn table(api: &Api, view: &View, rows: &[HostRow]) -> Result<Markup, Problem> {
    let (listed, pager) = widgets::paged(view, rows, HOSTS_A_PAGE);
    let listed = hosts::describe(api, listed.to_vec()).await?;
    Ok(html! {
        @if listed.is_empty() {
            (widgets::empty("No host matches. Remove a filter, or start an agent."))
        } @else { div.scroll { table {
            thead { tr {
                th { "Host" } th.wide { "Instance type" } th { "State" } th { "Kernel" }
                th.wide { "Exposed to" } th.number.wide { "Last report" }
            } }
            @for host in &listed { (row(host)) }
        } } }
        (pager)
    })
}

fn row(host: &Host) -> Markup {
    let is_simulated = fleet::is_simulated(&host.labels);
    let exposed = host.mitigations.iter().filter(|(_, flaw)| is_exposed(flaw.state));
    let exposed: Vec<_> = exposed.map(|(name, _)| name.as_str()).collect();
    html! { tr {
        th scope="row" { a href=(host_url(&host.name)) { (host.name) } (widgets::simulated(is_simulated)) }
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

pub(super) fn is_exposed(state: MitigationState) -> bool {
    !matches!(state, MitigationState::Mitigated | MitigationState::NotAffected)
}
