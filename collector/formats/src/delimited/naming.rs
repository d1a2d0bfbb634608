//! Whether a column of unknown name tells series apart, judged by how it divides the rows.

use std::collections::{HashMap, HashSet};

use super::roles::{Columns, is_label};
use crate::{DateOrder, Role, parse_when};

impl Columns<'_> {
    /// Whether a text column of unknown name tells series apart, rather than annotating rows.
    pub(super) fn text_names_series(&self, column: usize) -> bool {
        let grid = self.grid;
        let mostly_empty =
            grid.column(column).filter(|cell| cell.is_empty()).count() * 2 > grid.rows();
        if mostly_empty || self.clock().is_empty() {
            return !mostly_empty;
        }
        let (tells_rows_apart, leaves_history) = self.split_by(column);
        // With fewer than three distinct times no series can have a history, so none is required.
        tells_rows_apart && (leaves_history || self.distinct(&[&self.clock()]) < 3)
            || leaves_history && !self.is_succession(column, &self.naming())
    }

    /// A setting such as `threads` has few values; a second measurement has many.
    pub(super) fn number_names_series(&self, column: usize, is_setting: bool) -> bool {
        let values = self.distinct(&[&[column]]);
        if values > 32 || self.clock().is_empty() {
            return is_setting && values <= 32;
        }
        let (tells_rows_apart, leaves_history) = self.split_by(column);
        tells_rows_apart && (leaves_history || is_setting)
    }

    /// Whether every series keeps one value through several rows, as with the number of a rack.
    pub(super) fn is_constant(&self, column: usize) -> bool {
        let known = self.naming();
        let series = self.distinct(&[&known]);
        self.grid.rows() > 2 * series && self.distinct(&[&known, &[column]]) == series
    }

    /// Whether splitting series by a column tells apart rows that share a time, and whether the
    /// resulting series still average at least three points in time.
    fn split_by(&self, column: usize) -> (bool, bool) {
        let (known, clock) = (self.naming(), self.clock());
        let (series, split) = (self.distinct(&[&known]), self.distinct(&[&known, &[column]]));
        let moments = self.distinct(&[&known, &clock]);
        let split_moments = self.distinct(&[&known, &clock, &[column]]);
        (split_moments * 2 >= moments * 3, split == series || split_moments >= 3 * split)
    }

    fn naming(&self) -> Vec<usize> {
        let names = |role: Role| is_label(role) || role == Role::Metric;
        (0..self.roles.len()).filter(|&at| self.roles[at].is_some_and(names)).collect()
    }

    fn clock(&self) -> Vec<usize> {
        self.find(Role::Time).into_iter().chain(self.find(Role::TimeOfDay)).collect()
    }

    /// How many combinations of cells these columns hold.
    fn distinct(&self, parts: &[&[usize]]) -> usize {
        let columns = parts.concat();
        let key = |row| columns.iter().map(|&at| self.grid.cell(row, at)).collect::<Vec<_>>();
        (0..self.grid.rows()).map(key).collect::<HashSet<_>>().len()
    }

    /// Whether each series passes through several values and returns to none, as with commits.
    fn is_succession(&self, column: usize, known: &[usize]) -> bool {
        let mut histories: HashMap<Vec<&str>, Vec<(i64, &str)>> = HashMap::new();
        for row in 0..self.grid.rows() {
            let key = known.iter().map(|&at| self.grid.cell(row, at)).collect();
            let text = self.find(Role::Time).map_or("", |at| self.grid.cell(row, at));
            let time = parse_when(text, Some(DateOrder::DayFirst))
                .or_else(|_| parse_when(text, Some(DateOrder::MonthFirst)));
            let time = time.map_or(0, |when| when.time);
            histories.entry(key).or_default().push((time, self.grid.cell(row, column)));
        }
        histories.into_values().all(|mut history| {
            history.sort_by_key(|(time, _)| *time);
            history.dedup_by_key(|(_, cell)| *cell);
            let values: HashSet<_> = history.iter().map(|(_, cell)| cell).collect();
            values.len() > 2 && values.len() == history.len()
        })
    }
}
