//! Parses one StatsD line: `name:value[:value...]|type[|@rate][|#tag:value,...]`.

use std::collections::BTreeMap;

use crate::samplers::timings::StreamId;
use crate::text;

/// With these, a hundred streams still fit a report and the memory budget.
const TAGS: usize = 16;
const TAG_BYTES: usize = 1024;

#[derive(Debug, PartialEq)]
pub(super) enum StatsdLine {
    Timer {
        id: StreamId,
        nanos: Vec<u64>,
        weight: f64,
    },
    /// A counter, gauge, set, event or service check.
    Other,
    Malformed,
    TooManyTags,
}

pub(super) fn parse(line: &str) -> StatsdLine {
    if line.starts_with("_e{") || line.starts_with("_sc|") {
        return StatsdLine::Other;
    }
    timer(line).unwrap_or(StatsdLine::Malformed)
}

fn timer(line: &str) -> Option<StatsdLine> {
    let mut fields = line.split('|');
    let (name, values) = fields.next()?.split_once(':')?;
    match fields.next()? {
        "ms" | "h" | "d" => {}
        "c" | "g" | "s" | "m" => return Some(StatsdLine::Other),
        _ => return None,
    }
    let nanos = |millis: &str| {
        let millis = millis.parse::<f64>().ok().filter(|ms| ms.is_finite() && *ms >= 0.0)?;
        Some((millis * 1e6).round() as u64)
    };
    let nanos = values.split(':').map(nanos).collect::<Option<_>>()?;
    let (mut weight, mut tags) = (1.0, BTreeMap::new());
    for field in fields {
        if let Some(rate) = field.strip_prefix('@') {
            weight = 1.0 / rate.parse::<f64>().ok().filter(|rate| (1e-6..=1.0).contains(rate))?;
        } else if let Some(list) = field.strip_prefix('#') {
            let pairs = list.split(',').map(|tag| tag.split_once(':').unwrap_or((tag, "")));
            tags.extend(pairs.map(|(key, value)| (text::name(key), text::name(value))));
        }
    }
    tags.remove("");
    let about = tags.remove("about").filter(|host| !host.is_empty());
    let bytes: usize = tags.iter().map(|(key, value)| key.len() + value.len()).sum();
    if tags.len() > TAGS || bytes > TAG_BYTES {
        return Some(StatsdLine::TooManyTags);
    }
    let name = Some(text::name(name)).filter(|name| !name.is_empty())?;
    Some(StatsdLine::Timer { id: StreamId { name, tags, about }, nanos, weight })
}

#[cfg(test)]
mod tests {
    use patchwatch_proto::{Measurements, Source};

    use super::*;
    use crate::samplers::timings::Timings;

    #[test]
    fn a_dogstatsd_line_gives_values_rate_tags_and_host() {
        let tags = [("canary", ""), ("url", "a:b")].map(|(k, v)| (k.into(), v.into())).into();
        let id = StreamId { name: "db.get".into(), tags, about: Some("db-1".into()) };
        assert_eq!(
            parse("db.get:0.25:3|d|@0.5|#url:a:b,canary,about:db-1|c:83c0a9|T1656581400"),
            StatsdLine::Timer { id, nanos: vec![250_000, 3_000_000], weight: 2.0 }
        );
    }

    #[test]
    fn other_types_are_no_fault_and_bad_timers_are() {
        for line in ["hits:1|c", "load:-3|g", "_e{1,1}:a|b", "_sc|db|0"] {
            assert_eq!(parse(line), StatsdLine::Other, "{line}");
        }
        for line in
            ["a", ":1|ms", "a:|ms", "a:-1|ms", "a:NaN|ms", "a:1|ms|@0", "a:1|ms|@2", "a:1|x"]
        {
            assert_eq!(parse(line), StatsdLine::Malformed, "{line}");
        }
        let tags: String = (0..17).map(|n| format!("t{n}:1,")).collect();
        assert_eq!(parse(&format!("a:1|ms|#{tags}")), StatsdLine::TooManyTags);
    }

    proptest::proptest! {
        #![proptest_config(crate::text::seeded())]

        #[test]
        fn every_accepted_timer_makes_a_valid_report(
            line in "[a\\x00-\\x08é ]{0,200}:[0-9e.]{1,4}\\|ms(\\|[@#][0-9.a:,\\x01é]{0,200}){0,2}",
        ) {
            if let StatsdLine::Timer { id, nanos, weight } = parse(&line) {
                let mut timings = Timings::default();
                timings.record(nanos[0], weight);
                let streams = Vec::from_iter(timings.take(&id, Source::Statsd));
                let measurements = Measurements { millis: 1, streams, ..Measurements::default() };
                proptest::prop_assert_eq!(measurements.validate(), Ok(()));
            }
        }
    }
}
