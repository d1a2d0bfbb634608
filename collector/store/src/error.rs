//! What can go wrong between the collector and Postgres.

use std::time::Duration;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the database URL cannot be read ({0}); write it as postgres://USER:PASSWORD@HOST:PORT/NAME"
    )]
    BadUrl(String),

    #[error(
        "cannot reach the database at {place}: {cause}; check that Postgres runs there, and the \
         user, password, database name and sslmode in --database-url"
    )]
    Unreachable { place: String, cause: String },

    #[error(
        "cannot set up the database's tables: {0}; give patchwatch a database that it owns, on \
         Postgres 14 or later, and not one that a newer patchwatch has used"
    )]
    Migration(sqlx::migrate::MigrateError),

    #[error("a stored {0} cannot be decoded; restore the database from a backup")]
    Damaged(&'static str),

    #[error(
        "the connection pooler does not keep prepared statements; use PgBouncer 1.21 or later with \
         max_prepared_statements = 200, or pool_mode = session"
    )]
    Pooler,
    #[error("the database gave no answer in {0:?}")]
    Timeout(Duration),
    #[error("the database failed: {0}")]
    Query(sqlx::Error),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match error.as_database_error().and_then(|error| error.code()).as_deref() {
            // A prepared statement exists already, or does not exist.
            Some("42P05" | "26000") => Self::Pooler,
            _ => Self::Query(error),
        }
    }
}

/// Gives up on work whose connection may be dead. Dropping it rolls its transaction back.
pub async fn within<T>(deadline: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(deadline, work).await.unwrap_or(Err(Error::Timeout(deadline)))
}

impl Error {
    /// What the database's owner can do. `None` where the fault is patchwatch's own.
    pub fn remedy(&self) -> Option<&'static str> {
        let code = match self {
            Self::Query(sqlx::Error::Database(error)) => error.code()?,
            Self::Query(
                sqlx::Error::Io(_)
                | sqlx::Error::Tls(_)
                | sqlx::Error::PoolTimedOut
                | sqlx::Error::Protocol(_),
            )
            | Self::Timeout(_) => "08".into(),
            Self::Query(_) => return None,
            _ => return Some("ask again after that"),
        };
        // Postgres's error codes, or their classes.
        let known = [
            ("08 57P 58", "check that Postgres runs and can be reached, and ask again"),
            ("53", "give Postgres more disk, memory or connections, and ask again"),
            ("40 55P03 57014", "it was busy, so ask again"),
            ("25006", "point --database-url at the primary, since this server is read-only"),
            ("28 42501", "restore the rights of the user in --database-url"),
            (
                "3D 3F 42P01 42703",
                "something has removed or changed patchwatch's tables; restore them from a backup",
            ),
        ];
        known
            .into_iter()
            .find(|(codes, _)| codes.split(' ').any(|one| code.starts_with(one)))
            .map(|(_, remedy)| remedy)
    }

    /// Whether the statement's own data was at fault, so that other data could still succeed.
    pub fn is_about_data(&self) -> bool {
        let Self::Query(sqlx::Error::Database(error)) = self else {
            return matches!(self, Self::Damaged(_));
        };
        // Data exception, integrity violation, program limit exceeded.
        error
            .code()
            .is_some_and(|code| ["22", "23", "54"].iter().any(|class| code.starts_with(class)))
    }
}
