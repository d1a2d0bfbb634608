//! Unix milliseconds: their units, and how they are written.

use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Deserializer, Serializer};

pub(crate) const SECOND: i64 = 1000;
pub(crate) const MINUTE: i64 = 60 * SECOND;
pub(crate) const HOUR: i64 = 60 * MINUTE;
pub(crate) const DAY: i64 = 24 * HOUR;

/// A length of time, rounded to a unit that suits it: "40 seconds", "9 hours", "3 days".
pub fn span_in_words(millis: i64) -> String {
    let units = [(DAY, "day"), (HOUR, "hour"), (MINUTE, "minute")];
    let fits = |(size, _): &(i64, &str)| millis >= 2 * size || millis == *size;
    let (size, name) = units.into_iter().find(fits).unwrap_or((SECOND, "second"));
    let count = (millis.saturating_add(size / 2) / size).max(1);
    format!("{count} {name}{}", if count == 1 { "" } else { "s" })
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
