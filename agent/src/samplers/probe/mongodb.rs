//! Probes MongoDB with `hello`, which needs no login.

use std::io;

use super::Session;
use super::connection::{Connection, busy, garbled};
use super::target::ProbeTarget;
use crate::samplers::roles::{Replication, Role};

const OP_MSG: u32 = 2013;
/// The message header, the flags and the kind of the first section.
const HEAD_BYTES: usize = 21;
/// An idle primary writes an empty entry to its log at least this often.
const IDLE_WRITES_MS: f64 = 20_000.0;

pub(super) struct MongodbSession {
    connection: Connection,
    greeting: &'static str,
    version: Option<String>,
}

impl MongodbSession {
    pub(super) fn connect(target: &ProbeTarget) -> io::Result<Self> {
        let mut connection = Connection::open(target)?;
        connection.start_tls(target)?;
        let mut session = Self { connection, greeting: "hello", version: None };
        if !is_ok(&session.command("hello")?) {
            session.greeting = "isMaster";
        }
        let build = session.command("buildInfo")?;
        session.version =
            text(&build, "version").map(|version| String::from_utf8_lossy(version).into());
        Ok(session)
    }

    /// Runs `{name: 1, $db: "admin"}`, and returns the reply's document.
    fn command(&mut self, name: &str) -> io::Result<Vec<u8>> {
        let elements =
            [b"\x10", name.as_bytes(), b"\0\x01\0\0\0\x02$db\0\x06\0\0\0admin\0\0"].concat();
        let document = elements.len() as u32 + 4;
        let head = [HEAD_BYTES as u32 + document, 1, 0, OP_MSG, 0].map(u32::to_le_bytes);
        self.connection
            .send(&[head.as_flattened(), &[0], &document.to_le_bytes(), &elements].concat())?;

        let head = self.connection.receive_array::<HEAD_BYTES>()?;
        let length = number(&head).and_then(|length| length.checked_sub(HEAD_BYTES));
        let length = length.filter(|_| number(&head[12..]) == Some(OP_MSG as usize));
        self.connection.receive(length.ok_or_else(garbled)?)
    }
}

impl Session for MongodbSession {
    fn ping(&mut self) -> io::Result<()> {
        let reply = self.command(self.greeting)?;
        if is_ok(&reply) { Ok(()) } else { Err(text(&reply, "errmsg").map_or_else(garbled, busy)) }
    }

    fn replication(&mut self) -> io::Result<Replication> {
        let reply = self.command(self.greeting)?;
        let flags = [
            ("isWritablePrimary", Role::Primary),
            ("ismaster", Role::Primary),
            ("secondary", Role::Replica),
            ("arbiterOnly", Role::Arbiter),
        ];
        let role = flags
            .into_iter()
            .find(|(flag, _)| element(&reply, flag) == Some(&[1]))
            .map(|(_, role)| role);
        let cluster = text(&reply, "setName").map(|name| String::from_utf8_lossy(name).into());
        let is_follower = cluster.is_some() && matches!(role, Some(Role::Replica) | None);
        let is_running = is_follower.then(|| role.is_some() && text(&reply, "primary").is_some());
        let last_write = element(&reply, "lastWrite").and_then(|last| date(last, "lastWriteDate"));
        let age = date(&reply, "localTime").zip(last_write).map(|(now, last)| now - last);
        // A router says that it takes writes, but has no role in any replica set.
        Ok(Replication {
            role: role.filter(|_| text(&reply, "msg") != Some(b"isdbgrid")),
            cluster,
            is_running,
            lag_ms: age.filter(|_| is_follower).map(|age| (age - IDLE_WRITES_MS).max(0.0)),
            ..Replication::default()
        })
    }

    fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }
}

/// `ok` may be a double, an integer or a boolean.
fn is_ok(document: &[u8]) -> bool {
    element(document, "ok").is_some_and(|value| value.iter().any(|&byte| byte != 0))
}

fn text<'a>(document: &'a [u8], key: &str) -> Option<&'a [u8]> {
    element(document, key)?.get(4..)?.strip_suffix(&[0])
}

/// In Unix milliseconds.
fn date(document: &[u8], key: &str) -> Option<f64> {
    Some(i64::from_le_bytes(element(document, key)?.try_into().ok()?) as f64)
}

/// The bytes of a top-level value in a BSON document.
fn element<'a>(document: &'a [u8], key: &str) -> Option<&'a [u8]> {
    let mut rest = document.get(4..)?;
    loop {
        let (&kind, named) = rest.split_first()?;
        let (name, value) = named.split_at(named.iter().position(|&byte| byte == 0)?);
        let value = &value[1..];
        let length = match kind {
            0x06 | 0x0A | 0x7F | 0xFF => 0,
            0x08 => 1,
            0x10 => 4,
            0x01 | 0x09 | 0x11 | 0x12 => 8,
            0x07 => 12,
            0x13 => 16,
            0x03 | 0x04 => number(value)?,
            0x02 => number(value)?.checked_add(4)?,
            0x05 => number(value)?.checked_add(5)?,
            _ => return None,
        };
        if name == key.as_bytes() {
            return value.get(..length);
        }
        rest = value.get(length..)?;
    }
}

fn number(bytes: &[u8]) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.first_chunk()?) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    const REFUSAL: &[u8] =
        b"\x2b\0\0\0\x03a\0\x05\0\0\0\0\x01ok\0\0\0\0\0\0\0\0\0\x02errmsg\0\x03\0\0\0no\0\0";

    #[test]
    fn a_refusal_is_read_past_a_nested_document() {
        assert_eq!((is_ok(REFUSAL), text(REFUSAL, "errmsg")), (false, Some(&b"no"[..])));
    }

    proptest::proptest! {
        #![proptest_config(crate::text::seeded())]

        #[test]
        fn a_damaged_document_has_no_field_that_it_never_had(at in 0..REFUSAL.len(), byte: u8) {
            let mut document = REFUSAL.to_vec();
            document[at] = byte;
            proptest::prop_assert_eq!(text(&document, "version"), None);
        }
    }
}
