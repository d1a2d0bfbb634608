//! A relay in front of Postgres that can stop forwarding, as a proxy or a failover does, while
//! every connection stays open.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use tempfile::TempDir;

use super::{Database, socket_url};

const SOCKET: &str = ".s.PGSQL.5432";

pub struct Relay {
    pub url: String,
    freezes: Arc<Freezes>,
    _folder: TempDir,
}

/// How often each kind of freeze was ordered. It holds for the connections that were open then.
#[derive(Default)]
struct Freezes {
    at_once: AtomicU32,
    at_second_ping: AtomicU32,
    /// While this is set, new connections are dead from the start.
    is_stalled: AtomicBool,
}

/// Postgres's Sync message, which sent alone is a ping.
const PING: &[u8] = b"S\0\0\0\x04";

impl Relay {
    /// The database must have a server of its own.
    pub fn to(database: &Database) -> Self {
        let (folder, target) =
            (tempfile::tempdir_in("/tmp").unwrap(), database.socket_folder().join(SOCKET));
        let (listener, freezes) =
            (UnixListener::bind(folder.path().join(SOCKET)).unwrap(), Arc::<Freezes>::default());
        let shared = Arc::clone(&freezes);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = UnixStream::connect(&target) else { continue };
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (from, to, freezes) =
                        (from.try_clone().unwrap(), to.try_clone().unwrap(), Arc::clone(&shared));
                    std::thread::spawn(move || forward(from, to, &freezes));
                }
            }
        });
        Self { url: socket_url(folder.path(), "postgres"), freezes, _folder: folder }
    }

    /// The connections that are open never carry another byte. New ones work.
    pub fn freeze(&self) {
        self.freezes.at_once.fetch_add(1, Ordering::Relaxed);
    }

    /// Like [`Self::freeze`], and no new connection works either until [`Self::resume`].
    pub fn stall(&self) {
        self.freezes.is_stalled.store(true, Ordering::Relaxed);
    }

    /// New connections work again. The older ones stay dead.
    pub fn resume(&self) {
        self.freeze();
        self.freezes.is_stalled.store(false, Ordering::Relaxed);
    }

    /// Each open connection dies at its next two pings in a row, as it goes back into its pool.
    pub fn freeze_on_return(&self) {
        self.freezes.at_second_ping.fetch_add(1, Ordering::Relaxed);
    }
}

fn forward(mut from: UnixStream, mut to: UnixStream, freezes: &Freezes) {
    let counts = || [&freezes.at_once, &freezes.at_second_ping].map(|n| n.load(Ordering::Relaxed));
    let (born, mut buffer, mut pings) = (counts(), vec![0; 1 << 16], 0);
    let is_frozen =
        |pings| freezes.is_stalled.load(Ordering::Relaxed) || counts()[0] != born[0] || pings >= 2;
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if !is_frozen(pings) {
            let is_counted = counts()[1] != born[1] && &buffer[..length] == PING;
            pings = if is_counted { pings + 1 } else { 0 };
        }
        if !is_frozen(pings) && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    if is_frozen(pings) {
        // The other side must not learn that this one has gone, until long after any deadline.
        std::thread::sleep(std::time::Duration::from_secs(90));
    }
    let _ = to.shutdown(Shutdown::Both);
}
