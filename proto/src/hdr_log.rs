//! Decodes a row of an HdrHistogram interval log: `[Tag=name,]start,length,max,base64`.
//!
//! The `hdrhistogram` crate reads only the V2 encoding, and YCSB and jHiccup also wrote V0 and V1.

use base64::prelude::{BASE64_STANDARD, Engine};

/// The most bytes in a decompressed histogram. Only five significant digits over nine decades, at
/// eight bytes a count, would need more, and no such log is in use.
const INFLATED_BYTES: usize = 1 << 20;
/// The most buckets that hold values. Three significant digits over all of time have 56,000.
const FILLED_BUCKETS: usize = 1 << 17;

/// One interval of one tag.
#[derive(Debug, PartialEq)]
pub struct Row<'a> {
    pub tag: Option<&'a str>,
    /// In seconds, since the epoch or since a time in the log's header.
    pub start: f64,
    pub seconds: f64,
    /// The filled buckets, lowest first.
    pub buckets: Vec<Bucket>,
}

/// Values that the histogram cannot tell apart, in the log's own unit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bucket {
    pub lowest: u64,
    pub highest: u64,
    pub count: u64,
}

impl Bucket {
    pub fn middle(self) -> u64 {
        self.lowest + (self.highest - self.lowest).div_ceil(2)
    }
}

/// Whether a line is empty, a comment or the legend.
pub fn is_comment(line: &str) -> bool {
    line.is_empty() || line.starts_with(['#', '"'])
}

/// The microseconds in the unit that a line of the header states.
pub fn stated_unit(line: &str) -> Option<f64> {
    crate::microseconds_in(line.strip_prefix("#[TimeUnit:")?.split(']').next()?)
}

/// The microseconds in the unit of the program that wrote this line of the header, and that in words.
pub fn usual_unit(line: &str) -> Option<(f64, &'static str)> {
    if line.starts_with("#[Logged with jHiccup") {
        Some((1e-3, "values are taken as ns, as jHiccup writes them"))
    } else if line.starts_with("#[Logging for:") {
        Some((1.0, "values are taken as us, as YCSB writes them"))
    } else {
        None
    }
}

/// `None` if the row is damaged.
pub fn parse(line: &str) -> Option<Row<'_>> {
    parse_with(line, false)
}

/// Whether the second column of a log that starts with `head` is when each interval ends. The C
/// library's is, but early Java versions wrote lengths under the same legend.
pub fn has_end_times(head: &str) -> bool {
    let mut rows = head.lines().filter(|line| !is_comment(line.trim())).filter_map(columns);
    head.contains("\"EndTimestamp\"")
        && rows.clone().any(|(_, start, second, _)| 2.0 * start >= second)
        && rows.all(|(_, start, second, _)| second > start)
}

/// The tag, the two times and the histogram.
fn columns(line: &str) -> Option<(Option<&str>, f64, f64, &str)> {
    let (tag, row) = match line.strip_prefix("Tag=") {
        Some(tagged) => tagged.split_once(',').map(|(tag, row)| (Some(tag), row))?,
        None => (None, line),
    };
    let [start, seconds, _, payload] = Vec::from_iter(row.splitn(5, ','))[..] else { return None };
    Some((tag, start.parse().ok()?, seconds.parse().ok()?, payload))
}

/// Without a legend to go by, a second column that is far too long for a length is still an end.
pub fn parse_with(line: &str, has_end_times: bool) -> Option<Row<'_>> {
    const LONGEST_LENGTH: f64 = 3600.0;
    let (tag, start, second, payload) = columns(line)?;
    let is_end = has_end_times || LONGEST_LENGTH < start && start <= second;
    let seconds = Some(if is_end { second - start } else { second })
        .filter(|seconds| (0.0..1e6).contains(seconds))?;
    let payload = BASE64_STANDARD.decode(payload).ok()?;
    let compressed = payload.get(8..)?;
    let inflated =
        miniz_oxide::inflate::decompress_to_vec_zlib_with_limit(compressed, INFLATED_BYTES);
    Some(Row { tag, start, seconds, buckets: buckets(&inflated.ok()?)? })
}

fn buckets(bytes: &[u8]) -> Option<Vec<Bucket>> {
    let number = |at: usize, width: usize| bytes.get(at..at + width).map(big_endian);
    let cookie = number(0, 4)?;
    let width = (cookie >> 4 & 0xF) as usize;
    let payload = || bytes.get(40..)?.get(..number(4, 4)? as usize);
    let (digits, lowest, counts) = match cookie & !0xF0 {
        0x1C84_9308 => (number(4, 4)?, number(8, 8)?, fixed_counts(bytes.get(32..)?, width)?),
        0x1C84_9301 => (number(12, 4)?, number(16, 8)?, fixed_counts(payload()?, width)?),
        0x1C84_9303 => (number(12, 4)?, number(16, 8)?, zigzag_counts(payload()?)?),
        _ => return None,
    };
    if digits > 5 || counts.len() > FILLED_BUCKETS {
        return None;
    }
    // Each octave above the first has half of the sub-buckets, twice as wide as the last one's.
    let half_bits = (2 * 10_u64.pow(digits as u32)).next_power_of_two().ilog2() - 1;
    let unit_bits = lowest.max(1).ilog2();
    let bucket = |(index, count): (u64, u64)| {
        let octave = (index >> half_bits).saturating_sub(1);
        let width = 1_u64.checked_shl(u32::try_from(octave).ok()?.checked_add(unit_bits)?)?;
        let lowest = (index - (octave << half_bits)).checked_mul(width)?;
        Some(Bucket { lowest, highest: lowest.checked_add(width - 1)?, count })
    };
    counts.into_iter().map(bucket).collect()
}

fn fixed_counts(bytes: &[u8], width: usize) -> Option<Vec<(u64, u64)>> {
    let counts = matches!(width, 2 | 4 | 8).then(|| bytes.chunks_exact(width).map(big_endian))?;
    let filled = (0..).zip(counts).filter(|&(_, count)| count > 0);
    Some(filled.take(FILLED_BUCKETS + 1).collect())
}

/// ZigZag LEB128, whose ninth byte has eight bits. A negative number is a run of empty buckets.
fn zigzag_counts(mut bytes: &[u8]) -> Option<Vec<(u64, u64)>> {
    let (mut counts, mut index) = (Vec::new(), 0_u64);
    while !bytes.is_empty() && counts.len() <= FILLED_BUCKETS {
        let mut number = 0;
        for position in 0..9 {
            let byte = u64::from(*bytes.split_off_first()?);
            number |= if position == 8 { byte } else { byte & 0x7F } << (7 * position);
            if byte < 0x80 {
                break;
            }
        }
        let negative = number & 1 == 1;
        if !negative && number > 0 {
            counts.push((index, number >> 1));
        }
        index = index.checked_add(if negative { (number >> 1) + 1 } else { 1 })?;
    }
    Some(counts)
}

fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

#[cfg(test)]
mod tests {
    use hdrhistogram::serialization::{Serializer, V2DeflateSerializer};
    use proptest::prelude::*;

    use super::*;

    /// A row as the `hdrhistogram` crate encodes it.
    fn row(values: &[u64], lowest: u64, digits: u8) -> String {
        let mut histogram =
            hdrhistogram::Histogram::<u64>::new_with_bounds(lowest, 1 << 42, digits).unwrap();
        values.iter().for_each(|&value| histogram.record(value).unwrap());
        let mut bytes = Vec::new();
        V2DeflateSerializer::new().serialize(&histogram, &mut bytes).unwrap();
        format!("0.127,1.500,2.769,{}", BASE64_STANDARD.encode(bytes))
    }

    #[test]
    fn fixed_width_counts_of_v0_and_v1_are_read() {
        let counts = [0, 0, 0, 0, 0, 0, 0, 9];
        let (digits, lowest) = (2_u32.to_be_bytes(), 1_u64.to_be_bytes());
        let v0 = [&0x1C84_9328_u32.to_be_bytes()[..], &digits, &lowest, &[0; 16], &counts];
        let v1 = [
            &0x1C84_9341_u32.to_be_bytes()[..],
            &[0, 0, 0, 8, 0, 0, 0, 0],
            &digits,
            &lowest,
            &[0; 16],
            &counts,
        ];
        assert_eq!(buckets(&v0.concat()), Some(vec![Bucket { lowest: 3, highest: 3, count: 9 }]));
        assert_eq!(buckets(&v1.concat()), Some(vec![Bucket { lowest: 1, highest: 1, count: 9 }]));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn what_hdrhistogram_encodes_is_read_back(value in 0..1_u64 << 40, lowest in 1..5000_u64, digits in 1..4_u8) {
            let line = format!("Tag=A,{}", row(&[value, value], lowest, digits));
            let histogram = hdrhistogram::Histogram::<u64>::new_with_bounds(lowest, 1 << 42, digits).unwrap();
            let (lowest, highest) = (histogram.lowest_equivalent(value), histogram.highest_equivalent(value));
            let buckets = vec![Bucket { lowest, highest, count: 2 }];
            prop_assert_eq!(buckets[0].middle(), histogram.median_equivalent(value));
            prop_assert_eq!(parse(&line), Some(Row { tag: Some("A"), start: 0.127, seconds: 1.5, buckets }));
        }

        #[test]
        fn any_payload_gives_rising_buckets_or_nothing(digits in 0..7_u8, lowest: u64, counts: Vec<u8>) {
            let head = [0x1C84_9313, counts.len() as u32, 0, digits.into()].map(u32::to_be_bytes);
            let bytes = [head.as_flattened(), &lowest.to_be_bytes(), &[0; 16], &counts].concat();
            prop_assert!(buckets(&bytes).unwrap_or_default().is_sorted());
        }
    }
}
