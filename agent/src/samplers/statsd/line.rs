//! Parses one StatsD line: `name[,tag=value...]:value[:value...]|type[|@rate][|#tag:value,...]`.
//!
//! Etsy's StatsD also lets one line hold several readings: `name:4|ms:6|ms`.

use std::collections::BTreeMap;

use patchwatch_proto::{microseconds_by_name, words_in};

use crate::samplers::timings::StreamId;
use crate::text;

/// Each reading of a line repeats its name and tags, so these bound the work that a datagram makes.
const MOST_NAME_BYTES: usize = 2048;
const MOST_TAGS: usize = 64;
const LONGEST_NS: f64 = 86_400e9;

/// A histogram or a distribution is a timing only if its name has one of these words, or ends in a unit.
const TIME_WORDS: [&str; 7] =
    ["latency", "latencies", "duration", "time", "timing", "elapsed", "rtt"];
const SIZE_WORDS: [&str; 5] = ["bytes", "size", "count", "rows", "length"];

#[derive(Debug, PartialEq)]
pub(super) enum StatsdLine {
    Timer {
        id: StreamId,
        nanos: Vec<u64>,
        weight: f64,
    },
    /// A histogram or a distribution that may be of sizes.
    NotLatency,
    TooManyTags,
    /// A counter, gauge, set, event or service check.
    Other,
    Malformed,
}

/// The line's readings. `is_timing` says whether the user vouches for a name.
pub(super) fn parse(
    line: &str,
    is_timing: impl Fn(&str) -> bool,
) -> impl Iterator<Item = StatsdLine> {
    let is_event = line.starts_with("_e{") || line.starts_with("_sc|");
    let (name, rest) = line.split_once(':').unwrap_or((line, ""));
    // A colon straight after the type, or after the rate, starts another reading.
    let mut fields = rest.split('|').skip(1);
    let has_colon = |field: &str| field.contains(':');
    let has_several = fields.next().is_some_and(has_colon)
        || fields.next().is_some_and(|field| field.starts_with('@') && has_colon(field));
    rest.split(move |letter| has_several && letter == ':').map(move |reading| match is_event {
        true => StatsdLine::Other,
        false => timer(name, reading, &is_timing).unwrap_or(StatsdLine::Malformed),
    })
}

fn timer(name: &str, reading: &str, is_timing: impl Fn(&str) -> bool) -> Option<StatsdLine> {
    let mut fields = reading.split('|');
    let (values, kind) = (fields.next()?, fields.next()?);
    if ["c", "g", "s", "m"].contains(&kind) {
        return Some(StatsdLine::Other);
    } else if name.len() > MOST_NAME_BYTES {
        return Some(StatsdLine::TooManyTags);
    }
    // Telegraf puts tags after commas in the name, and Graphite after semicolons.
    let (name, list) =
        name.split_once([',', ';']).filter(|_| name.contains('=')).unwrap_or((name, ""));
    let name = Some(text::name(name)).filter(|name| !name.is_empty())?;
    let unit_us = match (kind, microseconds_by_name(&name)) {
        ("ms", _) => 1e3,
        ("h" | "d", Some(unit_us)) => unit_us,
        ("h" | "d", None) if sounds_like_time(&name) || is_timing(&name) => 1e3,
        ("h" | "d", None) => return Some(StatsdLine::NotLatency),
        _ => return None,
    };
    let nanos = |value: &str| {
        let nanos = value.parse::<f64>().ok()? * unit_us * 1e3;
        (0.0..=LONGEST_NS).contains(&nanos).then(|| nanos.round() as u64)
    };
    let nanos = values.split(':').map(nanos).collect::<Option<_>>()?;
    let (mut weight, mut tags) =
        (1.0, Vec::from_iter(pairs(list, &[',', ';'], '=').take(MOST_TAGS + 1)));
    for field in fields {
        if let Some(rate) = field.strip_prefix('@') {
            weight = 1.0 / rate.parse::<f64>().ok().filter(|rate| (1e-6..=1.0).contains(rate))?;
        } else if let Some(list) = field.strip_prefix('#') {
            tags.extend(pairs(list, &[','], ':').take(MOST_TAGS + 1 - tags.len()));
        }
    }
    if tags.len() > MOST_TAGS {
        return Some(StatsdLine::TooManyTags);
    }
    let mut tags = BTreeMap::from_iter(tags);
    tags.remove("");
    let about = tags.remove("about");
    Some(StatsdLine::Timer { id: StreamId { name, tags, about }, nanos, weight })
}

fn sounds_like_time(name: &str) -> bool {
    let has = |known: &[&str]| words_in(name).any(|word| known.contains(&&*word.to_lowercase()));
    has(&TIME_WORDS) && !has(&SIZE_WORDS)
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

    fn parse(line: &str) -> Vec<StatsdLine> {
        super::parse(line, |name| name == "db.get").collect()
    }

    #[test]
    fn a_histogram_is_a_timing_only_if_its_name_or_the_user_says_so() {
        let nanos = |line| match parse(line).remove(0) {
            StatsdLine::Timer { nanos, .. } => Some(nanos[0]),
            _ => None,
        };
        let lines =
            ["reply:2|h", "time.bytes:2|d", "get.duration:2|d", "get_seconds:2|h", "db.get:2|h"];
        assert_eq!(
            lines.map(nanos),
            [None, None, Some(2_000_000), Some(2_000_000_000), Some(2_000_000)]
        );
    }

    #[test]
    fn hundreds_of_tags_are_refused_at_once() {
        let tags = String::from_iter((0..800).map(|n| format!(",t{n}=v")));
        let all = parse(&format!("a{tags}{}", ":1|ms".repeat(900)));
        assert!(all.len() == 900 && all.iter().all(|one| *one == StatsdLine::TooManyTags));
        assert_eq!(parse(&format!("a:1|ms|#{tags}|#{tags}")), [StatsdLine::TooManyTags]);
    }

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
        for line in [
            "a",
            ":1|ms",
            "a:|ms",
            "a:-1|ms",
            "a:NaN|ms",
            "a:1e300|ms",
            "a:1|ms|@0",
            "a:1|ms|@2",
            "a:1|x",
        ] {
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
