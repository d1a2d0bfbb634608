//! The dashboard's forms. Each makes the call that its route in the API does.

use std::sync::Arc;

use axum::Router;
use axum::response::Redirect;
use axum::routing::post;
use patchwatch_service::alerts::silences::{self, NewSilence};
use patchwatch_service::links::rollout_url;
use patchwatch_service::rollouts::decisions::{self, Dismissal, NewAcceptance, Note};
use patchwatch_service::rollouts::{self, NewMark};
use patchwatch_service::{Labels, fleet, labels};
use serde::Deserialize;

use super::reply::{Failure, Name};
use super::session::AdminForm;
use crate::http::app::{App, State};
use crate::render::html::view::label_filters;

/// Those of every form. The service refuses one that it needs and that is empty.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    /// Of an acceptance or a mark.
    id: i64,
    name: String,
    at: String,
    up_to: Option<f64>,
    hours: u32,
    #[serde(rename = "where")]
    selector: Vec<String>,
    reason: String,
}

type Form = AdminForm<Fields>;
type Done = Result<Redirect, Failure>;

pub(super) fn routes() -> Router<Arc<App>> {
    Router::new()
        .route("/rollouts/{id}/accept", post(accept))
        .route("/rollouts/{id}/withdraw", post(withdraw))
        .route("/rollouts/{id}/dismiss", post(dismiss))
        .route("/rollouts/{id}/restore", post(restore))
        .route("/rollouts/{id}/note", post(note))
        .route("/rollouts/{id}/unmark", post(unmark))
        .route("/marks", post(mark))
        .route("/silences", post(silence))
        .route("/hosts/{name}/retire", post(retire))
}

impl Fields {
    fn selector(&self) -> patchwatch_service::Result<Labels> {
        labels::parse(&label_filters(&self.selector))
    }
}

async fn accept(app: State, id: Name, Form { actor, fields, back }: Form) -> Done {
    let new = NewAcceptance {
        up_to_pct: fields.up_to.unwrap_or(f64::NAN),
        selector: fields.selector()?,
        reason: fields.reason,
    };
    decisions::accept(&app.service, &actor, &id?.0, new).await?;
    Ok(back)
}

async fn withdraw(app: State, id: Name, Form { actor, fields, back }: Form) -> Done {
    decisions::withdraw(&app.service, &actor, &id?.0, fields.id).await?;
    Ok(back)
}

async fn dismiss(app: State, id: Name, Form { actor, fields, back }: Form) -> Done {
    decisions::dismiss(&app.service, &actor, &id?.0, Dismissal { reason: fields.reason }).await?;
    Ok(back)
}

async fn restore(app: State, id: Name, Form { actor, back, .. }: Form) -> Done {
    decisions::restore(&app.service, &actor, &id?.0).await?;
    Ok(back)
}

async fn note(app: State, id: Name, Form { actor, fields, back }: Form) -> Done {
    decisions::note(&app.service, &actor, &id?.0, Note { text: fields.reason }).await?;
    Ok(back)
}

async fn unmark(app: State, id: Name, Form { actor, fields, back }: Form) -> Done {
    rollouts::unmark(&app.service, &actor, &id?.0, Some(fields.id)).await?;
    Ok(back)
}

async fn mark(app: State, Form { actor, fields, .. }: Form) -> Done {
    let at = match fields.at.trim() {
        "" | "now" => chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true),
        at => at.into(),
    };
    let new = NewMark { selector: fields.selector()?, name: fields.name.trim().into(), at };
    Ok(Redirect::to(&rollout_url(&rollouts::mark(&app.service, &actor, new).await?.id)))
}

async fn silence(app: State, Form { actor, fields, back }: Form) -> Done {
    // The page wrote these labels itself, so a comma in one is part of it.
    let (selector, seconds) = (labels::parse(&fields.selector)?, u64::from(fields.hours) * 3600);
    let comment = Some(fields.reason).filter(|text| !text.trim().is_empty());
    silences::add(&app.service, &actor, NewSilence { selector, seconds, comment }).await?;
    Ok(back)
}

async fn retire(app: State, name: Name, Form { actor, back, .. }: Form) -> Done {
    fleet::retire(&app.service, &actor, &name?.0).await?;
    Ok(back)
}
