//! Reading a cohort's series, whether its hosts or an application's host recorded them.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_analysis::{Dataset, Labels, PatchEvent, Series, label};
use patchwatch_store::{Grain, HostId, HostRow, Span, Store, time_of};
use patchwatch_summary::{HostMetric, OTHER_STREAMS, Purpose, StreamKey, StreamMetric};

use super::exposure::{Exposure, LiveCohort};
use super::read_plan::{MOST_HOSTS, ReadPlan};
use super::streams::ChangingTags;
use crate::measurements::{MetricSeries, Resolution, Samples, drop_mixed_blocks, samples_by_host};
use crate::patches::labels_during;
use crate::{Result, Service, patches};

pub(super) const MOST_STREAMS: usize = 8;
const HOSTS_A_READ: usize = 10;
#[derive(Default)]
pub(super) struct CohortData {
    /// What the verdict is reached on.
    pub(super) judged: Dataset,
    /// CPU, mean latency and failures, with the plan's tail in place of the last coarse points.
    pub(super) vitals: Vec<Series>,
    /// Some host has more streams than are judged.
    pub(super) has_more_streams: bool,
    /// When the first sample began, whether it is judged or not.
    pub(super) begin: Option<i64>,
    /// The hosts that were read, observers too, with how many reports each had by then.
    pub(super) read: Vec<(HostId, i64)>,
}

struct Reader<'p, 'a> {
    plan: &'p ReadPlan<'a>,
    by: &'p [String],
    cohort: &'p Labels,
    exposure: &'p Exposure,
    subjects: BTreeMap<&'a str, &'a HostRow>,
    changing: ChangingTags,
    streams_taken: BTreeMap<&'a str, usize>,
    data: CohortData,
}

/// What one host reported.
struct Reported<'a> {
    host: &'a HostRow,
    whole: Samples,
    tail: Option<Samples>,
}

pub(super) async fn read<'a>(
    service: &Service,
    exposure: &Exposure,
    cohort: &LiveCohort<'a>,
    by: &[String],
) -> Result<(ReadPlan<'a>, CohortData)> {
    let plan_from = |begin| ReadPlan::new(&service.settings.retention, exposure, cohort, begin);
    let plan = plan_from(i64::MIN);
    let data = read_planned(&service.store, exposure, &plan, (&cohort.labels, by)).await?;
    // One stray report, days before the rest, must not make the points too coarse to judge.
    let begin = data.begin;
    let tighter = plan_from(begin.unwrap_or(plan.span.to) - plan.resolution.width_ms);
    if tighter.resolution == plan.resolution {
        return Ok((plan, data));
    }
    let data = read_planned(&service.store, exposure, &tighter, (&cohort.labels, by)).await?;
    Ok((tighter, data))
}

async fn read_planned(
    store: &Store,
    exposure: &Exposure,
    plan: &ReadPlan<'_>,
    (cohort, by): (&Labels, &[String]),
) -> Result<CohortData> {
    let subjects: BTreeMap<_, _> = plan.hosts.iter().map(|host| (&*host.name, *host)).collect();
    let is_chosen = |name: &String| subjects.contains_key(name.as_str());
    let observers = exposure
        .hosts
        .iter()
        .filter(|host| !is_chosen(&host.name) && host.observes.iter().any(is_chosen));
    let reporters: Vec<_> = plan.hosts.iter().copied().chain(observers.take(MOST_HOSTS)).collect();
    let mut reader = Reader {
        plan,
        by,
        cohort,
        exposure,
        subjects,
        changing: ChangingTags::default(),
        streams_taken: BTreeMap::new(),
        data: CohortData::default(),
    };
    let events = patches::events_of(store, &plan.hosts, time_of(plan.span.from)).await?;
    let events: Vec<PatchEvent> = events.into_iter().map(|(event, _)| event).collect();
    for some in reporters.chunks(HOSTS_A_READ) {
        let whole = samples(store, some, (plan.span, plan.resolution)).await?;
        let mut tails = match plan.tail {
            Some(tail) => samples(store, some, tail).await?,
            None => Vec::new(),
        }
        .into_iter();
        whole.iter().for_each(|samples| reader.changing.learn(&samples.lifetimes()));
        for (&host, whole) in some.iter().zip(whole) {
            reader.add(&Reported { host, whole, tail: tails.next() }, &events);
        }
        tokio::task::yield_now().await;
    }
    let mut data = reader.data;
    data.read = reporters.iter().map(|host| (host.id, host.reports)).collect();
    data.judged.series.retain(|series| !series.points.is_empty());
    drop_mixed_blocks(&mut data.judged.series, &events, plan.judged().width_ms);
    data.judged.events = events;
    Ok(data)
}

/// One for each host, in their order.
async fn samples(
    store: &Store,
    hosts: &[&HostRow],
    (span, resolution): (Span, Resolution),
) -> Result<Vec<Samples>> {
    let spans: Vec<_> = hosts.iter().map(|host| (host.id, span)).collect();
    let mut read = samples_by_host(store, &spans, resolution.grain).await?;
    let width = |host: &HostRow| {
        if resolution.grain == Grain::Report {
            host.interval_ms.into()
        } else {
            resolution.width_ms
        }
    };
    Ok(hosts
        .iter()
        .map(|host| Samples::new(read.remove(&host.id).unwrap_or_default(), width(host)))
        .collect())
}

/// What tells a subject's series apart over time: its labels, and how they were timed.
struct Identity {
    stretches: Vec<(i64, Labels)>,
    /// The times at which an older agent timed the stream, in the whole span and in its tail.
    older: BTreeSet<i64>,
}

impl Reader<'_, '_> {
    fn add(&mut self, reported: &Reported<'_>, events: &[PatchEvent]) {
        let Reported { host: reporter, whole, tail } = reported;
        let judged = tail.as_ref().filter(|_| self.plan.is_young).unwrap_or(whole);
        self.data.begin = self.data.begin.into_iter().chain(whole.begin()).min();
        if self.subjects.contains_key(reporter.name.as_str()) {
            let identity = self.identity(reporter, reported, Labels::new(), &[]);
            HostMetric::with(Purpose::is_judged)
                .for_each(|metric| self.add_judged(&identity, judged.host(metric)));
            self.add_vital(reported, events, &identity, |samples| {
                samples.host(HostMetric::CpuBusy)
            });
        }
        let mut left_out = BTreeMap::<_, Vec<_>>::new();
        for (key, parts) in self.changing.rank(&whole.lifetimes()) {
            let Some(&subject) = self.subjects.get(key.about().unwrap_or(&reporter.name)) else {
                continue;
            };
            let taken = self.streams_taken.entry(&subject.name).or_default();
            // A probe is the last to see a database that serves nobody, so it is never pushed out.
            *taken += usize::from(key.is_traffic());
            if *taken > MOST_STREAMS && key.is_traffic() {
                left_out.entry(&subject.name).or_default().extend(parts);
                continue;
            }
            let stream = [
                (label::STREAM.into(), key.to_string()),
                (label::SOURCE.into(), key.source().into()),
            ];
            let identity = self.identity(subject, reported, stream.into(), &parts);
            // A probe's rate is its own setting.
            for metric in StreamMetric::with(Purpose::is_judged)
                .filter(|metric| key.is_traffic() || *metric != StreamMetric::Throughput)
            {
                self.add_judged(&identity, judged.streams_as_one(&parts, metric));
            }
            self.add_vital(reported, events, &identity, |samples| {
                samples.streams_as_one(&parts, StreamMetric::LatencyMean)
            });
            self.add_vital(reported, events, &identity, |samples| samples.attempts(&parts));
        }
        for (subject, mut parts) in left_out {
            let stream = [(label::STREAM.into(), OTHER_STREAMS.into())];
            let identity =
                self.identity(self.subjects[subject.as_str()], reported, stream.into(), &[]);
            parts.sort_unstable();
            self.add_vital(reported, events, &identity, |samples| samples.attempts(&parts));
            self.data.has_more_streams = true;
        }
    }

    fn add_judged(&mut self, identity: &Identity, series: MetricSeries) {
        let split =
            self.split(identity, series.labelled(Labels::new()), |_| self.plan.judged().width_ms);
        self.data.judged.series.extend(split);
    }

    fn add_vital(
        &mut self,
        reported: &Reported<'_>,
        events: &[PatchEvent],
        identity: &Identity,
        read: impl Fn(&Samples) -> MetricSeries,
    ) {
        let (coarse, mut series) =
            (self.plan.resolution, read(&reported.whole).labelled(identity.stretches[0].1.clone()));
        drop_mixed_blocks(std::slice::from_mut(&mut series), events, coarse.width_ms);
        if let Some((tail, (span, _))) = reported.tail.as_ref().zip(self.plan.tail) {
            series.points.retain(|point| point.time < span.from);
            series.points.extend(read(tail).points);
        }
        let width = |time| {
            self.plan
                .tail
                .filter(|(span, _)| time >= span.from)
                .map_or(coarse, |(_, fine)| fine)
                .width_ms
        };
        for mut series in self.split(identity, series, width) {
            // A stream that was set up lately, or that a role never had, was not idle until then.
            if series.labels.contains_key(label::STREAM) {
                series.points =
                    series.points.into_iter().skip_while(|point| point.load == Some(0.0)).collect();
            }
            self.data.vitals.push(series);
        }
    }

    /// `more` are added to the subject's own labels. `streams` are those of the series, if any.
    fn identity(
        &self,
        subject: &HostRow,
        reported: &Reported<'_>,
        mut more: Labels,
        streams: &[&StreamKey],
    ) -> Identity {
        if reported.host.id != subject.id {
            more.insert(label::OBSERVER.into(), reported.host.name.clone());
        }
        let meaningful = [label::HOST, label::INSTANCE_TYPE, label::ROLE, label::CLUSTER];
        let mut stretches = self.exposure.labels.stretches(subject, |name| {
            meaningful.contains(&name) || self.by.iter().any(|by| by == name)
        });
        stretches.iter_mut().for_each(|(_, labels)| labels.extend(more.clone()));
        let mut older = reported.whole.timed_with_waits(streams);
        if !older.is_empty() {
            older.extend(reported.tail.iter().flat_map(|tail| tail.timed_with_waits(streams)));
        }
        Identity { stretches, older }
    }

    /// One series for each identity that its points had while their host was in this cohort.
    fn split(
        &self,
        identity: &Identity,
        series: Series,
        width_ms: impl Fn(i64) -> i64,
    ) -> Vec<Series> {
        let mut parts = BTreeMap::<_, Vec<_>>::new();
        let labelled = series.points.iter().filter_map(|point| {
            Some((
                labels_during(&identity.stretches, point.time, width_ms(point.time))?,
                identity.older.contains(&point.time),
                *point,
            ))
        });
        for run in
            labelled.collect::<Vec<_>>().chunk_by(|a, b| std::ptr::eq(a.0, b.0) && a.1 == b.1)
        {
            parts
                .entry((run[0].0, run[0].1))
                .or_default()
                .extend(run.iter().map(|(.., point)| *point));
        }
        parts.retain(|(labels, _), _| {
            self.by.iter().all(|name| labels.get(name) == self.cohort.get(name))
        });
        let part = |((labels, is_older), points): ((&Labels, bool), _)| {
            let mut labels = labels.clone();
            labels.extend(is_older.then(|| (label::METHOD.into(), "with replicas' waits".into())));
            Series {
                labels,
                points,
                metric: series.metric.clone(),
                unit: series.unit.clone(),
                ..series
            }
        };
        parts.into_iter().map(part).collect()
    }
}
