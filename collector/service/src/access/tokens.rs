//! Which rights a bearer token carries.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use patchwatch_store::{Store, within};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use wildmatch::WildMatch;

use crate::digest::{hash, random_key};
use crate::{Result, Service};

/// What a token may do.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    utoipa::ToSchema,
    strum::Display,
    strum::EnumString,
    strum::EnumMessage,
    strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Send reports, and read nothing
    Ingest,
    /// Read hosts, rollouts and alerts
    Read,
    /// Read, and start, pause and mark rollouts and ask for permits
    Rollout,
    /// Everything
    Admin,
}

impl Scope {
    fn covers(self, needed: Self) -> bool {
        self == needed || self == Self::Admin || (self, needed) == (Self::Rollout, Self::Read)
    }
}

#[derive(Clone, Debug)]
pub struct Grant {
    pub scope: Scope,
    /// The token's name, which the timeline shows beside what it did.
    pub name: Arc<str>,
    pub binding: Option<Arc<Binding>>,
}

/// The limits of a token that is tied to one host.
#[derive(Debug)]
pub struct Binding {
    /// The only name that it may report as.
    pub host: String,
    about: Vec<WildMatch>,
}

impl Binding {
    pub(crate) fn may_time(&self, host: &str) -> bool {
        host == self.host || self.about.iter().any(|pattern| pattern.matches(host))
    }
}

/// Why a request lacks the rights that it needs.
#[derive(Debug, thiserror::Error)]
pub enum Denied {
    #[error("no token was given, as PATCHWATCH_TOKEN or `Authorization: Bearer TOKEN`")]
    NoToken,
    #[error("the token is unknown or revoked")]
    Unknown,
    #[error("that session has ended")]
    SessionEnded,
    #[error("this token has only {0} rights")]
    OnlyHas(Scope),
}

/// All that the database keeps of a token or a cookie, so that a backup signs nobody in.
pub struct TokenHash(pub(super) Vec<u8>);

/// Checks tokens against those that this collector accepts: those it was started with, and those in the database.
pub struct Access {
    pub(super) store: Store,
    fixed: HashMap<Vec<u8>, Grant>,
    cache: Mutex<GrantCache>,
    checking: tokio::sync::Mutex<()>,
}

struct GrantCache {
    grants: HashMap<Vec<u8>, Grant>,
    revoked: i64,
    checked: Option<Instant>,
}

/// How long a token revoked through another collector may still work here.
const REVOCATION_DELAY: Duration = Duration::from_secs(2);

const LOOKUP_DEADLINE: Duration = Duration::from_secs(10);

impl TokenHash {
    pub fn of(token: &str) -> Self {
        Self(stored(token))
    }
}

impl Access {
    /// `fixed` are tokens, each with its name and rights.
    pub fn new(
        service: &Service,
        fixed: impl IntoIterator<Item = (String, &'static str, Scope)>,
    ) -> Self {
        let grant = |(token, name, scope): (String, &str, Scope)| {
            (stored(&token), Grant { scope, name: name.into(), binding: None })
        };
        let cache = GrantCache { grants: HashMap::new(), revoked: 0, checked: None };
        Self {
            store: service.store.clone(),
            fixed: fixed.into_iter().map(grant).collect(),
            cache: Mutex::new(cache),
            checking: tokio::sync::Mutex::default(),
        }
    }

    /// The token's rights, if they cover `needed`.
    pub async fn check(
        &self,
        token: Option<&TokenHash>,
        needed: Scope,
    ) -> Result<Result<Grant, Denied>> {
        let Some(token) = token else { return Ok(Err(Denied::NoToken)) };
        Ok(match within(LOOKUP_DEADLINE, self.grant(token)).await? {
            Some(grant) if grant.scope.covers(needed) => Ok(grant),
            Some(grant) => Err(Denied::OnlyHas(grant.scope)),
            None => Err(Denied::Unknown),
        })
    }

    async fn grant(&self, token: &TokenHash) -> patchwatch_store::Result<Option<Grant>> {
        let hash = token.0.clone();
        if let Some(grant) = self.fixed.get(&hash) {
            return Ok(Some(grant.clone()));
        }
        self.forget_revoked().await?;

        let revoked = match self.cache() {
            cache if cache.grants.contains_key(&hash) => {
                return Ok(cache.grants.get(&hash).cloned());
            }
            cache => cache.revoked,
        };
        let grant = self.store.token(&hash).await?.and_then(|row| {
            let scope = row.scope.parse().ok()?;
            let about = row.about.iter().map(|pattern| WildMatch::new(pattern)).collect();
            let binding = row.host.map(|host| Arc::new(Binding { host, about }));
            Some(Grant { scope, name: row.name.into(), binding })
        });
        let mut cache = self.cache();
        // Do not cache the result if any token was revoked during the lookup, since it may have been this one.
        if let Some(grant) = grant.clone().filter(|_| cache.revoked == revoked) {
            cache.grants.insert(hash, grant);
        }
        Ok(grant)
    }

    /// Agents report in bursts, so one request checks for revoked tokens on behalf of the rest.
    async fn forget_revoked(&self) -> patchwatch_store::Result<()> {
        let is_due = || self.cache().checked.is_none_or(|at| at.elapsed() > REVOCATION_DELAY);
        if !is_due() {
            return Ok(());
        }
        // The wait is bounded: while the database is down, each request would otherwise queue
        // behind the time-outs of all earlier ones.
        let _turn = tokio::time::timeout(REVOCATION_DELAY, self.checking.lock()).await;
        if is_due() {
            let revoked = self.store.revoked_tokens().await?;
            let mut cache = self.cache();
            if cache.revoked != revoked {
                cache.grants.clear();
            }
            (cache.revoked, cache.checked) = (revoked, Some(Instant::now()));
        }
        Ok(())
    }

    /// Makes a revocation take effect here at once.
    pub(crate) fn recheck(&self) {
        self.cache().checked = None;
    }

    fn cache(&self) -> MutexGuard<'_, GrantCache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub fn new_token() -> Result<String> {
    Ok(format!("pw_{}", URL_SAFE_NO_PAD.encode(random_key()?)))
}

/// What the database keeps of a token.
pub(crate) fn stored(token: &str) -> Vec<u8> {
    digest(&SHA256, &hash(token)).as_ref().to_vec()
}
