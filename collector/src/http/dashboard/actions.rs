//! The dashboard's forms. Each makes the call that its route in the API does.

use std::sync::Arc;

use axum::Router;
use axum::response::Redirect;
use axum::routing::post;
use chrono::{TimeDelta, Utc};
use patchwatch_analysis::CheckName;
use patchwatch_service::alerts::silences::{self, NewSilence};
use patchwatch_service::links::rollout_url;
use patchwatch_service::rollouts::decisions::{self, Dismissal, NewAcceptance, Note};
use patchwatch_service::rollouts::steer::{self, NewStart, Pause, StartTerms};
use patchwatch_service::rollouts::waivers::{self, NewWaiver};
use patchwatch_service::rollouts::{self, NewMark};
use patchwatch_service::{Error, Labels, fleet, labels};
use serde::Deserialize;

use super::reply::{Failure, Name};
use super::session::AdminForm;
use crate::http::app::{App, State};
use crate::http::problem::Problem;
use crate::render::html::view::label_filters;

/// Those of every form. The service refuses one that it needs and that is empty.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    /// Of an acceptance, a mark or a silence.
    id: i64,
    name: String,
    at: String,
    up_to: Option<f64>,
    hours: Option<u32>,
    check: Option<CheckName>,
    first: Vec<String>,
    standalone: bool,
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
        .route("/rollouts/{id}/start", post(start))
        .route("/rollouts/{id}/pause", post(pause))
        .route("/rollouts/{id}/resume", post(resume))
        .route("/rollouts/{id}/waive", post(waive))
        .route("/silences/end", post(end_silence))
        .route("/marks", post(mark))
        .route("/silences", post(silence))
        .route("/hosts/{name}/retire", post(retire))
}

impl Fields {
    fn selector(&self) -> patchwatch_service::Result<Labels> {
        labels::parse(&label_filters(&self.selector))
    }

    fn seconds(&self) -> u32 {
        self.hours.unwrap_or(0).saturating_mul(3600)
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

async fn start(app: State, id: Name, Form { actor, fields, back }: Form) -> Done {
    let first = labels::parse(&label_filters(&fields.first))?;
    let terms = StartTerms {
        selector: fields.selector()?,
        first: Vec::from_iter(Some(first).filter(|labels| !labels.is_empty())),
        finish_by: fields.hours.map(|_| Utc::now() + TimeDelta::seconds(fields.seconds().into())),
        standalone: fields.standalone,
        ..StartTerms::default()
    };
    // A page that was open for a while must not replace terms that someone has set since.
    let id = id?.0;
    if steer::started(&app.service, &id).await.is_ok() {
        let why = "someone has started it meanwhile; reload the page to see its terms";
        return Err(Error::Conflict(why.into()).into());
    }
    let new = NewStart { terms, if_new: true, roll_back: false };
    steer::start(&app.service, (&actor, true), &id, new).await?;
    Ok(back)
}

async fn pause(app: State, id: Name, Form { actor, fields, back }: Form) -> Done {
    steer::pause(&app.service, &actor, &id?.0, Pause { reason: Some(fields.reason) }).await?;
    Ok(back)
}

async fn resume(app: State, id: Name, Form { actor, back, .. }: Form) -> Done {
    steer::resume(&app.service, &actor, &id?.0).await?;
    Ok(back)
}

async fn waive(app: State, id: Name, Form { actor, fields, back }: Form) -> Done {
    let check = fields.check.ok_or_else(|| Problem::bad_request("choose the check to waive"))?;
    let (selector, seconds) = (fields.selector()?, fields.seconds());
    let new = NewWaiver { check, selector, seconds, reason: fields.reason };
    waivers::waive(&app.service, &actor, &id?.0, new).await?;
    Ok(back)
}

async fn end_silence(app: State, Form { fields, back, .. }: Form) -> Done {
    silences::remove(&app.service, fields.id).await?;
    Ok(back)
}

async fn mark(app: State, Form { actor, fields, .. }: Form) -> Done {
    let at = match fields.at.trim() {
        "" | "now" => Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true),
        at => at.into(),
    };
    let new = NewMark { selector: fields.selector()?, name: fields.name.trim().into(), at };
    Ok(Redirect::to(&rollout_url(&rollouts::mark(&app.service, &actor, new).await?.id)))
}

async fn silence(app: State, Form { actor, fields, back }: Form) -> Done {
    // The page wrote these labels itself, so a comma in one is part of it.
    let (selector, seconds) = (labels::parse(&fields.selector)?, u64::from(fields.seconds()));
    let comment = Some(fields.reason).filter(|text| !text.trim().is_empty());
    silences::add(&app.service, &actor, NewSilence { selector, seconds, comment }).await?;
    Ok(back)
}

async fn retire(app: State, name: Name, Form { actor, back, .. }: Form) -> Done {
    fleet::retire(&app.service, &actor, &name?.0).await?;
    Ok(back)
}
