//! What both searches for steps share: recording a step in a host's series, and seeing it end.

use std::collections::BTreeMap;

use patchwatch_analysis::{Point, Step, median};
use patchwatch_store::{HostId, NewStep, StepRow, Store, time_of};
use patchwatch_summary::{HOUR, HostMetric, Purpose};

use crate::Result;
use crate::measurements::{MetricSeries, Samples};

/// How many points show a series' level.
pub(super) const LEVEL_POINTS: usize = 20;
pub(super) const ONSET_POINTS: i64 = 15;

/// What a look at some hosts leads to.
#[derive(Default)]
pub(super) struct StepChanges {
    /// Each with the host that its stream is about.
    pub(super) found: Vec<(NewStep, Option<String>)>,
    /// Steps whose series is back at its old level, and since when.
    pub(super) ended: Vec<(i64, i64)>,
}

/// One host's series at one width.
pub(super) struct Watched<'a> {
    pub(super) host: HostId,
    pub(super) samples: &'a Samples,
    pub(super) point_ms: i64,
    /// Its steps that are stored already.
    pub(super) known: &'a [StepRow],
}

impl Watched<'_> {
    pub(super) fn known_in<'s>(
        &'s self,
        one: &'s MetricSeries,
    ) -> impl Iterator<Item = &'s StepRow> {
        let in_track = |row: &&StepRow| {
            row.step.metric == one.metric && row.step.stream == one.stored_stream()
        };
        self.known.iter().filter(in_track)
    }

    pub(super) fn new_step(
        &self,
        one: &MetricSeries,
        step: &Step,
        alerting: bool,
    ) -> (NewStep, Option<String>) {
        let new = NewStep {
            host_id: self.host,
            metric: one.metric.into(),
            stream: one.stored_stream().into(),
            time: time_of(step.time),
            onset_end: time_of(self.onset_end(one, step)),
            point_ms: self.point_ms,
            before: step.before,
            after: step.after,
            canaries: self.canaries_across(step.time),
            alerting,
        };
        (new, one.stream.as_ref().and_then(|key| key.about()).map(str::to_owned))
    }

    /// The latest time at which the step may really have begun. Noise or a shutdown can make it appear some
    /// points early. The margin is counted in points, because a reboot between them can take any length of time.
    fn onset_end(&self, one: &MetricSeries, step: &Step) -> i64 {
        let points = ONSET_POINTS.min(6 * HOUR / self.point_ms);
        let later = one.points.iter().filter(|point| point.time > step.time);
        let ends = later.take(points as usize).map(|point| point.time);
        ends.fold(step.time + points * self.point_ms, i64::max)
    }

    fn canaries_across(&self, time: i64) -> BTreeMap<String, f64> {
        let change = |canary: HostMetric| {
            let points = self.samples.host(canary).points;
            let (before, after) =
                points.split_at(points.partition_point(|point| point.time < time));
            let before = level(before).filter(|level| *level > 0.0)?;
            let after = level(&after[..after.len().min(LEVEL_POINTS)])?;
            Some((canary.name().to_owned(), 100.0 * (after / before - 1.0)))
        };
        HostMetric::with(|purpose| matches!(purpose, Purpose::Canary | Purpose::Control))
            .filter_map(change)
            .collect()
    }

    /// The alerting steps of this width that have ended, meaning that the series has lost two thirds of the rise.
    pub(super) fn ended_in(&self, one: &MetricSeries) -> Vec<(i64, i64)> {
        let Some(latest) = one.points.last_chunk::<LEVEL_POINTS>() else { return Vec::new() };
        let open = self.known_in(one).filter(|row| row.step.alerting && row.ended_at.is_none());
        let over = open.filter(|StepRow { step, .. }| {
            (step.point_ms < HOUR) == (self.point_ms < HOUR)
                && step.time.timestamp_millis() < latest[0].time
                && level(latest)
                    .is_some_and(|now| now < step.before + (step.after - step.before) / 3.0)
        });
        over.map(|row| (row.id, latest[0].time)).collect()
    }
}

impl StepChanges {
    pub(super) async fn save(self, store: &Store) -> Result<()> {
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
pub(super) fn level(points: &[Point]) -> Option<f64> {
    median(points.iter().rev().take(LEVEL_POINTS).map(|point| point.value))
}

pub(super) fn by_host(steps: Vec<StepRow>) -> BTreeMap<HostId, Vec<StepRow>> {
    let mut by_host = BTreeMap::<_, Vec<_>>::new();
    steps.into_iter().for_each(|row| by_host.entry(row.step.host_id).or_default().push(row));
    by_host
}

/// A stored step in the analysis's terms.
pub(crate) fn as_step(step: &NewStep) -> Step {
    Step {
        time: step.time.timestamp_millis(),
        change_pct: 100.0 * (step.after / step.before - 1.0),
        before: step.before,
        after: step.after,
        ..Step::default()
    }
}
