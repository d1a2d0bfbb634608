//! Probes MySQL and MariaDB with `COM_PING`, after a full login: a client that hangs up on the
//! greeting counts toward `max_connect_errors`.

use std::io;

use ring::digest::{self, SHA1_FOR_LEGACY_USE_ONLY, SHA256};
use rsa::pkcs8::DecodePublicKey;

use super::Session;
use super::connection::{Connection, busy, garbled, is_timeout, refused, unsupported};
use super::target::ProbeTarget;
use crate::samplers::roles::{Replica, Replication, Role};

/// LONG_PASSWORD, PROTOCOL_41, SECURE_CONNECTION and PLUGIN_AUTH.
const CAPABILITIES: u32 = 0x1 | 0x200 | 0x8000 | 0x8_0000;
const SSL: u32 = 0x800;
const MOST_ROWS: usize = 256;
const NATIVE: &[u8] = b"mysql_native_password";
const CACHING_SHA2: &[u8] = b"caching_sha2_password";
/// Temporary errors: too many connections, a Galera node that is not ready, a shutdown, too many
/// connections of this user, and offline mode.
const TEMPORARY_ERRORS: [u16; 5] = [1040, 1047, 1053, 1203, 3032];

pub(super) struct MysqlSession {
    connection: Connection,
    /// The number of the next packet in this exchange.
    sequence: u8,
    version: String,
    /// The ways of asking for a replica's status that the server has not refused, best last.
    status_queries: Vec<&'static str>,
}

/// Each column's name and value.
type Row = Vec<(String, String)>;

struct Greeting<'a> {
    version: &'a [u8],
    offers_tls: bool,
    salt: Vec<u8>,
    plugin: &'a [u8],
}

impl MysqlSession {
    pub(super) fn connect(
        target: &ProbeTarget,
        waiting: &mut Option<Connection>,
    ) -> io::Result<Self> {
        // Read first, so that an unreadable file leaves no handshake unfinished.
        let password = target.password()?.unwrap_or_default();
        let connection = greeted(target, waiting)?;
        let status_queries = vec!["SHOW SLAVE STATUS", "SHOW REPLICA STATUS"];
        let mut session = Self { connection, sequence: 0, version: String::new(), status_queries };
        let packet = session.receive()?;
        let greeting = Greeting::parse(&packet).ok_or_else(garbled)?;
        // MariaDB 10 prefixes its version with "5.5.5-", for the sake of old replicas.
        session.version = String::from_utf8_lossy(greeting.version).replacen("5.5.5-", "", 1);

        let capabilities = CAPABILITIES | if target.tls.is_some() { SSL } else { 0 };
        let (most_bytes, utf8mb4) = (1_u32 << 16, 45);
        let head =
            [&capabilities.to_le_bytes()[..], &most_bytes.to_le_bytes(), &[utf8mb4], &[0; 23]]
                .concat();
        if target.tls.is_some() {
            if !greeting.offers_tls {
                return Err(unsupported("the server does not offer TLS"));
            }
            session.send(&head)?;
            session.connection.start_tls(target)?;
        }
        let plugin = if greeting.plugin == CACHING_SHA2 { CACHING_SHA2 } else { NATIVE };
        let proof = scramble(plugin, &password, &greeting.salt)?;
        let user = target.user.as_deref().unwrap_or("patchwatch").as_bytes();
        session.send(&[&head, user, &[0, proof.len() as u8], &proof, plugin, &[0]].concat())?;
        session.finish_login(&password, greeting.salt, target.is_unix() || target.tls.is_some())?;
        Ok(session)
    }

    fn finish_login(&mut self, password: &str, mut salt: Vec<u8>, private: bool) -> io::Result<()> {
        loop {
            match &self.receive()?[..] {
                [0, ..] => return Ok(()),
                [0xFE, switch @ ..] => {
                    let (plugin, new_salt) = until_nul(switch).ok_or_else(garbled)?;
                    salt = new_salt.get(..20).unwrap_or(new_salt).to_vec();
                    self.send(&scramble(plugin, password, &salt)?)?;
                }
                // caching_sha2_password either accepted the hash from its cache, or asks for the
                // password itself.
                [1, 3] => {}
                [1, 4] if private => self.send(&[password.as_bytes(), &[0]].concat())?,
                // Without TLS, the password is encrypted with the server's public key, so ask for that key.
                [1, 4] => self.send(&[2])?,
                [1, key @ ..] => {
                    self.send(&encrypted(password, &salt, key).ok_or_else(garbled)?)?
                }
                _ => return Err(garbled()),
            }
        }
    }

    fn rows(&mut self, query: &str) -> io::Result<Vec<Row>> {
        self.sequence = 0;
        self.send(&[&[0x03], query.as_bytes()].concat())?;
        // The columns' descriptions end with an EOF packet, and so do the rows.
        let (mut names, mut rows, mut ends) = (Vec::new(), Vec::new(), 0);
        while ends < 2 {
            match &self.receive()?[..] {
                [0xFE, rest @ ..] if rest.len() < 8 => ends += 1,
                // A column's name follows those of its catalog, schema and two tables.
                column if ends == 0 && names.len() < MOST_ROWS => {
                    names.extend(texts(column).nth(4))
                }
                row if ends == 1 && rows.len() < MOST_ROWS => {
                    rows.push(names.iter().cloned().zip(texts(row)).collect())
                }
                _ => {}
            }
        }
        Ok(rows)
    }

    /// The last column of each row.
    fn values(&mut self, query: &str) -> io::Result<Vec<String>> {
        Ok(self.rows(query)?.into_iter().filter_map(|mut row| Some(row.pop()?.1)).collect())
    }

    /// One row for each source that this replica follows. Empty if the login lacks the privilege to see them.
    fn replica_status(&mut self) -> io::Result<Vec<Row>> {
        while let Some(&query) = self.status_queries.last() {
            match self.rows(query) {
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    self.status_queries.pop()
                }
                rows => return rows,
            };
        }
        Ok(Vec::new())
    }

    fn send(&mut self, payload: &[u8]) -> io::Result<()> {
        let [a, b, c, _] = (payload.len() as u32).to_le_bytes();
        let packet = [&[a, b, c, self.sequence], payload].concat();
        self.sequence = self.sequence.wrapping_add(1);
        self.connection.send(&packet)
    }

    /// The next packet's payload. An error packet becomes an error.
    fn receive(&mut self) -> io::Result<Vec<u8>> {
        let [a, b, c, sequence] = self.connection.receive_array()?;
        self.sequence = sequence.wrapping_add(1);
        let payload = self.connection.receive(u32::from_le_bytes([a, b, c, 0]) as usize)?;
        match &payload[..] {
            [0xFF, low, high, b'#', _, _, _, _, _, words @ ..] | [0xFF, low, high, words @ ..] => {
                let passes = TEMPORARY_ERRORS.contains(&u16::from_le_bytes([*low, *high]));
                Err(if passes { busy(words) } else { refused(words) })
            }
            _ => Ok(payload),
        }
    }
}

impl Session for MysqlSession {
    fn ping(&mut self) -> io::Result<()> {
        self.sequence = 0;
        self.send(&[0x0E])?;
        if self.receive()?.first() == Some(&0) { Ok(()) } else { Err(garbled()) }
    }

    fn replication(&mut self) -> io::Result<Replication> {
        // MySQL 8 has no Slave_running, but its replicas are read-only as a rule. MariaDB 12 has
        // several kinds of read-only, such as NO_LOCK.
        let mut signs = self.values("SHOW GLOBAL VARIABLES LIKE 'read_only'")?;
        signs.extend(self.values("SHOW GLOBAL STATUS LIKE 'Slave_running'")?);
        let status = self.replica_status()?;
        let of_sources = |is_wanted: fn(&str) -> bool| {
            status.iter().flatten().filter(move |(name, _)| is_wanted(name)).map(|(_, value)| value)
        };
        let threads =
            || of_sources(|name| name.ends_with("_IO_Running") || name.ends_with("_SQL_Running"));
        // A replica that was promoted may keep its stopped threads, but takes writes.
        let is_replica =
            signs.iter().any(|sign| sign != "OFF") || threads().any(|runs| runs != "No");
        let role = if is_replica { Role::Replica } else { Role::Primary };
        let is_running =
            (is_replica && !status.is_empty()).then(|| threads().all(|runs| runs == "Yes"));
        let behind = of_sources(|name| name.starts_with("Seconds_Behind_"));
        let lag_ms = behind
            .filter_map(|seconds| seconds.parse::<u32>().ok())
            .max()
            .map(|seconds| 1e3 * f64::from(seconds));
        // Only semi-synchronous replicas reply to the primary. Listing threads is expensive on a busy server,
        // so it is done only if there are such replicas. Without the PROCESS privilege the list is empty.
        let semi_sync = self.values("SHOW GLOBAL STATUS LIKE 'Rpl_semi_sync_%_clients'")?;
        let mut replicas = Vec::new();
        if semi_sync.iter().any(|row| row != "0") {
            let hosts = self.values(
                "SELECT host FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'",
            )?;
            replicas.extend(
                hosts
                    .iter()
                    .filter_map(|host| host.rsplit_once(':')?.1.parse().ok())
                    .map(Replica::ClientPort),
            );
        }
        Ok(Replication { role: Some(role), replicas, is_running, lag_ms, ..Replication::default() })
    }

    fn version(&self) -> Option<&str> {
        Some(&self.version)
    }
}

impl Drop for MysqlSession {
    fn drop(&mut self) {
        // COM_QUIT keeps an "Aborted connection" out of the server's log.
        self.sequence = 0;
        let _ = self.send(&[0x01]);
    }
}

/// Returns a connection on which the server's greeting has begun to arrive. If the server hangs, the connection
/// is kept in `waiting` for the next try, because closing it would count toward `max_connect_errors`.
fn greeted(target: &ProbeTarget, waiting: &mut Option<Connection>) -> io::Result<Connection> {
    let mut connection = waiting.take().map_or_else(|| Connection::open(target), Ok)?;
    match connection.await_first_byte() {
        Err(error) if is_timeout(&error) => {
            *waiting = Some(connection);
            Err(error)
        }
        spoken => spoken.map(|()| connection),
    }
}

impl<'a> Greeting<'a> {
    fn parse(packet: &'a [u8]) -> Option<Self> {
        let (version, rest) = until_nul(packet.strip_prefix(&[10])?)?;
        let capabilities = u16::from_le_bytes(*rest.get(13..)?.first_chunk()?);
        let salt = [rest.get(4..12)?, rest.get(31..43)?].concat();
        let plugin = rest.get(44..).and_then(until_nul).unwrap_or_default().0;
        Some(Self { version, offers_tls: u32::from(capabilities) & SSL != 0, salt, plugin })
    }
}

/// The texts in a packet, each of which follows its length. NULL is an empty one.
fn texts(mut packet: &[u8]) -> impl Iterator<Item = String> {
    std::iter::from_fn(move || {
        let (length, rest) = match *packet {
            [0xFB, ref rest @ ..] => (0, rest),
            [0xFC, a, b, ref rest @ ..] => (u32::from_le_bytes([a, b, 0, 0]), rest),
            [0xFD, a, b, c, ref rest @ ..] => (u32::from_le_bytes([a, b, c, 0]), rest),
            [length @ ..0xFB, ref rest @ ..] => (length.into(), rest),
            _ => return None,
        };
        let (text, rest) = rest.split_at_checked(length as usize)?;
        packet = rest;
        Some(String::from_utf8_lossy(text).into())
    })
}

/// The proof of knowing `password` that an authentication plugin expects.
fn scramble(plugin: &[u8], password: &str, salt: &[u8]) -> io::Result<Vec<u8>> {
    let algorithm = match plugin {
        NATIVE => &SHA1_FOR_LEGACY_USE_ONLY,
        CACHING_SHA2 => &SHA256,
        _ => {
            let plugin = String::from_utf8_lossy(plugin);
            return Err(unsupported(format!(
                "the account logs in with {plugin}, which probes lack"
            )));
        }
    };
    if password.is_empty() {
        return Ok(Vec::new());
    }
    let hash = |bytes: &[u8]| digest::digest(algorithm, bytes).as_ref().to_vec();
    let once = hash(password.as_bytes());
    let twice = hash(&once);
    let mask = hash(&if plugin == NATIVE { [salt, &twice] } else { [&twice, salt] }.concat());
    Ok(once.iter().zip(mask).map(|(byte, mask)| byte ^ mask).collect())
}

/// The password as `caching_sha2_password` takes it without TLS. `key` is PEM.
fn encrypted(password: &str, salt: &[u8], key: &[u8]) -> Option<Vec<u8>> {
    let key = rsa::RsaPublicKey::from_public_key_pem(str::from_utf8(key).ok()?).ok()?;
    let salted = password.bytes().chain([0]).zip(salt.iter().cycle()).map(|(a, b)| a ^ b);
    let padding = rsa::Oaep::new::<sha1::Sha1>();
    key.encrypt(&mut rsa::rand_core::OsRng, padding, &Vec::from_iter(salted)).ok()
}

fn until_nul(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let end = bytes.iter().position(|&byte| byte == 0)?;
    Some((&bytes[..end], &bytes[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A server holds only the double hash, and recovers the single one from the proof.
    #[test]
    fn a_caching_sha2_proof_passes_the_servers_check() {
        let hash = |bytes: &[u8]| digest::digest(&SHA256, bytes).as_ref().to_vec();
        let (stored, salt) = (hash(&hash(b"secret")), [7; 20]);
        let proof = scramble(CACHING_SHA2, "secret", &salt).unwrap();
        let mask = hash(&[&stored[..], &salt].concat());
        assert_eq!(hash(&Vec::from_iter(proof.iter().zip(mask).map(|(a, b)| a ^ b))), stored);
    }

    proptest::proptest! {
        #![proptest_config(crate::text::seeded())]

        #[test]
        fn a_greeting_of_any_length_gives_a_whole_salt_or_nothing(rest: Vec<u8>) {
            let packet = [b"\x0a8.4\0", &rest[..]].concat();
            let salt = Greeting::parse(&packet).map(|greeting| greeting.salt.len());
            proptest::prop_assert_eq!(salt, (rest.len() >= 43).then_some(20));
        }
    }
}
