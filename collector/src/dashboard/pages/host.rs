//! One host: what it measured, what happened to it, and what it runs.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::hosts::is_exposed;
use super::measured;
use crate::api::extract::Path;
use crate::api::hosts::{self, Host, PatchEvent};
use crate::api::{Problem, State};
use crate::dashboard::frame::{Answer, Page};
use crate::dashboard::session::Viewer;
use crate::dashboard::view::{View, instance_type_url, rollout_url};
use crate::dashboard::widgets;
use crate::dashboard::words::{self, NONE};
use crate::fleet;

const EVENTS_A_PAGE: usize = 10;

pub(in crate::dashboard) async fn page(
    _: Viewer,
    api: State,
    name: Result<Path<String>, Problem>,
    view: View,
) -> Answer {
    let name = name?.0;
    let (subject, row) = (hosts::subject(&api, &name).await?, hosts::find(&api, &name).await?);
    let mut events = hosts::events(&api, &row).await?;
    events.reverse();
    let host = hosts::describe(&api, vec![row]).await?.pop();
    let host = host.ok_or_else(|| Problem::not_found("the host was just removed"))?;
    let measured = measured::sections(&api, subject, &view).await?;
    let is_simulated = fleet::is_simulated(&host.labels);
    let body = html! {
        header.title {
            div {
                p.crumbs {
                    a href="/" { "Fleet" } " / "
                    @if let Some(kind) = &host.instance_type { a href=(instance_type_url(kind, is_simulated)) { (kind) } " / " }
                    "Host"
                }
                h1 { (host.name) (widgets::simulated(is_simulated)) }
                p.quiet {
                    (widgets::host_state(host.state)) " · last report " (words::ago(host.last_seen))
                    @if let Some(kernel) = &host.kernel { " · kernel " (kernel) }
                }
            }
            form.controls { (widgets::kept(&view, &["stream"])) (measured.controls) }
        }
        @for warning in &host.warnings { p.notice.sentence { (warning) "." } }
        (measured.body)
        div.pair {
            div.stack { (history(&view, &events)) (fingerprint(&host)) }
            (context(&host))
        }
    };
    Ok(Page { title: name, body })
}

fn history(view: &View, events: &[PatchEvent]) -> Markup {
    let (listed, pager) = widgets::paged(view, events, EVENTS_A_PAGE);
    html! {
        section.card {
            h2 { "Fingerprint history" }
            @if events.is_empty() { (widgets::empty("It has not been patched or rebooted since it first reported.")) }
            ul.rows { @for event in listed { li {
                p {
                    b { (event.kind.replace('_', " ")) }
                    @if let Some(id) = &event.rollout { " · " a href=(rollout_url(id)) { (id) } }
                    span.quiet { " · " (words::stamp(event.time)) " UTC" }
                }
                (widgets::changes(&event.fingerprint_changes))
            } } }
            (pager)
        }
    }
}

fn fingerprint(host: &Host) -> Markup {
    let mut flaws: Vec<_> = host.mitigations.iter().collect();
    flaws.sort_by_key(|(_, flaw)| !is_exposed(flaw.state));
    html! {
        section.card {
            h2 { "Fingerprint" }
            dl.facts {
                dt { "kernel" } dd { (host.kernel.as_deref().unwrap_or(NONE)) }
                dt { "microcode" } dd { (host.microcode.as_deref().unwrap_or(NONE)) }
                dt { "PTI" } dd { (widgets::switch(host.pti)) }
                dt { "boot options" } dd { @if host.boot_options.is_empty() { (NONE) } (host.boot_options.join(" ")) }
                (facts(&host.database_flags))
                @for (name, flaw) in flaws {
                    dt { (name) }
                    dd { (flaw.text) @if is_exposed(flaw.state) { " " span.tag.bad { "exposed" } } }
                }
            }
        }
    }
}

fn context(host: &Host) -> Markup {
    html! {
        section.card {
            h2 { "Labels and context" }
            dl.facts {
                (facts(&host.labels)) (facts(&host.context))
                dt { "agent" } dd { (host.agent_version) ", every " (host.interval_seconds) " s" }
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
