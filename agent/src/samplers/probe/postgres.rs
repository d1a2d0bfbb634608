//! Probes Postgres with the empty query, after a trust, password, MD5 or SCRAM login.

use std::io;
use std::time::Instant;

use bytes::BytesMut;
use postgres_protocol::authentication::{md5_hash, sasl};
use postgres_protocol::message::frontend;

use super::Session;
use super::connection::{Connection, busy, garbled, refused, unsupported};
use super::synchronous;
use super::target::ProbeTarget;
use crate::samplers::roles::{Replication, Role};

pub(super) struct PostgresSession {
    connection: Connection,
    version: Option<String>,
    /// `None` until it has been asked for.
    system_identifier: Option<Option<String>>,
    last_progress: Option<Progress>,
}

/// How far a standby had come at one time.
struct Progress {
    asked: Instant,
    /// Places in the WAL.
    received: f64,
    replayed: f64,
    /// When the primary committed the last transaction that was replayed, and how many milliseconds ago that
    /// is. `None` until the first commit after the standby's start.
    commit: Option<[f64; 2]>,
    /// The last time at which the standby had replayed all the WAL that it had received by the previous query.
    caught_up: Instant,
}

/// A login that may not see the receiver's status still sees whether there is one.
const PROGRESS: &str = "SELECT concat_ws(' ',
    (SELECT count(*) FROM pg_stat_wal_receiver WHERE coalesce(status = 'streaming', true)),
    pg_last_wal_receive_lsn() - '0/0', pg_last_wal_replay_lsn() - '0/0',
    extract(epoch FROM pg_last_xact_replay_timestamp()),
    1000 * extract(epoch FROM now() - pg_last_xact_replay_timestamp()))";

/// The setting, and then a line for each standby. Any user may read these.
const STANDBYS: &str = "SELECT current_setting('synchronous_standby_names') || chr(10) || \
    (SELECT string_agg(application_name, chr(10) ORDER BY application_name) FROM pg_stat_replication) \
    WHERE current_setting('synchronous_standby_names') <> ''";

impl Progress {
    /// Estimates replication lag from the age of the last replayed commit. That age also grows while the
    /// primary is idle, so it counts only if commits are still arriving, or if WAL has been waiting
    /// since the `earlier` query. Either may have happened just after that query, so the time since then
    /// is subtracted. If no commit has been replayed yet, the lag is how long WAL has been waiting.
    fn lag_ms(&self, earlier: &Self) -> f64 {
        let millis = |since: Instant| (self.asked - since).as_secs_f64() * 1e3;
        let Some([time, age_ms]) = self.commit else { return millis(self.caught_up) };
        let is_busy =
            earlier.commit.is_none_or(|[last, _]| last != time) || self.replayed < earlier.received;
        if is_busy { (age_ms - millis(earlier.asked)).max(0.0) } else { 0.0 }
    }
}

impl PostgresSession {
    pub(super) fn connect(target: &ProbeTarget) -> io::Result<Self> {
        let mut connection = if target.is_unix() {
            Connection::open_at(&format!("{}/.s.PGSQL.{}", target.host, target.port), target)?
        } else {
            Connection::open(target)?
        };
        if target.tls.is_some() {
            connection.send(&[0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f])?;
            if connection.receive_array()? != [b'S'] {
                return Err(unsupported("the server does not offer TLS"));
            }
        }
        connection.start_tls(target)?;
        let mut session =
            Self { connection, version: None, system_identifier: None, last_progress: None };
        let user = target.user.as_deref().unwrap_or("postgres");
        let database = target.database.as_deref().unwrap_or("postgres");
        let startup = [("user", user), ("database", database), ("application_name", "patchwatch")];
        session.send(|out| frontend::startup_message(startup, out))?;
        session.log_in(user, target)?;
        session.wait_until_ready()?;
        Ok(session)
    }

    fn log_in(&mut self, user: &str, target: &ProbeTarget) -> io::Result<()> {
        let password = || {
            let none = || unsupported("the server asks for a password, and the URL has none");
            target.password()?.map(String::into_bytes).ok_or_else(none)
        };
        let mut scram = None;
        loop {
            let (b'R', body) = self.receive()? else { return Err(garbled()) };
            let (request, data) = body.split_first_chunk().ok_or_else(garbled)?;
            match (u32::from_be_bytes(*request), &mut scram) {
                (0, _) => return Ok(()),
                (3, _) => self.send(|out| frontend::password_message(&password()?, out))?,
                (5, _) => {
                    let salt = *data.first_chunk().ok_or_else(garbled)?;
                    let hash = md5_hash(user.as_bytes(), &password()?, salt);
                    self.send(|out| frontend::password_message(hash.as_bytes(), out))?;
                }
                (10, None) => {
                    let binding = sasl::ChannelBinding::unsupported();
                    let first =
                        scram.insert(sasl::ScramSha256::new(&password()?, binding)).message();
                    self.send(|out| {
                        frontend::sasl_initial_response(sasl::SCRAM_SHA_256, first, out)
                    })?;
                }
                (11, Some(scram)) => {
                    scram.update(data)?;
                    self.send(|out| frontend::sasl_response(scram.message(), out))?;
                }
                (12, Some(scram)) => scram.finish(data)?,
                _ => {
                    return Err(unsupported(
                        "the server asks for a kind of login that probes lack",
                    ));
                }
            }
        }
    }

    /// The first value of a query's first row. `None` if the server refuses the query.
    fn value(&mut self, query: &str) -> io::Result<Option<String>> {
        self.send(|out| frontend::query(query, out))?;
        let mut value = None;
        loop {
            match self.receive() {
                Ok((b'Z', _)) => return Ok(value),
                // After the number of columns and the first one's length.
                Ok((b'D', row)) => {
                    value = row.get(6..).map(|text| String::from_utf8_lossy(text).into())
                }
                Err(error) if error.kind() != io::ErrorKind::PermissionDenied => return Err(error),
                _ => {}
            }
        }
    }

    fn wait_until_ready(&mut self) -> io::Result<()> {
        loop {
            match self.receive()? {
                (b'Z', _) => return Ok(()),
                (b'S', setting) => {
                    if let Some(version) = setting.strip_prefix(b"server_version\0") {
                        let version = String::from_utf8_lossy(version);
                        self.version = Some(version.trim_end_matches('\0').into());
                    }
                }
                _ => {}
            }
        }
    }

    fn send(&mut self, write: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> io::Result<()> {
        let mut message = BytesMut::new();
        write(&mut message)?;
        self.connection.send(&message)
    }

    /// The next message's type and body. An error message becomes an error.
    fn receive(&mut self) -> io::Result<(u8, Vec<u8>)> {
        let [kind, length @ ..] = self.connection.receive_array::<5>()?;
        let length = u32::from_be_bytes(length).checked_sub(4).ok_or_else(garbled)?;
        let body = self.connection.receive(length as usize)?;
        if kind == b'E' {
            let field =
                |name: &[u8]| body.split(|&byte| byte == 0).find_map(|f| f.strip_prefix(name));
            // SQLSTATE classes: a broken connection, too few resources, starting or stopping.
            let passes = matches!(field(b"C"), Some([b'0', b'8', ..] | [b'5', b'3' | b'7', ..]));
            return Err(field(b"M").map_or_else(garbled, if passes { busy } else { refused }));
        }
        Ok((kind, body))
    }
}

impl Session for PostgresSession {
    fn ping(&mut self) -> io::Result<()> {
        self.connection.send(b"Q\0\0\0\x05\0")?;
        self.wait_until_ready()
    }

    fn replication(&mut self) -> io::Result<Replication> {
        if self.system_identifier.is_none() {
            self.system_identifier =
                Some(self.value("SELECT system_identifier FROM pg_control_system()")?);
        }
        let role = self
            .value("SELECT pg_is_in_recovery()")?
            .map(|value| if value == "t" { Role::Replica } else { Role::Primary });
        let cluster = self.system_identifier.clone().flatten();
        let mut found = Replication { role, cluster, ..Replication::default() };
        if role == Some(Role::Replica) {
            let row = self.value(PROGRESS)?.unwrap_or_default();
            let numbers = Vec::from_iter(row.split(' ').filter_map(|one| one.parse::<f64>().ok()));
            found.is_running = numbers.first().map(|receivers| *receivers > 0.0);
            if let [_, received, replayed, ref commit @ ..] = numbers[..] {
                let (asked, commit) = (Instant::now(), commit.try_into().ok());
                let behind = self.last_progress.as_ref().filter(|last| replayed < last.received);
                let caught_up = behind.map_or(asked, |last| last.caught_up);
                let now = Progress { asked, received, replayed, commit, caught_up };
                // With nothing coming in, there is no telling how far the primary has gone.
                let earlier =
                    self.last_progress.as_ref().filter(|_| found.is_running == Some(true));
                found.lag_ms = earlier.map(|earlier| now.lag_ms(earlier));
                self.last_progress = Some(now);
            }
        } else if let Some(row) = self.value(STANDBYS)? {
            let (setting, connected) = row.split_once('\n').unwrap_or_default();
            found.needed_standbys = synchronous::needed(setting, connected.lines());
        }
        Ok(found)
    }

    fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }
}

impl Drop for PostgresSession {
    fn drop(&mut self) {
        // Sends Terminate, so that the server logs no broken connection. It may already be gone.
        let _ = self.connection.send(b"X\0\0\0\x04");
    }
}
