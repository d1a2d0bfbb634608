//! Child processes that cannot outlive the collector.

#![allow(unsafe_code)]

use std::os::fd::{AsRawFd, BorrowedFd};
use std::process::Stdio;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use tokio::process::{Child, Command};

/// Has the kernel send the child `signal` when the spawning thread ends, even by SIGKILL.
///
/// The child gets its own process group, so that Ctrl-C reaches only the collector, which then
/// stops its children in order.
pub(super) fn die_with_parent(command: &mut Command, signal: Signal) -> &mut Command {
    // SAFETY: prctl is async-signal-safe, and the closure allocates nothing.
    unsafe { command.pre_exec(move || Ok(nix::sys::prctl::set_pdeathsig(signal)?)) };
    command.process_group(0).stdin(Stdio::null())
}

/// Leaves `fd` open in the child, under the same number. It must stay open until the spawn.
pub(super) fn inherit<'a>(command: &'a mut Command, fd: BorrowedFd<'_>) -> &'a mut Command {
    let fd = fd.as_raw_fd();
    // SAFETY: fcntl is async-signal-safe, and the closure allocates nothing.
    unsafe {
        command.pre_exec(move || match libc::fcntl(fd, libc::F_SETFD, 0) {
            -1 => Err(std::io::Error::last_os_error()),
            _ => Ok(()),
        })
    }
}

/// Sends each signal in turn, waiting `patience` after each, until the child has gone.
pub(super) async fn stop(child: &mut Child, signals: &[Signal], patience: Duration) {
    for &signal in signals.iter().chain(&[Signal::SIGKILL]) {
        let Some(pid) = child.id() else { return };
        let _ = kill(Pid::from_raw(pid as i32), signal);
        let _ = tokio::time::timeout(patience, child.wait()).await;
    }
}
