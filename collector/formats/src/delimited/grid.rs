//! Splits text into a header and rows of cells, finding the separator and skipping title lines.

use csv::{ReaderBuilder, StringRecord};

use super::names;
use crate::error::Problem;
use crate::{Cause, ReadOptions};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// How many lines may stand above the header.
const MOST_TITLE_LINES: usize = 50;

pub(super) struct Grid {
    pub(super) delimiter: u8,
    pub(super) header: Vec<String>,
    pub(super) header_line: u64,
    /// Every cell, row after row, in one allocation.
    cells: StringRecord,
    lines: Vec<u64>,
}

impl Grid {
    pub(super) fn parse(text: &str, options: &ReadOptions) -> Result<Self, Problem> {
        let (skipped, delimiter) = find_header(text, options).ok_or(Cause::Empty)?;
        let body = &text[text.split_inclusive('\n').take(skipped).map(str::len).sum::<usize>()..];
        let header_line = skipped as u64 + 1;
        let (header, cells, lines) = (Vec::new(), StringRecord::new(), Vec::new());
        let mut grid = Self { delimiter, header, header_line, cells, lines };

        let mut reader = reader(body, delimiter);
        let mut record = StringRecord::new();
        while reader.read_record(&mut record).map_err(|e| Cause::Malformed(e.to_string()))? {
            // The reader's position is before any blank lines that it skipped.
            let (line, byte) = record.position().map_or((1, 0), |at| (at.line(), at.byte()));
            let blank = body.bytes().skip(byte as usize).take_while(|byte| *byte == b'\n').count();
            grid.push(&record, line + (skipped + blank) as u64)?;
        }
        if grid.rows() == 0 {
            return Err(Cause::Empty.into());
        }
        Ok(grid)
    }

    pub(super) fn rows(&self) -> usize {
        self.lines.len()
    }

    pub(super) fn line(&self, row: usize) -> u64 {
        self.lines[row]
    }

    pub(super) fn cell(&self, row: usize, column: usize) -> &str {
        &self.cells[row * self.header.len() + column]
    }

    pub(super) fn column(&self, column: usize) -> impl Iterator<Item = &str> {
        (0..self.rows()).map(move |row| self.cell(row, column))
    }

    fn push(&mut self, record: &StringRecord, line: u64) -> Result<(), Problem> {
        let cells = || record.iter().map(unpad);
        let expected = self.header.len();
        if expected == 0 {
            self.header = cells().map(str::to_owned).collect();
            return Ok(());
        }
        let comment = record.len() < expected && cells().next().is_some_and(|c| c.starts_with('#'));
        // Files joined with `cat` repeat their header.
        let header_again = cells().eq(self.header.iter().map(String::as_str));
        if comment || header_again || cells().all(str::is_empty) {
            return Ok(());
        }
        // A short row may be a file cut off in mid-number, so it is not padded.
        let named = self.header.iter().rposition(|name| !name.is_empty()).map_or(0, |at| at + 1);
        if record.len() < named || cells().skip(expected).any(|cell| !cell.is_empty()) {
            return Err(Cause::RowLength { expected: named, found: record.len() }.at(line));
        }
        self.cells.extend(cells().chain(std::iter::repeat("")).take(expected));
        self.lines.push(line);
        Ok(())
    }
}

/// Drops padding, and the quotes that the reader leaves on a padded cell.
fn unpad(cell: &str) -> &str {
    let text = cell.trim();
    let quoted = text.strip_prefix('"').and_then(|text| text.strip_suffix('"'));
    quoted.filter(|_| cell.starts_with(' ')).unwrap_or(text)
}

fn reader(text: &str, delimiter: u8) -> csv::Reader<&[u8]> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes())
}

/// How many lines stand above the header, and its separator. The header is the line that names
/// the most known columns; failing that, the first that has several cells.
fn find_header(text: &str, options: &ReadOptions) -> Option<(usize, u8)> {
    let delimiters = options.delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    let known = |cell: &&str| {
        let name = names::normalise(cell);
        names::role(cell).is_some()
            || options.roles.iter().any(|(given, _)| names::normalise(given) == name)
    };
    let mut best = None;
    let lines = text.split('\n').enumerate().take(MOST_TITLE_LINES + 1);
    for (number, line) in lines.filter(|(_, line)| !line.trim().is_empty()) {
        let mut ended = false;
        for &delimiter in delimiters {
            let Some(Ok(record)) = reader(line, delimiter).records().next() else { continue };
            let filled = record.iter().filter(|cell| !cell.trim().is_empty()).count();
            let score = (filled > 1, record.iter().filter(known).count());
            if best.is_none_or(|(top, _)| score > top) {
                best = Some((score, (number, delimiter)));
            }
            ended |= score.1 > 1;
        }
        if ended {
            break;
        }
    }
    best.map(|(_, found)| found)
}
