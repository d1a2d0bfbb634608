//! Appending to the log of reports, and to the totals of their instance types.

use patchwatch_proto::Measurements;
use patchwatch_summary::{MINUTE, Total, floor};
use prost::Message;
use sqlx::PgConnection;

use crate::ingest::column;
use crate::instance_types::{TypeRow, append_parts};
use crate::{Error, HostId, Result, Time, time_of};

pub(crate) struct NewReport<'a> {
    pub(crate) host: HostId,
    pub(crate) ordinal: i64,
    /// Unix milliseconds.
    pub(crate) start: i64,
    pub(crate) written: Time,
    pub(crate) sequence: i64,
    /// The instance type that it adds to.
    pub(crate) instance_type: Option<String>,
    /// A protobuf `Measurements`.
    pub(crate) measurements: &'a [u8],
}

pub(crate) async fn insert_reports(
    connection: &mut PgConnection,
    mut reports: Vec<NewReport<'_>>,
) -> Result<()> {
    if reports.is_empty() {
        return Ok(());
    }
    // In this order, only one minute of one type is unpacked at a time.
    reports.sort_by(|a, b| part_of(a).cmp(&part_of(b)));
    let (mut packed, mut parts) = (Vec::with_capacity(reports.len()), Vec::new());
    for group in reports.chunk_by(|a, b| part_of(a) == part_of(b)) {
        let mut part = Total::default();
        for report in group {
            let total = total_of(report.measurements)?;
            part.merge(&total);
            packed.push(total.pack());
        }
        if let (Some(kind), start) = part_of(&group[0]) {
            let (instance_type, start) = (kind.to_owned(), time_of(start));
            parts.push(TypeRow { instance_type, start, packed: part.pack() });
        }
    }
    sqlx::query(
        "INSERT INTO reports (host_id, ordinal, start, written, sequence, packed)
         SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::timestamptz[], $4::timestamptz[],
                              $5::bigint[], $6::bytea[])",
    )
    .bind(column(&reports, |report| report.host))
    .bind(column(&reports, |report| report.ordinal))
    .bind(column(&reports, |report| time_of(report.start)))
    .bind(column(&reports, |report| report.written))
    .bind(column(&reports, |report| report.sequence))
    .bind(packed)
    .execute(&mut *connection)
    .await?;
    append_parts(connection, &parts).await
}

/// Of a protobuf `Measurements`.
pub(crate) fn total_of(bytes: &[u8]) -> Result<Total> {
    Ok(Total::of(&Measurements::decode(bytes).map_err(|_| Error::Damaged("measurement"))?))
}

fn part_of<'r>(report: &'r NewReport) -> (Option<&'r str>, i64) {
    (report.instance_type.as_deref(), floor(report.start, MINUTE))
}
