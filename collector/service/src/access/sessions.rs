//! The dashboard's sessions. Each has the rights of the token that signed in, and ends on the server.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chrono::Utc;

use super::tokens::{Access, Denied, Grant, Scope, TokenHash, new_token, stored};
use crate::Result;
use crate::digest::hash;

/// What a browser's cookie holds. The API does not take it.
pub struct Session(pub String);

impl Session {
    pub const LASTS: Duration = Duration::from_secs(7 * 86_400);

    /// What the session's forms must carry. Another site can neither read nor guess it.
    pub fn form_key(&self) -> String {
        URL_SAFE_NO_PAD.encode(hash(&format!("form {}", self.0)))
    }
}

impl Access {
    pub async fn sign_in(&self, token: &TokenHash) -> Result<Result<Session, Denied>> {
        if let Err(denied) = self.check(Some(token), Scope::Read).await? {
            return Ok(Err(denied));
        }
        let session = Session(new_token()?);
        self.store.add_session(&stored(&session.0), &token.0, Utc::now() + Session::LASTS).await?;
        Ok(Ok(session))
    }

    /// The session's rights, if they cover `needed`.
    pub async fn check_session(
        &self,
        session: Option<&Session>,
        needed: Scope,
    ) -> Result<Result<Grant, Denied>> {
        let Some(session) = session else { return Ok(Err(Denied::NoToken)) };
        match self.store.session(&stored(&session.0)).await? {
            Some(token) => self.check(Some(&TokenHash(token)), needed).await,
            None => Ok(Err(Denied::SessionEnded)),
        }
    }

    pub async fn sign_out(&self, session: &Session) -> Result<()> {
        Ok(self.store.end_session(&stored(&session.0)).await?)
    }
}
