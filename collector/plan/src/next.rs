//! The next step of a rollout: a pure function of its hosts, its course and the gate's findings.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use patchwatch_analysis::words::{cohort_name, count, some_of};
use patchwatch_analysis::{Decision, Finding, Labels, clock_time, label};
use patchwatch_summary::{DAY, HOUR};
use serde::{Deserialize, Serialize};

use crate::course::Course;
use crate::evidence::{Evidence, EvidenceStandard};
use crate::pace::{Hurry, Pace};
use crate::{PlanHost, cohort_of, window};

/// A permit that was granted in a maintenance window stays usable for this long, even if the window closes.
const OVERRUN: i64 = HOUR;

#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Serialize,
    Deserialize,
    strum::Display,
    strum::VariantArray,
)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Step {
    Go,
    #[default]
    Wait,
    Stop,
    Done,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Next {
    pub decision: Step,
    /// The hosts that may be patched now, at the same time. A primary among them must be switched over first.
    pub hosts: Vec<String>,
    pub reason: String,
    /// When the rollout should finish if the patch is harmless. Null while something holds it, or if it may never pass.
    pub expected_finish: Option<DateTime<Utc>>,
    /// The rollout is not expected to meet its deadline.
    pub is_late: bool,
    /// The rollout is waiting only for the next maintenance window.
    pub awaits_window: bool,
    /// Each instance type and role that has hosts to patch.
    pub cohorts: Vec<CohortStep>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = NextForCohort))]
pub struct CohortStep {
    #[cfg_attr(feature = "openapi", schema(value_type = BTreeMap<String, String>))]
    pub cohort: Labels,
    pub hosts: usize,
    pub patched: usize,
    /// How many may have the patch by now.
    pub allowed: usize,
    pub reason: String,
}

impl Next {
    pub fn without_hosts(decision: Step, reason: impl Into<String>) -> Self {
        Self { decision, reason: reason.into(), ..Self::default() }
    }

    /// Why a host that is in `hosts` may go.
    pub fn grounds_for(&self, labels: &Labels) -> &str {
        let own = self.cohorts.iter().find(|one| one.cohort == cohort_of(labels));
        own.map_or(&self.reason, |own| &own.reason)
    }

    /// Why a host that is not in `hosts` has to wait.
    pub fn reason_for(&self, labels: &Labels) -> String {
        let own = self.cohorts.iter().find(|one| one.cohort == cohort_of(labels));
        match own.filter(|own| own.allowed <= own.patched) {
            Some(own) => own.reason.clone(),
            None if self.hosts.is_empty() => self.reason.clone(),
            None => format!("Other hosts go first: {}.", some_of(&self.hosts)),
        }
    }
}

/// Decides what the rollout does next. `hosts` are those in its scope.
pub fn next(hosts: &[PlanHost], course: &Course, findings: &[Finding], now: i64) -> Next {
    let leased = hosts.iter().filter(|host| host.leased_at.is_some());
    let leased = BTreeSet::from_iter(leased.map(|host| host.name.as_str()));
    if leased.is_empty() && hosts.iter().all(|host| host.is_patched) {
        return Next::without_hosts(Step::Done, "Every host is patched.");
    }
    if let Some(failure) = findings.iter().find(|one| one.decision == Decision::Fail) {
        return Next::without_hosts(Step::Stop, format!("The gate fails. {failure}"));
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for host in course.in_order(hosts) {
        groups.entry((course.tier(&host.labels), cohort_of(&host.labels))).or_default().push(host);
    }
    let hurry = course.hurry(hosts, now);
    let paces = Vec::from_iter(groups.iter().map(|((tier, cohort), hosts)| {
        let evidence = Evidence::of(findings, cohort, &leased);
        (*tier, cohort, Pace { hosts, evidence, is_replica: label::is_replica(cohort), hurry, now })
    }));

    let (mut step, mut allowed) = (Next::default(), Vec::new());
    let (turn, members) = (whose_turn(&paces), Members::of(hosts, &paces));
    for (_, cohort, pace) in paces.iter().filter(|(tier, ..)| *tier <= turn) {
        let (quota, all) = (pace.quota(), pace.hosts.len());
        let patched = pace.hosts.iter().filter(|host| host.is_patched).count();
        let is_taken = |host: &&&PlanHost| host.is_patched || host.leased_at.is_some();
        let room = quota.hosts.saturating_sub(pace.hosts.iter().filter(is_taken).count());
        let (kept, new): (Vec<_>, Vec<_>) =
            members.ready(pace, course).into_iter().partition(|host| host.leased_at.is_some());
        allowed.extend(kept.into_iter().filter(|_| pace.evidence.hold.is_none()));
        allowed.extend(new.into_iter().take(room));
        if patched < all || pace.evidence.hold.is_some() {
            let (cohort, allowed, reason) = ((*cohort).clone(), quota.hosts, quota.reason);
            step.cohorts.push(CohortStep { cohort, hosts: all, patched, allowed, reason });
        }
    }
    step.hosts = at_once(allowed, hosts, course);
    if !step.hosts.is_empty() && !window::is_open(&course.windows, now) {
        let is_under_way = |host: &PlanHost| host.leased_at.is_some_and(|at| now < at + OVERRUN);
        step.hosts.retain(|name| hosts.iter().any(|one| one.name == *name && is_under_way(one)));
        step.awaits_window = step.hosts.is_empty();
    }
    step.decision = if step.hosts.is_empty() { Step::Wait } else { Step::Go };
    step.reason = match step.awaits_window {
        true => {
            let opens = window::after_work(&course.windows, now, 0);
            format!("The next maintenance window opens at {}.", clock_time(opens))
        }
        false => reason(&step, hosts, &leased),
    };
    let finish = expected_finish(&paces, hosts, course, now);
    step.expected_finish = finish.and_then(DateTime::from_timestamp_millis);
    step.is_late = course.finish_by.is_some_and(|deadline| {
        finish.map_or(hurry == Hurry::ToFinish, |finish| finish > deadline)
    });
    step
}

/// Like [`next`], but for a rollback, which needs no evidence and no maintenance window. Here `is_patched` means that a
/// host is back on its earlier level. Unhealthy hosts, for which `is_unhealthy` is true, go first.
pub fn next_back(
    hosts: &[PlanHost],
    course: &Course,
    is_unhealthy: impl Fn(&PlanHost) -> bool,
) -> Next {
    let leased = hosts.iter().filter(|host| host.leased_at.is_some());
    let leased = BTreeSet::from_iter(leased.map(|host| host.name.as_str()));
    if leased.is_empty() && hosts.iter().all(|host| host.is_patched) {
        return Next::without_hosts(Step::Done, "Every host is back on its earlier level.");
    }
    let members = Members::of(hosts, &[]);
    // An unhealthy primary need not wait to be last: it must be switched over before its replicas can go.
    let is_urgent = |host: &PlanHost| !host.is_patched && host.held.is_none() && is_unhealthy(host);
    let mut ready =
        Vec::from_iter(hosts.iter().filter(|one| members.is_ready(one) || is_urgent(one)));
    ready.sort_by_key(|host| !is_unhealthy(host));
    let mut step = Next::without_hosts(Step::Go, "The patch is being rolled back.");
    step.hosts = at_once(ready, hosts, course);
    if step.hosts.is_empty() {
        (step.decision, step.reason) = (Step::Wait, reason(&step, hosts, &leased));
    }
    step
}

type Group<'a> = (usize, &'a Labels, Pace<'a>);

/// The last tier that may be patched now. Tiers are the priority groups of `Course::first`. One begins once the earlier
/// tiers have shown no harm, and are patched as far as they can be.
fn whose_turn(paces: &[Group]) -> usize {
    let mut last_tier = BTreeMap::new();
    for (tier, _, pace) in paces {
        let waiting = pace.hosts.iter().filter(|host| !host.is_patched);
        last_tier.extend(waiting.filter_map(|host| Some((host.cluster()?, *tier))));
    }
    let is_done = |(tier, _, pace): &Group| {
        let awaits_later = |host: &PlanHost| {
            label::is_primary(&host.labels)
                && host.cluster().is_some_and(|own| last_tier.get(own) > Some(tier))
        };
        let cannot_go = |host: &PlanHost| host.is_silent || host.is_barred || awaits_later(host);
        pace.evidence.hold.is_none()
            && pace.hosts.iter().all(|host| pace.has_data(host) || cannot_go(host))
    };
    let has_data = |(.., pace): &Group| pace.hosts.iter().any(|host| pace.has_data(host));
    let mut tiers = paces.chunk_by(|a, b| a.0 == b.0);
    let open = tiers.find(|tier| !(tier.iter().all(is_done) && tier.iter().any(has_data)));
    open.map_or(usize::MAX, |tier| tier[0].0)
}

/// What each cluster still has to do.
struct Members<'a> {
    /// For each cluster, how many members are not yet patched.
    waiting: BTreeMap<&'a String, usize>,
    /// The clusters whose primary is patched, while no such primary has been watched for long enough.
    on_trial: BTreeSet<&'a String>,
}

impl<'a> Members<'a> {
    fn of(hosts: &'a [PlanHost], paces: &[Group<'a>]) -> Self {
        let mut members = Self { waiting: BTreeMap::new(), on_trial: BTreeSet::new() };
        for cluster in hosts.iter().filter(|host| !host.is_patched).filter_map(PlanHost::cluster) {
            *members.waiting.entry(cluster).or_default() += 1;
        }
        for (.., pace) in paces.iter().filter(|(_, cohort, _)| label::is_primary(cohort)) {
            let patched = pace.hosts.iter().filter(|host| host.is_patched);
            // Once one patched primary of the group has been watched without harm, no cluster stays on trial.
            if !patched.clone().any(|host| pace.is_watched(host)) {
                members.on_trial.extend(patched.filter_map(|host| host.cluster()));
            }
        }
        members
    }

    /// Whether a host's cluster lets it go now. A primary goes last. After a switchover, the old primary stays
    /// unpatched while the new one is on trial, so that the cluster can switch back.
    fn is_ready(&self, host: &PlanHost) -> bool {
        let is_last = host.cluster().is_none_or(|cluster| self.waiting.get(cluster) == Some(&1));
        let is_way_back = is_last && host.cluster().is_some_and(|own| self.on_trial.contains(own));
        let goes_now = (is_last || !label::is_primary(&host.labels)) && !is_way_back;
        !host.is_patched && host.held.is_none() && (host.leased_at.is_some() || goes_now)
    }

    /// A group's hosts that could go, in order. The controls wait for all others.
    fn ready(&self, pace: &Pace<'a>, course: &Course) -> Vec<&'a PlanHost> {
        let is_control = |host: &PlanHost| course.controls.contains(&host.name);
        let mut ready = Vec::from_iter(pace.hosts.iter().copied().filter(|one| self.is_ready(one)));
        let patched = pace.hosts.iter().filter(|host| host.is_patched).count();
        let is_under_way = |host: &&PlanHost| match host.is_patched {
            true => !pace.has_data(host) && !host.is_silent,
            false => self.is_ready(host),
        };
        let mut others = pace.hosts.iter().copied().filter(|host| !is_control(host));
        if 2 * patched >= pace.hosts.len()
            && pace.hurry != Hurry::ToFinish
            && others.any(|host| is_under_way(&host))
        {
            ready.retain(|host| !is_control(host) || host.leased_at.is_some());
        }
        ready
    }
}

/// The `allowed` hosts that can be out of service together: one per cluster, and at most `Course::at_once` in all.
fn at_once(allowed: Vec<&PlanHost>, hosts: &[PlanHost], course: &Course) -> Vec<String> {
    let leased = hosts.iter().filter(|host| host.leased_at.is_some());
    let mut busy = BTreeSet::from_iter(leased.clone().filter_map(PlanHost::cluster));
    let (kept, new): (Vec<_>, Vec<_>) =
        allowed.into_iter().partition(|one| one.leased_at.is_some());
    let new = new.into_iter().filter(|host| host.cluster().is_none_or(|own| busy.insert(own)));
    let room = course.at_once.map_or(usize::MAX, |most| most.saturating_sub(leased.count()));
    kept.into_iter().chain(new.take(room)).map(|host| host.name.clone()).collect()
}

fn reason(step: &Next, hosts: &[PlanHost], leased: &BTreeSet<&str>) -> String {
    let goes = step.decision == Step::Go;
    let names = BTreeSet::from_iter(&step.hosts);
    let going = hosts.iter().filter(|host| names.contains(&host.name));
    let going = BTreeSet::from_iter(going.map(|host| cohort_of(&host.labels)));
    let is_told = |one: &&CohortStep| {
        if goes { going.contains(&one.cohort) } else { one.allowed <= one.patched }
    };
    let mut own = Vec::from_iter(step.cohorts.iter().filter(is_told));
    own.dedup_by_key(|one| &one.reason);
    let mut reasons = Vec::new();
    if !goes && !leased.is_empty() {
        reasons.push(format!("Waiting for {} to return.", some_of(&Vec::from_iter(leased))));
    }
    reasons.extend(own.iter().take(3).map(|one| format!("{}: {}", subject(one), one.reason)));
    let mut held = hosts.iter().filter(|host| !host.is_patched && host.held.is_some());
    if let Some(PlanHost { name, held: Some(why), .. }) = held.next().filter(|_| !goes) {
        reasons.push(format!("{name} cannot go: {why}."));
        reasons.extend(match held.count() {
            0 => None,
            more => Some(format!("Nor can {}.", count(more, "other host"))),
        });
    }
    if reasons.is_empty() {
        return "The hosts that were patched last have yet to show enough.".into();
    }
    reasons.join(" ")
}

/// The name to show with a step's reason. A hold applies to the whole instance type, and its cause may be in another
/// role, so the role is then left out.
fn subject(step: &CohortStep) -> String {
    let mut cohort = step.cohort.clone();
    cohort.retain(|name, _| step.allowed > 0 || name != label::ROLE);
    cohort_name(&cohort)
}

fn expected_finish(paces: &[Group], hosts: &[PlanHost], course: &Course, now: i64) -> Option<i64> {
    let mut from = now;
    for tier in paces.chunk_by(|a, b| a.0 == b.0) {
        let mut end = from;
        for (_, cohort, pace) in tier {
            if pace.evidence.hold.is_some() {
                return None;
            }
            let needs = course.needs(cohort).or(pace.cannot_prove().then_some(DAY));
            let is_open = !pace.evidence.clears(EvidenceStandard::PASS)
                && pace.hosts.iter().any(|one| !one.is_patched);
            end = end.max(match needs {
                None if is_open => course.finish_by?,
                needs => pace.expected_end(from, (course.has_a_day, needs.unwrap_or(0))),
            });
        }
        from = end;
    }
    let work = course.work(hosts);
    let hurried = course.last_safe_time(hosts, now).map(|time| time.max(now));
    Some(window::after_work(&course.windows, from.min(hurried.unwrap_or(from)), work))
}
