//! The kinds of receiver, and what each one's contract asks of a sender.

mod alertmanager;
mod pagerduty;
mod slack;
mod words;

use std::time::Duration;

use chrono::{DateTime, Utc};
use patchwatch_store::Labels;
use reqwest::StatusCode;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub(super) use self::alertmanager::{REPEAT_EVERY, REPEAT_RESOLVED_FOR};
use crate::alerts::{Alert, AlertState, Finding, GateMessage, Message, MessageType};
use crate::{Error, Result};

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
    strum::EnumMessage,
    strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum WebhookFormat {
    /// Signed, as Standard Webhooks specifies
    Json,
    /// An incoming webhook, or a workflow with the variable `text`
    Slack,
    /// Events API v2
    Pagerduty,
    /// API v2
    Alertmanager,
}

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::EnumString,
    strum::EnumMessage,
    strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Critical,
    Error,
    #[default]
    Warning,
    Info,
}

/// What a body needs to know of its webhook.
pub(super) struct Destination<'a> {
    pub(super) url: &'a url::Url,
    pub(super) secret: Option<&'a str>,
    pub(super) severity: &'a str,
    /// Those under which the receiver first heard of the alert.
    pub(super) labels: &'a Labels,
}

impl WebhookFormat {
    pub(crate) fn from_stored(name: &str) -> Result<Self> {
        name.parse().map_err(|_| {
            Error::Conflict(format!(
                "only a newer patchwatch knows the format {name:?}; ask one of those"
            ))
        })
    }

    pub(crate) fn has_severity(self) -> bool {
        matches!(self, Self::Pagerduty | Self::Alertmanager)
    }

    /// The body to send `now` for a stored message.
    pub(super) fn render(
        self,
        stored: &str,
        target: &Destination<'_>,
        now: DateTime<Utc>,
    ) -> serde_json::Result<String> {
        let message = || serde_json::from_str::<Message>(stored);
        Ok(match self {
            Self::Json => stored.into(),
            Self::Slack => {
                let text = match serde_json::from_str::<GateMessage>(stored) {
                    Ok(change) => slack::gate_text(&change),
                    Err(_) => slack::alert_text(&message()?),
                };
                slack::body(&text, target.url).to_string()
            }
            Self::Pagerduty => pagerduty::body(&message()?, target).to_string(),
            Self::Alertmanager => alertmanager::body(&message()?, target, now).to_string(),
        })
    }

    /// The least time between two messages to one receiver.
    pub(super) fn pause(self) -> Duration {
        match self {
            Self::Slack => Duration::from_secs(1),
            Self::Pagerduty => Duration::from_millis(500),
            Self::Json | Self::Alertmanager => Duration::ZERO,
        }
    }

    /// Whether sending the same again is pointless. Standard Webhooks retries every failure.
    pub(super) fn is_final(self, status: StatusCode) -> bool {
        let passes = [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status);
        self != Self::Json && status.is_client_error() && !passes
    }
}

/// A message about alert 0, which no real one can be.
pub(super) fn test_message(event: MessageType, now: DateTime<Utc>) -> Message {
    let summary = "A test of this patchwatch webhook. Nothing is wrong.".into();
    let data = Alert {
        id: 0,
        state: AlertState::Firing,
        finding: Finding { summary, since: now, ..Finding::default() },
        started_at: now,
        updated_at: now,
        silenced_until: None,
        resolved_at: None,
        resolution: None,
        url: String::new(),
        gate: None,
        next_step: None,
    };
    Message { r#type: event, timestamp: now, data }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn render(format: WebhookFormat, message: &Message, labels: &Labels) -> Value {
        render_for("http://a.example/", format, message, labels)
    }

    fn render_for(url: &str, format: WebhookFormat, message: &Message, labels: &Labels) -> Value {
        let url = &url.parse().unwrap();
        let target = Destination { url, secret: Some("key"), severity: "warning", labels };
        let stored = serde_json::to_string(message).unwrap();
        serde_json::from_str(&format.render(&stored, &target, Utc::now()).unwrap()).unwrap()
    }

    #[test]
    fn any_text_stays_text_within_each_services_limits() {
        let mut rng = fastrand::Rng::with_seed(7);
        let pieces = ["<!channel>", "&", "é", "🦀", "a", " ", "9", "-", "__", "\""];
        for _ in 0..100 {
            let mut text = |most: usize| -> String {
                (0..rng.usize(1..most)).map(|_| pieces[rng.usize(..pieces.len())]).collect()
            };
            let mut message = test_message(MessageType::Firing, Utc::now());
            let finding = &mut message.data.finding;
            (finding.summary, finding.instance_type) = (text(1500), Some(text(60)));
            finding.hosts = (0..100).map(|_| text(60)).collect();
            finding.evidence = (0..20).map(|_| text(300)).collect();
            let labels = (0..8).map(|_| (text(4), text(4))).collect();

            let slack = render(WebhookFormat::Slack, &message, &labels);
            let text = slack["text"].as_str().unwrap();
            let plain = text.replace("&amp;", "").replace("&lt;", "").replace("&gt;", "");
            assert!(text.len() < 40_000 && !plain.contains(['&', '<', '>']), "{text}");

            let event = render(WebhookFormat::Pagerduty, &message, &labels);
            assert!(event["payload"]["summary"].as_str().unwrap().len() <= 1024);
            assert!(event.to_string().len() < 512_000);

            let alerts = render(WebhookFormat::Alertmanager, &message, &labels);
            for name in alerts[0]["labels"].as_object().unwrap().keys() {
                assert!(name.starts_with(|c: char| c.is_ascii_alphabetic()), "{name}");
                assert!(name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_'), "{name}");
            }
        }
    }

    #[test]
    fn a_slack_workflow_gets_only_the_variable_that_it_declares() {
        let message = test_message(MessageType::Test, Utc::now());
        for path in ["triggers", "workflows"] {
            let url = format!("https://hooks.slack.com/{path}/T0/1/hush");
            let body = render_for(&url, WebhookFormat::Slack, &message, &Labels::new());
            assert_eq!(body, serde_json::json!({"text": message.data.finding.summary}));
        }
    }

    #[test]
    fn a_hosts_labels_cannot_rename_an_alert_and_a_late_retry_still_fires() {
        let message = test_message(MessageType::Firing, Utc::now() - Duration::from_secs(86_400));
        let labels = Labels::from([("alertname".into(), "Other".into())]);
        let alert = &render(WebhookFormat::Alertmanager, &message, &labels)[0];
        assert_eq!(alert["labels"]["alertname"], "PatchwatchAlert");
        assert!(
            DateTime::<Utc>::deserialize(&alert["endsAt"]).unwrap()
                > message.timestamp + Duration::from_secs(86_400)
        );
    }
}
