//! Reads files one after another into one table.

use std::io::Read;

use crate::benchmarks::pgbench::PgbenchLog;
use crate::benchmarks::{
    Output, arangobench, asbench, fio, hammerdb, hlog, memtier, pgbench, redis, spark, sysbench,
    ycsb,
};
use crate::delimited::{self, Grid, cloudwatch, sadf};
use crate::error::ParseError;
use crate::text::Text;
use crate::{
    Cause, Format, Grain, ReadError, ReadOptions, Reading, Table, check_decimals, foreign,
    hosts_by_file, when,
};

/// The label that keeps one benchmark program's series from another's.
const TOOL: &str = "tool";

/// Reads one file that is already in memory.
pub fn read(name: &str, bytes: &[u8], options: &ReadOptions) -> Result<Table, ReadError> {
    let mut reader = Reader::default();
    reader.add(name, bytes, options)?;
    reader.finish()
}

/// Streams files. A log is never held whole, and a table only as its cells.
#[derive(Default)]
pub struct Reader {
    table: Table,
    /// pgbench writes a log for each thread, so these are held until all files are read and can be
    /// merged.
    logs: Vec<(PgbenchLog, File)>,
    /// For each series so far, its file's place among the table's readings.
    origins: Vec<usize>,
    values: usize,
}

/// A file that has been read, by its place among the table's readings.
struct File {
    index: usize,
    format: Format,
    time: Option<i64>,
    grain: Grain,
}

impl Reader {
    /// `name` appears in errors and in the account of how the file was read.
    pub fn add(
        &mut self,
        name: &str,
        source: impl Read,
        options: &ReadOptions,
    ) -> Result<(), ReadError> {
        let added = Text::new(source).and_then(|text| self.add_text(name, text, options));
        added.map_err(|problem| problem.in_file(name))?;
        let new = &self.table.series[self.origins.len()..];
        self.values += new.iter().map(|series| series.rows.len()).sum::<usize>();
        self.origins.resize(self.table.series.len(), self.table.files.len() - 1);
        match options.most_values.filter(|most| self.values > *most) {
            Some(most) => Err(ParseError::from(Cause::TooManyValues(most)).in_file(name)),
            None => Ok(()),
        }
    }

    pub fn finish(mut self) -> Result<Table, ReadError> {
        check_decimals(&[&self.table])?;
        hosts_by_file::name(&mut self.table, &self.origins);
        for (log, file) in std::mem::take(&mut self.logs) {
            let added = self.add_output(log.finish(), &file);
            added.map_err(|problem| problem.in_file(&self.table.files[file.index].file))?;
        }
        let mut merged = Table::default();
        merged.merge(self.table);
        Ok(merged)
    }

    fn add_text(
        &mut self,
        name: &str,
        text: Text,
        options: &ReadOptions,
    ) -> Result<(), ParseError> {
        let format = options.format.unwrap_or_else(|| match Format::of(text.head()) {
            // Its CSV is a table too, which flags may name the columns of.
            Format::RedisBenchmark if !options.roles.is_empty() => Format::Csv,
            format => format,
        });
        let index = self.table.files.len();
        let file = File { index, format, time: options.time, grain: options.grain };
        let reading = Reading {
            file: name.to_owned(),
            format: format.name().to_owned(),
            ..Reading::default()
        };
        self.table.files.push(reading);
        let output = match format {
            Format::Csv | Format::JsonLines => return self.add_table(format, text, options),
            Format::Cloudwatch => return cloudwatch::read(text, options, &mut self.table),
            Format::Sadf => return sadf::read(text, options, &mut self.table),
            Format::Pgbench if pgbench::is_log(text.head()) => {
                self.add_log(PgbenchLog::read(name, text)?, file);
                return Ok(());
            }
            Format::Pgbench => pgbench::read(text)?,
            Format::Ycsb => ycsb::read(text)?,
            Format::Arangobench => arangobench::read(text)?,
            Format::Asbench => asbench::read(text)?,
            Format::Sysbench => sysbench::read(text)?,
            Format::RedisBenchmark => redis::read(text)?,
            Format::Memtier => memtier::read(text)?,
            Format::Hammerdb => hammerdb::read(text)?,
            Format::Fio => fio::read(text)?,
            Format::Spark => spark::read(text)?,
            Format::HdrLog => hlog::read(text, options.unit.as_deref())?,
        };
        self.add_output(output, &file)
    }

    /// What is no table is refused as that, and not for the first rule of tables that it breaks.
    fn add_table(
        &mut self,
        format: Format,
        text: Text,
        options: &ReadOptions,
    ) -> Result<(), ParseError> {
        let is_json = format == Format::JsonLines;
        let foreign = foreign::recognise(text.head()).filter(|_| options.format.is_none());
        if options.format.is_none() && !is_json && !Grid::is_table(text.head(), options) {
            let nothing = || "it is no table, which has a header and rows of as many cells".into();
            return Err(Cause::UnknownFormat(foreign.unwrap_or_else(nothing)).into());
        }
        let refusal = foreign.map(|why| ParseError::from(Cause::UnknownFormat(why)));
        if is_json && let Some(refusal) = refusal {
            return Err(refusal);
        }
        let grid = if is_json { Grid::of_json(text, options) } else { Grid::of_csv(text, options) };
        // Go's benchmarks print rows of as many cells, and fail only for want of a header.
        let read = grid.and_then(|grid| delimited::read(&grid, options, &mut self.table));
        read.map_err(|error| refusal.unwrap_or(error))
    }

    fn add_log(&mut self, log: PgbenchLog, file: File) {
        self.table.files[file.index].rows = log.rows();
        match self.logs.iter_mut().find(|(other, _)| other.is_same_run(&log)) {
            Some((other, first)) => {
                other.merge(&log);
                let note = format!("one run with {}", self.table.files[first.index].file);
                self.table.files[file.index].notes.push(note);
            }
            None => self.logs.push((log, file)),
        }
    }

    fn add_output(&mut self, mut output: Output, file: &File) -> Result<(), ParseError> {
        let reading = &mut self.table.files[file.index];
        reading.rows += output.rows;
        reading.notes.append(&mut output.notes);
        output.runs.retain(|run| run.unusable.is_some() || !run.is_empty());
        let mut faults = Vec::new();
        for run in &output.runs {
            match (&run.unusable, run.failed) {
                (Some(why), _) => faults.push(format!("{} is left out: {why}", run.name())),
                (None, 0) => {}
                (None, failed) => {
                    faults.push(format!("{}: {failed} operations failed", run.name()))
                }
            }
        }
        if faults.len() > 5 {
            let more = faults.split_off(5).len();
            faults.push(format!("and {more} more"));
        }
        if output.runs.iter().all(|run| run.unusable.is_some()) {
            faults.extend(faults.is_empty().then(|| output.if_empty.to_owned()));
            let why = faults.join("; ").replace(char::is_control, "\u{fffd}");
            return Err(ParseError::no_result(why));
        }
        reading.notes.append(&mut faults);

        reading
            .notes
            .extend((file.grain == Grain::Undated).then(|| "each execution is a run".to_owned()));
        let mut time = file.time;
        let is_dated = output.runs.iter().all(|run| run.start.is_some());
        if is_dated && time.is_some() {
            reading.notes.push("its own times are used, not --time".to_owned());
        } else if !is_dated && time.is_none() && file.grain != Grain::Undated {
            time = Some(when::in_path(&reading.file).ok_or(Cause::NoTime)?);
            reading.notes.push("dated by its name".to_owned());
        }
        for mut run in output.runs {
            run.label(TOOL, file.format.name().to_owned());
            match (file.grain, run.start.or(time)) {
                _ if run.unusable.is_some() => {}
                (Grain::Undated, _) | (_, None) => {
                    self.table.results.extend(run.results(file.index))
                }
                (grain, Some(start)) => self.table.series.extend(run.series(start, grain)),
            }
            run.intervals = Vec::new();
            self.table.runs.push(run);
        }
        Ok(())
    }
}
