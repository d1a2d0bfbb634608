//! Puts each cluster in a stage, and then its members in that stage's waves, one to a wave.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::{CANARIES, Group, PlanHost, Stage, Wave, shuffle_key};
use patchwatch_summary::label;

/// A quarter of each instance type and role is held back as controls.
const CONTROL_PART: usize = 4;

/// The least number of controls. A small group holds back half of its hosts instead.
const FEWEST_CONTROLS: usize = 3;

/// A cluster, or a host that is in none. The flag keeps a host from being taken for a cluster of
/// the same name.
type Unit<'a> = (bool, &'a str);

pub(super) struct Schedule<'a> {
    /// The unpatched members, in the order in which to patch them.
    members: BTreeMap<Unit<'a>, Vec<&'a PlanHost>>,
    stages: BTreeMap<Unit<'a>, Stage>,
}

impl<'a> Schedule<'a> {
    pub(super) fn new(hosts: &'a [PlanHost], groups: &[Group<'a>], seed: u64) -> Self {
        let mut schedule = Self { members: BTreeMap::new(), stages: BTreeMap::new() };
        for host in hosts {
            if !host.is_patched {
                schedule.members.entry(unit_of(host)).or_default().push(host);
            }
            // A reboot moves load within a cluster. So if any member must wait, patched or not, the
            // whole cluster goes last.
            schedule.stages.extend(host.must_wait().then_some((unit_of(host), Stage::Last)));
        }
        for members in schedule.members.values_mut() {
            members.sort_by_key(|host| {
                (is_primary(host), !host.is_silent, host.is_short_of_headroom, &host.name)
            });
        }
        let patched = |group: &Group| group.hosts.iter().filter(|host| host.is_patched).count();
        // Choose primaries first: their replicas join the same stage, and then count as the replicas' canaries.
        let mut groups: Vec<_> = groups.iter().collect();
        groups.sort_by_key(|group| (!is_primary(group.hosts[0]), group.hosts.len()));
        for group in &groups {
            let wanted = CANARIES.min(group.hosts.len() / 2).max(1).saturating_sub(patched(group));
            schedule.fill(group, Stage::Canaries, wanted, group.candidates.iter().copied());
        }
        for group in &groups {
            let wanted =
                (group.hosts.len() / CONTROL_PART).max(FEWEST_CONTROLS.min(group.hosts.len() / 2));
            // Controls are chosen purely at random, so that new measurements do not change the choice.
            let mut drawn = group.candidates.clone();
            drawn.sort_by_cached_key(|host| Reverse(shuffle_key(seed, &host.name)));
            schedule.fill(group, Stage::Last, wanted, drawn.into_iter());
        }
        for group in &groups {
            let mut seen = BTreeSet::new();
            let open = group.candidates.iter().map(|host| unit_of(host));
            let open = Vec::from_iter(
                open.filter(|unit| !schedule.stages.contains_key(unit) && seen.insert(*unit)),
            );
            let staged = |stage| schedule.members(group, stage).len();
            let first = staged(Stage::Canaries) + staged(Stage::Early) + patched(group);
            let wanted = (group.hosts.len() / 2).saturating_sub(first);
            let left = group.hosts.len().saturating_sub(first + staged(Stage::Last)).max(1);
            // Balance the two halves. The canaries are stable hosts, so the most stable of the rest go to the second
            // half. The others are dealt out evenly, from stable to noisy, so that both halves get each kind.
            let skipped = first.min(left.saturating_sub(wanted) / 2);
            let taken = |at: usize| (at.saturating_sub(skipped) * wanted).div_ceil(left - skipped);
            let is_early = |at: usize| taken(at + 1) > taken(at);
            for (at, unit) in open.into_iter().enumerate() {
                schedule.stages.insert(unit, if is_early(at) { Stage::Early } else { Stage::Main });
            }
        }
        schedule
    }

    /// Adds the clusters of `candidates` to a stage until it has `wanted` reporting hosts of the group.
    fn fill(
        &mut self,
        group: &Group<'a>,
        stage: Stage,
        wanted: usize,
        candidates: impl Iterator<Item = &'a PlanHost>,
    ) {
        let mut counts = BTreeMap::<_, usize>::new();
        for host in group.hosts.iter().filter(|host| !host.is_patched && !host.is_silent) {
            *counts.entry(unit_of(host)).or_default() += 1;
        }
        let mut found = self.members(group, stage).len();
        for unit in candidates.map(unit_of) {
            if found < wanted && !self.stages.contains_key(&unit) {
                self.stages.insert(unit, stage);
                found += counts[&unit];
            }
        }
    }

    /// A group's reporting hosts in one stage.
    pub(super) fn members(&self, group: &Group<'a>, stage: Stage) -> Vec<&'a str> {
        let is_member = |host: &&&PlanHost| {
            !host.is_patched && !host.is_silent && self.stages.get(&unit_of(host)) == Some(&stage)
        };
        group.hosts.iter().filter(is_member).map(|host| host.name.as_str()).collect()
    }

    pub(super) fn waves(&self) -> Vec<Wave> {
        let mut waves = BTreeMap::<_, Vec<_>>::new();
        for (unit, members) in &self.members {
            let stage = self.stages.get(unit).copied().unwrap_or(Stage::Last);
            // Align the clusters of the last stage so that they all end in the final wave. That keeps the controls
            // unpatched for as long as possible.
            let first = if stage == Stage::Last { -(members.len() as i64) } else { 0 };
            for (place, host) in (first..).zip(members) {
                waves.entry((stage, place)).or_default().push(host.name.clone());
            }
        }
        let wave = |((stage, _), mut hosts): (_, Vec<_>)| {
            hosts.sort();
            Wave { stage, hosts }
        };
        waves.into_iter().map(wave).collect()
    }
}

fn unit_of(host: &PlanHost) -> Unit<'_> {
    label::cluster_of(&host.labels)
        .map(String::as_str)
        .map_or((false, &host.name), |cluster| (true, cluster))
}

fn is_primary(host: &PlanHost) -> bool {
    label::is_primary(&host.labels)
}

/// The clusters with several unpatched members, whose roles name no primary or more than one.
pub fn clusters_without_primary(hosts: &[PlanHost]) -> Vec<&str> {
    let mut clusters = BTreeMap::<_, (&String, usize, usize)>::new();
    for host in hosts {
        if let Some(cluster) = label::cluster_of(&host.labels)
            .map(String::as_str)
            .zip(label::cluster_in_words(&host.labels))
        {
            let (_, unpatched, primaries) = clusters.entry(cluster.0).or_insert((cluster.1, 0, 0));
            *unpatched += usize::from(!host.is_patched);
            *primaries += usize::from(is_primary(host));
        }
    }
    clusters.retain(|_, (_, unpatched, primaries)| *unpatched > 1 && *primaries != 1);
    clusters.into_values().map(|(name, ..)| name.as_str()).collect()
}
