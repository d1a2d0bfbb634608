//! The kept panel: each host's judged metrics by block of time, held in memory between questions.
//!
//! It is only a cache. Before each use it asks the store what has been added, and reads that again, so
//! it always equals a rebuild from the stored rows, whichever collector wrote them.

mod blocks;
mod code;

use std::collections::HashMap;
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
/// About this many samples are in memory at once while they are read.
const SAMPLES_A_READ: i64 = 30_000;

#[derive(Default)]
pub(crate) struct KeptPanel(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    all: HashMap<Key, Entry>,
    bytes: usize,
}

/// A host, the width of its blocks and, for a stretch that stays where it is, its end.
type Key = (HostId, i64, Option<i64>);

#[derive(Clone)]
struct Entry {
    blocks: Arc<Blocks>,
    bookmark: Bookmark,
    /// The longest span that was asked of it, which is how much it keeps.
    length: i64,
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
        let mut known = HashMap::new();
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
            let length = known.map_or(0, |one| one.length).max(span.length());
            let held = known.map_or(Span { to: span.from, ..span }, |one| one.blocks.span);
            let to = held.to.max(span.to);
            let from = held.from.max(to - length).min(span.from);
            let unread = Span { from: changed.min(held.to).max(from), to }.widened(width);
            (Span { from, to }, unread, length)
        };
        let mut found = HashMap::new();
        while !changes.is_empty() {
            let (mut some, mut reads, mut samples) = (Vec::new(), Vec::new(), 0);
            while samples < SAMPLES_A_READ
                && let Some((bookmark, changed)) = changes.pop()
            {
                let (kept, unread, length) = plan(known.get(&bookmark.host_id), changed);
                if unread.length() > 0 {
                    reads.push((bookmark.host_id, unread));
                    samples += unread.length() / width;
                }
                some.push((bookmark, kept, unread, length));
            }
            let mut samples = HashMap::<_, Vec<_>>::new();
            store
                .read_samples(&reads, grain, |host, one| samples.entry(host).or_default().push(one))
                .await?;
            for (bookmark, kept, unread, length) in some {
                let host = bookmark.host_id;
                let mut blocks = known.remove(&host).map(|one| one.blocks).unwrap_or_default();
                if unread.length() > 0 {
                    let samples = samples.remove(&host).unwrap_or_default();
                    blocks = Arc::new(blocks.updated((kept, width), unread.from, samples));
                }
                found.insert(host, Arc::clone(&blocks));
                self.keep(
                    stretch.key(host),
                    Entry { blocks, bookmark, length, used: Instant::now() },
                );
            }
        }
        Ok(found)
    }

    pub(crate) fn forget_unused(&self) {
        let mut entries = self.entries();
        entries.all.retain(|_, entry| entry.used.elapsed() < KEPT_UNUSED);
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
