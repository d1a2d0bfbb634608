//! Limits how many distinct streams one host can create, for example by putting a request id in a tag.
//!
//! Once a host is over its allowance, a new stream loses its new tags or name, and is merged with
//! others like it. No timing is lost. Each collector counts separately, and starts again each day.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use patchwatch_proto::{Measurements, Source, Stream, limits};
use patchwatch_summary::{OTHER_STREAMS, Total};

#[derive(Default)]
pub(super) struct KnownStreams {
    hasher: RandomState,
    /// By host, with when the count began.
    hosts: Mutex<(Option<Instant>, HashMap<u64, Known>)>,
}

/// Hashes of what one host has sent.
#[derive(Default)]
struct Known {
    streams: HashSet<u64>,
    /// How many sets of tags each name has had.
    names: HashMap<u64, usize>,
    /// Each (stream name, tag, value) that has appeared in at least two of the host's streams.
    shared_tags: HashSet<u64>,
    tags: HashSet<u64>,
}

/// As many as one report may hold, so that a host whose streams stay the same is never touched.
const NAMES: usize = limits::STREAMS;
const TAG_SETS_PER_NAME: usize = limits::STREAMS;
const TAGGED_STREAMS: usize = 2 * limits::STREAMS;
/// Extra room beyond the limits above, for streams that have lost their new tags and for the agent's own.
const SPARE: usize = 32;
const MOST_HOSTS: usize = 400_000;
const FORGET_AFTER: Duration = Duration::from_secs(86_400);

impl KnownStreams {
    /// Merges the streams that exceed the host's allowance. Returns the name of one changed stream,
    /// and how many changed.
    pub(super) fn fold(&self, host: &str, sums: &mut Measurements) -> Option<(String, u64)> {
        let mut guard = self.hosts.lock().unwrap_or_else(PoisonError::into_inner);
        let (since, hosts) = &mut *guard;
        if since.is_none_or(|since| since.elapsed() > FORGET_AFTER) || hosts.len() > MOST_HOSTS {
            (*since, *hosts) = (Some(Instant::now()), HashMap::new());
        }
        let known = hosts.entry(self.hasher.hash_one(host)).or_default();
        let mut changed =
            sums.streams.iter_mut().filter_map(|stream| known.admit(stream, &self.hasher));
        let (name, count) = (changed.next()?, 1 + changed.count() as u64);
        drop(guard);
        let streams = Measurements {
            millis: sums.millis,
            streams: std::mem::take(&mut sums.streams),
            ..Measurements::default()
        };
        sums.streams = Total::of(&streams).into_measurements().streams;
        // They ran side by side, so their times do not add up.
        sums.streams.iter_mut().for_each(|stream| stream.millis = stream.millis.min(sums.millis));
        Some((name, count))
    }
}

impl Known {
    /// Returns the stream's name if the stream had to be changed. Its `about` host is ignored when
    /// counting streams, since one application may time a whole fleet.
    fn admit(&mut self, stream: &mut Stream, hasher: &RandomState) -> Option<String> {
        let name = hasher.hash_one((&stream.source, &stream.name));
        if self.streams.contains(&hasher.hash_one((name, &stream.tags))) {
            return None;
        }
        // An application's names must not crowd out the agent's own few streams.
        let is_own = matches!(Source::parse(&stream.source), Some(Source::Server | Source::Probe));
        if self.names.len() >= NAMES + if is_own { SPARE } else { 0 }
            && !self.names.contains_key(&name)
        {
            stream.tags.clear();
            return Some(std::mem::replace(&mut stream.name, OTHER_STREAMS.into()));
        }
        if self.add(name, stream, 0, hasher) {
            return None;
        }
        stream
            .tags
            .retain(|tag, value| self.shared_tags.contains(&hasher.hash_one((name, tag, &*value))));
        if !self.add(name, stream, SPARE, hasher) {
            stream.tags.clear();
        }
        Some(stream.name.clone())
    }

    /// False if there is no room for it.
    fn add(&mut self, name: u64, stream: &Stream, spare: usize, hasher: &RandomState) -> bool {
        let (key, is_first) =
            (hasher.hash_one((name, &stream.tags)), !self.names.contains_key(&name));
        let sets = self.names.entry(name).or_default();
        let has_room = is_first
            || stream.tags.is_empty()
            || *sets < TAG_SETS_PER_NAME + spare && self.streams.len() < TAGGED_STREAMS + spare;
        if has_room && self.streams.insert(key) {
            *sets += 1;
            for (tag, value) in &stream.tags {
                let tag = hasher.hash_one((name, tag, value));
                self.shared_tags.extend((!self.tags.insert(tag)).then_some(tag));
            }
        }
        self.streams.contains(&key)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use patchwatch_summary::StreamKey;

    use super::*;

    #[test]
    fn runaway_names_and_tags_are_bounded_and_lose_no_count_and_no_steady_tag() {
        let (known, mut rng, mut keys, mut errors) =
            (KnownStreams::default(), fastrand::Rng::with_seed(3), BTreeSet::new(), 0);
        let stream = |name: &str, tags: &[(&str, &str)]| Stream {
            name: name.into(),
            source: "statsd".into(),
            tags: tags.iter().map(|(tag, value)| ((*tag).into(), (*value).into())).collect(),
            errors: 1,
            ..Stream::default()
        };
        let mut last = Vec::new();
        for _ in 0..3000 {
            let [a, b, c] = [(); 3].map(|()| rng.u64(..).to_string());
            let streams = vec![
                stream("query", &[("op", "read"), ("id", &a)]),
                stream("query", &[("op", "read"), ("id", &b)]),
                stream(&c, &[]),
                stream("steady", &[("db", "x")]),
            ];
            let mut sums = Measurements { millis: 1000, streams, ..Measurements::default() };
            known.fold("db-1", &mut sums);
            errors += sums.streams.iter().map(|stream| stream.errors).sum::<u64>();
            last =
                Vec::from_iter(sums.streams.iter().map(|stream| StreamKey::of(stream).to_string()));
            keys.extend(last.clone());
        }
        assert!(errors == 12_000 && keys.len() < 600, "{errors} {}", keys.len());
        assert_eq!(last, [OTHER_STREAMS, "query{op=read}", "steady{db=x}"]);
        let mut other = Measurements {
            streams: vec![stream("query", &[("id", "1")])],
            ..Measurements::default()
        };
        assert_eq!(known.fold("db-2", &mut other), None);
    }
}
