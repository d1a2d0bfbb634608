//! A request's bytes as valid reports, and the reasons for the rest.

use std::collections::BTreeMap;
use std::io::Read;
use std::ops::Range;

use bytes::Bytes;
use chrono::{DateTime, Utc};
use patchwatch_proto::{Batch, Rejection, Report, check_name, limits};
use patchwatch_store::{Sender, Submission, ValidReport, time_of};
use prost::Message;
use serde_json::value::RawValue;

use super::IngestError;
use super::clock::Clock;
use super::report::{ParsedReport, ReportReader, fields_in};
use crate::access::Binding;

/// The protobuf `Batch` in JSON.
#[derive(serde::Deserialize, utoipa::ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Batch)]
pub struct JsonBatch {
    /// With a report's `sequence`, its identity.
    agent_id: String,
    #[serde(default)]
    boot_id: String,
    /// The sender's clock. Give it, and reports' times are corrected if that clock is wrong.
    sent_at: Option<DateTime<Utc>>,
    uptime_ms: Option<u64>,
    #[schema(value_type = Vec<Report>)]
    reports: Vec<Box<RawValue>>,
}

/// `storable` runs from the oldest time that is kept to now.
pub(super) fn decode(
    reader: &ReportReader,
    body: Bytes,
    json: bool,
    binding: Option<&Binding>,
    storable: Range<i64>,
) -> Result<(Vec<Submission>, Vec<Rejection>), IngestError> {
    let most = limits::BATCH_REPORTS;
    let too_many =
        || IngestError::TooLarge(format!("the batch has too many reports; send at most {most}"));
    if !json && fields_in(&body) > 2 * most {
        return Err(too_many());
    }
    let batch = parse_batch(body, json).map_err(IngestError::Malformed)?;
    if batch.reports.len() > most {
        return Err(too_many());
    }
    let clock = Clock { now: storable.end, sent_at: batch.sent_at, uptime_ms: batch.uptime_ms };
    let mut by_name = BTreeMap::<String, Vec<ValidReport>>::new();
    let mut rejected = Vec::new();

    for (index, bytes) in (0..).zip(batch.reports) {
        let valid = reader.read(bytes.into(), json, binding).and_then(|parsed| {
            let ParsedReport { mut report, boot_id, uptime_ms } = parsed;
            report.time = clock.place(report.time, uptime_ms.filter(|_| boot_id == batch.boot_id));
            if report.time < storable.start {
                return Err(format!(
                    "its time, {}, is older than the collector keeps; set `time`, or load old \
                     results with `patchwatch import`",
                    time_of(report.time).to_rfc3339()
                ));
            }
            Ok(report)
        });
        match valid {
            Ok(report) => by_name.entry(report.description.name.clone()).or_default().push(report),
            Err(reason) => rejected.push(Rejection { index, reason }),
        }
    }
    let submissions = by_name.into_iter().map(|(name, mut reports)| {
        reports.sort_by_key(|report| report.time);
        let sender = Sender::new(name, batch.agent_id.clone(), batch.boot_id.clone());
        Submission { sender, clock_skew_ms: clock.skew_ms(), reports }
    });
    Ok((submissions.collect(), rejected))
}

pub fn inflate(body: &[u8]) -> Result<Bytes, IngestError> {
    let (mut plain, most) = (Vec::new(), limits::BODY_BYTES);
    let read = flate2::read::GzDecoder::new(body).take(most as u64 + 1).read_to_end(&mut plain);
    match read {
        Ok(length) if length <= most => Ok(plain.into()),
        Ok(_) => Err(IngestError::TooLarge(format!(
            "the body is over {most} bytes once decompressed; send fewer reports at a time"
        ))),
        Err(error) => Err(IngestError::Malformed(format!(
            "the body is not gzip ({error}); compress it, or leave out Content-Encoding"
        ))),
    }
}

fn parse_batch(body: Bytes, json: bool) -> Result<Batch, String> {
    let batch = if json {
        let JsonBatch { agent_id, boot_id, sent_at, uptime_ms, reports } = serde_json::from_slice(
            &body,
        )
        .map_err(|error| {
            format!(
                "the body is not a batch ({error}); send {{\"agent_id\": ..., \"reports\": [...]}}"
            )
        })?;
        let reports = reports
            .iter()
            .take(limits::BATCH_REPORTS + 1)
            .map(|report| report.get().as_bytes().to_vec())
            .collect();
        let sent_at = sent_at.map(|time| time.timestamp_millis());
        Batch { agent_id, boot_id, sent_at, uptime_ms, reports }
    } else {
        Batch::decode(body).map_err(|error| {
            format!("the body is not a protobuf Batch ({error}); for JSON, set Content-Type")
        })?
    };
    let boot_id = Some(&batch.boot_id).filter(|id| !id.is_empty());
    let ids = [("agent_id", Some(&batch.agent_id)), ("boot_id", boot_id)];
    for (what, id) in ids {
        id.map_or(Ok(()), |id| check_name(what, id)).map_err(|error| error.to_string())?;
    }
    Ok(batch)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn damaged_bodies_are_refused_or_read_without_a_panic() {
        let json = br#"{"agent_id":"a","reports":[{"sequence":1,"time":"2018-01-03T10:00:00Z",
            "host":{"name":"db","interval_ms":1000},"measurements":{"millis":1000,
            "streams":[{"name":"s","source":"statsd","histogram":[[250,3]]}]}}]}"#;
        let mut batch = parse_batch(Bytes::from_static(json), true).unwrap();
        batch.reports[0] =
            serde_json::from_slice::<Report>(&batch.reports[0]).unwrap().encode_to_vec();
        let (mut rng, reader) = (
            fastrand::Rng::with_seed(1),
            ReportReader::new(prometheus::IntCounter::new("folded", "-").unwrap()),
        );
        for (json, body) in [(true, json.to_vec()), (false, batch.encode_to_vec())] {
            let read = |body: Vec<u8>| decode(&reader, body.into(), json, None, 0..i64::MAX);
            assert_eq!(read(body.clone()).unwrap().0.len(), 1);
            let spoiled = (0..2000).filter(|_| {
                let mut body = body.clone();
                let at = rng.usize(..body.len());
                body[at] = rng.u8(..);
                !read(body).is_ok_and(|(_, rejected)| rejected.is_empty())
            });
            assert!(spoiled.count() > 500);
        }
    }
}
