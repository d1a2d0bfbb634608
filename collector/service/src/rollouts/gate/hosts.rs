//! The patched hosts that no verdict covers: silent, no longer timed, or only just patched.

use std::collections::{BTreeMap, BTreeSet};

use chrono::Utc;
use patchwatch_analysis::{CheckName, Decision, Fact, Finding, Labels, label};
use patchwatch_store::{HostRow, Time};

use crate::fleet::has_stopped;
use crate::rollouts::exposure::SAME_WAVE;
use crate::rollouts::judge::Judged;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Silent,
    Untimed,
    JustPatched,
}

pub(super) fn check(judged: &Judged) -> Vec<Finding> {
    let Judged { exposure, judgement, .. } = judged;
    let found = |decision, fact| Finding::new(CheckName::Hosts, decision, fact);
    let mut findings = vec![found(Decision::Pass, Fact::Fine { patched: 0, controls: 0 })];
    if exposure.reached.is_empty() {
        return findings;
    }
    let (now, began) = (Utc::now(), exposure.went_down - SAME_WAVE);
    let quiet = BTreeSet::from_iter(&judgement.recency.quiet);
    let fresh = BTreeSet::from_iter(&judgement.recency.fresh);
    let is_patched = |host: &HostRow| exposure.reached.contains_key(&host.id);
    // A host that the patch left unable to boot never reports its new fingerprint, so any host that
    // vanished during the rollout counts, even in a type that the rollout seems not to have reached.
    let state = |host: &HostRow| match has_stopped(host, now) {
        true => (is_patched(host) || host.newest > began).then_some(State::Silent),
        false if quiet.contains(&host.name) => Some(State::Untimed),
        false => fresh.contains(&host.name).then_some(State::JustPatched),
    };
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for host in exposure.hosts.iter().filter(|host| !host.retired) {
        kinds.entry(&host.instance_type).or_default().push((host, state(host)));
    }
    for (kind, hosts) in kinds {
        let cohort: Labels =
            kind.iter().map(|kind| (label::INSTANCE_TYPE.into(), kind.clone())).collect();
        findings.extend(of_one_type(judged, &hosts).into_iter().map(|one| one.in_cohort(&cohort)));
    }
    if !exposure.concerned().any(is_patched) {
        findings.push(found(Decision::Unknown, Fact::AllRetired));
    }
    if !exposure.replaced.is_empty() {
        findings.push(found(Decision::Pass, Fact::Replaced).on_hosts(&exposure.replaced));
    }
    findings
}

fn of_one_type(judged: &Judged, hosts: &[(&HostRow, Option<State>)]) -> Vec<Finding> {
    let (reached, limits) = (&judged.exposure.reached, judged.allowed.limits());
    let mut states = BTreeMap::<_, Vec<_>>::new();
    for (host, state) in hosts.iter().filter_map(|(host, state)| Some((*host, (*state)?))) {
        states.entry(state).or_default().push(host);
    }
    let mut patched =
        Vec::from_iter(hosts.iter().filter_map(|(host, _)| Some(reached.get(&host.id)?.first)));
    patched.sort_unstable();
    let vanished =
        hosts.iter().filter(|(host, state)| state.is_some() && !reached.contains_key(&host.id));
    let of = if patched.is_empty() { hosts.len() } else { patched.len() + vanished.count() };

    // Each loss counts against the hosts that had the patch by then, so that later waves cannot dilute it.
    let silent = states.get(&State::Silent).into_iter().flatten();
    let mut losses: Vec<Time> =
        silent.filter(|host| reached.contains_key(&host.id)).map(|host| host.newest).collect();
    losses.sort_unstable();
    let was_too_many = |(lost, time): (usize, &Time)| {
        limits.is_too_many(lost, patched.partition_point(|patch| *patch <= *time + SAME_WAVE))
    };
    let holds = (1..).zip(&losses).any(was_too_many)
        || limits.is_too_many(states.values().map(Vec::len).sum(), of);

    let decision = if holds { Decision::Unknown } else { Decision::Pass };
    let finding = |(state, hosts): (State, Vec<&HostRow>)| {
        let fact = match state {
            State::Silent => Fact::Silent { of },
            State::Untimed => Fact::Untimed { of },
            State::JustPatched => Fact::JustPatched { of },
        };
        Finding::new(CheckName::Hosts, decision, fact).on_hosts(hosts.iter().map(|host| &host.name))
    };
    states.into_iter().map(finding).collect()
}
