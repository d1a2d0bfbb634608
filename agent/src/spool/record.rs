//! The bytes of a spool segment, format 1.
//!
//! ```text
//! segment = "PWSPOOL" version:u8 record*
//! record  = marker:[F0 50 57 52] state:u8 length:u32 crc:u32 report:[u8; length]
//! ```
//!
//! Numbers are little-endian. `crc` is the CRC-32 (as in gzip) of `length` and `report`.
//! `state` is the only byte ever rewritten, so it is outside the checksum: [`ACKNOWLEDGED`]
//! means delivered, and anything else means waiting. The marker lets a reader find the next
//! record after damage.

use patchwatch_proto::limits;

pub(super) const SEGMENT_HEADER: &[u8; 8] = b"PWSPOOL\x01";
pub(super) const HEADER_BYTES: usize = 13;
pub(super) const STATE_OFFSET: u64 = 4;
pub(super) const ACKNOWLEDGED: u8 = 0xAC;
const MARKER: [u8; 4] = [0xF0, b'P', b'W', b'R'];

pub(super) fn encode(report: &[u8]) -> Vec<u8> {
    let length = (report.len() as u32).to_le_bytes();
    [&MARKER[..], &[0], &length, &checksum(report), report].concat()
}

/// The length of the report that follows a record's header.
pub(super) fn report_length(header: &[u8]) -> Option<usize> {
    let length = u32::from_le_bytes(*header.strip_prefix(&MARKER)?.get(1..)?.first_chunk()?);
    Some(length as usize).filter(|&length| length <= limits::REPORT_BYTES)
}

/// The report in the record that `bytes` start with, if that record is whole.
pub(super) fn decode(bytes: &[u8]) -> Option<&[u8]> {
    let report = bytes.get(HEADER_BYTES..HEADER_BYTES + report_length(bytes)?)?;
    (bytes[9..HEADER_BYTES] == checksum(report)).then_some(report)
}

/// Whether a later agent wrote this segment, in a format that this one cannot read.
pub(super) fn is_from_later_version(segment: &[u8]) -> bool {
    let version = segment.strip_prefix(&SEGMENT_HEADER[..7]).and_then(<[u8]>::first);
    version.is_some_and(|&version| version > SEGMENT_HEADER[7])
}

/// The offsets of a segment's waiting records, and the number of damaged stretches.
pub(super) fn scan(segment: &[u8]) -> (Vec<u32>, u64) {
    let (mut waiting, mut damaged, mut in_damage) = (Vec::new(), 0, false);
    let mut at = SEGMENT_HEADER.len();
    while at < segment.len() {
        if let Some(report) = decode(&segment[at..]) {
            if segment[at + STATE_OFFSET as usize] != ACKNOWLEDGED {
                waiting.push(at as u32);
            }
            at += HEADER_BYTES + report.len();
            in_damage = false;
        } else {
            damaged += u64::from(!in_damage);
            in_damage = true;
            at += 1;
        }
    }
    (waiting, damaged)
}

fn checksum(report: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&(report.len() as u32).to_le_bytes());
    hasher.update(report);
    hasher.finalize().to_le_bytes()
}
