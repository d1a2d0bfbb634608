//! Notices delta points that come a second time, as when a sender missed its answer.

use std::collections::HashSet;
use std::time::{Duration, Instant};

/// A point is remembered for at least this long, or until this many others have come.
const TIME: Duration = Duration::from_secs(300);
const POINTS: usize = 20_000;

/// It holds digests of points.
pub(super) struct Repeats {
    /// The points of the current export. They are kept apart because one export may validly hold two equal points.
    pending: Vec<u64>,
    newer: HashSet<u64>,
    older: HashSet<u64>,
    turned: Instant,
}

impl Repeats {
    pub(super) fn new() -> Self {
        Self {
            pending: Vec::new(),
            newer: HashSet::new(),
            older: HashSet::new(),
            turned: Instant::now(),
        }
    }

    /// Whether an earlier export had this point.
    pub(super) fn has(&mut self, point: u64) -> bool {
        if self.pending.len() < POINTS {
            self.pending.push(point);
        }
        self.newer.contains(&point) || self.older.contains(&point)
    }

    pub(super) fn end_export(&mut self) {
        if self.newer.len() >= POINTS || self.turned.elapsed() > TIME {
            (self.older, self.turned) = (std::mem::take(&mut self.newer), Instant::now());
        }
        self.newer.extend(std::mem::take(&mut self.pending));
    }
}
