//! Why a receiver refused a message. An error page may echo the URL or the key, so only plain words
//! of a reply are ever kept.

use reqwest::StatusCode;
use serde_json::Value;

use super::format::WebhookFormat;

/// Shorter than a routing key, and than the secret part of Slack's URL.
const LONGEST_WORD: usize = 20;
const LONGEST_REASON: usize = 200;

pub(super) fn cause(format: WebhookFormat, status: StatusCode, body: &[u8]) -> String {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let text = std::str::from_utf8(body).unwrap_or_default();
    let said = match format {
        // An incoming webhook answers with a bare word, and a workflow with JSON.
        WebhookFormat::Slack => json["error"].as_str().unwrap_or(text),
        WebhookFormat::Pagerduty if status == StatusCode::BAD_REQUEST => {
            json["errors"][0].as_str().unwrap_or(text)
        }
        _ => "",
    };
    let is_word =
        |word: &str| word.len() <= LONGEST_WORD && word.chars().all(|c| c.is_ascii_alphabetic());
    let is_plain = (1..=LONGEST_REASON).contains(&said.len())
        && said.split([' ', '_', '\'', '.', ',', '(', ')']).all(is_word);
    match (format, status) {
        _ if is_plain => said.into(),
        (WebhookFormat::Pagerduty, StatusCode::BAD_REQUEST) => {
            "the event was refused; check the routing key".into()
        }
        (_, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN) => {
            "access was refused; check the URL, and any proxy on the way".into()
        }
        (_, StatusCode::PAYLOAD_TOO_LARGE) => "the message is too large for the receiver".into(),
        _ => "check the URL".into(),
    }
}

#[cfg(test)]
mod tests {
    use WebhookFormat::{Pagerduty, Slack};

    use super::*;

    #[test]
    fn the_true_cause_is_kept_and_no_secret() {
        let key = "abcdefghijklmnopqrstuvwxyzabcdef";
        for (format, status, body, expected) in [
            (Slack, 404, "channel_not_found", "channel_not_found"),
            (
                Slack,
                400,
                r#"{"ok":false,"error":"invalid_workflow_input"}"#,
                "invalid_workflow_input",
            ),
            (Slack, 404, "no page /services/T0/B0/hush", "check the URL"),
            (Pagerduty, 400, "Invalid routing key", "Invalid routing key"),
            (
                Pagerduty,
                400,
                r#"{"errors":["'payload.source' is missing"]}"#,
                "'payload.source' is missing",
            ),
            (
                Pagerduty,
                400,
                &format!("bad key {key}"),
                "the event was refused; check the routing key",
            ),
            (Pagerduty, 404, "Not found", "check the URL"),
            (Pagerduty, 413, "", "the message is too large for the receiver"),
        ] {
            assert_eq!(
                cause(format, StatusCode::from_u16(status).unwrap(), body.as_bytes()),
                expected
            );
        }
    }
}
