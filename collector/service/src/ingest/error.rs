//! Why a batch was refused.

use std::time::Duration;

/// Why none of a batch could be acknowledged. The sender keeps it.
#[derive(Clone, Debug, thiserror::Error)]
pub enum IngestError {
    #[error("{0}")]
    Malformed(String),
    #[error("{0}")]
    TooLarge(String),
    #[error(
        "this token may report only as {allowed:?}, not as {name:?}; use that host's own token"
    )]
    WrongHost { allowed: String, name: String },
    #[error("the collector has more reports in hand than it can hold; send these again later")]
    Overloaded,
    #[error(
        "another boot or agent reported under this name moments ago; send again after Retry-After, \
         when it will be clear whether this is its successor or a second machine"
    )]
    NameInUse(Duration),
    #[error("the collector holds its most hosts, {0}; retire some, or raise its --max-hosts")]
    TooManyHosts(i64),
    #[error("the reports could not be committed ({0}); {1}")]
    Database(String, &'static str),
}

impl From<&patchwatch_store::Error> for IngestError {
    fn from(error: &patchwatch_store::Error) -> Self {
        Self::Database(error.to_string(), error.remedy().unwrap_or("send them again later"))
    }
}
