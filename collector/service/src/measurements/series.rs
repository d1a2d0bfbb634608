//! Telemetry over time. Each point's percentiles come from that point's merged histogram.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use patchwatch_store::{Grain, Tier, time_of};
use patchwatch_summary::{
    DAY, FIVE_MINUTES, HostMetric, Kept, Sample, StreamKey, StreamMetric, Total, floor,
};
use serde::Serialize;
use utoipa::ToSchema;

use super::latency::StreamView;
use super::query::{RangeQuery, Whose};
use super::read::{Measured, RangeRead, Subject};
use super::samples::unit_of;
use crate::{Error, Result, Service};

#[derive(Serialize, ToSchema)]
#[schema(as = Series)]
pub struct SeriesView {
    pub metric: &'static str,
    pub unit: &'static str,
    /// Null for a metric of the host itself.
    pub stream: Option<StreamView>,
    /// The width of each point.
    pub step_seconds: f64,
    /// A time without a reading has no point. Over several hosts, rates are those of one host.
    pub points: Vec<PointView>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Point)]
pub struct PointView {
    pub time: DateTime<Utc>,
    pub value: f32,
}

const MOST_POINTS: usize = 1500;
/// Histograms held at once, at about 6 kB each.
const MOST_HISTOGRAMS: usize = 4000;
/// These name one core, which means nothing across hosts.
const ONE_HOST_ONLY: [HostMetric; 1] = [HostMetric::CpuHottestCore];

pub async fn series(
    service: &Service,
    whose: Whose<'_>,
    query: &RangeQuery,
) -> Result<Measured<SeriesView>> {
    let subject = Subject::find(service, whose, &query.label).await?;
    let (paging, read) = (query.paging()?, RangeRead::plan(service, subject, query).await?);
    Ok(read.answer(paging.slice(views(service, &read, query).await?)))
}

/// The same, all on one page.
pub async fn all_series(
    service: &Service,
    whose: Whose<'_>,
    query: &RangeQuery,
) -> Result<Vec<SeriesView>> {
    let subject = Subject::find(service, whose, &query.label).await?;
    views(service, &RangeRead::plan(service, subject, query).await?, query).await
}

/// Each stream's histogram in each block of time.
pub async fn intervals(service: &Service, whose: Whose<'_>, query: &RangeQuery) -> Result<Blocks> {
    let subject = Subject::find(service, whose, &query.label).await?;
    let read = RangeRead::plan(service, subject, query).await?;
    let mut blocks = Blocks::new(read.row_ms);
    read.visit(|start, sums| blocks.add(start, sums)).await?;
    if blocks.histograms == 0 {
        return Err(Error::NotFound(
            "no such stream was timed in that range; the route `latency` lists those that were"
                .into(),
        ));
    }
    Ok(blocks)
}

async fn views(
    service: &Service,
    read: &RangeRead<'_>,
    query: &RangeQuery,
) -> Result<Vec<SeriesView>> {
    let (mut samples, width) = merged_samples(service, read).await?;
    samples.sort_by_key(|sample| sample.start);

    let is_wanted =
        |name: &str| query.metric.is_empty() || query.metric.iter().any(|asked| asked == name);
    let several = read.subject.hosts().len() > 1;
    let mut all = BTreeMap::<(Option<&StreamKey>, &'static str), Vec<PointView>>::new();
    for sample in &samples {
        let own = HostMetric::ALL
            .iter()
            .filter(|m| query.stream.is_none() && !(several && ONE_HOST_ONLY.contains(m)));
        let own = own.map(|&metric| (None, metric.name(), sample.host(metric)));
        let streams = sample.streams().iter().enumerate();
        let streams = streams
            .filter(|(_, key)| query.stream.as_deref().is_none_or(|name| name == key.name()));
        let streams = streams.flat_map(|(index, key)| {
            StreamMetric::ALL
                .iter()
                .map(move |&metric| (Some(key), metric.name(), sample.stream(index, metric)))
        });
        for (stream, metric, value) in own.chain(streams) {
            if let Some(value) = value.filter(|_| is_wanted(metric)) {
                all.entry((stream, metric))
                    .or_default()
                    .push(PointView { time: time_of(sample.start), value: value as f32 });
            }
        }
    }
    Ok(Vec::from_iter(all.into_iter().map(|((stream, metric), points)| SeriesView {
        metric,
        unit: unit_of(metric).unwrap_or_default(),
        stream: stream.map(StreamView::from),
        step_seconds: width as f64 / 1000.0,
        points,
    })))
}

/// In no order, with the width of each.
pub(crate) async fn merged_samples(
    service: &Service,
    read: &RangeRead<'_>,
) -> Result<(Vec<Sample>, i64)> {
    let alone = match &read.subject {
        Subject::Host(host, observers) if observers.is_empty() => Some(host.id),
        _ => None,
    };
    let mut samples = Vec::new();
    let mut blocks = Blocks::new(read.row_ms);
    match (alone, read.tier) {
        // Reports drift against any grid, so one host's keep their own times.
        (Some(_), Tier::Reports) if read.span.length() / read.interval_ms <= 3600 => {
            read.visit(|start, sums| samples.push(Sample::of(start, &sums, Kept::Minute))).await?;
        }
        (Some(host), Tier::Hours) if read.span.length() <= 3 * DAY => {
            blocks = Blocks::new(FIVE_MINUTES);
            service
                .store
                .read_samples(&[(host, read.span)], Grain::FiveMinutes, |_, one| samples.push(one))
                .await?;
        }
        _ => read.visit(|start, sums| blocks.add(start, sums)).await?,
    }
    samples
        .extend(blocks.totals.iter().map(|(start, total)| Sample::of(*start, total, Kept::Minute)));
    Ok((samples, blocks.width))
}

/// Totals by block of time. The blocks double in width when there are too many to hold.
pub struct Blocks {
    pub width: i64,
    pub totals: BTreeMap<i64, Total>,
    histograms: usize,
}

impl Blocks {
    fn new(width: i64) -> Self {
        Self { width, totals: BTreeMap::new(), histograms: 0 }
    }

    fn add(&mut self, start: i64, sums: Total) {
        let total = self.totals.entry(floor(start, self.width)).or_default();
        self.histograms -= total.streams().len();
        total.merge(&sums);
        self.histograms += total.streams().len();
        while self.totals.len() > MOST_POINTS || self.histograms > MOST_HISTOGRAMS {
            self.width *= 2;
            for (start, total) in std::mem::take(&mut self.totals) {
                self.totals.entry(floor(start, self.width)).or_default().merge(&total);
            }
            self.histograms = self.totals.values().map(|total| total.streams().len()).sum();
        }
    }
}
