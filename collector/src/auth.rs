//! Which rights a bearer token carries.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use patchwatch_store::Store;
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

/// What a token may do.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, utoipa::ToSchema,
)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Scope {
    /// Send reports, and read nothing
    Ingest,
    /// Read hosts, rollouts and alerts
    Read,
    /// Everything
    Admin,
}

#[derive(Clone, Debug)]
pub(crate) struct Grant {
    pub(crate) scope: Scope,
    /// The only host name that the token may report as.
    pub(crate) host: Option<String>,
}

/// A token's hash, which is all that a browser keeps.
///
/// The API takes no pass, so a cookie cannot change anything, whatever its token could. The
/// database holds only the hash of a pass, so a backup signs nobody in.
pub(crate) struct Pass(Vec<u8>);

/// The tokens that this collector accepts: those it was started with, and those in the database.
pub(crate) struct Tokens {
    fixed: HashMap<Vec<u8>, Grant>,
    cache: Mutex<Cache>,
    checking: tokio::sync::Mutex<()>,
}

struct Cache {
    grants: HashMap<Vec<u8>, Grant>,
    revoked: i64,
    checked: Option<Instant>,
}

/// How long a token revoked through another collector may still work here.
const REVOCATION_DELAY: Duration = Duration::from_secs(2);

impl Scope {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Ingest => "ingest",
            Self::Read => "read",
            Self::Admin => "admin",
        }
    }
}

impl Pass {
    pub(crate) fn of(token: &str) -> Self {
        Self(hash(token))
    }

    pub(crate) fn decode(text: &str) -> Option<Self> {
        URL_SAFE_NO_PAD.decode(text).ok().map(Self)
    }

    pub(crate) fn encode(&self) -> String {
        URL_SAFE_NO_PAD.encode(&self.0)
    }

    fn stored(&self) -> Vec<u8> {
        digest(&SHA256, &self.0).as_ref().to_vec()
    }
}

impl Tokens {
    pub(crate) fn new(fixed: impl IntoIterator<Item = (String, Scope)>) -> Self {
        let grant = |(token, scope): (String, Scope)| (stored(&token), Grant { scope, host: None });
        let cache = Cache { grants: HashMap::new(), revoked: 0, checked: None };
        Self {
            fixed: fixed.into_iter().map(grant).collect(),
            cache: Mutex::new(cache),
            checking: tokio::sync::Mutex::default(),
        }
    }

    pub(crate) async fn grant(
        &self,
        store: &Store,
        pass: &Pass,
    ) -> patchwatch_store::Result<Option<Grant>> {
        let hash = pass.stored();
        if let Some(grant) = self.fixed.get(&hash) {
            return Ok(Some(grant.clone()));
        }
        self.forget_revoked(store).await?;

        let revoked = match self.cache() {
            cache if cache.grants.contains_key(&hash) => {
                return Ok(cache.grants.get(&hash).cloned());
            }
            cache => cache.revoked,
        };
        let grant = store.token(&hash).await?.and_then(|row| {
            let scope = clap::ValueEnum::from_str(&row.scope, false).ok()?;
            Some(Grant { scope, host: row.host })
        });
        let mut cache = self.cache();
        // A revocation during the lookup may have been of this very token.
        if let Some(grant) = grant.clone().filter(|_| cache.revoked == revoked) {
            cache.grants.insert(hash, grant);
        }
        Ok(grant)
    }

    /// A beat's requests come together, and one of them asks for all.
    async fn forget_revoked(&self, store: &Store) -> patchwatch_store::Result<()> {
        let is_due = || self.cache().checked.is_none_or(|at| at.elapsed() > REVOCATION_DELAY);
        if !is_due() {
            return Ok(());
        }
        // With the database away, each would otherwise wait out all the failures before its own.
        let _turn = tokio::time::timeout(REVOCATION_DELAY, self.checking.lock()).await;
        if is_due() {
            let revoked = store.revoked_tokens().await?;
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

    fn cache(&self) -> MutexGuard<'_, Cache> {
        self.cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn new_token() -> anyhow::Result<String> {
    Ok(format!("pw_{}", URL_SAFE_NO_PAD.encode(random_key()?)))
}

pub(crate) fn random_key() -> anyhow::Result<[u8; 32]> {
    let mut key = [0; 32];
    getrandom::fill(&mut key).map_err(|error| anyhow::anyhow!("no random numbers: {error}"))?;
    Ok(key)
}

/// What the database keeps of a token.
pub(crate) fn stored(token: &str) -> Vec<u8> {
    Pass::of(token).stored()
}

pub(crate) fn hash(token: &str) -> Vec<u8> {
    digest(&SHA256, token.as_bytes()).as_ref().to_vec()
}
