//! The alerts that are firing.

use maud::{Markup, html};
use patchwatch_service::alerts::Alert;
use patchwatch_service::labels;

use crate::render::html::view::{View, rollout_url};
use crate::render::html::widgets;
use crate::render::words;

const SHOWN: usize = 8;

pub(super) fn firing(alerts: &[Alert], view: &View) -> Markup {
    let is_simulated = |alert: &Alert| labels::is_simulated(&alert.finding.labels);
    let item = |alert: &Alert| {
        let finding = &alert.finding;
        html! { li {
            p { (finding.summary) (widgets::simulated(is_simulated(alert))) }
            p.note {
                "Fired " (words::ago(alert.started_at))
                @if let Some(time) = alert.silenced_until { " · silenced until " (words::stamp(time)) " UTC" }
                @if let Some(id) = &finding.rollout { " · " a href=(rollout_url(id)) { "rollout" } }
                @if finding.host_count > 0 {
                    " · " (widgets::host_names(Some(view), &finding.hosts, finding.host_count))
                }
            }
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
