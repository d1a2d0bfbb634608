//! A rollout that runs itself: it is started once, and then hands out permits.
//!
//! patchwatch only decides. The user's own tool asks, and acts.

mod fleet;
mod gate;
mod health;
mod leases;
mod permits;
mod step;
mod terms;

use chrono::{TimeDelta, Utc};
use patchwatch_analysis::words::some_of;
use patchwatch_plan::{Course, Step};
use patchwatch_store::{NewRollout, StartRow};
use patchwatch_summary::releases::{is_release, is_same_flavour};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

pub use self::leases::Lease;
pub use self::permits::{Asker, PermitQuery, permit, release, returned};
pub use self::step::Started;
use self::step::{recent, start_of, work_out};
pub use self::terms::StartTerms;
use super::plan::{self, Plan, PlanQuery};
use crate::error::require;
use crate::journal::EntryKind;
use crate::labels::check_in_use;
use crate::policy::check_text;
use crate::service::Backlog;
use crate::{Error, Result, Service, patches};

/// A rollout that is done is looked at this often, for hosts that have appeared since.
const DONE_REST: TimeDelta = TimeDelta::minutes(10);

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewStart {
    pub terms: StartTerms,
    /// Leaves a rollout that was started as it is, but adds `terms.hosts` to its list, if it has one.
    pub if_new: bool,
    /// Hands out permits to go back to the earlier level. A started rollout keeps its terms.
    pub roll_back: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Pause {
    pub reason: Option<String>,
}

/// Starting a rollout again replaces its terms, which only an admin may do.
pub async fn start(
    service: &Service,
    (actor, is_admin): (&str, bool),
    name: &str,
    NewStart { terms, if_new, roll_back }: NewStart,
) -> Result<Started> {
    patchwatch_proto::check_name("the rollout's name", name)?;
    terms.check()?;
    patches::examine_all(&service.store).await?;
    let known = service.store.rollout(name).await?;
    let unknown = || format!("there is no rollout {name:?} to roll back; check its spelling");
    require(known.is_some() || !roll_back, unknown())?;
    let rollout = match &known {
        Some(row) => NewRollout { id: row.id.clone(), name: row.name.clone(), kind: row.kind },
        None => patches::rollout_awaited(name),
    };
    let new = match service.store.start_of(&rollout.id).await? {
        Some(old) if if_new || roll_back => widened(&old, terms.hosts)?,
        Some(_) if !is_admin => {
            return Err(Error::Conflict(format!(
                "rollout {name} was started before; give --if-new to go on with it, or use an admin token to change its terms"
            )));
        }
        _ => Some(terms),
    };
    if let Some(terms) = new {
        check_hosts(service, &terms).await?;
        if is_release(name) && !terms.any_kernel {
            check_flavour(service, name).await?;
        }
        let course = draw(service, known.is_some().then_some(&rollout.id), &terms).await?;
        let text = format!("Started{}.", terms.in_words());
        let stored = (&serde_json::to_value(&terms)?, &serde_json::to_value(course)?);
        let entry = EntryKind::Started.entry(&rollout.id, Some(actor), text);
        service.store.start(&rollout, stored, entry).await?;
    }
    if roll_back {
        let entry =
            EntryKind::Started.entry(&rollout.id, Some(actor), "Began to roll back.".into());
        service.store.roll_back(entry).await?;
    }
    Ok(work_out(service, &rollout.id, false).await?.started)
}

/// The terms with more hosts on their list, if that changes them.
fn widened(start: &StartRow, mut more: Vec<String>) -> Result<Option<StartTerms>> {
    let mut terms = StartTerms::deserialize(&start.terms)?;
    let listed = std::collections::BTreeSet::from_iter(&terms.hosts);
    more.retain(|host| !start.rolling_back && !listed.is_empty() && !listed.contains(host));
    let is_changed = !more.is_empty();
    terms.hosts.append(&mut more);
    Ok(is_changed.then_some(terms))
}

/// A misspelt name or label would quietly leave hosts out, or send production first.
async fn check_hosts(service: &Service, terms: &StartTerms) -> Result<()> {
    let names = Vec::from_iter(terms.hosts.iter().map(String::as_str));
    let unknown = service.store.unknown_hosts(&names).await?;
    let remedy = "start their agents, or use the names that they report under";
    require(
        unknown.is_empty(),
        format!("no agent has reported as {}; {remedy}", some_of(&unknown)),
    )?;
    let rules = terms.first.iter().chain(&terms.unchecked).chain(&terms.delayed);
    for rule in rules.chain([&terms.selector]) {
        check_in_use(&service.store, rule).await?;
    }
    Ok(())
}

/// A misspelt release would leave every host out, and so be done at once.
async fn check_flavour(service: &Service, release: &str) -> Result<()> {
    let facts = service.store.host_facts().await?;
    let kernels = Vec::from_iter(facts.iter().filter_map(|host| host.kernel.as_ref()));
    let Some(example) = kernels.first() else { return Ok(()) };
    require(
        kernels.iter().any(|own| is_same_flavour(own, release)),
        format!(
            "no host runs a kernel like {release}, but such as {example}; check its spelling, or give --any-kernel"
        ),
    )
}

async fn draw(service: &Service, rollout: Option<&String>, terms: &StartTerms) -> Result<Course> {
    let query = PlanQuery {
        rollout: rollout.cloned(),
        new: rollout.is_none(),
        max_change_pct: terms.max_change_pct,
        label: terms.selector.iter().map(|(name, value)| format!("{name}={value}")).collect(),
        seed: terms.seed,
        ..PlanQuery::default()
    };
    let Plan { waves, cohorts, .. } = plan::plan(service, &query).await?;
    require(
        rollout.is_some() || !waves.is_empty(),
        "there is no host to patch; start an agent on each",
    )?;
    let mut course = Course::of(&waves, &cohorts);
    (course.first, course.windows) = (terms.first.clone(), terms.parsed_windows()?);
    course.finish_by = terms.finish_by.map(|time| time.timestamp_millis());
    Ok(course)
}

pub async fn started(service: &Service, id: &str) -> Result<Started> {
    recent(service, &start_of(&service.store, id).await?).await
}

/// No permit is given until it is resumed. Hosts that are away still come back.
pub async fn pause(service: &Service, actor: &str, id: &str, new: Pause) -> Result<()> {
    let id = start_of(&service.store, id).await?.rollout_id;
    let reason = new.reason.map(|reason| check_text("reason", &reason)).transpose()?;
    let reason = reason.unwrap_or_else(|| format!("{actor} gave no reason."));
    let entry = EntryKind::Paused.entry(&id, Some(actor), format!("Paused: {reason}"));
    Ok(service.store.set_paused(Some(&reason), entry).await?)
}

pub async fn resume(service: &Service, actor: &str, id: &str) -> Result<()> {
    let start = start_of(&service.store, id).await?;
    if start.paused.is_some() {
        let entry = EntryKind::Resumed.entry(&start.rollout_id, Some(actor), "Resumed.".into());
        service.store.set_paused(None, entry).await?;
    }
    Ok(())
}

/// The plan, in which a started rollout has its own scope and next step.
pub async fn plan(service: &Service, query: &PlanQuery) -> Result<Plan> {
    let store = &service.store;
    let mut starts = match &query.rollout {
        Some(id) => match start_of(store, id).await {
            Err(Error::NotFound(_)) => Vec::new(),
            found => vec![found?],
        },
        None if query.new => Vec::new(),
        None => store.starts().await?,
    };
    let is_going = |step: Started| !step.simulated && step.step().decision != Step::Done;
    starts.retain(|one| {
        query.rollout.is_some() || !one.is_dismissed && Started::stored(one).is_none_or(is_going)
    });
    let [start] = &starts[..] else { return plan::plan(service, query).await };
    let started = work_out(service, &start.rollout_id, true).await?.started;
    let scope = started.terms.selector.iter().map(|(name, value)| format!("{name}={value}"));
    let query = PlanQuery {
        rollout: Some(started.rollout),
        label: query.label.iter().cloned().chain(scope).collect(),
        max_change_pct: query.max_change_pct.or(started.terms.max_change_pct),
        ..query.clone()
    };
    Ok(Plan { next: started.next, ..plan::plan(service, &query).await? })
}

/// The job that ends leases, and keeps each step current for alerts and metrics.
pub(crate) async fn watch_starts(service: &Service) -> Result<Backlog> {
    for start in service.store.starts().await? {
        let is_idle = |step: Started| {
            step.leases.is_empty() && (start.is_dismissed || step.step().decision == Step::Done)
        };
        let is_resting = start.step_revision == start.revision
            && start.step_at > Some(Utc::now() - DONE_REST)
            && Started::stored(&start).is_some_and(is_idle);
        if !is_resting {
            recent(service, &start).await?;
        }
    }
    Ok(Backlog::Empty)
}
