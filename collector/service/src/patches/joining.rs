//! Whether a new host already had a rollout's patch when it first appeared.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use chrono::TimeDelta;
use patchwatch_analysis::EventKind;
use patchwatch_proto::Fingerprint;
use patchwatch_store::{Examined, HistoryTransaction, StateRow, time_of};
use patchwatch_summary::{floor, releases};

use super::{changes, level};
use crate::Result;
use crate::patches::Change;

/// A peer must have this many intervals of history for a newcomer to be compared with it.
const ESTABLISHED_INTERVALS: i64 = 60;

/// The fingerprints of each instance type's hosts that were there before a time.
pub(super) type Peers = BTreeMap<(Option<String>, i64), Vec<Fingerprint>>;

/// How a new host differs from its older peers, if it first appeared with a rollout's patch.
///
/// The host must be at a later level than all of its peers, unless that rollout already exists. A fleet that has
/// had mixed levels from the start is not a rollout. `round` holds the older hosts whose events are not yet stored.
pub(super) async fn joining(
    transaction: &mut HistoryTransaction,
    known: &mut Peers,
    first: &StateRow,
    round: &[Examined],
) -> Result<Option<Vec<Change>>> {
    let host = &first.description;
    let Some(own) = &host.fingerprint else { return Ok(None) };
    // Rounded, so that hosts that arrive together share one look at their peers.
    let interval = i64::from(host.interval_ms);
    let before =
        floor(first.time.timestamp_millis() - ESTABLISHED_INTERVALS * interval, 2 * interval);
    let peers = match known.entry((host.instance_type.clone(), before)) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => entry
            .insert(transaction.established(host.instance_type.as_deref(), time_of(before)).await?),
    };
    let differences = peers.iter().map(|peer| changes::between(peer, own));
    let ahead: Vec<_> = differences.filter(|changes| level::is_advance(changes)).collect();
    for changes in &ahead {
        if let Some(rollout) = level::reached_by(changes)
            && (ahead.len() == peers.len()
                || round
                    .iter()
                    .flat_map(|one| &one.events)
                    .any(|event| event.rollout.as_ref() == Some(&rollout))
                || transaction.has_rollout(&rollout.id).await?)
        {
            return Ok(Some(changes.clone()));
        }
    }
    Ok(None)
}

/// Has newer hosts examined again. Late reports in this round may show that they had older peers
/// after all, or that a rollout had already begun.
pub(super) async fn reconsider_later_hosts(
    transaction: &mut HistoryTransaction,
    round: &[Examined],
) -> Result<()> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for Examined { history, events } in round.iter().filter(|one| one.history.first_is_new) {
        let StateRow { time, description: host, .. } = &history.states[0];
        let established =
            *time + TimeDelta::milliseconds(ESTABLISHED_INTERVALS * i64::from(host.interval_ms));
        let joined = events.first().is_some_and(|event| event.kind == EventKind::Joined);
        let kernel = host.fingerprint.as_ref().and_then(|print| print.kernel.as_deref());
        kinds
            .entry(host.instance_type.as_deref())
            .or_default()
            .extend(kernel.map(|kernel| (established, kernel, joined)));
    }
    for (kind, elders) in kinds {
        let Some(earliest) = elders.iter().map(|(time, ..)| *time).min() else { continue };
        let mut later = transaction.newcomers(kind, earliest).await?;
        later.retain(|host| {
            round.iter().all(|one| one.history.id != host.id)
                && elders.iter().any(|&(established, kernel, joined)| {
                    established < host.first_seen
                        && (joined && host.kernel == kernel
                            || releases::compare_releases(&host.kernel, kernel).is_gt())
                })
        });
        transaction.reconsider(&Vec::from_iter(later.iter().map(|host| host.id))).await?;
    }
    Ok(())
}
