//! What every part of a running collector shares.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use patchwatch_store::{Retention, Store};
use tokio::sync::Semaphore;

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
}

/// Time scales follow the fastest agent, so that a lab at one second need not wait as a fleet does.
pub(crate) struct Pace {
    shortest_interval_ms: AtomicU32,
}

impl Context {
    pub(crate) fn new(store: Store, settings: Settings) -> anyhow::Result<Self> {
        Ok(Self {
            store,
            settings: Arc::new(settings),
            metrics: Arc::new(Metrics::new()?),
            pace: Arc::new(Pace { shortest_interval_ms: AtomicU32::new(u32::MAX) }),
            analysis: Arc::new(Semaphore::new(1)),
        })
    }

    pub(crate) fn with_own_pool(&self, connections: u32) -> Self {
        Self { store: self.store.with_own_pool(connections), ..self.clone() }
    }
}

impl Pace {
    pub(crate) fn observe(&self, interval_ms: u32) {
        self.shortest_interval_ms.fetch_min(interval_ms, Ordering::Relaxed);
    }

    /// How often background jobs look for work.
    pub(crate) fn tick(&self) -> Duration {
        (self.interval() / 2).clamp(Duration::from_millis(250), Duration::from_secs(5))
    }

    /// How long a report waits for others to share its commit.
    pub(crate) fn linger(&self) -> Duration {
        (self.interval() / 25).min(Duration::from_millis(400))
    }

    fn interval(&self) -> Duration {
        match self.shortest_interval_ms.load(Ordering::Relaxed) {
            u32::MAX => Duration::from_secs(2),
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
