//! Which of a cohort's hosts to read, over what time and how finely.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use chrono::Utc;
use patchwatch_analysis::{SHORTEST_UNCONTROLLED_BASELINE, label};
use patchwatch_store::{Grain, HostRow, Retention, Span, Tier};
use patchwatch_summary::{HOUR, MINUTE, floor};

use super::exposure::{BASELINE, Exposure, LiveCohort, WATCHED_FOR};

use crate::measurements::{Resolution, Wanted};

/// More hosts than this barely narrow an interval, and would make the work grow with the fleet.
pub(super) const MOST_HOSTS: usize = 200;
/// Bounds on the points of one metric: over all hosts, and of each.
const MOST_POINTS: (i64, i64) = (100_000, 3600);
/// Where points are coarse, this much of the latest data is read by the minute too, so that
/// failures are seen within minutes.
const TAIL: i64 = 3 * HOUR;
/// Until a rollout is this many coarse points old, they are too few for a verdict. It is then judged
/// on the tail, which reaches back further for a baseline.
const YOUNG_POINTS: i64 = 6;
/// That baseline is at most this many times the rollout's age, unless there are no controls.
const BASELINE_PER_AGE: i64 = 32;
const SHORTEST_BASELINE_PER_AGE: i64 = 5;

pub(super) struct ReadPlan<'a> {
    /// The patched ones first, and on each side those that can tell the most.
    pub(super) hosts: Vec<&'a HostRow>,
    /// How many hosts they were chosen from.
    pub(super) out_of: usize,
    pub(super) span: Span,
    pub(super) resolution: Resolution,
    pub(super) tail: Option<(Span, Resolution)>,
    /// The verdict is reached on the tail.
    pub(super) is_young: bool,
    pub(super) interval_ms: i64,
    /// Part of the span is older than anything that is kept.
    pub(super) has_expired: bool,
}

impl<'a> ReadPlan<'a> {
    /// Nothing before `data_begin` is read.
    pub(super) fn new(
        retention: &Retention,
        exposure: &Exposure,
        cohort: &LiveCohort<'a>,
        data_begin: i64,
    ) -> Self {
        let now = Utc::now();
        let reaches = || cohort.hosts.iter().filter_map(|host| exposure.reached.get(&host.id));
        let first = reaches().map(|reach| reach.first).min().unwrap_or(now);
        let to = now
            .min(reaches().map(|reach| reach.last).max().unwrap_or(now) + WATCHED_FOR)
            .timestamp_millis();
        let mut hosts = cohort.hosts.clone();
        hosts.retain(|host| host.newest.timestamp_millis() >= first.timestamp_millis() - BASELINE);
        let out_of = hosts.len();
        hosts.sort_by_cached_key(|host| {
            let patch = exposure.reached.get(&host.id).map_or(first, |reach| reach.first);
            let has_both_sides = host.first_seen < patch && patch < host.newest;
            // Last, an order that is fixed, so that verdicts do not jump, yet unrelated to the waves.
            (Reverse(has_both_sides), host.retired, crate::digest::hash(&host.name))
        });
        let (mut patched, mut others): (Vec<_>, Vec<_>) =
            hosts.into_iter().partition(|host| exposure.reached.contains_key(&host.id));
        [&mut patched, &mut others].into_iter().for_each(|side| roles_in_turn(side));
        patched.truncate(MOST_HOSTS - others.len().min(MOST_HOSTS / 2));
        others.truncate(MOST_HOSTS - patched.len());
        let has_controls = others.iter().any(|host| !host.retired && host.newest > first);
        let hosts = [patched, others].concat();

        let born =
            hosts.iter().map(|host| host.first_seen).min().unwrap_or(first).timestamp_millis();
        let from = born.max(first.timestamp_millis() - BASELINE).min(to);
        let span = Span { from: from.max(data_begin).min(to), to };
        let interval_ms =
            hosts.iter().map(|host| i64::from(host.interval_ms)).max().unwrap_or(MINUTE);
        let finest = |from, affordable: &dyn Fn(Resolution) -> bool| {
            let is_filled = |one: Resolution| one.grain != Grain::Minute || interval_ms <= MINUTE;
            Resolution::finest(retention, Wanted::Samples, (from, interval_ms), |one| {
                is_filled(one) && affordable(one)
            })
        };
        let most_points = (MOST_POINTS.0 / hosts.len().max(1) as i64).min(MOST_POINTS.1);
        let resolution = finest(span.from, &|one| one.points(1, span) <= most_points);
        let recent = Span { from: floor(to - TAIL, HOUR).max(span.from), to };
        let finer = finest(recent.from, &|one| one.grain != Grain::Report);
        let mut tail = (finer.width_ms < resolution.width_ms && resolution.grain != Grain::Report)
            .then_some((recent, finer));
        let (first, age) = (first.timestamp_millis(), to - first.timestamp_millis());
        let baseline = if has_controls {
            (BASELINE_PER_AGE * age).max(TAIL)
        } else {
            SHORTEST_UNCONTROLLED_BASELINE
        };
        let wanted = Span { from: floor(first - baseline, HOUR).max(span.from), to };
        let young = [Grain::Minute, Grain::FiveMinutes].into_iter().find_map(|grain| {
            // With controls, a shorter baseline will do, as long as it is a few times the age.
            let affordable = floor(to - most_points * grain.width()?, HOUR);
            let from = if has_controls { wanted.from.max(affordable) } else { wanted.from };
            let is_enough = from >= affordable
                && (from == wanted.from || first - from >= SHORTEST_BASELINE_PER_AGE * age);
            let one = finest(from, &|one| one.grain == grain);
            (is_enough && one.width_ms < resolution.width_ms).then_some((Span { from, to }, one))
        });
        let young = young.filter(|_| {
            tail.is_some() && reaches().next().is_some() && age < YOUNG_POINTS * resolution.width_ms
        });
        tail = young.or(tail);
        let has_expired = from < retention.horizon(Tier::Hours, now);
        Self {
            hosts,
            out_of,
            span,
            resolution,
            tail,
            is_young: young.is_some(),
            interval_ms,
            has_expired,
        }
    }

    /// How fine the points are on which the verdict is reached.
    pub(super) fn judged(&self) -> Resolution {
        self.tail.filter(|_| self.is_young).map_or(self.resolution, |(_, finer)| finer)
    }
}

/// Reorders hosts so that a sample from the front holds every role, however rare. The order within
/// a role stays.
pub(super) fn roles_in_turn(hosts: &mut [&HostRow]) {
    let mut counts = BTreeMap::<_, usize>::new();
    let place = |host: &&HostRow| {
        let count = counts.entry(host.labels.get(label::ROLE).cloned()).or_default();
        *count += 1;
        (host.id, *count)
    };
    let places: BTreeMap<_, _> = hosts.iter().map(place).collect();
    hosts.sort_by_key(|host| places[&host.id]);
}
