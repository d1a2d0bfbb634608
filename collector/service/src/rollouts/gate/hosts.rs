//! The patched hosts that no verdict speaks for: silent, no longer timed, or just patched.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{TimeDelta, Utc};
use patchwatch_analysis::words::{count, some_of};
use patchwatch_analysis::{CheckName, Checklist, Decision, Limits};
use patchwatch_store::{HostRow, RolloutRow, time_of};

use crate::fleet::has_stopped;
use crate::rollouts::cohort_data::MOST_STREAMS;
use crate::rollouts::exposure::Exposure;
use crate::rollouts::judgement::Judgement;

/// A host that vanished up to this long before the first one went down may be of the same wave.
const SAME_WAVE: TimeDelta = TimeDelta::hours(1);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum State {
    Silent,
    Untimed,
    JustPatched,
}

/// Returns the hosts that are silent or no longer timed.
pub(super) fn check(
    list: &mut Checklist,
    exposure: &Exposure,
    rollout: &RolloutRow,
    judgement: &Judgement,
    limits: Limits<'_>,
) -> Vec<String> {
    let cohorts = &judgement.coverage;
    let went_down = cohorts.iter().filter_map(|cohort| cohort.went_down).map(time_of);
    let (now, began) = (Utc::now(), went_down.fold(rollout.started_at, Ord::min) - SAME_WAVE);
    let quiet: BTreeSet<_> = cohorts.iter().flat_map(|cohort| &cohort.quiet).collect();
    let fresh: BTreeSet<_> = cohorts.iter().flat_map(|cohort| &cohort.fresh).collect();
    let is_patched = |host: &HostRow| exposure.reached.contains_key(&host.id);
    // A host that the patch left unable to boot never reports its new fingerprint, so any host that
    // vanished during the rollout counts, even in a type that the rollout seems not to have reached.
    let state = |host: &HostRow| match has_stopped(host, now) {
        true => (is_patched(host) || host.newest > began).then_some(State::Silent),
        false if quiet.contains(&host.name) => Some(State::Untimed),
        false => fresh.contains(&host.name).then_some(State::JustPatched),
    };
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for host in exposure.hosts.iter().filter(|host| !host.retired && !exposure.reached.is_empty()) {
        kinds.entry(&host.instance_type).or_default().push((host, state(host)));
    }
    let mut silent = Vec::new();
    for (kind, hosts) in &kinds {
        let mut states = BTreeMap::<_, Vec<_>>::new();
        for (host, state) in hosts.iter().filter_map(|(host, state)| Some((host, (*state)?))) {
            states.entry(state).or_default().push(&host.name);
            silent.extend((state != State::JustPatched).then(|| host.name.clone()));
        }
        let of = match hosts.iter().any(|(host, _)| is_patched(host)) {
            true => {
                hosts.iter().filter(|(host, state)| is_patched(host) || state.is_some()).count()
            }
            false => hosts.len(),
        };
        let kind = kind.as_ref().map(|kind| format!(" of type {kind}")).unwrap_or_default();
        let holds = limits.is_too_many(states.values().map(Vec::len).sum(), of);
        for (state, names) in states {
            let (what, remedy) = match state {
                State::Silent => (
                    format!("or vanished hosts{kind} have gone silent"),
                    "the patch may have kept them from booting, so bring them back, or retire those that were removed",
                ),
                State::Untimed => {
                    ("hosts no longer time their requests".into(), "check that they still serve")
                }
                State::JustPatched => {
                    ("hosts have too little data since their patch".into(), "wait for more")
                }
            };
            let reason = format!("{} of {of} patched {what} ({})", names.len(), some_of(&names));
            if holds {
                list.add(CheckName::Hosts, Decision::Unknown, format!("{reason}; {remedy}"))
            } else {
                list.untested(CheckName::Hosts, reason)
            }
        }
    }
    if exposure.concerned().any(is_patched) {
        list.add(
            CheckName::Hosts,
            Decision::Pass,
            format!("at most {}% are silent, untimed or just patched", limits.max_silent_pct),
        );
    } else if !exposure.reached.is_empty() {
        list.add(CheckName::Hosts, Decision::Unknown, "every patched host has been retired");
    }
    if !exposure.replaced.is_empty() {
        list.add(
            CheckName::Hosts,
            Decision::Pass,
            format!("new machines replaced {}", some_of(&exposure.replaced)),
        );
    }
    let unread: usize =
        cohorts.iter().map(|cohort| cohort.patched.saturating_sub(cohort.sampled)).sum();
    if unread > 0 {
        list.untested(
            CheckName::Hosts,
            format!(
                "{} outside the sample are watched only for steps, restarts and silence",
                count(unread, "patched host")
            ),
        );
    }
    if cohorts.iter().any(|cohort| cohort.has_more_streams) {
        list.untested(CheckName::Latency, format!("streams beyond each host's first {MOST_STREAMS} are watched only for steps and failures"));
    }
    silent.sort();
    silent
}
