//! Client latency from OpenTelemetry's histograms, received over HTTP.

mod cumulative;
mod messages;
mod point;
mod server;
mod streams;

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use patchwatch_proto::{Unavailable, microseconds_in};

use self::cumulative::Totals;
use self::messages::{
    Aggregation, CUMULATIVE, DATA_POINTS, DELTA, EXPONENTIAL_HISTOGRAM, Encoding, ExportResponse,
    HISTOGRAM, METRICS, Metric, OTHER_DATA, PartialSuccess, RESOURCE, RESOURCE_METRICS, Resource,
    SCOPE, SCOPE_METRICS,
};
use self::point::Point;
use self::server::{Exports, Refusal};
use self::streams::OtlpStreams;
use super::stream_filter::StreamFilter;
use super::timings::StreamId;
use super::{HostSample, Sampler};
use crate::config::AgentConfig;
use crate::text;

/// The attribute that names the database host, and what it was called before 2023.
const SERVER: [&str; 2] = ["server.address", "net.peer.name"];
const ERROR: &str = "error.type";
/// A sender that missed its answer sends the same export again, within this many others.
const EXPORTS_REMEMBERED: usize = 256;

pub(super) struct Otlp(Arc<Mutex<Received>>);

struct Received {
    streams: OtlpStreams,
    totals: Totals,
    filter: StreamFilter,
    own_name: String,
    recent_exports: (RandomState, VecDeque<u64>),
    dropped: BTreeMap<&'static str, u64>,
    /// Of the export in hand.
    rejected: Option<PartialSuccess>,
}

/// Where a metric comes from.
struct Origin<'a> {
    /// The resource and the scope, still encoded.
    identity: [Vec<&'a [u8]>; 2],
    /// The resource's attributes that the user asked to keep.
    tags: &'a BTreeMap<String, String>,
}

/// Why points were refused: the name under which they are counted, and words for their sender.
type Rejection = (&'static str, String);

impl Otlp {
    pub(super) fn start(address: SocketAddr, config: &AgentConfig) -> Result<Self> {
        let listener = TcpListener::bind(address).with_context(|| {
            format!("cannot receive OTLP on {address}; choose another address with --otlp")
        })?;
        tracing::info!("receiving OTLP on {}", listener.local_addr()?);
        let received = Arc::new(Mutex::new(Received::new(config)?));
        let exports = received.clone();
        std::thread::Builder::new()
            .name("otlp".into())
            .spawn(move || server::serve(&listener, &*exports))?;
        Ok(Self(received))
    }
}

impl Sampler for Otlp {
    fn name(&self) -> &str {
        "otlp"
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        let mut received = self.0.lock();
        sample.measurements.streams.extend(received.streams.take(sample.measurements.millis));
        for (reason, count) in std::mem::take(&mut received.dropped) {
            sample.dropped(reason, count);
        }
        Ok(())
    }
}

impl Exports for Mutex<Received> {
    fn take(&self, encoding: Encoding, body: &[u8]) -> Result<ExportResponse> {
        self.lock().add_export(encoding, body)
    }

    fn count_refused(&self, refusal: &Refusal) {
        tracing::debug!("refused an OTLP request: {}", refusal.why);
        *self.lock().dropped.entry("otlp_requests").or_default() += 1;
    }
}

impl Received {
    fn new(config: &AgentConfig) -> Result<Self> {
        Ok(Self {
            streams: OtlpStreams::new(config.max_streams),
            totals: Totals::since(SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64),
            filter: StreamFilter::new(config),
            own_name: config.host_name()?,
            recent_exports: Default::default(),
            dropped: BTreeMap::new(),
            rejected: None,
        })
    }

    fn add_export(&mut self, encoding: Encoding, body: &[u8]) -> Result<ExportResponse> {
        let digest = self.recent_exports.0.hash_one(body);
        if self.recent_exports.1.contains(&digest) {
            return Ok(ExportResponse::default());
        }
        self.rejected = None;
        for of_resource in encoding.parts(body, RESOURCE_METRICS)? {
            let (resource, mut tags) = (encoding.parts(of_resource, RESOURCE)?, BTreeMap::new());
            for bytes in &resource {
                tags.extend(point::texts(encoding.decode::<Resource>(bytes)?.attributes));
            }
            tags.retain(|tag, _| self.filter.keeps(tag));
            for of_scope in encoding.parts(of_resource, SCOPE_METRICS)? {
                let origin = Origin {
                    identity: [resource.clone(), encoding.parts(of_scope, SCOPE)?],
                    tags: &tags,
                };
                for metric in encoding.parts(of_scope, METRICS)? {
                    self.add_metric(encoding, metric, &origin)?;
                }
            }
        }
        self.recent_exports.1.truncate(EXPORTS_REMEMBERED);
        self.recent_exports.1.push_front(digest);
        Ok(ExportResponse { partial_success: self.rejected.take() })
    }

    fn add_metric(&mut self, encoding: Encoding, metric: &[u8], origin: &Origin) -> Result<()> {
        let Metric { name, unit } = encoding.decode(metric)?;
        let name = text::name(&name);
        if !self.filter.takes(&name) {
            return Ok(());
        }
        let unit_us = microseconds_in(&unit).filter(|_| !name.is_empty());
        for field in [HISTOGRAM, EXPONENTIAL_HISTOGRAM].into_iter().chain(OTHER_DATA) {
            for data in encoding.parts(metric, field)? {
                let points = encoding.parts(data, DATA_POINTS)?;
                let Some(unit_us) = unit_us.filter(|_| !OTHER_DATA.contains(&field)) else {
                    let why = "it is no histogram with a unit of time; the agent's --skip-stream passes it over";
                    self.reject(&name, points.len(), ("otlp_not_latency", why.into()));
                    continue;
                };
                let temporality = encoding.decode::<Aggregation>(data)?.aggregation_temporality;
                for bytes in points {
                    let point = Point::read(encoding, bytes, field == EXPONENTIAL_HISTOGRAM);
                    let added = match point.map_err(|cause| ("otlp_malformed", cause.to_string())) {
                        Ok(Some(point)) => {
                            self.add_point(point, (&name, unit_us, temporality), origin)
                        }
                        other => other.map(drop),
                    };
                    added.unwrap_or_else(|why| self.reject(&name, 1, why));
                }
            }
        }
        Ok(())
    }

    fn add_point(
        &mut self,
        point: Point,
        (name, unit_us, temporality): (&str, f64, i32),
        origin: &Origin,
    ) -> Result<(), Rejection> {
        let mut tags = origin.tags.clone();
        tags.extend(point.attributes.clone());
        let has_failed = tags.remove(ERROR).is_some_and(|kind| !kind.is_empty());
        let server = SERVER.map(|name| tags.remove(name)).into_iter().flatten().next();
        let id = StreamId {
            name: name.into(),
            tags,
            about: server.filter(|address| !self.is_own(address)),
        };
        let id = self.filter.apply(id).map_err(|_| {
            ("otlp_too_many_tags", "it has too many attributes; see the agent's --drop-tag".into())
        })?;
        let added = match temporality {
            DELTA => Some(point),
            CUMULATIVE => self.totals.added((&origin.identity, name), point).map_err(|_| {
                (
                    "otlp_too_many_series",
                    "the agent holds too many cumulative series; export deltas".into(),
                )
            })?,
            _ => return Err(("otlp_malformed", "it is neither delta nor cumulative".into())),
        };
        match added.is_none_or(|point| self.streams.add(id, &point, unit_us, has_failed)) {
            true => Ok(()),
            false => Err((
                "otlp_too_many_streams",
                "the agent has too many streams; see its --max-streams and --drop-tag".into(),
            )),
        }
    }

    fn is_own(&self, address: &str) -> bool {
        ["", "localhost", &self.own_name].contains(&address)
            || address.starts_with('/')
            || address.parse().is_ok_and(|address: IpAddr| address.is_loopback())
    }

    fn reject(&mut self, metric: &str, points: usize, (reason, why): Rejection) {
        if points > 0 {
            *self.dropped.entry(reason).or_default() += points as u64;
            let first = || PartialSuccess {
                rejected_data_points: 0,
                error_message: format!("{metric}: {why}"),
            };
            self.rejected.get_or_insert_with(first).rejected_data_points += points as i64;
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use proptest::prelude::*;

    use super::*;

    const EXPORT: &str = r#"{"resourceMetrics":[{"scopeMetrics":[{"metrics":[{"name":"q","unit":"ms",
        "exponentialHistogram":{"aggregationTemporality":2,"dataPoints":[{"startTimeUnixNano":"9000000000000000000",
        "timeUnixNano":"9000000000000000009","count":3,"sum":7.5,"scale":1,"zeroCount":"1",
        "positive":{"offset":-1,"bucketCounts":["1",0,1]}}]}}]}]}]}"#;

    proptest! {
        #![proptest_config(crate::text::seeded())]

        #[test]
        fn a_damaged_export_gives_an_error_or_valid_streams(at in 0..EXPORT.len(), byte in "[-0-9e\",{}]", noise: Vec<u8>) {
            let mut received = Received::new(&AgentConfig::parse_from(["agent", "--name", "a"])).unwrap();
            let damaged = [&EXPORT[..at], &byte, &EXPORT[at..]].concat();
            let _ = [received.add_export(Encoding::Json, damaged.as_bytes()), received.add_export(Encoding::Protobuf, &noise)];
            prop_assert!(received.add_export(Encoding::Json, EXPORT.as_bytes()).unwrap().partial_success.is_none());
            let streams = received.streams.take(1);
            prop_assert!(!streams.is_empty());
            prop_assert_eq!(patchwatch_proto::Measurements { millis: 1, streams, ..Default::default() }.validate(), Ok(()));
        }
    }
}
