//! Alerts: one for each cohort and cause, and the silences and routes that decide who hears of it.

mod announce;
mod context;
mod finding;
mod from_impacts;
mod from_starts;
mod from_steps;
mod gate_changes;
mod gauges;
mod lost_members;
mod reconcile;
mod route;
mod scoped;
pub mod silences;

use serde::Deserialize;
use utoipa::IntoParams;

pub(crate) use self::context::described;
pub use self::finding::{Alert, AlertKind, AlertState, Finding};
pub(crate) use self::finding::{Message, MessageType};
pub(crate) use self::gate_changes::{GateMessage, watch_gates};
pub(crate) use self::reconcile::reconcile;
pub use self::route::EventType;
pub(crate) use self::route::Route;
use crate::page::{Page, Paging};
use crate::{Result, Service, labels};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct AlertQuery {
    state: Option<AlertState>,
    /// Only alerts whose hosts all have this label, as NAME=VALUE; `rollout` counts as one.
    /// May be repeated.
    #[serde(default)]
    label: Vec<String>,
    /// Items in a page: 100 by default, at most 1000.
    limit: Option<u32>,
    /// The `next` of the page before.
    cursor: Option<String>,
}

/// Newest first.
pub async fn list(service: &Service, query: &AlertQuery) -> Result<Page<Alert>> {
    let paging = Paging::new(query.limit, query.cursor.as_deref())?;
    let (firing, labels) =
        (query.state.map(|state| state == AlertState::Firing), labels::parse(&query.label)?);
    let rows = service.store.alerts((firing, &labels), paging.after, paging.fetch()).await?;
    let Page { items, next } = paging.page(rows, |row| row.id);
    Ok(Page { items: described(service, items).await?, next })
}
