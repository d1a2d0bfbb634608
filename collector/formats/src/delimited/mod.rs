//! Tables: CSV and its relatives, and JSON Lines. A row holds one measurement, or one a column.

mod cells;
pub(crate) mod cloudwatch;
mod counters;
mod grid;
mod json_lines;
mod names;
mod naming;
mod roles;
mod runs;
pub(crate) mod sadf;

use std::collections::{BTreeMap, HashMap};

use self::cells::Numbers;
pub(crate) use self::grid::Grid;
pub use self::names::{is_rate, is_same_metric};
use crate::error::ParseError;
use crate::{Cause, Column, Grain, ReadOptions, Role, Row, Table, TableSeries};

/// Adds a file's series to `table`, and fills in the table's last `Reading`, which describes that
/// file.
pub(crate) fn read(
    grid: &Grid,
    options: &ReadOptions,
    table: &mut Table,
) -> Result<(), ParseError> {
    if grid.rows() == 0 {
        return Err(Cause::Empty.into());
    }
    let roles = roles::assign(grid, options)?;
    let mut sheet = Sheet { grid, roles: &roles, options, notes: grid.notes.clone() };
    let mut values = Vec::new();
    for column in (0..roles.len()).filter(|&column| roles[column] == Role::Value) {
        values.push(sheet.numbers(column, table)?);
    }
    let count = values.iter().flat_map(|numbers| &numbers.values).flatten().count();
    if let Some(most) = options.most_values.filter(|most| count > *most) {
        return Err(Cause::TooManyValues(most).into());
    }
    let loads = sheet.column(Role::Load).map(|column| sheet.numbers(column, table)).transpose()?;
    let times = sheet.times(|row| values.iter().any(|numbers| numbers.values[row].is_some()))?;

    let naming = sheet.naming_columns();
    // Each series, with the run that each of its rows names.
    let mut series: Vec<(TableSeries, Vec<&str>)> = Vec::new();
    let mut units = BTreeMap::new();
    for numbers in &values {
        let mut index: HashMap<Vec<&str>, usize> = HashMap::new();
        for (row, (time, value)) in times.iter().zip(&numbers.values).enumerate() {
            let Some((time, value)) = time.zip(*value) else {
                table.levels_of_gaps.extend(sheet.text(row, Role::Patch).map(str::to_owned));
                continue;
            };
            let key = naming.iter().map(|&column| grid.cell(row, column)).collect();
            let at = *index.entry(key).or_insert(series.len());
            if at == series.len() {
                let (new, is_assumed) = sheet.series(row, numbers, values.len() > 1);
                table.assumed_directions.extend(is_assumed.then(|| new.metric.clone()));
                let unit = new.unit.clone().unwrap_or_default();
                let expected = units.entry(new.metric.clone()).or_insert_with(|| unit.clone());
                if *expected != unit {
                    let (metric, expected) = (new.metric, expected.clone());
                    let cause = Cause::MixedUnits { metric, expected, found: unit };
                    return Err(cause.at(grid.line(row)));
                }
                series.push((new, Vec::new()));
            }
            let patch = sheet.text(row, Role::Patch).map(str::to_owned);
            let load = loads.as_ref().and_then(|loads| loads.values[row]);
            series[at].0.rows.push(Row { time, value, load, patch });
            series[at].1.extend(sheet.column(Role::Run).map(|column| grid.cell(row, column)));
        }
    }
    if !options.no_counters && sheet.column(Role::Run).is_none() {
        sheet.convert_counters(&mut series, table)?;
    }
    if series.is_empty() {
        return Err(Cause::Empty.into());
    }

    let zeros =
        series.iter().flat_map(|(series, _)| &series.rows).filter(|row| row.value == 0.0).count();
    sheet.notes.extend((zeros > 0).then(|| {
        format!(
            "{} zero, which is a stall in a rate and a gap in a time",
            if zeros == 1 { "1 value is".into() } else { format!("{zeros} values are") }
        )
    }));
    sheet.notes.extend(near_twins(series.iter().map(|(series, _)| series)));
    let file = table.files.len().saturating_sub(1);
    if options.grain == Grain::Undated {
        sheet.notes.push(runs::results(series, &roles, file, &mut table.results).to_owned());
    } else {
        table.series.extend(series.into_iter().map(|(series, _)| series));
    }
    if let Some(reading) = table.files.last_mut() {
        let columns = grid.header.iter().zip(&roles);
        reading.columns =
            columns.map(|(name, &role)| Column { name: name.clone(), role }).collect();
        reading.rows = times.iter().flatten().count();
        reading.gaps =
            values.iter().flat_map(|all| &all.values).filter(|value| value.is_none()).count();
        reading.notes.append(&mut sheet.notes);
    }
    Ok(())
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

    fn convert_counters(
        &mut self,
        all: &mut Vec<(TableSeries, Vec<&str>)>,
        table: &mut Table,
    ) -> Result<(), ParseError> {
        let (has_times, mut metrics) =
            (self.column(Role::Time).is_some(), BTreeMap::<_, Vec<_>>::new());
        for (series, _) in all.iter_mut() {
            series.rows.sort_by_key(|row| row.time);
            metrics.entry(series.metric.clone()).or_default().push(series);
        }
        metrics.retain(|_, own| {
            counters::is_cumulative(own.iter().map(|series| &**series), has_times)
        });
        for (metric, own) in metrics {
            if !has_times {
                return Err(Cause::Counter(metric).into());
            }
            self.notes.push(format!("{metric} only grows, so its rise a second is judged (--no-counters takes it as it is)"));
            table.assumed_directions.remove(&metric);
            for series in own {
                counters::into_rate(series);
                let known = self
                    .given_direction(&metric)
                    .or(self.direction(&series.metric, &series.metric));
                series.higher_is_better = known.unwrap_or(false);
                table.assumed_directions.extend(known.is_none().then(|| series.metric.clone()));
            }
        }
        all.retain(|(series, _)| !series.rows.is_empty());
        Ok(())
    }

    fn given_direction(&self, metric: &str) -> Option<bool> {
        let named = self.options.directions.iter().rfind(|(name, _)| is_same_metric(name, metric));
        named.map(|(_, higher)| *higher)
    }

    /// Whether higher is better, by a flag or else by `words`.
    fn direction(&self, metric: &str, words: &str) -> Option<bool> {
        self.given_direction(metric).or(self.options.higher_is_better).or(names::direction(words))
    }

    /// The empty series that a cell belongs to, and whether its direction is only the default.
    fn series(&self, row: usize, numbers: &Numbers, is_wide: bool) -> (TableSeries, bool) {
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
        let (options, header) = (self.options, &self.grid.header[numbers.column]);
        let (mut metric, header_unit) = names::split_unit(header);
        let given = options.metric.as_deref().or(self.text(row, Role::Metric));
        if let Some(label) = &options.columns_are {
            series.labels.insert(names::normalise(label), header.clone());
            metric = given.unwrap_or("value").to_owned();
        } else if let Some(given) = given {
            metric = if is_wide { format!("{given}_{metric}") } else { given.to_owned() };
        }
        let header_unit = header_unit.filter(|_| options.columns_are.is_none());
        let stated = numbers.unit.or(self.text(row, Role::Unit)).or(header_unit);
        series.unit = stated.or(options.unit.as_deref()).map(str::to_owned);
        let name = if given.is_none() && options.columns_are.is_none() { header } else { &metric };
        let known = self
            .direction(&metric, &format!("{name} {}", series.unit.as_deref().unwrap_or_default()));
        (
            TableSeries { metric, higher_is_better: known.unwrap_or(false), ..series },
            known.is_none(),
        )
    }
}

/// Notes when two values of one label differ only in case, which is usually a typo.
fn near_twins<'a>(series: impl Iterator<Item = &'a TableSeries>) -> Option<String> {
    let mut seen = HashMap::new();
    series.flat_map(|series| &series.labels).find_map(|(name, value)| {
        let first =
            *seen.entry((name, value.trim_end_matches('.').to_lowercase())).or_insert(value);
        (first != value).then(|| format!("{name} {first:?} and {value:?} are kept apart"))
    })
}
