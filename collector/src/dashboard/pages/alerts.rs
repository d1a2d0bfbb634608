//! The alerts that are firing.

use maud::{Markup, html};
use patchwatch_store::{Labels, Store};

use crate::alerts::Alert;
use crate::api::Problem;
use crate::dashboard::view::{View, rollout_url};
use crate::dashboard::{widgets, words};
use crate::fleet;

pub(super) struct Firing {
    pub(super) real: usize,
    pub(super) simulated: usize,
    pub(super) section: Markup,
}

const MOST_READ: i64 = 1000;
const SHOWN: usize = 8;

pub(super) async fn firing(store: &Store, view: &View) -> Result<Firing, Problem> {
    let rows = store.alerts((Some(true), &Labels::new()), None, MOST_READ).await?;
    let mut alerts = rows.into_iter().map(Alert::try_from).collect::<Result<Vec<_>, _>>()?;
    let is_simulated = |alert: &Alert| fleet::is_simulated(&alert.finding.labels);
    alerts.sort_by_key(is_simulated);
    let simulated = alerts.iter().filter(|alert| is_simulated(alert)).count();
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
