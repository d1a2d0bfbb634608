//! Which of an export's points are a database's latency, and what each adds to its stream.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use anyhow::Result;
use parking_lot::Mutex;
use patchwatch_proto::{microseconds_by_name, microseconds_in, without_port, words_in};

use super::cumulative::{Totals, Unread};
use super::encoding::Encoding;
use super::messages::{
    Aggregation, CUMULATIVE, DATA_POINTS, DELTA, EXPONENTIAL_HISTOGRAM, ExportResponse, HISTOGRAM,
    METRICS, NAME, PartialSuccess, RESOURCE_METRICS, SCOPE_METRICS, UNIT,
};
use super::origin::{Resource, digest};
use super::point::Point;
use super::repeats::Repeats;
use super::streams::{OtlpStreams, Sums};
use crate::config::AgentConfig;
use crate::samplers::stream_filter::StreamFilter;
use crate::samplers::timings::StreamId;
use crate::text;

const ERROR: &str = "error.type";
/// A histogram is about a database if its name has one of these words, or a point has a `db.system`.
const DATABASE_WORDS: &str = "db database sql jdbc pg postgres postgresql mysql mariadb redis valkey \
    mongo mongodb cassandra aerospike arangodb";
/// These time an application's pool of connections, and not its database.
const POOL_METRICS: &str = "db.client.connection";

/// What the next report will hold.
pub(super) struct Measured {
    pub(super) streams: OtlpStreams,
    pub(super) dropped: BTreeMap<&'static str, u64>,
}

pub(super) struct Intake {
    pub(super) measured: Arc<Mutex<Measured>>,
    totals: Totals,
    repeats: Repeats,
    filter: StreamFilter,
    own_name: String,
    host_attributes: Vec<String>,
    /// The points rejected from the export that is being read.
    rejected: Option<PartialSuccess>,
}

/// What all points of one histogram share.
struct Instrument<'a> {
    name: &'a str,
    /// A digest of its process, its library, its name and its unit.
    identity: u64,
    resource: &'a Resource,
    is_wanted: bool,
    unit_us: Option<f64>,
    temporality: i32,
}

/// Why a point was refused: the name under which it is counted, and words for its sender.
type Rejection = (&'static str, String);

impl Intake {
    pub(super) fn new(config: &AgentConfig) -> Result<Self> {
        let measured =
            Measured { streams: OtlpStreams::new(config.max_streams), dropped: BTreeMap::new() };
        Ok(Self {
            measured: Arc::new(Mutex::new(measured)),
            totals: Totals::since(SystemTime::UNIX_EPOCH.elapsed()?.as_nanos() as u64),
            repeats: Repeats::new(),
            filter: StreamFilter::new(config),
            own_name: config.host_name()?,
            host_attributes: config.host_attribute.clone(),
            rejected: None,
        })
    }

    pub(super) fn add_export(&mut self, encoding: Encoding, body: &[u8]) -> Result<ExportResponse> {
        let added = self.add_resources(encoding, body);
        self.repeats.end_export();
        let partial_success = self.rejected.take();
        added.map(|()| ExportResponse { partial_success })
    }

    pub(super) fn count(&self, reason: &'static str) {
        *self.measured.lock().dropped.entry(reason).or_default() += 1;
    }

    fn add_resources(&mut self, encoding: Encoding, body: &[u8]) -> Result<()> {
        encoding.check(body)?;
        for of_resource in encoding.parts(body, RESOURCE_METRICS) {
            let of_resource = of_resource?;
            let resource = Resource::read(encoding, of_resource, &self.filter)?;
            for of_scope in encoding.parts(of_resource, SCOPE_METRICS) {
                let of_scope = of_scope?;
                let scope = resource.scope(encoding, of_scope)?;
                for metric in encoding.parts(of_scope, METRICS) {
                    if let Err(cause) = self.add_metric(encoding, metric?, (&resource, scope)) {
                        self.reject("a metric", malformed(cause));
                    }
                }
            }
        }
        Ok(())
    }

    /// Adds a metric's points. Counters, gauges and histograms of sizes are skipped rather than
    /// rejected, so that their sender logs no errors.
    fn add_metric(
        &mut self,
        encoding: Encoding,
        metric: &[u8],
        (resource, scope): (&Resource, u64),
    ) -> Result<()> {
        let (name, unit) =
            (text::name(&encoding.text(metric, NAME)?), encoding.text(metric, UNIT)?);
        let unit_us =
            if unit.is_empty() { microseconds_by_name(&name) } else { microseconds_in(&unit) };
        if !self.filter.takes(&name) || name.is_empty() || unit_us.is_none() && !unit.is_empty() {
            return Ok(());
        }
        for field in [HISTOGRAM, EXPONENTIAL_HISTOGRAM] {
            for data in encoding.parts(metric, field) {
                let data = data?;
                let instrument = Instrument {
                    name: &name,
                    identity: digest((scope, &name, &unit)),
                    resource,
                    is_wanted: self.filter.is_asked_for(&name) || names_a_database(&name),
                    unit_us,
                    temporality: encoding
                        .decode_numbers::<Aggregation>(data)?
                        .aggregation_temporality,
                };
                for bytes in encoding.parts(data, DATA_POINTS) {
                    let added = match Point::read(encoding, bytes?, field == EXPONENTIAL_HISTOGRAM)
                    {
                        Ok(Some(point)) if instrument.wants(&point) => {
                            self.add_point(point, &instrument)
                        }
                        Err(cause) if instrument.is_wanted => Err(malformed(cause)),
                        Ok(None) => continue,
                        _ => {
                            self.count("otlp_not_database");
                            continue;
                        }
                    };
                    added.unwrap_or_else(|why| self.reject(&name, why));
                }
            }
        }
        Ok(())
    }

    fn add_point(&mut self, point: Point, instrument: &Instrument) -> Result<(), Rejection> {
        let no_unit =
            || ("otlp_not_latency", "it has no unit; give it one, such as s or ms".into());
        let unit_us = instrument.unit_us.ok_or_else(no_unit)?;
        let (id, has_failed) = self.stream_of(&point, instrument)?;
        let Some(added) = self.new_part(point, instrument)? else { return Ok(()) };
        let sums = Sums::of(&id, &added, unit_us, has_failed).map_err(malformed)?;
        match self.measured.lock().streams.add(id, &sums) {
            true => Ok(()),
            false => Err((
                "otlp_too_many_streams",
                "the agent has too many streams; see its --max-streams and --drop-tag".into(),
            )),
        }
    }

    /// The point's stream, and whether it counts requests that failed.
    fn stream_of(
        &self,
        point: &Point,
        instrument: &Instrument,
    ) -> Result<(StreamId, bool), Rejection> {
        let mut tags = instrument.resource.tags.clone();
        tags.extend(point.attributes.clone());
        let has_failed = tags.remove(ERROR).is_some_and(|kind| !kind.is_empty());
        let server = self.host_attributes.iter().find_map(|name| tags.remove(name));
        let about = server.filter(|address| without_port(address) != self.own_name);
        let id = self.filter.apply(StreamId { name: instrument.name.into(), tags, about });
        let too_many = |_| {
            ("otlp_too_many_tags", "it has too many attributes; see the agent's --drop-tag".into())
        };
        Ok((id.map_err(too_many)?, has_failed))
    }

    /// The part of a point that has not been counted before.
    fn new_part(
        &mut self,
        point: Point,
        instrument: &Instrument,
    ) -> Result<Option<Point>, Rejection> {
        match instrument.temporality {
            DELTA => {
                let figures = [point.start, point.time, point.count, point.sum.to_bits()];
                let is_repeat =
                    self.repeats.has(digest((instrument.identity, point.series, figures)));
                Ok(Some(point).filter(|_| !is_repeat))
            }
            CUMULATIVE => self.totals.added(instrument.identity, point).map_err(|why| match why {
                Unread::NoRoom => (
                    "otlp_too_many_series",
                    "the agent holds too many cumulative series; export deltas".into(),
                ),
                Unread::Shared => (
                    "otlp_shared_series",
                    "several processes write this series; give each its own service.instance.id"
                        .into(),
                ),
            }),
            _ => Err(("otlp_malformed", "it is neither delta nor cumulative".into())),
        }
    }

    fn reject(&mut self, metric: &str, (reason, why): Rejection) {
        self.count(reason);
        let first = || PartialSuccess {
            rejected_data_points: 0,
            error_message: text::sentence(&format!("{metric}: {why}")),
        };
        self.rejected.get_or_insert_with(first).rejected_data_points += 1;
    }
}

impl Instrument<'_> {
    fn wants(&self, point: &Point) -> bool {
        let has_system = || point.attributes.keys().any(|key| key.starts_with("db.system"));
        self.is_wanted || !self.name.starts_with(POOL_METRICS) && has_system()
    }
}

fn names_a_database(name: &str) -> bool {
    let is_known =
        |word: &str| DATABASE_WORDS.split(' ').any(|known| known.eq_ignore_ascii_case(word));
    !name.starts_with(POOL_METRICS) && words_in(name).any(is_known)
}

fn malformed(cause: anyhow::Error) -> Rejection {
    ("otlp_malformed", cause.to_string())
}

#[cfg(test)]
mod tests;
