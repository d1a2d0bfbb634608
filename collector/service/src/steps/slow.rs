//! Small steps in two weeks of hourly data. They alert only when a cohort takes them together.

use std::collections::{BTreeMap, BTreeSet};

use chrono::Utc;
use patchwatch_analysis::{LATENCY_MEAN, LATENCY_P50, Step, find_steps, fleet_wide};
use patchwatch_store::{Grain, HostFilter, HostId, NewStep, Span, StepRow, Store, time_of};
use patchwatch_summary::{DAY, HOUR, HostMetric, floor};

use super::cause::{AttributedStep, attribute};
use super::dips;
use super::watch::{StepChanges, Watched, as_step, by_host};
use crate::Result;
use crate::measurements::{Samples, samples_by_host};
use crate::service::{Service, compute};

const HISTORY: i64 = 14 * DAY;
/// Steps this close are one step seen twice, or one change reaching several hosts.
pub(crate) const TOGETHER: i64 = 12 * HOUR;
/// A change older than this raises no alert.
const NEWS: i64 = 3 * DAY;
const HOSTS_PER_READ: usize = 25;

pub(crate) async fn slow_steps(service: &Service) -> Result<()> {
    let now = Utc::now().timestamp_millis();
    // Only hours that are rolled up by now, since merging the rest for every host would do the
    // rollup's work twice.
    let span = Span { from: now - HISTORY, to: floor(now - HOUR / 4, HOUR) };
    let mut cohorts = BTreeMap::<_, Vec<_>>::new();
    for host in service.store.hosts(&HostFilter::default()).await? {
        if !host.retired && host.first_seen.timestamp_millis() < now - DAY {
            cohorts.entry(host.instance_type).or_default().push(host.id);
        }
    }
    for hosts in cohorts.values() {
        for some in hosts.chunks(HOSTS_PER_READ) {
            let _turn = service.analysis_turn().await?;
            find(&service.store, some, span).await?;
        }
        let steps = service.store.steps_reported_by(hosts, time_of(span.from)).await?;
        for row in shared(&attribute(&service.store, steps).await?, hosts.len(), now - NEWS) {
            service.store.add_step(&NewStep { alerting: true, ..row.step.clone() }, None).await?;
        }
    }
    Ok(())
}

async fn find(store: &Store, hosts: &[HostId], span: Span) -> Result<()> {
    let spans: Vec<_> = hosts.iter().map(|&host| (host, span)).collect();
    let samples = samples_by_host(store, &spans, Grain::Hour).await?;
    let known = by_host(store.steps_reported_by(hosts, time_of(span.from)).await?);
    let changes = compute(move || {
        let mut changes = StepChanges::default();
        for (host, samples) in samples {
            let samples = Samples::new(samples, HOUR);
            let known = known.get(&host).map_or(&[][..], Vec::as_slice);
            let watched = Watched { host, samples: &samples, point_ms: HOUR, known };
            let streams = samples.streams().into_iter();
            let latencies = streams.map(|(key, _)| samples.usual_latency(key));
            for one in latencies.chain([samples.host(HostMetric::CanarySyscall)]) {
                changes.ended.extend(watched.ended_in(&one));
                let is_known = |step: &Step| {
                    watched.known_in(&one).any(|StepRow { step: old, .. }| {
                        (old.time.timestamp_millis() - step.time).abs() <= TOGETHER
                            && (old.after > old.before) == (step.after > step.before)
                    })
                };
                let new = find_steps(&one.points)
                    .into_iter()
                    .filter(|step| one.can_show(step) && !is_known(step));
                changes.found.extend(new.map(|step| watched.new_step(&one, &step, false)));
            }
        }
        changes
    });
    changes.await?.save(store).await
}

/// The rises in latency since `from` that much of a cohort shares and no patch explains.
fn shared(steps: &[AttributedStep], cohort_hosts: usize, from: i64) -> Vec<&StepRow> {
    let mut series = BTreeMap::<_, Vec<_>>::new();
    let mut streams = BTreeMap::<_, Vec<&StepRow>>::new();
    for AttributedStep { row, rollout, role_changed, .. } in
        steps.iter().filter(|one| [LATENCY_MEAN, LATENCY_P50].contains(&&*one.row.step.metric))
    {
        let step = &row.step;
        let earlier = series.entry((step.host_id, &step.stream)).or_default();
        let is_news = step.time.timestamp_millis() >= from && row.ended_at.is_none();
        let is_rise = step.after > step.before && !dips::undoes_steps(earlier, &as_step(step));
        earlier.push(as_step(step));
        if is_news && is_rise && rollout.is_none() && !role_changed {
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
