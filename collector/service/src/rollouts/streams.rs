//! Which of a host's streams are judged, and which of them are one stream under changing names.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use patchwatch_summary::StreamKey;

use crate::measurements::Lifetime;

/// Tags such as a process id, whose values are all replaced at a restart or a deploy. They would
/// leave each stream with a past or a present, but never both.
#[derive(Default)]
pub(super) struct ChangingTags(BTreeSet<(StreamKey, String)>);

impl ChangingTags {
    /// Learns from one host's streams.
    pub(super) fn learn(&mut self, streams: &BTreeMap<&StreamKey, Lifetime>) {
        let mut tags = BTreeMap::<_, BTreeMap<_, (i64, i64)>>::new();
        for (key, life) in streams {
            for (tag, value) in key.tags() {
                let span = tags
                    .entry((family(key), tag))
                    .or_default()
                    .entry(value)
                    .or_insert((life.first, life.last));
                *span = (span.0.min(life.first), span.1.max(life.last));
            }
        }
        for (tag, values) in tags {
            let mut spans: Vec<_> = values.into_values().collect();
            spans.sort_unstable();
            let mut latest = i64::MIN;
            let is_replaced = spans.windows(2).any(|pair| {
                latest = latest.max(pair[0].1);
                pair[1].0 >= latest && pair[1].0 > spans[0].0
            });
            self.0.extend(is_replaced.then_some(tag));
        }
    }

    /// Each stream without such tags, with those that make it up. The ones that can tell the most
    /// come first: those that ran for longest, and then the busiest.
    pub(super) fn rank<'k>(
        &self,
        streams: &BTreeMap<&'k StreamKey, Lifetime>,
    ) -> Vec<(StreamKey, Vec<&'k StreamKey>)> {
        let mut merged = BTreeMap::<_, (Vec<_>, usize, f64)>::new();
        let longest = streams.values().map(|life| life.samples).max().unwrap_or(0);
        for (&key, life) in streams {
            let lasting = key.without_tags(|tag| self.0.contains(&(family(key), tag.to_owned())));
            let (keys, samples, requests) = merged.entry(lasting).or_default();
            keys.push(key);
            (*samples, *requests) = (*samples + life.samples, *requests + life.requests);
        }
        let mut merged: Vec<_> = merged.into_iter().collect();
        // Lifetimes within a factor of two count as equal.
        merged.sort_by_key(|(_, (_, samples, requests))| {
            ((longest / samples).max(1).ilog2(), Reverse(*requests as u64))
        });
        merged.into_iter().map(|(key, (keys, ..))| (key, keys)).collect()
    }
}

fn family(key: &StreamKey) -> StreamKey {
    StreamKey::of(&patchwatch_proto::Stream {
        source: key.source().into(),
        name: key.name().into(),
        ..Default::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replaced_tag_is_dropped_and_a_burst_comes_last() {
        let streams = [
            ("get|op|a|pid|1", 0, 49, 10.0),
            ("get|op|b|pid|1", 0, 49, 5.0),
            ("get|op|a|pid|2", 50, 99, 10.0),
            ("get|op|b|pid|2", 50, 99, 5.0),
            ("batch|job|x", 7, 8, 1e6),
        ];
        let keys = streams.map(|(text, ..)| {
            StreamKey::from_stored(
                format!("statsd|{}", text.replacen('|', "||", 1)).replace('|', "\x1f"),
            )
        });
        let lives = streams.map(|(_, first, last, requests)| Lifetime {
            first,
            last,
            samples: (last - first + 1) as usize,
            requests,
        });
        let (streams, mut tags) = (keys.iter().zip(lives).collect(), ChangingTags::default());
        tags.learn(&streams);
        let ranked: Vec<_> = tags
            .rank(&streams)
            .iter()
            .map(|(key, parts)| format!("{key} {}", parts.len()))
            .collect();
        assert_eq!(ranked, ["get{op=a} 2", "get{op=b} 2", "batch{job=x} 1"]);
    }
}
