//! The small parts that several pages share. Where one takes no view, it is for a file, and links
//! to nothing.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use patchwatch_analysis::{Verdict, label};
use patchwatch_service::fleet::HostState;
use patchwatch_service::page::PageWindow;
use patchwatch_service::patches::Change;
use patchwatch_service::rollouts::Progress;
use patchwatch_service::time_of;

use super::view::{RANGES, View, host_url};
use crate::render::words::{self, NONE};

const NAMES_SHOWN: usize = 6;

/// Each has a shape and a word of its own, so that none rests on colour.
pub(super) fn verdict(verdict: Verdict) -> Markup {
    html! { span.verdict.(verdict.as_str()) { (verdict) } }
}

pub(super) fn simulated(is: bool) -> Markup {
    html! { @if is { " " span.tag.simulated title="Made up by the demo" { "simulated" } } }
}

pub(super) fn agentless(is: bool) -> Markup {
    html! { @if is { " " span.tag title="Known only from a Prometheus" { "agentless" } } }
}

pub(super) fn host_state(state: HostState) -> Markup {
    html! { span.state.(state) { (state) } }
}

pub(super) fn switch(on: Option<bool>) -> &'static str {
    on.map_or(NONE, |on| if on { "on" } else { "off" })
}

pub(super) fn empty(text: &str) -> Markup {
    html! { p.empty { (text) } }
}

/// Says that a list was cut, if it was.
pub(super) fn more(all: usize, shown: usize) -> Markup {
    html! { @if let Some(more) = words::more(all, shown) { p.note.sentence { (more) "." } } }
}

pub(super) fn link(view: Option<&View>, url: &str, text: &str) -> Markup {
    html! { @if view.is_some() { a href=(url) { (text) } } @else { (text) } }
}

pub(super) fn host_names(view: Option<&View>, names: &[String], all: usize) -> Markup {
    let shown = &names[..names.len().min(NAMES_SHOWN)];
    html! {
        @for (at, name) in shown.iter().enumerate() {
            @if at > 0 { ", " }
            span.name { (link(view, &host_url(name), name)) }
        }
        @if let Some(more) = words::more(all, shown.len()) { " " (more) }
    }
}

pub(super) fn progress(hosts: Progress) -> Markup {
    html! {
        @if hosts.total > 0 {
            div.progress {
                span {
                    b { (words::grouped(hosts.patched)) } " of " (words::count(hosts.total, "host")) " patched"
                    @if hosts.rolled_back > 0 { ", " (words::grouped(hosts.rolled_back)) " rolled back" }
                }
                progress value=(hosts.patched) max=(hosts.total) {}
            }
        }
    }
}

pub(super) fn changes(changes: &[Change]) -> Markup {
    html! {
        dl.facts {
            @for change in changes {
                @let [before, after] = change.sides();
                dt { (change.subject()) }
                dd { span.quiet { (before) " → " } (after) }
            }
        }
    }
}

/// The time ranges to choose from. `default` is the one in force when the URL names none.
pub(super) fn ranges(view: &View, default: &str) -> Markup {
    let current = if view.range.is_empty() { default } else { &view.range };
    let names = RANGES.iter().map(|(name, _)| *name).chain((default == "all").then_some("all"));
    let url = |name: &str| {
        view.with(|view| {
            view.range = if name == default { String::new() } else { name.into() };
            (view.from, view.to) = Default::default();
        })
    };
    html! {
        nav.segments aria-label="Time range" {
            @for name in names {
                a href=(url(name)) aria-current=[(!view.is_zoomed() && name == current).then_some("true")] { (name) }
            }
            @if let Some(span) = view.span().ok().filter(|_| view.is_zoomed()) {
                a href=(url(current)) aria-current="true" title="Zoom out" {
                    (time_of(span.from).format("%b %-d %H:%M")) " to " (time_of(span.to).format("%b %-d %H:%M")) " ×"
                }
            }
        }
    }
}

/// Carries the view through a form, less the fields that the form has of its own.
pub(super) fn kept(view: &View, own: &[&str]) -> Markup {
    html! {
        @for (key, value) in view.pairs() {
            @if key != "page" && !own.contains(&key) { input type="hidden" name=(key) value=(value); }
        }
    }
}

/// A menu that submits its form. `none` names the empty choice.
pub(super) fn choice<'a>(
    name: &str,
    none: &str,
    chosen: &str,
    offered: impl IntoIterator<Item = &'a str>,
) -> Markup {
    let mut offered = Vec::from_iter(offered);
    let is_stray = !chosen.is_empty() && !offered.contains(&chosen);
    html! {
        @if is_stray || !offered.is_empty() {
            select name=(name) aria-label=(name) {
                option value="" { (none) }
                @for value in offered.drain(..).chain(is_stray.then_some(chosen)) {
                    option value=(value) selected[value == chosen] { (value) }
                }
            }
        }
    }
}

/// The label filters in force, and a field for one more. It belongs in a form.
pub(super) fn label_filter(view: &View, offered: &BTreeMap<String, BTreeSet<String>>) -> Markup {
    html! {
        @for label in &view.label {
            a.chip href=(view.with(|view| view.label.retain(|other| other != label))) title="Remove this filter" {
                (label) " ×"
            }
        }
        @for label in &view.label { input type="hidden" name="label" value=(label); }
        datalist #labels {
            @for (name, values) in offered.iter().filter(|(name, _)| *name != label::HOST) {
                @for value in values { option value={ (name) "=" (value) } {} }
            }
        }
        input name="label" list="labels" placeholder="label=value" aria-label="Filter by label" pattern="[^=]+=.*"
            title="A label and its value, such as role=db";
    }
}

/// The page of `all` that the view asks for, and links to its neighbours.
pub(super) fn paged<'a, T>(view: &View, all: &'a [T], size: usize) -> (&'a [T], Markup) {
    let window = PageWindow::new(view.page, size, all.len());
    (&all[window.range()], pager(view, window))
}

pub(super) fn pager(view: &View, window: PageWindow) -> Markup {
    let (page, range) = (window.number, window.range());
    html! {
        @if range.len() < window.total {
            nav.pager {
                span { (words::grouped(range.start + 1)) " to " (words::grouped(range.end)) " of " (words::grouped(window.total)) }
                @if page > 1 { a rel="prev" href=(view.with(|view| view.page = Some(page - 1))) { "Previous" } }
                @if range.end < window.total { a rel="next" href=(view.with(|view| view.page = Some(page + 1))) { "Next" } }
            }
        }
    }
}
