//! The other members of a MongoDB replica set, from the connections that a server has opened.
//!
//! Every member sends heartbeats to every other, so whoever it calls also calls it.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use crate::samplers::roles::Replica;

/// Reading the table makes the kernel walk every connection, so it is seldom done.
const REST: Duration = Duration::from_secs(30);
/// Rows beyond this many are not read.
const MOST_ROWS: usize = 100_000;

#[derive(Default)]
pub(super) struct Members {
    found: Vec<Replica>,
    read_at: Option<Instant>,
}

impl Members {
    /// The members that process `pid` has connected to. `ports` are the ports that it listens on.
    pub(super) fn of(&mut self, pid: u32, ports: &[u16]) -> Vec<Replica> {
        if !ports.is_empty() && self.read_at.is_none_or(|then| then.elapsed() >= REST) {
            let own = super::ports::sockets(pid).unwrap_or_default();
            let tables = ["tcp", "tcp6"].map(|name| File::open(format!("/proc/{pid}/net/{name}")));
            let rows = tables
                .into_iter()
                .flatten()
                .flat_map(|file| BufReader::new(file).lines().map_while(Result::ok));
            self.found = rows
                .take(MOST_ROWS)
                .filter_map(|row| member(&row, ports, |inode| own.contains(&inode)))
                .collect();
            self.found.sort_unstable();
            self.found.dedup();
            self.read_at = Some(Instant::now());
        }
        self.found.clone()
    }
}

fn member(row: &str, ports: &[u16], is_own: impl Fn(u64) -> bool) -> Option<Replica> {
    let fields: Vec<_> = row.split_ascii_whitespace().take(10).collect();
    let [_, local, remote, "01", _, _, _, _, _, inode] = fields[..] else { return None };
    let (local, remote) =
        (address(local).filter(|local| !ports.contains(&local.port()))?, address(remote)?);
    let is_own = is_own(inode.parse().ok()?);
    if remote.ip().is_loopback() || remote.ip() == local.ip() {
        // Local clients have the same IP address as this member, so the connection is identified by its port.
        is_own.then_some(Replica::ClientPort(local.port()))
    } else {
        // Without root, we cannot see who owns a socket. A connection to the same port on another
        // host is then the only sign of a member.
        (is_own || ports.contains(&remote.port())).then_some(Replica::Machine(remote.ip()))
    }
}

/// The kernel prints an address as 32-bit words in the machine's byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (ip, port) = text.split_once(':')?;
    let word = |at| Some(u32::from_str_radix(ip.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..ip.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let ip = <[u8; 4]>::try_from(&*bytes)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(&*bytes).map(IpAddr::from));
    Some(SocketAddr::new(ip.ok()?.to_canonical(), u16::from_str_radix(port, 16).ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_connections_that_the_server_opened_name_a_member() {
        let found = |local: &str, remote: &str, is_own| {
            member(&format!("3: {local} {remote} 01 0:0 00:0 0 999 0 4242 1"), &[27017], |_| is_own)
        };
        let other = Some(Replica::Machine([10, 0, 0, 2].into()));
        assert_eq!(found("0100000A:9C40", "0200000A:6989", false), other);
        assert_eq!(
            found(
                "0000000000000000FFFF00000100000A:9C40",
                "0000000000000000FFFF00000200000A:698A",
                true
            ),
            other
        );
        assert_eq!(found("0100000A:6989", "0300000A:9C40", true), None, "a client");
        assert_eq!(
            found("0100007F:9C40", "0100007F:6989", false),
            None,
            "a client on this machine"
        );
        assert_eq!(found("0100007F:9C40", "0100007F:698A", true), Some(Replica::ClientPort(40000)));
    }
}
