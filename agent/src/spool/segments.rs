//! The spool's files: numbered segments of records, each deleted once nothing in it waits.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use super::record::{self, SEGMENT_HEADER};

/// A segment is read whole at start-up, and is the unit in which the size cap drops reports.
const SEGMENT_BYTES: u64 = 512 << 10;

/// Where a record is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Position {
    segment: u64,
    offset: u32,
}

pub(super) struct Segments {
    dir: PathBuf,
    cap: u64,
    segments: BTreeMap<u64, Segment>,
    /// The segment being appended to. It is never one from before this start, so nothing is
    /// written behind a torn record.
    active: Option<(u64, File)>,
    next_number: u64,
    pub(super) over_cap: u64,
    pub(super) damaged: u64,
}

struct Segment {
    bytes: u64,
    /// Offsets of the records not yet acknowledged, rising.
    waiting: Vec<u32>,
}

impl Segments {
    pub(super) fn open(dir: &Path, cap: u64) -> io::Result<Self> {
        fs::create_dir_all(dir)?;
        rustix::fs::access(dir, rustix::fs::Access::WRITE_OK)?;
        dir.parent().map(|parent| File::open(parent)?.sync_all()).transpose()?;
        let (dir, segments) = (dir.to_owned(), BTreeMap::new());
        let mut all =
            Self { dir, cap, segments, active: None, next_number: 1, over_cap: 0, damaged: 0 };
        let mut content = Vec::new();
        for entry in fs::read_dir(&all.dir)? {
            let name = entry?.file_name();
            let number = name.to_str().and_then(|name| name.strip_suffix(".seg")?.parse().ok());
            if let Some(number) = number.filter(|&number| all.path(number).ends_with(&name)) {
                all.next_number = all.next_number.max(number.saturating_add(1));
                if let Err(error) = all.load(number, &mut content) {
                    tracing::warn!("leaving {} alone: {error}", all.path(number).display());
                }
            }
        }
        Ok(all)
    }

    fn load(&mut self, number: u64, content: &mut Vec<u8>) -> io::Result<()> {
        content.clear();
        File::open(self.path(number))?.take(8 * SEGMENT_BYTES).read_to_end(content)?;
        if record::is_from_later_version(content) {
            return Err(io::Error::other("a later agent wrote it; upgrade to send its reports"));
        }
        let (waiting, damaged) = record::scan(content);
        self.damaged += damaged;
        self.segments.insert(number, Segment { bytes: content.len() as u64, waiting });
        self.delete_if_spent(number);
        Ok(())
    }

    /// The report is on disk once this returns `Ok`.
    pub(super) fn append(&mut self, report: &[u8]) -> io::Result<()> {
        let record = record::encode(report);
        let length = record.len() as u64;
        let active = self.active.as_ref().and_then(|(number, _)| self.segments.get(number));
        if active.is_some_and(|active| active.bytes + length > SEGMENT_BYTES.min(self.cap / 8)) {
            self.close_active();
        }
        self.make_room(length + SEGMENT_HEADER.len() as u64);
        let (number, file) = match self.active.take() {
            Some(active) => active,
            None => self.create()?,
        };
        let segment = self.segments.entry(number);
        let segment =
            segment.or_insert(Segment { bytes: SEGMENT_HEADER.len() as u64, waiting: vec![] });
        let written = file.write_all_at(&record, segment.bytes).and_then(|()| file.sync_data());
        if written.is_ok() {
            segment.waiting.push(segment.bytes as u32);
            segment.bytes += length;
            self.active = Some((number, file));
        } else {
            // If even this fails, the next start skips the torn record.
            let _ = file.set_len(segment.bytes);
            self.delete_if_spent(number);
        }
        written
    }

    /// `None` if the record has been damaged or deleted, in which case it is given up.
    pub(super) fn read(&mut self, at: Position) -> io::Result<Option<Vec<u8>>> {
        let read = |file: &File| {
            let mut bytes = vec![0; record::HEADER_BYTES];
            file.read_exact_at(&mut bytes, at.offset.into())?;
            bytes.resize(record::HEADER_BYTES + record::report_length(&bytes).unwrap_or(0), 0);
            file.read_exact_at(&mut bytes, at.offset.into())?;
            Ok(record::decode(&bytes).map(<[u8]>::to_vec))
        };
        let gone = |error: &io::Error| {
            matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof)
                || error.raw_os_error() == Some(libc::EIO)
        };
        match self.with_file(at.segment, read) {
            Ok(Some(report)) => return Ok(Some(report)),
            Err(error) if !gone(&error) => return Err(error),
            _ => {}
        }
        self.damaged += 1;
        self.remove(at);
        Ok(None)
    }

    pub(super) fn remove(&mut self, at: Position) {
        let Some(segment) = self.segments.get_mut(&at.segment) else { return };
        let Ok(index) = segment.waiting.binary_search(&at.offset) else { return };
        segment.waiting.remove(index);
        // Losing this mark only means a duplicate after a restart, so it is not synced.
        let state = u64::from(at.offset) + record::STATE_OFFSET;
        let _ =
            self.with_file(at.segment, |file| file.write_all_at(&[record::ACKNOWLEDGED], state));
        self.delete_if_spent(at.segment);
    }

    /// Oldest first.
    pub(super) fn waiting(&self) -> impl DoubleEndedIterator<Item = Position> + '_ {
        self.segments.iter().flat_map(|(&segment, Segment { waiting, .. })| {
            waiting.iter().map(move |&offset| Position { segment, offset })
        })
    }

    pub(super) fn count(&self) -> usize {
        self.segments.values().map(|segment| segment.waiting.len()).sum()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.segments.values().map(|segment| segment.bytes).sum()
    }

    fn create(&mut self) -> io::Result<(u64, File)> {
        let number = self.next_number;
        self.next_number = number.saturating_add(1);
        // Someone may have deleted the folder to free space.
        fs::create_dir_all(&self.dir)?;
        let file = File::create_new(self.path(number))?;
        let header = file.write_all_at(SEGMENT_HEADER, 0);
        if let Err(error) = header.and_then(|()| File::open(&self.dir)?.sync_all()) {
            let _ = fs::remove_file(self.path(number));
            return Err(error);
        }
        Ok((number, file))
    }

    fn make_room(&mut self, needed: u64) {
        while self.bytes() + needed > self.cap
            && let Some((number, oldest)) = self.segments.pop_first()
        {
            self.over_cap += oldest.waiting.len() as u64;
            self.active.take_if(|(active, _)| *active == number);
            let _ = fs::remove_file(self.path(number));
        }
    }

    fn close_active(&mut self) {
        if let Some((number, _)) = self.active.take() {
            self.delete_if_spent(number);
        }
    }

    fn delete_if_spent(&mut self, number: u64) {
        let active = self.active.as_ref().is_some_and(|(active, _)| *active == number);
        if !active && self.segments.get(&number).is_some_and(|segment| segment.waiting.is_empty()) {
            self.segments.remove(&number);
            // A file that stays is found again at the next start.
            let _ = fs::remove_file(self.path(number));
        }
    }

    fn with_file<T>(&self, number: u64, act: impl FnOnce(&File) -> io::Result<T>) -> io::Result<T> {
        match &self.active {
            Some((active, file)) if *active == number => act(file),
            _ => act(&File::options().read(true).write(true).open(self.path(number))?),
        }
    }

    fn path(&self, number: u64) -> PathBuf {
        self.dir.join(format!("{number:016}.seg"))
    }
}
