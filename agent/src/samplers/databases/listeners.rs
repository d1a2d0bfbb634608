//! Lists the listening TCP sockets of a network namespace.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;

use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketType, netlink};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct ListeningSocket {
    pub(super) port: u16,
    pub(super) uid: u32,
    pub(super) inode: u64,
}

/// The listening sockets in the network namespace of `process`, which is a process id or `self`.
pub(super) fn of(process: &str) -> Vec<ListeningSocket> {
    let own = shares_network(process);
    // `/proc/net/tcp` is the last resort: reading it makes the kernel walk every connection, which
    // takes milliseconds.
    let family = |(family, file)| {
        let asked = own.then(|| ask_kernel(family).ok()).flatten();
        asked.unwrap_or_else(|| read_table(&format!("/proc/{process}/net/{file}")))
    };
    [(libc::AF_INET as u8, "tcp"), (libc::AF_INET6 as u8, "tcp6")]
        .into_iter()
        .flat_map(family)
        .collect()
}

/// Whether `process` is in the agent's own network namespace, and not in a container's.
pub(super) fn shares_network(process: &str) -> bool {
    let namespace =
        |process| Some(std::fs::metadata(format!("/proc/{process}/net/tcp")).ok()?.ino());
    namespace(process) == namespace("self")
}

/// Sends an `inet_diag_req_v2`, and reads each `inet_diag_msg`, as sock_diag(7) describes.
fn ask_kernel(family: u8) -> io::Result<Vec<ListeningSocket>> {
    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const LISTENING: u32 = 1 << 10;
    let socket =
        rustix::net::socket(AddressFamily::NETLINK, SocketType::DGRAM, Some(netlink::SOCK_DIAG))?;
    let flags = (libc::NLM_F_REQUEST | libc::NLM_F_DUMP) as u16;
    let header = [
        &72_u32.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &flags.to_ne_bytes(),
        &[0; 8],
    ];
    let query = [&[family, libc::IPPROTO_TCP as u8, 0, 0][..], &LISTENING.to_ne_bytes(), &[0; 48]];
    rustix::net::send(&socket, &[header.concat(), query.concat()].concat(), SendFlags::empty())?;

    let (mut listeners, mut buffer) = (Vec::new(), vec![0; 32 << 10]);
    loop {
        let (length, _) = rustix::net::recv(&socket, &mut buffer[..], RecvFlags::empty())?;
        let mut rest = &buffer[..length];
        while let Some(&[a, b, c, d, e, f]) = rest.first_chunk() {
            match (u16::from_ne_bytes([e, f]), rest.first_chunk::<88>()) {
                (SOCK_DIAG_BY_FAMILY, Some(&[_, .., u0, u1, u2, u3, i0, i1, i2, i3])) => {
                    listeners.push(ListeningSocket {
                        port: u16::from_be_bytes([rest[20], rest[21]]),
                        uid: u32::from_ne_bytes([u0, u1, u2, u3]),
                        inode: u32::from_ne_bytes([i0, i1, i2, i3]).into(),
                    });
                }
                // The end of the list carries a status, which is not 0 without `tcp_diag`.
                (kind, _)
                    if i32::from(kind) == libc::NLMSG_DONE && rest.get(16..20) == Some(&[0; 4]) =>
                {
                    return Ok(listeners);
                }
                _ => return Err(io::ErrorKind::Unsupported.into()),
            }
            let length = (u32::from_ne_bytes([a, b, c, d]) as usize).next_multiple_of(4);
            rest = rest.get(length.max(16)..).unwrap_or_default();
        }
    }
}

fn read_table(path: &str) -> Vec<ListeningSocket> {
    let rows = File::open(path).into_iter().flat_map(|file| BufReader::new(file).lines().skip(1));
    // The kernel lists listening sockets first, so the rest of the file (perhaps a million
    // connections) is not read.
    rows.map_while(|row| parse_row(&row.ok()?)).collect()
}

fn parse_row(row: &str) -> Option<ListeningSocket> {
    let fields: Vec<_> = row.split_ascii_whitespace().take(10).collect();
    let [_, local, _, "0A", _, _, _, uid, _, inode] = fields[..] else { return None };
    let port = u16::from_str_radix(local.rsplit_once(':')?.1, 16).ok()?;
    Some(ListeningSocket { port, uid: uid.parse().ok()?, inode: inode.parse().ok()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_find_a_socket_that_listens() {
        let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let expected = ListeningSocket {
            port: socket.local_addr().unwrap().port(),
            uid: rustix::process::geteuid().as_raw(),
            inode: rustix::fs::fstat(&socket).unwrap().st_ino,
        };
        assert!(of("self").contains(&expected));
        assert!(read_table("/proc/self/net/tcp").contains(&expected));
    }
}
