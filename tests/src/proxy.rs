//! A TCP relay on loopback that can cut connections and swallow replies.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

pub struct Proxy {
    pub url: String,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    open: Mutex<Vec<TcpStream>>,
    replies_to_lose: AtomicU32,
    requests_to_tear: AtomicU32,
}

impl Proxy {
    pub fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let state = Arc::<State>::default();
        let shared = Arc::clone(&state);
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", port)) else { continue };
                let mut open = shared.open.lock().unwrap();
                open.retain(|stream| stream.peer_addr().is_ok());
                open.push(client.try_clone().unwrap());
                for (from, to, is_reply) in [(&client, &server, false), (&server, &client, true)] {
                    let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    let state = Arc::clone(&shared);
                    std::thread::spawn(move || relay(from, to, is_reply, &state));
                }
            }
        });
        Self { url, state }
    }

    /// Cuts every connection, and the next request halfway.
    pub fn cut(&self) {
        self.state
            .open
            .lock()
            .unwrap()
            .drain(..)
            .for_each(|stream| _ = stream.shutdown(Shutdown::Both));
        self.state.requests_to_tear.fetch_add(1, Ordering::Relaxed);
    }

    /// The collector will commit the next batch, but the acknowledgement will not reach its sender.
    pub fn lose_next_reply(&self) {
        self.state.replies_to_lose.fetch_add(1, Ordering::Relaxed);
    }

    pub fn has_faults_pending(&self) -> bool {
        self.state.replies_to_lose.load(Ordering::Relaxed)
            + self.state.requests_to_tear.load(Ordering::Relaxed)
            > 0
    }
}

fn relay(mut from: TcpStream, mut to: TcpStream, is_reply: bool, state: &State) {
    let _ = to.set_nodelay(true);
    let faults = if is_reply { &state.replies_to_lose } else { &state.requests_to_tear };
    let mut buffer = vec![0; 1 << 16];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if faults
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1))
            .is_ok()
        {
            let _ = to.write_all(&buffer[..if is_reply { 0 } else { length / 2 }]);
            break;
        }
        if to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = from.shutdown(Shutdown::Both);
    let _ = to.shutdown(Shutdown::Both);
}
