//! A rollout as one self-contained file, for a postmortem.

use axum::http::header::{CACHE_CONTROL, CONTENT_DISPOSITION};
use axum::response::{Html, IntoResponse, Response};
use serde::Deserialize;
use utoipa::IntoParams;

use super::rollout::render;
use crate::api::access::ReadAccess;
use crate::api::extract::{Path, Query};
use crate::api::{Api, Problem, State};
use crate::dashboard::frame::Failure;
use crate::dashboard::session::Viewer;
use crate::dashboard::view::View;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(in crate::dashboard) struct ReportQuery {
    /// Form cohorts by this label, not by instance type. May be repeated.
    #[serde(default)]
    by: Vec<String>,
}

/// Returns a rollout's verdicts, charts, forecast and advice as one HTML file that needs no server.
#[utoipa::path(get, path = "/api/v1/rollouts/{id}/report", tag = "rollouts", params(("id" = String, Path), ReportQuery), responses((status = OK, body = String, content_type = "text/html")))]
pub(in crate::dashboard) async fn get_report(
    _: ReadAccess,
    api: State,
    Path(id): Path<String>,
    Query(query): Query<ReportQuery>,
) -> Result<Response, Problem> {
    file(&api, &id, &query.by).await
}

pub(in crate::dashboard) async fn download(
    _: Viewer,
    api: State,
    id: Result<Path<String>, Problem>,
    view: View,
) -> Result<Response, Failure> {
    Ok(file(&api, &id?.0, &view.by).await?)
}

async fn file(api: &Api, id: &str, by: &[String]) -> Result<Response, Problem> {
    let page = render(api, id, by, None).await?;
    let name = id.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.', "-");
    let headers = [
        (CONTENT_DISPOSITION, format!("attachment; filename=\"rollout-{name}.html\"")),
        (CACHE_CONTROL, "no-store".into()),
    ];
    Ok((headers, Html(page.into_file())).into_response())
}
