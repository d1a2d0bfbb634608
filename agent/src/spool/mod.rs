//! Keeps reports until the collector has acknowledged them.
//!
//! A report survives a kill or a power cut once [`Spool::append`] has returned, so delivery is at
//! least once. While the disk refuses writes, reports wait in memory, from where they are sent as
//! usual or written later. Every dropped report is counted.

mod record;
mod segments;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Context;
use segments::{Position, Segments};

use crate::throttled_log::ThrottledLog;

/// Bytes of memory for reports that cannot be written to disk.
const MEMORY_BYTES: usize = 1 << 20;
/// Reports that can be set aside at once.
const SET_ASIDE: usize = 4096;

pub(crate) struct Spool {
    dir: PathBuf,
    disk: Segments,
    /// Always newer than all that is on disk.
    memory: BTreeMap<u64, Vec<u8>>,
    appended: u64,
    unwritable: u64,
    set_aside: BTreeSet<ReportKey>,
    write_log: ThrottledLog,
}

/// Identifies a report in the spool. Keys sort from oldest to newest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ReportKey {
    Disk(Position),
    Memory(u64),
}

impl Spool {
    /// Opens the spool in `dir`, which will hold at most `cap` bytes, or one report if larger.
    pub(crate) fn open(dir: &Path, cap: u64) -> anyhow::Result<Self> {
        let disk = Segments::open(dir, cap).with_context(|| {
            let remedy = "fix its owner, or choose another --state-dir";
            format!("cannot use the spool in {}; {remedy}", dir.display())
        })?;
        Ok(Self {
            dir: dir.into(),
            disk,
            memory: BTreeMap::new(),
            appended: 0,
            unwritable: 0,
            set_aside: BTreeSet::new(),
            write_log: ThrottledLog::default(),
        })
    }

    pub(crate) fn append(&mut self, report: Vec<u8>) {
        self.appended += 1;
        self.memory.insert(self.appended, report);
        let dir = self.dir.display();
        while let Some(oldest) = self.memory.first_entry() {
            if let Err(error) = self.disk.append(oldest.get()) {
                let remedy = "reports wait in memory until you free space there";
                self.write_log
                    .warn(format!("cannot write to the spool in {dir}: {error}; {remedy}"));
                break;
            }
            oldest.remove();
        }
        if self.memory.is_empty() {
            self.write_log.recovered(format_args!("the spool in {dir} can be written again"));
        }
        while self.memory.values().map(Vec::len).sum::<usize>() > MEMORY_BYTES {
            self.memory.pop_first();
            self.unwritable += 1;
        }
    }

    /// The reports that can be sent, oldest first.
    pub(crate) fn keys(&self) -> impl DoubleEndedIterator<Item = ReportKey> + '_ {
        let memory = self.memory.keys().copied().map(ReportKey::Memory);
        let all = self.disk.waiting().map(ReportKey::Disk).chain(memory);
        all.filter(|key| !self.set_aside.contains(key))
    }

    /// `None` if the report no longer exists.
    pub(crate) fn read(&mut self, key: ReportKey) -> io::Result<Option<Vec<u8>>> {
        match key {
            ReportKey::Disk(position) => self.disk.read(position),
            ReportKey::Memory(number) => Ok(self.memory.get(&number).cloned()),
        }
    }

    pub(crate) fn acknowledge(&mut self, key: ReportKey) {
        match key {
            ReportKey::Disk(position) => self.disk.remove(position),
            ReportKey::Memory(number) => drop(self.memory.remove(&number)),
        }
    }

    /// Keeps a report but skips it when sending, until [`Self::bring_back`] or a restart.
    pub(crate) fn set_aside(&mut self, key: ReportKey) {
        if self.set_aside.len() == SET_ASIDE {
            self.set_aside.pop_first();
        }
        self.set_aside.insert(key);
    }

    pub(crate) fn bring_back(&mut self) {
        self.set_aside.clear();
    }

    pub(crate) fn waiting(&self) -> usize {
        self.disk.count() + self.memory.len()
    }

    pub(crate) fn only_in_memory(&self) -> usize {
        self.memory.len()
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.disk.bytes()
    }

    /// The reports given up since the last call, by reason.
    pub(crate) fn take_dropped(&mut self) -> BTreeMap<String, u64> {
        let counters = [
            ("spool_full", &mut self.disk.over_cap),
            ("spool_damaged", &mut self.disk.damaged),
            ("spool_unwritable", &mut self.unwritable),
        ];
        let counted = counters.into_iter().filter(|(_, count)| **count > 0);
        counted.map(|(reason, count)| (reason.into(), std::mem::take(count))).collect()
    }
}
