//! Unix milliseconds: their units, and how they are written.

use chrono::{DateTime, SecondsFormat, Utc};
use serde::{Deserialize, Deserializer, Serializer};

pub(crate) fn serialize<S: Serializer>(time: &i64, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_str(&utc(*time).to_rfc3339_opts(SecondsFormat::AutoSi, true))
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<i64, D::Error> {
    DateTime::<Utc>::deserialize(input).map(|time| time.timestamp_millis())
}

fn utc(time: i64) -> DateTime<Utc> {
    DateTime::from_timestamp_millis(time).unwrap_or_default()
}
