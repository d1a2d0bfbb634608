//! How a rollout has gone: its hosts, its next wave and its timeline.

use maud::{Markup, html};
use patchwatch_analysis::Decision;
use patchwatch_service::overview::RolloutOverview;
use patchwatch_service::rollouts::Entry;

use super::forms;
use crate::render::html::view::{View, encoded, host_url, rollout_url};
use crate::render::html::widgets;
use crate::render::words;

const NAMES_SHOWN: usize = 12;
const NAMES_LISTED: usize = 500;
const ENTRIES_SHOWN: usize = 12;

pub(super) fn hosts(view: Option<&View>, found: &RolloutOverview) -> Markup {
    let hosts = &found.hosts;
    let names = |some: &[String]| html! { @for name in some { span.name { (widgets::link(view, &host_url(name), name)) } " " } };
    html! {
        section #hosts .card {
            h2 { "Hosts" }
            dl.facts {
                @for (title, all) in [("Patched", &hosts.patched), ("Rolled back", &hosts.rolled_back), ("Waiting", &hosts.waiting)] {
                    dt { (title) ": " (words::grouped(all.len())) }
                    dd.names {
                        @if all.len() <= NAMES_SHOWN { (names(all)) } @else {
                            details {
                                summary { (title) " hosts: " (words::some_among(all, all.len())) }
                                (names(&all[..all.len().min(NAMES_LISTED)]))
                                (widgets::more(all.len(), NAMES_LISTED))
                            }
                        }
                    }
                }
            }
            @if let Some(view) = view.filter(|_| found.started.is_none() && !hosts.waiting.is_empty()) { (next_wave(view, found)) }
        }
    }
}

fn next_wave(view: &View, found: &RolloutOverview) -> Markup {
    html! {
        h3 { "Next wave" @if let Some(wave) = &found.hosts.next_wave { ": " (words::count(wave.len(), "host")) } }
        @if let Some(wave) = &found.hosts.next_wave {
            @if found.gate.decision != Decision::Pass { p.notice { (found.gate.decision.in_words()) ", so do not patch these yet." } }
            textarea #next-wave readonly rows=(wave.len().clamp(1, 6)) aria-label="Next wave" { (wave.join("\n")) }
        }
        div.controls {
            @if found.hosts.next_wave.is_some() { button type="button" data-copies="next-wave" { "Copy" } }
            @else { a.button href=(view.with(|view| view.wave = "next".into())) { "Work it out" } }
            a href={ "/plan?rollout=" (encoded(&found.rollout.id)) } { "The whole plan" }
        }
    }
}

/// Latest first. A file shows all of it.
pub(super) fn timeline(view: Option<&View>, found: &RolloutOverview) -> Markup {
    let (all, unmark) = (&found.timeline, format!("{}/unmark", rollout_url(&found.rollout.id)));
    let (earlier, latest) =
        all.split_at(if view.is_some() { all.len().saturating_sub(ENTRIES_SHOWN) } else { 0 });
    // A rollout that was only declared goes with its last mark.
    let next = (found.marks.len() == 1).then_some("/");
    html! {
        section #timeline .card {
            h2 { "Timeline" }
            @if all.is_empty() { (widgets::empty("Nothing has happened yet.")) }
            (entries(latest))
            @if !earlier.is_empty() { details { summary { (words::grouped(earlier.len())) " earlier" } (entries(earlier)) } }
            @if !found.marks.is_empty() {
                details {
                    summary { "Declared dates" }
                    @for mark in found.marks.iter().take(NAMES_LISTED) {
                        div.controls { (mark.in_words()) @if let Some(view) = view { (forms::button(view, &unmark, next, mark.id, "Remove")) } }
                    }
                    (widgets::more(found.marks.len(), NAMES_LISTED))
                }
            }
        }
    }
}

fn entries(some: &[Entry]) -> Markup {
    html! {
        ul.rows {
            @for entry in some.iter().rev() {
                li {
                    p.note { (words::stamp(entry.time)) " UTC · " (entry.kind) @if let Some(token) = &entry.by { " · by " b { (token) } } }
                    p.written { (entry.text) }
                }
            }
        }
    }
}
