//! The alerts that are firing.

use maud::{Markup, html};
use patchwatch_store::{Labels, Store};
use serde::Deserialize;

use crate::api::Problem;
use crate::dashboard::view::{View, rollout_url};
use crate::dashboard::{widgets, words};
use crate::fleet;

/// What a page shows of an alert's finding.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Finding {
    summary: String,
    cohort: Labels,
    labels: Labels,
    rollout: Option<String>,
    hosts: Vec<String>,
    host_count: usize,
}

pub(super) struct Firing {
    pub(super) real: usize,
    pub(super) simulated: usize,
    pub(super) section: Markup,
}

const MOST_READ: i64 = 1000;
const SHOWN: usize = 8;

pub(super) async fn firing(store: &Store, view: &View) -> Result<Firing, Problem> {
    let mut alerts = Vec::new();
    for row in store.alerts((Some(true), &Labels::new()), None, MOST_READ).await? {
        let finding = Finding::deserialize(&row.finding)?;
        let is_simulated = [&finding.cohort, &finding.labels].into_iter().any(fleet::is_simulated);
        alerts.push((is_simulated, finding, row.started_at));
    }
    alerts.sort_by_key(|(is_simulated, ..)| *is_simulated);
    let simulated = alerts.iter().filter(|(is_simulated, ..)| *is_simulated).count();
    let item = |(is_simulated, finding, started): &(bool, Finding, _)| {
        html! { li {
            p { (finding.summary) (widgets::simulated(*is_simulated)) }
            p.note {
                "Fired " (words::ago(*started))
                @if let Some(id) = &finding.rollout { " · " a href=(rollout_url(id)) { "rollout" } }
                @if finding.host_count > 0 { " · " (widgets::host_names(Some(view), &finding.hosts, finding.host_count)) }
            }
        } }
    };
    let section = html! {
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
    };
    Ok(Firing { real: alerts.len() - simulated, simulated, section })
}
