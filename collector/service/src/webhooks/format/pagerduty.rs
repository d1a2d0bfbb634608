//! PagerDuty's Events API v2.

use serde_json::{Value, json};

use super::{Destination, words};
use crate::alerts::{Message, MessageType};

pub(super) fn body(message: &Message, target: &Destination<'_>) -> Value {
    let (alert, finding) = (&message.data, &message.data.finding);
    // The time tells apart the alerts of two installations that page one service.
    let key = format!("patchwatch-{}-{}", alert.id, alert.started_at.timestamp_millis());
    if message.r#type == MessageType::Resolved {
        return json!({"routing_key": target.secret, "event_action": "resolve", "dedup_key": key});
    }
    let source = match &finding.hosts[..] {
        [only] => only,
        _ => finding.instance_type.as_deref().unwrap_or("patchwatch"),
    };
    let mut event = json!({
        "routing_key": target.secret,
        "event_action": "trigger",
        "dedup_key": key,
        "client": "patchwatch",
        "payload": {
            // An incident keeps its first title, so the gate's answer, which changes, is a detail.
            "summary": words::summary(message),
            "source": source,
            "severity": target.severity,
            "timestamp": message.timestamp,
            "custom_details": words::details(message),
        },
    });
    if !alert.url.is_empty() {
        event["client_url"] = json!(alert.url);
        event["links"] = json!([{"href": alert.url, "text": "Open in patchwatch"}]);
    }
    event
}
