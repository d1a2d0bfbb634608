//! Reads a column's cells as numbers or as times, settling what is ambiguous by the other cells.

use std::borrow::Cow;

use patchwatch_analysis::median;
use patchwatch_analysis::words::count;

use super::{Sheet, names};
use crate::error::{ParseError, excerpt};
use crate::{Cause, DateOrder, Decimal, Role, Table, number, parse_when, when};

/// The years 2000 to 2099 as spreadsheets count them: in days since the end of 1899.
const SERIAL_DAYS: std::ops::Range<f64> = 36_526.0..73_051.0;
const SERIAL_1970: f64 = 25_569.0;
const TOTALS: [&str; 7] = ["total", "totals", "grand total", "sum", "average", "mean", "median"];

/// A column of numbers.
pub(super) struct Numbers<'a> {
    pub(super) column: usize,
    /// One entry a row, `None` for a gap.
    pub(super) values: Vec<Option<f64>>,
    /// The unit that the cells themselves are written with.
    pub(super) unit: Option<&'a str>,
}

impl<'a> Sheet<'a> {
    pub(super) fn numbers(
        &mut self,
        column: usize,
        table: &mut Table,
    ) -> Result<Numbers<'a>, ParseError> {
        let (grid, role) = (self.grid, self.roles[column]);
        let decimal = self.decimal(column, table)?;
        if decimal == Decimal::Comma && grid.column(column).any(|text| text.contains([',', '.'])) {
            self.notes.push(format!("{} has decimal commas", grid.header[column]));
        }
        // Dashboards export "850 µs" beside "1.2 ms". All are converted to one unit.
        let first = grid.column(column).find_map(|text| number::split_unit(text).1);
        let named = names::split_unit(&grid.header[column]).1.or(self.options.unit.as_deref());
        let unit = first.and(named).or(first);
        let is_signed = grid.is_signed(column);
        let read = |(row, cell): (usize, &str)| {
            let (text, own, scale) = number::split_scaled(cell);
            let factor = own.zip(unit).map_or(Some(1.0), |(own, unit)| number::factor(own, unit));
            let value =
                number::parse(text, decimal).zip(factor).map(|(value, by)| value * by * scale);
            match value.filter(|value| value.is_finite()) {
                Some(value) if value >= 0.0 || !is_signed => Ok(Some(value)),
                Some(_) => Err(Cause::Negative(excerpt(cell)).at(grid.line(row))),
                None if number::is_gap(cell) => Ok(None),
                None => Err(Cause::BadNumber { text: excerpt(cell), role }.at(grid.line(row))),
            }
        };
        let mut values: Vec<_> =
            grid.column(column).enumerate().map(read).collect::<Result<_, _>>()?;
        let impossible = drop_impossible(&mut values);
        self.notes.extend((impossible > 0).then(|| {
            format!(
                "left out of {}: {}, negative or from a counter that wrapped",
                grid.header[column],
                count(impossible, "impossible value")
            )
        }));
        Ok(Numbers { column, values, unit })
    }

    /// The time of each row that has a value and is no total of the others.
    pub(super) fn times(
        &mut self,
        has_value: impl Fn(usize) -> bool,
    ) -> Result<Vec<Option<i64>>, ParseError> {
        let rows = 0..self.grid.rows();
        let is_total = |text: &str| TOTALS.iter().any(|word| text.eq_ignore_ascii_case(word));
        let last = self.grid.cell(self.grid.rows() - 1, 0);
        self.notes.extend(is_total(last).then(|| format!("the row {last:?} is left out")));
        let Some(column) = self.column(Role::Time) else {
            let time = self.options.time.unwrap_or_default();
            let counts = |row| row + 1 < self.grid.rows() || !is_total(self.grid.cell(row, 0));
            return Ok(rows.map(|row| (has_value(row) && counts(row)).then_some(time)).collect());
        };
        if self.options.time.is_some() {
            self.notes.push("its own times are used, not --time".to_owned());
        }
        let is_serial =
            |text| number::printed(text).is_some_and(|days| SERIAL_DAYS.contains(&days));
        let filled = || self.grid.column(column).filter(|text| !text.is_empty() && !is_total(text));
        let are_serials = filled().all(is_serial);
        self.notes.extend(are_serials.then(|| "times are a spreadsheet's day numbers".to_owned()));

        let mut order = self.options.date_order;
        let mut times = Vec::with_capacity(rows.len());
        for row in rows {
            let mut text = Cow::from(self.grid.cell(row, column));
            let heading = if text.is_empty() { self.grid.cell(row, 0) } else { &text };
            if !has_value(row) || is_total(heading) {
                times.push(None);
                continue;
            }
            if let Some(days) = are_serials.then(|| number::printed(&text)).flatten() {
                text = ((days - SERIAL_1970) * 86_400.0).round().to_string().into();
            } else if let Some(clock) = self.text(row, Role::TimeOfDay) {
                text = format!("{text} {clock}").into();
            }
            let mut when = parse_when(&text, order);
            if matches!(when, Err(Cause::AmbiguousDate(_))) {
                order = self.grid.column(column).find_map(when::proven_order);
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

    /// The decimal mark that this column's cells prove, or else the one that the other measured
    /// columns prove. `table` is told of a guess, which other files may show to be wrong.
    fn decimal(&self, column: usize, table: &mut Table) -> Result<Decimal, ParseError> {
        let cells = |column| self.grid.column(column).map(|cell| number::split_unit(cell).0);
        let measured = |at: &usize| matches!(self.roles[*at], Role::Value | Role::Load);
        let proven = || {
            let others = (0..self.roles.len()).filter(measured).filter(|at| *at != column);
            [column]
                .into_iter()
                .chain(others)
                .find_map(|at| cells(at).find_map(number::proven_decimal))
        };
        let name = names::normalise(&self.grid.header[column]);
        if cells(column).any(|text| !text.contains([',', '.']) && number::is_number(text)) {
            table.decimals.whole.insert(name.clone());
        }
        let marked = cells(column)
            .enumerate()
            .find(|(_, text)| text.contains([',', '.']) && number::is_number(text));
        let Some((row, text)) = marked.filter(|_| self.options.decimal.is_none()) else {
            return Ok(self.options.decimal.unwrap_or(Decimal::Point));
        };
        if let Some(decimal) = proven() {
            return Ok(decimal);
        }
        let comma = cells(column)
            .enumerate()
            .find(|(_, text)| text.contains(',') && number::is_number(text));
        // Spreadsheets separate with semicolons where the comma is the decimal mark.
        if self.grid.delimiter == b';' {
            let file = table.files.last().map(|reading| reading.file.clone()).unwrap_or_default();
            table.decimals.guessed.entry(name).or_insert((
                file,
                self.grid.line(row),
                excerpt(text),
            ));
            return Ok(if comma.is_some() { Decimal::Comma } else { Decimal::Point });
        }
        match comma {
            Some((row, text)) => Err(Cause::AmbiguousNumber(excerpt(text)).at(self.grid.line(row))),
            None => Ok(Decimal::Point),
        }
    }
}

/// A difference that should be negative comes out just under 2^32 or 2^64 instead. Returns how many
/// values became gaps.
fn drop_impossible(values: &mut [Option<f64>]) -> usize {
    const FAR: f64 = 1000.0;
    let usual = median(values.iter().flatten().copied()).unwrap_or(0.0);
    let has_wrapped =
        |value: f64| value >= 2_f64.powi(63) || (0.99..=1.0).contains(&(value / 2_f64.powi(32)));
    let is_impossible =
        |value: &mut f64| *value < 0.0 || has_wrapped(*value) && *value > FAR * usual;
    values.iter_mut().filter_map(|value| value.take_if(is_impossible)).count()
}
