//! The highest single readings in a range, which merging hosts or time would average away.

use std::collections::BTreeMap;

use chrono::Utc;
use patchwatch_store::{Grain, Span, Tier};
use patchwatch_summary::{FIVE_MINUTES, HOUR, HostMetric, Sample, StreamKey, StreamMetric};

use crate::api::measurements::Reading;
use crate::api::{Api, Problem};

#[derive(Default)]
pub(super) struct Peaks {
    pub(super) cpu: Vec<(i64, f64)>,
    pub(super) p99: Vec<(i64, f64)>,
}

const COLUMNS: i64 = 300;
const MOST_SAMPLES: i64 = 300_000;

/// Empty where they would only repeat lines whose points are `drawn_ms` wide.
pub(super) async fn peaks(
    api: &Api,
    reading: &Reading<'_>,
    stream: Option<&StreamKey>,
    drawn_ms: i64,
) -> Result<Peaks, Problem> {
    let (ids, span) = (reading.subject.ids(), reading.span);
    let horizon = api.context.settings.retention.horizon(Tier::Minutes, Utc::now());
    let fits = |width: i64| ids.len() as i64 * span.length() / width <= MOST_SAMPLES;
    let (grain, width) = if span.to > horizon && fits(reading.interval_ms.max(1)) {
        (Grain::Report, reading.interval_ms.max(1))
    } else if fits(FIVE_MINUTES) {
        (Grain::FiveMinutes, FIVE_MINUTES)
    } else {
        (Grain::Hour, HOUR)
    };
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
        api.context.store.read_samples(&spans, grain, &mut visit).await?;
    }
    Ok(Peaks { cpu: cpu.into_values().collect(), p99: p99.into_values().collect() })
}
