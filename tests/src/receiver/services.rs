//! Stand-ins for Slack and PagerDuty that refuse whatever breaks their documented limits.

use std::time::{Duration, Instant};

use serde_json::Value;

use super::server::{Reply, Request, Server};

const SLACK_PATH: &str = "/services/T0/B0/hushhushhushhush";
pub const ROUTING_KEY: &str = "hushhushhushhushhushhushhushhush";

const TOO_FAST: Reply = ("429 Too Many Requests\r\nRetry-After: 1", "");

pub struct Service {
    pub url: String,
    server: Server,
    scripted: usize,
}

impl Service {
    /// An incoming webhook. It gives `replies` first.
    pub fn slack(replies: &[&str]) -> Self {
        let mut limit = Limit::one_every(Duration::from_secs(1));
        Self::start(SLACK_PATH, replies, move |body, request| {
            let text = body["text"].as_str().unwrap_or_default();
            let plain = text.replace("&amp;", "").replace("&lt;", "").replace("&gt;", "");
            // Slack itself would cut such a text, or act on its markup.
            if !(1..=40_000).contains(&text.chars().count()) || plain.contains(['&', '<', '>']) {
                return ("400 Bad Request", "invalid_payload");
            }
            if limit.allows(request.time) { ("200 OK", "ok") } else { TOO_FAST }
        })
    }

    /// Events API v2. It gives `replies` first.
    pub fn pagerduty(replies: &[&str]) -> Self {
        let mut limit = Limit::one_every(Duration::from_secs(60) / 120);
        Self::start("/v2/enqueue", replies, move |body, request| {
            if request.body.len() > 512_000 || !is_event(body) {
                return ("400 Bad Request", r#"{"status": "invalid event"}"#);
            }
            if limit.allows(request.time) { ("202 Accepted", "{}") } else { TOO_FAST }
        })
    }

    /// The bodies that it took. Panics if it has had to refuse any.
    pub fn accepted(&self) -> Vec<Value> {
        let body = |request: &Request| {
            assert!(request.status.starts_with('2'), "{}: {}", request.status, request.body);
            serde_json::from_str(&request.body).unwrap()
        };
        self.server.requests().iter().skip(self.scripted).map(body).collect()
    }

    /// When each request came, taken or not.
    pub fn times(&self) -> Vec<Instant> {
        self.server.requests().iter().map(|request| request.time).collect()
    }

    fn start(
        path: &'static str,
        replies: &[&str],
        mut answer: impl FnMut(&Value, &Request) -> Reply + Send + 'static,
    ) -> Self {
        let server = Server::start(replies, move |request| {
            let is_json =
                request.headers.get("content-type").is_some_and(|t| t == "application/json");
            match serde_json::from_str(&request.body) {
                _ if request.line != format!("POST {path} HTTP/1.1") => ("404 Not Found", ""),
                Ok(body) if is_json => answer(&body, request),
                _ => ("400 Bad Request", "invalid_payload"),
            }
        });
        Self { url: format!("{}{path}", server.origin), server, scripted: replies.len() }
    }
}

fn is_event(body: &Value) -> bool {
    let fits = |field: &Value, most: usize| {
        field.as_str().is_some_and(|text| (1..=most).contains(&text.chars().count()))
    };
    let payload = &body["payload"];
    let is_complete = match body["event_action"].as_str() {
        Some("trigger") => {
            fits(&payload["summary"], 1024)
                && fits(&payload["source"], usize::MAX)
                && ["critical", "error", "warning", "info"]
                    .iter()
                    .any(|s| payload["severity"] == *s)
        }
        action => matches!(action, Some("acknowledge" | "resolve")),
    };
    is_complete && body["routing_key"] == ROUTING_KEY && fits(&body["dedup_key"], 255)
}

/// A rate limit that tolerates a burst of three.
struct Limit {
    period: Duration,
    paid_until: Instant,
}

impl Limit {
    fn one_every(period: Duration) -> Self {
        Self { period, paid_until: Instant::now() }
    }

    fn allows(&mut self, time: Instant) -> bool {
        let is_allowed = self.paid_until <= time + self.period * 5 / 2;
        if is_allowed {
            self.paid_until = self.paid_until.max(time) + self.period;
        }
        is_allowed
    }
}
