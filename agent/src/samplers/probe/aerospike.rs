//! Probes Aerospike with the info command `node`.

use std::io;

use super::Session;
use super::connection::{Connection, garbled, refused};
use super::target::ProbeTarget;

/// Protocol version 2, message type 1.
const INFO: [u8; 2] = [2, 1];

pub(super) struct AerospikeSession {
    connection: Connection,
    version: Option<String>,
}

impl AerospikeSession {
    pub(super) fn connect(target: &ProbeTarget) -> io::Result<Self> {
        let mut connection = Connection::open(target)?;
        connection.start_tls(target)?;
        let mut session = Self { connection, version: None };
        session.version = session.info("build")?.ok();
        Ok(session)
    }

    /// The value of `name`, or whatever the server said in its place.
    fn info(&mut self, name: &str) -> io::Result<Result<String, String>> {
        let length = (name.len() as u64 + 1).to_be_bytes();
        self.connection.send(&[&INFO, &length[2..], name.as_bytes(), b"\n"].concat())?;
        let mut head = self.connection.receive_array::<8>()?;
        if head[..2] != INFO {
            return Err(garbled());
        }
        head[..2].fill(0);
        let reply = self.connection.receive(u64::from_be_bytes(head) as usize)?;
        let reply = String::from_utf8_lossy(&reply);
        Ok(match reply.trim_end().split_once('\t') {
            Some((key, value)) if key == name && !value.starts_with("ERROR") => Ok(value.into()),
            _ => Err(reply.into()),
        })
    }
}

impl Session for AerospikeSession {
    fn ping(&mut self) -> io::Result<()> {
        self.info("node")?.map(drop).map_err(|words| refused(words.as_bytes()))
    }

    fn version(&self) -> Option<&str> {
        self.version.as_deref()
    }
}
