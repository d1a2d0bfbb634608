//! A total, as bytes.
//!
//! First comes a protobuf `Measurements` with its length, which lacks the cores and the histograms. Then
//! follow the number of cores and a series for each of their fields. Last, for each stream, come the
//! number of buckets that are not empty, the gap before each, and how far each count is from a forecast.

use patchwatch_proto::{Cpu, Histogram, Measurements};
use prost::Message;

use super::numbers::{Reader, Writer, apply, difference};
use crate::{StreamKey, Total};

impl Total {
    pub fn pack(self) -> Vec<u8> {
        let (mut rest, mut writer) = (self.rest, Writer::new());
        let cores = Vec::from_iter(rest.cpus.drain(..).map(fields_of));
        writer.number(cores.len() as u64);
        for field in 0..CORE_FIELDS {
            writer.series(cores.iter().map(|core| core[field]));
        }
        for (stream, histogram) in self.streams.into_values() {
            rest.streams.push(stream);
            write_histogram(&mut writer, &histogram);
        }
        let mut bytes = rest.encode_length_delimited_to_vec();
        writer.append_to(&mut bytes);
        bytes
    }

    /// `None` if the bytes are damaged.
    pub fn unpack(mut bytes: &[u8]) -> Option<Self> {
        let mut rest = Measurements::decode_length_delimited(&mut bytes).ok()?;
        let mut reader = Reader::new(bytes);
        let cores = reader.length()?;
        let fields: Vec<_> =
            (0..CORE_FIELDS).map(|_| reader.series(cores)).collect::<Option<_>>()?;
        rest.cpus
            .extend((0..cores).map(|at| core_of(std::array::from_fn(|field| fields[field][at]))));
        let streams = std::mem::take(&mut rest.streams).into_iter();
        let streams = streams
            .map(|stream| Some((StreamKey::of(&stream), (stream, read_histogram(&mut reader)?))));
        let streams = streams.collect::<Option<_>>()?;
        reader.was_whole().then_some(Self { rest, streams })
    }
}

const CORE_FIELDS: usize = 11;

/// A field that may be absent is 0 then, and otherwise one more than its value.
fn fields_of(core: Cpu) -> [u64; CORE_FIELDS] {
    let Cpu {
        cpu,
        user,
        nice,
        system,
        idle,
        iowait,
        irq,
        softirq,
        steal,
        network_softirqs,
        busiest_second_pct,
    } = core;
    let [steal, network, busiest] = [steal, network_softirqs, busiest_second_pct.map(u64::from)]
        .map(|field| field.map_or(0, |value| value.saturating_add(1)));
    [cpu.into(), user, nice, system, idle, iowait, irq, softirq, steal, network, busiest]
}

fn core_of(fields: [u64; CORE_FIELDS]) -> Cpu {
    let [cpu, user, nice, system, idle, iowait, irq, softirq, optional @ ..] = fields;
    let [steal, network_softirqs, busiest] = optional.map(|field| field.checked_sub(1));
    let (cpu, busiest_second_pct) = (cpu as u32, busiest.map(|pct| pct as u32));
    Cpu {
        cpu,
        user,
        nice,
        system,
        idle,
        iowait,
        irq,
        softirq,
        steal,
        network_softirqs,
        busiest_second_pct,
    }
}

fn write_histogram(writer: &mut Writer, histogram: &Histogram) {
    let room = histogram.filled().size_hint().1.unwrap_or(0);
    let (mut gaps, mut misses) = (Vec::with_capacity(room), Vec::with_capacity(room));
    let mut forecast = Forecast::default();
    for (bucket, count) in histogram.filled() {
        let gap = bucket - forecast.next;
        gaps.push(gap as u64);
        misses.push(difference(count, forecast.after(gap)));
        forecast.learn(count);
    }
    writer.number(gaps.len() as u64);
    // The first gap is from bucket 0, and so is unlike the others.
    if let Some((first, others)) = gaps.split_first() {
        writer.number(*first);
        writer.list(others);
        writer.list(&misses);
    }
}

fn read_histogram(reader: &mut Reader) -> Option<Histogram> {
    let Some(others) = reader.length()?.checked_sub(1) else { return Some(Histogram::default()) };
    let (first, gaps) = (reader.length()?, reader.list(others)?);
    let gaps = std::iter::once(first).chain(gaps.into_iter().map(|gap| usize::from(gap as u16)));
    let mut forecast = Forecast::default();
    Histogram::from_filled(gaps.zip(reader.list(others + 1)?).map(|(gap, miss)| {
        let count = apply(miss, forecast.after(gap));
        forecast.learn(count);
        (forecast.next - 1, count)
    }))
}

/// Follows the level and the slope of a histogram's counts, both in sixteenths of a count.
///
/// A poor forecast only costs bits, so an overflow does no harm. Its rule is part of the stored format.
#[derive(Default)]
struct Forecast {
    /// The bucket after the last one.
    next: usize,
    level: i64,
    slope: i64,
}

impl Forecast {
    /// Moves past `gap` empty buckets, and gives the count that it expects there.
    #[inline]
    fn after(&mut self, gap: usize) -> u64 {
        let (last, bucket) = (self.next.saturating_sub(1), self.next + gap);
        self.next = bucket + 1;
        self.level = self.level.wrapping_add(self.slope).max(0);
        // Buckets are twice as wide in each octave as in the one before.
        if bucket / Histogram::BUCKETS_PER_OCTAVE != last / Histogram::BUCKETS_PER_OCTAVE {
            (self.level, self.slope) = (self.level.wrapping_mul(2), self.slope.wrapping_mul(2));
        }
        (self.level.wrapping_add(8) >> 4) as u64
    }

    #[inline]
    fn learn(&mut self, count: u64) {
        let miss = ((count << 4) as i64).wrapping_sub(self.level);
        self.level = self.level.wrapping_add((miss >> 2) + (miss >> 3));
        self.slope = self.slope.wrapping_add(miss >> 4);
    }
}

#[cfg(test)]
mod tests {
    use patchwatch_proto::Stream;

    use super::*;

    fn any_total(rng: &mut fastrand::Rng) -> Total {
        let mut sums = Measurements { millis: rng.u64(1..100_000), ..Measurements::default() };
        for cpu in 0..rng.u32(..40) {
            let fields = std::array::from_fn(|_| rng.u64(..) >> rng.u32(33..64));
            sums.cpus.push(Cpu { cpu, ..core_of(fields) });
        }
        for name in 0..rng.u32(..5) {
            let (mut timings, spread) = (Histogram::default(), rng.u32(19..64));
            for _ in 0..rng.u32(..600) {
                timings.record(rng.u64(..) >> rng.u32(spread..64), rng.u64(..) >> rng.u32(11..64));
            }
            let (name, histogram) = (name.to_string(), timings.encode());
            sums.streams.push(Stream { name, histogram, ..Stream::default() });
        }
        Total::of(&sums)
    }

    #[test]
    fn any_total_comes_back_as_it_was() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let total = any_total(&mut rng);
            assert!(Total::unpack(&total.clone().pack()) == Some(total));
        }
    }

    #[test]
    fn damaged_bytes_cause_no_panic_and_a_lost_end_is_noticed() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..300 {
            let mut bytes = any_total(&mut rng).pack();
            assert!(Total::unpack(&bytes[..bytes.len() / 3]).is_none());
            let at = rng.usize(..bytes.len());
            bytes[at] = rng.u8(..);
            Total::unpack(&bytes);
        }
    }

    #[test]
    fn a_busy_histogram_takes_under_half_of_its_size_on_the_wire() {
        let (mut rng, mut timings) = (fastrand::Rng::with_seed(3), Histogram::default());
        for _ in 0..100_000 {
            let normal = (0..12).map(|_| rng.f64()).sum::<f64>() - 6.0;
            timings.record((400_000.0 * (0.6 * normal).exp()) as u64, 1);
        }
        let (mut writer, mut bytes) = (Writer::new(), Vec::new());
        write_histogram(&mut writer, &timings);
        writer.append_to(&mut bytes);
        assert!(
            2 * bytes.len() < timings.encode().len(),
            "{} {}",
            bytes.len(),
            timings.encode().len()
        );
    }
}
