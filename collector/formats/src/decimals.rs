//! Catching a decimal mark that was guessed wrongly, which would change values a thousandfold.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Cause, ReadError, Table};

/// What columns showed of their decimal mark, by their names.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Decimals {
    /// Those that have whole numbers.
    pub(crate) whole: BTreeSet<String>,
    /// Those whose mark always has three digits after it, each with a file, a line and a cell.
    pub(crate) guessed: BTreeMap<String, (String, u64, String)>,
}

/// `1,048` alone may well be a little over one. Beside `947`, in any of the files, it may not be.
pub fn check_decimals(tables: &[&Table]) -> Result<(), ReadError> {
    let mut guessed = tables.iter().flat_map(|table| &table.decimals.guessed);
    match guessed
        .find(|(column, _)| tables.iter().any(|table| table.decimals.whole.contains(*column)))
    {
        Some((_, (file, line, cell))) => {
            Err(Cause::AmbiguousNumber(cell.clone()).at(*line).in_file(file))
        }
        None => Ok(()),
    }
}
