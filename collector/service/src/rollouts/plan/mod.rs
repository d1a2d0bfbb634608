//! The waves in which to patch the fleet, before a rollout or during one.

mod file;
mod floor;

use std::collections::BTreeSet;

use chrono::{DateTime, Utc};
use patchwatch_analysis::words::{count, some_of};
use patchwatch_analysis::{
    AllowedCost, CPU_BUSY, CPU_LIMIT_PCT, CPU_PER_REQUEST, DailyPeak, Decision, Finding,
    LATENCY_MEAN, Measure, PatchEvent, Payer, THROUGHPUT, Usage, label,
};
use patchwatch_plan::{Course, Next, Outlook, PlanHost, Wave};
use patchwatch_store::{BusiestHour, HostFilter, HostId, HostRow, RolloutRow, Store, time_of};
use patchwatch_summary::releases::is_release;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

pub use self::file::plan_history;
pub use self::floor::{Floor, HostFloor, Shortfall};
use super::explain::CORE_LIMIT_PCT;
use super::exposure::{Exposure, LiveCohort};
use super::judge::{Judged, Terms, ever_judged, find};
use super::measures::CohortData;
use super::releases::why_not_for;
use super::views::Views;
use super::{Judgement, explain, gate_of};
use crate::error::require;
use crate::fleet::has_stopped;
use crate::labels::{self, is_simulated};
use crate::policy::{Policy, check_limit};
use crate::{Result, Service, compute, patches};

const HOSTS_PER_READ: usize = 250;
const DAYS_READ: u32 = 7;
const NO_MATCH: &str = "no host has all of those labels; check their spelling";

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(default, deny_unknown_fields)]
pub struct PlanQuery {
    /// Plan the rest of this rollout. By default that is the one in progress, if there is just one.
    pub rollout: Option<String>,
    /// Plan a new rollout over every host, whatever is in progress.
    pub new: bool,
    /// The cost that the gate will allow, in percent. By default, the strictest of the hosts' limits.
    pub max_change_pct: Option<f64>,
    /// A patched test host. Its syscall benchmark is used to estimate the least cost for each host.
    pub like: Option<String>,
    /// Only hosts with this label, as NAME=VALUE. May be repeated.
    pub label: Vec<String>,
    /// A different number picks different canary hosts.
    pub seed: u64,
    /// A deadline for `next`, as an RFC 3339 time. A started rollout has its own.
    pub finish_by: Option<DateTime<Utc>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Plan {
    /// The rollout whose patched hosts are left out, if any.
    pub rollout: Option<String>,
    pub max_change_pct: f64,
    pub simulated: bool,
    /// The hosts that may go now, or why none may.
    pub next: Next,
    /// In order. Every unpatched host is in one.
    pub waves: Vec<Wave>,
    /// One for each instance type and role that has hosts to patch.
    pub cohorts: Vec<Outlook>,
    /// They would pass the CPU limit at their daily peak, so they come last.
    pub short_of_headroom: Vec<String>,
    /// What was assumed, in sentences.
    pub notes: Vec<String>,
    pub floor: Option<Floor>,
}

pub(super) async fn plan(service: &Service, query: &PlanQuery) -> Result<Plan> {
    let store = &service.store;
    require(
        !query.new || query.rollout.is_none(),
        "a plan is for a new rollout or a named one; give only one",
    )?;
    let selector = labels::parse(&query.label)?;
    patches::examine_all(store).await?;
    let mut hosts = store.hosts(&HostFilter::default()).await?;
    hosts.retain(|host| !host.retired);
    let (mut hosts, passed_over): (Vec<_>, Vec<_>) =
        hosts.into_iter().partition(|host| labels::matches(&host.labels, &selector));

    let named = match &query.rollout {
        Some(id) => Some(ever_judged(service, find(service, id).await?).await?),
        None => None,
    };
    let is_demo = |host: &HostRow| is_simulated(&host.labels);
    let simulated = named
        .as_ref()
        .map_or(!hosts.is_empty() && hosts.iter().all(is_demo), |row| Judgement::of(row).simulated);
    hosts.retain(|host| is_demo(host) == simulated);
    require(selector.is_empty() || !hosts.is_empty(), NO_MATCH)?;
    let mut judged = Vec::new();
    for row in store.rollouts(None, i64::MAX).await? {
        judged.push(ever_judged(service, row).await?);
    }
    judged.retain(|row| Judgement::of(row).simulated == simulated);
    let mut notes = Vec::from_iter(split_clusters(&hosts, &passed_over));
    let rollout = if query.new { None } else { named.or_else(|| in_progress(&judged, &mut notes)) };

    let id = rollout.as_ref().map_or("", |row| &row.id);
    let allowed = Policy::load(store).await?.allowed(id, &hosts, &[]);
    let stored =
        hosts.iter().map(|host| allowed.limit_pct(Payer::Host(&host.name), None)).reduce(f64::min);
    let limit_pct = query.limit_pct(stored.unwrap_or(allowed.general_pct()))?;
    let mut short = short_of_headroom(store, &hosts, limit_pct).await?;
    let (mut patched, mut findings) = (BTreeSet::new(), Vec::new());
    let exposure = match &rollout {
        Some(row) => Exposure::load(store, row).await?,
        None => Exposure::unpatched(store, Vec::new()).await?,
    };
    if let Some(row) = &rollout {
        hosts.retain(|host| !exposure.replaced.contains(&host.name));
        if !exposure.replaced.is_empty() {
            notes.push(format!(
                "Left out, since a new machine has their place: {}.",
                some_of(&exposure.replaced)
            ));
        }
        let others = on_other_kernels(store, row, &exposure).await?;
        let others = Vec::from_iter(
            hosts.extract_if(.., |host| others.contains(&host.id)).map(|host| host.name),
        );
        if !others.is_empty() {
            notes.push(format!(
                "Left out, since their kernel is newer or of another kind: {}.",
                some_of(&others)
            ));
        }
        patched.extend(
            hosts.iter().filter(|host| exposure.patched_since(host).is_some()).map(|host| host.id),
        );
        short.extend(
            explain::stored(store, &row.id)
                .await?
                .forecast
                .hosts
                .into_iter()
                .filter(|one| one.out_of_headroom)
                .map(|one| one.host),
        );
        let reached = count(exposure.progress().patched, "host");
        notes.push(format!("This is the rest of rollout {}, which has reached {reached}.", row.id));
        let terms = Terms { selector, max_change_pct: query.max_change_pct, ..Terms::default() };
        let gate = gate_of(store, &Judged::now(service, &row.id, &terms).await?).await?;
        if gate.decision == Decision::Fail {
            notes.push("Its gate fails, so read its report before you patch more.".into());
        }
        findings = gate.findings;
    }
    let planned = |host: &HostRow| PlanHost {
        is_short_of_headroom: !patched.contains(&host.id) && short.contains(&host.name),
        held: has_stopped(host, Utc::now()).then(|| "it is not reporting".into()),
        ..exposure.planned(host)
    };
    let planned: Vec<_> = hosts.iter().map(planned).collect();

    let _turn = service.analysis_turn().await?;
    let floor = match &query.like {
        Some(like) => {
            let waiting: Vec<_> = hosts.iter().filter(|host| !patched.contains(&host.id)).collect();
            Some(floor::estimate(service, (like, simulated), &waiting, &judged).await?)
        }
        None => None,
    };
    let ((data, events), query) = (history(service, &hosts).await?, query.clone());
    let mut plan = compute(move || {
        let measures = data.measures(|metric| {
            [LATENCY_MEAN, THROUGHPUT, CPU_PER_REQUEST, CPU_BUSY].contains(&metric)
        });
        let plan = Plan::new(&planned, (&measures, &events), limit_pct, query.seed);
        plan.with_next(&planned, (&findings, Utc::now().timestamp_millis()), &query)
    })
    .await?;
    plan.notes.splice(0..0, notes);
    Ok(Plan { rollout: rollout.map(|row| row.id), simulated, floor, ..plan })
}

impl PlanQuery {
    fn limit_pct(&self, default: f64) -> Result<f64> {
        let limit = self.max_change_pct.unwrap_or(default);
        check_limit("max_change_pct", limit)?;
        Ok(limit)
    }
}

impl Plan {
    /// Adds the next step, given the gate's findings at some time.
    fn with_next(
        self,
        hosts: &[PlanHost],
        (found, now): (&[Finding], i64),
        query: &PlanQuery,
    ) -> Self {
        let mut course = Course::of(&self.waves, &self.cohorts);
        course.finish_by = query.finish_by.map(|time| time.timestamp_millis());
        Self { next: patchwatch_plan::next(hosts, &course, found, now), ..self }
    }

    fn new(
        hosts: &[PlanHost],
        history: (&[Measure], &[PatchEvent]),
        max_change_pct: f64,
        seed: u64,
    ) -> Self {
        let (waves, cohorts) = patchwatch_plan::plan(hosts, history, max_change_pct, seed);
        let named = |is: fn(&PlanHost) -> bool| -> Vec<_> {
            hosts
                .iter()
                .filter(|host| !host.is_patched && is(host))
                .map(|host| host.name.clone())
                .collect()
        };
        let (short, silent) =
            (named(|host| host.is_short_of_headroom), named(|host| host.is_silent));
        let unclustered = named(|host| {
            host.labels.contains_key(label::ROLE) && label::cluster_of(&host.labels).is_none()
        });
        let down =
            hosts.iter().filter(|host| host.is_silent && label::cluster_of(&host.labels).is_some());
        let down = down.map(|host| host.name.clone()).collect();
        let leaderless = patchwatch_plan::clusters_without_primary(hosts)
            .into_iter()
            .map(str::to_owned)
            .collect();
        let lists = [
            (format!("Last, since they would pass {CPU_LIMIT_PCT}% CPU, or {CORE_LIMIT_PCT}% on one core, at their daily peak"), &short),
            ("Last, since they are silent".to_owned(), &silent),
("Bring these back or retire them before another node of their cluster reboots; those clusters come last".to_owned(), &down),
            ("These have a role but no cluster label, so two nodes of one cluster may share a wave".to_owned(), &unclustered),
            ("The roles of these clusters name no single primary, so check the order of their members".to_owned(), &leaderless),
        ];
        let notes = lists
            .into_iter()
            .filter(|(_, names)| !names.is_empty())
            .map(|(what, names)| format!("{what}: {}.", some_of(names)))
            .collect();
        Self { max_change_pct, waves, cohorts, short_of_headroom: short, notes, ..Self::default() }
    }
}

/// Warns of the clusters that a filter takes only a part of.
fn split_clusters(hosts: &[HostRow], passed_over: &[HostRow]) -> Option<String> {
    let others =
        BTreeSet::from_iter(passed_over.iter().filter_map(|host| label::cluster_of(&host.labels)));
    let is_split =
        |host: &&HostRow| label::cluster_of(&host.labels).is_some_and(|one| others.contains(one));
    let names =
        hosts.iter().filter(is_split).filter_map(|host| label::cluster_in_words(&host.labels));
    let split = Vec::from_iter(BTreeSet::from_iter(names));
    (!split.is_empty()).then(|| format!("The filter leaves out members of these clusters, so a primary may come before its replicas: {}.", some_of(&split)))
}

/// The hosts that a rollout of a kernel is not for.
async fn on_other_kernels(
    store: &Store,
    rollout: &RolloutRow,
    exposure: &Exposure,
) -> Result<BTreeSet<HostId>> {
    if !is_release(&rollout.name) {
        return Ok(BTreeSet::new());
    }
    let start = store.start_of(&rollout.id).await?;
    let any_flavour = start.is_some_and(|start| start.terms["any_kernel"] == true);
    let is_other = |own: &String| why_not_for(own, &rollout.name, any_flavour).is_some();
    let mut hosts = store.host_facts().await?;
    hosts.retain(|host| {
        !exposure.reached.contains_key(&host.id) && host.kernel.as_ref().is_some_and(is_other)
    });
    Ok(hosts.into_iter().map(|host| host.id).collect())
}

/// The rollout in progress, if there is exactly one. With several, none is chosen: a plan that
/// patches a host twice is safer than one that leaves it out.
fn in_progress(rollouts: &[RolloutRow], notes: &mut Vec<String>) -> Option<RolloutRow> {
    let running: Vec<_> =
        rollouts.iter().filter(|row| Judgement::of(row).is_in_progress(row)).collect();
    if running.len() > 1 {
        let ids: Vec<_> = running.iter().map(|row| &row.id).collect();
        notes.push(format!(
            "This is for a new rollout. For the rest of one in progress, name it: {}.",
            some_of(&ids)
        ));
        return None;
    }
    running.first().copied().cloned()
}

/// The hosts that a patch at the limit would take past the CPU limit at their daily peak.
async fn short_of_headroom(
    store: &Store,
    hosts: &[HostRow],
    limit_pct: f64,
) -> Result<BTreeSet<String>> {
    let mut short = BTreeSet::new();
    for some in hosts.chunks(HOSTS_PER_READ) {
        let ids: Vec<_> = some.iter().map(|host| host.id).collect();
        let hours = store.busiest_hours(&ids, Utc::now(), DAYS_READ).await?;
        let is_short = |host: &&HostRow| {
            let peak = |read: fn(&BusiestHour) -> Option<f32>| {
                let days = hours.iter().filter(|hour| hour.host_id == host.id).filter_map(read);
                let days: Vec<_> = days
                    .map(|busy| Usage { busy_pct: busy.into(), syscalls_per_second: None })
                    .collect();
                DailyPeak::of(&days).map(|peak| peak.usage.busy_pct * (1.0 + limit_pct / 100.0))
            };
            peak(|hour| Some(hour.cpu_pct)).is_some_and(|busy| busy > CPU_LIMIT_PCT)
                || peak(|hour| hour.hottest_core_pct).is_some_and(|busy| busy > CORE_LIMIT_PCT)
        };
        short.extend(some.iter().filter(is_short).map(|host| host.name.clone()));
    }
    Ok(short)
}

/// The last week of the hosts, and what happened to them in it.
async fn history(service: &Service, hosts: &[HostRow]) -> Result<(CohortData, Vec<PatchEvent>)> {
    // An application's host may time a database that is in the plan without being in it.
    let all = service.store.hosts(&HostFilter::default()).await?;
    let exposure = Exposure::unpatched(&service.store, all).await?;
    let cohort = LiveCohort { labels: Default::default(), hosts: hosts.iter().collect() };
    let view = Views::of(&service.settings.retention, &exposure, &cohort.hosts).long;
    let events =
        patches::events_of(&service.store, &cohort.hosts, time_of(view.span().from)).await?;
    let data = CohortData::read(service, &exposure, (&cohort, &[]), &view).await?;
    Ok((data, events.into_iter().map(|(event, _)| event).collect()))
}
