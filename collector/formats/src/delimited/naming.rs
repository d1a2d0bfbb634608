//! Whether a column of unknown name tells series apart, judged by how it divides the rows.

use std::collections::{HashMap, HashSet};

use super::grid::Grid;
use super::roles::{Columns, is_label};
use crate::{DateOrder, Role, parse_when};

/// The rows in groups that agree in some columns. One more column costs one pass over the rows,
/// however many there are already.
#[derive(Clone)]
pub(super) struct Groups {
    of_row: Vec<usize>,
    count: usize,
}

impl Groups {
    pub(super) fn one(grid: &Grid) -> Self {
        Self { of_row: vec![0; grid.rows()], count: 1 }
    }

    fn split(&self, grid: &Grid, columns: &[usize]) -> Self {
        columns.iter().fold(self.clone(), |groups, &column| {
            let mut numbers = HashMap::new();
            let number = |(row, group): (usize, usize)| {
                let next = numbers.len();
                *numbers.entry((group, grid.cell(row, column))).or_insert(next)
            };
            let of_row = groups.of_row.into_iter().enumerate().map(number).collect();
            Self { of_row, count: numbers.len() }
        })
    }
}

impl Columns<'_> {
    /// Divides the rows into series by the columns that have such a role so far.
    pub(super) fn find_series(&mut self) {
        let names = |role: Role| is_label(role) || role == Role::Metric;
        let naming = (0..self.roles.len()).filter(|&at| self.roles[at].is_some_and(names));
        self.series = Groups::one(self.grid).split(self.grid, &Vec::from_iter(naming));
    }

    pub(super) fn take(&mut self, column: usize, role: Role) {
        self.roles[column] = Some(role);
        if role == Role::Label {
            self.series = self.series.split(self.grid, &[column]);
        }
    }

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
        tells_rows_apart && (leaves_history || self.distinct(&self.clock()) < 3)
            || leaves_history && !self.is_succession(column)
    }

    /// A setting such as `threads` has few values; a second measurement has many.
    pub(super) fn number_names_series(&self, column: usize, is_setting: bool) -> bool {
        let values = self.distinct(&[column]);
        if values > 32 || self.clock().is_empty() {
            return is_setting && values <= 32;
        }
        let (tells_rows_apart, leaves_history) = self.split_by(column);
        tells_rows_apart && (leaves_history || is_setting)
    }

    /// Whether every series keeps one value through several rows, as with the number of a rack.
    pub(super) fn is_constant(&self, column: usize) -> bool {
        let series = self.series.count;
        self.grid.rows() > 2 * series && self.series.split(self.grid, &[column]).count == series
    }

    /// Whether splitting series by a column tells apart rows that share a time, and whether the
    /// resulting series still average at least three points in time.
    fn split_by(&self, column: usize) -> (bool, bool) {
        let (grid, series) = (self.grid, &self.series);
        let (split, moments) =
            (series.split(grid, &[column]).count, series.split(grid, &self.clock()));
        let split_moments = moments.split(grid, &[column]).count;
        (
            split_moments * 2 >= moments.count * 3,
            split == series.count || split_moments >= 3 * split,
        )
    }

    fn clock(&self) -> Vec<usize> {
        self.find(Role::Time).into_iter().chain(self.find(Role::TimeOfDay)).collect()
    }

    /// How many combinations of cells these columns hold.
    fn distinct(&self, columns: &[usize]) -> usize {
        Groups::one(self.grid).split(self.grid, columns).count
    }

    /// Whether each series passes through several values and returns to none, as with commits.
    fn is_succession(&self, column: usize) -> bool {
        let mut histories: HashMap<usize, Vec<(i64, &str)>> = HashMap::new();
        for (row, &key) in self.series.of_row.iter().enumerate() {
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
