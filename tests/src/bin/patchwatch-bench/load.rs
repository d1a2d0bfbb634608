//! A fleet that reports in real time, each host on a connection of its own, as agents do.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use patchwatch_proto::{Batch, PROTOBUF, Report};
use patchwatch_tests::fleet::SimulatedHost;
use patchwatch_tests::now;
use prost::Message;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::Instant;

pub(crate) const INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) made: u64,
    pub(crate) acknowledged: u64,
    /// From the first byte sent, or the attempt to connect, to the acknowledgement.
    pub(crate) waits: Vec<Duration>,
    pub(crate) refused: u64,
}

/// Called before each report with the host, its number and the round. False skips the round.
pub(crate) type Script = dyn Fn(&mut SimulatedHost, usize, u32) -> bool + Send + Sync;
/// Called with each report and its host's number.
pub(crate) type Observer = dyn Fn(usize, &Report) + Send + Sync;

pub(crate) struct Fleet {
    pub(crate) port: u16,
    pub(crate) token: String,
    pub(crate) script: Box<Script>,
    pub(crate) observer: Box<Observer>,
    pub(crate) tally: Mutex<Tally>,
}

impl Fleet {
    /// Runs on the calling thread until every host has made its rounds.
    pub(crate) fn run(self: &Arc<Self>, hosts: Vec<SimulatedHost>, rounds: u32) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let (start, mut tasks) = (Instant::now(), tokio::task::JoinSet::new());
            for (number, mut host) in hosts.into_iter().enumerate() {
                let first = start + INTERVAL.mul_f64(host.rng.f64());
                tasks.spawn(Arc::clone(self).report(host, number, first, rounds));
            }
            tasks.join_all().await;
        });
    }

    async fn report(
        self: Arc<Self>,
        mut host: SimulatedHost,
        number: usize,
        first: Instant,
        rounds: u32,
    ) {
        let (mut connection, mut spool) = (None, Vec::new());
        for round in 0..rounds {
            tokio::time::sleep_until(first + INTERVAL * round).await;
            if !(self.script)(&mut host, number, round) {
                connection = None;
                continue;
            }
            spool.push(host.report(now() - INTERVAL.as_millis() as i64));
            (self.observer)(number, &spool[spool.len() - 1]);
            let body = Batch { sent_at: Some(now()), ..host.batch(&spool) }.encode_to_vec();
            let started = Instant::now();
            let accepted = self.post(&mut connection, body).await;
            let mut tally = self.tally.lock().unwrap();
            tally.made += 1;
            if accepted == Some(true) {
                tally.acknowledged += std::mem::take(&mut spool).len() as u64;
                tally.waits.push(started.elapsed());
            } else {
                (tally.refused, connection) = (tally.refused + 1, None);
            }
        }
    }

    async fn post(&self, connection: &mut Option<TcpStream>, body: Vec<u8>) -> Option<bool> {
        if connection.is_none() {
            *connection = Some(TcpStream::connect(("127.0.0.1", self.port)).await.ok()?);
        }
        let stream = connection.as_mut()?;
        let head = format!(
            "POST /api/v1/reports HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {}\r\n\
             Content-Type: {PROTOBUF}\r\nContent-Length: {}\r\n\r\n",
            self.token,
            body.len()
        );
        stream.write_all(&[head.into_bytes(), body].concat()).await.ok()?;
        let mut reply = Vec::with_capacity(512);
        while !reply.ends_with(b"}") {
            stream.read_buf(&mut reply).await.ok().filter(|length| *length > 0)?;
        }
        Some(reply.starts_with(b"HTTP/1.1 200"))
    }
}
