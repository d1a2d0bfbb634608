//! What each host's labels were at any time.
//!
//! Only a change from one value to another is history. A label that appears counts from the
//! beginning, since it was true before anyone wrote it down.

use std::collections::BTreeMap;

use patchwatch_analysis::{EventKind, label};
use patchwatch_store::{HostId, HostRow, Labels, Store, Time};

use super::Change;
use crate::Result;

const LABEL: &str = "labels.";

#[derive(Default)]
pub(crate) struct LabelHistory(BTreeMap<HostId, Vec<(i64, Change)>>);

/// Takes `new` into the labels `known` so far, and returns the event that this makes, if any.
pub(super) fn update(known: &mut Labels, new: &Labels) -> Option<(EventKind, Vec<Change>)> {
    let changed = new.iter().filter_map(|(name, value)| {
        let before = known.insert(name.clone(), value.clone()).filter(|before| before != value)?;
        Some(Change {
            setting: format!("{LABEL}{name}"),
            before: Some(before),
            after: Some(value.clone()),
        })
    });
    let changes: Vec<_> = changed.collect();
    let is_role =
        changes.iter().any(|change| change.setting.strip_prefix(LABEL) == Some(label::ROLE));
    (!changes.is_empty())
        .then_some((if is_role { EventKind::RoleChanged } else { EventKind::Relabelled }, changes))
}

impl LabelHistory {
    pub(crate) async fn load(store: &Store, from: Time) -> Result<Self> {
        let mut history = Self::default();
        for row in store.label_events(from).await? {
            let changes = Change::all_in(row.changes)
                .into_iter()
                .map(|change| (row.time.timestamp_millis(), change));
            history.0.entry(row.host_id).or_default().extend(changes);
        }
        Ok(history)
    }

    /// The host's `wanted` labels from each time on, earliest first. The first time is `i64::MIN`.
    pub(crate) fn stretches(
        &self,
        host: &HostRow,
        wanted: impl Fn(&str) -> bool,
    ) -> Vec<(i64, Labels)> {
        let changes = self.0.get(&host.id).into_iter().flatten().filter_map(|(time, change)| {
            let name = change.setting.strip_prefix(LABEL).filter(|name| wanted(name))?;
            Some((*time, name.to_owned(), change.before.clone()?, change.after.clone()?))
        });
        let mut first: Labels =
            host.labels.clone().into_iter().filter(|(name, _)| wanted(name)).collect();
        first.extend(changes.clone().rev().map(|(_, name, before, _)| (name, before)));
        let mut stretches = vec![(i64::MIN, first.clone())];
        for (time, name, _, after) in changes {
            first.insert(name, after);
            stretches.pop_if(|(since, _)| *since == time);
            stretches.push((time, first.clone()));
        }
        stretches
    }
}

/// The labels of the stretch that holds all of the block at `time`. A block with a change has none.
pub(crate) fn labels_during<T>(stretches: &[(i64, T)], time: i64, width_ms: i64) -> Option<&T> {
    let (since, labels) =
        stretches[..stretches.partition_point(|(since, _)| *since < time + width_ms)].last()?;
    (*since <= time).then_some(labels)
}
