//! Parses one StatsD line: `name[,tag=value...]:value[:value...]|type[|@rate][|#tag:value,...]`.
//!
//! Etsy's StatsD also lets one line hold several readings: `name:4|ms:6|ms`.

use std::collections::BTreeMap;

use crate::samplers::timings::StreamId;
use crate::text;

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
}

pub(super) fn parse(line: &str) -> Vec<StatsdLine> {
    if line.starts_with("_e{") || line.starts_with("_sc|") {
        return vec![StatsdLine::Other];
    }
    let Some((name, rest)) = line.split_once(':') else { return vec![StatsdLine::Malformed] };
    let read = |reading| timer(name, reading).unwrap_or(StatsdLine::Malformed);
    // A colon straight after the type, or after the rate, starts another reading.
    let mut fields = rest.split('|').skip(1);
    let has_colon = |field: &str| field.contains(':');
    if fields.next().is_some_and(has_colon)
        || fields.next().is_some_and(|field| field.starts_with('@') && has_colon(field))
    {
        rest.split(':').map(read).collect()
    } else {
        vec![read(rest)]
    }
}

fn timer(name: &str, reading: &str) -> Option<StatsdLine> {
    let mut fields = reading.split('|');
    let values = fields.next()?;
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
    // Telegraf puts tags after commas in the name, and Graphite after semicolons.
    let (name, list) =
        name.split_once([',', ';']).filter(|_| name.contains('=')).unwrap_or((name, ""));
    let (mut weight, mut tags) = (1.0, BTreeMap::from_iter(pairs(list, &[',', ';'], '=')));
    for field in fields {
        if let Some(rate) = field.strip_prefix('@') {
            weight = 1.0 / rate.parse::<f64>().ok().filter(|rate| (1e-6..=1.0).contains(rate))?;
        } else if let Some(list) = field.strip_prefix('#') {
            tags.extend(pairs(list, &[','], ':'));
        }
    }
    tags.remove("");
    let about = tags.remove("about").filter(|host| !host.is_empty());
    let name = Some(text::name(name)).filter(|name| !name.is_empty())?;
    Some(StatsdLine::Timer { id: StreamId { name, tags, about }, nanos, weight })
}

fn pairs(list: &str, between: &[char], within: char) -> impl Iterator<Item = (String, String)> {
    let pairs = list.split(between).map(move |tag| tag.split_once(within).unwrap_or((tag, "")));
    pairs.map(|(key, value)| (text::name(key), text::name(value)))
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
            [StatsdLine::Timer { id, nanos: vec![250_000, 3_000_000], weight: 2.0 }]
        );
    }

    #[test]
    fn other_types_are_no_fault_and_bad_timers_are() {
        for line in ["hits:1|c", "load:-3|g", "_e{1,1}:a|b", "_sc|db|0"] {
            assert_eq!(parse(line), [StatsdLine::Other], "{line}");
        }
        for line in
            ["a", ":1|ms", "a:|ms", "a:-1|ms", "a:NaN|ms", "a:1|ms|@0", "a:1|ms|@2", "a:1|x"]
        {
            assert_eq!(parse(line), [StatsdLine::Malformed], "{line}");
        }
    }

    #[test]
    fn etsys_and_telegrafs_dialects_read_as_the_plain_one() {
        let plain = |lines: &[&str]| Vec::from_iter(lines.iter().flat_map(|line| parse(line)));
        assert_eq!(parse("a:4|ms:6|ms|@0.5:1|c"), plain(&["a:4|ms", "a:6|ms|@0.5", "a:1|c"]));
        assert_eq!(parse("a:4|ms|@0.5:6|ms"), plain(&["a:4|ms|@0.5", "a:6|ms"]));
        for line in ["a,shard=3,about=db-7:4|ms", "a;about=db-7;shard=3:4|ms"] {
            assert_eq!(parse(line), parse("a:4|ms|#shard:3,about:db-7"));
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::text::seeded())]

        #[test]
        fn every_accepted_timer_makes_a_valid_report(
            line in "[a\\x00-\\x08é ]{0,200}:[0-9e.]{1,4}\\|ms(\\|[@#][0-9.a:,\\x01é]{0,100}){0,2}",
        ) {
            if let StatsdLine::Timer { id, nanos, weight } = parse(&line).remove(0) {
                let mut timings = Timings::default();
                timings.record(nanos[0], weight);
                let streams = Vec::from_iter(timings.take(&id, Source::Statsd));
                let measurements = Measurements { millis: 1, streams, ..Measurements::default() };
                proptest::prop_assert_eq!(measurements.validate(), Ok(()));
            }
        }
    }
}
