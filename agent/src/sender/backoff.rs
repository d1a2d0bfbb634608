//! How long to wait after a failed send.

use std::time::Duration;

const LONGEST: Duration = Duration::from_secs(60);

pub(super) struct Backoff {
    first: Duration,
    cap: Duration,
    failures: u32,
}

impl Backoff {
    pub(super) fn new(interval: Duration) -> Self {
        Self { first: interval / 4, cap: (interval * 3).min(LONGEST), failures: 0 }
    }

    /// Doubles up to three intervals. `random`, from 0 to 1, spreads a fleet's retries.
    pub(super) fn next(&mut self, retry_after: Option<Duration>, random: f64) -> Duration {
        let ceiling = (self.first * (1 << self.failures.min(8))).min(self.cap);
        self.failures = self.failures.saturating_add(1);
        let own = ceiling.mul_f64(0.5 + random / 2.0);
        let asked = retry_after.unwrap_or_default().min(LONGEST).mul_f64(1.0 + random / 2.0);
        own.max(asked).min(LONGEST)
    }

    pub(super) fn reset(&mut self) {
        self.failures = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_double_up_to_three_intervals() {
        let mut backoff = Backoff::new(Duration::from_secs(10));
        let waits = [(); 6].map(|()| backoff.next(None, 1.0).as_millis());
        assert_eq!(waits, [2500, 5000, 10_000, 20_000, 30_000, 30_000]);
        assert_eq!(backoff.next(None, 0.0).as_secs(), 15);
    }

    #[test]
    fn retry_after_is_a_floor_up_to_a_minute() {
        let mut backoff = Backoff::new(Duration::from_secs(1));
        assert_eq!(backoff.next(Some(Duration::from_secs(7)), 0.0).as_secs(), 7);
        assert_eq!(backoff.next(Some(Duration::MAX), 1.0), LONGEST);
    }
}
