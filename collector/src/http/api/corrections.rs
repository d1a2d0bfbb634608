//! Renaming, merging and deleting hosts.

use axum::http::StatusCode;
use patchwatch_service::fleet::corrections::{self, Merging, Renaming};
use utoipa_axum::routes;

use crate::http::access::AdminAccess;
use crate::http::api::Routes;
use crate::http::app::State;
use crate::http::extract::{JsonBody, Path};
use crate::http::problem::Problem;

pub(super) fn routes() -> Routes {
    Routes::new()
        .routes(routes!(rename_host))
        .routes(routes!(merge_host))
        .routes(routes!(delete_host))
}

/// Renames a host. It keeps its history, and its agent may report under either name.
#[utoipa::path(post, path = "/api/v1/hosts/{name}/rename", tag = "hosts",
    params(("name" = String, Path)), request_body = Renaming,
    responses((status = NO_CONTENT)))]
async fn rename_host(
    _: AdminAccess,
    app: State,
    Path(name): Path<String>,
    JsonBody(new): JsonBody<Renaming>,
) -> Result<StatusCode, Problem> {
    corrections::rename(&app.service, &name, new).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Gives a stopped host's history to the same machine under another name, and deletes it.
#[utoipa::path(post, path = "/api/v1/hosts/{name}/merge", tag = "hosts",
    params(("name" = String, Path)), request_body = Merging,
    responses((status = NO_CONTENT)))]
async fn merge_host(
    _: AdminAccess,
    app: State,
    Path(name): Path<String>,
    JsonBody(new): JsonBody<Merging>,
) -> Result<StatusCode, Problem> {
    corrections::merge(&app.service, &name, new).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Deletes a stopped host with all that it measured. This cannot be undone.
#[utoipa::path(delete, path = "/api/v1/hosts/{name}", tag = "hosts",
    params(("name" = String, Path)),
    responses((status = NO_CONTENT)))]
async fn delete_host(
    AdminAccess(actor): AdminAccess,
    app: State,
    Path(name): Path<String>,
) -> Result<StatusCode, Problem> {
    corrections::delete(&app.service, &actor, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}
