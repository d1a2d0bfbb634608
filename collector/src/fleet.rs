//! What a host's row says of its standing.

use chrono::TimeDelta;
use patchwatch_analysis::label;
use patchwatch_store::{HostRow, Labels, Time};

/// A host that has missed six reports, with some slack for retries.
pub(crate) fn is_silent(host: &HostRow, now: Time) -> bool {
    now - host.last_seen > TimeDelta::milliseconds(6 * i64::from(host.interval_ms) + 2000)
}

/// Whether a host, a series or a selector belongs to the demo.
pub(crate) fn is_simulated(labels: &Labels) -> bool {
    labels.get(label::SIMULATED).is_some_and(|value| value == "true")
}
