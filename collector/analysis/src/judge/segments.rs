//! Lays a rollout's events over a series: which points count, and which of them are patched.

use crate::Series;
use crate::history::PatchHistory;
use crate::time::HOUR;

/// A stretch of one series in which no other rollout arrives.
pub(super) struct SeriesSegment<'a> {
    pub(super) series: &'a Series,
    /// When the stretch begins, and when the rollout first reaches the series.
    pub(super) epoch: (Option<i64>, Option<i64>),
    /// The series has no point from before the patch.
    pub(super) born_patched: bool,
    /// The host of its cluster whose unpatched points it has taken over.
    pub(super) donor: Option<&'a str>,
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
            donor: None,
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
                } else if event.kind.has_rollout()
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
}
