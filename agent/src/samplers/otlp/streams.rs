//! The streams that OTLP's data points add up to.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::ensure;
use patchwatch_proto::{Buckets, Histogram, Source, Stream, limits};

use super::point::Point;
use crate::samplers::timings::StreamId;

/// A stream is forgotten once it has had no point for this long.
const IDLE_MS: u64 = limits::MAX_INTERVAL_MS as u64;
/// Some libraries read a sum and its buckets a moment apart, so they may differ by this factor.
const SLACK: f64 = 10.0;

pub(super) struct OtlpStreams {
    open: BTreeMap<StreamId, Open>,
    most: usize,
}

#[derive(Default)]
struct Open {
    /// `None` until a point comes in this interval.
    sums: Option<Sums>,
    reported: Option<Instant>,
}

/// What some points of one stream add up to.
#[derive(Default)]
pub(super) struct Sums {
    timings: Histogram,
    buckets: Buckets,
    sum_us: f64,
    errors: u64,
    /// The time that the longest of its points covers.
    millis: u64,
}

impl Sums {
    /// `unit_us` is the microseconds in the metric's unit. Fails for figures that cannot be true.
    pub(super) fn of(
        id: &StreamId,
        point: &Point,
        unit_us: f64,
        has_failed: bool,
    ) -> anyhow::Result<Self> {
        let millis = point.time.saturating_sub(point.start) / 1_000_000;
        let mut sums = Self { millis, ..Self::default() };
        if has_failed {
            sums.errors = point.count;
        } else {
            let buckets = point.buckets(unit_us);
            sums.buckets = Buckets::record(&buckets, &mut sums.timings);
            sums.sum_us = point.sum * unit_us;
            let filled = || buckets.iter().filter(|one| one.count > 0);
            let least: f64 = filled().map(|one| one.lower_us.max(0.0) * one.count as f64).sum();
            let most: f64 = filled().map(|one| one.upper_us * one.count as f64).sum();
            ensure!(
                (least / SLACK..=most * SLACK + point.count as f64).contains(&sums.sum_us),
                "its sum is far outside of what its buckets allow"
            );
        }
        sums.stream(id, millis).validate(1)?;
        Ok(sums)
    }

    fn merge(&mut self, other: &Self) {
        self.timings.merge(&other.timings);
        self.buckets.merge(other.buckets);
        self.sum_us += other.sum_us;
        self.errors = self.errors.saturating_add(other.errors);
        self.millis = self.millis.max(other.millis);
    }

    fn stream(&self, id: &StreamId, millis: u64) -> Stream {
        Stream {
            name: id.name.clone(),
            source: Source::Otlp.as_str().into(),
            tags: id.tags.clone(),
            about: id.about.clone(),
            histogram: self.timings.encode(),
            buckets: Some(self.buckets),
            sum_us: Some(self.sum_us),
            errors: self.errors,
            millis,
            ..Stream::default()
        }
    }
}

impl OtlpStreams {
    pub(super) fn new(most: u16) -> Self {
        Self { open: BTreeMap::new(), most: most.into() }
    }

    /// Returns false if the stream is new and there is no room.
    pub(super) fn add(&mut self, id: StreamId, sums: &Sums) -> bool {
        if self.open.len() >= self.most && !self.open.contains_key(&id) {
            return false;
        }
        self.open.entry(id).or_default().sums.get_or_insert_default().merge(sums);
        true
    }

    /// Ends an interval of `millis`. Exports are less frequent than reports, so each stream covers
    /// the time since it was last reported.
    pub(super) fn take(&mut self, millis: u64) -> Vec<Stream> {
        let mut streams = Vec::new();
        self.open.retain(|id, open| {
            let silent_ms = open.reported.map(|last| last.elapsed().as_millis() as u64);
            let Some(sums) = open.sums.take() else { return silent_ms < Some(IDLE_MS) };
            open.reported = Some(Instant::now());
            streams
                .push(sums.stream(id, silent_ms.unwrap_or(sums.millis).min(IDLE_MS).max(millis)));
            true
        });
        streams
    }
}
