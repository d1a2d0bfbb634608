//! Sleeps that SIGTERM and SIGINT cut short, and SIGHUP does not.
#![allow(unsafe_code)]

use std::time::Instant;
use std::{io, ptr};

/// Proof that the signals are blocked, and so wait until they are asked for.
pub(crate) struct Signals {
    set: libc::sigset_t,
    hung_up: std::cell::Cell<bool>,
}

impl Signals {
    pub(crate) fn block() -> io::Result<Self> {
        // SAFETY: a sigset_t is plain bits, for which zeros are valid, and the calls write only
        // to that local. Ignoring a signal runs no code.
        unsafe {
            // A file size limit should fail a write as a full disk does, not kill the agent.
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
            let mut set = std::mem::zeroed();
            libc::sigemptyset(&mut set);
            libc::sigaddset(&mut set, libc::SIGTERM);
            libc::sigaddset(&mut set, libc::SIGINT);
            libc::sigaddset(&mut set, libc::SIGHUP);
            match libc::pthread_sigmask(libc::SIG_BLOCK, &set, ptr::null_mut()) {
                0 => Ok(Self { set, hung_up: false.into() }),
                code => Err(io::Error::from_raw_os_error(code)),
            }
        }
    }

    /// Whether a SIGHUP came during a sleep since this was last asked.
    pub(crate) fn take_hang_up(&self) -> bool {
        self.hung_up.take()
    }

    /// Sleeps until `deadline`, or returns true as soon as a signal to stop arrives.
    pub(crate) fn arrives_by(&self, deadline: Instant) -> bool {
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let timeout =
                libc::timespec { tv_sec: left.as_secs() as _, tv_nsec: left.subsec_nanos() as _ };
            // SAFETY: both pointers are to live values that the call only reads.
            match unsafe { libc::sigtimedwait(&self.set, ptr::null_mut(), &timeout) } {
                libc::SIGHUP => self.hung_up.set(true),
                signal if signal > 0 => return true,
                _ => {}
            }
            if Instant::now() >= deadline {
                return false;
            }
        }
    }
}
