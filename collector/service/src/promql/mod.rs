//! Asking a Prometheus, or a server with its API, and the usual meanings of its labels.

mod client;
mod labels;
mod replies;

pub use self::client::{Access, Prometheus, QueryError, Steps};
pub use self::labels::{HOST_LABELS, NAME, TYPE_LABELS, without_port};
pub use self::replies::{Matrix, NativeBucket, Samples};
