//! What `sadf -d` prints of sysstat's history: sections that each have a header, and restarts.

use std::collections::BTreeSet;

use chrono::DateTime;
use patchwatch_analysis::words::{count, list};

use super::Grid;
use crate::error::{ParseError, excerpt};
use crate::number::printed;
use crate::text::Text;
use crate::{Cause, Decimal, ReadOptions, Restart, Role, Table, parse_when};

const FIRST_COLUMNS: &str = "hostname;interval;timestamp";
const RESTART: &str = "LINUX-RESTART";
/// What a patch can make more expensive. `-u ALL` spells two of them shorter.
const JUDGED: [&str; 6] = ["%user", "%usr", "%system", "%sys", "cswch/s", "await"];
/// `%busy` is all time but this.
const NOT_BUSY: [&str; 3] = ["%idle", "%iowait", "%steal"];
/// The columns that say which part of the machine a row is about.
const PARTS: [&str; 6] = ["DEV", "IFACE", "INTR", "TTY", "FILESYSTEM", "MOUNTPOINT"];

pub(crate) fn claims(line: &str) -> bool {
    line.trim_start_matches(['#', ' ']).starts_with(FIRST_COLUMNS)
        || line.split(';').nth(3).is_some_and(|cell| cell.starts_with(RESTART))
}

pub(crate) fn read(text: Text, options: &ReadOptions, table: &mut Table) -> Result<(), ParseError> {
    let asked = Vec::from_iter(
        options
            .roles
            .iter()
            .filter(|(_, role)| *role == Role::Value)
            .map(|(name, _)| name.as_str()),
    );
    let mut history = History {
        grid: Grid::with_header(&["time", "host", "workload", "metric", "unit", "value"]),
        asked: &asked,
        header: Vec::new(),
        left_out: BTreeSet::new(),
        restarts: Vec::new(),
    };
    text.lines(|number, line| history.take(number, line))?;
    let History { mut grid, left_out, restarts, .. } = history;
    let left_out =
        list(&Vec::from_iter(&left_out), 60, left_out.len()).replace(char::is_control, " ");
    if grid.rows() == 0 {
        let why = format!(
            "sadf printed no CPU or disk times; run it with `-- -u`, or name one of these with --value-column: {left_out}"
        );
        return Err(ParseError::no_result(why));
    }
    grid.notes.extend(
        (!left_out.is_empty())
            .then(|| format!("not judged, unless --value-column names them: {left_out}")),
    );
    let times = Vec::from_iter(restarts.iter().map(|one| one.time.format("%F %R UTC").to_string()));
    grid.notes.extend(
        (!times.is_empty()).then(|| {
            format!("{} at {}", count(times.len(), "restart"), list(&times, 5, times.len()))
        }),
    );
    if let Some(reading) = table.files.last_mut() {
        reading.restarts = restarts;
    }
    let higher_is_better = options.higher_is_better.or(asked.is_empty().then_some(false));
    let options = ReadOptions {
        roles: Vec::new(),
        decimal: Some(Decimal::Point),
        no_counters: true,
        higher_is_better,
        ..options.clone()
    };
    super::read(&grid, &options, table)
}

struct History<'a> {
    grid: Grid,
    /// The columns that the user chose, if any.
    asked: &'a [&'a str],
    /// That of the current section.
    header: Vec<String>,
    left_out: BTreeSet<String>,
    restarts: Vec<Restart>,
}

impl History<'_> {
    fn take(&mut self, number: u64, line: &str) -> Result<(), ParseError> {
        let cells = Vec::from_iter(
            line.trim_start_matches(['#', ' ']).trim_end_matches(';').split(';').map(str::trim),
        );
        let bad = || ParseError::bad_line(number, line, "a whole row of `sadf -d`, without -h");
        match cells[..] {
            ["hostname", "interval", "timestamp", ..] => {
                self.header =
                    cells.iter().map(|name| name.trim_end_matches("[...]").into()).collect()
            }
            [host, _, time, what, ..] if what.starts_with(RESTART) => {
                let time = parse_when(time, None).map_err(|cause| cause.at(number))?.time;
                let time = DateTime::from_timestamp_millis(time)
                    .ok_or_else(|| Cause::BadTime(excerpt(line)).at(number))?;
                self.restarts.push(Restart { host: host.into(), time });
            }
            [_, "-1", _, what, ..] if what.starts_with("COM") => {
                self.grid.note("its comments are left out".into())
            }
            _ if line.starts_with('#') => {}
            // The last name stands for a column for each core, and no such figure is judged.
            _ if self.header.last().is_some_and(|name| name.ends_with('*')) => {
                self.grid.note("interrupts are left out".into())
            }
            [_, _, _, _, ..] if cells.len() == self.header.len() => {
                self.add_row(number, &cells).ok_or_else(bad)?
            }
            _ => return Err(bad()),
        }
        Ok(())
    }

    fn add_row(&mut self, number: u64, cells: &[&str]) -> Option<()> {
        let cell = |name: &str| Some(cells[self.header.iter().position(|own| own == name)?]);
        if cell("CPU").is_some_and(|core| !["-1", "all"].contains(&core)) {
            self.grid.note("single cores are left out".into());
            return Some(());
        }
        let (part, mut figures) =
            (PARTS.into_iter().find_map(cell).unwrap_or_default(), Vec::new());
        if self.asked.is_empty() && cell("%idle").is_some()
            || self.asked.contains(&"%busy") && cell("%idle").is_some()
        {
            let rest: f64 =
                NOT_BUSY.into_iter().filter_map(cell).map(printed).sum::<Option<_>>()?;
            figures.push(("%busy", ((100.0 - rest).max(0.0) * 100.0).round() / 100.0));
        }
        for (name, text) in self
            .header
            .iter()
            .zip(cells)
            .skip(3)
            .filter(|(name, _)| *name != "CPU" && !PARTS.contains(&name.as_str()))
        {
            if if self.asked.is_empty() { &JUDGED[..] } else { self.asked }.contains(&name.as_str())
            {
                figures.push((name, printed(text)?));
            } else if !self.left_out.contains(name) {
                self.left_out.insert(excerpt(name));
            }
        }
        for (name, value) in figures {
            let unit = if name == "await" {
                "ms"
            } else if name.starts_with('%') {
                "%"
            } else {
                ""
            };
            self.grid.add_row(number, &[cells[2], cells[0], part, name, unit, &value.to_string()]);
        }
        Some(())
    }
}
