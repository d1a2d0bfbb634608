//! A run of samples, as bytes.
//!
//! First come how many there are, and how many host metrics and stream metrics each has. Then follows
//! a series for their starts, one for their lengths, and one for each value: the host's, and then those
//! of each of the row's streams. A value is written as its bits plus one, and a missing reading as 0.

use std::sync::Arc;

use super::numbers::{Reader, Writer};
use crate::{Sample, StreamKey};

/// The samples must hold the same metrics. `streams` is the row's list; other streams are left out.
pub fn pack_samples(samples: &[Sample], streams: &[StreamKey]) -> Vec<u8> {
    let (mut writer, mut bytes) = (Writer::new(), Vec::new());
    let host_width = samples.first().map_or(0, |first| first.host_values().len());
    let stream_width = samples.iter().map(Sample::stream_width).max().unwrap_or(0);
    for length in [samples.len(), host_width, stream_width] {
        writer.number(length as u64);
    }
    writer.series(samples.iter().map(|sample| sample.start as u64));
    writer.series(samples.iter().map(|sample| sample.millis.into()));
    for at in 0..host_width {
        writer.series(samples.iter().map(|sample| number_of(sample.host_values().get(at))));
    }
    for key in streams {
        let of_stream = Vec::from_iter(samples.iter().map(|sample| {
            let index = sample.streams().binary_search(key).ok();
            index.and_then(|index| sample.values_of(index)).unwrap_or_default()
        }));
        for at in 0..stream_width {
            writer.series(of_stream.iter().map(|values| number_of(values.get(at))));
        }
    }
    writer.append_to(&mut bytes);
    bytes
}

/// The reverse of [`pack_samples`], or `None` if the bytes are damaged.
pub fn unpack_samples(bytes: &[u8], streams: &Arc<[StreamKey]>) -> Option<Vec<Sample>> {
    let mut reader = Reader::new(bytes);
    let [count, host_width, stream_width] = [reader.length()?, reader.length()?, reader.length()?];
    let [starts, lengths] = [reader.series(count)?, reader.series(count)?];
    let columns = (0..host_width + stream_width * streams.len()).map(|_| reader.series(count));
    let columns: Vec<_> = columns.collect::<Option<_>>()?;
    let sample = |at: usize| {
        let values = columns.iter().map(|column| value_of(column[at])).collect();
        let (start, millis) = (starts[at] as i64, lengths[at] as u32);
        Sample::from_values(start, millis, Arc::clone(streams), values, host_width)
    };
    reader.was_whole().then(|| (0..count).map(sample).collect())
}

fn number_of(value: Option<&f32>) -> u64 {
    value.filter(|value| !value.is_nan()).map_or(0, |value| u64::from(value.to_bits()) + 1)
}

fn value_of(number: u64) -> f32 {
    number.checked_sub(1).map_or(f32::NAN, |bits| f32::from_bits(bits as u32))
}
