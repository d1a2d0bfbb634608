//! What every part of a running collector shares.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use patchwatch_store::{Retention, Store};
use tokio::sync::Semaphore;
use tokio::time::Instant;

use crate::metrics::Metrics;

#[derive(Clone)]
pub(crate) struct Context {
    pub(crate) store: Store,
    pub(crate) settings: Arc<Settings>,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) pace: Arc<Pace>,
    /// One analysis runs at a time, which bounds its memory and leaves a core for ingest.
    pub(crate) analysis: Arc<Semaphore>,
}

pub(crate) struct Settings {
    pub(crate) retention: Retention,
    pub(crate) retire_after: Duration,
    pub(crate) max_hosts: i64,
    /// The price of an hour of each instance type.
    pub(crate) prices: BTreeMap<String, f64>,
}

/// Time scales follow the fastest agent, so that a lab at one second need not wait as a fleet does.
pub(crate) struct Pace {
    shortest_interval_ms: AtomicU32,
    epoch: Instant,
}

impl Context {
    pub(crate) fn new(store: Store, settings: Settings) -> anyhow::Result<Self> {
        Ok(Self {
            store,
            settings: Arc::new(settings),
            metrics: Arc::new(Metrics::new()?),
            pace: Arc::default(),
            analysis: Arc::new(Semaphore::new(1)),
        })
    }

    pub(crate) fn with_own_pool(&self, connections: u32) -> Self {
        Self { store: self.store.with_own_pool(connections), ..self.clone() }
    }
}

impl Default for Pace {
    fn default() -> Self {
        Self { shortest_interval_ms: AtomicU32::new(u32::MAX), epoch: Instant::now() }
    }
}

impl Pace {
    pub(crate) fn observe(&self, interval_ms: u32) {
        self.shortest_interval_ms.fetch_min(interval_ms, Ordering::Relaxed);
    }

    /// How often background jobs look for work.
    pub(crate) fn tick(&self) -> Duration {
        self.interval().clamp(Duration::from_millis(250), Duration::from_secs(10))
    }

    /// How long a report may wait to be handled together with others. With the commit, that stays
    /// under a second.
    pub(crate) fn beat(&self) -> Duration {
        self.interval().min(Duration::from_secs(10)) * 7 / 100
    }

    pub(crate) fn next_beat(&self) -> Instant {
        let beats = self.epoch.elapsed().div_duration_f64(self.beat());
        self.epoch + self.beat().mul_f64(beats.floor() + 1.0)
    }

    fn interval(&self) -> Duration {
        match self.shortest_interval_ms.load(Ordering::Relaxed) {
            u32::MAX => Duration::from_secs(1),
            millis => Duration::from_millis(millis.into()),
        }
    }
}

/// Runs CPU-heavy work off the threads that serve requests.
pub(crate) async fn compute<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> anyhow::Result<T> {
    Ok(tokio::task::spawn_blocking(work).await?)
}
