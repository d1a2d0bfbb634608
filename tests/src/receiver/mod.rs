//! Webhook receivers on loopback. The one here checks signatures as Standard Webhooks specifies.

mod server;
mod services;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::hmac;
use serde_json::{Value, json};

use self::server::{Request, Server};
pub use self::services::{ROUTING_KEY, Service};
use crate::http::Client;

pub struct Receiver {
    pub id: i64,
    pub url: String,
    secret: String,
    server: Server,
}

/// One attempt, whose signature was right.
#[derive(Clone, Debug)]
pub struct Message {
    pub id: String,
    pub event: String,
    pub alert: Value,
}

impl Receiver {
    /// Registers itself. It gives `replies`, such as "503 Busy", before it settles on 204.
    pub fn register(collector: &Client, replies: &[&str]) -> Self {
        Self::routed(collector, json!({}), replies)
    }

    /// Registers itself with the further fields in `webhook`.
    pub fn routed(collector: &Client, mut webhook: Value, replies: &[&str]) -> Self {
        let receiver = Self::unregistered("", replies);
        webhook["url"] = json!(receiver.url);
        let made = collector.post("webhooks", webhook);
        let secret = made["secret"].as_str().unwrap().into();
        Self { id: made["id"].as_i64().unwrap(), secret, ..receiver }
    }

    pub fn unregistered(secret: &str, replies: &[&str]) -> Self {
        let server = Server::start(replies, |_| ("204 No Content", ""));
        Self { id: 0, url: format!("{}/hook", server.origin), secret: secret.into(), server }
    }

    pub fn messages(&self) -> Vec<Message> {
        let key = STANDARD.decode(self.secret.strip_prefix("whsec_").unwrap()).unwrap();
        let key = hmac::Key::new(hmac::HMAC_SHA256, &key);
        let verify = |Request { headers, body, .. }: &Request| {
            let (id, time) = (&headers["webhook-id"], &headers["webhook-timestamp"]);
            let signature =
                STANDARD.decode(headers["webhook-signature"].strip_prefix("v1,").unwrap()).unwrap();
            hmac::verify(&key, format!("{id}.{time}.{body}").as_bytes(), &signature).unwrap();
            let body: Value = serde_json::from_str(body).unwrap();
            Message {
                id: id.clone(),
                event: body["type"].as_str().unwrap().into(),
                alert: body["data"].clone(),
            }
        };
        self.server.requests().iter().map(verify).collect()
    }

    #[track_caller]
    pub fn wait_for(&self, what: &str, wanted: impl Fn(&Message) -> bool) -> Message {
        crate::eventually(what, || self.messages().into_iter().find(&wanted))
    }
}
