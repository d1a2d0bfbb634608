//! Streams as an HdrHistogram interval log, in nanoseconds.

use std::time::{Duration, SystemTime};

use hdrhistogram::Histogram;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::{IntervalLogWriterBuilder, Tag};
use patchwatch_service::measurements::Blocks;

/// They give 128 buckets an octave, which hold a stream's 64 without loss.
const DIGITS: u8 = 2;
/// The log's column of maxima is in milliseconds, as its readers expect.
const NANOS_PER_MILLI: f64 = 1e6;

/// With several streams, each line has its stream as a tag.
pub(crate) fn interval_log(blocks: &Blocks) -> anyhow::Result<Vec<u8>> {
    let millis = |millis: i64| Duration::from_millis(millis.unsigned_abs());
    let start = blocks.totals.keys().next().copied().unwrap_or(0);
    let mut keys = blocks.totals.values().flat_map(|total| total.streams()).map(|(key, ..)| key);
    let first = keys.next();
    let has_several = keys.any(|key| Some(key) != first);
    let (mut log, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
    let mut writer = IntervalLogWriterBuilder::new()
        .add_comment("Latencies in nanoseconds, from patchwatch. Those that came in coarser buckets lie at each one's middle.")
        .with_start_time(SystemTime::UNIX_EPOCH + millis(start))
        .with_base_time(SystemTime::UNIX_EPOCH + millis(start))
        .with_max_value_divisor(NANOS_PER_MILLI)
        .begin_log_with(&mut log, &mut serializer)?;
    for (time, total) in &blocks.totals {
        for (key, _, timings) in total.streams() {
            let mut histogram = Histogram::<u64>::new(DIGITS)?;
            for (micros, count) in timings.buckets() {
                histogram.record_n((micros * 1e3).round() as u64, count)?;
            }
            // A tag cannot hold a comma or a space.
            let name = key
                .full_name()
                .replace(", ", ";")
                .replace(" (", "(")
                .replace(|c: char| c == ',' || c.is_whitespace(), "_");
            let tag = Tag::new(&name).filter(|_| has_several);
            writer.write_histogram(&histogram, millis(time - start), millis(blocks.width), tag)?;
        }
    }
    Ok(log)
}
