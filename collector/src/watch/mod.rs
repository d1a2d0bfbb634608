//! Watching each host's series for steps, and deciding which steps call for an alert.

mod calm;
mod dips;
mod recent;
mod slow;

use std::collections::BTreeMap;

use patchwatch_analysis::{Point, Step};
use patchwatch_store::{HostId, NewStep, StepRow, Store, time_of};
use patchwatch_summary::{DAY, HOUR, HostMetric};

pub(crate) use self::calm::Calm;
pub(crate) use self::recent::recent_steps;
pub(crate) use self::slow::{TOGETHER, as_step, slow_steps};
use crate::tracks::{Samples, Track, median};

/// A level that has held this long is the new normal, and its alert resolves.
pub(crate) const STEP_LIFETIME: i64 = 7 * DAY;

const CANARIES: [HostMetric; 4] = [
    HostMetric::CanarySyscall,
    HostMetric::CanaryVmExit,
    HostMetric::CanaryContextSwitch,
    HostMetric::CanaryArithmetic,
];

/// How many points show a series' level.
const LEVEL_POINTS: usize = 20;
const ONSET_POINTS: i64 = 15;

/// What a look at some hosts leads to.
#[derive(Default)]
struct Outcome {
    /// Each with the host that its stream is about.
    found: Vec<(NewStep, Option<String>)>,
    /// Steps whose series is back at its old level, and since when.
    ended: Vec<(i64, i64)>,
}

/// One host's series at one width.
struct Watched<'a> {
    host: HostId,
    samples: &'a Samples,
    point_ms: i64,
    /// Its steps that are stored already.
    known: &'a [StepRow],
}

impl Watched<'_> {
    fn known_in<'s>(&'s self, track: &'s Track) -> impl Iterator<Item = &'s StepRow> {
        let in_track = |row: &&StepRow| {
            row.step.metric == track.metric && row.step.stream == track.stored_stream()
        };
        self.known.iter().filter(in_track)
    }

    fn new_step(&self, track: &Track, step: &Step, alerting: bool) -> (NewStep, Option<String>) {
        let new = NewStep {
            host_id: self.host,
            metric: track.metric.into(),
            stream: track.stored_stream().into(),
            time: time_of(step.time),
            onset_end: time_of(self.onset_end(track, step)),
            point_ms: self.point_ms,
            before: step.before,
            after: step.after,
            canaries: self.canaries_across(step.time),
            alerting,
        };
        (new, track.stream.as_ref().and_then(|key| key.about()).map(str::to_owned))
    }

    /// Noise, or a host's shutdown, can place a step some points early. They are counted as points,
    /// since a reboot among them may take any time.
    fn onset_end(&self, track: &Track, step: &Step) -> i64 {
        let points = ONSET_POINTS.min(6 * HOUR / self.point_ms);
        let later = track.points.iter().filter(|point| point.time > step.time);
        let ends = later.take(points as usize).map(|point| point.time);
        ends.fold(step.time + points * self.point_ms, i64::max)
    }

    fn canaries_across(&self, time: i64) -> BTreeMap<String, f64> {
        let change = |canary: &HostMetric| {
            let points = self.samples.host(*canary).points;
            let (before, after) =
                points.split_at(points.partition_point(|point| point.time < time));
            let before = level(before).filter(|level| *level > 0.0)?;
            let after = level(&after[..after.len().min(LEVEL_POINTS)])?;
            Some((canary.name().to_owned(), 100.0 * (after / before - 1.0)))
        };
        CANARIES.iter().filter_map(change).collect()
    }

    /// The alerting steps of this width that the series has since given back two thirds of.
    fn ended_in(&self, track: &Track) -> Vec<(i64, i64)> {
        let Some(latest) = track.points.last_chunk::<LEVEL_POINTS>() else { return Vec::new() };
        let open = self.known_in(track).filter(|row| row.step.alerting && row.ended_at.is_none());
        let over = open.filter(|StepRow { step, .. }| {
            (step.point_ms < HOUR) == (self.point_ms < HOUR)
                && step.time.timestamp_millis() < latest[0].time
                && level(latest)
                    .is_some_and(|now| now < step.before + (step.after - step.before) / 3.0)
        });
        over.map(|row| (row.id, latest[0].time)).collect()
    }
}

impl Outcome {
    async fn save(self, store: &Store) -> anyhow::Result<()> {
        for (step, about) in &self.found {
            store.add_step(step, about.as_deref()).await?;
        }
        for (id, time) in self.ended {
            store.end_step(id, time_of(time)).await?;
        }
        Ok(())
    }
}

/// The level at the end of `points`.
fn level(points: &[Point]) -> Option<f64> {
    median(points.iter().rev().take(LEVEL_POINTS).map(|point| point.value))
}

fn by_host(steps: Vec<StepRow>) -> BTreeMap<HostId, Vec<StepRow>> {
    let mut by_host = BTreeMap::<_, Vec<_>>::new();
    steps.into_iter().for_each(|row| by_host.entry(row.step.host_id).or_default().push(row));
    by_host
}
