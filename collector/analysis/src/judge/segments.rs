//! Lays a rollout's events over a series: which points count, and which of them are patched.

use std::collections::BTreeMap;

use crate::time::{HOUR, is_sane};
use crate::{EventKind, PatchEvent, Series, label};

/// Another rollout this many points or fewer from ours cannot be told apart from it.
const SAME_CHANGE_POINTS: i64 = 3;

/// A dataset's events, as they bear on one rollout.
pub(super) struct PatchHistory<'a> {
    pub(super) rollout: &'a str,
    by_host: BTreeMap<Option<&'a str>, Vec<&'a PatchEvent>>,
    /// When each rollout began.
    starts: BTreeMap<&'a str, i64>,
}

/// A stretch of one series in which no other rollout arrives.
pub(super) struct SeriesSegment<'a> {
    pub(super) series: &'a Series,
    /// When the stretch begins, and when the rollout first reaches the series.
    pub(super) epoch: (Option<i64>, Option<i64>),
    /// The series has no point from before the patch.
    pub(super) born_patched: bool,
    /// In time order.
    pub(super) observations: Vec<Observation>,
}

/// One usable point of a segment.
#[derive(Clone, Copy)]
pub(super) struct Observation {
    pub(super) time: i64,
    /// The value as it was given.
    pub(super) measured: f64,
    /// The logarithm, signed so that higher is worse.
    pub(super) value: f64,
    /// The logarithm of the load.
    pub(super) load: Option<f64>,
    pub(super) patched: bool,
    /// The time since the last event of any kind, which may have emptied the caches.
    pub(super) age: Option<i64>,
}

impl<'a> PatchHistory<'a> {
    pub(super) fn new(events: &'a [PatchEvent], rollout: &'a str) -> Self {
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
    pub(super) fn events(&self, series: &Series) -> Vec<&'a PatchEvent> {
        let hosts = std::iter::once(None).chain(series.label(label::HOST).map(Some));
        let mut events: Vec<&'a PatchEvent> = Vec::new();
        for host in hosts {
            events.extend(self.by_host.get(&host).into_iter().flatten());
        }
        events.retain(|event| event.applies_to(&series.labels));
        events.sort_by_key(|event| (event.time, event.kind.applies_patch()));
        events
    }

    pub(super) fn is_ours(&self, event: &PatchEvent) -> bool {
        event.rollout == self.rollout && event.kind != EventKind::Restarted
    }

    /// The event that first brought the rollout to a series.
    pub(super) fn arrival(&self, series: &Series) -> Option<&'a PatchEvent> {
        self.events(series).into_iter().find(|e| self.is_ours(e) && e.kind.applies_patch())
    }

    pub(super) fn is_rolled_back(&self, series: &Series) -> bool {
        let last = self.events(series).into_iter().rfind(|event| self.is_ours(event));
        last.is_some_and(|event| event.kind == EventKind::RolledBack)
    }

    /// Whether two events are too close for the points between them to tell them apart.
    pub(super) fn coincide(one: &PatchEvent, other: &PatchEvent, spacing: i64) -> bool {
        let gap = (one.time - other.end()).max(other.time - one.end());
        gap <= (SAME_CHANGE_POINTS * spacing).min(HOUR)
    }

    /// Cuts a series at each other rollout, so that stacked patches are judged apart.
    pub(super) fn segments(&self, series: &'a Series, spacing: i64) -> Vec<SeriesSegment<'a>> {
        let events = self.events(series);
        let arrival = self.arrival(series);
        let mut points: Vec<_> =
            series.points.iter().filter_map(|point| Some((point, point.log_value()?))).collect();
        points.sort_by(|a, b| a.0.time.cmp(&b.0.time).then(a.1.total_cmp(&b.1)));
        let first_time = points.first().map(|(point, _)| point.time);
        let born_patched = arrival.is_some_and(|event| Some(event.time) <= first_time);
        let segment = |start, born_patched| SeriesSegment {
            series,
            epoch: (start, arrival.map(|event| event.time)),
            born_patched,
            observations: Vec::new(),
        };

        let sign = if series.higher_is_better { -1.0 } else { 1.0 };
        // A live point covers the time up to the next one, so one with an event in that time
        // mixes both states and is dropped.
        let covers = if spacing <= HOUR { spacing } else { 0 };
        let mut segments = vec![segment(None, born_patched)];
        let mut upcoming = events.iter().peekable();
        let (mut patched, mut last_event, mut resumes) = (false, None, i64::MIN);
        for (point, value) in points {
            while let Some(event) = upcoming.next_if(|event| event.time <= point.time) {
                (last_event, resumes) = (Some(event.time), resumes.max(event.end()));
                if self.is_ours(event) {
                    patched = event.kind.applies_patch();
                } else if event.kind != EventKind::Restarted
                    && !events.iter().any(|e| self.is_ours(e) && Self::coincide(e, event, spacing))
                {
                    if arrival.is_none() && self.supersedes(event) {
                        return segments;
                    }
                    segments.push(segment(
                        Some(event.time),
                        born_patched && Some(event.time) <= first_time,
                    ));
                }
            }
            let straddles = upcoming.peek().is_some_and(|event| event.time < point.time + covers);
            if let Some(segment) =
                segments.last_mut().filter(|_| point.time >= resumes && !straddles)
            {
                let (time, measured, load) = (point.time, point.value, point.log_load());
                let age = last_event.map(|event| time - event);
                let value = sign * value;
                segment.observations.push(Observation {
                    time,
                    measured,
                    value,
                    load,
                    patched,
                    age,
                });
            }
        }
        segments
    }

    /// Whether an event moves a host to a later patch level than ours. That level includes our
    /// patch, so the host stops being a control.
    fn supersedes(&self, event: &PatchEvent) -> bool {
        matches!(event.kind, EventKind::Patched | EventKind::Joined)
            && self.starts.get(event.rollout.as_str()) > self.starts.get(self.rollout)
    }
}
