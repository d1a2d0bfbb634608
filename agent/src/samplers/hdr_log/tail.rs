//! Follows a growing file line by line, through rotation and truncation.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::PathBuf;
use std::time::{Duration, Instant};

/// The longest that it reads in one interval; the rest waits for the next.
const READ_TIME: Duration = Duration::from_millis(250);
/// A longer line is cut, and so counts as malformed.
const LINE_BYTES: u64 = 256 << 10;
/// How many leading bytes are remembered, to notice that the file was truncated and rewritten.
const START_BYTES: u64 = 512;

pub(super) struct Tail {
    pub(super) path: PathBuf,
    file: Option<File>,
    /// Where the first unread line starts.
    offset: u64,
    start: Vec<u8>,
}

impl Tail {
    /// What the file already holds is skipped: it is older than the first interval.
    pub(super) fn new(path: PathBuf) -> Self {
        let mut tail = Self { path, file: None, offset: 0, start: Vec::new() };
        if let Ok(file) = tail.open() {
            tail.offset = file.metadata().map_or(0, |metadata| metadata.len());
            tail.start = start_of(&file);
            tail.file = Some(file);
        }
        tail
    }

    /// Visits the whole lines written since the last call, each with the start of its file.
    pub(super) fn read(&mut self, mut visit: impl FnMut(&str, &str)) -> io::Result<()> {
        let deadline = Instant::now() + READ_TIME;
        // A rotated file is finished before its successor is begun.
        self.read_open_file(&mut visit, deadline)?;
        if Instant::now() > deadline {
            return Ok(());
        }
        let identity = |metadata: std::fs::Metadata| (metadata.dev(), metadata.ino());
        let open = self.file.as_ref().and_then(|file| file.metadata().ok()).map(identity);
        if open != Some(identity(self.path.metadata()?)) {
            (self.file, self.offset) = (Some(self.open()?), 0);
            self.read_open_file(&mut visit, deadline)?;
        }
        Ok(())
    }

    fn open(&self) -> io::Result<File> {
        // Non-blocking, because opening a named pipe with no writer would stall every sampler.
        File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&self.path)
    }

    fn read_open_file(
        &mut self,
        visit: &mut impl FnMut(&str, &str),
        deadline: Instant,
    ) -> io::Result<()> {
        let Some(mut file) = self.file.as_ref() else { return Ok(()) };
        let start = start_of(file);
        if file.metadata()?.len() < self.offset || !start.starts_with(&self.start) {
            self.offset = 0;
        }
        self.start = start;
        file.seek(SeekFrom::Start(self.offset))?;
        let (mut reader, mut line) = (BufReader::new(file), Vec::new());
        let start = String::from_utf8_lossy(&self.start);
        while Instant::now() <= deadline {
            line.clear();
            let length = reader.by_ref().take(LINE_BYTES).read_until(b'\n', &mut line)? as u64;
            if !line.ends_with(b"\n") && length < LINE_BYTES {
                break;
            }
            self.offset += length;
            visit(String::from_utf8_lossy(&line).trim(), &start);
        }
        Ok(())
    }
}

fn start_of(file: &File) -> Vec<u8> {
    let mut start = vec![0; START_BYTES as usize];
    let length = file.read_at(&mut start, 0).unwrap_or(0);
    start.truncate(length);
    start
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn each_new_line_is_read_once_whatever_happens_to_the_file() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("log");
        let append = |text: &str| {
            let mut file = File::options().append(true).create(true).open(&path).unwrap();
            file.write_all(text.as_bytes()).unwrap();
        };
        append("old\n");
        let mut tail = Tail::new(path.clone());
        let mut read = || {
            let mut lines = Vec::new();
            tail.read(|line, _| lines.push(line.to_owned())).unwrap();
            lines
        };
        append("a\nhal");
        assert_eq!(read(), ["a"]);
        append("f\n");
        std::fs::rename(&path, dir.path().join("log.1")).unwrap();
        append("rotated\n");
        assert_eq!(read(), ["half", "rotated"]);
        std::fs::write(&path, "rewritten, and longer\n").unwrap();
        assert_eq!(read(), ["rewritten, and longer"]);
        assert!(read().is_empty());
    }
}
