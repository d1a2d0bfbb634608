//! Judging one cohort on what its agents reported.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chrono::Utc;
use patchwatch_analysis::{
    Dataset, Impact, Options, Series, label, {self as analysis},
};
use patchwatch_store::{Grain, HostRow, Span, Store, time_of};
use patchwatch_summary::{DAY, HostMetric, MINUTE, Purpose, StreamMetric};

use super::explain::Basis;
use super::exposure::{Exposure, LiveCohort};
use super::judgement::WATCHED_FOR;
use super::recency::{Ends, Recency};
use crate::measurements::{
    MetricSeries, Resolution, Samples, Wanted, drop_mixed_blocks, samples_by_host,
};
use crate::service::{Service, compute};
use crate::{Result, patches};

/// More hosts than this barely narrow an interval, and would make the work grow with the fleet.
const MOST_HOSTS: usize = 200;
const MOST_STREAMS: usize = 8;
const BASELINE: i64 = 7 * DAY;
const HOSTS_A_READ: usize = 10;

pub(super) struct LiveVerdict<'a> {
    pub(super) basis: Basis<'a>,
    pub(super) recency: Recency,
    /// How long until there are new points.
    pub(super) good_for: Duration,
}

/// Which hosts to read, over what time and how finely.
struct ReadPlan<'a> {
    hosts: BTreeMap<&'a str, &'a HostRow>,
    span: Span,
    grain: Grain,
    width_ms: i64,
    interval_ms: i64,
    notes: BTreeSet<String>,
}

pub(super) async fn judge<'a>(
    service: &Service,
    exposure: &Exposure,
    cohort: LiveCohort<'a>,
    options: &Options,
) -> Result<LiveVerdict<'a>> {
    let mut plan = ReadPlan::new(service, exposure, &cohort);
    let dataset = plan.read(&service.store, exposure, &options.by).await?;
    let ends = Ends::of(&dataset.series, plan.interval_ms, plan.width_ms);

    let (rollout, options) = (exposure.rollout.clone(), options.clone());

    let (impact, events) =
        compute(move || (analysis::judge(&dataset, &rollout, &options).pop(), dataset.events))
            .await?;
    let headline = impact.as_ref().and_then(|impact| impact.stream.as_deref());
    let recency = recency(&ends, exposure, (&cohort, &plan), headline);
    if !recency.quiet.is_empty() {
        let count = recency.quiet.len();
        plan.notes.insert(format!("Requests are no longer timed on {count} of the patched hosts, so waiting adds nothing from them."));
    }
    // A patched cohort with no data must still stand in the gate's way.
    let mut impact = impact.unwrap_or_else(|| {
        let patched = plan.hosts.values().filter(|host| exposure.reached.contains_key(&host.id));
        Impact {
            rollout: exposure.rollout.clone(),
            instance_type: cohort.labels.get(label::INSTANCE_TYPE).cloned(),
            cohort: cohort.labels,
            metric: analysis::LATENCY_MEAN.into(),
            patched_hosts: patched.map(|host| host.name.clone()).collect(),
            evidence: vec!["Its patched hosts have no measurements yet.".into()],
            ..Impact::default()
        }
    });
    impact.evidence.extend(plan.notes);
    let good_for =
        Duration::from_millis((10 * plan.interval_ms).max(plan.width_ms / 4).unsigned_abs());
    let mut sample: Vec<_> = plan.hosts.into_values().collect();
    sample.sort_by_cached_key(|host| crate::digest::hash(&host.name));
    let sample = sample.iter().map(|host| host.id).collect();
    let hosts = cohort.hosts.into_iter().map(|host| (host, exposure.patched_since(host))).collect();
    Ok(LiveVerdict {
        basis: Basis { impact, hosts, sample, events, span: plan.span },
        recency,
        good_for,
    })
}

/// Exactly what a cohort is judged on.
pub(super) async fn observe(
    service: &Service,
    exposure: &Exposure,
    cohort: &LiveCohort<'_>,
    by: &[String],
) -> Result<Dataset> {
    ReadPlan::new(service, exposure, cohort).read(&service.store, exposure, by).await
}

impl<'a> ReadPlan<'a> {
    fn new(service: &Service, exposure: &Exposure, cohort: &LiveCohort<'a>) -> Self {
        let now = Utc::now();
        let reaches = || cohort.hosts.iter().filter_map(|host| exposure.reached.get(&host.id));
        let first = reaches().map(|reach| reach.first).min().unwrap_or(now).timestamp_millis();
        let last = reaches().map(|reach| reach.last).max().unwrap_or(now);
        let mut hosts = cohort.hosts.clone();
        hosts.retain(|host| host.last_seen.timestamp_millis() >= first - BASELINE);
        let born =
            hosts.iter().map(|host| host.first_seen.timestamp_millis()).min().unwrap_or(first);
        let to = now.min(last + WATCHED_FOR).timestamp_millis();
        let span = Span { from: born.max(first - BASELINE).min(to), to };

        let (all, mut notes) = (hosts.len(), BTreeSet::new());
        // An order that is fixed, so that verdicts do not jump, yet unrelated to the waves.
        hosts.sort_by_cached_key(|host| crate::digest::hash(&host.name));
        let (mut patched, mut others): (Vec<_>, Vec<_>) =
            hosts.into_iter().partition(|host| exposure.reached.contains_key(&host.id));
        patched.truncate(MOST_HOSTS - others.len().min(MOST_HOSTS / 2));
        others.truncate(MOST_HOSTS - patched.len());
        let hosts: BTreeMap<_, _> =
            patched.into_iter().chain(others).map(|h| (&*h.name, h)).collect();
        if hosts.len() < all {
            notes.insert(format!(
                "A fixed sample of {} of the cohort's {all} hosts was used.",
                hosts.len()
            ));
        }

        let interval_ms =
            hosts.values().map(|host| i64::from(host.interval_ms)).max().unwrap_or(MINUTE);
        let most_points = (100_000 / hosts.len().max(1) as i64).min(3600);
        let affordable = |one: Resolution| {
            (one.grain != Grain::Minute || interval_ms <= MINUTE)
                && one.points(1, span) <= most_points
        };
        let Resolution { grain, width_ms } = Resolution::finest(
            &service.settings.retention,
            Wanted::Samples,
            (span.from, interval_ms),
            affordable,
        );
        Self { hosts, span, grain, width_ms, interval_ms, notes }
    }

    async fn read(&mut self, store: &Store, exposure: &Exposure, by: &[String]) -> Result<Dataset> {
        let events = patches::events_of(
            store,
            &Vec::from_iter(self.hosts.values().copied()),
            time_of(self.span.from),
        )
        .await?;
        let events: Vec<_> = events.into_iter().map(|(event, _)| event).collect();
        let mut series = series(store, exposure, self, by).await?;
        drop_mixed_blocks(&mut series, &events, self.width_ms);
        Ok(Dataset { series, events })
    }
}

/// The series about the hosts, whether they or an application host recorded them.
async fn series(
    store: &Store,
    exposure: &Exposure,
    plan: &mut ReadPlan<'_>,
    by: &[String],
) -> Result<Vec<Series>> {
    let is_chosen = |name: &String| plan.hosts.contains_key(name.as_str());
    let observers =
        exposure.hosts.iter().filter(|h| !is_chosen(&h.name) && h.observes.iter().any(is_chosen));
    let reporters: Vec<_> =
        plan.hosts.values().copied().chain(observers.take(MOST_HOSTS)).collect();
    let mut all = Vec::new();
    let mut streams_taken = BTreeMap::<&str, usize>::new();
    for some in reporters.chunks(HOSTS_A_READ) {
        let spans: Vec<_> = some.iter().map(|host| (host.id, plan.span)).collect();
        let mut samples = samples_by_host(store, &spans, plan.grain).await?;
        for reporter in some {
            let width = if plan.grain == Grain::Report {
                reporter.interval_ms.into()
            } else {
                plan.width_ms
            };
            let samples = Samples::new(samples.remove(&reporter.id).unwrap_or_default(), width);
            if plan.hosts.contains_key(reporter.name.as_str()) {
                all.extend(
                    HostMetric::with(Purpose::is_judged)
                        .map(|m| to_series(samples.host(m), reporter, reporter, by)),
                );
            }
            let mut streams = samples.streams();
            streams.sort_by(|a, b| b.1.total_cmp(&a.1));
            for (key, _) in streams {
                let Some(subject) = plan.hosts.get(key.about().unwrap_or(&reporter.name)) else {
                    continue;
                };
                let taken = streams_taken.entry(&subject.name).or_default();
                if *taken == MOST_STREAMS {
                    plan.notes.insert(format!(
                        "Only each host's {MOST_STREAMS} busiest streams were judged."
                    ));
                    continue;
                }
                *taken += 1;
                // A probe's rate is its own setting.
                let metrics = StreamMetric::with(Purpose::is_judged)
                    .filter(|m| key.is_traffic() || *m != StreamMetric::Throughput);
                all.extend(
                    metrics.map(|m| to_series(samples.stream(key, m), subject, reporter, by)),
                );
            }
        }
        tokio::task::yield_now().await;
    }
    all.retain(|series| !series.points.is_empty());
    Ok(all)
}

fn to_series(track: MetricSeries, subject: &HostRow, reporter: &HostRow, by: &[String]) -> Series {
    let mut labels = subject.labels.clone();
    labels.retain(|name, _| {
        by.contains(name) || [label::HOST, label::INSTANCE_TYPE].contains(&&**name)
    });
    if let Some(key) = &track.stream {
        labels.insert(label::STREAM.into(), key.to_string());
        labels.insert(label::SOURCE.into(), key.source().into());
    }
    if reporter.id != subject.id {
        labels.insert("observer".into(), reporter.name.clone());
    }
    track.labelled(labels)
}

fn recency(
    ends: &Ends,
    exposure: &Exposure,
    (cohort, plan): (&LiveCohort<'_>, &ReadPlan<'_>),
    headline: Option<&str>,
) -> Recency {
    let (mut recency, latest) = (Recency::default(), ends.latest());
    for host in cohort.hosts.iter().filter(|host| !host.retired) {
        let Some(reach) = exposure.reached.get(&host.id).filter(|reach| !reach.rolled_back) else {
            continue;
        };
        let is_fresh = ends.is_fresh(&host.name, reach.last.timestamp_millis(), latest);
        recency.patched += 1;
        recency.fresh.extend(is_fresh.then(|| host.name.clone()));
        recency.sampled += usize::from(plan.hosts.contains_key(host.name.as_str()));
        recency.quiet.extend(ends.is_quiet(&host.name, headline).then(|| host.name.clone()));
    }
    recency
}
