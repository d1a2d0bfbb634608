//! Sleeps that SIGTERM and SIGINT cut short.
#![allow(unsafe_code)]

use std::time::Instant;
use std::{io, ptr};

/// Proof that both signals are blocked, and so wait until they are asked for.
pub(crate) struct Signals(libc::sigset_t);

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
            match libc::pthread_sigmask(libc::SIG_BLOCK, &set, ptr::null_mut()) {
                0 => Ok(Self(set)),
                code => Err(io::Error::from_raw_os_error(code)),
            }
        }
    }

    /// Sleeps until `deadline`, or returns true as soon as a signal arrives.
    pub(crate) fn arrives_by(&self, deadline: Instant) -> bool {
        loop {
            let left = deadline.saturating_duration_since(Instant::now());
            let timeout =
                libc::timespec { tv_sec: left.as_secs() as _, tv_nsec: left.subsec_nanos() as _ };
            // SAFETY: both pointers are to live values that the call only reads.
            if unsafe { libc::sigtimedwait(&self.0, ptr::null_mut(), &timeout) } > 0 {
                return true;
            }
            if Instant::now() >= deadline {
                return false;
            }
        }
    }
}
