//! A webhook as a person describes it, checked and completed. No error here repeats a secret.

use patchwatch_proto::check_name;
use patchwatch_store::{Labels, WebhookSettings};
use serde::{Deserialize, Serialize};
use url::Url;

use super::format::{Severity, WebhookFormat};
use super::signature::{is_secret, new_secret};
use crate::address::check_url;
use crate::alerts::{AlertKind, EventType, Route};
use crate::error::require;
use crate::{Error, Result};

const PAGERDUTY_URL: &str = "https://events.pagerduty.com/v2/enqueue";
const PAGERDUTY_PATH: &str = "/v2/enqueue";
const ALERTMANAGER_PATH: &str = "/api/v2/alerts";

#[derive(Default, Serialize, Deserialize, utoipa::ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewWebhook {
    pub name: Option<String>,
    /// Needed unless the format is `pagerduty`. For `alertmanager`, its base URL will do.
    pub url: Option<String>,
    /// By default `slack` for Slack's URLs, `pagerduty` with a routing key, and otherwise `json`.
    pub format: Option<WebhookFormat>,
    /// For `pagerduty`: the integration's key.
    pub routing_key: Option<String>,
    /// For `json`: a signing secret of your own, as `whsec_` and 24 to 64 bytes in base64.
    pub secret: Option<String>,
    /// For `pagerduty` and `alertmanager`: `warning` by default.
    pub severity: Option<Severity>,
    /// What it hears of: `alerts` by default. Only `json` and `slack` can hear of the `gate`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<EventType>,
    /// Only alerts with a host that has all of these labels. `rollout` counts as one.
    #[serde(rename = "where")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub selector: Labels,
    /// Only alerts of these kinds.
    pub kinds: Vec<AlertKind>,
    /// Only alerts whose change is at least this large.
    pub min_change_pct: Option<f64>,
    /// Only alerts that cover at least this many hosts.
    pub min_hosts: Option<u32>,
}

impl NewWebhook {
    pub fn check(self) -> Result<WebhookSettings> {
        let Self { events, selector, kinds, min_change_pct, min_hosts, .. } = self;
        let route = Route { events, selector, kinds, min_change_pct, min_hosts };
        route.check()?;
        self.name.iter().try_for_each(|name| check_name("name", name))?;
        let pages =
            self.format.map_or(self.routing_key.is_some(), |f| f == WebhookFormat::Pagerduty);
        let Some(url) = self.url.as_deref().or(pages.then_some(PAGERDUTY_URL)) else {
            return Err(Error::invalid("url is missing; give the receiver's"));
        };
        let mut url =
            check_url(url).map_err(|why| Error::invalid(format!("url cannot be used: {why}")))?;
        let format = self.format.unwrap_or(match url.host_str() {
            _ if pages => WebhookFormat::Pagerduty,
            Some("events.pagerduty.com" | "events.eu.pagerduty.com") => WebhookFormat::Pagerduty,
            _ if is_slack(&url) => WebhookFormat::Slack,
            _ => WebhookFormat::Json,
        });
        if format == WebhookFormat::Alertmanager {
            let base = url.path().trim_end_matches('/').trim_end_matches(ALERTMANAGER_PATH);
            url.set_path(&format!("{base}{ALERTMANAGER_PATH}"));
        }
        if format == WebhookFormat::Pagerduty && url.path() == "/" {
            url.set_path(PAGERDUTY_PATH);
        }
        require(
            self.severity.is_none() || format.has_severity(),
            "only pagerduty and alertmanager have a severity; leave it out",
        )?;
        require(
            !route.hears(EventType::Gate) || !format.has_severity(),
            "only json and slack can hear of the gate, since its changes are no incidents",
        )?;
        Ok(WebhookSettings {
            name: self.name,
            format: format.to_string(),
            url: url.into(),
            secret: secret(format, self.secret, self.routing_key)?,
            severity: self.severity.unwrap_or_default().to_string(),
            route: serde_json::to_value(route)?,
        })
    }
}

/// The URL without what may be a credential: a password, a query, and Slack's path.
pub(crate) fn shown_url(webhook: &WebhookSettings) -> String {
    let Ok(url) = Url::parse(&webhook.url) else { return String::new() };
    let is_hidden = webhook.format == WebhookFormat::Slack.to_string() || is_slack(&url);
    url.origin().ascii_serialization() + if is_hidden { "/..." } else { url.path() }
}

fn is_slack(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_end_matches('.');
    ["hooks.slack.com", "hooks.slack-gov.com"].contains(&host)
}

fn secret(
    format: WebhookFormat,
    secret: Option<String>,
    routing_key: Option<String>,
) -> Result<Option<String>> {
    Ok(match (format, secret, routing_key) {
        (WebhookFormat::Json, None, None) => Some(new_secret()?),
        (WebhookFormat::Json, Some(secret), None) => {
            require(is_secret(&secret), "write secret as whsec_ and 24 to 64 bytes in base64")?;
            Some(secret)
        }
        (WebhookFormat::Pagerduty, None, key) => {
            require(
                key.as_ref().is_some_and(|key| {
                    key.len() == 32 && key.bytes().all(|c| c.is_ascii_graphic())
                }),
                "pagerduty needs a routing key: the 32 characters of an Events API v2 integration",
            )?;
            key
        }
        (_, None, None) => None,
        (WebhookFormat::Json, ..) | (_, None, Some(_)) => {
            return Err(Error::invalid("only pagerduty has a routing key; leave it out"));
        }
        (_, Some(_), _) => return Err(Error::invalid("only json is signed; leave out the secret")),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const KEY: &str = "hush56789012345678901234567890ab";

    /// Nothing here resolves or connects.
    fn check(webhook: Value) -> Result<WebhookSettings> {
        NewWebhook::deserialize(webhook).unwrap().check()
    }

    #[test]
    fn the_format_and_url_are_completed_and_shown_without_credentials() {
        let slack = "https://hooks.slack.com/services/T0/B0/hush";
        for (webhook, format, shown) in [
            (json!({"url": "http://me:hush@a.example/in?key=hush"}), "json", "http://a.example/in"),
            (json!({"url": slack}), "slack", "https://hooks.slack.com/..."),
            (json!({"url": slack, "format": "json"}), "json", "https://hooks.slack.com/..."),
            (
                json!({"url": "http://a.example/hush", "format": "slack"}),
                "slack",
                "http://a.example/...",
            ),
            (json!({"routing_key": KEY}), "pagerduty", PAGERDUTY_URL),
            (
                json!({"routing_key": KEY, "url": "https://events.eu.pagerduty.com"}),
                "pagerduty",
                "https://events.eu.pagerduty.com/v2/enqueue",
            ),
        ] {
            let settings = check(webhook).unwrap();
            assert_eq!((settings.format.as_str(), shown_url(&settings).as_str()), (format, shown));
        }
        for path in ["", "/", "/api/v2/alerts", "/api/v2/alerts/"] {
            let url = format!("http://a.example/am{path}");
            let settings = check(json!({"url": url, "format": "alertmanager"})).unwrap();
            assert_eq!(settings.url, "http://a.example/am/api/v2/alerts");
        }
    }

    #[test]
    fn mistakes_are_named_without_repeating_a_secret() {
        let url = "http://a.example/hush";
        for (webhook, words) in [
            (json!({}), "url is missing"),
            (json!({"url": "a.example/hush"}), "whole http or https URL"),
            (json!({"format": "pagerduty"}), "32 characters"),
            (json!({"url": PAGERDUTY_URL}), "32 characters"),
            (json!({"routing_key": "hush"}), "32 characters"),
            (json!({"url": url, "format": "slack", "routing_key": KEY}), "only pagerduty"),
            (json!({"url": url, "format": "slack", "secret": "hush"}), "only json"),
            (json!({"url": url, "secret": "whsec_hush"}), "24 to 64 bytes"),
            (json!({"url": url, "severity": "critical"}), "leave it out"),
            (json!({"url": url, "min_change_pct": -1}), "from 0 up"),
            (json!({"url": url, "where": {"role": ""}}), "is empty"),
        ] {
            let error = check(webhook).err().unwrap().to_string();
            assert!(error.contains(words) && !error.contains("hush"), "{error}");
        }
    }
}
