//! The streams that OTLP's data points add up to.

use std::collections::BTreeMap;
use std::time::Instant;

use patchwatch_proto::{Buckets, Histogram, Source, Stream, limits};

use super::point::Point;
use crate::samplers::timings::StreamId;

/// A stream keeps its place for this long without a point.
const IDLE_MS: u64 = limits::MAX_INTERVAL_MS as u64;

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

#[derive(Default)]
struct Sums {
    timings: Histogram,
    buckets: Buckets,
    sum_us: f64,
    errors: u64,
    /// The time that the longest of its points covers.
    millis: u64,
}

impl OtlpStreams {
    pub(super) fn new(most: u16) -> Self {
        Self { open: BTreeMap::new(), most: most.into() }
    }

    /// Returns false if the stream is new and there is no room.
    pub(super) fn add(
        &mut self,
        id: StreamId,
        point: &Point,
        unit_us: f64,
        has_failed: bool,
    ) -> bool {
        if self.open.len() >= self.most && !self.open.contains_key(&id) {
            return false;
        }
        let sums = self.open.entry(id).or_default().sums.get_or_insert_default();
        sums.millis = sums.millis.max(point.time.saturating_sub(point.start) / 1_000_000);
        if has_failed {
            sums.errors = sums.errors.saturating_add(point.count);
        } else {
            sums.buckets.merge(Buckets::record(&point.buckets(unit_us), &mut sums.timings));
            sums.sum_us = (sums.sum_us + point.sum * unit_us).min(1e29);
        }
        true
    }

    /// Ends an interval of `millis`. Exports come less often than reports, so a stream covers the
    /// time since its last.
    pub(super) fn take(&mut self, millis: u64) -> Vec<Stream> {
        let mut streams = Vec::new();
        self.open.retain(|id, open| {
            let silent_ms = open.reported.map(|last| last.elapsed().as_millis() as u64);
            let Some(sums) = open.sums.take() else { return silent_ms < Some(IDLE_MS) };
            open.reported = Some(Instant::now());
            streams.push(Stream {
                name: id.name.clone(),
                source: Source::Otlp.as_str().into(),
                tags: id.tags.clone(),
                about: id.about.clone(),
                histogram: sums.timings.encode(),
                buckets: Some(sums.buckets),
                sum_us: Some(sums.sum_us),
                errors: sums.errors,
                millis: silent_ms.unwrap_or(sums.millis).min(IDLE_MS).max(millis),
                ..Stream::default()
            });
            true
        });
        streams
    }
}
