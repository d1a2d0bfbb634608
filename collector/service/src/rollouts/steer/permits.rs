//! "May this host go now?"

use std::time::Duration;

use chrono::Utc;
use patchwatch_plan::{Health, Ruling, Step};
use patchwatch_proto::{Permit, PermitDecision};
use patchwatch_store::{HostId, HostRow, NewLease, Store};
use serde::{Deserialize, Serialize};
use utoipa::IntoParams;

use super::fleet::Fleet;
use super::health::is_reporting;
use super::step::{Started, Worked, recent, start_of, work_out};
use crate::journal::EntryKind;
use crate::rollouts::exposure::cluster;
use crate::rollouts::judge::find;
use crate::{Error, Result, Service, follows};

/// Before a host is told to go, each member of its cluster must have reported since it asked. Members
/// that report more seldom than in half of this time are not waited for.
const PATIENCE: Duration = Duration::from_secs(24);

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct PermitQuery {
    /// By default, the latest started rollout that has the host still to change.
    pub rollout: Option<String>,
    /// Ask for a permit to roll the host back.
    pub back: bool,
}

/// Who asks.
#[derive(Clone, Copy)]
pub enum Asker<'a> {
    /// A deploy tool, with its token's name.
    Tool(&'a str),
    /// The host's agent, which knows only the name that it reports under.
    Agent(&'a str),
}

/// Asking again is safe: it checks everything again, and keeps the same lease.
pub async fn permit(
    service: &Service,
    asker: Asker<'_>,
    name: &str,
    query: &PermitQuery,
) -> Result<Permit> {
    let (service, asked_at) = (&service.for_gates(false), Utc::now());
    let host = find_host(&service.store, asker, name).await?;
    let started = match whose(service, &host, query).await? {
        Ok(started) => started,
        Err(answer) => return Ok(answer),
    };
    if let Some(answer) = refusal(&started, &host, query.back) {
        return Ok(answer);
    }
    let rollout = find(service, &started.rollout).await?;
    let fleet = Fleet::load(&service.store, &rollout, (started.terms.clone(), query.back)).await?;
    let own = fleet.exposure.hosts.iter().find(|one| one.id == host.id).unwrap_or(&host);
    // A host that is to be rolled back may well be down.
    let checked = Vec::from_iter(fleet.others(own).chain(Some(own).filter(|_| !query.back)));
    if let Some(doubt) = follows::why_stored_state_is_unreliable(&service.store, &checked).await? {
        return Ok(answer(PermitDecision::Wait, &started, doubt));
    }
    let members = fleet.others(own).chain([own]).filter(|one| {
        is_reporting(one) && 2 * u128::from(one.interval_ms.unsigned_abs()) <= PATIENCE.as_millis()
    });
    let members = Vec::from_iter(members.map(|one| one.id));
    if let Some(late) = await_reports(&service.store, &members, asked_at).await? {
        let reason = format!("{late} has not reported since the question.");
        return Ok(answer(PermitDecision::Wait, &started, reason));
    }
    let worked = work_out(service, &started.rollout, true).await?;
    match refusal(&worked.started, &host, query.back) {
        Some(answer) => Ok(answer),
        None => grant(&service.store, asker, &worked, host.id).await,
    }
}

/// Says whether a host's lease is over. Asking never grants or renews a permit.
pub async fn returned(service: &Service, name: &str) -> Result<Permit> {
    let host = find_host(&service.store, Asker::Tool(""), name).await?;
    let leases = service.store.leases().await?;
    let mut permit = Permit {
        decision: PermitDecision::Done,
        rollout: None,
        reason: format!("{} holds no permit any more.", host.name),
    };
    if let Some(row) = leases.iter().find(|lease| lease.host_id == host.id) {
        let started = recent(service, &start_of(&service.store, &row.rollout_id).await?).await?;
        if let Some(lease) = started.leases.iter().find(|lease| lease.host == host.name) {
            let decision = if lease.is_lost { PermitDecision::Stop } else { PermitDecision::Wait };
            permit = answer(decision, &started, lease.state.clone());
        }
    }
    Ok(permit)
}

/// Ends a host's lease, whatever its state. One that has none is no error.
pub async fn release(service: &Service, actor: &str, name: &str) -> Result<()> {
    let (store, host) =
        (&service.store, find_host(&service.store, Asker::Tool(actor), name).await?);
    while let Some(lease) = store.leases().await?.iter().find(|lease| lease.host_id == host.id) {
        let text = format!("Released the permit of {}.", host.name);
        store
            .end_lease(lease, EntryKind::Released.entry(&lease.rollout_id, Some(actor), text))
            .await?;
    }
    Ok(())
}

async fn find_host(store: &Store, asker: Asker<'_>, name: &str) -> Result<HostRow> {
    let mut claiming = match asker {
        Asker::Tool(_) => Vec::new(),
        Asker::Agent(_) => store.hosts_claiming(name).await?,
    };
    claiming.retain(is_reporting);
    if claiming.len() > 1 {
        return Err(Error::Conflict(format!(
            "several machines report as {name:?}; give each agent its own --name"
        )));
    }
    let unknown =
        || Error::NotFound(format!("there is no host {name:?}; /api/v1/hosts lists them"));
    claiming.pop().or(store.host(name).await?).ok_or_else(unknown)
}

/// Finds the started rollout that still has to change this host. If there is none, the inner `Err` is the answer.
async fn whose(
    service: &Service,
    host: &HostRow,
    query: &PermitQuery,
) -> Result<Result<Started, Permit>> {
    let mut starts = match &query.rollout {
        Some(id) => vec![start_of(&service.store, id).await?],
        None => service.store.starts().await?,
    };
    starts.retain(|start| query.rollout.is_some() || !start.is_dismissed);
    let (mut found, mut done) = (Vec::new(), None);
    for start in &starts {
        let mut started = recent(service, start).await?;
        if started.as_of < host.first_seen {
            started = work_out(service, &start.rollout_id, false).await?.started;
        }
        let is_waiting = started.waiting.contains(&host.name);
        if is_waiting || started.back.is_some() != query.back && query.rollout.is_some() {
            found.push(started);
        } else if started.back.is_some() && !query.back {
            done.get_or_insert(answer(PermitDecision::Stop, &started, started.next.reason.clone()));
        } else if done.is_none() {
            let reason = match started.left_out.get(&host.name) {
                Some(why) => format!("The patch is not for {}: {why}.", host.name),
                None if query.back => format!("{} does not have the patch.", host.name),
                None => format!("{} is patched already, or is not in the rollout.", host.name),
            };
            done = Some(answer(PermitDecision::Done, &started, reason));
        }
    }
    found.sort_by_key(|started| started.leases.iter().all(|lease| lease.host != host.name));
    let reason = "No rollout has been started; `patchwatch start` does that.".into();
    let unstarted = Permit { decision: PermitDecision::Wait, rollout: None, reason };
    Ok(found.into_iter().next().ok_or(done.unwrap_or(unstarted)))
}

/// Why the host may not go now. `None` if it is among the hosts of the next step.
fn refusal(started: &Started, host: &HostRow, back: bool) -> Option<Permit> {
    let (step, name) = (if back { started.back.as_ref() } else { Some(&started.next) }, &host.name);
    let (decision, reason) = match step {
        None => {
            let remedy =
                format!("`patchwatch start {} --roll-back` turns it round", started.rollout);
            (PermitDecision::Stop, format!("The rollout is going forward; {remedy}."))
        }
        Some(step) if step.hosts.contains(name) => return None,
        Some(step) if step.decision == Step::Stop => (PermitDecision::Stop, step.reason.clone()),
        Some(_) if !started.waiting.contains(name) => {
            (PermitDecision::Done, format!("{name} has just changed."))
        }
        Some(step) => match started.held.get(name).filter(|_| started.paused.is_none()) {
            Some(why) => (PermitDecision::Wait, format!("{name} cannot go: {why}.")),
            None => (PermitDecision::Wait, step.reason_for(&host.labels)),
        },
    };
    Some(answer(decision, started, reason))
}

/// Returns the name of a host that did not report in time, if there is one.
async fn await_reports(
    store: &Store,
    hosts: &[HostId],
    since: chrono::DateTime<Utc>,
) -> Result<Option<String>> {
    let deadline = tokio::time::Instant::now() + PATIENCE;
    loop {
        // A report that arrives just after the request was measured before it, so its end time is checked too.
        let is_late = |host: &HostRow| host.newest.min(host.last_seen) < since;
        let late = store.hosts_by_id(hosts).await?.into_iter().find(is_late);
        if late.as_ref().is_none_or(|host| !is_reporting(host))
            || tokio::time::Instant::now() > deadline
        {
            return Ok(late.map(|host| host.name));
        }
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}

async fn grant(store: &Store, asker: Asker<'_>, worked: &Worked, id: HostId) -> Result<Permit> {
    let Worked { started, fleet, readings, at_once } = worked;
    let gone = || Error::Conflict("the host was deleted while it asked".into());
    let host = fleet.exposure.hosts.iter().find(|one| one.id == id).ok_or_else(gone)?;
    match fleet.ask(host, readings, |request| request.rule()) {
        Ruling::Go => {}
        Ruling::Wait(why) => return Ok(answer(PermitDecision::Wait, started, format!("{why}."))),
        Ruling::SwitchOver(why) => {
            let reason = format!("{why}. Hand that job to another member, and ask again.");
            return Ok(answer(PermitDecision::SwitchOver, started, reason));
        }
    }
    let new = NewLease {
        host: id,
        cluster: cluster(host).map(String::as_str),
        others: &Vec::from_iter(fleet.others(host).map(|one| one.id)),
        boot_id: fleet.boot_id(host),
        was_serving: !is_bare(worked, host),
        rolls_back: fleet.rolls_back,
        at_once: *at_once as i64,
    };
    let (Asker::Tool(actor) | Asker::Agent(actor)) = asker;
    let verb = if fleet.rolls_back { "be rolled back" } else { "be patched" };
    let reason = format!("{} may {verb}. {}", host.name, started.step().grounds_for(&host.labels));
    let entry = EntryKind::Permit.entry(&started.rollout, Some(actor), reason.clone());
    Ok(match store.lease(&new, entry).await? {
        true => answer(PermitDecision::Go, started, reason),
        false => {
            answer(PermitDecision::Wait, started, "Another permit or a pause came first.".into())
        }
    })
}

/// A host with no cluster and no database has only to boot again.
fn is_bare(Worked { fleet, readings, .. }: &Worked, host: &HostRow) -> bool {
    fleet.others(host).next().is_none()
        && readings.get(&host.id).is_some_and(|one| one.health == Health::Down)
}

fn answer(decision: PermitDecision, started: &Started, reason: String) -> Permit {
    Permit { decision, rollout: Some(started.rollout.clone()), reason }
}
