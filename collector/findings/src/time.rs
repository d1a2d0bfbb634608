//! How times, which are Unix milliseconds, are written in sentences and in JSON.

use chrono::{DateTime, SecondsFormat, Utc};
use patchwatch_summary::{DAY, HOUR, MINUTE, SECOND};
use serde::{Deserialize, Deserializer, Serializer};

/// A length of time, rounded to a unit that suits it: "40 seconds", "9 hours", "3 days".
pub fn span_in_words(millis: i64) -> String {
    let units = [(DAY, "day"), (HOUR, "hour"), (MINUTE, "minute")];
    let fits = |(size, _): &(i64, &str)| millis >= 2 * size || millis == *size;
    let (size, name) = units.into_iter().find(fits).unwrap_or((SECOND, "second"));
    let count = (millis.saturating_add(size / 2) / size).max(1);
    format!("{count} {name}{}", if count == 1 { "" } else { "s" })
}

/// A time for use in a sentence, as RFC 3339 to the second.
pub fn in_words(time: i64) -> String {
    utc(time).to_rfc3339_opts(SecondsFormat::Secs, true)
}

/// A time to the minute, for a person: "2018-01-03 14:00 UTC".
pub fn clock_time(time: i64) -> String {
    let exact = in_words(time);
    format!("{} UTC", exact[..exact.len() - ":00Z".len()].replace('T', " "))
}

/// As RFC 3339. For `#[serde(with)]`, together with `deserialize`.
pub fn serialize<S: Serializer>(time: &i64, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&utc(*time).to_rfc3339_opts(SecondsFormat::AutoSi, true))
}

pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<i64, D::Error> {
    DateTime::<Utc>::deserialize(input).map(|time| time.timestamp_millis())
}

fn utc(time: i64) -> DateTime<Utc> {
    DateTime::from_timestamp_millis(time).unwrap_or_default()
}
