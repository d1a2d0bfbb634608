//! One host's part of the kept panel.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use patchwatch_store::Span;
use patchwatch_summary::StreamMetric::{self, *};
use patchwatch_summary::{HostMetric, Sample, StreamKey, floor};

use super::code::Code;

const STREAM_METRICS: [StreamMetric; 7] =
    [Throughput, Failures, LatencyMean, LatencyP50, LatencyP99, CpuPerRequest, PercentileError];
const HOST_COLUMNS: [Column; 3] =
    [Column::Reported, Column::Load, Column::Host(HostMetric::CpuBusy)];

/// One series of a host's blocks.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Column<'k> {
    /// 1 where the host's agent reported, and 0 where only a Prometheus did.
    Reported,
    /// The host's requests a second.
    Load,
    Host(HostMetric),
    Stream(&'k StreamKey, StreamMetric),
}

/// The judged metrics of one host, in blocks that follow each other.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Blocks {
    pub(super) span: Span,
    width: i64,
    host: Run<{ HOST_COLUMNS.len() }>,
    signals: Run<{ HostMetric::SIGNALS.len() }>,
    streams: BTreeMap<StreamKey, Run<{ STREAM_METRICS.len() }>>,
    /// Equal for equal blocks.
    pub(crate) digest: u64,
}

/// The blocks from the first reading to the last. `first` is the first block's start time divided by the block width.
#[derive(Debug, Default, PartialEq, Hash)]
struct Run<const N: usize> {
    first: i64,
    codes: Vec<[Code; N]>,
}

impl Blocks {
    /// Those that have any block in `span`.
    pub(crate) fn streams(&self, span: Span) -> impl Iterator<Item = &StreamKey> {
        let is_there = move |run: &Run<_>| {
            run.index_of(span.from / self.width) < run.index_of(span.to / self.width)
        };
        self.streams.iter().filter(move |(_, run)| is_there(run)).map(|(key, _)| key)
    }

    /// Appends a value for each block of `span`. NaN is a gap.
    pub(crate) fn read(&self, column: Column, span: Span, values: &mut Vec<f32>) {
        if span.length() == 0 {
            return;
        }
        let (blocks, start) = (span.from / self.width..span.to / self.width, values.len());
        values.resize(start + (blocks.end - blocks.start) as usize, f32::NAN);
        let values = &mut values[start..];
        if let Column::Stream(key, metric) = column {
            let at = STREAM_METRICS.iter().position(|one| *one == metric);
            if let Some((run, at)) = self.streams.get(key).zip(at) {
                run.read(at, blocks.start, values);
            }
        } else if let Some(at) = HOST_COLUMNS.iter().position(|one| *one == column) {
            self.host.read(at, blocks.start, values);
        } else if let Some(at) =
            HostMetric::SIGNALS.iter().position(|one| Column::Host(*one) == column)
        {
            self.signals.read(at, blocks.start, values);
        }
    }

    /// New blocks for `span`. Those before `from` are copied from `self`, and the rest are built from `samples`.
    pub(super) fn updated(
        &self,
        (span, width): (Span, i64),
        from: i64,
        mut samples: Vec<Sample>,
    ) -> Self {
        let kept = span.from / width..from / width;
        let (host, signals) = (self.host.part(&kept), self.signals.part(&kept));
        let mut new = Self { span, width, host, signals, ..Self::default() };
        new.streams.extend(self.streams.iter().map(|(key, run)| (key.clone(), run.part(&kept))));
        samples.sort_by_key(|sample| (sample.start, sample.millis));
        for parts in samples.chunk_by(|a, b| floor(a.start, width) == floor(b.start, width)) {
            new.push(parts);
        }
        new.streams.retain(|_, run| !run.codes.is_empty());
        new.streams.values_mut().for_each(|run| run.codes.shrink_to_fit());
        new.host.codes.shrink_to_fit();
        new.signals.codes.shrink_to_fit();
        let mut hasher = DefaultHasher::new();
        (&new.host, &new.signals, &new.streams).hash(&mut hasher);
        Self { digest: hasher.finish(), ..new }
    }

    pub(super) fn bytes(&self) -> usize {
        let of_stream = |(key, run): (&StreamKey, &Run<_>)| {
            size_of::<(StreamKey, Run<0>)>() + key.as_stored().len() + size_of_val(&run.codes[..])
        };
        size_of::<Self>()
            + size_of_val(&self.host.codes[..])
            + size_of_val(&self.signals.codes[..])
            + self.streams.iter().map(of_stream).sum::<usize>()
    }

    /// Adds one block. Late reports leave several samples for it, as do blocks of several reports.
    fn push(&mut self, parts: &[Sample]) {
        let (block, width) = (parts[0].start.div_euclid(self.width), self.width);
        let of_host = |column: Column| {
            let read = |sample: &Sample| match column {
                Column::Reported => Some(f64::from(!sample.is_only_followed())),
                Column::Load => sample.load(),
                Column::Host(metric) => sample.host(metric),
                Column::Stream(..) => None,
            };
            blended(parts, width, |sample| Some((read(sample)?, 1.0)))
        };
        self.host.push(block, HOST_COLUMNS.map(of_host));
        self.signals.push(block, HostMetric::SIGNALS.map(Column::Host).map(of_host));

        let mut keys = Vec::from_iter(parts.iter().flat_map(Sample::streams));
        keys.sort_unstable();
        keys.dedup();
        for key in keys {
            let of_stream = |metric: StreamMetric| {
                blended(parts, width, |sample| {
                    let at = sample.streams().binary_search(key).ok()?;
                    let is_rate = matches!(metric, Throughput | Failures);
                    let requests = sample.stream(at, Throughput).filter(|_| !is_rate);
                    Some((sample.stream(at, metric)?, requests.unwrap_or(1.0).max(1e-9)))
                })
            };
            let codes = STREAM_METRICS.map(of_stream);
            match self.streams.get_mut(key) {
                Some(run) => run.push(block, codes),
                None => self.streams.entry(key.clone()).or_default().push(block, codes),
            }
        }
    }
}

/// The mean of some readings, each weighed by its time and by the factor that `read` gives with it.
/// A sliver of a block, such as an agent's last moments, is too noisy to stand for all of it.
fn blended(parts: &[Sample], width: i64, read: impl Fn(&Sample) -> Option<(f64, f64)>) -> Code {
    let (mut sum, mut total, mut covered) = (0.0, 0.0, 0);
    for sample in parts {
        let Some((value, factor)) = read(sample) else { continue };
        sum += value * factor * f64::from(sample.millis);
        total += factor * f64::from(sample.millis);
        covered += i64::from(sample.millis);
    }
    Code::of(Some(sum / total).filter(|_| 4 * covered >= width))
}

impl<const N: usize> Run<N> {
    const GAP: [Code; N] = [Code::MISSING; N];

    fn push(&mut self, block: i64, codes: [Code; N]) {
        if codes == Self::GAP {
            return;
        }
        if self.codes.is_empty() {
            self.first = block;
        }
        self.codes.resize((block - self.first) as usize, Self::GAP);
        self.codes.push(codes);
    }

    fn part(&self, blocks: &std::ops::Range<i64>) -> Self {
        let [from, to] = [blocks.start, blocks.end].map(|block| self.index_of(block));
        let codes = &self.codes[from.min(to)..to];
        let Some(first) = codes.iter().position(|one| *one != Self::GAP) else {
            return Self::default();
        };
        let last = codes.iter().rposition(|one| *one != Self::GAP).unwrap_or(first);
        Self { first: self.first + (from + first) as i64, codes: codes[first..=last].to_vec() }
    }

    /// `values` begin at the block `first`.
    fn read(&self, column: usize, first: i64, values: &mut [f32]) {
        let values = values.iter_mut().skip((self.first - first).max(0) as usize);
        for (value, codes) in values.zip(&self.codes[self.index_of(first)..]) {
            *value = codes[column].value();
        }
    }

    fn index_of(&self, block: i64) -> usize {
        (block - self.first).clamp(0, self.codes.len() as i64) as usize
    }
}

#[cfg(test)]
mod tests {
    use patchwatch_summary::Purpose;

    use super::*;

    #[test]
    fn every_judged_metric_has_a_column() {
        assert!(StreamMetric::with(Purpose::is_judged).all(|one| STREAM_METRICS.contains(&one)));
        let mut of_hosts = HostMetric::with(Purpose::is_judged).map(Column::Host);
        assert!(of_hosts.all(|one| HOST_COLUMNS.contains(&one)));
    }
}
