//! How often the collector works, which follows its fastest agent.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

const SHORTEST_TICK: Duration = Duration::from_millis(250);
const LONGEST_TICK: Duration = Duration::from_secs(10);

/// How long an agent that has stopped still sets the pace.
const REMEMBERED: Duration = Duration::from_secs(60);

/// Time scales follow the fastest agent, so that a lab at one second need not wait as a fleet does.
pub struct Pace {
    /// The shortest interval lately, and until when it counts.
    shortest: Mutex<Option<(Duration, Instant)>>,
    epoch: Instant,
    /// In seconds from `epoch`.
    hurried_until: AtomicU32,
}

impl Default for Pace {
    fn default() -> Self {
        Self { shortest: Mutex::default(), epoch: Instant::now(), hurried_until: AtomicU32::new(0) }
    }
}

impl Pace {
    pub fn observe(&self, interval_ms: u32) {
        let (interval, now) = (Duration::from_millis(interval_ms.into()), Instant::now());
        let mut shortest = self.shortest.lock().unwrap_or_else(PoisonError::into_inner);
        if shortest.is_none_or(|(known, until)| interval <= known || until <= now) {
            *shortest = Some((interval, now + 3 * interval + REMEMBERED));
        }
    }

    /// How often background jobs look for work.
    pub fn tick(&self) -> Duration {
        let is_hurried =
            self.epoch.elapsed().as_secs() < self.hurried_until.load(Ordering::Relaxed).into();
        if is_hurried { SHORTEST_TICK } else { self.interval().clamp(SHORTEST_TICK, LONGEST_TICK) }
    }

    /// Has background jobs look often for a while, since history is coming in faster than time passes.
    pub(crate) fn hurry(&self) {
        self.hurried_until
            .store((self.epoch.elapsed() + 2 * LONGEST_TICK).as_secs() as u32, Ordering::Relaxed);
    }

    /// How long a report may wait to be handled together with others. With the commit, that stays
    /// under a second.
    pub(crate) fn batch_window(&self) -> Duration {
        self.interval().min(Duration::from_secs(10)) * 7 / 100
    }

    /// When the current batch window ends.
    pub(crate) fn next_batch(&self) -> Instant {
        let windows = self.epoch.elapsed().div_duration_f64(self.batch_window());
        self.epoch + self.batch_window().mul_f64(windows.floor() + 1.0)
    }

    fn interval(&self) -> Duration {
        let shortest = *self.shortest.lock().unwrap_or_else(PoisonError::into_inner);
        shortest
            .filter(|(_, until)| *until > Instant::now())
            .map_or(Duration::from_secs(1), |(interval, _)| interval)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_fast_report_hurries_the_jobs_only_for_a_while() {
        let pace = Pace::default();
        pace.observe(100);
        pace.observe(10_000);
        assert_eq!(pace.tick(), SHORTEST_TICK);
        tokio::time::advance(2 * REMEMBERED).await;
        pace.observe(10_000);
        assert_eq!(pace.tick(), LONGEST_TICK);
    }
}
