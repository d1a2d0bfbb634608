//! A webhook receiver on loopback that checks signatures as the Standard Webhooks specification says.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::hmac;
use serde_json::{Value, json};

use crate::http::Client;

pub struct Receiver {
    pub id: i64,
    secret: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    requests: Vec<(BTreeMap<String, String>, String)>,
    replies: VecDeque<String>,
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
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        let replies = replies.iter().map(|&reply| reply.into()).collect();
        let state = Arc::new(Mutex::new(State { replies, ..State::default() }));
        let shared = Arc::clone(&state);
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| _ = serve(stream, &shared))
        });
        let made = collector.post("webhooks", json!({"url": url}));
        Self {
            id: made["id"].as_i64().unwrap(),
            secret: made["secret"].as_str().unwrap().into(),
            state,
        }
    }

    pub fn messages(&self) -> Vec<Message> {
        let key = STANDARD.decode(self.secret.strip_prefix("whsec_").unwrap()).unwrap();
        let key = hmac::Key::new(hmac::HMAC_SHA256, &key);
        let verify = |(headers, body): &(BTreeMap<String, String>, String)| {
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
        self.state.lock().unwrap().requests.iter().map(verify).collect()
    }

    #[track_caller]
    pub fn wait_for(&self, what: &str, wanted: impl Fn(&Message) -> bool) -> Message {
        crate::eventually(what, || self.messages().into_iter().find(&wanted))
    }
}

fn serve(mut stream: TcpStream, state: &Mutex<State>) -> Option<()> {
    let mut reader = BufReader::new(stream.try_clone().ok()?);
    let head = reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let header = |line: String| {
        line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
    };
    let headers: BTreeMap<_, _> = head.filter_map(header).collect();
    let mut body = vec![0; headers.get("content-length")?.parse().ok()?];
    reader.read_exact(&mut body).ok()?;
    let mut state = state.lock().unwrap();
    state.requests.push((headers, String::from_utf8(body).ok()?));
    let reply = state.replies.pop_front().unwrap_or("204 No Content".into());
    write!(stream, "HTTP/1.1 {reply}\r\nContent-Length: 0\r\nConnection: close\r\n\r\n").ok()
}
