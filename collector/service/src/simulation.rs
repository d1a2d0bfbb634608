//! Helpers for a simulated fleet: processing its backlog at once, and removing it.

use patchwatch_store::{Labels, Tier, Time};

use crate::service::Backlog;
use crate::{Error, Result, Service, measurements, patches, rollouts, steps};

/// Removes one agent's hosts, and the imported series that have one of these sets of labels.
pub async fn remove(service: &Service, agent_id: &str, imported: &[Labels]) -> Result<()> {
    for labels in imported {
        service.store.remove_imports(labels).await?;
    }
    Ok(service.store.remove_simulation(agent_id).await?)
}

/// Processes an agent's backlog at once, which the jobs would do over some minutes, and judges the
/// rollouts that have been active `since` then. `progress` is told of three units of work for each host.
pub async fn catch_up(
    service: &Service,
    agent_id: &str,
    since: Time,
    progress: impl Fn(usize),
) -> Result<()> {
    let store = &service.store;
    while patches::examine(store).await? == Backlog::More {}
    store.backdate_simulation(agent_id).await?;
    let roll_up = async || loop {
        let steady = Default::default();
        let minutes = measurements::roll(store, Tier::Reports, |fresh| {
            steps::recent_steps(store, fresh, &steady)
        })
        .await?;
        let hours = measurements::roll(store, Tier::Minutes, async |_| Ok(())).await?;
        if minutes.hosts + hours.hosts == 0 {
            return Ok::<_, Error>(());
        }
        progress(2 * minutes.hosts + hours.hosts);
    };
    tokio::try_join!(roll_up(), roll_up())?;
    steps::slow_steps(service).await?;
    for rollout in store.watched_rollouts().await?.iter().filter(|one| one.active_at >= since) {
        rollouts::refresh(service, &rollout.id).await?;
    }
    Ok(())
}
