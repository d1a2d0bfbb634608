//! Putting the list of hosts right: renaming, merging and deleting.

use chrono::TimeDelta;
use patchwatch_proto::check_name;
use patchwatch_store::HostRow;
use serde::Deserialize;
use utoipa::ToSchema;

use super::hosts::{find, removal, rollouts_about};
use super::state::HostState;
use crate::error::require;
use crate::labels::is_simulated;
use crate::{Error, Result, Service};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Renaming {
    /// The new name. The agent may go on reporting under the old one.
    to: String,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Merging {
    /// The host that takes over its history.
    into: String,
}

pub async fn rename(service: &Service, name: &str, Renaming { to }: Renaming) -> Result<()> {
    check_name("the new name", &to)?;
    require(
        !matches!(&*to, "." | ".."),
        "the new name cannot be a URL's path segment; choose another",
    )?;
    let host = find(service, name).await?;
    if !service.store.observers(&[name]).await?.is_empty() {
        return Err(Error::Conflict(format!(
            "other hosts time requests to {name:?} under that name, and those would no longer be judged; keep the name"
        )));
    }
    match service.store.rename_host(&host, &to).await? {
        true => Ok(()),
        false => Err(Error::Conflict(format!(
            "another host has the name {to:?}; if it is the same machine, merge the two"
        ))),
    }
}

/// For one machine that has reported under two names, one after the other.
pub async fn merge(service: &Service, name: &str, Merging { into }: Merging) -> Result<()> {
    let (old, kept) = (find(service, name).await?, find(service, &into).await?);
    require(old.id != kept.id, "those are one host; name two")?;
    require(
        is_simulated(&old.labels) == is_simulated(&kept.labels),
        "one of those is simulated; merge only real hosts",
    )?;
    require_stopped(&old, "merged away")?;
    let overlap = old.newest.min(kept.newest) - old.first_seen.max(kept.first_seen);
    if overlap > TimeDelta::milliseconds(2 * i64::from(old.interval_ms)) {
        return Err(Error::Conflict(format!(
            "{name:?} and {into:?} reported at the same time, so they are two machines; retire or delete one"
        )));
    }
    Ok(service.store.merge_hosts(&old, &kept).await?)
}

/// Deletes a host with all that it measured. Its instance type's merged hours keep its share.
pub async fn delete(service: &Service, actor: &str, name: &str) -> Result<()> {
    let host = find(service, name).await?;
    require_stopped(&host, "deleted")?;
    let rollouts = rollouts_about(service, &host).await?;
    let entries = removal(&rollouts, actor, &format!("Deleted {}.", host.name));
    Ok(service.store.delete_host(host.id, &entries).await?)
}

fn require_stopped(host: &HostRow, what: &str) -> Result<()> {
    if HostState::of(host) == HostState::Reporting {
        return Err(Error::Conflict(format!(
            "{:?} still reports, and would come back if it were {what}; stop its agent, retire it, and ask again",
            host.name
        )));
    }
    Ok(())
}
