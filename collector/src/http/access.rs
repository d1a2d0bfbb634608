//! Extractors that prove a request's rights. A handler takes the one that it needs first.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use patchwatch_service::access::{Denied, Grant, Scope, TokenHash};

use crate::http::app::App;
use crate::http::problem::Problem;

pub(super) struct IngestAccess(pub(super) Grant);
pub(super) struct ReadAccess;
/// With the token's name.
pub(super) struct AdminAccess(pub(super) Arc<str>);
pub(super) struct RolloutAccess(pub(super) Grant);
/// A deploy tool's rights, or an agent's.
pub(super) struct PermitAccess(pub(super) Grant);

impl FromRequestParts<Arc<App>> for RolloutAccess {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Problem> {
        require(parts, app, Scope::Rollout).await.map(Self)
    }
}

impl FromRequestParts<Arc<App>> for PermitAccess {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Problem> {
        match app.access.check(bearer(parts).as_ref(), Scope::Ingest).await? {
            Ok(grant) => Ok(Self(grant)),
            Err(_) => require(parts, app, Scope::Rollout).await.map(Self),
        }
    }
}

impl FromRequestParts<Arc<App>> for IngestAccess {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Problem> {
        require(parts, app, Scope::Ingest).await.map(Self)
    }
}

impl FromRequestParts<Arc<App>> for ReadAccess {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Problem> {
        require(parts, app, Scope::Read).await.map(|_| Self)
    }
}

impl FromRequestParts<Arc<App>> for AdminAccess {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Problem> {
        require(parts, app, Scope::Admin).await.map(|grant| Self(grant.name))
    }
}

/// The hash of the request's bearer token.
pub(super) fn bearer(parts: &Parts) -> Option<TokenHash> {
    let (scheme, token) = parts.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| TokenHash::of(token.trim()))
}

async fn require(parts: &Parts, app: &App, needed: Scope) -> Result<Grant, Problem> {
    app.access.check(bearer(parts).as_ref(), needed).await?.map_err(|denied| {
        let remedy =
            format!("`patchwatch token create NAME --scope {needed}` makes one that will do");
        Problem::new(status_of(&denied), format!("{denied}; {remedy}"))
    })
}

pub(super) fn status_of(denied: &Denied) -> StatusCode {
    match denied {
        Denied::NoToken | Denied::Unknown | Denied::SessionEnded => StatusCode::UNAUTHORIZED,
        Denied::OnlyHas(_) => StatusCode::FORBIDDEN,
    }
}
