//! Harm that a cohort's latency does not show: failures, lost work, CPU, restarts and single hosts.
//!
//! Each patched host is held against its own past, less what the controls did at the same time.
//! Each control is then examined as if it had been patched, which shows how often a symptom appears
//! with no patch (a placebo test).

mod comparison;
mod failures;
mod restarts;
mod rises;
mod symptoms;
mod throughput;
mod timeline;

use serde::{Deserialize, Serialize};

pub use self::restarts::RestartLog;
pub use self::rises::CPU_LIMIT_PCT;
pub use self::symptoms::{Symptom, Symptoms};
pub use self::timeline::Timing;
use crate::history::PatchHistory;
use crate::metric::{CPU_BUSY, FAILURES, LATENCY_MEAN};
use crate::{Dataset, Labels};

/// The symptoms of one cohort. None depends on the gate's limits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Health {
    pub cohort: Labels,
    /// Percent of requests that failed.
    pub failures: Symptoms,
    /// Requests a second of a host's main stream, where they fell by over half.
    pub starved: Symptoms,
    /// Requests a second of another stream that mattered, where it has stopped.
    pub stopped: Symptoms,
    /// Percent busy at the host's usual peak.
    pub cpu: Symptoms,
    /// Mean latency in microseconds. `after` is the least that it surely is.
    pub slow: Symptoms,
    /// Restarts expected and seen.
    pub restarts: Symptoms,
}

impl Health {
    /// `dataset` holds one cohort's live series, each in time order.
    pub fn of(dataset: &Dataset, restarts: &[RestartLog], rollout: &str, timing: Timing) -> Self {
        let history = PatchHistory::new(&dataset.events, rollout);
        let groups = |metric| timeline::groups(&dataset.series, metric, &history, timing);
        let requests = groups(FAILURES);
        let (starved, stopped) = throughput::symptoms(&requests, timing);
        Self {
            cohort: Labels::new(),
            failures: failures::symptoms(&requests, timing),
            starved,
            stopped,
            cpu: rises::cpu(&groups(CPU_BUSY), timing),
            slow: rises::latency(&groups(LATENCY_MEAN), timing),
            restarts: restarts::symptoms(restarts, timing),
        }
    }
}
