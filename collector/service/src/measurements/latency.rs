//! Each stream's percentiles over a range, from its merged histogram.

use std::collections::BTreeMap;

use patchwatch_proto::{Histogram, Stream};
use patchwatch_summary::{StreamKey, known_quantiles_us, percentile_error_pct};
use serde::Serialize;
use utoipa::ToSchema;

use super::query::{RangeQuery, Whose};
use super::read::{Measured, RangeRead, Subject};
use crate::{Result, Service};

/// The identity of a latency stream.
#[derive(Clone, Serialize, ToSchema)]
pub struct StreamView {
    pub name: String,
    /// `server` is timed in the kernel. `statsd`, `hdr_log`, `otlp`, `prometheus` and `probe` are what
    /// clients see.
    pub source: String,
    pub tags: BTreeMap<String, String>,
    /// The database host that the stream times, when another host recorded it.
    pub about: Option<String>,
}

/// One stream's merged histogram. The timings are null when `count` is 0, and so is a percentile
/// that lies in the first or last of an application's own buckets.
#[derive(Serialize, ToSchema)]
pub struct Latency {
    #[serde(flatten)]
    stream: StreamView,
    pub count: u64,
    /// Present when the agent sampled, so that `count` is an estimate.
    count_standard_error: Option<f32>,
    /// By how much the percentiles may be off, in percent. Null where they are exact.
    pub percentile_error_pct: Option<f64>,
    errors: u64,
    timeouts: u64,
    pub mean_us: Option<f64>,
    pub p50_us: Option<f64>,
    pub p90_us: Option<f64>,
    p95_us: Option<f64>,
    pub p99_us: Option<f64>,
    pub p999_us: Option<f64>,
    pub max_us: Option<f64>,
}

pub async fn latency(
    service: &Service,
    whose: Whose<'_>,
    query: &RangeQuery,
) -> Result<Measured<Latency>> {
    let subject = Subject::find(service, whose, &query.label).await?;
    let (paging, read) = (query.paging()?, RangeRead::plan(service, subject, query).await?);
    let total = read.total().await?;
    Ok(read.answer(
        paging.slice(total.streams()).map(|(key, sums, timings)| Latency::new(key, sums, timings)),
    ))
}

impl Latency {
    pub(crate) fn new(key: &StreamKey, sums: &Stream, timings: &Histogram) -> Self {
        let count = timings.count();
        let [p50_us, p90_us, p95_us, p99_us, p999_us, max_us] =
            known_quantiles_us(sums, timings, [0.5, 0.9, 0.95, 0.99, 0.999, 1.0]);
        Self {
            stream: key.into(),
            count,
            count_standard_error: sums.standard_error,
            percentile_error_pct: percentile_error_pct(sums, count as f64),
            errors: sums.errors,
            timeouts: sums.timeouts,
            mean_us: sums.sum_us.filter(|_| count > 0).map(|sum| sum / count as f64),
            p50_us,
            p90_us,
            p95_us,
            p99_us,
            p999_us,
            max_us,
        }
    }
}

impl From<&StreamKey> for StreamView {
    fn from(key: &StreamKey) -> Self {
        let (name, source) = (key.name().into(), key.source().into());
        Self { name, source, tags: key.tags(), about: key.about().map(str::to_owned) }
    }
}
