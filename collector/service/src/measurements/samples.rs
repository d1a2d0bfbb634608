//! One host's samples, turned into the series that the analysis takes.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_analysis::{EventKind, PatchEvent, Point, Series, label};
use patchwatch_store::{Grain, HostId, Labels, Span, Store};
use patchwatch_summary::{Better, HostMetric, Metric, Sample, StreamKey, StreamMetric};

use crate::Result;

/// One metric of one host over time.
pub struct MetricSeries {
    pub metric: &'static str,
    pub(crate) stream: Option<StreamKey>,
    /// In time order, one for each time.
    pub points: Vec<Point>,
}

/// A host's samples in time order, each meant to cover `width_ms`.
pub struct Samples {
    samples: Vec<Sample>,
    loads: Vec<Option<f64>>,
    width_ms: i64,
}

impl Samples {
    pub(crate) fn new(mut samples: Vec<Sample>, width_ms: i64) -> Self {
        samples.sort_by_key(|sample| sample.start);
        Self { loads: samples.iter().map(Sample::load).collect(), samples, width_ms }
    }

    pub fn host(&self, metric: HostMetric) -> MetricSeries {
        let read = |at: usize| Some((self.samples[at].host(metric)?, self.loads[at]));
        MetricSeries { metric: metric.name(), stream: None, points: self.points(read) }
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
        for run in self.samples.chunk_by(|a, b| std::ptr::eq(a.streams(), b.streams())) {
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
        let about_another = key.about().is_some();
        let read = |at: usize| {
            let sample = &self.samples[at];
            let is_key = |other: &StreamKey| std::ptr::eq(other, key) || other == key;
            let index = sample.streams().iter().position(is_key)?;
            let load = match metric {
                StreamMetric::Throughput => None,
                _ if about_another => sample.stream(index, StreamMetric::Throughput),
                _ => self.loads[at],
            };
            Some((sample.stream(index, metric)?, load))
        };
        MetricSeries { metric: metric.name(), stream: Some(key.clone()), points: self.points(read) }
    }

    /// Late reports leave several samples for one time, which are weighed by the time they cover.
    /// A sliver, such as an agent's last moments, is too noisy to stand for its block.
    fn points(&self, read: impl Fn(usize) -> Option<(f64, Option<f64>)>) -> Vec<Point> {
        let mut points: Vec<(Point, f64)> = Vec::with_capacity(self.samples.len());
        for (at, sample) in self.samples.iter().enumerate() {
            let Some((value, load)) = read(at) else { continue };
            let (time, millis) = (sample.start, f64::from(sample.millis));
            match points.last_mut().filter(|(point, _)| point.time == time) {
                Some((point, covered)) => {
                    *covered += millis;
                    let blend = |old: f64, new: f64| old + (new - old) * millis / *covered;
                    point.value = blend(point.value, value);
                    point.load = point.load.zip(load).map(|(old, new)| blend(old, new));
                }
                None => points.push((Point { time, value, load }, millis)),
            }
        }
        let whole = points.into_iter().filter(|(_, covered)| 4.0 * covered >= self.width_ms as f64);
        whole.map(|(point, _)| point).collect()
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
        }
    }

    /// The stream as the store keeps it.
    pub(crate) fn stored_stream(&self) -> &str {
        self.stream.as_ref().map_or("", StreamKey::as_stored)
    }
}

/// A block in which its host was patched is neither before nor after.
pub(crate) fn drop_mixed_blocks(series: &mut [Series], events: &[PatchEvent], width_ms: i64) {
    let mut times = BTreeMap::<_, BTreeSet<_>>::new();
    for event in events.iter().filter(|event| event.kind != EventKind::Restarted) {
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
