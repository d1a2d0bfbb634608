//! Alertmanager's API v2, where an alert is its labels and lasts only while it is sent again.

use std::time::Duration;

use chrono::{DateTime, Utc};
use patchwatch_analysis::label;
use patchwatch_store::Labels;
use serde_json::{Value, json};

use super::{Destination, words};
use crate::alerts::{Message, MessageType};

pub(crate) const REPEAT_EVERY: Duration = Duration::from_secs(60);
pub(crate) const REPEAT_RESOLVED_FOR: Duration = Duration::from_secs(300);
/// Each message says how long it holds, so that no `resolve_timeout` can be too short.
const HOLDS_FOR: Duration = Duration::from_secs(300);

pub(super) fn body(message: &Message, target: &Destination<'_>, now: DateTime<Utc>) -> Value {
    let alert = &message.data;
    // Leave out the host label: an alert may spread to more hosts, but its labels cannot change.
    let own = target.labels.iter().filter(|(name, _)| *name != label::HOST);
    let mut labels: Labels =
        own.filter_map(|(name, value)| Some((label_name(name)?, value.clone()))).collect();
    let name =
        if message.r#type == MessageType::Test { "PatchwatchTest" } else { "PatchwatchAlert" };
    labels.insert("alertname".into(), name.into());
    labels.insert("alert_id".into(), alert.id.to_string());
    labels.insert("severity".into(), target.severity.into());
    let mut annotations = words::details(message);
    // Most templates show only these two.
    let lead = ["gate", "progress", "next_step", "url"].map(|name| annotations.get(name).cloned());
    annotations.insert("description", Vec::from_iter(lead.into_iter().flatten()).join("\n"));
    annotations.insert("summary", words::summary(message));
    // Two collectors' clocks may differ, and an end before the start is refused.
    let ends = alert.resolved_at.unwrap_or(now + HOLDS_FOR).max(alert.started_at);
    json!([{
        "labels": labels,
        "annotations": annotations,
        "startsAt": alert.started_at,
        "endsAt": ends,
        "generatorURL": alert.url,
    }])
}

/// One name outside `[a-zA-Z_][a-zA-Z0-9_]*` would get the whole alert refused.
fn label_name(name: &str) -> Option<String> {
    let name = name.trim_start_matches(|c: char| !c.is_ascii_alphabetic());
    (!name.is_empty()).then(|| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}
