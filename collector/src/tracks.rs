//! One host's samples, turned into the series that the analysis takes.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_analysis::{EventKind, PatchEvent, Point, Series, label};
pub(crate) use patchwatch_analysis::{mean, median};
use patchwatch_summary::{HostMetric, Sample, StreamKey, StreamMetric};

/// One metric of one host over time.
pub(crate) struct Track {
    pub(crate) metric: &'static str,
    pub(crate) stream: Option<StreamKey>,
    /// In time order, one for each time.
    pub(crate) points: Vec<Point>,
}

/// A host's samples in time order, each meant to cover `width_ms`.
pub(crate) struct Samples {
    samples: Vec<Sample>,
    loads: Vec<Option<f64>>,
    width_ms: i64,
}

impl Samples {
    pub(crate) fn new(mut samples: Vec<Sample>, width_ms: i64) -> Self {
        samples.sort_by_key(|sample| sample.start);
        Self { loads: samples.iter().map(Sample::load).collect(), samples, width_ms }
    }

    pub(crate) fn host(&self, metric: HostMetric) -> Track {
        let read = |at: usize| Some((self.samples[at].host(metric)?, self.loads[at]));
        Track { metric: metric.name(), stream: None, points: self.points(read) }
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

    pub(crate) fn stream(&self, key: &StreamKey, metric: StreamMetric) -> Track {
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
        Track { metric: metric.name(), stream: Some(key.clone()), points: self.points(read) }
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

impl Track {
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
    let host = HostMetric::named(metric).map(HostMetric::unit);
    host.or(StreamMetric::named(metric).map(StreamMetric::unit))
}
