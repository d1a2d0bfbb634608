//! The HTTP that the receivers share.

use std::collections::{BTreeMap, VecDeque};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

pub(super) struct Server {
    pub(super) origin: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

#[derive(Clone)]
pub(super) struct Request {
    pub(super) time: Instant,
    /// Such as "POST /hook HTTP/1.1".
    pub(super) line: String,
    pub(super) headers: BTreeMap<String, String>,
    pub(super) body: String,
    /// The status that it was answered with.
    pub(super) status: String,
}

/// A status with any further headers, and a body.
pub(super) type Reply = (&'static str, &'static str);

impl Server {
    /// It gives the `scripted` replies first. A blank line in one starts its body.
    pub(super) fn start(
        scripted: &[&str],
        mut answer: impl FnMut(&Request) -> Reply + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        let mut scripted: VecDeque<String> = scripted.iter().map(|&reply| reply.into()).collect();
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let log = Arc::clone(&requests);
        std::thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let Some(request) = read(&stream) else { continue };
                let script = scripted.pop_front();
                let (status, body) = match &script {
                    Some(reply) => reply.split_once("\r\n\r\n").unwrap_or((reply, "")),
                    None => answer(&request),
                };
                log.lock().unwrap().push(Request { status: status.into(), ..request });
                let length = body.len();
                let head = format!("{status}\r\nContent-Length: {length}\r\nConnection: close");
                let _ = stream.write_all(format!("HTTP/1.1 {head}\r\n\r\n{body}").as_bytes());
            }
        });
        Self { origin, requests }
    }

    pub(super) fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

fn read(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let mut head =
        reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let line = head.next()?;
    let header = |line: String| {
        line.split_once(": ").map(|(name, value)| (name.to_lowercase(), value.to_owned()))
    };
    let headers: BTreeMap<_, _> = head.filter_map(header).collect();
    let mut body = vec![0; headers.get("content-length")?.parse().ok()?];
    reader.read_exact(&mut body).ok()?;
    let body = String::from_utf8(body).ok()?;
    Some(Request { time: Instant::now(), line, headers, body, status: String::new() })
}
