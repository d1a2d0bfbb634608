//! A blocking client of the collector's API.

use std::time::Duration;

use patchwatch_proto::{Ack, Batch, PROTOBUF};
use prost::Message;
use serde_json::Value;
use ureq::http::{HeaderMap, Request};

#[derive(Clone)]
pub struct Client {
    pub url: String,
    pub token: Option<String>,
    agent: ureq::Agent,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Client {
    pub fn new(url: &str, token: Option<&str>) -> Self {
        let config =
            ureq::Agent::config_builder().http_status_as_error(false).proxy(None).max_redirects(0);
        // Connections are not reused, since one left from before a server's restart would fail.
        let config = config.max_idle_connections(0).timeout_global(Some(Duration::from_secs(120)));
        Self { url: url.into(), token: token.map(str::to_owned), agent: config.build().into() }
    }

    pub fn try_send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Reply, ureq::Error> {
        let prefix = if path.starts_with('/') { "" } else { "/api/v1/" };
        let mut request =
            Request::builder().method(method).uri(format!("{}{prefix}{path}", self.url));
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {token}"));
        }
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let (head, body) = self.agent.run(request.body(body)?)?.into_parts();
        let text = body.into_with_config().limit(1 << 28).read_to_string()?;
        Ok(Reply { status: head.status.as_u16(), headers: head.headers, text })
    }

    /// A path without a leading slash lies below `/api/v1/`.
    #[track_caller]
    pub fn send(&self, method: &str, path: &str, body: &Value) -> Reply {
        let body = if body.is_null() { String::new() } else { body.to_string() };
        self.try_send(method, path, &[("Content-Type", "application/json")], body.as_bytes())
            .unwrap()
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.send("GET", path, &Value::Null).ok()
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        self.send("POST", path, &body).ok()
    }

    /// A list's first page, or nothing while its subject is unknown.
    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Value> {
        let reply = self.send("GET", path, &Value::Null);
        if reply.status == 404 {
            Vec::new()
        } else {
            reply.ok()["items"].as_array().unwrap().clone()
        }
    }

    /// The method and path of each route in the OpenAPI document, with 999 for every name and id.
    pub fn routes(&self) -> Vec<(String, String)> {
        let mut routes = Vec::new();
        for (path, operations) in self.get("openapi.json")["paths"].as_object().unwrap() {
            let parts =
                path.split('/').map(|part| if part.starts_with('{') { "999" } else { part });
            let path = parts.collect::<Vec<_>>().join("/");
            let methods = operations.as_object().unwrap().keys();
            routes.extend(methods.map(|method| (method.to_uppercase(), path.clone())));
        }
        routes
    }

    pub fn try_report(&self, batch: &Batch) -> Result<Reply, ureq::Error> {
        self.try_send("POST", "reports", &[("Content-Type", PROTOBUF)], &batch.encode_to_vec())
    }

    /// Sends a batch until it is acknowledged, as an agent would.
    #[track_caller]
    pub fn report(&self, batch: &Batch) -> Ack {
        let reply = crate::eventually("the batch is taken", || {
            self.try_report(batch).ok().filter(|reply| ![429, 503].contains(&reply.status))
        });
        serde_json::from_value(reply.ok()).unwrap()
    }

    /// The value on the line of `/metrics` that starts with `name`.
    pub fn metric(&self, name: &str) -> f64 {
        let text = self.send("GET", "/metrics", &Value::Null).text;
        let values = text
            .lines()
            .filter(|line| line.starts_with(name))
            .filter_map(|line| line.rsplit_once(' '));
        values.map(|(_, value)| value.parse::<f64>().unwrap()).fold(0.0, |sum, value| sum + value)
    }
}

impl Reply {
    #[track_caller]
    pub fn ok(&self) -> Value {
        assert!((200..300).contains(&self.status), "{}: {}", self.status, self.text);
        serde_json::from_str(&self.text).unwrap_or_default()
    }

    /// Asserts that this is an RFC 9457 problem with `status`, whose detail has `words`.
    #[track_caller]
    pub fn is_problem(&self, status: u16, words: &str) {
        assert_eq!(self.status, status, "{}", self.text);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        let problem: Value = serde_json::from_str(&self.text).unwrap();
        assert_eq!(problem["status"], status);
        assert!(problem["detail"].as_str().unwrap().contains(words), "{problem}");
    }
}
