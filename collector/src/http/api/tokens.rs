//! Making, listing and revoking tokens.

use axum::Json;
use axum::http::StatusCode;
use patchwatch_service::access;
use patchwatch_service::access::{NewToken, Token};
use patchwatch_service::page::{Page, PageQuery};
use utoipa_axum::routes;

use crate::http::access::AdminAccess;
use crate::http::api::{Reply, Routes};
use crate::http::app::State;
use crate::http::extract::{JsonBody, Path, Query};
use crate::http::problem::Problem;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(list_tokens, create_token)).routes(routes!(revoke_token))
}

/// Lists tokens, oldest first.
#[utoipa::path(get, path = "/api/v1/tokens", tag = "tokens", params(PageQuery), responses((status = OK, body = Page<Token>)))]
async fn list_tokens(
    _: AdminAccess,
    app: State,
    Query(query): Query<PageQuery>,
) -> Reply<Page<Token>> {
    Ok(Json(access::list(&app.service, &query).await?))
}

/// Makes a token.
#[utoipa::path(post, path = "/api/v1/tokens", tag = "tokens", request_body = NewToken, responses((status = CREATED, body = Token)))]
async fn create_token(
    _: AdminAccess,
    app: State,
    JsonBody(new): JsonBody<NewToken>,
) -> Result<(StatusCode, Json<Token>), Problem> {
    Ok((StatusCode::CREATED, Json(access::create(&app.service, new).await?)))
}

/// Revokes a token: at once on this collector, and within 2 seconds on all.
#[utoipa::path(delete, path = "/api/v1/tokens/{id}", tag = "tokens", params(("id" = i64, Path)), responses((status = NO_CONTENT)))]
async fn revoke_token(
    _: AdminAccess,
    app: State,
    Path(id): Path<i64>,
) -> Result<StatusCode, Problem> {
    access::revoke(&app.service, &app.access, id).await?;
    Ok(StatusCode::NO_CONTENT)
}
