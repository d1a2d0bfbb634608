//! Finds the TCP ports that a process listens on, from `/proc` and without connecting.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use super::listeners::ListeningSocket;

/// Servers open their listening sockets first, so later descriptors are not searched.
const DESCRIPTORS: usize = 512;

/// The inodes of a process's TCP sockets. Another user's are hidden from an agent that is not root.
pub(super) fn sockets(pid: u32) -> Option<BTreeSet<u64>> {
    let mut inodes = BTreeSet::new();
    for entry in fs::read_dir(format!("/proc/{pid}/fd")).ok()?.take(DESCRIPTORS).flatten() {
        match fs::read_link(entry.path()) {
            Ok(link) => inodes.extend(
                socket_inode(&link.to_string_lossy()).filter(|_| may_be_tcp(&entry.path())),
            ),
            Err(error) if error.kind() == std::io::ErrorKind::PermissionDenied => return None,
            Err(_) => {}
        }
    }
    Some(inodes)
}

/// What is known of the process whose ports are sought.
pub(super) struct ProcessInfo<'a> {
    pub(super) sockets: Option<BTreeSet<u64>>,
    pub(super) uid: Option<u32>,
    pub(super) command_line: &'a str,
    pub(super) default_port: Option<u16>,
}

/// The process's ports, the one that most likely serves clients first.
pub(super) fn choose(listeners: &[ListeningSocket], process: &ProcessInfo) -> Vec<u16> {
    let its_own = |listener: &&ListeningSocket| match &process.sockets {
        Some(sockets) => sockets.contains(&listener.inode),
        None => Some(listener.uid) == process.uid,
    };
    let ports: BTreeSet<_> = listeners.iter().filter(its_own).map(|l| l.port).collect();
    // Catches `-p 5433`, `--port=3307`, `tcp://[::]:8530` and Redis's title `*:6380`.
    let words = process.command_line.split(['\0', ' ', '=', ':']);
    let named = words.filter_map(|word| word.trim_start_matches("-p").parse().ok());
    let likely = named.chain(process.default_port).find(|port| ports.contains(port));
    // If its user listens on only one port, that must be the database's. Root runs too many other
    // services for this to hold.
    let certain = process.sockets.is_some() || (ports.len() == 1 && process.uid != Some(0));
    let others = ports.into_iter().filter(|&port| certain && Some(port) != likely);
    likely.into_iter().chain(others).collect()
}

/// Whether a socket may be TCP. A server with only Unix sockets can skip the costly search for
/// listeners.
fn may_be_tcp(descriptor: &Path) -> bool {
    let mut protocol = [0; 32];
    let named = rustix::fs::getxattr(descriptor, "system.sockprotoname", &mut protocol);
    named.is_err() || protocol.starts_with(b"TCP") || protocol.starts_with(b"MPTCP")
}

fn socket_inode(link: &str) -> Option<u64> {
    link.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn without_its_descriptors_a_port_is_chosen_only_on_evidence() {
        let listeners = [(22, 0), (6379, 105), (6380, 105), (5433, 106)]
            .map(|(port, uid)| ListeningSocket { port, uid, inode: port.into() });
        let ports = |sockets: Option<[u64; 2]>, uid, command_line, default| {
            let (sockets, uid) = (sockets.map(BTreeSet::from), Some(uid));
            choose(
                &listeners,
                &ProcessInfo { sockets, uid, command_line, default_port: Some(default) },
            )
        };
        assert_eq!(ports(None, 105, "redis-server 127.0.0.1:6380", 6379), [6380]);
        assert_eq!(ports(None, 105, "redis-server", 6379), [6379]);
        assert_eq!(ports(None, 106, "postgres\0-D\0/data", 5432), [5433]);
        assert!(ports(None, 0, "mongod", 27017).is_empty());
        assert_eq!(ports(Some([22, 6380]), 0, "asd", 6380), [6380, 22]);
    }
}
