//! Slack's incoming webhooks.

use serde_json::{Value, json};

use super::words;
use crate::alerts::{Message, MessageType};

pub(super) fn body(message: &Message) -> Value {
    let (id, details) = (message.data.id, words::details(message));
    let firing = [("hosts", "Hosts"), ("changes", "Changed"), ("evidence", "Evidence")];
    let (lead, shown) = match message.r#type {
        MessageType::Firing => (format!("Alert {id} is firing. "), &firing[..]),
        MessageType::Updated => (format!("Alert {id} has changed. "), &firing[..]),
        MessageType::Resolved => {
            (format!("Alert {id} is resolved. "), &[("resolution", "Why")][..])
        }
        MessageType::Test => (String::new(), &[][..]),
    };
    let lines =
        shown.iter().filter_map(|(name, title)| Some(format!("\n{title}: {}", details.get(name)?)));
    let text = format!("{lead}{}{}", words::summary(message), lines.collect::<String>());
    // Unescaped, a host named <!channel> would notify everyone.
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    json!({"text": text, "mrkdwn": false})
}
