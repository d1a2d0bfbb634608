//! Decides when a probe tries to log in again.
//!
//! Servers hold failed logins against the client. MySQL blocks an address, for every application on
//! it, after 100 abandoned handshakes. Accounts lock after a few wrong passwords, and tools such as
//! fail2ban read the logs. So only a server that is down or busy is asked again soon.

use std::io::{self, ErrorKind};
use std::time::Duration;

use super::connection::is_unreachable;

pub(super) const SOON: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(3600);
/// A stalled server is watched closely, so that its recovery shows.
pub(super) const LONGEST_AFTER_STALL: Duration = Duration::from_secs(8);

/// The logins that have failed since the last success, by kind.
#[derive(Default)]
pub(super) struct Retry {
    stalled: u32,
    refused: u32,
    abandoned: u32,
}

impl Retry {
    /// `counts_handshakes` is for a server that blocks clients which leave a handshake unfinished.
    pub(super) fn wait_after(&mut self, error: &io::Error, counts_handshakes: bool) -> Duration {
        match error.kind() {
            _ if is_unreachable(error) => SOON,
            ErrorKind::TimedOut | ErrorKind::WouldBlock => {
                let wait = doubled(SOON, &mut self.stalled);
                if counts_handshakes { wait } else { wait.min(LONGEST_AFTER_STALL) }
            }
            ErrorKind::PermissionDenied => doubled(MINUTE, &mut self.refused).min(HOUR),
            // Another protocol, a certificate that is not trusted, or a kind of login that we lack.
            ErrorKind::InvalidData | ErrorKind::InvalidInput | ErrorKind::Unsupported => {
                doubled(MINUTE, &mut self.abandoned)
            }
            _ => SOON,
        }
    }
}

fn doubled(first: Duration, failures: &mut u32) -> Duration {
    let wait = first * (1 << *failures);
    *failures = (*failures + 1).min(24);
    wait
}

#[cfg(test)]
mod tests {
    use super::super::connection::{busy, garbled, refused};
    use super::*;

    fn tries_within(seconds: u64, error: &io::Error, counts_handshakes: bool) -> usize {
        let (mut retry, mut waited) = (Retry::default(), 0);
        let goes_on = |_: &u64| {
            waited += retry.wait_after(error, counts_handshakes).as_secs();
            waited < seconds
        };
        1 + (0..seconds).take_while(goes_on).count()
    }

    #[test]
    fn a_year_of_unfinished_handshakes_stays_far_below_mysqls_limit() {
        for error in [garbled(), ErrorKind::TimedOut.into()] {
            assert!(tries_within(365 * 86_400, &error, true) <= 26, "{error}");
        }
    }

    #[test]
    fn only_a_busy_or_stalled_server_is_asked_again_soon() {
        assert_eq!(tries_within(600, &refused(b"Access denied"), false), 4);
        assert_eq!(tries_within(600, &busy(b"starting up"), true), 600);
        assert_eq!(tries_within(600, &ErrorKind::TimedOut.into(), false), 78);
    }
}
