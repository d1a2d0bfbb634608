//! Unix milliseconds: their units, and how they are written.

use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Deserializer, Serializer};

pub(crate) const SECOND: i64 = 1000;
pub(crate) const MINUTE: i64 = 60 * SECOND;
pub(crate) const HOUR: i64 = 60 * MINUTE;
pub(crate) const DAY: i64 = 24 * HOUR;
pub(crate) const WEEK: i64 = 7 * DAY;

/// 8,000 years. Sums and differences of times this near to 1970 cannot overflow.
const FURTHEST: i64 = 2_922_000 * DAY;

/// Up to this many of the longest gaps, and at most a third of all, are taken for outages.
const MOST_OUTAGES: usize = 4;

/// A length of time, rounded to a unit that suits it: "40 seconds", "9 hours", "3 days".
pub fn span_in_words(millis: i64) -> String {
    let units = [(DAY, "day"), (HOUR, "hour"), (MINUTE, "minute")];
    let fits = |(size, _): &(i64, &str)| millis >= 2 * size || millis == *size;
    let (size, name) = units.into_iter().find(fits).unwrap_or((SECOND, "second"));
    let count = (millis.saturating_add(size / 2) / size).max(1);
    format!("{count} {name}{}", if count == 1 { "" } else { "s" })
}

/// Whether a time lies within 8,000 years of 1970.
pub(crate) fn is_sane(time: i64) -> bool {
    (-FURTHEST..FURTHEST).contains(&time)
}

/// A time as it stands in a sentence.
pub(crate) fn in_words(time: i64) -> String {
    utc(time).to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// The usual gap between sorted times. Gaps count by their length, so that five runs in a row each
/// night are nightly data; the longest few are taken for outages.
pub(crate) fn spacing(times: impl Iterator<Item = i64> + Clone) -> Option<i64> {
    let gaps = times.clone().zip(times.skip(1)).map(|(earlier, later)| later - earlier);
    let mut gaps: Vec<_> = gaps.filter(|gap| *gap > 0).collect();
    gaps.sort_unstable();
    gaps.truncate(gaps.len() - (gaps.len() / 3).min(MOST_OUTAGES));
    let mut left = gaps.iter().sum::<i64>() / 2;
    gaps.into_iter().find(|gap| {
        left -= gap;
        left <= 0
    })
}

pub(crate) fn serialize<S: Serializer>(time: &i64, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&utc(*time).to_rfc3339_opts(SecondsFormat::AutoSi, true))
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<i64, D::Error> {
    DateTime::<Utc>::deserialize(input).map(|time| time.timestamp_millis())
}

fn utc(time: i64) -> DateTime<Utc> {
    DateTime::from_timestamp_millis(time).unwrap_or_default()
}

/// The median gap between times that are in order.
pub fn median_gap(times: impl Iterator<Item = i64> + Clone) -> Option<i64> {
    let gaps =
        times.clone().zip(times.skip(1)).map(|(earlier, later)| later.saturating_sub(earlier));
    let mut gaps: Vec<_> = gaps.filter(|gap| *gap > 0).collect();
    gaps.sort_unstable();
    gaps.get(gaps.len() / 2).copied()
}
