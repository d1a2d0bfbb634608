//! How often the collector works, which follows its fastest agent.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use tokio::time::Instant;

const SHORTEST_TICK: Duration = Duration::from_millis(250);
const LONGEST_TICK: Duration = Duration::from_secs(10);

/// An agent that sends again within this many batch windows is catching up.
const BACKLOG_WINDOWS: u32 = 3;

/// How long an agent that has stopped still sets the pace.
const REMEMBERED: Duration = Duration::from_secs(60);

/// Waiting times scale with the shortest report interval, so a lab that reports every second gets answers sooner.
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

    /// Holds an agent's report until the batch window ends. Handled one by one as they come, reports
    /// find the CPU's caches cold. An agent that comes back at once has a backlog, and does not wait.
    pub async fn await_batch(&self, silent_since: Instant) {
        let window = self.batch_window();
        if silent_since.elapsed() > BACKLOG_WINDOWS * window {
            let windows = self.epoch.elapsed().div_duration_f64(window);
            tokio::time::sleep_until(self.epoch + window.mul_f64(windows.floor() + 1.0)).await;
        }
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

    #[tokio::test(start_paused = true)]
    async fn a_fresh_report_waits_for_the_end_of_the_window_and_a_backlog_does_not() {
        let pace = Pace::default();
        pace.observe(10_000);
        tokio::time::advance(Duration::from_secs(10)).await;
        pace.await_batch(Instant::now()).await;
        assert_eq!(pace.epoch.elapsed().as_millis(), 10_000);
        pace.await_batch(pace.epoch).await;
        assert_eq!(pace.epoch.elapsed().as_millis(), 10_500);
    }
}
