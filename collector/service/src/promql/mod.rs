//! Asking a Prometheus, or a server with its API, and the usual meanings of its labels.

mod client;
mod labels;
mod machines;
mod quoting;
mod replies;

pub use self::client::{Access, Prometheus, QueryError, Steps};
pub use self::labels::{HOST_LABELS, NAME, TYPE_LABELS, instance_type, is_name, own_label};
pub use self::machines::{Machines, NODE_NAME, moved};
pub use self::replies::{Matrix, NativeBucket, Samples};
