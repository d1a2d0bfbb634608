//! Logs a lasting problem without flooding the log.

use std::fmt::Display;
use std::time::{Duration, Instant};

/// Pause before the same words are logged again.
const REPEAT: Duration = Duration::from_secs(600);
/// Different messages logged in one such pause.
const MESSAGES: usize = 5;

/// One source of trouble.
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

    /// Says that the trouble is over, if it was logged.
    pub(crate) fn recovered(&mut self, message: impl Display) {
        if std::mem::take(&mut self.warned) {
            tracing::info!("{message}");
        }
    }
}
