//! Reading a cohort's series, whether its hosts or an application's host recorded them.

use std::collections::BTreeMap;

use patchwatch_analysis::{Dataset, Labels, PatchEvent, Series, label};
use patchwatch_store::{Grain, HostRow, Span, Store, time_of};
use patchwatch_summary::{HostMetric, Purpose, StreamKey, StreamMetric};

use super::exposure::{Exposure, LiveCohort};
use super::plan::{MOST_HOSTS, ReadPlan};
use super::streams::ChangingTags;
use crate::measurements::{MetricSeries, Resolution, Samples, drop_mixed_blocks, samples_by_host};
use crate::{Result, Service, patches};

pub(super) const MOST_STREAMS: usize = 8;
const HOSTS_A_READ: usize = 10;
/// The name under which the failures of a host's remaining streams are counted together.
const OTHER_STREAMS: &str = "other streams";

#[derive(Default)]
pub(super) struct CohortData {
    /// What the verdict is reached on.
    pub(super) judged: Dataset,
    /// CPU, mean latency and failures, with the plan's tail in place of the last coarse points.
    pub(super) vitals: Vec<Series>,
    /// Some host has more streams than are judged.
    pub(super) has_more_streams: bool,
}

struct Reader<'p, 'a> {
    plan: &'p ReadPlan<'a>,
    by: &'p [String],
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
    let data = read_planned(&service.store, exposure, &plan, by).await?;
    // One stray report, days before the rest, must not make the points too coarse to judge.
    let begin = data
        .judged
        .series
        .iter()
        .filter_map(|series| series.points.first())
        .map(|point| point.time)
        .min();
    let tighter = plan_from(begin.unwrap_or(plan.span.to) - plan.resolution.width_ms);
    if tighter.resolution == plan.resolution {
        return Ok((plan, data));
    }
    let data = read_planned(&service.store, exposure, &tighter, by).await?;
    Ok((tighter, data))
}

async fn read_planned(
    store: &Store,
    exposure: &Exposure,
    plan: &ReadPlan<'_>,
    by: &[String],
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
    data.judged.series.retain(|series| !series.points.is_empty());
    drop_mixed_blocks(&mut data.judged.series, &events, plan.resolution.width_ms);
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

impl<'a> Reader<'_, 'a> {
    fn add(&mut self, reported: &Reported<'_>, events: &[PatchEvent]) {
        let Reported { host: reporter, whole, .. } = reported;
        if self.subjects.contains_key(reporter.name.as_str()) {
            let labels = self.labels(reporter, reporter, None);
            let judged = HostMetric::with(Purpose::is_judged)
                .map(|metric| whole.host(metric).labelled(labels.clone()));
            self.data.judged.series.extend(judged);
            self.add_vital(reported, events, &labels, |samples| samples.host(HostMetric::CpuBusy));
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
            let labels = self.labels(subject, reporter, Some(&key));
            // A probe's rate is its own setting.
            let metrics = StreamMetric::with(Purpose::is_judged)
                .filter(|metric| key.is_traffic() || *metric != StreamMetric::Throughput);
            self.data.judged.series.extend(
                metrics.map(|metric| whole.streams_as_one(&parts, metric).labelled(labels.clone())),
            );
            self.add_vital(reported, events, &labels, |samples| {
                samples.streams_as_one(&parts, StreamMetric::LatencyMean)
            });
            self.add_vital(reported, events, &labels, |samples| samples.attempts(&parts));
        }
        for (subject, mut parts) in left_out {
            let mut labels = self.labels(self.subjects[subject.as_str()], reporter, None);
            labels.insert(label::STREAM.into(), OTHER_STREAMS.into());
            parts.sort_unstable();
            self.add_vital(reported, events, &labels, |samples| samples.attempts(&parts));
            self.data.has_more_streams = true;
        }
    }

    fn add_vital(
        &mut self,
        reported: &Reported<'_>,
        events: &[PatchEvent],
        labels: &Labels,
        read: impl Fn(&Samples) -> MetricSeries,
    ) {
        let mut series = read(&reported.whole).labelled(labels.clone());
        drop_mixed_blocks(std::slice::from_mut(&mut series), events, self.plan.resolution.width_ms);
        if let Some((tail, (span, _))) = reported.tail.as_ref().zip(self.plan.tail) {
            series.points.retain(|point| point.time < span.from);
            series.points.extend(read(tail).points);
        }
        // A stream that was set up lately was not idle until then.
        let begins = series.points.iter().position(|point| point.load != Some(0.0));
        series.points.drain(..begins.filter(|_| labels.contains_key(label::STREAM)).unwrap_or(0));
        self.data.vitals.push(series);
    }

    fn labels(&self, subject: &HostRow, reporter: &HostRow, stream: Option<&StreamKey>) -> Labels {
        let mut labels = subject.labels.clone();
        labels.retain(|name, _| {
            self.by.contains(name) || [label::HOST, label::INSTANCE_TYPE].contains(&&**name)
        });
        if let Some(key) = stream {
            labels.insert(label::STREAM.into(), key.to_string());
            labels.insert(label::SOURCE.into(), key.source().into());
        }
        if reporter.id != subject.id {
            labels.insert("observer".into(), reporter.name.clone());
        }
        labels
    }
}
