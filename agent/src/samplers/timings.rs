//! Records the timings of client streams, and turns them into the wire's histograms.

use std::collections::BTreeMap;

use patchwatch_proto::{Histogram, Source, Stream};

/// One stream's timings in one interval.
#[derive(Default)]
pub(super) struct Timings {
    /// In nanoseconds. Two digits give 128 buckets an octave, which nest in the wire's 64.
    recorded: Option<hdrhistogram::Histogram<u32>>,
    sum_us: f64,
    /// Weights are fractional and counts are whole, so the remainder is carried to the next timing.
    remainder: f64,
    pub(super) errors: u64,
    pub(super) timeouts: u64,
    /// The time that the timings cover, if it is not the interval.
    pub(super) millis: u64,
}

impl Timings {
    /// Adds a timing that stands for `weight` of them.
    pub(super) fn record(&mut self, nanos: u64, weight: f64) {
        let nanos = nanos.min(Histogram::MAX_NANOS);
        let count = (weight + self.remainder).round().max(0.0);
        self.remainder += weight - count;
        if self.recorded.is_none() {
            self.recorded = hdrhistogram::Histogram::new(2).ok();
        }
        if let Some(recorded) = &mut self.recorded
            && recorded.record_n(nanos, count as u32).is_ok()
        {
            self.sum_us += nanos as f64 / 1e3 * f64::from(count as u32);
        }
    }

    /// Ends the interval. `None` if nothing happened in it.
    pub(super) fn take(&mut self, id: &StreamId, source: Source) -> Option<Stream> {
        let ended = std::mem::replace(self, Self { remainder: self.remainder, ..Self::default() });
        let mut histogram = Histogram::default();
        for bucket in ended.recorded.iter().flat_map(|recorded| recorded.iter_recorded()) {
            histogram.record(bucket.value_iterated_to(), bucket.count_at_value().into());
        }
        (ended.recorded.is_some() || ended.errors + ended.timeouts + ended.millis > 0).then(|| {
            Stream {
                name: id.name.clone(),
                source: source.as_str().into(),
                tags: id.tags.clone(),
                about: id.about.clone(),
                histogram: histogram.encode(),
                sum_us: Some(ended.sum_us),
                errors: ended.errors,
                timeouts: ended.timeouts,
                millis: ended.millis,
                ..Stream::default()
            }
        })
    }
}

/// What tells streams of one source apart. Its texts fit the wire's limits.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct StreamId {
    pub(super) name: String,
    pub(super) tags: BTreeMap<String, String>,
    pub(super) about: Option<String>,
}

/// A bounded set of streams. A stream keeps its place until it is silent for an interval, so a
/// flood of new names cannot push out the steady ones.
pub(super) struct Streams {
    open: BTreeMap<StreamId, Timings>,
    most: usize,
}

impl Streams {
    pub(super) fn new(most: u16) -> Self {
        Self { open: BTreeMap::new(), most: most.into() }
    }

    /// `None` if the stream is new and there is no room.
    pub(super) fn get(&mut self, id: StreamId) -> Option<&mut Timings> {
        let fits = self.open.len() < self.most || self.open.contains_key(&id);
        fits.then(|| self.open.entry(id).or_default())
    }

    pub(super) fn take(&mut self, source: Source) -> Vec<Stream> {
        let mut streams = Vec::new();
        self.open.retain(|id, timings| timings.take(id, source).map(|s| streams.push(s)).is_some());
        streams
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn id(name: &str) -> StreamId {
        StreamId { name: name.into(), ..StreamId::default() }
    }

    #[test]
    fn fractional_weights_add_up() {
        let mut timings = Timings::default();
        (0..300).for_each(|_| timings.record(1000, 1.0 / 0.3));
        let stream = timings.take(&id("a"), Source::Statsd).unwrap();
        assert_eq!(Histogram::count_encoded(&stream.histogram), Ok(1000));
        assert_eq!(stream.sum_us, Some(1000.0));
    }

    #[test]
    fn a_steady_stream_keeps_its_place_and_a_silent_one_gives_it_up() {
        let mut streams = Streams::new(1);
        streams.get(id("steady")).unwrap().record(1, 1.0);
        assert_eq!(streams.take(Source::Statsd).len(), 1);
        assert!(streams.get(id("new")).is_none());
        assert!(streams.take(Source::Statsd).is_empty());
        assert!(streams.get(id("new")).is_some());
    }

    proptest! {
        #![proptest_config(crate::text::seeded())]

        #[test]
        fn passing_through_hdrhistogram_loses_no_precision(
            timings in prop::collection::vec((any::<u64>(), 0..64_u32), 1..50),
        ) {
            let (mut recorded, mut direct) = (Timings::default(), Histogram::default());
            for (bits, shift) in timings {
                recorded.record(bits >> shift, 1.0);
                direct.record(bits >> shift, 1);
            }
            prop_assert_eq!(recorded.take(&id("a"), Source::Statsd).unwrap().histogram, direct.encode());
        }
    }
}
