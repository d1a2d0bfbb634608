//! Splits each series at its host's patch, or for a control at the typical time of the others'.

use std::collections::BTreeMap;

use crate::history::PatchHistory;
use crate::{EventKind, PatchEvent, Point, Series, label};

/// The time scales of a cohort's data, in milliseconds.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// Between a host's reports.
    pub interval: i64,
    /// The width of the finest points.
    pub point: i64,
}

impl Timing {
    /// After any event, this much is left out: clients reconnect, and caches fill.
    pub(super) fn settling(self) -> i64 {
        18 * self.interval
    }

    /// Less than this after the settling says nothing. A host is "just patched" for a little longer.
    pub(super) fn shortest(self) -> i64 {
        24 * self.interval
    }

    /// A database can take this long to load its data or replay its log.
    pub(super) fn start_up(self) -> i64 {
        crate::steps::START_UP_POINTS * self.interval
    }
}

/// One series of one host, without the points just after its events.
pub(super) struct Timeline<'a> {
    pub(super) series: &'a Series,
    pub(super) host: &'a str,
    pub(super) is_patched: bool,
    /// A later rollout has reached the host, and `after` ends there.
    pub(super) is_superseded: bool,
    /// Empty for a host that was born patched, or took up its role after its patch.
    pub(super) before: Vec<Point>,
    pub(super) after: Vec<Point>,
}

/// The timelines of one metric, grouped by stream and role.
pub(super) fn groups<'a>(
    all: &'a [Series],
    metric: &str,
    history: &PatchHistory<'a>,
    timing: Timing,
) -> Vec<Vec<Timeline<'a>>> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for series in all.iter().filter(|series| series.metric == metric) {
        let kind = [label::STREAM, label::SOURCE, label::ROLE, label::METHOD]
            .map(|name| series.label(name));
        groups.entry(kind).or_default().extend(Timeline::of(series, history, timing));
    }
    let with_placebos = |mut group: Vec<Timeline<'a>>| {
        let mut starts: Vec<_> =
            group.iter().filter_map(|one| one.after.first()).map(|point| point.time).collect();
        starts.sort_unstable();
        let typical = *starts.get(starts.len() / 2)?;
        for control in group.iter_mut().filter(|one| !one.is_patched) {
            control.after = control
                .before
                .split_off(control.before.partition_point(|point| point.time < typical));
        }
        Some(group)
    };
    groups.into_values().filter_map(with_placebos).collect()
}

impl<'a> Timeline<'a> {
    fn of(series: &'a Series, history: &PatchHistory<'a>, timing: Timing) -> Option<Self> {
        let events = history.events(series);
        let own = || events.iter().filter(|event| history.is_ours(event));
        let first = own().next().map_or(i64::MAX, |event| event.time);
        // A later mark under the same name, as for the next wave, does not start the host afresh.
        let undone = own().rfind(|event| !event.kind.applies_patch()).map(|event| event.time);
        let since = own().find(|event| Some(event.time) > undone).map(|event| event.end());
        let is_other_patch = |event: &&&PatchEvent| {
            matches!(event.kind, EventKind::Patched | EventKind::Joined)
                && own().all(|ours| !PatchHistory::coincide(ours, event, timing.interval))
        };
        let others = || events.iter().filter(is_other_patch);
        let is_later = |event: &PatchEvent| {
            since.map_or(history.supersedes(event), |since| event.time > since)
        };
        let until = others().find(|event| is_later(event)).map_or(i64::MAX, |event| event.time);
        let from = others()
            .rfind(|event| event.time < first.min(until))
            .map_or(i64::MIN, |event| event.time);
        let is_settled = |point: &&Point| {
            let last = events
                [..events.partition_point(|event| event.time < point.time + timing.point)]
                .last();
            last.is_none_or(|event| point.time >= event.end() + timing.settling())
        };
        let between = |from, to| {
            series
                .points
                .iter()
                .filter(|point| (from..to).contains(&point.time))
                .filter(is_settled)
                .copied()
                .collect()
        };
        Some(Self {
            series,
            host: series.label(label::HOST)?,
            is_patched: since.is_some(),
            is_superseded: until < i64::MAX,
            before: between(from, first.min(until)),
            after: between(since.unwrap_or(until), until),
        })
    }

    /// The points that others may be compared with.
    pub(super) fn unpatched(&self) -> impl Iterator<Item = &Point> {
        self.before.iter().chain(self.after.iter().filter(|_| !self.is_patched))
    }

    pub(super) fn stream(&self) -> Option<String> {
        self.series.label(label::STREAM).map(str::to_owned)
    }

    /// Whether it times real requests, as a probe does not.
    pub(super) fn is_traffic(&self) -> bool {
        self.series.label(label::SOURCE).is_none_or(crate::data::is_traffic)
    }
}
