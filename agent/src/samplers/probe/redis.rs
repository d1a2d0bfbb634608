//! Probes Redis with `PING`.

use std::io;
use std::time::Instant;

use super::Session;
use super::connection::{Connection, busy, garbled, refused};
use super::target::ProbeTarget;
use crate::root::field;
use crate::samplers::roles::{Replica, Replication, Role};

const MOST_OFFSETS: usize = 1000;
const LINE_BYTES: usize = 1024;
/// By default, an idle primary pings its replicas this often.
const PING_SECONDS: u32 = 10;

pub(super) struct RedisSession {
    connection: Connection,
    version: Option<String>,
    /// How many replicas the server last counted, and their connections.
    replicas: (usize, Vec<Replica>),
    /// On a primary: the offsets that some replica has not yet acknowledged, each with the time when it was read.
    unacknowledged: Vec<(Instant, u64)>,
}

impl RedisSession {
    pub(super) fn connect(target: &ProbeTarget) -> io::Result<Self> {
        let mut connection = Connection::open(target)?;
        connection.start_tls(target)?;
        let mut session = Self {
            connection,
            version: None,
            replicas: Default::default(),
            unacknowledged: Vec::new(),
        };
        if let Some(password) = target.password()? {
            let words = ["AUTH"].into_iter().chain(target.user.as_deref()).chain([&*password]);
            // A server that does not know AUTH quotes its arguments, so only the code is kept.
            session.command(&Vec::from_iter(words))?.map_err(|error| {
                let code = error.split(' ').next().unwrap_or_default();
                if error.contains("max number of clients") {
                    busy(b"it has too many clients")
                } else {
                    refused(format!("the login is refused ({code})").as_bytes())
                }
            })?;
        }
        let info = session.command(&["INFO", "server"])?.unwrap_or_default();
        let version = field(&info, "valkey_version").or_else(|| field(&info, "redis_version"));
        session.version = version.map(String::from);
        Ok(session)
    }

    /// How long the primary has been ahead of its slowest replica's offset. Replicas acknowledge
    /// only once per second, so one second is subtracted.
    fn slowest_replicas_lag_ms(&mut self, info: &str) -> Option<f64> {
        let own: u64 = field(info, "master_repl_offset")?.parse().ok()?;
        let replicas =
            info.lines().filter(|line| line.starts_with("slave") && line.contains("state=online"));
        let offsets = replicas.filter_map(|line| {
            line.split(',').find_map(|part| part.strip_prefix("offset=")?.parse::<u64>().ok())
        });
        let slowest = offsets.min();
        if self.unacknowledged.len() < MOST_OFFSETS {
            self.unacknowledged.push((Instant::now(), own));
        }
        self.unacknowledged.retain(|(_, offset)| slowest.is_some_and(|slowest| *offset > slowest));
        let age = self.unacknowledged.first().map_or(0.0, |(time, _)| time.elapsed().as_secs_f64());
        slowest.map(|_| 1e3 * (age - 1.0).max(0.0))
    }

    /// The reply, or the server's error.
    fn command(&mut self, words: &[&str]) -> io::Result<Result<String, String>> {
        let bulk: String =
            words.iter().map(|word| format!("${}\r\n{word}\r\n", word.len())).collect();
        self.connection.send(format!("*{}\r\n{bulk}", words.len()).as_bytes())?;
        let line = self.connection.receive_line(LINE_BYTES)?;
        match String::from_utf8_lossy(&line).trim_end().split_at_checked(1) {
            Some(("+", text)) => Ok(Ok(text.into())),
            Some(("-", error)) => Ok(Err(error.into())),
            Some(("$", length)) => {
                let length = length.parse::<u32>().map_err(|_| garbled())? as usize;
                Ok(Ok(String::from_utf8_lossy(&self.connection.receive(length + 2)?).into()))
            }
            _ => Err(garbled()),
        }
    }
}

impl Session for RedisSession {
    fn ping(&mut self) -> io::Result<()> {
        self.command(&["PING"])?.map(drop).map_err(|error| {
            let lasts = ["NOAUTH", "NOPERM", "DENIED"].iter().any(|code| error.starts_with(code));
            if lasts { refused(error.as_bytes()) } else { busy(error.as_bytes()) }
        })
    }

    fn replication(&mut self) -> io::Result<Replication> {
        let info = self.command(&["INFO", "replication"])?.unwrap_or_default();
        let role = field(&info, "role")
            .map(|role| if role == "master" { Role::Primary } else { Role::Replica });
        let count =
            field(&info, "connected_slaves").and_then(|count| count.parse().ok()).unwrap_or(0);
        // Listing them makes the server walk all its clients, so it is done only after a change.
        if count != self.replicas.0 {
            let list = self.command(&["CLIENT", "LIST", "TYPE", "replica"])?.unwrap_or_default();
            let port = |word: &str| word.strip_prefix("addr=")?.rsplit(':').next()?.parse().ok();
            let ports = list.split_whitespace().filter_map(port);
            self.replicas = (count, ports.map(Replica::ClientPort).collect());
        }
        // Redis's replication id changes at each failover and restart, so it cannot identify the cluster.
        let is_running = field(&info, "master_link_status").map(|status| status == "up");
        // A replica cannot see what it has not been sent. It sees only that the primary's pings are late.
        let silent =
            field(&info, "master_last_io_seconds_ago").and_then(|ago| ago.parse::<u32>().ok());
        let lag_ms = match role {
            Some(Role::Primary) => self.slowest_replicas_lag_ms(&info),
            _ => silent.map(|seconds| 1e3 * f64::from(seconds.saturating_sub(PING_SECONDS))),
        };
        Ok(Replication {
            role,
            replicas: self.replicas.1.clone(),
            is_running,
            lag_ms,
            ..Replication::default()
        })
    }

    fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }
}
