//! Slack's incoming webhooks and workflows.

use serde_json::{Value, json};

use super::words;
use crate::alerts::{GateMessage, Message, MessageType};

pub(super) fn alert_text(message: &Message) -> String {
    let (id, details) = (message.data.id, words::details(message));
    let firing = [
        ("gate", ""),
        ("progress", "Progress: "),
        ("next_step", "First: "),
        ("url", ""),
        ("hosts", "Hosts: "),
        ("changes", "Changed: "),
        ("evidence", "Evidence: "),
    ];
    let (lead, shown) = match message.r#type {
        MessageType::Firing => (format!("Alert {id} is firing. "), &firing[..]),
        MessageType::Updated => (format!("Alert {id} has changed. "), &firing[..]),
        MessageType::Resolved => (
            format!("Alert {id} is resolved. "),
            &[("resolution", "Why: "), ("gate", ""), ("progress", "Progress: "), ("url", "")][..],
        ),
        MessageType::Test => (String::new(), &[][..]),
    };
    let lines =
        shown.iter().filter_map(|(name, title)| Some(format!("\n{title}{}", details.get(name)?)));
    format!("{lead}{}{}", words::summary(message), lines.collect::<String>())
}

pub(super) fn gate_text(GateMessage { data, .. }: &GateMessage) -> String {
    let (gate, progress) = (words::clip(data.standing.in_words()), data.standing.hosts.in_words());
    format!("Rollout {}, {progress}.\n{gate}\n{}", data.rollout, data.url)
}

/// Slack links a bare URL by itself.
pub(super) fn body(text: &str, url: &url::Url) -> Value {
    // Unescaped, a host named <!channel> would notify everyone.
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    // A workflow takes only the variables that it declares.
    if ["/triggers/", "/workflows/"].iter().any(|start| url.path().starts_with(start)) {
        return json!({"text": text});
    }
    json!({"text": text, "mrkdwn": false})
}
