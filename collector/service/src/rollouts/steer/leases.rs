//! How each leased host is doing, and the end of its lease.

use chrono::{DateTime, TimeDelta, Utc};
use patchwatch_analysis::{label, span_in_words};
use patchwatch_plan::Health;
use patchwatch_store::{HostRow, LeaseRow};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::fleet::{Fleet, Readings};
use super::health::{REPORTS, Reading, is_reporting};
use crate::journal::EntryKind;
use crate::{Result, Service};

/// A host gets its permit just before it restarts, so its reports in the next few intervals may be
/// from before the restart. For that wait, an interval counts as at most this long.
const LONGEST_INTERVAL_MS: i32 = 10_000;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Lease {
    pub host: String,
    pub since: DateTime<Utc>,
    /// In a sentence.
    pub state: String,
    /// It has booted again, and still has the level that it was to leave.
    pub is_unchanged: bool,
    /// It has not come back, or not on the right level. That stops the rollout.
    pub is_lost: bool,
}

/// Ends the leases of the rollout that are over. Returns those that are left, and how many ended.
pub(super) async fn settle(
    service: &Service,
    fleet: &mut Fleet,
    readings: &mut Readings,
) -> Result<(Vec<Lease>, usize)> {
    let hosts = fleet.exposure.hosts.iter();
    let leased = Vec::from_iter(hosts.filter(|host| fleet.lease(host).is_some()));
    fleet.read_health(&service.store, &leased, readings).await?;
    let (mut open, mut ended) = (Vec::new(), Vec::new());
    for (host, lease) in leased.into_iter().filter_map(|host| Some((host, fleet.lease(host)?))) {
        let reading = readings.get(&host.id).copied().unwrap_or_default();
        if let Some(text) = why_over(service, fleet, (host, lease), reading) {
            let entry = EntryKind::Returned.entry(&lease.rollout_id, None, text);
            if service.store.end_lease(lease, entry).await? {
                ended.push(host.id);
                continue;
            }
        }
        open.push(watch(service, fleet, (host, lease), reading.health).await?);
    }
    fleet.leases.retain(|host, _| !ended.contains(host));
    Ok((open, ended.len()))
}

fn why_over(
    service: &Service,
    fleet: &Fleet,
    (host, lease): (&HostRow, &LeaseRow),
    found: Reading,
) -> Option<String> {
    if host.retired {
        return Some(format!("{} was retired or replaced, which ends its permit.", host.name));
    }
    let is_well = match found.health {
        Health::Silent => false,
        Health::LagUnseen if fleet.terms.is_unchecked(&host.labels) => true,
        health => health == Health::Well || !lease.was_serving,
    };
    let quiet =
        TimeDelta::milliseconds((REPORTS * host.interval_ms.min(LONGEST_INTERVAL_MS)).into());
    let is_settled = found.reports > 1 && host.last_seen >= lease.asked_at + quiet;
    // A host that got its permit before the rollout changed direction may still be about to restart.
    let may_yet_go = lease.rolls_back != fleet.rolls_back
        && fleet.boot_id(host) == lease.boot_id
        && Utc::now() - lease.asked_at < service.settings.boot_time();
    (fleet.is_done(host) && is_well && is_settled && !may_yet_go && !is_second_primary(fleet, host))
        .then(|| {
            let level = if fleet.rolls_back { "rolled back" } else { "patched" };
            let took = span_in_words((Utc::now() - lease.granted_at).num_milliseconds());
            format!("{} is {level} and well, {took} after its permit.", host.name)
        })
}

async fn watch(
    service: &Service,
    fleet: &Fleet,
    (host, lease): (&HostRow, &LeaseRow),
    health: Health,
) -> Result<Lease> {
    let is_unchanged = lease.rolls_back == fleet.rolls_back
        && fleet.boot_id(host) != lease.boot_id
        && !fleet.is_done(host);
    let is_second = is_second_primary(fleet, host);
    let is_up = match health {
        _ if is_second => false,
        Health::Silent => false,
        Health::Down | Health::NotReplicating => !lease.was_serving,
        _ => true,
    };
    if is_up && !is_unchanged {
        service.store.note_up(host.id).await?;
    }
    // A new kernel shows at once, but a live patch may load late, and a mark is only made after the boot.
    let is_overdue = Utc::now() - lease.up_at > service.settings.boot_time();
    let state = match health {
        _ if is_unchanged => "has booted again, and its patch level has not changed".into(),
        _ if is_second => "has come back as a second primary; make it a replica again".into(),
        Health::Well if !fleet.is_done(host) => "has its permit, and has not changed yet".into(),
        Health::Well => "has just come back".into(),
        health => health.in_words(),
    };
    Ok(Lease {
        host: host.name.clone(),
        since: lease.granted_at,
        state: format!("{} {state}.", host.name),
        is_unchanged,
        is_lost: is_unchanged && fleet.release.is_some() || (is_unchanged || !is_up) && is_overdue,
    })
}

/// A replica that has lost its standby setting starts as a primary, and then looks healthy.
fn is_second_primary(fleet: &Fleet, host: &HostRow) -> bool {
    label::is_primary(&host.labels)
        && !fleet.terms.is_unchecked(&host.labels)
        && fleet.others(host).any(|other| label::is_primary(&other.labels) && is_reporting(other))
}
