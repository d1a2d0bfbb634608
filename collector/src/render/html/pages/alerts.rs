//! The alerts that are firing, and the silences that hold some back.

use maud::{Markup, html};
use patchwatch_service::alerts::Alert;
use patchwatch_service::alerts::silences::Silence;
use patchwatch_service::labels;

use super::forms;
use crate::render::html::view::View;
use crate::render::html::widgets;
use crate::render::words;

const SHOWN: usize = 8;

/// On a page about several rollouts, each alert can be silenced by itself.
pub(super) fn firing(alerts: &[Alert], view: Option<&View>, is_mixed: bool) -> Markup {
    let is_simulated = |alert: &Alert| labels::is_simulated(&alert.finding.labels);
    let item = |alert: &Alert| {
        let finding = &alert.finding;
        let mut selector = finding.cohort.clone();
        selector.extend(finding.rollout.clone().map(|id| ("rollout".into(), id)));
        if let (None, [only]) = (&finding.rollout, &finding.hosts[..]) {
            selector = [(patchwatch_analysis::label::HOST.into(), only.clone())].into();
        }
        html! { li {
            p { (finding.summary) (widgets::simulated(is_simulated(alert))) }
            @if let Some(step) = &alert.next_step { p { b { "First: " } (step.replace('`', "")) } }
                p.note {
                    "Fired " (words::ago(alert.started_at))
                @if let Some(time) = alert.silenced_until { " · silenced until " (words::stamp(time)) " UTC" }
                @if view.is_some() { " · " a href=(finding.path()) { "open" } }
                @if finding.host_count > 0 {
                    " · " (widgets::host_names(view, &finding.hosts, finding.host_count)) }
                }
                @if let Some(view) = view.filter(|_| is_mixed && !selector.is_empty()) { (forms::silence(view, &selector)) }
        } }
    };
    html! {
        section #alerts .card {
            h2 { "Alerts" }
            @if alerts.is_empty() { (widgets::empty("No alert is firing.")) }
            ul.rows { @for alert in alerts.iter().take(SHOWN) { (item(alert)) } }
            @if alerts.len() > SHOWN {
                details {
                    summary { (words::grouped(alerts.len() - SHOWN)) " more" }
                    ul.rows { @for alert in alerts.iter().skip(SHOWN).take(100) { (item(alert)) } }
                    (widgets::more(alerts.len(), SHOWN + 100))
                }
            }
        }
    }
}

/// Nothing where there are none.
pub(super) fn silences(all: &[Silence], view: &View) -> Markup {
    html! { @if !all.is_empty() { section #silences .card {
        h2 { "Silences" }
        ul.rows { @for silence in all { li { div.controls {
            span {
                @if silence.selector.is_empty() { "All alerts" } @else { "Alerts of " (labels::in_words(&silence.selector)) }
                " until " (words::stamp(silence.ends_at)) " UTC"
                @if let Some(comment) = &silence.comment { ": " (comment) }
            }
            (forms::button(view, "/silences/end", None, silence.id, "End the silence"))
        } } } }
    } } }
}
