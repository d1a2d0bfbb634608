//! A dataset's events, seen from the rollout that is being judged, which the code calls "ours".

use std::collections::BTreeMap;

use crate::time::is_sane;
use crate::{EventKind, Labels, PatchEvent, label};

pub(crate) struct PatchHistory<'a> {
    pub(crate) rollout: &'a str,
    /// In time order. An event that names no host is under `None`.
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

    /// Everything that happened to the series with these labels, in time order.
    pub(crate) fn events(&self, labels: &Labels) -> Vec<&'a PatchEvent> {
        let host = labels.get(label::HOST).map(String::as_str);
        let mut events: Vec<&'a PatchEvent> = Vec::new();
        for key in std::iter::once(None).chain(host.map(Some)) {
            events.extend(self.by_host.get(&key).into_iter().flatten());
        }
        events.retain(|event| event.applies_to(labels));
        events.sort_by_key(|event| (event.time, event.kind.applies_patch()));
        events
    }

    pub(crate) fn is_ours(&self, event: &PatchEvent) -> bool {
        event.rollout == self.rollout && event.kind.has_rollout()
    }

    /// The event that first brought the rollout to a series.
    pub(crate) fn arrival(&self, labels: &Labels) -> Option<&'a PatchEvent> {
        let brings = |event: &&PatchEvent| self.is_ours(event) && event.kind.applies_patch();
        self.events(labels).into_iter().find(brings)
    }

    pub(crate) fn is_rolled_back(&self, labels: &Labels) -> bool {
        let last = self.events(labels).into_iter().rfind(|event| self.is_ours(event));
        last.is_some_and(|event| event.kind == EventKind::RolledBack)
    }

    /// Whether an event moves a host to a later patch level than ours. That level includes our
    /// patch, so the host stops being a control.
    pub(crate) fn supersedes(&self, event: &PatchEvent) -> bool {
        matches!(event.kind, EventKind::Patched | EventKind::Joined)
            && self.starts.get(event.rollout.as_str()) > self.starts.get(self.rollout)
    }
}
