//! Why a file cannot be read, and which flag settles it.

use crate::Role;

/// A file that cannot be read.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{}{}: {cause}", file.escape_debug(), line.map(|line| format!(", line {line}")).unwrap_or_default())]
pub struct ReadError {
    pub file: String,
    /// Counted from 1. `None` when the whole file is at fault.
    pub line: Option<u64>,
    pub cause: Cause,
}

/// Text from the file is always quoted and escaped, so a message is safe to print.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Cause {
    #[error("this is not a text file; unpack it, or save it as CSV in UTF-8")]
    NotText,
    #[error("not a known format: {0}. The known ones are {names}", names = crate::Format::all_names())]
    UnknownFormat(String),
    #[error(
        "{0:?} is a counter that only grows, and no column of times turns it into a rate; leave it out with \
         --ignore-column, or take it as it is with --no-counters"
    )]
    Counter(String),
    #[error("no measurements; a CSV needs a header with `time` and `value`, and rows below it")]
    Empty,
    #[error("{0}")]
    Unreadable(String),
    #[error(
        "it has over {0} values, which is all that a collector holds; import fewer with --per-run or \
         --value-column, or judge them all with `patchwatch analyze`"
    )]
    TooManyValues(usize),
    #[error("it has over {0} columns; give each measurement a row instead")]
    TooManyColumns(usize),
    #[error("a line is longer than {0} MiB; give each row a line of its own")]
    LongLine(u64),
    #[error(
        "no {} column among {columns:?}; name it with {}{}", role.name(), role.flag(),
        if *role == Role::Time { ", or give every row one time with --time" } else { "" }
    )]
    MissingColumn { role: Role, columns: Vec<String> },
    #[error("{flag} names {name:?}, but the columns are {columns:?}")]
    UnknownColumn { flag: &'static str, name: String, columns: Vec<String> },
    #[error("two columns are named {0:?}; rename one")]
    DuplicateColumn(String),
    #[error(
        "{found} cells, but the header has {expected}; quote cells that hold the separator, or \
         name another with --delimiter"
    )]
    RowLength { expected: usize, found: usize },
    #[error(
        "{0:?} is not a time; write it like 2018-01-03T14:00:00Z, 2018-01-03 or Unix seconds, or \
         name another column with --time-column"
    )]
    BadTime(String),
    #[error("{0:?} could be day first or month first; say which with --date-order dmy or mdy")]
    AmbiguousDate(String),
    #[error(
        "{text:?} is not a number; correct it, or name another column with {}{}", role.flag(),
        if text.is_ascii() { "" } else { ". If it looks garbled here, save the file as UTF-8" }
    )]
    BadNumber { text: String, role: Role },
    #[error(
        "the mark in {0:?} could mark decimals or thousands; say which mark is decimal with \
         --decimal comma or point"
    )]
    AmbiguousNumber(String),
    #[error("{0:?} is negative, and changes are judged in percent; leave the cell empty for a gap")]
    Negative(String),
    #[error("{metric:?} is in {found:?} here and in {expected:?} before; convert one of them")]
    MixedUnits { metric: String, expected: String, found: String },
    #[error("malformed CSV: {0}")]
    Malformed(String),
    #[error("malformed JSON ({0}); if the file was cut short, copy it again")]
    BadJson(String),
    #[error("{text:?} is not {expected}; correct the line, or name another format with --format")]
    BadLine { text: String, expected: &'static str },
    #[error("no usable result: {0}")]
    NoResult(String),
    #[error(
        "the file does not say when it was measured; give --time WHEN or --time modified, or put \
         the date in its name"
    )]
    NoTime,
    #[error("--unit {0:?} is no unit of time; give ns, us, ms or s")]
    BadUnit(String),
}

/// A [`ReadError`] whose file is not yet named.
#[derive(Debug)]
pub(crate) struct ParseError {
    line: Option<u64>,
    cause: Cause,
}

impl Cause {
    pub(crate) fn at(self, line: u64) -> ParseError {
        ParseError { line: Some(line), cause: self }
    }
}

impl From<Cause> for ParseError {
    fn from(cause: Cause) -> Self {
        Self { line: None, cause }
    }
}

impl From<std::io::Error> for ParseError {
    fn from(error: std::io::Error) -> Self {
        error.downcast().unwrap_or_else(|other| Cause::Unreadable(other.to_string())).into()
    }
}

impl ParseError {
    pub(crate) fn no_result(why: impl Into<String>) -> Self {
        Cause::NoResult(why.into()).into()
    }

    pub(crate) fn bad_line(line: u64, text: &str, expected: &'static str) -> Self {
        Cause::BadLine { text: excerpt(text), expected }.at(line)
    }

    pub(crate) fn in_file(self, file: &str) -> ReadError {
        ReadError { file: file.to_owned(), line: self.line, cause: self.cause }
    }
}

/// The start of a cell, short enough for a message.
pub(crate) fn excerpt(text: &str) -> String {
    text.chars().take(60).collect()
}
