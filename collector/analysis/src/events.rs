//! Patch events, and how a history of patch levels becomes them.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_summary::EventKind;
use patchwatch_summary::releases::{compare_releases, is_release};

use crate::Labels;
use crate::levels::{LevelChange, PatchLog};

/// One thing that happened to one host or, without a host, to all that a selector matches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PatchEvent {
    pub rollout: String,
    /// Unix milliseconds.
    pub time: i64,
    pub kind: EventKind,
    pub host: Option<String>,
    /// The event applies only to series that have all of these labels.
    pub selector: Labels,
    /// Only the date is known, so the 24 hours from `time` are left out.
    pub whole_day: bool,
}

/// The patch level that a host had at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LevelReading<'a> {
    pub host: &'a str,
    /// Unix milliseconds.
    pub time: i64,
    pub level: &'a str,
}

/// The rollouts that have reached any host, earliest first.
pub fn rollouts(dataset: &crate::Dataset) -> Vec<String> {
    let mut starts: Vec<_> = dataset
        .events
        .iter()
        .filter(|event| event.kind.applies_patch())
        .map(|event| (event.time, event.rollout.as_str()))
        .collect();
    starts.sort_unstable();
    let mut seen = BTreeSet::new();
    starts.into_iter().filter(|(_, id)| seen.insert(*id)).map(|(_, id)| id.to_owned()).collect()
}

impl PatchEvent {
    /// The end of the event: 24 hours after `time` if only its date is known, and otherwise `time` itself.
    pub fn end(&self) -> i64 {
        self.time + if self.whole_day { patchwatch_summary::DAY } else { 0 }
    }

    /// Whether the event happened to the series that has these labels.
    pub fn applies_to(&self, labels: &Labels) -> bool {
        self.host.as_ref().is_none_or(|host| labels.get(crate::label::HOST) == Some(host))
            && self.selector.iter().all(|(name, value)| labels.get(name) == Some(value))
    }
}

/// Turns readings, in any order, into events in time order. A rollout is named by its level.
///
/// A move to an older level rolls back everything applied since. A host first seen at a level that
/// is not the fleet's original one has joined that rollout.
pub fn events_from_levels<'a>(
    readings: impl IntoIterator<Item = LevelReading<'a>>,
) -> Vec<PatchEvent> {
    let mut hosts: BTreeMap<&str, Vec<(i64, &str)>> = BTreeMap::new();
    for reading in readings {
        hosts.entry(reading.host).or_default().push((reading.time, reading.level));
    }
    for history in hosts.values_mut() {
        history.sort_unstable();
        history.dedup_by_key(|(time, _)| *time);
    }
    let lineage = Lineage::new(&hosts);

    let mut events = Vec::new();
    for (host, history) in &hosts {
        let mut event = |kind, level: &str, time| {
            let (rollout, host) = (level.to_owned(), Some((*host).to_owned()));
            events.push(PatchEvent { rollout, time, kind, host, ..PatchEvent::default() });
        };
        let (mut log, mut before) = (PatchLog::default(), None);
        for &(time, level) in history {
            if before == Some(level) {
                continue;
            }
            let change = LevelChange {
                before: before.map(str::to_owned),
                after: Some(level.to_owned()),
                ..LevelChange::default()
            };
            for (kind, rollout) in
                log.record(&[change], level, |later| lineage.moves.contains(&(level, later)))
            {
                match before {
                    Some(_) => event(kind, rollout, time),
                    None if lineage.is_new(level) => event(EventKind::Joined, rollout, time),
                    None => {}
                }
            }
            before = Some(level);
        }
    }
    events.sort_by_key(|event| event.time);
    events
}

/// An event for each time that a host's series went from one role to another.
pub fn role_changes(all: &[crate::Series]) -> Vec<PatchEvent> {
    let mut hosts = BTreeMap::<_, BTreeMap<i64, BTreeSet<_>>>::new();
    for series in all {
        if let Some((host, role)) =
            series.label(crate::label::HOST).zip(series.label(crate::label::ROLE))
        {
            let times = hosts.entry(host).or_default();
            series.points.iter().for_each(|point| {
                times.entry(point.time).or_default().insert(role);
            });
        }
    }
    let mut events = Vec::new();
    for (host, times) in hosts {
        let changes = times
            .values()
            .zip(times.iter().skip(1))
            .filter(|(before, (_, after))| before.is_disjoint(after));
        events.extend(changes.map(|(_, (&time, _))| PatchEvent {
            time,
            kind: EventKind::RoleChanged,
            host: Some(host.into()),
            ..PatchEvent::default()
        }));
    }
    events
}

/// Which patch levels are older than which. This is learned from how hosts moved, since names may not sort by age.
struct Lineage<'a> {
    /// Pairs of older and newer level: the direction of the first move between the two.
    moves: BTreeSet<(&'a str, &'a str)>,
    /// Levels that were there when the data begin, and that no host was patched to.
    originals: BTreeSet<&'a str>,
}

impl<'a> Lineage<'a> {
    fn new(hosts: &BTreeMap<&str, Vec<(i64, &'a str)>>) -> Self {
        let mut changes = Vec::new();
        for history in hosts.values() {
            let mut had = BTreeSet::new();
            for pair in history.windows(2) {
                had.insert(pair[0].1);
                changes.extend(
                    (!had.contains(pair[1].1)).then_some((pair[1].0, pair[0].1, pair[1].1)),
                );
            }
        }
        changes.sort_unstable();
        let mut moves = BTreeSet::new();
        for (_, from, to) in changes {
            if !moves.contains(&(to, from)) {
                moves.insert((from, to));
            }
        }
        // Hosts report at different moments. So a level is original if it is seen before any host's third reading.
        let settled = hosts.values().filter_map(|history| history.get(2)).map(|(time, _)| *time);
        let settled = settled.min().unwrap_or(i64::MAX);
        let firsts = hosts.values().filter_map(|history| history.first());
        let mut originals: BTreeSet<_> =
            firsts.filter(|(time, _)| *time < settled).map(|(_, level)| *level).collect();
        for (_, newer) in &moves {
            originals.remove(newer);
        }
        Self { moves, originals }
    }

    /// Whether a host that is first seen at `level` has joined a rollout. That is so if some host was
    /// patched to this level, or if the level is not an original one. As for live hosts, a kernel
    /// release must also be newer than every original release.
    fn is_new(&self, level: &str) -> bool {
        let is_as_late = |original: &&str| {
            *original == level
                || is_release(level)
                    && is_release(original)
                    && compare_releases(original, level).is_ge()
        };
        self.moves.iter().any(|(_, newer)| *newer == level)
            || !self.originals.iter().any(is_as_late)
    }
}
