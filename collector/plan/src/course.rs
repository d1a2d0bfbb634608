//! The fixed terms of a started rollout: its order of hosts, its maintenance windows and its deadline.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_analysis::Labels;
use patchwatch_summary::{DAY, HOUR, MINUTE};
use serde::{Deserialize, Serialize};

use crate::pace::{Hurry, SETTLED};
use crate::window::after_work;
use crate::{Outlook, PlanHost, Stage, Wave, Window, shuffle_key};

/// About how long a host takes to be patched, to boot and to catch up.
const ONE_HOST: i64 = 10 * MINUTE;
/// The safety margin before a deadline is the rollout's total time divided by this, and at most a day.
const SPARE_PART: i64 = 5;
/// The time that the gate is assumed to need for a pass, if the history is too short to estimate it.
const DEFAULT_TIME_TO_PASS: i64 = HOUR;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Course {
    /// The planned hosts, in patching order. Hosts that join the fleet later go after these, but before the controls.
    order: Vec<String>,
    pub(crate) controls: BTreeSet<String>,
    /// For each cohort with an estimate: the milliseconds that the gate needs to pass once half of the hosts are
    /// patched. `None` means that it is never expected to pass.
    needs: Vec<(Labels, Option<i64>)>,
    pub(crate) has_a_day: bool,
    /// Hosts with the first of these labels go before all others, then those with the second.
    pub first: Vec<Labels>,
    pub windows: Vec<Window>,
    pub finish_by: Option<i64>,
    /// The most hosts that may be out of service at the same time.
    pub at_once: Option<usize>,
}

impl Course {
    pub fn of(waves: &[Wave], outlooks: &[Outlook]) -> Self {
        // Hosts with similar names are often similar. Shuffle each wave, so that any part of it is a random sample.
        let shuffled = |wave: &Wave| {
            let mut hosts = wave.hosts.clone();
            hosts.sort_by_cached_key(|name| shuffle_key(0, name));
            hosts
        };
        let needs = |one: &Outlook| {
            let millis = one.half_needs_seconds.map(|seconds| 1000 * seconds as i64);
            (millis.is_some() || one.never).then(|| (one.cohort.clone(), millis))
        };
        let last = waves.iter().filter(|wave| wave.stage == Stage::Last);
        Self {
            order: waves.iter().flat_map(shuffled).collect(),
            controls: last.flat_map(|wave| wave.hosts.clone()).collect(),
            needs: outlooks.iter().filter_map(needs).collect(),
            has_a_day: outlooks.iter().any(|one| one.history_seconds >= DAY as u64 / 1000),
            ..Self::default()
        }
    }

    /// The time at which a rollout counts as stuck, if it has made no progress after `since`.
    ///
    /// If hosts `may_go`, the delay is long enough for a tool that runs once a day to have patched them. Otherwise it
    /// is long enough for even noisy hosts to have produced their evidence.
    pub fn stuck_at(&self, since: i64, may_go: bool) -> i64 {
        match may_go {
            true => after_work(&self.windows, since, 0) + 2 * DAY,
            false => since + SETTLED + DAY,
        }
    }

    pub(crate) fn in_order<'h>(&self, hosts: &'h [PlanHost]) -> Vec<&'h PlanHost> {
        let places = BTreeMap::from_iter(self.order.iter().zip(0..));
        let mut hosts = Vec::from_iter(hosts);
        hosts.sort_by_cached_key(|host| {
            (self.controls.contains(&host.name), *places.get(&host.name).unwrap_or(&usize::MAX))
        });
        hosts
    }

    pub(crate) fn tier(&self, labels: &Labels) -> usize {
        let has =
            |first: &Labels| first.iter().all(|(name, value)| labels.get(name) == Some(value));
        self.first.iter().position(has).unwrap_or(self.first.len())
    }

    pub(crate) fn needs(&self, cohort: &Labels) -> Option<i64> {
        let known = self.needs.iter().find(|(own, _)| own == cohort);
        known.map_or(Some(DEFAULT_TIME_TO_PASS), |(_, needs)| *needs)
    }

    /// How long the restarts that are left will take, with no waiting between them.
    pub(crate) fn work(&self, hosts: &[PlanHost]) -> i64 {
        let waiting = hosts.iter().filter(|host| !host.is_patched);
        let mut clusters = BTreeMap::<_, usize>::new();
        for cluster in waiting.clone().filter_map(PlanHost::cluster) {
            *clusters.entry(cluster).or_default() += 1;
        }
        let rounds = waiting.count().div_ceil(self.at_once.unwrap_or(usize::MAX).max(1));
        ONE_HOST * clusters.into_values().fold(rounds, usize::max) as i64
    }

    /// The latest time at which patching can continue and still meet the deadline, with a safety margin.
    pub(crate) fn last_safe_time(&self, hosts: &[PlanHost], now: i64) -> Option<i64> {
        let (deadline, work) = (self.finish_by?, self.work(hosts));
        let (mut early, mut late) = (deadline - 30 * DAY, deadline);
        while late - early > MINUTE {
            let middle = early.midpoint(late);
            match after_work(&self.windows, middle, work) <= deadline {
                true => early = middle,
                false => late = middle,
            }
        }
        Some(early - self.spare(hosts, now)?)
    }

    pub(crate) fn hurry(&self, hosts: &[PlanHost], now: i64) -> Hurry {
        match self.last_safe_time(hosts, now).zip(self.spare(hosts, now)) {
            Some((last, _)) if now >= last => Hurry::ToFinish,
            Some((last, spare)) if now >= last - spare => Hurry::ToHalf,
            _ => Hurry::None,
        }
    }

    fn spare(&self, hosts: &[PlanHost], now: i64) -> Option<i64> {
        let patched = hosts.iter().filter(|host| host.is_patched);
        let began = patched.map(|host| host.counts_from).min().unwrap_or(now);
        Some(((self.finish_by? - began) / SPARE_PART).clamp(0, DAY))
    }
}
