//! One host: what it measured, what happened to it, and what it runs.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use maud::{Markup, html};
use patchwatch_analysis::label;
use patchwatch_service::fleet::{HostEvent, HostState, HostStatus};
use patchwatch_service::labels;
use patchwatch_service::overview::HostOverview;

use super::{forms, measured};
use crate::render::html::frame::HtmlPage;
use crate::render::html::view::{View, host_url, instance_type_url, rollout_url};
use crate::render::html::widgets;
use crate::render::words::{self, NONE};

const EVENTS_PER_PAGE: usize = 10;

pub(crate) fn page(
    HostOverview { host, events, marks, activity }: &HostOverview,
    view: &View,
) -> HtmlPage {
    let is_simulated = labels::is_simulated(&host.labels);
    let body = html! {
        header.title {
            div {
                p.crumbs {
                    a href="/" { "Fleet" } " / "
                    @if let Some(kind) = &host.instance_type { a href=(instance_type_url(kind, is_simulated)) { (kind) } " / " }
                    "Host"
                }
                h1 { (host.name) (widgets::simulated(is_simulated)) (widgets::agentless(host.agentless)) }
                p.quiet {
                    (widgets::host_state(host.state)) " · last report " (words::ago(host.last_seen))
                    @if let Some(kernel) = &host.kernel { " · kernel " (kernel) }
                    @if let Some(role) = host.labels.get(label::ROLE) { " · " (role) }
                }
            }
            form.controls { (widgets::kept(view, &["stream"])) (measured::controls(activity, view)) }
        }
        @for warning in &host.warnings { p.notice.sentence { (warning) "." } }
        @if host.state == HostState::Silent {
            p.notice { "It has sent nothing since " (words::stamp(host.last_seen)) " UTC: it is down, its agent has stopped, or it cannot reach the collector." }
        }
        div.actions {
            @if host.state != HostState::Retired { (forms::retire(view, &host.name)) }
            (forms::silence(view, &[(label::HOST.into(), host.name.clone())].into()))
            (forms::mark(view, &format!("{}={}", label::HOST, host.name)))
        }
        (measured::sections(activity, view, &host_url(&host.name)))
        div.pair {
            div.stack { (history(view, events, marks)) (fingerprint(host)) }
            (context(host))
        }
    };
    HtmlPage { title: host.name.clone(), body }
}

fn history(view: &View, events: &[HostEvent], marks: &[(String, DateTime<Utc>)]) -> Markup {
    let (listed, pager) = widgets::paged(view, events, EVENTS_PER_PAGE);
    html! {
        section.card {
            h2 { "History" }
            @for (id, time) in marks.iter().take(EVENTS_PER_PAGE) {
                p { b { "marked" } " · " a href=(rollout_url(id)) { (id) } span.quiet { " · " (words::stamp(*time)) " UTC" } }
            }
            @if events.is_empty() && marks.is_empty() { (widgets::empty("It has not been patched or rebooted since it first reported.")) }
            ul.rows { @for event in listed { li {
                p {
                    b { (event.kind.as_str().replace('_', " ")) }
                    @if let Some(id) = &event.rollout { " · " a href=(rollout_url(id)) { (id) } }
                    span.quiet { " · " (words::stamp(event.time)) " UTC" }
                }
                (widgets::changes(&event.fingerprint_changes))
            } } }
            (pager)
        }
    }
}

fn fingerprint(host: &HostStatus) -> Markup {
    let (exposed, _) = words::flaws(host);
    let mut flaws: Vec<_> = host.mitigations.iter().collect();
    flaws.sort_by_key(|(_, flaw)| !flaw.state.may_be_exposed());
    html! {
        section.card {
            h2 { "Fingerprint" }
            dl.facts {
                dt { "kernel" } dd { (host.kernel.as_deref().unwrap_or(NONE)) }
                @if let Some(build) = &host.kernel_build { dt { "build" } dd { (build) } }
                @if let Some(names) = host.live_patches.as_ref().filter(|names| !names.is_empty()) {
                    dt { "live patches" } dd { (names.join(" ")) }
                }
                dt { "microcode" } dd { (host.microcode.as_deref().unwrap_or(NONE)) }
                dt { "PTI" } dd { (widgets::switch(host.pti)) }
                dt { "boot options" } dd { @if host.boot_options.is_empty() { (NONE) } (host.boot_options.join(" ")) }
                (facts(&host.database_flags))
                @if flaws.is_empty() { dt { "flaws" } dd { "Its kernel does not say what it is exposed to." } }
                @for (name, flaw) in flaws {
                    dt { (name) }
                    dd { (flaw.text) @if exposed.contains(&name.as_str()) { " " span.tag.bad { "exposed" } } @else if flaw.state.may_be_exposed() { " " span.tag { "unknown" } } }
                }
            }
        }
    }
}

fn context(host: &HostStatus) -> Markup {
    html! {
        section.card {
            h2 { "Labels and context" }
            dl.facts {
                (facts(&host.labels)) (facts(&host.context))
                dt { "agent" } dd { @if host.agentless { "none; read from Prometheus" } (host.agent_version) ", every " (host.interval_seconds) " s" }
            }
            @if !host.unavailable.is_empty() {
                h3 { "What it cannot measure" }
                dl.facts { @for (sampler, why) in &host.unavailable {
                    dt { (sampler) } dd { (why.reason) " " span.quiet { "(" (why.remedy) ")" } }
                } }
            }
        }
    }
}

fn facts(all: &BTreeMap<String, String>) -> Markup {
    html! { @for (name, value) in all { dt { (name) } dd { (value) } } }
}
