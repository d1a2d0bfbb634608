//! A dataset's events, looked up by series.

use std::collections::BTreeMap;

use crate::time::{HOUR, is_sane};
use crate::{EventKind, PatchEvent, Series, label};

/// Another rollout this many points or fewer from ours cannot be told apart from it.
const SAME_CHANGE_POINTS: i64 = 3;

/// A dataset's events, as they bear on one rollout.
pub(crate) struct PatchHistory<'a> {
    pub(crate) rollout: &'a str,
    by_host: BTreeMap<Option<&'a str>, Vec<&'a PatchEvent>>,
    /// When each rollout began.
    starts: BTreeMap<&'a str, i64>,
}

impl<'a> PatchHistory<'a> {
    pub(crate) fn new(events: &'a [PatchEvent], rollout: &'a str) -> Self {
        let mut history = Self { rollout, by_host: BTreeMap::new(), starts: BTreeMap::new() };
        for event in events.iter().filter(|event| is_sane(event.time)) {
            history.by_host.entry(event.host.as_deref()).or_default().push(event);
            if event.kind.applies_patch() {
                let start = history.starts.entry(&event.rollout).or_insert(event.time);
                *start = event.time.min(*start);
            }
        }
        history
    }

    /// Everything that happened to a series, in time order.
    pub(crate) fn events(&self, series: &Series) -> Vec<&'a PatchEvent> {
        let hosts = std::iter::once(None).chain(series.label(label::HOST).map(Some));
        let mut events: Vec<&'a PatchEvent> = Vec::new();
        for host in hosts {
            events.extend(self.by_host.get(&host).into_iter().flatten());
        }
        events.retain(|event| event.applies_to(&series.labels));
        events.sort_by_key(|event| (event.time, event.kind.applies_patch()));
        events
    }

    pub(crate) fn is_ours(&self, event: &PatchEvent) -> bool {
        event.rollout == self.rollout && event.kind.has_rollout()
    }

    /// The event that first brought the rollout to a series.
    pub(crate) fn arrival(&self, series: &Series) -> Option<&'a PatchEvent> {
        self.events(series).into_iter().find(|e| self.is_ours(e) && e.kind.applies_patch())
    }

    pub(crate) fn is_rolled_back(&self, series: &Series) -> bool {
        let last = self.events(series).into_iter().rfind(|event| self.is_ours(event));
        last.is_some_and(|event| event.kind == EventKind::RolledBack)
    }

    /// Whether two events are too close for the points between them to tell them apart.
    pub(crate) fn coincide(one: &PatchEvent, other: &PatchEvent, spacing: i64) -> bool {
        let gap = (one.time - other.end()).max(other.time - one.end());
        gap <= (SAME_CHANGE_POINTS * spacing).min(HOUR)
    }

    /// Whether an event moves a host to a later patch level than ours. That level includes our
    /// patch, so the host stops being a control.
    pub(crate) fn supersedes(&self, event: &PatchEvent) -> bool {
        matches!(event.kind, EventKind::Patched | EventKind::Joined)
            && self.starts.get(event.rollout.as_str()) > self.starts.get(self.rollout)
    }
}
