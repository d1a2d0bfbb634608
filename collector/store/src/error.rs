//! What can go wrong between the collector and Postgres.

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

    #[error("the database failed: {0}")]
    Query(sqlx::Error),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        Self::Query(error)
    }
}

impl Error {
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
