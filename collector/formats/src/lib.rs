//! Reads the result files that patchwatch users bring.
//!
//! A format is a module that turns text into a [`Table`]; [`read`] picks the module. Nothing here
//! opens a file, so the same code serves the command line and tests.

mod delimited;
mod error;
mod number;
mod options;
mod table;
mod text;
mod when;

pub use error::{Cause, ReadError};
pub use options::{DateOrder, Decimal, ReadOptions, Role};
pub use table::{Column, Reading, Row, Table, TableSeries};
pub use when::{When, parse_when};

/// Reads one file. `name` appears in errors and in the account of how it was read.
///
/// A file with any bad row yields nothing.
pub fn read(name: &str, bytes: &[u8], options: &ReadOptions) -> Result<Table, ReadError> {
    text::decode(bytes)
        .map_err(error::Problem::from)
        .and_then(|text| delimited::read(name, &text, options))
        .map_err(|problem| problem.in_file(name))
}
