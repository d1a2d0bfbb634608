//! Making, listing and revoking tokens.

mod sessions;
mod tokens;

use chrono::{DateTime, Utc};
use patchwatch_proto::check_name;
use patchwatch_store::TokenRow;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::sessions::Session;
use self::tokens::stored;
pub use self::tokens::{Access, Binding, Denied, Grant, Scope, TokenHash, new_token};
use crate::error::require;
use crate::page::{Page, PageQuery};
use crate::{Error, Result, Service};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    name: String,
    scope: Scope,
    /// For an ingest token: the only host name that it may report as.
    host: Option<String>,
    /// With `host`: the other hosts that it may send timings about. `*` stands for any text.
    #[serde(default)]
    about: Vec<String>,
}

#[derive(Serialize, ToSchema)]
pub struct Token {
    id: i64,
    name: String,
    #[schema(value_type = Scope)]
    scope: String,
    host: Option<String>,
    about: Vec<String>,
    created_at: DateTime<Utc>,
    revoked_at: Option<DateTime<Utc>>,
    /// Shown once, when the token is made. Only its hash is kept.
    #[serde(skip_serializing_if = "Option::is_none")]
    token: Option<String>,
}

/// Oldest first.
pub async fn list(service: &Service, query: &PageQuery) -> Result<Page<Token>> {
    let paging = query.paging()?;
    let rows = service.store.tokens(paging.after, paging.fetch()).await?;
    Ok(paging.page(rows, |row| row.id).map(|row| view(row, None)))
}

pub async fn create(service: &Service, new: NewToken) -> Result<Token> {
    check_name("name", &new.name)?;
    new.host.iter().chain(&new.about).try_for_each(|host| check_name("host", host))?;
    require(
        new.host.is_none() || new.scope == Scope::Ingest,
        "only an ingest token can be tied to a host; leave out the host",
    )?;
    require(
        new.host.is_some() || new.about.is_empty(),
        "a token with no host may send timings about any; give a host too",
    )?;
    let (token, scope) = (new_token()?, new.scope.to_string());
    let row = service
        .store
        .add_token(&new.name, &stored(&token), &scope, (new.host.as_deref(), &new.about))
        .await?;
    Ok(view(row, Some(token)))
}

pub async fn revoke(service: &Service, access: &Access, id: i64) -> Result<()> {
    if !service.store.revoke_token(id).await? {
        return Err(Error::NotFound(format!(
            "there is no token {id}; `patchwatch token list` shows them"
        )));
    }
    access.recheck();
    Ok(())
}

fn view(
    TokenRow { id, name, scope, host, about, created_at, revoked_at }: TokenRow,
    token: Option<String>,
) -> Token {
    Token { id, name, scope, host, about, created_at, revoked_at, token }
}
