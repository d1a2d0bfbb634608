//! Large steps in the last few hundred reports, found within minutes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use chrono::Utc;
use patchwatch_analysis::{
    CPU_BUSY, LATENCY_MEAN, LATENCY_P50, LATENCY_P99, Point, Step, recent_step,
};
use patchwatch_store::{Grain, HostId, Span, StepRow, Store, Time, time_of};
use patchwatch_summary::{HOUR, HostMetric, MINUTE, Purpose, Sample, StreamMetric};

use super::cause::STEP_LIFETIME;
use super::dips;
use super::steady::{SteadyHosts, WINDOW_POINTS};
use super::watch::{StepChanges, Watched, as_step, by_host};
use crate::Result;
use crate::measurements::{MetricSeries, RolledUp, Samples, samples_by_host};
use crate::service::compute;

/// A backlog is looked at as if it had come in pieces of this size.
const STRIDE_POINTS: usize = 20;
/// A host that was away for longer starts a new baseline.
const LONGEST_GAP: i64 = 12 * HOUR;
const RUNS_WATCHED: usize = 3;
/// With fewer timings in a report, its p99 is just its slowest.
const TIMINGS_FOR_P99: f64 = 100.0;

/// Looks for steps that end in the samples just rolled up.
pub(crate) async fn recent_steps(
    store: &Store,
    mut hosts: Vec<RolledUp>,
    steady: &Arc<SteadyHosts>,
) -> Result<()> {
    let times = hosts.iter().flat_map(baseline_spans).map(|(_, span)| span.from);
    let Some(from) = times.min() else { return Ok(()) };
    let ids: Vec<_> = hosts.iter().map(|rolled| rolled.host).collect();
    let from = from.min(Utc::now().timestamp_millis() - STEP_LIFETIME);
    let known = by_host(store.steps_reported_by(&ids, time_of(from)).await?);
    hosts.retain(|RolledUp { host, interval_ms, samples, .. }| {
        // A step can end so slowly that no round shows it.
        let is_open = |row: &StepRow| row.step.alerting && row.ended_at.is_none();
        let new = || watched_series(&Samples::new(samples.clone(), *interval_ms));
        known.get(host).is_some_and(|steps| steps.iter().any(is_open))
            || samples.len() > WINDOW_POINTS
            || !steady.continues(*host, &new(), *interval_ms)
    });
    let spans: Vec<_> = hosts.iter().flat_map(baseline_spans).collect();
    if spans.is_empty() {
        return Ok(());
    }
    let mut earlier = samples_by_host(store, &spans, Grain::Report).await?;
    let further = before_gaps(store, &hosts, &earlier).await?;
    if !further.is_empty() {
        for (host, samples) in samples_by_host(store, &further, Grain::Report).await? {
            earlier.entry(host).or_default().extend(samples);
        }
    }

    let steady = Arc::clone(steady);
    let changes = compute(move || {
        let mut changes = StepChanges::default();
        for RolledUp { host, interval_ms, samples: mut all, .. } in hosts {
            let new_from = all.iter().map(|sample| sample.start).min().unwrap_or_default();
            let new: BTreeSet<_> = all.iter().map(|sample| sample.start).collect();
            all.extend(
                earlier.remove(&host).into_iter().flatten().filter(|s| !new.contains(&s.start)),
            );
            let (samples, known) = (Samples::new(all, interval_ms), known.get(&host));
            let known = known.map_or(&[][..], Vec::as_slice);
            let (watched, series) = (
                Watched { host, samples: &samples, point_ms: interval_ms, known },
                watched_series(&samples),
            );
            for one in &series {
                changes.ended.extend(watched.ended_in(one));
                scan(&watched, one, new_from, &mut changes);
            }
            steady.remember(host, &series, interval_ms);
        }
        changes
    });
    changes.await?.save(store).await
}

/// Where the stored samples lie that the new ones are compared with.
///
/// After a reboot the baseline lies before a gap, so a span reaches further back than the window.
/// A backlog and a fresh report can come together, and each needs its own past.
fn baseline_spans(rolled: &RolledUp) -> Vec<(HostId, Span)> {
    let reach = (WINDOW_POINTS as i64 + 60) * rolled.interval_ms;
    let mut starts: Vec<_> = rolled.samples.iter().map(|sample| sample.start).collect();
    starts.sort_unstable();
    let runs = starts.chunk_by(|earlier, later| later - earlier <= reach).rev().take(RUNS_WATCHED);
    runs.map(|run| (rolled.host, Span { from: run[0] - reach, to: run[run.len() - 1] })).collect()
}

/// The baselines of hosts that were away for so long that theirs lies before the usual span.
async fn before_gaps(
    store: &Store,
    hosts: &[RolledUp],
    read: &BTreeMap<HostId, Vec<Sample>>,
) -> Result<Vec<(HostId, Span)>> {
    let (mut lacking, mut reaches) = (Vec::new(), BTreeMap::new());
    for rolled in hosts {
        let Some((host, span)) = baseline_spans(rolled).pop() else { continue };
        if read.get(&host).map_or(0, Vec::len) < WINDOW_POINTS {
            lacking.push((host, span.from));
            reaches.insert(host, (span.from, WINDOW_POINTS as i64 * rolled.interval_ms));
        }
    }
    if lacking.is_empty() {
        return Ok(Vec::new());
    }
    let span = |(host, last): (HostId, Time)| {
        let ((until, reach), last) = (reaches.get(&host)?, last.timestamp_millis());
        Some((host, Span { from: last - reach, to: (last + MINUTE).min(*until) }))
    };
    Ok(store
        .last_minutes_before(&lacking, LONGEST_GAP)
        .await?
        .into_iter()
        .filter_map(span)
        .collect())
}

fn watched_series(samples: &Samples) -> Vec<MetricSeries> {
    let own = [HostMetric::CpuBusy, HostMetric::Syscalls]
        .into_iter()
        .chain(HostMetric::with(|purpose| purpose == Purpose::Canary));
    let mut series: Vec<_> = own.map(|metric| samples.host(metric)).collect();
    for (key, timings) in samples.streams() {
        series.push(samples.usual_latency(key));
        if timings >= TIMINGS_FOR_P99 {
            series.push(samples.stream(key, StreamMetric::LatencyP99));
        }
    }
    series
}

fn scan(watched: &Watched<'_>, one: &MetricSeries, new_from: i64, changes: &mut StepChanges) {
    let known = watched.known_in(one).map(|row| &row.step).filter(|step| step.point_ms < HOUR);
    let mut steps: Vec<_> = known.map(as_step).collect();
    steps.sort_by_key(|step| step.time);
    // A step in a host's own counters is a fact worth keeping even when its load explains it.
    let unloaded: Vec<_> = one.points.iter().map(|point| Point { load: None, ..*point }).collect();
    let points = if one.stream.is_some() { &one.points } else { &unloaded };
    let first_new = points.partition_point(|point| point.time < new_from);
    let ends: Vec<_> = (first_new + 1..=points.len()).rev().step_by(STRIDE_POINTS).collect();
    for end in ends.into_iter().rev() {
        let earlier = &steps[..steps.partition_point(|step| step.time <= points[end - 1].time)];
        let since =
            earlier.last().map_or(0, |last| points.partition_point(|point| point.time < last.time));
        let window = since.max(end.saturating_sub(WINDOW_POINTS))..end;
        let Some(step) = recent_step(&points[window.clone()]).filter(|step| one.can_show(step))
        else {
            continue;
        };
        let alerting = is_alarming(one, &one.points[window], &step)
            && !dips::undoes_steps(earlier, &step)
            && !dips::undoes_decline(points, &step);
        changes.found.push(watched.new_step(one, &step, alerting));
        steps.insert(earlier.len(), step);
    }
}

/// Smaller rises are left to the verdicts, which have controls and hours of data to go on.
fn is_alarming(one: &MetricSeries, window: &[Point], step: &Step) -> bool {
    match one.metric {
        LATENCY_MEAN | LATENCY_P50 => step.change_pct >= 25.0,
        LATENCY_P99 => step.change_pct >= 100.0,
        // CPU follows traffic, so it counts only where the traffic is known and does not explain it.
        CPU_BUSY => {
            step.change_pct >= 25.0
                && step.after - step.before >= 10.0
                && window.iter().all(|point| point.load.is_some())
                && recent_step(window).is_some()
        }
        _ => false,
    }
}
