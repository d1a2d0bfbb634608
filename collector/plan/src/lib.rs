//! The order in which to patch a fleet so that the gate can decide, and which host may go next.

mod canaries;
mod cluster;
mod course;
mod evidence;
mod next;
mod outlook;
mod pace;
mod waves;
mod window;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

pub use self::cluster::{Health, Member, Request, Ruling};
pub use self::course::Course;
pub use self::next::{CohortStep, Next, Step, next, next_back};
pub use self::outlook::Outlook;
pub use self::waves::clusters_without_primary;
pub use self::window::Window;
use patchwatch_analysis::{
    Calibration, Dataset, Labels, Measure, PatchEvent, Track, label, ranked,
};

/// The usual number of canaries. With fewer than three, there is no way to tell which one is an outlier.
const CANARIES: usize = 3;

/// A host that is in service.
#[derive(Clone, Debug, Default)]
pub struct PlanHost {
    pub name: String,
    /// Its instance type, role and cluster are read from these.
    pub labels: Labels,
    pub is_patched: bool,
    pub is_short_of_headroom: bool,
    /// The host is not reporting, so it can be neither a canary nor a control.
    pub is_silent: bool,
    /// The time from which a patched host's data count as evidence about the patch, in its present role.
    pub counts_from: i64,
    /// When it got the permit that it holds.
    pub leased_at: Option<i64>,
    /// Why it cannot go now, whatever the evidence.
    pub held: Option<String>,
    /// Waiting will not remove the reason in `held`.
    pub is_barred: bool,
}

/// Hosts that may be patched at the same time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(default)]
pub struct Wave {
    pub stage: Stage,
    pub hosts: Vec<String>,
}

/// A phase of the rollout. It has one wave for each member of its largest cluster.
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
    /// The hosts that, together with the canaries, make up the first half of the rollout.
    Early,
    /// The second half of the rollout, except for the hosts of the last stage.
    Main,
    /// The controls, and the hosts that are silent or short of headroom, with their clusters.
    Last,
}

/// The hosts of one instance type and role.
struct Group<'a> {
    cohort: Labels,
    hosts: Vec<&'a PlanHost>,
    /// The A/A tests of the metric that a verdict would be based on.
    headline: Option<Calibration<'a>>,
    /// Unpatched hosts, the best canaries first.
    candidates: Vec<&'a PlanHost>,
}

/// Returns the waves for the unpatched hosts, and an outlook for each instance type and role that has such hosts. The
/// same `seed` always selects the same canaries.
pub fn plan(
    hosts: &[PlanHost],
    (measures, events): (&[Measure], &[PatchEvent]),
    max_change_pct: f64,
    seed: u64,
) -> (Vec<Wave>, Vec<Outlook>) {
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for host in hosts {
        members.entry(cohort_of(&host.labels)).or_default().push(host);
    }
    members.retain(|_, hosts| hosts.iter().any(|host| !host.is_patched));
    let planned = BTreeSet::from_iter(hosts.iter().map(|host| host.name.as_str()));
    let ranked = ranked(measures);
    let headlines = Vec::from_iter(members.keys().map(|cohort| {
        let is_member = |track: &Track| {
            track.host().is_some_and(|host| planned.contains(host))
                && cohort_of(track.labels) == *cohort
        };
        ranked.iter().map(|measure| measure.only(is_member)).find(|own| !own.tracks.is_empty())
    }));
    let mut groups = Vec::new();
    for ((cohort, hosts), headline) in members.into_iter().zip(&headlines) {
        let headline = headline.as_ref().map(|measure| Calibration::of(measure, events));
        let candidates = canaries::in_order(&hosts, headline.as_ref(), seed);
        groups.push(Group { cohort, hosts, headline, candidates });
    }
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

/// A sort key that shuffles names. It uses XXH3 because the output of Rust's own hashers may change between builds.
fn shuffle_key(seed: u64, name: &str) -> u64 {
    xxhash_rust::xxh3::xxh3_64_with_seed(name.as_bytes(), seed)
}

impl PlanHost {
    fn cluster(&self) -> Option<&String> {
        label::cluster_of(&self.labels)
    }

    fn must_wait(&self) -> bool {
        self.is_short_of_headroom || self.is_silent
    }
}
