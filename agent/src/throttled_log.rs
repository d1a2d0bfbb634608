//! Logs a recurring problem without flooding the log.

use std::fmt::Display;
use std::time::{Duration, Instant};

/// The time before the same message is logged again.
const REPEAT: Duration = Duration::from_secs(600);
/// The most distinct messages logged within [`REPEAT`].
const MESSAGES: usize = 5;

/// Rate-limited warnings about one kind of problem.
#[derive(Default)]
pub(crate) struct ThrottledLog {
    recent: Vec<(String, Instant)>,
    warned: bool,
}

impl ThrottledLog {
    pub(crate) fn warn(&mut self, problem: impl Display) {
        let message = problem.to_string();
        self.recent.retain(|(_, at)| at.elapsed() < REPEAT);
        if self.recent.len() < MESSAGES && self.recent.iter().all(|(old, _)| *old != message) {
            tracing::warn!("{message}");
            self.recent.push((message, Instant::now()));
            self.warned = true;
        }
    }

    /// Logs that the problem is over, if a warning about it was logged.
    pub(crate) fn recovered(&mut self, message: impl Display) {
        if std::mem::take(&mut self.warned) {
            tracing::info!("{message}");
        }
    }
}
