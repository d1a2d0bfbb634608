//! Remembering which hosts have been steady, so that their past need not be read again each round.
//!
//! This is only a cache. A host that it does not know, or whose reports went partly to another
//! collector, gets a full look.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::{Mutex, MutexGuard, PoisonError};

use patchwatch_analysis::median;
use patchwatch_store::HostId;
use patchwatch_summary::MINUTE;

use crate::measurements::MetricSeries;

#[derive(Default)]
pub(crate) struct SteadyHosts(Mutex<HashMap<HostId, RecentLevels>>);

struct RecentLevels {
    /// A digest of which series the host has.
    series: u64,
    /// The time of each stretch's last point, and each series' median in it. Oldest first.
    stretches: Vec<(i64, Box<[f32]>)>,
}

/// How many of its latest reports a host is searched over.
pub(super) const WINDOW_POINTS: usize = 180;
/// A step lasts at least 30 points, so it always shifts the median of some stretch of this length.
const STRETCH_POINTS: usize = 18;
/// Well under the smallest step that the watch reports, which is 20%.
const STEADY: f32 = 1.12;
const MOST_HOSTS: usize = 200_000;

impl SteadyHosts {
    /// Whether the `new` points continue the remembered ones, and every series is still close to
    /// all the levels that it had in the search window. If so, the new points are remembered too.
    pub(super) fn continues(&self, host: HostId, new: &[MetricSeries], interval_ms: i64) -> bool {
        let Some(mut past) = self.hosts().remove(&host) else { return false };
        let (more, first) = (RecentLevels::of(new), times(new).first().copied());
        let gap = first.zip(past.stretches.last()).map(|(first, (last, _))| first - last);
        // The reports of an unfinished minute come again in the next round.
        let follows =
            gap.is_some_and(|gap| (-MINUTE - interval_ms..=2 * interval_ms).contains(&gap));
        if !follows || more.series != past.series {
            return false;
        }
        past.stretches.extend(more.stretches);
        let is_steady = |series: usize| {
            let levels = || past.stretches.iter().map(|(_, levels)| levels[series]);
            let (low, high) = (levels().fold(f32::MAX, f32::min), levels().fold(0.0, f32::max));
            levels().all(f32::is_nan) || !levels().any(f32::is_nan) && high <= low * STEADY
        };
        let steady = (0..new.len()).all(is_steady);
        if steady {
            self.keep(host, past, interval_ms);
        }
        steady
    }

    /// Takes all the points of a full look.
    pub(super) fn remember(&self, host: HostId, series: &[MetricSeries], interval_ms: i64) {
        self.keep(host, RecentLevels::of(series), interval_ms);
    }

    fn keep(&self, host: HostId, mut past: RecentLevels, interval_ms: i64) {
        // By count as well as time, since the baseline may lie before a reboot's gap.
        let until = past.stretches.last().map_or(0, |(time, _)| *time);
        let old = past
            .stretches
            .partition_point(|(time, _)| until - time > WINDOW_POINTS as i64 * interval_ms);
        let spare = past.stretches.len().saturating_sub(WINDOW_POINTS / STRETCH_POINTS);
        past.stretches.drain(..old.min(spare));
        let mut hosts = self.hosts();
        if hosts.len() >= MOST_HOSTS {
            hosts.clear();
        }
        hosts.insert(host, past);
    }

    fn hosts(&self) -> MutexGuard<'_, HashMap<HostId, RecentLevels>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl RecentLevels {
    fn of(all: &[MetricSeries]) -> Self {
        let mut series = DefaultHasher::new();
        all.iter().for_each(|one| (one.metric, one.stored_stream()).hash(&mut series));
        let times = times(all);
        let stretch = |times: &[i64]| {
            let span = times[0]..=times[times.len() - 1];
            let level = |one: &MetricSeries| {
                let from = one.points.partition_point(|point| point.time < *span.start());
                let inside =
                    one.points[from..].iter().take_while(|point| point.time <= *span.end());
                median(inside.map(|point| point.value)).map_or(f32::NAN, |level| level as f32)
            };
            (*span.end(), all.iter().map(level).collect())
        };
        // Even stretches, since the median of a short remainder would be noisy.
        let length = times.len().div_ceil(times.len().div_ceil(STRETCH_POINTS + 6).max(1));
        Self {
            series: series.finish(),
            stretches: times.chunks(length.max(1)).map(stretch).collect(),
        }
    }
}

fn times(series: &[MetricSeries]) -> Vec<i64> {
    let mut times: Vec<_> =
        series.iter().flat_map(|one| &one.points).map(|point| point.time).collect();
    times.sort_unstable();
    times.dedup();
    times
}

#[cfg(test)]
mod tests {
    use patchwatch_analysis::{Point, recent_step};

    use super::*;

    fn latencies(points: &[Point]) -> [MetricSeries; 1] {
        [MetricSeries {
            metric: "latency_p50",
            stream: None,
            points: points.to_vec(),
            error_pct: 0.0,
        }]
    }

    /// How many rounds were passed over, and whether a step was seen in the others and in any.
    fn watch(points: &[Point], round: usize) -> (usize, bool, bool) {
        let (steady, mut changes) = (SteadyHosts::default(), (0, false, false));
        for end in (round..=points.len()).step_by(round) {
            let window = &points[end.saturating_sub(WINDOW_POINTS)..end];
            let has_step = recent_step(window).is_some();
            changes.2 |= has_step;
            if steady.continues(1, &latencies(&points[end - round..end]), 10_000) {
                changes.0 += 1;
            } else {
                steady.remember(1, &latencies(window), 10_000);
                changes.1 |= has_step;
            }
        }
        changes
    }

    #[test]
    fn no_step_is_passed_over_and_most_steady_rounds_are() {
        let (mut rng, mut steps) = (fastrand::Rng::with_seed(5), 0);
        for _ in 0..300 {
            let (at, size, noise) = (rng.i64(60..400), 0.6 + 0.9 * rng.f64(), 0.2 * rng.f64());
            let mut point = |n: i64, size: f64| {
                let value =
                    if n < at { 100.0 } else { 100.0 * size } * (1.0 + noise * (rng.f64() - 0.5));
                Point { time: n * 10_000, value, load: None }
            };
            let [stepped, steady] =
                [size, 1.0].map(|size| (0..540).map(|n| point(n, size)).collect::<Vec<_>>());
            let (_, seen, present) = watch(&stepped, rng.usize(12..30));
            assert_eq!(seen, present, "at {at}, size {size}");
            steps += usize::from(seen);
            assert!(watch(&steady, 18).0 >= 10, "noise {noise}");
        }
        assert!(steps > 100);
    }

    #[test]
    fn a_gap_or_a_backlog_gets_a_full_look() {
        let points: Vec<_> =
            (0..90).map(|n| Point { time: n * 10_000, value: 1.0, load: None }).collect();
        for (new, follows) in [(54..72, true), (60..78, false), (0..18, false)] {
            let steady = SteadyHosts::default();
            steady.remember(1, &latencies(&points[18..54]), 10_000);
            assert_eq!(steady.continues(1, &latencies(&points[new]), 10_000), follows);
        }
    }
}
