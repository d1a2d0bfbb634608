//! Readings that both sides derive from the wire's sums.

use crate::{Count, SyscallClasses};

/// Where a stream's timings were taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// By the application, and sent as StatsD timers.
    Statsd,
    /// By the application, and written to an HdrHistogram interval log.
    HdrLog,
    /// In the database host's kernel, from request to first reply byte.
    Server,
    /// By the agent, on requests of its own.
    Probe,
}

impl Source {
    pub const ALL: [Self; 4] = [Self::Statsd, Self::HdrLog, Self::Server, Self::Probe];

    /// The text of `Stream.source`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Statsd => "statsd",
            Self::HdrLog => "hdr_log",
            Self::Server => "server",
            Self::Probe => "probe",
        }
    }

    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|source| source.as_str() == text)
    }
}

impl Count {
    pub fn exact(count: u64, millis: u64) -> Self {
        Self { count, millis, standard_error: None }
    }

    pub fn per_second(&self) -> Option<f64> {
        (self.millis > 0).then(|| self.count as f64 * 1000.0 / self.millis as f64)
    }
}

impl SyscallClasses {
    pub const NAMES: [&str; 8] =
        ["read", "write", "network", "poll", "lock", "sync", "memory", "other"];

    /// The counts in the order of [`Self::NAMES`].
    pub fn counts(&self) -> [u64; 8] {
        let Self { read, write, network, poll, lock, sync, memory, other } = *self;
        [read, write, network, poll, lock, sync, memory, other]
    }

    pub fn from_counts(counts: [u64; 8]) -> Self {
        let [read, write, network, poll, lock, sync, memory, other] = counts;
        Self { read, write, network, poll, lock, sync, memory, other }
    }
}
