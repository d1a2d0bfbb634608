//! Reading hosts' measurements over a range, from the finest tier that is whole and affordable.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use patchwatch_proto::{Histogram, Measurements, Stream};
use patchwatch_store::{HostId, HostRow, Span, Tier, time_of};
use patchwatch_summary::{HOUR, MINUTE, StreamKey, Total};
use serde::Serialize;
use tokio::sync::SemaphorePermit;
use utoipa::ToSchema;

use super::page::Page;
use super::range::RangeQuery;
use super::{Api, Problem};

/// A page of figures, with the range that they cover.
#[derive(Serialize, ToSchema)]
pub(super) struct Measured<T> {
    items: Vec<T>,
    next: Option<String>,
    /// The range asked for, widened to whole minutes or hours when rollups answer.
    from: DateTime<Utc>,
    to: DateTime<Utc>,
}

/// The identity of a latency stream.
#[derive(Clone, Serialize, ToSchema)]
pub(crate) struct StreamView {
    pub(crate) name: String,
    /// `statsd`, `hdr_log` and `probe` are what clients see. `server` is timed in the kernel.
    source: String,
    tags: BTreeMap<String, String>,
    /// The database host that the stream times, when another host recorded it.
    about: Option<String>,
}

/// One stream's merged histogram. The timings are null when `count` is 0.
#[derive(Serialize, ToSchema)]
pub(crate) struct Latency {
    #[serde(flatten)]
    stream: StreamView,
    pub(crate) count: u64,
    /// Present when the agent sampled, so that `count` is an estimate.
    count_standard_error: Option<f32>,
    errors: u64,
    timeouts: u64,
    mean_us: Option<f64>,
    pub(crate) p50_us: Option<f64>,
    pub(crate) p90_us: Option<f64>,
    p95_us: Option<f64>,
    pub(crate) p99_us: Option<f64>,
    pub(crate) p999_us: Option<f64>,
    pub(crate) max_us: Option<f64>,
}

/// Whose measurements to read.
pub(crate) enum Subject {
    /// With the hosts that record streams about it.
    Host(HostRow, Vec<HostId>),
    InstanceType(String, Vec<HostRow>),
    /// Part of an instance type.
    Hosts(Vec<HostRow>),
}

/// One read of a subject.
pub(crate) struct Reading<'a> {
    api: &'a Api,
    pub(crate) subject: Subject,
    pub(crate) tier: Tier,
    pub(crate) span: Span,
    pub(crate) interval_ms: i64,
    stream: Option<&'a str>,
    _turn: SemaphorePermit<'a>,
}

const MOST_REPORTS: i64 = 8000;
const MOST_MINUTES: i64 = 20_000;
const MOST_HOURS: i64 = 500_000;
const LONGEST_WAIT: Duration = Duration::from_secs(10);

impl Subject {
    pub(crate) fn hosts(&self) -> &[HostRow] {
        match self {
            Self::Host(host, _) => std::slice::from_ref(host),
            Self::InstanceType(_, hosts) | Self::Hosts(hosts) => hosts,
        }
    }

    pub(crate) fn ids(&self) -> Vec<HostId> {
        self.hosts().iter().map(|host| host.id).collect()
    }
}

impl<'a> Reading<'a> {
    pub(super) async fn plan(
        api: &'a Api,
        subject: Subject,
        query: &'a RangeQuery,
    ) -> Result<Self, Problem> {
        let reading = Self::over(api, subject, query.span()?).await?;
        Ok(Self { stream: query.stream.as_deref(), ..reading })
    }

    pub(crate) async fn over(api: &'a Api, subject: Subject, span: Span) -> Result<Self, Problem> {
        let (now, hosts) = (Utc::now(), subject.hosts());
        // Only the part of the range in which there can be data decides the tier.
        let born =
            hosts.iter().map(|host| host.first_seen.timestamp_millis()).min().unwrap_or(span.to);
        let filled = Span { from: span.from.max(born), to: span.to.min(now.timestamp_millis()) };
        let interval_ms =
            hosts.iter().map(|host| i64::from(host.interval_ms)).min().unwrap_or(MINUTE);
        let rows = |width: i64| hosts.len() as i64 * filled.length() / width;
        let kept = |tier| filled.from >= api.context.settings.retention.horizon(tier, now);
        let (tier, span) = if kept(Tier::Reports) && rows(interval_ms) <= MOST_REPORTS {
            (Tier::Reports, span)
        } else if kept(Tier::Minutes)
            && (rows(MINUTE) <= MOST_MINUTES || filled.length() <= 2 * HOUR)
        {
            (Tier::Minutes, span.widened(MINUTE))
        } else if rows(HOUR) <= MOST_HOURS || matches!(subject, Subject::InstanceType(..)) {
            (Tier::Hours, span.widened(HOUR))
        } else {
            return Err(Problem::bad_request(format!(
                "that is over {MOST_HOURS} host-hours; narrow the range, or leave out the label filter"
            )));
        };
        let turn = tokio::time::timeout(LONGEST_WAIT, api.merges.acquire()).await;
        let turn = turn.ok().and_then(Result::ok).ok_or_else(|| Problem::busy("queries"))?;
        Ok(Self { api, subject, tier, span, interval_ms, stream: None, _turn: turn })
    }

    /// How much time the longest of the visited measurements covers.
    pub(crate) fn row_ms(&self) -> i64 {
        match self.tier {
            Tier::Reports => self.interval_ms,
            Tier::Minutes => MINUTE,
            Tier::Hours => HOUR,
        }
    }

    /// Visits measurements that add up to the subject's, each with its start.
    pub(crate) async fn visit(
        &self,
        mut visit: impl FnMut(i64, &Measurements),
    ) -> Result<(), Problem> {
        let (store, ids) = (&self.api.context.store, self.subject.ids());
        let mut narrowed = |start, sums: &Measurements| match self.stream {
            None => visit(start, sums),
            Some(name) => {
                let mut sums = sums.clone();
                sums.streams.retain(|stream| stream.name == name);
                visit(start, &sums);
            }
        };
        match (&self.subject, self.tier) {
            (Subject::InstanceType(kind, _), Tier::Hours) => {
                store.read_instance_type((kind, &ids), self.span, &mut narrowed).await?;
            }
            _ => store.read_totals(&ids, self.tier, self.span, &mut narrowed).await?,
        }
        if let Subject::Host(host, observers) = &self.subject
            && !observers.is_empty()
        {
            let about_host = |start, sums: &Measurements| {
                let streams = sums.streams.iter().filter(|s| s.about.as_ref() == Some(&host.name));
                let timed = |s: &Stream| Stream {
                    millis: if s.millis == 0 { sums.millis } else { s.millis },
                    ..s.clone()
                };
                narrowed(
                    start,
                    &Measurements { streams: streams.map(timed).collect(), ..Default::default() },
                );
            };
            store.read_totals(observers, self.tier, self.span, about_host).await?;
        }
        Ok(())
    }

    pub(crate) async fn total(&self) -> Result<Total, Problem> {
        let mut total = Total::default();
        self.visit(|_, sums| total.add(sums)).await?;
        Ok(total)
    }

    pub(super) fn answer<T>(&self, Page { items, next }: Page<T>) -> Measured<T> {
        Measured { items, next, from: time_of(self.span.from), to: time_of(self.span.to) }
    }
}

pub(super) async fn latency(
    api: &Api,
    subject: Subject,
    query: &RangeQuery,
) -> Result<Measured<Latency>, Problem> {
    let (paging, reading) = (query.paging()?, Reading::plan(api, subject, query).await?);
    let total = reading.total().await?;
    Ok(reading.answer(
        paging.slice(total.streams()).map(|(key, sums, timings)| Latency::new(key, sums, timings)),
    ))
}

impl Latency {
    pub(crate) fn new(key: &StreamKey, sums: &Stream, timings: &Histogram) -> Self {
        let count = timings.count();
        let percentiles = timings.quantiles_us([0.5, 0.9, 0.95, 0.99, 0.999, 1.0]);
        let [p50_us, p90_us, p95_us, p99_us, p999_us, max_us] =
            percentiles.map_or([None; 6], |all| all.map(Some));
        Self {
            stream: key.into(),
            count,
            count_standard_error: sums.standard_error,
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
