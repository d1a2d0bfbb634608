//! CSV and its relatives: a header, then one measurement a row.

mod grid;
mod names;
mod roles;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use self::grid::Grid;
use crate::error::{Problem, excerpt};
use crate::{
    Cause, Column, DateOrder, Decimal, ReadOptions, Reading, Role, Row, Table, TableSeries, number,
    parse_when, when,
};

pub(crate) fn read(file: &str, text: &str, options: &ReadOptions) -> Result<Table, Problem> {
    let grid = Grid::parse(text, options)?;
    let roles = roles::assign(&grid, options)?;
    let mut sheet = Sheet { grid: &grid, roles: &roles, options, notes: Vec::new() };
    let values = sheet.numbers(Role::Value)?;
    let loads = sheet.numbers(Role::Load)?;
    let times = sheet.times(&values)?;

    let naming = sheet.naming_columns();
    let patch_column = sheet.column(Role::Patch);
    let mut series: Vec<TableSeries> = Vec::new();
    let mut index: HashMap<Vec<&str>, usize> = HashMap::new();
    let mut units = BTreeMap::new();
    for row in 0..grid.rows() {
        let (Some(time), Some(value)) = (times[row], values[row]) else { continue };
        let key = naming.iter().map(|&column| grid.cell(row, column)).collect();
        let at = *index.entry(key).or_insert(series.len());
        if at == series.len() {
            let new = sheet.series(row);
            let unit = new.unit.clone().unwrap_or_default();
            let expected = units.entry(new.metric.clone()).or_insert_with(|| unit.clone());
            if *expected != unit {
                let (metric, expected) = (new.metric, expected.clone());
                return Err(Cause::MixedUnits { metric, expected, found: unit }.at(grid.line(row)));
            }
            series.push(new);
        }
        let patch = patch_column.map(|column| grid.cell(row, column));
        let patch = patch.filter(|level| !level.is_empty()).map(str::to_owned);
        series[at].rows.push(Row { time, value, load: loads[row], patch });
    }
    if series.is_empty() {
        return Err(Cause::Empty.into());
    }

    let rows = values.iter().flatten().count();
    let columns = grid.header.iter().zip(&roles);
    let reading = Reading {
        file: file.to_owned(),
        format: "csv".to_owned(),
        rows,
        gaps: grid.rows() - rows,
        columns: columns.map(|(name, &role)| Column { name: name.clone(), role }).collect(),
        notes: sheet.notes,
    };
    let mut table = Table::default();
    table.merge(Table { series, files: vec![reading] });
    Ok(table)
}

/// A grid whose columns have roles.
struct Sheet<'a> {
    grid: &'a Grid,
    roles: &'a [Role],
    options: &'a ReadOptions,
    notes: Vec<String>,
}

impl Sheet<'_> {
    fn column(&self, role: Role) -> Option<usize> {
        self.roles.iter().position(|other| *other == role)
    }

    fn text(&self, row: usize, role: Role) -> Option<&str> {
        Some(self.grid.cell(row, self.column(role)?)).filter(|text| !text.is_empty())
    }

    fn naming_columns(&self) -> Vec<usize> {
        let names = |role| roles::is_label(role) || matches!(role, Role::Metric | Role::Unit);
        (0..self.roles.len()).filter(|&column| names(self.roles[column])).collect()
    }

    /// The empty series that a row belongs to.
    fn series(&self, row: usize) -> TableSeries {
        let mut series = TableSeries::default();
        for (column, &role) in self.roles.iter().enumerate() {
            let text = self.grid.cell(row, column);
            if roles::is_label(role) && !text.is_empty() {
                let name = match role {
                    Role::Label => names::normalise(&self.grid.header[column]),
                    role => role.name().to_owned(),
                };
                series.labels.insert(name, text.to_owned());
            }
        }
        let header = self.column(Role::Value).map_or("", |column| &self.grid.header[column]);
        let (header_metric, header_unit) = names::split_unit(header);
        let metric = self.options.metric.as_deref().or(self.text(row, Role::Metric));
        let unit = self.options.unit.as_deref().or(self.text(row, Role::Unit));
        series.metric = metric.map_or(header_metric, str::to_owned);
        series.unit = unit.or(header_unit).map(str::to_owned);
        series.higher_is_better =
            self.options.higher_is_better.unwrap_or_else(|| names::is_rate(&series.metric));
        series
    }

    /// One entry a row, `None` for a gap or where there is no such column.
    fn numbers(&mut self, role: Role) -> Result<Vec<Option<f64>>, Problem> {
        let grid = self.grid;
        let Some(column) = self.column(role) else { return Ok(vec![None; grid.rows()]) };
        let decimal = self.decimal(column)?;
        if decimal == Decimal::Comma {
            self.notes.push(format!("{} has decimal commas", role.name()));
        }
        let read = |(row, text): (usize, &str)| match number::parse(text, decimal) {
            Some(value) if value >= 0.0 => Ok(Some(value)),
            Some(_) => Err(Cause::Negative(excerpt(text)).at(grid.line(row))),
            None if number::is_gap(text) => Ok(None),
            None => Err(Cause::BadNumber { text: excerpt(text), role }.at(grid.line(row))),
        };
        grid.column(column).enumerate().map(read).collect()
    }

    fn decimal(&self, column: usize) -> Result<Decimal, Problem> {
        let cells = || self.grid.column(column);
        let no_comma = || cells().all(|text| !text.contains(',')).then_some(Decimal::Point);
        let proven = || cells().find_map(number::proven_decimal);
        if let Some(decimal) = self.options.decimal.or_else(no_comma).or_else(proven) {
            return Ok(decimal);
        }
        match cells().enumerate().find(|(_, text)| text.contains(',') && number::is_number(text)) {
            // Spreadsheets separate with semicolons where the comma is the decimal mark.
            Some(_) if self.grid.delimiter == b';' => Ok(Decimal::Comma),
            Some((row, text)) => Err(Cause::AmbiguousNumber(excerpt(text)).at(self.grid.line(row))),
            None => Ok(Decimal::Point),
        }
    }

    /// The time of each row that has a value.
    fn times(&mut self, values: &[Option<f64>]) -> Result<Vec<Option<i64>>, Problem> {
        let mut order = self.options.date_order;
        let mut times = Vec::with_capacity(values.len());
        for (row, value) in values.iter().enumerate() {
            if value.is_none() {
                times.push(None);
                continue;
            }
            let mut text = Cow::from(self.text(row, Role::Time).unwrap_or_default());
            if let Some(clock) = self.text(row, Role::TimeOfDay) {
                text = format!("{text} {clock}").into();
            }
            let mut when = parse_when(&text, order);
            if matches!(when, Err(Cause::AmbiguousDate(_))) {
                order = self.proven_order();
                when = parse_when(&text, order);
            }
            times.push(Some(when.map_err(|cause| cause.at(self.grid.line(row)))?.time));
        }
        self.notes.extend(order.map(|order| match order {
            DateOrder::DayFirst => "dates have the day first".to_owned(),
            DateOrder::MonthFirst => "dates have the month first".to_owned(),
        }));
        Ok(times)
    }

    fn proven_order(&self) -> Option<DateOrder> {
        self.grid.column(self.column(Role::Time)?).find_map(when::proven_order)
    }
}
