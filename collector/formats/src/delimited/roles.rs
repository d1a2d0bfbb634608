//! Decides what each column is for: by flag, then by name, then by content.

use std::collections::HashSet;

use patchwatch_analysis::label;

use super::grid::Grid;
use super::names;
use super::naming::Groups;
use crate::error::{ParseError, excerpt};
use crate::{Cause, Grain, ReadOptions, Role, number, parse_when};

/// Roles that are given by column name to at most one column.
const SINGLE: [Role; 11] = [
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
    Role::Run,
];

pub(super) fn is_label(role: Role) -> bool {
    matches!(role, Role::Host | Role::InstanceType | Role::Workload | Role::Version | Role::Label)
}

/// The role of each column.
pub(super) fn assign(grid: &Grid, options: &ReadOptions) -> Result<Vec<Role>, ParseError> {
    let needs_time = options.time.is_none() && options.grain != Grain::Undated;
    let mut columns =
        Columns { grid, roles: vec![None; grid.header.len()], series: Groups::one(grid) };
    columns.take_flags(options).map_err(|cause| cause.at(grid.header_line))?;
    for (role, name) in columns.roles.iter_mut().zip(&grid.header) {
        if options.settings.contains(&names::split_unit(name).0) {
            role.get_or_insert(Role::Label);
        }
    }
    columns.pair_date_and_clock();
    for role in SINGLE {
        let ranked = |column: usize| Some((names::rank(&grid.header[column], role)?, column));
        // Where no date is needed, a `time` of small numbers is how long something took.
        let fits = |column: &usize| {
            role != Role::Time || needs_time || !columns.holds(*column, number::is_number)
        };
        if columns.find(role).is_none()
            && (role != Role::Run || options.grain == Grain::Undated)
            && let Some((_, column)) = columns.free().filter(fits).filter_map(ranked).min()
        {
            columns.roles[column] = Some(role);
        }
    }
    for (role, name) in columns.roles.iter_mut().zip(&grid.header) {
        let annotates = matches!(names::role(name), Some(Role::Ignored | Role::Run));
        if annotates || names::normalise(name).is_empty() {
            role.get_or_insert(Role::Ignored);
        }
        // These name series even if they are numbers, as a Postgres cluster's identifier is.
        if [label::ROLE, label::CLUSTER].contains(&&*names::normalise(name)) {
            role.get_or_insert(Role::Label);
        }
    }
    if needs_time {
        columns.find_time()?;
    }
    columns.find_series();
    let (numbers, texts): (Vec<_>, Vec<_>) = columns.free().partition(|&at| columns.is_numeric(at));
    for column in texts {
        let is_branch = names::normalise(&grid.header[column]) == "branch";
        let names = is_branch || columns.text_names_series(column);
        columns.take(column, if names { Role::Label } else { Role::Ignored });
    }
    columns.take_numbers(&numbers, options)?;
    Ok(columns.roles.into_iter().flatten().collect())
}

pub(super) struct Columns<'a> {
    pub(super) grid: &'a Grid,
    pub(super) roles: Vec<Option<Role>>,
    pub(super) series: Groups,
}

impl Columns<'_> {
    pub(super) fn find(&self, role: Role) -> Option<usize> {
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
                // Only some of the files may have it.
                if *role == Role::Ignored {
                    continue;
                }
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

    fn missing(&self, role: Role) -> ParseError {
        Cause::MissingColumn { role, columns: self.header() }.at(self.grid.header_line)
    }

    /// If no name claimed it, the time is in the only column that holds dates.
    fn find_time(&mut self) -> Result<(), ParseError> {
        if self.find(Role::Time).is_some() {
            return Ok(());
        }
        // In a file with no header, the "name" is a date as well as the cells below it.
        let fits = |&at: &usize| self.holds(at, is_date) && !is_date(&self.grid.header[at]);
        let [column] = self.free().filter(fits).collect::<Vec<_>>()[..] else {
            return Err(self.missing(Role::Time));
        };
        self.roles[column] = Some(Role::Time);
        Ok(())
    }

    /// A stray word in a column of numbers is an error to report, and does not make it text.
    fn is_numeric(&self, column: usize) -> bool {
        let cells = self.grid.column(column).filter(|cell| !number::is_gap(cell)).take(200);
        cells.map(|cell| if number::is_number(cell) { 1 } else { -3 }).sum::<i32>() > 0
    }

    /// In a long table one column holds the values. In a wide one, all that measure something do.
    fn take_numbers(&mut self, numbers: &[usize], options: &ReadOptions) -> Result<(), ParseError> {
        let grid = self.grid;
        let is_value = |at: usize| names::split_unit(&grid.header[at]).0 == "value";
        let is_long = options.roles.iter().any(|(_, role)| *role == Role::Value)
            || self
                .find(Role::Value)
                .is_some_and(|at| is_value(at) || self.find(Role::Metric).is_some());
        let mut doubtful = Vec::new();
        for &column in numbers {
            let name = &grid.header[column];
            let is_last = self.find(Role::Value).is_none() && Some(&column) == numbers.last();
            let is_setting = names::is_setting(name);
            let role = if !is_last && self.number_names_series(column, is_setting) {
                Role::Label
            } else if is_long
                || is_setting
                || number::is_number(name) && options.columns_are.is_none()
            {
                Role::Ignored
            } else if options.columns_are.is_some() {
                Role::Value
            } else if names::is_bookkeeping(name)
                || self.is_constant(column)
                || grid.is_signed(column)
            {
                doubtful.push(column);
                Role::Ignored
            } else {
                Role::Value
            };
            self.take(column, role);
        }
        match (self.find(Role::Value), &doubtful[..]) {
            (Some(_), _) => {}
            (None, &[only]) => self.roles[only] = Some(Role::Value),
            (None, _) => return Err(self.missing(Role::Value)),
        }
        Ok(())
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
