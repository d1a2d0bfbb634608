//! Why a use case failed. Each message names the cause, and what to do about it.

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request is at fault.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    /// The request is sound, but the state of its subject forbids it.
    #[error("{0}")]
    Conflict(String),
    /// Too much work of this kind is running.
    #[error("the collector is busy with other {0}; ask again after Retry-After")]
    Busy(&'static str),
    #[error(transparent)]
    Database(patchwatch_store::Error),
    /// A fault of the collector itself.
    #[error(transparent)]
    Internal(Box<dyn std::error::Error + Send + Sync>),
}

impl Error {
    pub(crate) fn invalid(detail: impl Into<String>) -> Self {
        Self::Invalid(detail.into())
    }

    pub(crate) fn internal(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        Self::Internal(cause.into())
    }
}

/// Refuses a request unless `holds`.
pub(crate) fn require(holds: bool, detail: impl Into<String>) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid(detail)) }
}

impl From<patchwatch_store::Error> for Error {
    fn from(error: patchwatch_store::Error) -> Self {
        if error.is_about_data() && !matches!(error, patchwatch_store::Error::Damaged(_)) {
            return Self::Invalid(format!("a value in the request cannot be used ({error})"));
        }
        Self::Database(error)
    }
}

impl From<patchwatch_proto::Invalid> for Error {
    fn from(error: patchwatch_proto::Invalid) -> Self {
        Self::Invalid(error.to_string())
    }
}

macro_rules! internal {
    ($($cause:ty),*) => {$(
        impl From<$cause> for Error {
            fn from(cause: $cause) -> Self {
                Self::internal(cause)
            }
        }
    )*};
}

internal!(
    base64::DecodeError,
    prometheus::Error,
    prost::DecodeError,
    serde_json::Error,
    tokio::sync::AcquireError,
    tokio::task::JoinError
);
