//! JSON spellings of the wire fields that are binary in protobuf.

pub(crate) mod time {
    use chrono::{DateTime, SecondsFormat};
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    pub(crate) fn serialize<S: Serializer>(millis: &i64, to: S) -> Result<S::Ok, S::Error> {
        let time = DateTime::from_timestamp_millis(*millis);
        let time = time.ok_or_else(|| ser::Error::custom("the time is out of range"))?;
        to.serialize_str(&time.to_rfc3339_opts(SecondsFormat::Millis, true))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<i64, D::Error> {
        let text = String::deserialize(from)?;
        DateTime::parse_from_rfc3339(&text).map(|time| time.timestamp_millis()).map_err(|_| {
            de::Error::custom(format!("{text:?} is not a time like 2018-01-03T10:00:00Z"))
        })
    }
}

pub(crate) mod histogram {
    use serde::{Deserialize, Deserializer, Serializer, de, ser};

    use crate::Histogram;

    pub(crate) fn serialize<S: Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(Histogram::decode(bytes).map_err(ser::Error::custom)?.buckets())
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        let mut histogram = Histogram::default();
        for (micros, count) in Vec::<(f64, u64)>::deserialize(from)? {
            if micros < 0.0 {
                return Err(de::Error::custom(format!("the timing {micros} is negative")));
            }
            histogram.record((micros * 1000.0).round() as u64, count);
        }
        Ok(histogram.encode())
    }
}
