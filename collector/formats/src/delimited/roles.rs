//! Decides what each column is for: by flag, then by name, then by content.

use std::collections::{HashMap, HashSet};

use super::grid::Grid;
use super::names;
use crate::error::{Problem, excerpt};
use crate::{Cause, DateOrder, ReadOptions, Role, number, parse_when};

/// Roles that one column at most can have.
const SINGLE: [Role; 10] = [
    Role::Time,
    Role::Value,
    Role::Host,
    Role::InstanceType,
    Role::Workload,
    Role::Version,
    Role::Patch,
    Role::Load,
    Role::Metric,
    Role::Unit,
];

pub(super) fn is_label(role: Role) -> bool {
    matches!(role, Role::Host | Role::InstanceType | Role::Workload | Role::Version | Role::Label)
}

/// One role a column.
pub(super) fn assign(grid: &Grid, options: &ReadOptions) -> Result<Vec<Role>, Problem> {
    let mut columns = Columns { grid, roles: vec![None; grid.header.len()] };
    columns.take_flags(options).map_err(|cause| cause.at(grid.header_line))?;
    columns.pair_date_and_clock();
    for role in SINGLE {
        let ranked = |column: usize| Some((names::rank(&grid.header[column], role)?, column));
        if columns.find(role).is_none()
            && let Some((_, column)) = columns.free().filter_map(ranked).min()
        {
            columns.roles[column] = Some(role);
        }
    }
    for (role, name) in columns.roles.iter_mut().zip(&grid.header) {
        if names::normalise(name).is_empty() || names::role(name) == Some(Role::Ignored) {
            role.get_or_insert(Role::Ignored);
        }
    }
    columns.require(Role::Time, is_date)?;
    columns.require(Role::Value, number::is_number)?;
    for column in columns.free().collect::<Vec<_>>() {
        let role = if columns.names_series(column) { Role::Label } else { Role::Ignored };
        columns.roles[column] = Some(role);
    }
    Ok(columns.roles.into_iter().flatten().collect())
}

struct Columns<'a> {
    grid: &'a Grid,
    roles: Vec<Option<Role>>,
}

impl Columns<'_> {
    fn find(&self, role: Role) -> Option<usize> {
        self.roles.iter().position(|other| *other == Some(role))
    }

    fn free(&self) -> impl Iterator<Item = usize> {
        (0..self.roles.len()).filter(|&column| self.roles[column].is_none())
    }

    fn header(&self) -> Vec<String> {
        self.grid.header.iter().take(30).map(|name| excerpt(name)).collect()
    }

    /// Whether the first cells that are filled, of which there must be one, all pass `test`.
    fn holds(&self, column: usize, test: fn(&str) -> bool) -> bool {
        let mut cells = self.grid.column(column).filter(|cell| !number::is_gap(cell)).peekable();
        cells.peek().is_some() && cells.take(200).all(test)
    }

    fn take_flags(&mut self, options: &ReadOptions) -> Result<(), Cause> {
        let header: Vec<_> = self.grid.header.iter().map(|name| names::normalise(name)).collect();
        let mut seen = HashSet::new();
        if let Some(name) = header.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
            return Err(Cause::DuplicateColumn(excerpt(name)));
        }
        for (name, role) in &options.roles {
            let wanted = names::normalise(name);
            let Some(column) = header.iter().position(|other| *other == wanted) else {
                let (flag, name) = (role.flag(), name.clone());
                return Err(Cause::UnknownColumn { flag, name, columns: self.header() });
            };
            self.roles[column] = Some(*role);
        }
        Ok(())
    }

    /// Beside a column of dates, one named `time` holds either the hour or a duration.
    fn pair_date_and_clock(&mut self) {
        let named = |column: &usize| names::role(&self.grid.header[*column]) == Some(Role::Time);
        let candidates: Vec<_> = self.free().filter(named).collect();
        let date = candidates.iter().copied().find(|&column| self.holds(column, is_date));
        let Some(date) = self.find(Role::Time).or(date) else { return };
        self.roles[date] = Some(Role::Time);
        let is_clock = |text: &str| text.find(':').is_some_and(|colon| colon <= 2);
        if let Some(&clock) = candidates.iter().find(|&&column| self.holds(column, is_clock))
            && self.holds(date, |text| !text.contains(':'))
        {
            self.roles[clock] = Some(Role::TimeOfDay);
        }
    }

    /// A role that no name claimed goes to the only column whose content fits it.
    fn require(&mut self, role: Role, fits: fn(&str) -> bool) -> Result<(), Problem> {
        if self.find(role).is_some() {
            return Ok(());
        }
        // In a file with no header, the "name" fits as well as the cells below it.
        let fitting =
            |&column: &usize| self.holds(column, fits) && !fits(&self.grid.header[column]);
        let [column] = self.free().filter(fitting).collect::<Vec<_>>()[..] else {
            let cause = Cause::MissingColumn { role, columns: self.header() };
            return Err(cause.at(self.grid.header_line));
        };
        self.roles[column] = Some(role);
        Ok(())
    }

    /// Whether a column of unknown name tells series apart, rather than annotating rows.
    fn names_series(&self, column: usize) -> bool {
        let grid = self.grid;
        let naming = |role: Role| is_label(role) || role == Role::Metric;
        let known: Vec<_> =
            (0..self.roles.len()).filter(|&at| self.roles[at].is_some_and(naming)).collect();
        let clock: Vec<_> =
            self.find(Role::Time).into_iter().chain(self.find(Role::TimeOfDay)).collect();
        let distinct = |parts: &[&[usize]]| {
            let columns = parts.concat();
            let key = |row| columns.iter().map(|&at| grid.cell(row, at)).collect::<Vec<_>>();
            (0..grid.rows()).map(key).collect::<HashSet<_>>().len()
        };
        let (series, split) = (distinct(&[&known]), distinct(&[&known, &[column]]));
        let moments = distinct(&[&known, &clock]);
        let split_moments = distinct(&[&known, &clock, &[column]]);
        let tells_rows_apart = split_moments * 2 >= moments * 3;
        let leaves_history = split == series || split_moments >= 3 * split;

        if self.holds(column, number::is_number) {
            // A setting such as `threads` has few values; a second measurement has many.
            let values = distinct(&[&[column]]);
            return tells_rows_apart && leaves_history && values <= 32;
        }
        let mostly_empty =
            grid.column(column).filter(|cell| cell.is_empty()).count() * 2 > grid.rows();
        !mostly_empty && leaves_history && (tells_rows_apart || !self.is_succession(column, &known))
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

/// A date, or a number large enough to be a recent Unix time.
fn is_date(text: &str) -> bool {
    const YEAR_2001: i64 = 978_307_200_000;
    match parse_when(text, None) {
        Ok(when) => when.time >= YEAR_2001 || !number::is_number(text),
        Err(cause) => matches!(cause, Cause::AmbiguousDate(_)),
    }
}
