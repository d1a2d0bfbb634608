//! Small steps in two weeks of hourly data. They alert only when a cohort takes them together.

use std::collections::{BTreeMap, BTreeSet};

use chrono::Utc;
use patchwatch_analysis::{LATENCY_P50, Step, find_steps, fleet_wide};
use patchwatch_store::{Grain, HostFilter, HostId, NewStep, Span, StepRow, Store, time_of};
use patchwatch_summary::{DAY, HOUR, HostMetric, StreamMetric};

use super::{Outcome, Watched, by_host, dips};
use crate::context::{Context, compute};
use crate::tracks::Samples;

const HISTORY: i64 = 14 * DAY;
/// Steps this close are one step seen twice, or one change reaching several hosts.
pub(crate) const TOGETHER: i64 = 12 * HOUR;
/// An older change is no news.
const NEWS: i64 = 3 * DAY;
const HOSTS_A_READ: usize = 25;

pub(crate) async fn slow_steps(context: &Context) -> anyhow::Result<()> {
    let now = Utc::now().timestamp_millis();
    let span = Span { from: now - HISTORY, to: now };
    let mut cohorts = BTreeMap::<_, Vec<_>>::new();
    for host in context.store.hosts(&HostFilter::default()).await? {
        if !host.retired && host.first_seen.timestamp_millis() < now - DAY {
            cohorts.entry(host.instance_type).or_default().push(host.id);
        }
    }
    for hosts in cohorts.values() {
        for some in hosts.chunks(HOSTS_A_READ) {
            let _turn = context.analysis.acquire().await?;
            find(&context.store, some, span).await?;
        }
        let steps = context.store.steps_reported_by(hosts, time_of(span.from)).await?;
        for row in shared(&steps, hosts.len(), now - NEWS) {
            context.store.add_step(&NewStep { alerting: true, ..row.step.clone() }, None).await?;
        }
    }
    Ok(())
}

async fn find(store: &Store, hosts: &[HostId], span: Span) -> anyhow::Result<()> {
    let mut samples = BTreeMap::<_, Vec<_>>::new();
    let spans: Vec<_> = hosts.iter().map(|&host| (host, span)).collect();
    store
        .read_samples(&spans, Grain::Hour, |host, sample| {
            samples.entry(host).or_default().push(sample)
        })
        .await?;
    let known = by_host(store.steps_reported_by(hosts, time_of(span.from)).await?);
    let outcome = compute(move || {
        let mut outcome = Outcome::default();
        for (host, samples) in samples {
            let samples = Samples::new(samples, HOUR);
            let known = known.get(&host).map_or(&[][..], Vec::as_slice);
            let watched = Watched { host, samples: &samples, point_ms: HOUR, known };
            let streams = samples.streams().into_iter();
            let latencies = streams.map(|(key, _)| samples.stream(key, StreamMetric::LatencyP50));
            for track in latencies.chain([samples.host(HostMetric::CanarySyscall)]) {
                outcome.ended.extend(watched.ended_in(&track));
                let is_known = |step: &Step| {
                    watched.known_in(&track).any(|StepRow { step: old, .. }| {
                        (old.time.timestamp_millis() - step.time).abs() <= TOGETHER
                            && (old.after > old.before) == (step.after > step.before)
                    })
                };
                let new = find_steps(&track.points).into_iter().filter(|step| !is_known(step));
                outcome.found.extend(new.map(|step| watched.new_step(&track, &step, false)));
            }
        }
        outcome
    });
    outcome.await?.save(store).await
}

/// The rises in latency since `from` that much of a cohort shares and no patch explains.
fn shared(steps: &[StepRow], cohort_hosts: usize, from: i64) -> Vec<&StepRow> {
    let mut series = BTreeMap::<_, Vec<_>>::new();
    let mut streams = BTreeMap::<_, Vec<&StepRow>>::new();
    for row in steps.iter().filter(|row| row.step.metric == LATENCY_P50) {
        let step = &row.step;
        let earlier = series.entry((step.host_id, &step.stream)).or_default();
        let is_news = step.time.timestamp_millis() >= from && row.ended_at.is_none();
        let is_rise = step.after > step.before && !dips::undoes_steps(earlier, &as_step(step));
        earlier.push(as_step(step));
        if is_news && is_rise && row.rollout_id.is_none() {
            streams.entry(&step.stream).or_default().push(row);
        }
    }
    let mut shared = Vec::new();
    for rows in streams.values() {
        let steps: Vec<_> = rows.iter().map(|row| (row.host.clone(), as_step(&row.step))).collect();
        for change in fleet_wide(&steps, cohort_hosts, TOGETHER) {
            let (hosts, times) =
                (BTreeSet::from_iter(&change.hosts), change.time..=change.time + TOGETHER);
            shared.extend(rows.iter().filter(|row| {
                !row.step.alerting
                    && hosts.contains(&row.host)
                    && times.contains(&row.step.time.timestamp_millis())
            }));
        }
    }
    shared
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
