//! Every metric's value over one stretch of time.

use std::sync::Arc;

use crate::sums::HostSums;
use crate::{HostMetric, Kept, StreamKey, StreamMetric, Total};

/// The metrics of one host over one stretch of time.
#[derive(Clone, Debug)]
pub struct Sample {
    /// Unix milliseconds.
    pub start: i64,
    /// How much time was measured.
    pub millis: u32,
    streams: Arc<[StreamKey]>,
    host_width: usize,
    stream_width: usize,
    values: Vec<f32>,
}

impl Sample {
    /// Holds the metrics that are kept at least as finely as `kept`.
    pub fn of(start: i64, total: &Total, kept: Kept) -> Self {
        let (host_width, stream_width) = match kept {
            Kept::Report => (HostMetric::kept_by_report(), StreamMetric::kept_by_report()),
            Kept::Minute => (HostMetric::ALL.len(), StreamMetric::ALL.len()),
        };
        let (host, mut streams) = (HostSums::of(total), Vec::new());
        let narrow = |value: Option<f64>| value.map_or(f32::NAN, |value| value as f32);
        let mut values: Vec<_> =
            HostMetric::ALL[..host_width].iter().map(|metric| narrow(metric.of(&host))).collect();
        for stream in host.streams(total) {
            streams.push(stream.key.clone());
            values.extend(
                StreamMetric::ALL[..stream_width].iter().map(|metric| narrow(metric.of(&stream))),
            );
        }
        // A followed stream can come without any of the host's own measurements.
        let longest = || total.streams().map(|(_, stream, _)| stream.millis).max();
        let millis =
            Some(host.all.millis).filter(|millis| *millis > 0).or_else(longest).unwrap_or(0);
        let millis = millis.try_into().unwrap_or(u32::MAX);
        Self { start, millis, streams: streams.into(), host_width, stream_width, values }
    }

    /// Rebuilds a sample from [`Self::host_values`], of which there are `host_width`, followed by
    /// [`Self::stream_values`].
    pub fn from_values(
        start: i64,
        millis: u32,
        streams: Arc<[StreamKey]>,
        values: Vec<f32>,
        host_width: usize,
    ) -> Self {
        let stream_width = (values.len() - host_width).checked_div(streams.len()).unwrap_or(0);
        Self { start, millis, streams, host_width, stream_width, values }
    }

    pub fn streams(&self) -> &[StreamKey] {
        &self.streams
    }

    #[inline]
    pub fn host(&self, metric: HostMetric) -> Option<f64> {
        present(self.host_values().get(metric as usize))
    }

    /// A metric of the stream at `index` in [`Self::streams`].
    #[inline]
    pub fn stream(&self, index: usize, metric: StreamMetric) -> Option<f64> {
        present(self.values_of(index)?.get(metric as usize))
    }

    /// Requests per second on this host, as counted at its databases, or else by its applications.
    pub fn load(&self) -> Option<f64> {
        let rate = |is_wanted: fn(&StreamKey) -> bool| {
            let streams = self
                .streams
                .iter()
                .enumerate()
                .filter(|(_, key)| key.is_own_traffic() && is_wanted(key));
            // Requests that failed, or that were set aside, were work too.
            let rates = streams.filter_map(|(at, _)| {
                let untimed = [StreamMetric::Failures, StreamMetric::SetAside];
                let untimed: f64 = untimed.into_iter().filter_map(|one| self.stream(at, one)).sum();
                Some(self.stream(at, StreamMetric::Throughput)? + untimed)
            });
            rates.reduce(|a, b| a + b)
        };
        let served = rate(StreamKey::is_server).filter(|&rate| rate > 0.0);
        served
            .or_else(|| rate(|key| !key.is_server() && !key.is_followed()))
            .or_else(|| rate(StreamKey::is_followed))
    }

    /// Whether it holds nothing but followed streams, and so says nothing of any others.
    pub fn is_only_followed(&self) -> bool {
        !self.streams.is_empty()
            && self.streams.iter().all(StreamKey::is_followed)
            && self.host_values().iter().all(|value| value.is_nan())
    }

    /// In the order of [`HostMetric::ALL`]; NaN is a missing reading.
    #[inline]
    pub fn host_values(&self) -> &[f32] {
        &self.values[..self.host_width]
    }

    /// For each stream in turn, in the order of [`StreamMetric::ALL`].
    #[inline]
    pub fn stream_values(&self) -> &[f32] {
        &self.values[self.host_width..]
    }

    pub(crate) fn stream_width(&self) -> usize {
        self.stream_width
    }

    #[inline]
    pub(crate) fn values_of(&self, stream: usize) -> Option<&[f32]> {
        self.stream_values().get(stream * self.stream_width..(stream + 1) * self.stream_width)
    }
}

#[inline]
fn present(value: Option<&f32>) -> Option<f64> {
    value.filter(|value| value.is_finite()).map(|&value| value.into())
}

#[cfg(test)]
mod tests {
    use patchwatch_proto::{Count, Cpu, Database, Histogram, Measurements, Stream};

    use super::*;

    fn stream(name: &str, source: &str, requests: u64) -> Stream {
        let mut timings = Histogram::default();
        timings.record(100_000, requests);
        let (name, source, sum_us) = (name.into(), source.into(), Some(100.0 * requests as f64));
        Stream { name, source, sum_us, histogram: timings.encode(), ..Stream::default() }
    }

    fn sample(start: i64, streams: Vec<Stream>) -> Sample {
        let cpu = |cpu| Cpu { cpu, user: 25, idle: 75, ..Cpu::default() };
        let cpu_us = Some(Count::exact(60_000, 2000));
        let databases = vec![Database { name: "redis".into(), cpu_us, ..Database::default() }];
        let cpus = vec![cpu(0), cpu(1)];
        let sums = Measurements { millis: 2000, cpus, streams, databases, ..Default::default() };
        Sample::of(start, &Total::of(&sums), Kept::Minute)
    }

    #[test]
    fn cpu_per_request_is_the_databases_own_or_the_hosts_and_never_a_probes() {
        let streams = [("p", "probe", 20), ("redis", "server", 6000), ("app", "statsd", 2000)];
        let sample = sample(0, streams.map(|(name, source, n)| stream(name, source, n)).into());
        let cost = |index| sample.stream(index, StreamMetric::CpuPerRequest);
        assert_eq!([cost(0), cost(1), cost(2)], [None, Some(10.0), Some(500.0)]);
        assert_eq!(sample.load(), Some(3000.0));
    }

    #[test]
    fn a_sampled_servers_rate_is_its_databases_count() {
        let requests = Some(Count::exact(9000, 1000));
        let databases = vec![Database { name: "redis".into(), requests, ..Database::default() }];
        let streams = vec![stream("redis", "server", 40)];
        let sums = Measurements { millis: 1000, streams, databases, ..Default::default() };
        assert_eq!(Sample::of(0, &Total::of(&sums), Kept::Report).load(), Some(9000.0));
    }

    #[test]
    fn what_was_not_measured_is_missing() {
        let sample = sample(0, vec![stream("idle", "statsd", 0)]);
        assert_eq!(sample.host(HostMetric::Syscalls), None);
        assert_eq!(sample.host(HostMetric::CpuSteal), None);
        assert_eq!(sample.stream(0, StreamMetric::LatencyMean), None);
        assert_eq!(sample.stream(0, StreamMetric::Throughput), Some(0.0));
    }

    #[test]
    fn samples_with_different_streams_share_a_row() {
        let both = sample(5, vec![stream("a", "statsd", 2), stream("b", "statsd", 4)]);
        let streams = Arc::clone(&both.streams);
        let bytes =
            crate::pack_samples(&[both, sample(9, vec![stream("b", "statsd", 8)])], &streams);
        let read: Vec<_> = crate::unpack_samples(&bytes, &streams).unwrap();
        let rates = |s: &Sample| (s.start, [0, 1].map(|at| s.stream(at, StreamMetric::Throughput)));
        assert_eq!(rates(&read[0]), (5, [Some(1.0), Some(2.0)]));
        assert_eq!(rates(&read[1]), (9, [None, Some(4.0)]));
        assert!(crate::unpack_samples(&bytes[..bytes.len() - 16], &streams).is_none());
    }
}
