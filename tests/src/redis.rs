//! A real Redis that can be made slower, and a client that times it.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::process::Process;

pub fn start(port: u16, slowed: bool) -> Process {
    let mut command = Command::new("redis-server");
    command.args(["--port", &port.to_string(), "--bind", "127.0.0.1", "--save", ""]);
    if slowed {
        crate::seccomp::slow_down(&mut command);
    }
    let process = Process::spawn(&mut command);
    crate::until("Redis answers", || TcpStream::connect(("127.0.0.1", port)).is_ok());
    process
}

/// Times GETs at a steady rate until `proceed` returns false. It gets `None` while Redis is away.
pub fn time_requests(port: u16, mut proceed: impl FnMut(Option<Duration>) -> bool) {
    let mut stream = None;
    let deadline = Instant::now() + Duration::from_secs(600);
    for request in (0_u64..).take_while(|_| Instant::now() < deadline) {
        // In short runs, so that a timing is the server's work and not its waking up.
        if request.is_multiple_of(10) {
            std::thread::sleep(Duration::from_millis(20));
        }
        let Some(connection) = &mut stream else {
            if !proceed(None) {
                return;
            }
            stream = TcpStream::connect(("127.0.0.1", port)).ok();
            continue;
        };
        let (started, mut nil) = (Instant::now(), [0; 5]);
        match connection.write_all(b"GET k\r\n").and_then(|()| connection.read_exact(&mut nil)) {
            Ok(()) if proceed(Some(started.elapsed())) => {}
            Ok(()) => return,
            Err(_) => stream = None,
        }
    }
}
