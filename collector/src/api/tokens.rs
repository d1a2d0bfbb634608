//! Making, listing and revoking tokens.

use axum::http::StatusCode;
use chrono::{DateTime, Utc};
use patchwatch_proto::check_name;
use patchwatch_store::TokenRow;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::access::AdminAccess;
use super::extract::{Json, Path, Query};
use super::page::{Page, PageQuery};
use super::{Problem, Reply, State};
use crate::auth::{self, Scope};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewToken {
    name: String,
    scope: Scope,
    /// For an ingest token: the only host name that it may report as.
    host: Option<String>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Token {
    id: i64,
    name: String,
    #[schema(value_type = Scope)]
    scope: String,
    host: Option<String>,
    created_at: DateTime<Utc>,
    revoked_at: Option<DateTime<Utc>>,
    /// Shown once, when the token is made. Only its hash is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

/// Lists tokens, oldest first.
#[utoipa::path(get, path = "/api/v1/tokens", tag = "tokens", params(PageQuery), responses((status = OK, body = Page<Token>)))]
pub(super) async fn list_tokens(
    _: AdminAccess,
    api: State,
    Query(query): Query<PageQuery>,
) -> Reply<Page<Token>> {
    let paging = query.paging()?;
    let rows = api.context.store.tokens(paging.after, paging.fetch()).await?;
    Ok(axum::Json(paging.page(rows, |row| row.id).map(|row| view(row, None))))
}

/// Makes a token.
#[utoipa::path(post, path = "/api/v1/tokens", tag = "tokens", request_body = NewToken, responses((status = CREATED, body = Token)))]
pub(super) async fn create_token(
    _: AdminAccess,
    api: State,
    Json(new): Json<NewToken>,
) -> Result<(StatusCode, axum::Json<Token>), Problem> {
    check_name("name", &new.name)?;
    new.host.iter().try_for_each(|host| check_name("host", host))?;
    if new.host.is_some() && new.scope != Scope::Ingest {
        return Err(Problem::bad_request(
            "only an ingest token can be tied to a host; leave out the host",
        ));
    }
    let token = auth::new_token()?;
    let row = api
        .context
        .store
        .add_token(&new.name, &auth::stored(&token), new.scope.as_str(), new.host.as_deref())
        .await?;
    Ok((StatusCode::CREATED, axum::Json(view(row, Some(token)))))
}

/// Revokes a token: at once on this collector, and within 2 seconds on all.
#[utoipa::path(delete, path = "/api/v1/tokens/{id}", tag = "tokens", params(("id" = i64, Path)), responses((status = NO_CONTENT)))]
pub(super) async fn revoke_token(
    _: AdminAccess,
    api: State,
    Path(id): Path<i64>,
) -> Result<StatusCode, Problem> {
    if !api.context.store.revoke_token(id).await? {
        return Err(Problem::not_found(format!(
            "there is no token {id}; `patchwatch token list` shows them"
        )));
    }
    api.tokens.recheck();
    Ok(StatusCode::NO_CONTENT)
}

fn view(
    TokenRow { id, name, scope, host, created_at, revoked_at }: TokenRow,
    token: Option<String>,
) -> Token {
    Token { id, name, scope, host, created_at, revoked_at, token }
}
