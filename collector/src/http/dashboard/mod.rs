//! The dashboard's routes. All that a page shows is decided by its URL.

mod files;
mod reply;
mod session;

use std::sync::Arc;

use axum::Router;
use axum::extract::FromRequestParts;
use axum::http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use axum::http::request::Parts;
use axum::response::IntoResponse;
use axum::routing::{get, post};
use patchwatch_service::overview::{self, Detailed, HostSearch};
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
        .merge(files::routes())
        .route("/sign-in", get(session::form).post(session::sign_in))
        .route("/sign-out", post(session::sign_out))
        .route("/assets/{name}", get(asset).layer(compressed))
}

async fn fleet(_: Viewer, app: State, view: View) -> PageReply {
    show(pages::fleet::page(&overview::fleet(&app.service).await?, &view))
}

async fn hosts(_: Viewer, app: State, view: View) -> PageReply {
    let View { label, name, state, flaw, page, .. } = &view;
    let search = HostSearch { labels: label, name, state, flaw, page: *page };
    show(pages::hosts::page(&overview::search(&app.service, search).await?, &view))
}

async fn host(_: Viewer, app: State, name: Name, view: View) -> PageReply {
    show(pages::host::page(&overview::host(&app.service, &name?.0, view.activity()?).await?, &view))
}

async fn instance_type(_: Viewer, app: State, name: Name, view: View) -> PageReply {
    let found =
        overview::instance_type(&app.service, (&name?.0, &view.label), view.activity()?, view.page)
            .await?;
    show(pages::instance_type::page(&found, &view))
}

async fn rollout(_: Viewer, app: State, id: Name, view: View) -> PageReply {
    let span = view.asked_span()?;
    let found =
        overview::rollout(&app.service, &id?.0, &view.by, Detailed::Named(&view.cohort)).await?;
    show(pages::rollout::page(&found, Some(&view), span))
}

async fn plan(_: Viewer, app: State, view: View) -> PageReply {
    show(pages::plan::page(
        &patchwatch_service::rollouts::plan(&app.service, &view.plan()?).await?,
        &view,
    ))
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

impl<S: Sync> FromRequestParts<S> for View {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        Ok(Self::parse(parts.uri.query().unwrap_or_default())?)
    }
}
