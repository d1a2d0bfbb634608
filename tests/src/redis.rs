//! A real Redis that can be made slower, and a client that times it.

#![allow(unsafe_code)]

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::{Duration, Instant};

use libc::{
    BPF_ABS, BPF_ADD, BPF_ALU, BPF_DIV, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog,
};

use crate::process::Process;

/// The kernel allows 4,096 instructions in a filter, and 32,768 in all of a process's filters.
const FILTERS: usize = 7;
const INSTRUCTIONS: usize = 4000;
/// Where `seccomp_data` holds the first argument. Reading it defeats the kernel's cache of verdicts.
const FIRST_ARGUMENT: u32 = 16;

/// With `slowed`, every system call first runs a long seccomp filter, which costs as a mitigation
/// does but on any CPU.
pub fn start(port: u16, slowed: bool) -> Process {
    let mut command = Command::new("redis-server");
    command.args(["--port", &port.to_string(), "--bind", "127.0.0.1", "--save", ""]);
    if slowed {
        let instruction = |code: u32, k| sock_filter { code: code as u16, jt: 0, jf: 0, k };
        let busywork = [
            instruction(BPF_ALU | BPF_DIV | BPF_K, 3),
            instruction(BPF_ALU | BPF_ADD | BPF_K, 0x7fff_ffff),
        ];
        let mut filter = vec![instruction(BPF_LD | BPF_W | BPF_ABS, FIRST_ARGUMENT)];
        filter.extend(busywork.into_iter().cycle().take(INSTRUCTIONS));
        filter.push(instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW));
        // SAFETY: prctl is async-signal-safe, `program` outlives the calls, and nothing allocates.
        unsafe {
            command.pre_exec(move || {
                let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
                let install =
                    || libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) == 0;
                let done = libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
                    && (0..FILTERS).all(|_| install());
                if done { Ok(()) } else { Err(std::io::Error::last_os_error()) }
            });
        }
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
