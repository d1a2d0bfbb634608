//! The flags that say how to read files, shared by `analyze`, `compare` and `import`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{bail, ensure};
use patchwatch_formats::{
    DateOrder, Decimal, Format, Grain, ReadOptions, Role, Table, check_decimals, drop_lone_labels,
    is_same_metric, parse_when, repeated_settings,
};

use super::files::read_all;

const HEADING: &str = "How to read the files";

/// Files that are read as series over time.
#[derive(Debug, clap::Args)]
pub(crate) struct SeriesArgs {
    /// CSV, JSON Lines or benchmark output, or folders of them; `-` is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// When a file that holds no time was measured: a date, `now`, or `modified` for each file's
    /// own [default: the date in a benchmark file's name]
    #[arg(long, value_name = "WHEN", help_heading = HEADING)]
    time: Option<String>,
    /// Make one point of each benchmark run, not one of each interval that it logged
    #[arg(long, help_heading = HEADING)]
    per_run: bool,
    #[command(flatten)]
    pub(super) how: ReadArgs,
}

/// Overrides for what is otherwise recognised from the files.
#[derive(Debug, clap::Args)]
pub(crate) struct ReadArgs {
    /// csv, jsonl, ycsb, arangobench, asbench, pgbench, sysbench, redis-benchmark, memtier, hammerdb,
    /// fio, spark, hlog, sadf or cloudwatch [default: by content]
    #[arg(long, value_name = "FORMAT", help_heading = HEADING)]
    format: Option<Format>,
    /// Higher values are better, as with throughput: in every metric of a table, or in those named
    #[arg(long, value_name = "METRIC", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "", value_delimiter = ',', help_heading = HEADING)]
    higher_is_better: Vec<String>,
    /// Lower values are better, whatever the column is called
    #[arg(long, value_name = "METRIC", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "", value_delimiter = ',', help_heading = HEADING)]
    lower_is_better: Vec<String>,
    /// What the values measure [default: the value column's name]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    metric: Option<String>,
    /// The unit of the values, where the format does not record it
    #[arg(long, help_heading = HEADING)]
    unit: Option<String>,
    /// The column of times
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    time_column: Option<String>,
    /// A column of measurements; may be repeated
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    value_column: Vec<String>,
    /// The columns of measurements are named for this label, such as `host`, not for metrics
    #[arg(long, value_name = "LABEL", help_heading = HEADING)]
    columns_are: Option<String>,
    /// The column of host names
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    host_column: Option<String>,
    /// The column of instance types
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    instance_type_column: Option<String>,
    /// The column of queries or test cases
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    workload_column: Option<String>,
    /// The column of software versions, each compared only with itself
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    version_column: Option<String>,
    /// The column of patch levels
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    patch_column: Option<String>,
    /// The column of requests a second
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    load_column: Option<String>,
    /// The column that names each row's metric
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    metric_column: Option<String>,
    /// A column that tells series apart; may be repeated
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    label_column: Vec<String>,
    /// A column to leave out; may be repeated
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    ignore_column: Vec<String>,
    /// Take values that only grow as they are, and not as a counter's
    #[arg(long, help_heading = HEADING)]
    no_counters: bool,
    /// The separator: one character, or `tab`
    #[arg(long, value_name = "CHAR", value_parser = delimiter, help_heading = HEADING)]
    delimiter: Option<u8>,
    /// Whether 03/01/2018 has the day or the month first
    #[arg(long, value_name = "ORDER", help_heading = HEADING)]
    date_order: Option<Order>,
    /// The decimal mark
    #[arg(long, value_name = "MARK", help_heading = HEADING)]
    decimal: Option<DecimalMark>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Order {
    Dmy,
    Mdy,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum DecimalMark {
    Point,
    Comma,
}

impl SeriesArgs {
    /// Reads every file into one table, or fails with nothing read.
    pub(crate) fn read(&self, most_values: Option<usize>) -> anyhow::Result<Table> {
        let grain = if self.per_run { Grain::Runs } else { Grain::Intervals };
        let mut options = ReadOptions { most_values, ..self.how.options(grain)? };
        let by_modified = self.time.as_deref() == Some("modified");
        options.time = match self.time.as_deref().filter(|_| !by_modified) {
            None => None,
            Some("now") => Some(chrono::Utc::now().timestamp_millis()),
            Some(text) => match parse_when(text, self.how.date_order()) {
                Ok(when) => Some(when.time),
                Err(_) => bail!(
                    "--time {text:?} is not a clear date; write 2018-01-03, 2018-01-03T14:00:00Z, \
                     now or modified"
                ),
            },
        };
        let table = read_all(&self.files, &options, by_modified)?;
        self.how.check_ignored(&[&table]).map(|()| table)
    }
}

impl ReadArgs {
    /// Reads what each run on each side measured.
    pub(crate) fn read_sides(&self, sides: [&[PathBuf]; 2]) -> anyhow::Result<[Table; 2]> {
        let read = |options: &ReadOptions| {
            let [mut before, mut after] =
                [read_all(sides[0], options, false)?, read_all(sides[1], options, false)?];
            check_decimals(&[&before, &after])?;
            self.check_ignored(&[&before, &after])?;
            drop_lone_labels(&mut before, &after);
            drop_lone_labels(&mut after, &before);
            anyhow::Ok([before, after])
        };
        let options = self.options(Grain::Undated)?;
        let tables = read(&options)?;
        let settings = repeated_settings(tables.each_ref());
        if settings.is_empty() || !self.value_column.is_empty() {
            return Ok(tables);
        }
        let finding = format!("{} takes the same values on both sides", settings.join(", "));
        let can_be_read_again =
            sides.iter().copied().flatten().all(|path| path.is_file() || path.is_dir());
        ensure!(
            can_be_read_again,
            "{finding}; give it as --label-column if it is a setting, or name the measurements with --value-column"
        );
        let mut tables = read(&ReadOptions { settings, ..options })?;
        let note = format!("{finding}, so it names the test case (--value-column overrules that)");
        tables[0].files.iter_mut().take(1).for_each(|file| file.notes.push(note.clone()));
        Ok(tables)
    }

    /// A column to ignore that no file has is a misspelling.
    fn check_ignored(&self, tables: &[&Table]) -> anyhow::Result<()> {
        let files = tables.iter().flat_map(|table| &table.files);
        let columns =
            BTreeSet::from_iter(files.flat_map(|file| &file.columns).map(|column| &column.name));
        for name in self.ignore_column.iter().filter(|_| !columns.is_empty()) {
            let is_there = columns.iter().any(|column| is_same_metric(column, name));
            ensure!(
                is_there,
                "--ignore-column names {name:?}, but the columns are {:?}",
                Vec::from_iter(columns.iter().take(30))
            );
        }
        Ok(())
    }

    pub(super) fn date_order(&self) -> Option<DateOrder> {
        self.date_order.map(|order| match order {
            Order::Dmy => DateOrder::DayFirst,
            Order::Mdy => DateOrder::MonthFirst,
        })
    }

    fn options(&self, grain: Grain) -> anyhow::Result<ReadOptions> {
        let (higher, lower) = (&self.higher_is_better, &self.lower_is_better);
        ensure!(
            !higher.iter().any(|name| lower.contains(name)),
            "--higher-is-better and --lower-is-better contradict each other; name the metrics of \
             one, as in --higher-is-better=tps"
        );
        let directions = higher.iter().map(|name| (name.clone(), true));
        let directions = directions.chain(lower.iter().map(|name| (name.clone(), false)));
        let (all, directions): (Vec<_>, _) = directions.partition(|(name, _)| name.is_empty());
        let named = [
            (self.time_column.as_slice(), Role::Time),
            (self.value_column.as_slice(), Role::Value),
            (self.host_column.as_slice(), Role::Host),
            (self.instance_type_column.as_slice(), Role::InstanceType),
            (self.workload_column.as_slice(), Role::Workload),
            (self.version_column.as_slice(), Role::Version),
            (self.patch_column.as_slice(), Role::Patch),
            (self.load_column.as_slice(), Role::Load),
            (self.metric_column.as_slice(), Role::Metric),
            (self.label_column.as_slice(), Role::Label),
            (self.ignore_column.as_slice(), Role::Ignored),
        ];
        let roles = named
            .into_iter()
            .flat_map(|(names, role)| names.iter().map(move |name| (name.clone(), role)));
        Ok(ReadOptions {
            format: self.format,
            time: None,
            grain,
            roles: roles.collect(),
            metric: self.metric.clone(),
            unit: self.unit.clone(),
            higher_is_better: all.first().map(|(_, higher)| *higher),
            directions,
            columns_are: self.columns_are.clone(),
            settings: Vec::new(),
            most_values: None,
            no_counters: self.no_counters,
            delimiter: self.delimiter,
            date_order: self.date_order(),
            decimal: self.decimal.map(|mark| match mark {
                DecimalMark::Point => Decimal::Point,
                DecimalMark::Comma => Decimal::Comma,
            }),
        })
    }
}

fn delimiter(text: &str) -> anyhow::Result<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] => Ok(*byte),
        _ => bail!("give one ASCII character, or `tab`"),
    }
}
