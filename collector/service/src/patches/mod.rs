//! Turning hosts' changing fingerprints into patch events and rollouts.

mod changes;
mod events;
mod level;
mod timeline;

use std::collections::btree_map::{BTreeMap, Entry};

use chrono::{TimeDelta, Utc};
use patchwatch_proto::Fingerprint;
use patchwatch_store::{Examined, HistoryTransaction, StateRow, Store, Time, time_of};
use patchwatch_summary::floor;

pub use self::changes::Change;
pub(crate) use self::changes::{BOOT_OPTIONS, DATABASE_FLAG, KERNEL, MICROCODE, MITIGATION, PTI};
pub(crate) use self::events::{declared, events_of, is_marked};
pub(crate) use self::level::{compare_releases, rollout_id, rollout_named};
use crate::Result;
use crate::service::Backlog;

const HOSTS_A_ROUND: i64 = 200;
/// A peer must have this many intervals of history for a newcomer to be compared with it.
const ESTABLISHED_INTERVALS: i64 = 60;
/// No spool is this old, so no late report can fall between older states.
const SETTLED: TimeDelta = TimeDelta::days(30);

/// Brings the patch events of some hosts up to date with their descriptions.
pub(crate) async fn examine(store: &Store) -> Result<Backlog> {
    let Some((mut transaction, hosts)) = store.examine(HOSTS_A_ROUND).await? else {
        return Ok(Backlog::Empty);
    };
    let mut peers = Peers::new();
    let mut examined = Vec::new();
    for history in hosts {
        let joined = match (history.is_whole(), history.states.first()) {
            (true, Some(first)) if !first.examined => {
                joining(&mut transaction, &mut peers, first).await?
            }
            (true, _) => history.joined.clone().map(serde_json::from_value).transpose()?,
            (false, _) => None,
        };
        let (events, redundant) =
            (timeline::events(&history.states, joined)?, redundant(&history.states));
        examined.push(Examined { history, events, redundant });
    }
    transaction.commit(&examined).await?;
    Ok(if examined.len() as i64 > HOSTS_A_ROUND / 4 { Backlog::More } else { Backlog::Empty })
}

/// What a rollout changed on most of its hosts, of one instance type or of all.
pub(crate) async fn typical_changes(
    store: &Store,
    rollout: &str,
    kind: Option<&str>,
) -> Result<Vec<Change>> {
    Ok(Change::all_in(store.commonest_changes(rollout, kind).await?))
}

/// The fingerprints of each instance type's hosts that were there before a time.
type Peers = BTreeMap<(Option<String>, i64), Vec<Fingerprint>>;

/// How a new host differs from its older peers, if it was born into a rollout.
///
/// It must be ahead of them all, unless others have already gone the same way: a fleet that was
/// mixed from the start is no rollout.
async fn joining(
    transaction: &mut HistoryTransaction,
    known: &mut Peers,
    first: &StateRow,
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
            && (ahead.len() == peers.len() || transaction.has_rollout(&rollout.id).await?)
        {
            return Ok(Some(changes.clone()));
        }
    }
    Ok(None)
}

fn redundant(states: &[StateRow]) -> Vec<Time> {
    let settled = Utc::now() - SETTLED;
    let repeats = states.windows(2).filter(|pair| pair[0].description == pair[1].description);
    repeats.map(|pair| pair[1].time).filter(|time| *time < settled).collect()
}
