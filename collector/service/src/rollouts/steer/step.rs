//! Working out where a started rollout stands, and which hosts may go next.

use std::collections::BTreeMap;
use std::time::Instant;

use chrono::{DateTime, Utc};
use patchwatch_analysis::{Decision, Gate};
use patchwatch_plan::{Course, Health, Next, PlanHost, Ruling, Step};
use patchwatch_store::{HostRow, StartRow, Store, time_of};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::fleet::{Fleet, Readings};
use super::gate::{GOOD_FOR, LONGEST_GOOD_FOR, ask_gate};
use super::leases::{self, Lease};
use super::terms::StartTerms;
use crate::journal::EntryKind;
use crate::rollouts::judge::find;
use crate::{Error, Result, Service, patches};

/// When a cluster cannot spare a chosen host, the plan chooses again. After this many tries, all
/// waiting hosts are checked at once.
const ROUNDS: usize = 8;

/// Where a started rollout stands.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Started {
    pub rollout: String,
    pub simulated: bool,
    pub terms: StartTerms,
    /// Why it is paused.
    pub paused: Option<String>,
    pub next: Next,
    /// While it is being rolled back: the next step of that.
    pub back: Option<Next>,
    pub leases: Vec<Lease>,
    /// How many hosts it is about, and those of them that are still to be changed.
    pub total: usize,
    pub waiting: Vec<String>,
    /// By host: why it cannot go just now, whatever the gate says.
    pub held: BTreeMap<String, String>,
    /// By host: why the patch is not for it.
    pub left_out: BTreeMap<String, String>,
    /// The hosts that may go only because the terms allow it: no other member can take over, or that is not checked.
    pub by_rule: Vec<String>,
    /// Since when the rollout has made no progress. `stuck_at` is when it will count as stuck.
    pub unchanged_since: DateTime<Utc>,
    pub stuck_at: DateTime<Utc>,
    /// When this was worked out, and until when it is given out again.
    pub as_of: DateTime<Utc>,
    pub good_until: DateTime<Utc>,
    /// Rises with each patch event and decision that it takes in.
    pub revision: i64,
}

/// A step, with all that a permit needs.
pub(super) struct Worked {
    pub(super) started: Started,
    pub(super) fleet: Fleet,
    pub(super) readings: Readings,
    pub(super) at_once: usize,
}

impl Started {
    pub(crate) fn stored(start: &StartRow) -> Option<Self> {
        Self::deserialize(start.step.as_ref()?).ok()
    }

    /// The step in the direction that the rollout is going.
    pub fn step(&self) -> &Next {
        self.back.as_ref().unwrap_or(&self.next)
    }

    /// A summary of progress. While it stays the same, the rollout is not advancing.
    fn state(&self) -> impl PartialEq + use<> {
        let step = self.step();
        let is_lost = self.leases.iter().any(|lease| lease.is_lost);
        let is_halted = step.decision == Step::Stop || self.paused.is_some();
        (self.waiting.len(), is_halted, self.may_go(), is_lost)
    }

    /// Some host may go, now or in the next window.
    pub(crate) fn may_go(&self) -> bool {
        self.step().decision == Step::Go || self.step().awaits_window
    }
}

pub(super) async fn start_of(store: &Store, id: &str) -> Result<StartRow> {
    let unstarted = || {
        Error::NotFound(format!(
            "rollout {id:?} has not been started; `patchwatch start` does that"
        ))
    };
    let rollout = store.rollout(id).await?.ok_or_else(unstarted)?;
    store.start_of(&rollout.id).await?.ok_or_else(unstarted)
}

/// The stored step if it is still valid, and otherwise a new one. It is recent enough to refuse a
/// permit, but not to grant one.
pub(super) async fn recent(service: &Service, start: &StartRow) -> Result<Started> {
    let stored = Started::stored(start).filter(|_| start.step_revision == start.revision);
    let stored = stored.filter(|stored| stored.revision == start.rollout_revision);
    match stored.filter(|stored| (stored.as_of..stored.good_until).contains(&Utc::now())) {
        Some(stored) => Ok(stored),
        None => Ok(work_out(service, &start.rollout_id, false).await?.started),
    }
}

/// With `afresh`, the gate takes in every report so far, and not only its stored judgement.
pub(super) async fn work_out(service: &Service, id: &str, afresh: bool) -> Result<Worked> {
    let (store, began) = (&service.store, Instant::now());
    patches::examine_all(store).await?;
    let mut start = start_of(store, id).await?;
    let (terms, as_of) = (StartTerms::deserialize(&start.terms)?, Utc::now());
    let gate = match start.rolling_back || start.is_dismissed {
        true => None,
        false => Some(ask_gate(service, id, &terms, afresh).await?),
    };
    // After the gate, which may be slow, so that roles and health are those of this moment.
    let rollout = find(service, id).await?;
    let mut fleet = Fleet::load(store, &rollout, (terms.clone(), start.rolling_back)).await?;
    let mut readings = Readings::new();
    let (leases, ended) = leases::settle(service, &mut fleet, &mut readings).await?;
    start.revision += ended as i64;

    let mut started = Started {
        rollout: rollout.id,
        simulated: fleet.exposure.simulated,
        paused: start.paused.clone(),
        terms,
        leases,
        as_of,
        revision: start.rollout_revision,
        ..Started::default()
    };
    let (rows, mut hosts) = take_stock(&fleet, &mut started);
    let mut course = Course::deserialize(store.course(&start.rollout_id).await?)?;
    let at_once = fleet.at_once(&rows);
    course.at_once = Some(at_once);
    let chosen = match (halt(&start, &started, gate.as_ref()), &gate) {
        (Some(halt), _) => halt,
        (None, gate) => {
            let asked = (&fleet, &course, gate.as_ref());
            choose(store, asked, (&rows, &mut hosts), &mut readings).await?
        }
    };
    started.held = hosts.into_iter().filter_map(|host| Some((host.name, host.held?))).collect();
    (started.next, started.back) = match start.rolling_back {
        true => (Next::without_hosts(Step::Stop, "The patch is being rolled back."), Some(chosen)),
        false => (chosen, None),
    };
    started.good_until = Utc::now() + (began.elapsed() * GOOD_FOR).min(LONGEST_GOOD_FOR);
    save(store, (&start, &course), &mut started).await?;
    Ok(Worked { started, fleet, readings, at_once })
}

/// Lists the hosts in `started`, and returns those that the rollout is about.
fn take_stock<'f>(fleet: &'f Fleet, started: &mut Started) -> (Vec<&'f HostRow>, Vec<PlanHost>) {
    let (mut rows, mut hosts) = (Vec::new(), Vec::new());
    for row in fleet.selected() {
        if let Some(why) = fleet.left_out(row) {
            started.left_out.insert(row.name.clone(), why);
            continue;
        }
        let mut host = fleet.planned(row);
        if started.leases.iter().any(|lease| lease.host == row.name && lease.is_unchanged) {
            host.held = Some("it has booted again, and its patch level has not changed".into());
        }
        if !host.is_patched {
            started.waiting.push(row.name.clone());
            let is_by_rule =
                fleet.others(row).next().is_none() || fleet.terms.is_unchecked(&row.labels);
            started.by_rule.extend((is_by_rule && host.held.is_none()).then(|| row.name.clone()));
        }
        rows.push(row);
        hosts.push(host);
    }
    started.total = rows.len();
    (rows, hosts)
}

/// What keeps every host back, whatever the plan.
fn halt(start: &StartRow, started: &Started, gate: Option<&Gate>) -> Option<Next> {
    let lost = started.leases.iter().find(|lease| lease.is_lost && !start.rolling_back);
    let is_over = started.waiting.is_empty() && started.leases.is_empty();
    let fails = gate.is_some_and(|gate| gate.decision == Decision::Fail);
    let (decision, reason) = match (lost, &start.paused) {
        _ if is_over => return None,
        _ if start.is_dismissed => (Step::Stop, "The rollout was dismissed.".into()),
        (Some(Lease { host, state, .. }), _) => (
            Step::Stop,
            format!("{state} Bring it back, or run `patchwatch permit {host} --release`."),
        ),
        (_, Some(why)) if !fails => (Step::Wait, format!("It is paused: {why}")),
        _ => return None,
    };
    Some(Next::without_hosts(decision, reason))
}

/// The plan's next step, with only the hosts that their clusters can spare. A rollback needs no `gate`.
async fn choose(
    store: &Store,
    (fleet, course, gate): (&Fleet, &Course, Option<&Gate>),
    (rows, hosts): (&[&HostRow], &mut [PlanHost]),
    readings: &mut Readings,
) -> Result<Next> {
    let places = BTreeMap::from_iter(rows.iter().zip(0..).map(|(row, at)| (&row.name, at)));
    let waiting = Vec::from_iter(rows.iter().copied().filter(|row| !fleet.is_done(row)));
    if fleet.rolls_back {
        fleet.read_health(store, &waiting, readings).await?;
    }
    let mut round = 0;
    loop {
        let ails = |host: &PlanHost| {
            let row: &HostRow = rows[places[&host.name]];
            readings.get(&row.id).is_some_and(|one| one.health != Health::Well)
        };
        let findings = gate.map_or(&[][..], |gate| &gate.findings);
        let next = match fleet.rolls_back {
            true => patchwatch_plan::next_back(hosts, course, ails),
            false => patchwatch_plan::next(hosts, course, findings, Utc::now().timestamp_millis()),
        };
        let chosen = Vec::from_iter(next.hosts.iter().map(|name| rows[places[name]]));
        round += 1;
        let examined = if round < ROUNDS { &chosen } else { &waiting };
        fleet.read_health(store, examined, readings).await?;
        for row in examined {
            if let Ruling::Wait(why) = fleet.ask(row, readings, |request| request.rule()) {
                hosts[places[&row.name]].held.get_or_insert(why);
            }
        }
        if next.hosts.iter().all(|name| hosts[places[name]].held.is_none()) {
            return Ok(next);
        }
    }
}

async fn save(
    store: &Store,
    (start, course): (&StartRow, &Course),
    started: &mut Started,
) -> Result<()> {
    let last = Started::stored(start);
    let same = last.as_ref().filter(|last| last.state() == started.state());
    started.unchanged_since = same.map_or(started.as_of, |last| last.unchanged_since);
    let since = started.unchanged_since.timestamp_millis();
    started.stuck_at = time_of(course.stuck_at(since, started.may_go()));
    let Next { decision, reason, .. } = started.step();
    let kind = match decision {
        _ if last.is_some_and(|last| last.step().decision == *decision) => None,
        Step::Stop => Some(EntryKind::Stopped),
        Step::Done => Some(EntryKind::Finished),
        Step::Go | Step::Wait => None,
    };
    let entries =
        Vec::from_iter(kind.map(|kind| kind.entry(&start.rollout_id, None, reason.clone())));
    let step = serde_json::to_value(&*started)?;
    Ok(store.save_step(start, (&step, *decision == Step::Done), &entries).await?)
}
