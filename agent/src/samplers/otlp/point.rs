//! One data point of either kind of histogram, checked.

use std::collections::BTreeMap;

use anyhow::{Context, ensure};
use patchwatch_proto::Bucket;

use super::encoding::Encoding;
use super::messages::{ExponentialPoint, HistogramPoint, KeyValue, NO_RECORDED_VALUE};
use super::origin::digest;

/// The index used for an exponential histogram's zero bucket.
pub(super) const ZEROS: i32 = i32::MIN;

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Point {
    /// Cut to the length of a tag.
    pub(super) attributes: BTreeMap<String, String>,
    /// A digest of the whole attributes, which tells its series from others.
    pub(super) series: u64,
    /// Unix nanoseconds. `start` is 0 if it is not known.
    pub(super) start: u64,
    pub(super) time: u64,
    pub(super) count: u64,
    pub(super) sum: f64,
    /// Counts by bucket index. They add up to `count`.
    pub(super) counts: BTreeMap<i32, u64>,
    /// The bucket bounds of an explicit histogram.
    pub(super) bounds: Vec<f64>,
    /// The scale of an exponential histogram, which has 2^scale buckets for each doubling of the value.
    pub(super) scale: Option<i32>,
}

impl Point {
    /// Decodes and checks a point. `None` if it is flagged as holding no value.
    pub(super) fn read(
        encoding: Encoding,
        bytes: &[u8],
        is_exponential: bool,
    ) -> anyhow::Result<Option<Self>> {
        let (point, flags, sum) = if is_exponential {
            let ExponentialPoint {
                attributes,
                start_time_unix_nano: start,
                time_unix_nano: time,
                count,
                sum,
                scale,
                zero_count,
                positive,
                flags,
            } = encoding.decode(bytes)?;
            let positive = positive.unwrap_or_default();
            ensure!(
                (-10..=20).contains(&scale) && positive.offset.unsigned_abs() < 1 << 30,
                "its scale is out of range"
            );
            let counts = (positive.offset..)
                .zip(positive.bucket_counts)
                .chain([(ZEROS, zero_count)])
                .collect();
            let ((attributes, series), scale) = (texts(attributes), Some(scale));
            (
                Self { attributes, series, start, time, count, counts, scale, ..Self::default() },
                flags,
                sum,
            )
        } else {
            let HistogramPoint {
                attributes,
                start_time_unix_nano: start,
                time_unix_nano: time,
                count,
                sum,
                mut bucket_counts,
                explicit_bounds: bounds,
                flags,
            } = encoding.decode(bytes)?;
            bucket_counts.extend((bucket_counts.is_empty() && bounds.is_empty()).then_some(count));
            let is_sound = bucket_counts.len() == bounds.len() + 1
                && bounds.is_sorted_by(|a, b| a < b)
                && !bounds.iter().any(|bound| bound.is_nan());
            ensure!(
                is_sound || flags & NO_RECORDED_VALUE != 0,
                "its bounds must rise, and be one fewer than its buckets"
            );
            let ((attributes, series), counts) =
                (texts(attributes), (0..).zip(bucket_counts).collect());
            (
                Self { attributes, series, start, time, count, counts, bounds, ..Self::default() },
                flags,
                sum,
            )
        };
        if flags & NO_RECORDED_VALUE != 0 { Ok(None) } else { point.checked(sum).map(Some) }
    }

    fn checked(mut self, sum: Option<f64>) -> anyhow::Result<Self> {
        self.counts.retain(|_, count| *count > 0);
        let total = self.counts.values().try_fold(0_u64, |total, count| total.checked_add(*count));
        ensure!(
            total == Some(self.count) && self.count < 1 << 53,
            "its buckets do not add up to its count, or hold negative times"
        );
        let sum = sum.or((self.count == 0).then_some(0.0)).filter(|sum| (0.0..1e19).contains(sum));
        Ok(Self { sum: sum.context("it has no sum from 0 up, and so no mean")?, ..self })
    }

    /// In rising order. `unit_us` is the microseconds in the metric's unit.
    pub(super) fn buckets(&self, unit_us: f64) -> Vec<Bucket> {
        let bucket = |place: i32, [lower, upper]: [f64; 2]| Bucket {
            lower_us: lower * unit_us,
            upper_us: upper * unit_us,
            count: self.counts.get(&place).copied().unwrap_or(0),
        };
        let Some(scale) = self.scale else {
            let edges = [&[f64::NEG_INFINITY], &self.bounds[..], &[f64::INFINITY]].concat();
            return (0..)
                .zip(edges.windows(2))
                .map(|(place, ends)| bucket(place, [ends[0], ends[1]]))
                .collect();
        };
        let edge = |place: i32| (f64::from(place) * 2_f64.powi(-scale)).exp2();
        let ends = |place| if place == ZEROS { [0.0; 2] } else { [edge(place), edge(place + 1)] };
        self.counts.keys().map(|&place| bucket(place, ends(place))).collect()
    }
}

/// The attributes as tags, and a digest of them before they were cut.
fn texts(attributes: Vec<KeyValue>) -> (BTreeMap<String, String>, u64) {
    let whole = BTreeMap::from_iter(attributes.into_iter().map(KeyValue::pair));
    let fitted =
        |(key, value): (&String, &String)| (crate::text::name(key), crate::text::name(value));
    (whole.iter().map(fitted).filter(|(key, _)| !key.is_empty()).collect(), digest(&whole))
}
