//! The dashboard's routes. All that a page shows is decided by its URL.

mod actions;
mod files;
mod reply;
mod session;

use std::sync::Arc;

use axum::Router;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use patchwatch_service::overview::{self, Detailed};
use patchwatch_service::rollouts;
use tower_http::compression::{CompressionLayer, CompressionLevel};

use self::reply::{Failure, Name, PageReply, show};
use self::session::Viewer;
pub(crate) use self::session::sign_in_link;
use crate::http::app::{App, State};
use crate::http::extract::Path;
use crate::http::problem::Problem;
use crate::render::html::assets::Asset;
use crate::render::html::pages;
use crate::render::html::view::View;

pub(super) fn routes() -> Router<Arc<App>> {
    let compressed = CompressionLayer::new().quality(CompressionLevel::Fastest);
    Router::new()
        .route("/", get(fleet))
        .route("/hosts", get(hosts))
        .route("/hosts/{name}", get(host))
        .route("/instance-types/{type}", get(instance_type))
        .route("/plan", get(plan))
        .route("/rollouts/{id}", get(rollout))
        .route("/rollouts", get(history))
        .merge(files::routes())
        .merge(actions::routes())
        .route("/sign-in", get(session::form).post(session::sign_in))
        .route("/session", get(async |_: Viewer| StatusCode::NO_CONTENT))
        .route("/sign-out", post(session::sign_out))
        .route("/assets/{name}", get(asset).layer(compressed))
}

async fn fleet(app: State, view: View) -> PageReply {
    show(pages::fleet::page(&overview::fleet(&app.service).await?, &view))
}

async fn hosts(app: State, view: View) -> PageReply {
    show(pages::hosts::page(&overview::search(&app.service, view.search()).await?, &view))
}

async fn host(app: State, name: Name, view: View) -> PageReply {
    show(pages::host::page(&overview::host(&app.service, &name?.0, view.activity()?).await?, &view))
}

async fn instance_type(app: State, name: Name, view: View) -> PageReply {
    let found =
        overview::instance_type(&app.service, &name?.0, view.activity()?, view.search()).await?;
    show(pages::instance_type::page(&found, &view))
}

async fn rollout(app: State, id: Name, view: View) -> PageReply {
    let span = view.asked_span()?;
    let found = overview::rollout(
        &app.service,
        &id?.0,
        &view.by,
        Detailed::Named {
            cohort: &view.cohort,
            metric: &view.metric,
            with_plan: !view.wave.is_empty(),
        },
    )
    .await?;
    show(pages::rollout::page(&found, Some(&view), span))
}

async fn plan(app: State, view: View) -> PageReply {
    show(pages::plan::page(&rollouts::plan(&app.service, &view.plan()?).await?, &view))
}

async fn history(app: State, view: View) -> PageReply {
    show(pages::history::page(&rollouts::history(&app.service, &view.history()).await?, &view))
}

pub(super) fn no_page(path: &str) -> Response {
    Failure::from(Problem::not_found(format!("there is no page at {path:?}"))).into_response()
}

/// Needs no token: the sign-in page uses these too.
async fn asset(Path(name): Path<String>) -> Result<impl IntoResponse, Problem> {
    let asset = Asset::named(&name)
        .ok_or_else(|| Problem::not_found("that file is of another version; reload the page"))?;
    let headers = [
        (CONTENT_TYPE, asset.media_type),
        (CACHE_CONTROL, "public, max-age=31536000, immutable"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    Ok((headers, asset.text))
}

/// Only someone who may see the dashboard has a view.
impl FromRequestParts<Arc<App>> for View {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        let Viewer { form_key } = Viewer::from_request_parts(parts, app).await?;
        let view = Self::parse(parts.uri.query().unwrap_or_default())
            .map_err(|error| Failure::from(error).into_response())?;
        Ok(Self { form_key, path: parts.uri.path().into(), ..view })
    }
}
