//! The kept panel: each host's judged metrics by block of time, held in memory between questions.
//!
//! It is only a cache. Before each use it asks the store what has been added, and reads that again, so
//! it always equals a rebuild from the stored rows, whichever collector wrote them.

mod blocks;
mod code;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use patchwatch_store::{Bookmark, Grain, HostId, Span, Store};
use patchwatch_summary::{FIVE_MINUTES, HOUR, MINUTE};

pub(crate) use self::blocks::{Blocks, Column};
use crate::Result;

/// Past this, further hosts are read for each question, and not kept.
const MOST_BYTES: usize = 384 << 20;
/// What no question has used for this long is forgotten.
const KEPT_UNUSED: Duration = Duration::from_secs(20 * 60);
/// The same once it is full. A rollout in progress is judged more often than this.
const KEPT_UNUSED_WHEN_FULL: Duration = Duration::from_secs(5 * 60);
/// About this many samples, of at most this many hosts, are in memory at once while they are read.
const SAMPLES_PER_READ: i64 = 30_000;
const HOSTS_PER_READ: usize = 250;

#[derive(Default)]
pub(crate) struct KeptPanel(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    all: HashMap<Key, Entry>,
    bytes: usize,
    /// When each stretch that reaches the present was last requested, keyed by its block width and its start.
    asked: BTreeMap<(i64, i64), Instant>,
}

/// A host, a block width, and the end of the stretch. The end is `None` if the stretch reaches the present.
type Key = (HostId, i64, Option<i64>);

#[derive(Clone)]
struct Entry {
    blocks: Arc<Blocks>,
    bookmark: Bookmark,
    used: Instant,
}

/// Whole blocks of one width.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Stretch {
    pub(crate) span: Span,
    pub(crate) width: i64,
    /// It reaches the present, and so moves on with time.
    pub(crate) is_latest: bool,
}

impl KeptPanel {
    /// The blocks of each of the hosts that exists. They cover the stretch, and may cover more.
    pub(crate) async fn read(
        &self,
        store: &Store,
        hosts: &[HostId],
        stretch: Stretch,
    ) -> Result<HashMap<HostId, Arc<Blocks>>> {
        let (Stretch { span, width, .. }, grain) = (stretch, stretch.grain());
        let (wanted_from, mut known) = (self.entries().wanted_from(stretch), HashMap::new());
        for &host in hosts {
            let entry = self.entries().all.get(&stretch.key(host)).cloned();
            known.extend(
                entry.filter(|one| one.blocks.span.from <= span.from).map(|one| (host, one)),
            );
        }
        let marks = hosts.iter().map(|host| (*host, known.get(host).map(|one| one.bookmark)));
        let mut changes = store.changes_since(&marks.collect(), grain.tier()).await?;

        // What each host will keep, and what must be read for it.
        let plan = |known: Option<&Entry>, changed: i64| {
            let held = known.map_or(Span { to: span.from, ..span }, |one| one.blocks.span);
            let to = held.to.max(span.to);
            let from = held.from.max(wanted_from);
            let unread = Span { from: changed.min(held.to).max(from), to }.widened(width);
            (Span { from, to }, unread)
        };
        let mut found = HashMap::new();
        while !changes.is_empty() {
            let (mut some, mut reads, mut samples) = (Vec::new(), Vec::new(), 0);
            while samples < SAMPLES_PER_READ
                && reads.len() < HOSTS_PER_READ
                && let Some((bookmark, changed)) = changes.pop()
            {
                let (kept, unread) = plan(known.get(&bookmark.host_id), changed);
                if unread.length() > 0 {
                    reads.push((bookmark.host_id, unread));
                    samples += unread.length() / width;
                }
                some.push((bookmark, kept, unread));
            }
            let mut samples = HashMap::<_, Vec<_>>::new();
            store
                .read_samples(&reads, grain, |host, one| samples.entry(host).or_default().push(one))
                .await?;
            for (bookmark, kept, unread) in some {
                let host = bookmark.host_id;
                let mut blocks = known.remove(&host).map(|one| one.blocks).unwrap_or_default();
                if unread.length() > 0 {
                    let samples = samples.remove(&host).unwrap_or_default();
                    blocks = Arc::new(blocks.updated((kept, width), unread.from, samples));
                }
                found.insert(host, Arc::clone(&blocks));
                self.keep(stretch.key(host), Entry { blocks, bookmark, used: Instant::now() });
            }
        }
        Ok(found)
    }

    pub(crate) fn forget_unused(&self) {
        let mut entries = self.entries();
        let kept = if entries.bytes < MOST_BYTES { KEPT_UNUSED } else { KEPT_UNUSED_WHEN_FULL };
        entries.asked.retain(|_, asked| asked.elapsed() < kept);
        entries.all.retain(|_, entry| entry.used.elapsed() < kept);
        entries.bytes = entries.all.values().map(|entry| entry.blocks.bytes()).sum();
    }

    fn keep(&self, key: Key, entry: Entry) {
        let mut entries = self.entries();
        entries.bytes -= entries.all.remove(&key).map_or(0, |old| old.blocks.bytes());
        if entries.bytes < MOST_BYTES {
            entries.bytes += entry.blocks.bytes();
            entries.all.insert(key, entry);
        }
    }

    fn entries(&self) -> MutexGuard<'_, Entries> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Entries {
    /// The earliest time that is worth keeping, since this question or a recent one asked for it.
    fn wanted_from(&mut self, Stretch { span, width, is_latest }: Stretch) -> i64 {
        if !is_latest {
            return i64::MIN;
        }
        self.asked.insert((width, span.from), Instant::now());
        self.asked.range((width, i64::MIN)..).next().map_or(span.from, |((_, from), _)| *from)
    }
}

impl Stretch {
    fn key(self, host: HostId) -> Key {
        (host, self.width, Some(self.span.to).filter(|_| !self.is_latest))
    }

    fn grain(self) -> Grain {
        match self.width {
            HOUR => Grain::Hour,
            FIVE_MINUTES => Grain::FiveMinutes,
            MINUTE => Grain::Minute,
            _ => Grain::Report,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_question_does_not_cut_off_what_a_long_one_needs() {
        let mut entries = Entries::default();
        let mut ask = |from: i64, width| {
            let span = Span { from: from * HOUR, to: 100 * HOUR };
            entries.wanted_from(Stretch { span, width, is_latest: true }) / HOUR
        };
        assert_eq!([ask(10, HOUR), ask(90, HOUR), ask(95, MINUTE), ask(5, HOUR)], [10, 10, 95, 5]);
    }
}
