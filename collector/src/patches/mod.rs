//! Turning hosts' changing fingerprints into patch events and rollouts.

mod changes;
mod level;
mod timeline;

use chrono::{TimeDelta, Utc};
use patchwatch_store::{Examination, HostId, HostState, Store, Time};

pub(crate) use self::changes::Change;
pub(crate) use self::level::{rollout_id, rollout_named};
use crate::jobs::Round;

const HOSTS_A_ROUND: i64 = 200;
/// A peer must have this many intervals of history for a newcomer to be compared with it.
const ESTABLISHED_INTERVALS: i64 = 60;
/// No spool is this old, so no late report can fall between older states.
const SETTLED: TimeDelta = TimeDelta::days(30);

/// Brings the patch events of some hosts up to date with their descriptions.
pub(crate) async fn examine(store: &Store) -> anyhow::Result<Round> {
    let Some((mut examination, hosts)) = store.examine(HOSTS_A_ROUND).await? else {
        return Ok(Round::Done);
    };
    for &host in &hosts {
        examine_host(&mut examination, host).await?;
    }
    examination.commit().await?;
    Ok(if hosts.len() as i64 == HOSTS_A_ROUND { Round::Again } else { Round::Done })
}

/// What a rollout changed on most of its hosts, of one instance type or of all.
pub(crate) async fn typical_changes(
    store: &Store,
    rollout: &str,
    kind: Option<&str>,
) -> anyhow::Result<Vec<Change>> {
    let changes = store.commonest_changes(rollout, kind).await?;
    Ok(changes.map(serde_json::from_value).transpose()?.unwrap_or_default())
}

async fn examine_host(examination: &mut Examination, host: HostId) -> anyhow::Result<()> {
    let (name, states) = examination.states(host).await?;
    let Some(first) = states.first() else { return Ok(()) };
    let whole = (states.len() as i64) < Examination::MOST_STATES;
    let joined = match (whole, first.examined) {
        (false, _) => None,
        (true, false) => joining(examination, first).await?,
        (true, true) => {
            examination.joining_changes(host).await?.map(serde_json::from_value).transpose()?
        }
    };
    let events = timeline::events(&states, joined)?;
    let from = if whole { first.time } else { first.time + TimeDelta::milliseconds(1) };
    examination.replace_events(host, from, &events).await?;
    Ok(examination.settle((host, &name), &states, &redundant(&states)).await?)
}

/// How a new host differs from its older peers, if it was born into a rollout.
///
/// It must be ahead of them all, unless others have already gone the same way: a fleet that was
/// mixed from the start is no rollout.
async fn joining(
    examination: &mut Examination,
    first: &HostState,
) -> anyhow::Result<Option<Vec<Change>>> {
    let host = &first.description;
    let Some(own) = &host.fingerprint else { return Ok(None) };
    let before =
        first.time - TimeDelta::milliseconds(ESTABLISHED_INTERVALS * i64::from(host.interval_ms));
    let peers = examination.established(host.instance_type.as_deref(), before).await?;
    let differences = peers.iter().map(|peer| changes::between(peer, own));
    let ahead: Vec<_> = differences.filter(|changes| level::is_advance(changes)).collect();
    for changes in &ahead {
        if let Some(rollout) = level::reached_by(changes)
            && (ahead.len() == peers.len() || examination.has_rollout(&rollout.id).await?)
        {
            return Ok(Some(changes.clone()));
        }
    }
    Ok(None)
}

fn redundant(states: &[HostState]) -> Vec<Time> {
    let settled = Utc::now() - SETTLED;
    let repeats = states.windows(2).filter(|pair| pair[0].description == pair[1].description);
    repeats.map(|pair| pair[1].time).filter(|time| *time < settled).collect()
}
