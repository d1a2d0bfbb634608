//! The highest single readings in a range, which merging hosts or time would average away.

use std::collections::BTreeMap;

use chrono::Utc;
use patchwatch_store::{Grain, Span, Tier};
use patchwatch_summary::{HostMetric, Sample, StreamKey, StreamMetric};

use super::read::RangeRead;
use super::resolution::{Resolution, Wanted};
use crate::{Result, Service};

#[derive(Default)]
pub struct Peaks {
    pub cpu: Vec<(i64, f64)>,
    pub p99: Vec<(i64, f64)>,
}

const COLUMNS: i64 = 300;
const MOST_SAMPLES: i64 = 300_000;

/// The peaks of CPU and p99. Empty for one host whose chart, with points `drawn_ms` wide, already shows every reading.
pub(crate) async fn peaks(
    service: &Service,
    read: &RangeRead<'_>,
    stream: Option<&StreamKey>,
    drawn_ms: i64,
) -> Result<Peaks> {
    let (ids, span) = (read.subject.ids(), read.span);
    let horizon = service.settings.retention.horizon(Tier::Minutes, Utc::now());
    let affordable =
        |one: Resolution| one.grain != Grain::Minute && one.points(ids.len(), span) <= MOST_SAMPLES;
    // By the range's end: the part of it whose reports have expired is read more coarsely below.
    let Resolution { grain, width_ms: width } = Resolution::finest(
        &service.settings.retention,
        Wanted::Samples,
        (span.to, read.interval_ms),
        affordable,
    );
    if ids.len() == 1 && width >= drawn_ms {
        return Ok(Peaks::default());
    }

    let column = (span.length() / COLUMNS).max(width);
    let (mut cpu, mut p99) = (BTreeMap::new(), BTreeMap::new());
    let mut visit = |_, sample: Sample| {
        let index = sample.streams().iter().position(|key| Some(key) == stream);
        let tail = index.and_then(|index| sample.stream(index, StreamMetric::LatencyP99));
        for (peaks, value) in [(&mut cpu, sample.host(HostMetric::CpuBusy)), (&mut p99, tail)] {
            let Some(point) = value.map(|value| (sample.start, value)) else { continue };
            let peak: &mut (i64, f64) = peaks.entry(sample.start / column).or_insert(point);
            if point.1 > peak.1 {
                *peak = point;
            }
        }
    };
    // Single reports are kept for a day or so. Before that, five minutes are the finest there is.
    let split = if grain == Grain::Report { horizon.clamp(span.from, span.to) } else { span.from };
    let parts =
        [(Grain::FiveMinutes, Span { to: split, ..span }), (grain, Span { from: split, ..span })];
    for (grain, span) in parts.into_iter().filter(|(_, span)| span.length() > 0) {
        let spans: Vec<_> = ids.iter().map(|id| (*id, span)).collect();
        service.store.read_samples(&spans, grain, &mut visit).await?;
    }
    Ok(Peaks { cpu: cpu.into_values().collect(), p99: p99.into_values().collect() })
}
