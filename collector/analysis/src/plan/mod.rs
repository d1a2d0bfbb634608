//! The order in which to patch a fleet so that the gate can decide, and how long it will need.

mod canaries;
mod outlook;
mod waves;

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};

pub use self::outlook::Outlook;
pub use self::waves::clusters_without_primary;
use crate::judge::rehearsal::Rehearsal;
use crate::{Dataset, Labels, Series, label};

/// A host that is in service.
#[derive(Clone, Debug, Default)]
pub struct PlanHost {
    pub name: String,
    /// Its instance type, role and cluster are read from these.
    pub labels: Labels,
    pub is_patched: bool,
    pub is_short_of_headroom: bool,
    /// It can be neither a canary nor a control.
    pub is_silent: bool,
}

/// Hosts that may be patched at the same time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Wave {
    pub stage: Stage,
    pub hosts: Vec<String>,
}

/// A stage takes as many waves as its largest cluster has members.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::Display,
)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Stage {
    /// The canaries, with the rest of their clusters.
    #[default]
    Canaries,
    /// A third of the hosts that are neither first nor last.
    Early,
    /// The others of those.
    Main,
    /// The controls, and the hosts that are silent or short of headroom, with their clusters.
    Last,
}

/// The hosts of one instance type and role.
struct Group<'a> {
    cohort: Labels,
    hosts: Vec<&'a PlanHost>,
    /// The metric that would lead a verdict comes first.
    rehearsals: Vec<Rehearsal<'a>>,
    /// Unpatched hosts, the best canaries first.
    candidates: Vec<&'a PlanHost>,
}

/// The waves for the unpatched hosts, and an outlook for each instance type and role that has any.
/// `history` may hold only a sample of the hosts. One `seed` always draws the same canaries.
pub fn plan(
    hosts: &[PlanHost],
    history: &Dataset,
    max_change_pct: f64,
    seed: u64,
) -> (Vec<Wave>, Vec<Outlook>) {
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for host in hosts {
        members.entry(cohort_of(&host.labels)).or_default().push(host);
    }
    let mut series = BTreeMap::<_, Vec<&Series>>::new();
    let planned: BTreeSet<_> = hosts.iter().map(|host| host.name.as_str()).collect();
    for one in history
        .series
        .iter()
        .filter(|one| one.label(label::HOST).is_some_and(|host| planned.contains(host)))
    {
        series.entry(cohort_of(&one.labels)).or_default().push(one);
    }
    members.retain(|_, hosts| hosts.iter().any(|host| !host.is_patched));
    let group = |(cohort, hosts): (Labels, Vec<_>)| {
        let rehearsals =
            Rehearsal::each(series.get(&cohort).map_or(&[], Vec::as_slice), &history.events);
        let candidates = canaries::in_order(&hosts, rehearsals.first(), seed);
        Group { cohort, hosts, rehearsals, candidates }
    };
    let groups: Vec<_> = members.into_iter().map(group).collect();

    let schedule = waves::Schedule::new(hosts, &groups, seed);
    let outlook = |group: &Group| {
        let [canaries, controls] =
            [Stage::Canaries, Stage::Last].map(|stage| schedule.members(group, stage));
        Outlook::new(group, &canaries, &controls, max_change_pct)
    };
    (schedule.waves(), groups.iter().map(outlook).collect())
}

/// The hosts that a dataset names, each with its latest labels, and none patched.
pub fn hosts_of(history: &Dataset) -> Vec<PlanHost> {
    let mut series: Vec<_> = history.series.iter().collect();
    series.sort_by_cached_key(|one| one.points.iter().map(|point| point.time).max());
    let latest: BTreeMap<_, _> =
        series.into_iter().filter_map(|one| Some((one.label(label::HOST)?, &one.labels))).collect();
    let host = |(name, labels): (&str, &Labels)| PlanHost {
        name: name.to_owned(),
        labels: labels.clone(),
        ..PlanHost::default()
    };
    latest.into_iter().map(host).collect()
}

fn cohort_of(labels: &Labels) -> Labels {
    let kept = labels.iter().filter(|(name, value)| {
        [label::INSTANCE_TYPE, label::ROLE].contains(&name.as_str()) && *value != label::NO_ROLE
    });
    kept.map(|(name, value)| (name.clone(), value.clone())).collect()
}

/// A name's place in a shuffled order.
fn lot(seed: u64, name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    (seed, name).hash(&mut hasher);
    hasher.finish()
}

impl PlanHost {
    fn label(&self, name: &str) -> Option<&str> {
        self.labels.get(name).map(String::as_str)
    }

    fn must_wait(&self) -> bool {
        self.is_short_of_headroom || self.is_silent
    }
}
