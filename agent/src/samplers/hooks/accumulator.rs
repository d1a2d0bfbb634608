//! Turns a hook's running counters into an interval's syscalls, or its requests and timings.

use patchwatch_proto::{Count, Histogram, Source, Stream, SyscallClasses, Syscalls, Unavailable};

use super::estimator::{Estimator, GaugeSpan, Mode};
use super::latency_hook::{self, HookTotals, LatencyHook, Timed};
use super::syscall_hook::Calls;

/// The syscalls of the host, or of one database.
#[derive(Default)]
pub(super) struct SyscallAccumulator {
    estimator: Estimator,
    counted: Calls,
    /// Calls by class in recent intervals. Calls that were estimated, not counted, are split in these proportions.
    mix: [f64; 8],
}

impl SyscallAccumulator {
    /// Returns the best guess of the calls in `span`.
    pub(super) fn add(&mut self, mode: Mode, span: GaugeSpan, calls: Calls) -> f64 {
        if matches!(mode, Mode::Exact | Mode::Window) {
            self.counted.iter_mut().zip(calls).for_each(|(sum, calls)| *sum += calls);
        }
        self.estimator.add(mode, span, calls.iter().sum())
    }

    pub(super) fn take(&mut self, call_cost: f64) -> Option<Syscalls> {
        let counted = std::mem::take(&mut self.counted);
        self.mix.iter_mut().zip(counted).for_each(|(mix, calls)| *mix = *mix / 4.0 + calls as f64);
        let total = self.estimator.take(call_cost)?;
        let mut classes = share_out(total.count.saturating_sub(counted.iter().sum()), self.mix);
        let classes = counted.map(|calls| calls + classes.next().unwrap_or_default());
        let classes = Some(SyscallClasses::from_counts(classes));
        Some(Syscalls { total: Some(total), classes })
    }
}

/// The requests to one port.
pub(super) struct RequestAccumulator {
    pub(super) hook: LatencyHook,
    /// Why the last attach failed.
    pub(super) failure: Option<Unavailable>,
    last: HookTotals,
    requests: Estimator,
    packets: Estimator,
}

pub(super) struct Requests {
    pub(super) count: Option<Count>,
    pub(super) stream: Option<Stream>,
    pub(super) unanswered: u64,
}

impl RequestAccumulator {
    pub(super) fn new(hook: LatencyHook) -> Self {
        let (requests, packets) = Default::default();
        Self { hook, failure: None, last: HookTotals::default(), requests, packets }
    }

    /// Returns the best guesses of the requests and the packets in `span`.
    pub(super) fn add(&mut self, mode: Mode, span: GaugeSpan) -> (f64, f64) {
        let now = self.hook.is_attached().then(|| self.hook.totals().ok()).flatten();
        let mode = if now.is_none() && mode != Mode::Off { Mode::Paused } else { mode };
        let now = now.unwrap_or(self.last);
        let last = std::mem::replace(&mut self.last, now);
        // The count can fall: the hook takes back a request that the server answers by closing
        // the connection, since that was the client logging out.
        self.last.requests = now.requests.max(last.requests);
        let requests = self.requests.add(mode, span, self.last.requests - last.requests);
        (requests, self.packets.add(mode, span, now.packets - last.packets))
    }

    pub(super) fn take(&mut self, name: &str, packet_cost: f64) -> Result<Requests, Unavailable> {
        self.packets.take(0.0);
        let by_time = self.requests.by_time_alone();
        let count = self.requests.take(2.0 * packet_cost);
        let timed = self.hook.take().map_err(latency_hook::failure)?;
        self.failure.clone().map_or(Ok(()), Err)?;
        let stream = count.and_then(|count| stream(name, represented(count, by_time), &timed));
        Ok(Requests { count, stream, unanswered: timed.unanswered })
    }
}

/// How many requests the sampled timings are scaled up to. If the windows caught a burst or missed
/// one, they are not typical of the interval, and scaling a few idle pings up to a burst's count
/// would distort the percentiles. The timings are then scaled by time alone, which leaves
/// percentiles over many intervals unbiased.
fn represented(requests: Count, by_time: f64) -> Count {
    let estimate = requests.count as f64;
    let Some(error) = requests.standard_error else { return requests };
    if (estimate / 1.5..=estimate * 1.5).contains(&by_time) {
        return requests;
    }
    let standard_error = Some(error.hypot((by_time - estimate) as f32));
    Count { count: by_time.round() as u64, standard_error, ..requests }
}

fn stream(name: &str, requests: Count, timed: &Timed) -> Option<Stream> {
    let seen = Some(timed.counts.iter().sum::<u64>()).filter(|&seen| seen + timed.set_aside > 0)?;
    let total =
        if requests.standard_error.is_some() && seen > 0 { requests.count.max(seen) } else { seen };
    let scale = total.max(1) as f64 / seen.max(1) as f64;
    let filled: Vec<_> = timed.counts.iter().enumerate().filter(|(_, count)| **count > 0).collect();
    let counts = share_out(total, Vec::from_iter(filled.iter().map(|(_, count)| **count as f64)));
    let mut histogram = Histogram::default();
    for ((bucket, _), count) in filled.iter().zip(counts) {
        histogram.record(latency_hook::lowest_nanos(*bucket), count);
    }
    Some(Stream {
        name: name.into(),
        source: Source::Server.as_str().into(),
        histogram: histogram.encode(),
        sum_us: Some(timed.nanos as f64 / 1e3 * scale),
        set_aside: Some((timed.set_aside as f64 * scale).round() as u64),
        millis: requests.millis,
        standard_error: requests.standard_error,
        ..Stream::default()
    })
}

/// Splits `total` in proportion to `weights`, into whole numbers that add up to it.
fn share_out<W>(total: u64, weights: W) -> impl Iterator<Item = u64>
where
    W: AsRef<[f64]> + IntoIterator<Item = f64>,
{
    let whole: f64 = weights.as_ref().iter().sum();
    weights.into_iter().scan((0.0, 0), move |(weighed, given), weight| {
        *weighed += weight;
        let due = (*weighed / whole * total as f64).round() as u64;
        Some(due - std::mem::replace(given, due))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn estimated_classes_add_up_to_the_estimated_total() {
        let mut accumulator = SyscallAccumulator::default();
        let span = |seconds| GaugeSpan { seconds, ..GaugeSpan::default() };
        accumulator.add(Mode::Window, span(0.1), [30, 30, 0, 31, 0, 0, 0, 0]);
        accumulator.add(Mode::Off, span(0.9), [5; 8]);
        let syscalls = accumulator.take(0.0).unwrap();
        assert_eq!(syscalls.total.unwrap().count, 910);
        assert_eq!(syscalls.classes.unwrap().counts(), [300, 300, 0, 310, 0, 0, 0, 0]);
    }

    #[test]
    fn idle_pings_do_not_speak_for_a_burst_that_the_windows_missed() {
        let requests = Count { count: 20_000, millis: 10_000, standard_error: Some(50.0) };
        assert_eq!(represented(requests, 19_000.0), requests);
        let pings = represented(requests, 100.0);
        assert!(pings.count == 100 && pings.standard_error.unwrap() > 19_000.0);
    }

    #[test]
    fn a_sampled_stream_stands_for_all_requests() {
        let timed = Timed { counts: vec![0, 3, 0, 1], nanos: 6000, unanswered: 0, set_aside: 2 };
        let requests = Count { count: 100, millis: 1000, standard_error: Some(5.0) };
        let stream = stream("db", requests, &timed).unwrap();
        let buckets = Vec::from_iter(Histogram::decode(&stream.histogram).unwrap().buckets());
        assert_eq!(stream.set_aside, Some(50));
        assert_eq!(buckets, [(0.001, 75), (0.003, 25)]);
        assert_eq!((stream.sum_us, stream.standard_error), (Some(150.0), Some(5.0)));
    }
}
