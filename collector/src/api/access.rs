//! Extractors that prove a request's rights. A handler takes the one that it needs first.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;

use super::{Api, Problem};
use crate::auth::{Grant, Pass, Scope};

pub(super) struct IngestAccess(pub(super) Grant);
pub(crate) struct ReadAccess;
pub(super) struct AdminAccess;

impl FromRequestParts<Arc<Api>> for IngestAccess {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Problem> {
        require(parts, api, Scope::Ingest).await.map(Self)
    }
}

impl FromRequestParts<Arc<Api>> for ReadAccess {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Problem> {
        require(parts, api, Scope::Read).await.map(|_| Self)
    }
}

impl FromRequestParts<Arc<Api>> for AdminAccess {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Problem> {
        require(parts, api, Scope::Admin).await.map(|_| Self)
    }
}

/// The pass of the request's bearer token.
pub(crate) fn bearer(parts: &Parts) -> Option<Pass> {
    let (scheme, token) = parts.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| Pass::of(token.trim()))
}

async fn require(parts: &Parts, api: &Api, needed: Scope) -> Result<Grant, Problem> {
    check(api, bearer(parts).as_ref(), needed).await
}

pub(crate) async fn check(api: &Api, pass: Option<&Pass>, needed: Scope) -> Result<Grant, Problem> {
    let refuse = |status, cause: &str| {
        let scope = needed.as_str();
        let remedy =
            format!("`patchwatch token create NAME --scope {scope}` makes one that will do");
        Problem::new(status, format!("{cause}; {remedy}"))
    };
    let Some(pass) = pass else {
        let cause = "no token was given, as PATCHWATCH_TOKEN or `Authorization: Bearer TOKEN`";
        return Err(refuse(StatusCode::UNAUTHORIZED, cause));
    };
    match api.tokens.grant(&api.context.store, pass).await? {
        Some(grant) if [needed, Scope::Admin].contains(&grant.scope) => Ok(grant),
        Some(grant) => {
            let cause = format!("this token has only {} rights", grant.scope.as_str());
            Err(refuse(StatusCode::FORBIDDEN, &cause))
        }
        None => Err(refuse(StatusCode::UNAUTHORIZED, "the token is unknown or revoked")),
    }
}
