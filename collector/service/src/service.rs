//! What every part of a running collector shares.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::TimeDelta;
use patchwatch_store::{Retention, Store};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};

use crate::assessments::Assessments;
use crate::import_cache::ImportCache;
use crate::panel::KeptPanel;
use crate::{Error, Pace, Result, Telemetry};

#[derive(Clone)]
pub struct Service {
    pub(crate) store: Store,
    pub(crate) settings: Arc<Settings>,
    pub telemetry: Arc<Telemetry>,
    pub pace: Arc<Pace>,
    pub(crate) started_at: chrono::DateTime<chrono::Utc>,
    /// One analysis runs at a time, which bounds its memory and leaves a core for ingest.
    analysis: Arc<Semaphore>,
    /// Places in the queue for that. Jobs and the gate's usual question need none.
    queue: Option<Arc<Semaphore>>,
    /// Queries that merge histograms, of which only a few run at once.
    pub(crate) merges: Arc<Semaphore>,
    /// An import is held in memory whole, so one runs at a time.
    pub(crate) imports: Arc<Semaphore>,
    pub(crate) import_cache: Arc<ImportCache>,
    pub(crate) panel: Arc<KeptPanel>,
    pub(crate) assessments: Arc<Assessments>,
    /// For each cluster member that is silent while another member reports: when this collector first noticed that.
    pub(crate) missed: Arc<Mutex<BTreeMap<String, Instant>>>,
    /// By started rollout.
    pub(crate) last_gates: Arc<Mutex<BTreeMap<String, LastGate>>>,
    /// The gate's own connections and turns: one for the usual cohorts, and one for any others.
    gates: (Store, [Arc<Semaphore>; 2]),
    regrouped_gates_queue: Arc<Semaphore>,
}

/// The gate's answer at a start's terms. A change of those raises the rollout's revision.
pub(crate) struct LastGate {
    pub(crate) gate: patchwatch_analysis::Gate,
    pub(crate) revision: i64,
    pub(crate) began: Instant,
    pub(crate) good_until: Instant,
}

pub struct Settings {
    pub retention: Retention,
    pub retire_after: Duration,
    /// How long a host and its database may take to come back from a patch.
    pub boot_time: Duration,
    pub max_hosts: i64,
    /// The price of an hour of each instance type.
    pub prices: BTreeMap<String, f64>,
    /// Where people reach the dashboard, with no slash at its end.
    pub public_url: String,
}

impl Settings {
    pub(crate) fn boot_time(&self) -> TimeDelta {
        let longest = TimeDelta::days(patchwatch_store::WATCHED_DAYS);
        TimeDelta::from_std(self.boot_time).unwrap_or(longest).min(longest)
    }
}

/// Whether a job left work undone, and should run again at once.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Backlog {
    More,
    Empty,
}

const QUERY_CONNECTIONS: u32 = 8;
const GATE_CONNECTIONS: u32 = 3;
const CONCURRENT_MERGES: usize = 2;
const WAITING_VIEWS: usize = 8;

impl Service {
    /// Connects to the database, and brings its tables up to date.
    pub async fn open(database_url: &str, settings: Settings) -> Result<Self> {
        let store = Store::open(database_url, QUERY_CONNECTIONS).await?;
        Ok(Self {
            gates: (
                store.with_own_pool(GATE_CONNECTIONS),
                [(); 2].map(|()| Arc::new(Semaphore::new(1))),
            ),
            store,
            settings: Arc::new(settings),
            telemetry: Arc::new(Telemetry::new()?),
            pace: Arc::default(),
            started_at: chrono::Utc::now(),
            analysis: Arc::new(Semaphore::new(1)),
            queue: Some(Arc::new(Semaphore::new(WAITING_VIEWS))),
            regrouped_gates_queue: Arc::new(Semaphore::new(WAITING_VIEWS)),
            merges: Arc::new(Semaphore::new(CONCURRENT_MERGES)),
            imports: Arc::new(Semaphore::new(1)),
            import_cache: Arc::default(),
            panel: Arc::default(),
            assessments: Arc::default(),
            missed: Arc::default(),
            last_gates: Arc::default(),
        })
    }

    pub fn public_url(&self) -> &str {
        &self.settings.public_url
    }

    /// Waits for the analysis to be free, unless too many requests do so already.
    pub(crate) async fn analysis_turn(&self) -> Result<OwnedSemaphorePermit> {
        let _place =
            self.queue.as_ref().map(|queue| queue.try_acquire()).transpose().map_err(|_| {
                self.telemetry.refuse("too_many_views");
                Error::Busy("verdicts")
            })?;
        Ok(self.analysis.clone().acquire_owned().await?)
    }

    pub(crate) fn for_jobs(&self) -> Self {
        Self { queue: None, ..self.clone() }
    }

    /// A copy of the service that uses the gate's own connections and analysis slots, so it never
    /// waits behind a view or a job.
    pub(crate) fn for_gates(&self, is_regrouped: bool) -> Self {
        let (store, turns) = self.gates.clone();
        Self {
            store,
            analysis: turns[usize::from(is_regrouped)].clone(),
            queue: is_regrouped.then(|| self.regrouped_gates_queue.clone()),
            ..self.clone()
        }
    }

    /// The same service through database connections of its own, which no other work can use up.
    pub fn with_own_pool(&self, connections: u32) -> Self {
        Self { store: self.store.with_own_pool(connections), ..self.clone() }
    }
}

/// Runs CPU-heavy work off the threads that serve requests.
pub async fn compute<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    Ok(tokio::task::spawn_blocking(work).await?)
}

/// Gives up on work that waits for the database, whose connection may be dead.
pub async fn with_deadline<T>(
    deadline: Duration,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    tokio::time::timeout(deadline, work)
        .await
        .unwrap_or(Err(Error::Database(patchwatch_store::Error::Timeout(deadline))))
}
