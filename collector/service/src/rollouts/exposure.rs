//! Which live hosts a rollout has reached, and when.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{TimeDelta, Utc};
use patchwatch_analysis::words::{count, grouped};
use patchwatch_analysis::{EventKind, label};
use patchwatch_plan::PlanHost;
use patchwatch_store::{
    EventRow, Grain, HostFilter, HostId, HostRow, Labels, Mark, RolloutRow, Span, Store, Time,
    WATCHED_DAYS, time_of,
};
use patchwatch_summary::{DAY, FIVE_MINUTES, Sample};
use serde::{Deserialize, Serialize};

use super::recency::JUST_PATCHED_INTERVALS;
use crate::Result;
use crate::fleet::has_stopped;
use crate::labels::{is_simulated, matches};
use crate::patches::{LabelHistory, is_marked};

/// Once no host waits for a rollout, it is still judged for this long after its last activity.
pub(crate) const WATCHED_FOR: TimeDelta = TimeDelta::days(WATCHED_DAYS);

/// A host that vanished up to this long before the first one was patched may be of the same wave.
pub(super) const SAME_WAVE: TimeDelta = TimeDelta::hours(1);
/// How much is read from before a rollout, in milliseconds.
pub(super) const BASELINE: i64 = 7 * DAY;

/// How far a rollout has come in the instance types that it has reached.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Progress {
    pub patched: usize,
    pub rolled_back: usize,
    pub total: usize,
}

impl Progress {
    /// "4 of 8 hosts patched, 1 rolled back".
    pub fn in_words(self) -> String {
        let undone = if self.rolled_back > 0 {
            format!(", {} rolled back", grouped(self.rolled_back))
        } else {
            String::new()
        };
        format!("{} of {} patched{undone}", grouped(self.patched), count(self.total, "host"))
    }
}

pub(super) struct Exposure {
    pub(super) rollout: String,
    /// The rollout belongs to the demo.
    pub(super) simulated: bool,
    /// All real hosts, or else all simulated ones.
    pub(super) hosts: Vec<HostRow>,
    /// Those that a question has left out. They may still time its hosts.
    pub(super) outside: Vec<HostRow>,
    pub(super) reached: BTreeMap<HostId, Reach>,
    pub(super) labels: LabelHistory,
    /// Unpatched hosts whose place in a cluster a new machine has taken. They count as retired.
    pub(super) replaced: Vec<String>,
    /// When the first of the patched hosts went down for its patch.
    pub(super) went_down: Time,
    /// Some hosts run it, and others in service still lack it.
    pub(super) is_awaited: bool,
    /// Those of every rollout.
    pub(super) marks: Vec<Mark>,
}

/// The first and last time that the rollout touched a host.
pub(super) struct Reach {
    pub(super) first: Time,
    pub(super) last: Time,
    /// When it last went from unpatched to patched.
    pub(super) applied: Time,
    pub(super) rolled_back: bool,
}

/// Hosts that share some labels, of which the rollout has reached at least one.
pub(super) struct LiveCohort<'a> {
    pub(super) labels: Labels,
    pub(super) hosts: Vec<&'a HostRow>,
}

impl Exposure {
    pub(super) async fn load(store: &Store, rollout: &RolloutRow) -> Result<Self> {
        let events = store.rollout_events(&rollout.id).await?;
        let (mut hosts, marks) = (store.hosts(&HostFilter::default()).await?, store.marks().await?);
        let mut touches: Vec<_> =
            events.iter().map(|e| (e.time, e.host_id, e.kind == EventKind::RolledBack)).collect();
        for mark in
            marks.iter().filter(|mark| mark.rollout_id == rollout.id && mark.time <= Utc::now())
        {
            let marked = hosts.iter().filter(|host| is_marked(host, mark));
            touches.extend(marked.map(|host| (mark.time, host.id, false)));
        }
        touches.sort_unstable();
        let mut reached = BTreeMap::new();
        for (time, host, rolled_back) in touches {
            let reach = reached.entry(host).or_insert(Reach {
                first: time,
                last: time,
                applied: time,
                rolled_back,
            });
            if reach.rolled_back && !rolled_back {
                reach.applied = time;
            }
            (reach.last, reach.rolled_back) = (time, rolled_back);
        }
        let own_marks =
            marks.iter().filter(|mark| mark.rollout_id == rollout.id).map(|mark| &mark.selector);
        let touched =
            hosts.iter().filter(|host| reached.contains_key(&host.id)).map(|host| &host.labels);
        let simulated = own_marks.chain(touched).map(is_simulated).min().unwrap_or(false);
        hosts.retain(|host| is_simulated(&host.labels) == simulated);
        // A host that the patch may have killed stays in view until a person retires it.
        let went_down = went_down(store, &events).await?.min(rollout.started_at);
        let began = Some(went_down - SAME_WAVE);
        let ended = reached.values().map(|reach| reach.last + WATCHED_FOR).max();
        for host in hosts.iter_mut().filter(|host| !host.retired_by_hand) {
            host.retired &= !(began..ended).contains(&Some(host.newest));
        }
        // The silence of a host that a started rollout is not about says nothing of the patch.
        let scope = store.scope_of(&rollout.id).await?;
        let touched = hosts.iter().filter(|host| matches(&host.labels, &scope));
        let touched = BTreeSet::from_iter(touched.filter_map(cluster).cloned());
        for host in hosts.iter_mut().filter(|host| !matches(&host.labels, &scope)) {
            host.retired |= has_stopped(host, Utc::now())
                && !reached.contains_key(&host.id)
                && cluster(host).is_none_or(|own| !touched.contains(own));
        }
        let replaced = retire_replaced(&mut hosts, &reached);
        let labels =
            LabelHistory::load(store, rollout.started_at - TimeDelta::milliseconds(BASELINE))
                .await?;
        let moved_on = BTreeSet::from_iter(store.hosts_moved_on(rollout).await?);
        let (id, is_awaited) = (rollout.id.clone(), false);
        let mut exposure = Self {
            rollout: id,
            simulated,
            hosts,
            outside: Vec::new(),
            reached,
            labels,
            replaced,
            went_down,
            is_awaited,
            marks,
        };
        let left = Vec::from_iter(
            exposure.hosts.iter().filter(|host| !host.retired && !moved_on.contains(&host.id)),
        );
        let patched = left.iter().filter(|host| exposure.patched_since(host).is_some()).count();
        let waits = |host: &HostRow| {
            let is_there = Utc::now() - host.newest < TimeDelta::days(1);
            is_there && exposure.patched_since(host).is_none() && !moved_on.contains(&host.id)
        };
        let is_awaited =
            patched > 0 && rollout.dismissed.is_none() && exposure.concerned().any(waits);
        exposure.is_awaited = is_awaited;
        Ok(exposure)
    }

    /// For reading the recent history of hosts, with no rollout in view.
    pub(super) async fn unpatched(store: &Store, hosts: Vec<HostRow>) -> Result<Self> {
        let since = Utc::now() - TimeDelta::milliseconds(BASELINE);
        Ok(Self {
            rollout: String::new(),
            simulated: hosts.iter().any(|host| is_simulated(&host.labels)),
            hosts,
            outside: Vec::new(),
            reached: BTreeMap::new(),
            labels: LabelHistory::load(store, since).await?,
            replaced: Vec::new(),
            went_down: Utc::now(),
            is_awaited: false,
            marks: Vec::new(),
        })
    }

    /// Keeps only the hosts with these labels, and the unpatched members of their clusters.
    pub(super) fn narrow(&mut self, selector: &Labels) {
        let selected = self.hosts.iter().filter(|host| matches(&host.labels, selector));
        let clusters = BTreeSet::from_iter(selected.filter_map(cluster).cloned());
        let is_kept = |host: &HostRow| {
            let is_member = cluster(host).is_some_and(|own| clusters.contains(own));
            matches(&host.labels, selector) || is_member && !self.reached.contains_key(&host.id)
        };
        (self.hosts, self.outside) = std::mem::take(&mut self.hosts).into_iter().partition(is_kept);
        self.outside.iter().for_each(|host| _ = self.reached.remove(&host.id));
    }

    /// A host as the plan sees it.
    pub(super) fn planned(&self, host: &HostRow) -> PlanHost {
        let (now, patch) = (Utc::now(), self.patched_since(host));
        let roles = self.labels.stretches(host, |name| name == label::ROLE);
        let in_role = roles.last().map_or(i64::MIN, |(since, _)| *since);
        let settling = JUST_PATCHED_INTERVALS * i64::from(host.interval_ms);
        PlanHost {
            name: host.name.clone(),
            labels: host.labels.clone(),
            is_patched: patch.is_some(),
            is_silent: has_stopped(host, now),
            counts_from: patch.unwrap_or(now).timestamp_millis().max(in_role) + settling,
            ..PlanHost::default()
        }
    }

    /// When a host got the patch, if it has it now.
    pub(super) fn patched_since(&self, host: &HostRow) -> Option<Time> {
        self.reached.get(&host.id).filter(|reach| !reach.rolled_back).map(|reach| reach.last)
    }

    /// Lets cohorts be formed by what agents found, such as `virtualization`, as if it were a label.
    pub(super) async fn label_with_context(&mut self, store: &Store, by: &[String]) -> Result<()> {
        let is_label = |name: &String| self.hosts.iter().any(|host| host.labels.contains_key(name));
        let facts = Vec::from_iter(by.iter().filter(|name| !is_label(name)));
        if facts.is_empty() {
            return Ok(());
        }
        let ids = Vec::from_iter(self.hosts.iter().map(|host| host.id));
        for (host, (found, _)) in self.hosts.iter_mut().zip(store.descriptions(&ids).await?) {
            host.labels.extend(found.context.into_iter().filter(|(name, _)| facts.contains(&name)));
        }
        Ok(())
    }

    /// A host whose labels changed is in each cohort that it has been in. However they are formed,
    /// cohorts hold only the instance types that the rollout has reached.
    pub(super) fn cohorts(&self, by: &[String]) -> Vec<LiveCohort<'_>> {
        let (mut cohorts, mut reached) =
            (BTreeMap::<Labels, Vec<&HostRow>>::new(), BTreeSet::new());
        let (kinds, is_by_type) =
            (self.reached_types(), by.iter().any(|name| name == label::INSTANCE_TYPE));
        for host in
            self.hosts.iter().filter(|host| is_by_type || kinds.contains(&host.instance_type))
        {
            let patch = self.reached.get(&host.id).map(|reach| reach.first.timestamp_millis());
            let mut until = i64::MAX;
            for (since, labels) in self
                .labels
                .stretches(host, |name| by.iter().any(|one| one == name))
                .into_iter()
                .rev()
            {
                reached.extend(patch.filter(|patch| *patch < until).map(|_| labels.clone()));
                let members = cohorts.entry(labels).or_default();
                members
                    .extend(members.last().is_none_or(|last| last.id != host.id).then_some(host));
                until = since;
            }
        }
        cohorts.retain(|labels, _| reached.contains(labels));
        cohorts.into_iter().map(|(labels, hosts)| LiveCohort { labels, hosts }).collect()
    }

    /// The hosts in service of the instance types that the rollout has reached.
    pub(super) fn concerned(&self) -> impl Iterator<Item = &HostRow> {
        let kinds = self.reached_types();
        self.hosts.iter().filter(move |host| !host.retired && kinds.contains(&host.instance_type))
    }

    fn reached_types(&self) -> BTreeSet<&Option<String>> {
        let reached = self.hosts.iter().filter(|host| self.reached.contains_key(&host.id));
        reached.map(|host| &host.instance_type).collect()
    }

    pub(super) fn progress(&self) -> Progress {
        self.progress_of(self.concerned())
    }

    pub(super) fn progress_of<'a>(&self, hosts: impl Iterator<Item = &'a HostRow>) -> Progress {
        let mut progress = Progress::default();
        for host in hosts.filter(|host| !host.retired) {
            let rolled_back = self.reached.get(&host.id).map(|reach| reach.rolled_back);
            progress.total += 1;
            progress.patched += usize::from(rolled_back == Some(false));
            progress.rolled_back += usize::from(rolled_back == Some(true));
        }
        progress
    }
}

pub(super) fn cluster(host: &HostRow) -> Option<&String> {
    label::cluster_of(&host.labels)
}

/// When the first patched host last reported before its patch. That may be hours before the patch event.
async fn went_down(store: &Store, events: &[EventRow]) -> Result<Time> {
    let Some(first) = events.first() else { return Ok(Utc::now()) };
    let time = first.time.timestamp_millis();
    let (span, mut last) = (Span { from: time - DAY, to: time }, None);
    let note = |_, sample: Sample| {
        last = last.max(Some(sample.start).filter(|start| start + FIVE_MINUTES <= time))
    };
    store.read_samples(&[(first.host_id, span)], Grain::FiveMinutes, note).await?;
    Ok(last.map_or(first.time, time_of))
}

/// Retires the silent, unpatched hosts that a new member of their cluster has replaced, and returns their
/// names. A patched host that disappears is never treated as replaced, since the patch may have killed it.
fn retire_replaced(hosts: &mut [HostRow], reached: &BTreeMap<HostId, Reach>) -> Vec<String> {
    let (now, mut clusters) = (Utc::now(), BTreeMap::<_, Vec<_>>::new());
    for host in hosts.iter_mut().filter(|host| !host.retired) {
        if let Some(cluster) = label::cluster_of(&host.labels) {
            clusters.entry(cluster.clone()).or_default().push(host);
        }
    }
    let mut replaced = Vec::new();
    for members in clusters.into_values() {
        let (mut gone, mut running): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|host| has_stopped(host, now));
        gone.sort_by_key(|host| host.newest);
        for old in gone.into_iter().filter(|host| !reached.contains_key(&host.id)) {
            let is_successor = |new: &&mut HostRow| {
                old.may_be_replaced_by(new)
                    && reached.get(&new.id).is_some_and(|reach| reach.first <= new.first_seen)
            };
            if let Some(at) = running.iter().position(is_successor) {
                running.swap_remove(at);
                old.retired = true;
                replaced.push(old.name.clone());
            }
        }
    }
    replaced
}
