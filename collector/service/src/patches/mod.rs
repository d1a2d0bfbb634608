//! Turning hosts' changing fingerprints into patch events and rollouts.

mod builds;
mod changes;
mod events;
mod joining;
mod labels;
mod level;
mod timeline;

use std::time::Duration;

use patchwatch_store::{Examined, Store};

pub use self::changes::Change;
pub(crate) use self::changes::{
    BOOT_OPTIONS, DATABASE_FLAG, KERNEL, KERNEL_BUILD, LIVE_PATCHES, MICROCODE, MITIGATION, PTI,
};
pub(crate) use self::events::{declared, events_of, is_marked};
pub(crate) use self::labels::{LabelHistory, labels_during};
pub(crate) use self::level::{rollout_awaited, rollout_id, rollout_named};
use crate::Result;
use crate::service::Backlog;

/// How long a question waits for the changes that hosts have reported to become events.
const PATIENCE: Duration = Duration::from_secs(5);
const HOSTS_PER_ROUND: i64 = 200;

/// Brings the patch events of some hosts up to date with their descriptions.
pub(crate) async fn examine(store: &Store) -> Result<Backlog> {
    let Some((mut transaction, mut hosts)) = store.examine(HOSTS_PER_ROUND).await? else {
        return Ok(Backlog::Empty);
    };
    hosts.sort_by_key(|host| host.states[0].time);
    let mut peers = joining::Peers::new();
    let mut examined = Vec::new();
    for history in hosts {
        let joined = match (history.is_whole(), history.states.first()) {
            (true, Some(first)) if history.first_is_new => {
                joining::joining(&mut transaction, &mut peers, first, &examined).await?
            }
            (true, _) => history.joined.clone().map(serde_json::from_value).transpose()?,
            (false, _) => None,
        };
        examined.push(Examined { events: timeline::events(&history.states, joined)?, history });
    }
    joining::reconsider_later_hosts(&mut transaction, &examined).await?;
    transaction.commit(&examined).await?;
    Ok(if examined.len() as i64 > HOSTS_PER_ROUND / 4 { Backlog::More } else { Backlog::Empty })
}

/// What a rollout changed on most of its hosts, of one instance type or of all.
pub(crate) async fn typical_changes(
    store: &Store,
    rollout: &str,
    kind: Option<&str>,
) -> Result<Vec<Change>> {
    Ok(Change::all_in(store.commonest_changes(rollout, kind).await?))
}

/// Whether every change that hosts have reported became an event in good time.
pub(crate) async fn examine_all(store: &Store) -> Result<bool> {
    let all = async {
        loop {
            examine(store).await?;
            if !store.has_unexamined_states().await? {
                return Ok(true);
            }
            // Another collector, or this one's job, may be at it.
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(PATIENCE, all).await.unwrap_or(Ok(false))
}
