//! Loading results that were measured without an agent.

use std::time::Duration;

use axum::Json;
use axum::extract::Request;
use patchwatch_analysis::SeriesStep;
use patchwatch_service::imports::{Import, Imported, ImportedStepQuery, RemoveQuery, Removed};
use patchwatch_service::page::Page;
use patchwatch_service::{compute, imports};
use utoipa_axum::routes;

use crate::http::access::{AdminAccess, ReadAccess};
use crate::http::api::{Reply, Routes};
use crate::http::app::State;
use crate::http::extract::{Query, parse_json, read_body};

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(import, remove_imports)).routes(routes!(imported_steps))
}

/// Room for the most points, each with a load and a patch level.
const BODY_BYTES: usize = 160 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(120);

/// Stores series, all of them or none. A point that was imported before is stored once,
/// and gains a load or a patch level that it lacked.
#[utoipa::path(post, path = "/api/v1/imports", tag = "imports", request_body = Import, responses((status = OK, body = Imported)))]
async fn import(_: AdminAccess, app: State, request: Request) -> Reply<Imported> {
    let read = async {
        let body = read_body(request.into_body(), BODY_BYTES, BODY_TIMEOUT).await?;
        compute(move || {
            Import::check_size(&body)?;
            parse_json::<Import>(&body)
        })
        .await?
    };
    Ok(Json(imports::import(&app.service, read).await?))
}

/// Removes imported series, and the rollouts that only they showed.
#[utoipa::path(delete, path = "/api/v1/imports", tag = "imports", params(RemoveQuery), responses((status = OK, body = Removed)))]
async fn remove_imports(
    _: AdminAccess,
    app: State,
    Query(query): Query<RemoveQuery>,
) -> Reply<Removed> {
    Ok(Json(imports::remove(&app.service, &query).await?))
}

/// Lists the steps in imported series, earliest first, as `patchwatch analyze` finds them.
#[utoipa::path(get, path = "/api/v1/imports/steps", tag = "imports", params(ImportedStepQuery), responses((status = OK, body = Page<SeriesStep>)))]
async fn imported_steps(
    _: ReadAccess,
    app: State,
    Query(query): Query<ImportedStepQuery>,
) -> Reply<Page<SeriesStep>> {
    Ok(Json(imports::steps(&app.service, &query).await?))
}
