//! Readings that both sides derive from the wire's sums.

use crate::{Count, SyscallClasses};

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
