//! One host's samples, turned into the series that the analysis takes.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use patchwatch_analysis::{EventKind, PatchEvent, Point, Series, Step, label, median};
use patchwatch_proto::Source;
use patchwatch_store::{Grain, HostId, Labels, Span, Store};
use patchwatch_summary::{Better, HostMetric, Metric, Sample, StreamKey, StreamMetric};

use crate::Result;

/// One metric of one host over time.
pub struct MetricSeries {
    pub metric: &'static str,
    pub(crate) stream: Option<StreamKey>,
    /// In time order, one for each time.
    pub points: Vec<Point>,
    /// How far off they may be, in percent.
    pub(crate) error_pct: f64,
}

/// A host's samples in time order, each meant to cover `width_ms`.
pub struct Samples {
    samples: Vec<Sample>,
    loads: Vec<Option<f64>>,
    /// Neighbours that have the same streams, so that a stream is looked up once for all of them.
    runs: Vec<Range<usize>>,
    width_ms: i64,
}

/// One sample, with the places of some of its streams.
#[derive(Clone, Copy)]
struct Chosen<'a> {
    sample: &'a Sample,
    load: Option<f64>,
    places: &'a [usize],
}

impl Samples {
    pub(crate) fn new(mut samples: Vec<Sample>, width_ms: i64) -> Self {
        samples.sort_by_key(|sample| sample.start);
        let (mut runs, mut from) = (Vec::new(), 0);
        let is_same = |a: &[StreamKey], b: &[StreamKey]| std::ptr::eq(a, b) || a == b;
        for run in samples.chunk_by(|a, b| is_same(a.streams(), b.streams())) {
            runs.push(from..from + run.len());
            from += run.len();
        }
        Self { loads: samples.iter().map(Sample::load).collect(), samples, runs, width_ms }
    }

    /// Visits each sample in turn with those of `keys` that it has. The keys are in order.
    fn visit(&self, keys: &[&StreamKey], mut visit: impl FnMut(Chosen<'_>)) {
        for run in &self.runs {
            let streams = self.samples[run.start].streams().iter().enumerate();
            let own = streams.filter(|(_, key)| keys.binary_search(key).is_ok());
            let places = &Vec::from_iter(own.map(|(place, _)| place));
            for at in run.clone() {
                visit(Chosen { sample: &self.samples[at], load: self.loads[at], places });
            }
        }
    }

    pub fn host(&self, metric: HostMetric) -> MetricSeries {
        let read = |one: Chosen<'_>| Some((one.sample.host(metric)?, one.load));
        MetricSeries {
            metric: metric.name(),
            stream: None,
            points: self.points(&[], read),
            error_pct: 0.0,
        }
    }

    /// The samples that end by `time`, and those that start after it.
    pub(crate) fn split(self, time: i64) -> (Vec<Sample>, Vec<Sample>) {
        let whole = self
            .samples
            .into_iter()
            .filter(|one| one.start >= time || one.start + self.width_ms <= time);
        whole.partition(|one| one.start < time)
    }

    /// Each stream, with its average requests in a sample.
    pub(crate) fn streams(&self) -> Vec<(&StreamKey, f64)> {
        let mut rates = BTreeMap::<_, (f64, f64)>::new();
        for run in self.runs.iter().map(|run| &self.samples[run.clone()]) {
            for (index, key) in run[0].streams().iter().enumerate() {
                let (sum, count) = rates.entry(key).or_default();
                for rate in run.iter().filter_map(|s| s.stream(index, StreamMetric::Throughput)) {
                    (*sum, *count) = (*sum + rate, *count + 1.0);
                }
            }
        }
        let seconds = self.width_ms as f64 / 1000.0;
        rates.into_iter().map(|(key, (sum, count))| (key, sum / count.max(1.0) * seconds)).collect()
    }

    pub fn stream(&self, key: &StreamKey, metric: StreamMetric) -> MetricSeries {
        MetricSeries { stream: Some(key.clone()), ..self.streams_as_one(&[key], metric) }
    }

    /// One series for several streams about one host, whose `keys` are in order. Rates add up, and
    /// all else is a mean weighted by requests.
    pub(crate) fn streams_as_one(&self, keys: &[&StreamKey], metric: StreamMetric) -> MetricSeries {
        let has_own_load = keys.iter().any(|key| key.about().is_some() || key.is_followed());
        let read = |one: Chosen<'_>| {
            let load = match metric {
                StreamMetric::Throughput => None,
                _ if has_own_load => one.combined(StreamMetric::Throughput),
                _ => one.load,
            };
            Some((one.combined(metric)?, load))
        };
        let is_percentile = matches!(metric, StreamMetric::LatencyP50 | StreamMetric::LatencyP99);
        let error_pct = if is_percentile { self.percentile_error_pct(keys) } else { 0.0 };
        MetricSeries {
            metric: metric.name(),
            stream: None,
            points: self.points(keys, read),
            error_pct,
        }
    }

    /// The median error of the percentiles, over all samples or over the latest ones, whichever is
    /// larger. The extra load from a patch may have just made the agent start sampling.
    fn percentile_error_pct(&self, keys: &[&StreamKey]) -> f64 {
        const RECENT: usize = 10;
        let mut errors = Vec::new();
        self.visit(keys, |one| {
            if one.combined(StreamMetric::LatencyMean).is_some() {
                errors.push(one.combined(StreamMetric::PercentileError).unwrap_or(0.0));
            }
        });
        let latest_first = || errors.iter().rev().copied();
        [median(latest_first()), median(latest_first().take(RECENT))]
            .into_iter()
            .flatten()
            .fold(0.0, f64::max)
    }

    /// The series that best shows a step in a stream's typical latency. That is the median, or the
    /// mean if the buckets are so coarse that the median would hide a change.
    pub(crate) fn usual_latency(&self, key: &StreamKey) -> MetricSeries {
        let is_coarse = key.known_source().is_some_and(Source::has_own_buckets);
        self.stream(
            key,
            if is_coarse { StreamMetric::LatencyMean } else { StreamMetric::LatencyP50 },
        )
    }

    /// Late reports can leave several samples for one time. They are averaged, weighted by the time that each covers.
    /// A point that covers under a quarter of its block, such as an agent's last moments, is too noisy and is dropped.
    fn points(
        &self,
        keys: &[&StreamKey],
        read: impl Fn(Chosen<'_>) -> Option<(f64, Option<f64>)>,
    ) -> Vec<Point> {
        let mut points: Vec<(Point, f64)> = Vec::with_capacity(self.samples.len());
        self.visit(keys, |one| {
            let Some((value, load)) = read(one) else { return };
            let (time, millis) = (one.sample.start, f64::from(one.sample.millis));
            match points.last_mut().filter(|(point, _)| point.time == time) {
                Some((point, covered)) => {
                    *covered += millis;
                    let blend = |old: f64, new: f64| old + (new - old) * millis / *covered;
                    point.value = blend(point.value, value);
                    point.load = point.load.zip(load).map(|(old, new)| blend(old, new));
                }
                None => points.push((Point { time, value, load }, millis)),
            }
        });
        let whole = points.into_iter().filter(|(_, covered)| 4.0 * covered >= self.width_ms as f64);
        whole.map(|(point, _)| point).collect()
    }
}

impl Chosen<'_> {
    fn combined(self, metric: StreamMetric) -> Option<f64> {
        let sample = self.sample;
        let readings = self.places.iter().filter_map(|&index| {
            Some((
                sample.stream(index, metric)?,
                sample.stream(index, StreamMetric::Throughput).unwrap_or(0.0),
            ))
        });
        let is_rate = matches!(
            metric,
            StreamMetric::Throughput | StreamMetric::Failures | StreamMetric::SetAside
        );
        let merge = |(value, weight): (f64, f64), (more, its): (f64, f64)| match is_rate {
            true => (value + more, weight),
            false => {
                (value + (more - value) * its / (weight + its).max(f64::MIN_POSITIVE), weight + its)
            }
        };
        readings.reduce(merge).map(|(value, _)| value)
    }
}

/// All that each host reported in its own span, in no order.
pub(crate) async fn samples_by_host(
    store: &Store,
    spans: &[(HostId, Span)],
    grain: Grain,
) -> Result<BTreeMap<HostId, Vec<Sample>>> {
    let mut samples = BTreeMap::<_, Vec<_>>::new();
    store
        .read_samples(spans, grain, |host, one| samples.entry(host).or_default().push(one))
        .await?;
    Ok(samples)
}

impl MetricSeries {
    /// In the analysis's terms, with the unit and direction from the table of metrics.
    pub(crate) fn labelled(self, labels: Labels) -> Series {
        let row = Metric::named(self.metric);
        Series {
            labels,
            metric: self.metric.into(),
            unit: row.map(|row| row.unit.into()),
            higher_is_better: row.is_some_and(|row| row.better == Better::Higher),
            points: self.points,
            error_pct: self.error_pct,
        }
    }

    /// Whether a step is larger than the error of the points could make it.
    pub(crate) fn can_show(&self, step: &Step) -> bool {
        (step.after / step.before).ln().abs() > (self.error_pct / 100.0).ln_1p()
    }

    /// The stream as the store keeps it.
    pub(crate) fn stored_stream(&self) -> &str {
        self.stream.as_ref().map_or("", StreamKey::as_stored)
    }
}

/// A block in which its host was patched is neither before nor after.
pub(crate) fn drop_mixed_blocks(series: &mut [Series], events: &[PatchEvent], width_ms: i64) {
    let mut times = BTreeMap::<_, BTreeSet<_>>::new();
    let is_wanted = |event: &PatchEvent| match &*series {
        [only] => only.label(label::HOST) == event.host.as_deref(),
        _ => true,
    };
    for event in
        events.iter().filter(|event| event.kind != EventKind::Restarted && is_wanted(event))
    {
        times.entry(event.host.as_deref()).or_default().insert(event.time);
    }
    for series in series {
        if let Some(times) = times.get(&series.label(label::HOST)).cloned() {
            series.points.retain(|point| {
                times.range(point.time + 1..point.time + width_ms).next().is_none()
            });
        }
        series.points.shrink_to_fit();
    }
}

pub(crate) fn unit_of(metric: &str) -> Option<&'static str> {
    Metric::named(metric).map(|metric| metric.unit)
}
