//! What follows from a verdict: why it costs, who is next, and what to do.

mod view;

use patchwatch_store::{Labels, Store};

pub(crate) use self::view::*;

/// Of the hosts in service with all of `labels`. Simulated hosts count only if those ask for them.
pub(crate) async fn coverage(_store: &Store, _labels: &Labels) -> anyhow::Result<Coverage> {
    Ok(Coverage::default())
}
