//! JSON Lines, or an array of objects, laid out as a grid with a column for each key.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};

use super::Grid;
use crate::error::{ParseError, excerpt};
use crate::json::{self, OtherLines, scalar};
use crate::text::Text;
use crate::{Cause, ReadOptions};

/// The keys of these objects are columns under their own names; those of others get a prefix.
const GROUPS: [&str; 6] = ["labels", "tags", "attributes", "metric", "metrics", "fields"];
const MOST_KEYS: usize = 1000;

impl Grid {
    pub(crate) fn of_json(text: Text, options: &ReadOptions) -> Result<Self, ParseError> {
        let (mut grid, mut lists) = (Self { header_line: 1, ..Self::default() }, BTreeSet::new());
        json::documents(text, OtherLines::Refused, |line, document| {
            let rows = document.as_array().map_or(std::slice::from_ref(&document), Vec::as_slice);
            rows.iter().try_for_each(|row| match row {
                Value::Object(row) => grid.push_object(row, line, &mut lists),
                other => Err(ParseError::bad_line(line, &other.to_string(), "a JSON object")),
            })?;
            Ok(grid.check_size(options)?)
        })?;
        match lists.first() {
            Some(name) if grid.rows() == 1 => Err(Cause::UnknownFormat(format!(
                "its results are in the nested array {:?}, which is not read; give that array alone, as `jq` can",
                excerpt(name)
            ))
            .into()),
            _ => {
                lists.iter().for_each(|name| grid.note(format!("the array {:?} is left out", excerpt(name))));
                Ok(grid)
            }
        }
    }

    fn push_object(
        &mut self,
        object: &Map<String, Value>,
        line: u64,
        lists: &mut BTreeSet<String>,
    ) -> Result<(), ParseError> {
        let mut cells = BTreeMap::new();
        flatten("", object, &mut cells, lists).map_err(|cause| cause.at(line))?;
        for (name, column) in self.header.iter().zip(&mut self.columns) {
            column.push_field(&cells.remove(name).unwrap_or_default());
        }
        if self.header.len() + cells.len() > MOST_KEYS {
            let why = format!("over {MOST_KEYS} different keys; give each row the same ones");
            return Err(Cause::NoResult(why).at(line));
        }
        for (name, cell) in cells {
            self.header.push(name);
            self.columns.push(std::iter::repeat_n("", self.rows()).chain([&*cell]).collect());
        }
        self.lines.push(line);
        Ok(())
    }
}

/// Arrays and nulls give no cell. `lists` gains the names of the arrays.
fn flatten(
    prefix: &str,
    object: &Map<String, Value>,
    cells: &mut BTreeMap<String, String>,
    lists: &mut BTreeSet<String>,
) -> Result<(), Cause> {
    for (key, value) in object {
        let name = format!("{prefix}{key}");
        if let Value::Object(inner) = value {
            let prefix = if GROUPS.contains(&&*name) { String::new() } else { name + "_" };
            flatten(&prefix, inner, cells, lists)?;
        } else if let Value::Array(items) = value {
            // A list of words, such as tags or arguments, holds no result.
            lists.extend(items.iter().any(|item| !item.is_string()).then_some(name));
        } else if let Some(cell) = scalar(value)
            && cells.insert(name.clone(), cell).is_some()
        {
            return Err(Cause::DuplicateColumn(name));
        }
    }
    Ok(())
}
