//! Splits text into a header and rows of cells, finding the separator and skipping title lines.

use std::io::{self, Read};

use csv::{ReaderBuilder, StringRecord};
use patchwatch_analysis::words::count;

use super::names;
use crate::error::ParseError;
use crate::text::Text;
use crate::{Cause, ReadOptions, number};

const DELIMITERS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// How many lines may stand above the header.
const MOST_TITLE_LINES: usize = 50;
const MOST_COLUMNS: usize = 100_000;
/// With its unit, quotes and padding.
const LONGEST_KNOWN_NAME: usize = 60;

#[derive(Default)]
pub(crate) struct Grid {
    pub(super) delimiter: u8,
    pub(super) header: Vec<String>,
    pub(super) header_line: u64,
    /// Each column's cells, in one allocation.
    pub(super) columns: Vec<StringRecord>,
    /// The line on which each row starts.
    pub(super) lines: Vec<u64>,
    /// What was passed over.
    pub(super) notes: Vec<String>,
}

impl Grid {
    pub(crate) fn of_csv(mut text: Text, options: &ReadOptions) -> Result<Self, ParseError> {
        let (skipped, delimiter) = find_header(text.head(), options).ok_or(Cause::Empty)?;
        let title: usize = text.head().split_inclusive('\n').take(skipped).map(str::len).sum();
        let above = text.head()[..title]
            .lines()
            .filter(|line| line.contains(char::is_alphanumeric) && !line.starts_with("sep="))
            .count();
        io::copy(&mut text.by_ref().take(title as u64), &mut io::sink())?;
        let header_line = skipped as u64 + 1;
        let mut grid = Self { delimiter, header_line, ..Self::default() };
        grid.notes.extend(
            (above > 0).then(|| format!("passed over {} above the header", count(above, "line"))),
        );

        let mut reader = reader(text, delimiter);
        let mut record = StringRecord::new();
        while reader.read_record(&mut record).map_err(problem)? {
            // A record's own position is before the blank lines above it, so count back from its end.
            let spanned = 1 + record.as_slice().matches('\n').count() as u64;
            grid.push(&record, reader.position().line().saturating_sub(spanned) + skipped as u64)?;
            grid.check_size(options)?;
        }
        Ok(grid)
    }

    /// Which cells are values is not known yet, but each row has one, and no table has that many labels.
    pub(super) fn check_size(&self, options: &ReadOptions) -> Result<(), Cause> {
        const CELLS_PER_VALUE: usize = 12;
        let least = self.rows().max(self.rows() * self.header.len() / CELLS_PER_VALUE);
        options
            .most_values
            .filter(|most| least > *most)
            .map_or(Ok(()), |most| Err(Cause::TooManyValues(most)))
    }

    /// Whether a text that starts with `head` is meant as a table, sound or not.
    pub(crate) fn is_table(head: &str, options: &ReadOptions) -> bool {
        const ROWS_SEEN: usize = 200;
        let Some((skipped, delimiter)) = find_header(head, options) else { return true };
        let title: usize = head.split_inclusive('\n').take(skipped).map(str::len).sum();
        let mut rows = reader(&head.as_bytes()[title..], delimiter).into_records().flatten();
        let header = rows.next().unwrap_or_default();
        let rows =
            Vec::from_iter(rows.filter(|row| !row.as_slice().trim().is_empty()).take(ROWS_SEEN));
        let is_figure = |cell: &str| number::is_number(cell.trim()) || number::is_gap(cell.trim());
        let fitting = rows
            .iter()
            .filter(|row| row.len() == header.len() && row.iter().any(is_figure))
            .count();
        header.iter().filter(|name| names::role(name).is_some()).count() > 1
            || 2 * fitting > rows.len()
    }

    /// For a format whose figures are laid out as a table here, and then read as any other.
    pub(super) fn with_header(header: &[&str]) -> Self {
        let columns = vec![StringRecord::new(); header.len()];
        Self {
            header: header.iter().map(|name| (*name).into()).collect(),
            columns,
            header_line: 1,
            ..Self::default()
        }
    }

    /// `cells` has one for each column.
    pub(super) fn add_row(&mut self, line: u64, cells: &[&str]) {
        self.columns.iter_mut().zip(cells).for_each(|(column, cell)| column.push_field(cell));
        self.lines.push(line);
    }

    pub(super) fn note(&mut self, text: String) {
        const MOST_NOTES: usize = 20;
        if self.notes.len() < MOST_NOTES && !self.notes.contains(&text) {
            self.notes.push(text);
        }
    }

    /// Whether over a tenth of a column is negative, so that those are no stray faults.
    pub(super) fn is_signed(&self, column: usize) -> bool {
        10 * self
            .column(column)
            .filter(|cell| cell.starts_with('-') && !number::is_gap(cell))
            .count()
            > self.rows()
    }

    pub(super) fn rows(&self) -> usize {
        self.lines.len()
    }

    pub(super) fn line(&self, row: usize) -> u64 {
        self.lines[row]
    }

    pub(super) fn cell(&self, row: usize, column: usize) -> &str {
        &self.columns[column][row]
    }

    pub(super) fn column(&self, column: usize) -> impl Iterator<Item = &str> {
        self.columns[column].iter()
    }

    fn push(&mut self, record: &StringRecord, line: u64) -> Result<(), ParseError> {
        let cells = || record.iter().map(unpad);
        let expected = self.header.len();
        if record.len() > MOST_COLUMNS {
            return Err(Cause::TooManyColumns(MOST_COLUMNS).at(line));
        } else if expected == 0 {
            self.header = cells().map(str::to_owned).collect();
            self.columns = vec![StringRecord::new(); self.header.len()];
            return Ok(());
        }
        let comment =
            record.len() < expected && cells().next().is_some_and(|c| c.starts_with(['#', '`']));
        // Files joined with `cat` repeat their header.
        let header_again = cells().eq(self.header.iter().map(String::as_str));
        if comment || header_again || cells().all(str::is_empty) {
            return Ok(());
        }
        let unit = |cell: &str| number::unit(cell.trim_matches(['(', ')', '[', ']']));
        if self.rows() == 0 && cells().all(|cell| number::is_gap(cell) || unit(cell).is_some()) {
            // A row of units below the header.
            for (name, unit) in self.header.iter_mut().zip(cells().map(unit)) {
                if let (None, Some(unit @ ("ns" | "us" | "ms" | "s"))) =
                    (names::split_unit(name).1, unit)
                {
                    *name = format!("{name} ({unit})");
                }
            }
            return Ok(());
        }
        // A short row may be a file cut off in mid-number, so it is not padded.
        let named = self.header.iter().rposition(|name| !name.is_empty()).map_or(0, |at| at + 1);
        if record.len() < named || cells().skip(expected).any(|cell| !cell.is_empty()) {
            return Err(Cause::RowLength { expected: named, found: record.len() }.at(line));
        }
        for (column, cell) in self.columns.iter_mut().zip(cells().chain(std::iter::repeat(""))) {
            column.push_field(cell);
        }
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

fn problem(error: csv::Error) -> ParseError {
    let words = error.to_string();
    match error.into_kind() {
        csv::ErrorKind::Io(error) => error.into(),
        _ => Cause::Malformed(words).into(),
    }
}

fn reader<R: Read>(text: R, delimiter: u8) -> csv::Reader<R> {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text)
}

/// How many lines stand above the header, and its separator. The header is the line that names
/// the most known columns; failing that, the first that has several cells.
fn find_header(text: &str, options: &ReadOptions) -> Option<(usize, u8)> {
    let delimiters = options.delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    let known = |cell: &&str| {
        let name = names::normalise(cell);
        cell.len() <= LONGEST_KNOWN_NAME && names::role(cell).is_some()
            || options.roles.iter().any(|(given, _)| names::normalise(given) == name)
    };
    let mut best = None;
    let lines = text.split('\n').enumerate().take(MOST_TITLE_LINES + 1);
    for (number, line) in lines.filter(|(_, line)| !line.trim().is_empty()) {
        let mut ended = false;
        for &delimiter in delimiters {
            let mut quoted = false;
            let divides = |letter: char| {
                quoted ^= letter == '"';
                !quoted && letter == char::from(delimiter)
            };
            let mut cells: Vec<&str> = line.split(divides).take(MOST_COLUMNS).collect();
            cells.retain(|cell| !cell.trim().trim_matches('"').is_empty());
            let score = (cells.len() > 1, cells.iter().copied().filter(known).count());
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
