//! Extractors that prove a request's rights. A handler takes the one that it needs first.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;

use super::{Api, Problem};
use crate::auth::{Grant, Scope};

pub(super) struct IngestAccess(pub(super) Grant);
pub(super) struct ReadAccess;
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

async fn require(parts: &Parts, api: &Api, needed: Scope) -> Result<Grant, Problem> {
    let refuse = |status, cause: &str| {
        let scope = needed.as_str();
        let remedy =
            format!("`patchwatch token create NAME --scope {scope}` makes one that will do");
        Problem::new(status, format!("{cause}; {remedy}"))
    };
    let header = parts.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let bearer = header.and_then(|text| text.split_once(' '));
    let Some((_, token)) = bearer.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
    else {
        let cause = "no token was given, as PATCHWATCH_TOKEN or `Authorization: Bearer TOKEN`";
        return Err(refuse(StatusCode::UNAUTHORIZED, cause));
    };
    match api.tokens.grant(&api.context.store, token.trim()).await? {
        Some(grant) if [needed, Scope::Admin].contains(&grant.scope) => Ok(grant),
        Some(grant) => {
            let cause = format!("this token has only {} rights", grant.scope.as_str());
            Err(refuse(StatusCode::FORBIDDEN, &cause))
        }
        None => Err(refuse(StatusCode::UNAUTHORIZED, "the token is unknown or revoked")),
    }
}
