//! Splits a track at its events, to find which blocks are patched and which can be compared at all.

use std::collections::{BTreeMap, BTreeSet};

use super::row::FEWEST_BLOCKS;
use crate::history::PatchHistory;
use crate::time::HOUR;
use crate::{EventKind, Measure, PatchEvent};

/// The time from one event of a track to its next.
#[derive(Clone, Copy, Debug)]
pub(super) struct Period {
    pub(super) begins: i64,
    /// Later than `begins` where only the day of the event is known.
    pub(super) counts_from: i64,
    pub(super) state: State,
    /// How many other rollouts had come by then. Levels are compared only within one stretch.
    pub(super) stretch: u32,
    /// When the host's caches were last emptied.
    pub(super) cold_since: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum State {
    Unpatched,
    Patched,
    /// Patched, and since reached by another rollout that the controls do not have.
    Confounded,
    /// At a later patch level, without ever having had ours.
    Superseded,
}

/// The events of one measure's tracks.
pub(super) struct Timeline<'h, 'a> {
    history: &'h PatchHistory<'a>,
    /// When the rollout first reached any track.
    pub(super) arrival: Option<i64>,
    /// Other declared events (marks) that apply to every host, including the controls, which therefore cancel them.
    shared: BTreeSet<(&'a str, i64)>,
    /// Two rollouts this close leave too few blocks between them to tell them apart.
    same_time: i64,
}

impl<'h, 'a> Timeline<'h, 'a> {
    pub(super) fn new(measure: &Measure, history: &'h PatchHistory<'a>) -> Self {
        let grid = &measure.grid;
        let (mut tracks, mut marks) = (Vec::new(), BTreeMap::<_, usize>::new());
        for track in &measure.tracks {
            let Some((first, last)) = track.lifetime(grid) else { continue };
            let mut arrival = None;
            for event in history.events(track.labels) {
                if history.is_ours(event) {
                    arrival = arrival.or(Some(event.time));
                } else if event.kind == EventKind::Declared && (first..last).contains(&event.time) {
                    *marks.entry((event.rollout.as_str(), event.time)).or_default() += 1;
                }
            }
            tracks.push((first..last, arrival));
        }
        let arrival = tracks.iter().filter_map(|(_, arrival)| *arrival).min();
        let (begin, patch) = (grid.starts.first().copied().unwrap_or(0), arrival.unwrap_or(0));
        let same_time = (FEWEST_BLOCKS as i64 + 2) * grid.width.min(HOUR);
        marks.retain(|&(_, time), marked| {
            let running = || tracks.iter().filter(|(life, _)| life.contains(&time));
            let is_control =
                |own: &Option<i64>| own.is_none_or(|own| own > time.max(patch) + same_time);
            // An earlier mark may have moved each host differently. It ends the baseline, unless
            // little of the baseline would be left.
            let is_early = 4 * (patch - time) > patch - begin;
            !is_early && running().count() == *marked && running().any(|(_, own)| is_control(own))
        });
        Self { history, arrival, shared: marks.into_keys().collect(), same_time }
    }

    /// The periods of a track that has these `events`, in time order. The first begins before all.
    pub(super) fn periods(&self, events: &[&PatchEvent]) -> Vec<Period> {
        let ours = Vec::from_iter(events.iter().filter(|event| self.history.is_ours(event)));
        let mut now = Period {
            begins: i64::MIN,
            counts_from: i64::MIN,
            state: State::Unpatched,
            stretch: 0,
            cold_since: None,
        };
        let mut periods = vec![now];
        for event in events {
            let is_ours = self.history.is_ours(event);
            if is_ours {
                // Marking the same rollout again, as for its next wave, changes nothing for a host that already has it.
                if event.kind == EventKind::Declared && now.state != State::Unpatched {
                    continue;
                }
                now.state =
                    if event.kind.applies_patch() { State::Patched } else { State::Unpatched };
            } else if self.shared.contains(&(&event.rollout, event.time)) {
                continue;
            } else if event.kind.has_rollout() && !ours.iter().any(|own| self.coincide(own, event))
            {
                match now.state {
                    State::Patched | State::Confounded => now.state = State::Confounded,
                    _ if ours.is_empty() && self.history.supersedes(event) => {
                        now.state = State::Superseded;
                    }
                    _ => now.stretch += 1,
                }
            }
            if is_ours || event.kind != EventKind::Declared {
                now.cold_since = Some(event.time);
            }
            now.begins = event.time;
            now.counts_from = now.counts_from.max(event.end());
            periods.push(now);
        }
        periods
    }

    /// Whether another rollout came together with ours, so that its cost counts as ours.
    pub(super) fn coincide(&self, ours: &PatchEvent, other: &PatchEvent) -> bool {
        (ours.time - other.end()).max(other.time - ours.end()) <= self.same_time
    }
}
