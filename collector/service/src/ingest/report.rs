//! One report's bytes, checked.
//!
//! Most of a report is its host's description, which is nearly always the same as last time. So a
//! description is decoded and checked only when its digest is new.

use std::collections::HashSet;
use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use patchwatch_proto::{
    Host, Measurements, Profile, Report, Source, UNREAD_TIMINGS, Unavailable, limits,
};
use patchwatch_store::{Description, Fault, Incidents, Span, ValidReport};
use prost::Message;
use prost::encoding::{DecodeContext, decode_key, skip_field};
use ring::digest::{SHA256, digest};

use super::runaway::KnownStreams;
use crate::access::Binding;

pub(super) struct ReportReader {
    valid_descriptions: Mutex<HashSet<u128>>,
    streams: KnownStreams,
    folded: prometheus::IntCounter,
}

/// A report at the time that it states, and what can correct that time.
pub(super) struct ParsedReport {
    pub(super) report: ValidReport,
    pub(super) boot_id: String,
    pub(super) uptime_ms: Option<u64>,
}

/// `Report` on the wire, with its parts left encoded.
#[derive(Message)]
struct Envelope {
    #[prost(uint64, tag = "1")]
    sequence: u64,
    #[prost(int64, tag = "2")]
    time: i64,
    #[prost(uint64, optional, tag = "3")]
    uptime_ms: Option<u64>,
    #[prost(bytes = "bytes", tag = "4")]
    host: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    measurements: Bytes,
    #[prost(bytes = "bytes", optional, tag = "6")]
    profile: Option<Bytes>,
}

/// The fields of `Host` that ingest needs of every report.
#[derive(Message)]
struct Essentials {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, optional, tag = "2")]
    instance_type: Option<String>,
    #[prost(string, tag = "4")]
    boot_id: String,
    #[prost(uint32, tag = "5")]
    interval_ms: u32,
}

/// The most protobuf fields in a report. It is more than all the other limits on a report allow together.
const MOST_PARTS: usize = 10_000;
const DESCRIPTIONS_REMEMBERED: usize = 400_000;

impl ReportReader {
    pub(super) fn new(folded: prometheus::IntCounter) -> Self {
        Self { valid_descriptions: Mutex::default(), streams: KnownStreams::default(), folded }
    }

    /// Decodes and checks one report. If it names a host that its token does not allow, it is
    /// refused later, and does not use up that host's allowance of streams.
    pub(super) fn read(
        &self,
        bytes: Bytes,
        json: bool,
        binding: Option<&Binding>,
    ) -> Result<ParsedReport, String> {
        if bytes.len() > limits::REPORT_BYTES {
            let (size, most) = (bytes.len(), limits::REPORT_BYTES);
            return Err(format!("it has {size} bytes; keep a report within {most}"));
        }
        let bytes = if json { from_json(&bytes)?.encode_to_vec().into() } else { bytes };
        let garbled = |error| format!("it is not a protobuf Report: {error}");
        let Envelope { sequence, time, uptime_ms, host: mut encoded, mut measurements, profile } =
            Envelope::decode(bytes).map_err(garbled)?;
        if fields_in(&measurements) + profile.as_deref().map_or(0, fields_in) > MOST_PARTS {
            return Err(format!(
                "its measurements have over {MOST_PARTS} parts; send fewer streams or cores"
            ));
        }
        let mut sums = Measurements::decode(&*measurements).map_err(garbled)?;
        if binding.is_some_and(|binding| drop_forbidden(&mut sums, binding)) {
            measurements = sums.encode_to_vec().into();
            encoded = [encoded, why_forbidden().encode_to_vec().into()].concat().into();
        }
        let digest = digest(&SHA256, &encoded)
            .as_ref()
            .first_chunk()
            .map_or(0, |half| u128::from_le_bytes(*half));
        let known = || self.valid_descriptions.lock().unwrap_or_else(PoisonError::into_inner);
        let is_known = known().contains(&digest);
        let host = if is_known {
            let Essentials { name, instance_type, boot_id, interval_ms } =
                Essentials::decode(&*encoded).map_err(garbled)?;
            Host { name, instance_type, boot_id, interval_ms, ..Host::default() }
        } else {
            Host::decode(&*encoded).map_err(garbled)?
        };
        let decoded = profile.as_deref().map(Profile::decode).transpose().map_err(garbled)?;
        let mut report = Report {
            sequence,
            time,
            uptime_ms,
            host: Some(host),
            measurements: Some(sums),
            profile: decoded,
        };
        report.validate().map_err(|error| error.to_string())?;
        if !is_known {
            let mut known = known();
            if known.len() >= DESCRIPTIONS_REMEMBERED {
                known.clear();
            }
            known.insert(digest);
        }
        let mut folded = None;
        if let Some((host, sums)) = report.host.as_ref().zip(report.measurements.as_mut())
            && binding.is_none_or(|allowed| allowed.host == host.name)
            && let Some((stream, count)) = self.streams.fold(&host.name, sums)
        {
            self.folded.inc_by(count);
            (measurements, folded) = (sums.encode_to_vec().into(), Some(stream));
        }
        let faults = report.measurements.as_ref().map(faults).unwrap_or_default();
        let incidents = report.measurements.as_ref().map(incidents).unwrap_or_default();
        let to = report.measurements.as_ref().map_or(0, |sums| sums.millis as i64);
        let profile =
            profile.zip(report.profile.map(|one| Span { from: to - one.millis as i64, to }));
        let streams = report.measurements.into_iter().flat_map(|sums| sums.streams);
        let subjects = streams.filter_map(|stream| stream.about).collect();
        let Host { name, instance_type, boot_id, interval_ms, .. } =
            report.host.unwrap_or_default();
        let description = Description { name, instance_type, interval_ms, digest, encoded };
        Ok(ParsedReport {
            report: ValidReport {
                sequence,
                time,
                description,
                measurements,
                incidents,
                faults,
                profile,
                subjects,
                folded,
            },
            boot_id,
            uptime_ms,
        })
    }
}

/// Leaves out the streams about hosts that the token may not time. Returns whether there were any.
fn drop_forbidden(sums: &mut Measurements, binding: &Binding) -> bool {
    let before = sums.streams.len();
    sums.streams.retain(|stream| stream.about.as_ref().is_none_or(|host| binding.may_time(host)));
    sums.streams.len() < before
}

/// The notice that some streams were dropped. It is appended to an encoded `Host`, and protobuf merges the two.
fn why_forbidden() -> Host {
    let why = Unavailable {
        reason: "its token may not send timings about some of the hosts that it times".into(),
        remedy: "name them with --about in a new token".into(),
    };
    Host { unavailable: [(UNREAD_TIMINGS.into(), why)].into(), ..Host::default() }
}

fn faults(sums: &Measurements) -> Vec<Fault> {
    let kinds = sums.kernel_faults.iter().filter(|(_, count)| **count > 0).map(|(kind, _)| kind);
    let fault = |kind: &String| Fault {
        kind: kind.clone(),
        function: sums.faulting_functions.get(kind).cloned(),
    };
    kinds.map(fault).collect()
}

fn incidents(sums: &Measurements) -> Incidents {
    fn total(counts: impl IntoIterator<Item = u64>) -> i32 {
        counts.into_iter().fold(0, u64::saturating_add).try_into().unwrap_or(i32::MAX)
    }
    // Only these reasons count lost reports. The others count datagrams, streams and the like.
    let lost = sums
        .dropped
        .iter()
        .filter(|(reason, _)| reason.starts_with("spool_") || *reason == "reports_rejected");
    Incidents {
        database_restarts: total(sums.databases.iter().filter_map(|database| database.restarts)),
        oom_kills: total(sums.oom_kills),
        lost_reports: total(lost.map(|(_, count)| *count)),
    }
}

/// Counts a protobuf message's fields. Decoded, each can take a hundred times its two bytes.
pub(super) fn fields_in(mut bytes: &[u8]) -> usize {
    let mut skip = || {
        let (tag, kind) = decode_key(&mut bytes).ok()?;
        skip_field(kind, tag, &mut bytes, DecodeContext::default()).ok()
    };
    std::iter::from_fn(&mut skip).count()
}

/// A misspelt field is refused, since it would otherwise read as a zero.
fn from_json(bytes: &[u8]) -> Result<Report, String> {
    if bytes.iter().filter(|&&byte| byte == b'{').count() > 2 * MOST_PARTS {
        return Err(format!("it has over {} parts; send fewer streams or cores", 2 * MOST_PARTS));
    }
    let mut unknown = None;
    let mut text = serde_json::Deserializer::from_slice(bytes);
    let report = serde_ignored::deserialize(&mut text, |path| unknown = Some(path.to_string()));
    if let Some(path) = unknown {
        let path = path.replace("?.", "");
        return Err(format!("it has the unknown field {path}; see Report in /api/v1/openapi.json"));
    }
    let report: Report = report.map_err(|error| format!("it is not a report: {error}"))?;
    // In protobuf, an unknown source comes from a newer agent. In JSON it is a script's mistake.
    let mut streams = report.measurements.iter().flat_map(|sums| &sums.streams);
    if let Some(stream) = streams.find(|stream| Source::parse(&stream.source).is_none()) {
        let known: Vec<_> = Source::ALL.iter().map(|source| source.as_str()).collect();
        return Err(format!(
            "the source of stream {:?} must be one of {}",
            stream.name,
            known.join(", ")
        ));
    }
    Ok(report)
}
