//! Bearer tokens and the dashboard's sessions, of which only hashes are kept.

use crate::{Result, Store, Time};

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct TokenRow {
    pub id: i64,
    pub name: String,
    pub scope: String,
    pub host: Option<String>,
    pub about: Vec<String>,
    pub created_at: Time,
    pub revoked_at: Option<Time>,
}

impl Store {
    pub async fn add_token(
        &self,
        name: &str,
        hash: &[u8],
        scope: &str,
        (host, about): (Option<&str>, &[String]),
    ) -> Result<TokenRow> {
        let query =
            "INSERT INTO tokens (name, hash, scope, host, about) VALUES ($1, $2, $3, $4, $5)
             RETURNING id, name, scope, host, about, created_at, revoked_at";
        let query = sqlx::query_as(query).bind(name).bind(hash).bind(scope).bind(host).bind(about);
        Ok(query.fetch_one(&self.pool.get()).await?)
    }

    /// The token with this hash, unless it is revoked.
    pub async fn token(&self, hash: &[u8]) -> Result<Option<TokenRow>> {
        let query = sqlx::query_as(
            "SELECT id, name, scope, host, about, created_at, revoked_at
             FROM tokens WHERE hash = $1 AND revoked_at IS NULL",
        );
        Ok(query.bind(hash).fetch_optional(&self.pool.get()).await?)
    }

    pub async fn tokens(&self, after: Option<i64>, limit: i64) -> Result<Vec<TokenRow>> {
        let query = sqlx::query_as(
            "SELECT id, name, scope, host, about, created_at, revoked_at
             FROM tokens WHERE id > $1 ORDER BY id LIMIT $2",
        );
        Ok(query.bind(after.unwrap_or(0)).bind(limit).fetch_all(&self.pool.get()).await?)
    }

    pub async fn revoke_token(&self, id: i64) -> Result<bool> {
        let query = "UPDATE tokens SET revoked_at = coalesce(revoked_at, now()) WHERE id = $1";
        Ok(sqlx::query(query).bind(id).execute(&self.pool.get()).await?.rows_affected() > 0)
    }

    /// Also forgets the sessions that have expired.
    pub async fn add_session(
        &self,
        hash: &[u8],
        token_hash: &[u8],
        expires_at: Time,
    ) -> Result<()> {
        let query = sqlx::query(
            "WITH expired AS (DELETE FROM sessions WHERE expires_at <= now())
             INSERT INTO sessions VALUES ($1, $2, $3)",
        );
        query.bind(hash).bind(token_hash).bind(expires_at).execute(&self.pool.get()).await?;
        Ok(())
    }

    /// The hash of the token that signed in, while the session lasts.
    pub async fn session(&self, hash: &[u8]) -> Result<Option<Vec<u8>>> {
        let query = sqlx::query_scalar(
            "SELECT token_hash FROM sessions WHERE hash = $1 AND expires_at > now()",
        );
        Ok(query.bind(hash).fetch_optional(&self.pool.get()).await?)
    }

    pub async fn end_session(&self, hash: &[u8]) -> Result<()> {
        sqlx::query("DELETE FROM sessions WHERE hash = $1")
            .bind(hash)
            .execute(&self.pool.get())
            .await?;
        Ok(())
    }

    /// Rises whenever any collector revokes a token.
    pub async fn revoked_tokens(&self) -> Result<i64> {
        let query = sqlx::query_scalar("SELECT count(*) FROM tokens WHERE revoked_at IS NOT NULL");
        Ok(query.fetch_one(&self.pool.get()).await?)
    }
}
