//! The flags that say how to read files, shared by `analyze` and `import`.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use patchwatch_formats::{DateOrder, Decimal, ReadOptions, Role, Table};

const HEADING: &str = "How to read the files";

/// Files, and overrides for what is otherwise recognised from them.
#[derive(Debug, clap::Args)]
pub(crate) struct ReadArgs {
    /// CSV files with `time` and `value` columns; `-` is standard input
    #[arg(value_name = "FILE", required = true)]
    files: Vec<PathBuf>,
    /// Higher values are better, as with throughput
    #[arg(long, help_heading = HEADING)]
    higher_is_better: bool,
    /// Lower values are better, whatever the column is called
    #[arg(long, conflicts_with = "higher_is_better", help_heading = HEADING)]
    lower_is_better: bool,
    /// What the values measure [default: the value column's name]
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    metric: Option<String>,
    /// The unit of the values
    #[arg(long, help_heading = HEADING)]
    unit: Option<String>,
    /// The column of times
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    time_column: Option<String>,
    /// The column of measurements
    #[arg(long, value_name = "NAME", help_heading = HEADING)]
    value_column: Option<String>,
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
    /// The separator: one character, or `tab`
    #[arg(long, value_name = "CHAR", value_parser = delimiter, help_heading = HEADING)]
    delimiter: Option<u8>,
    /// Whether 03/01/2018 has the day or the month first
    #[arg(long, value_name = "ORDER", help_heading = HEADING)]
    date_order: Option<Order>,
    /// The decimal mark
    #[arg(long, value_name = "MARK", help_heading = HEADING)]
    decimal: Option<Mark>,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Order {
    Dmy,
    Mdy,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Mark {
    Point,
    Comma,
}

impl ReadArgs {
    /// Reads every file into one table, or fails with nothing read.
    pub(crate) fn read(&self) -> anyhow::Result<Table> {
        let options = self.options();
        let mut all = Table::default();
        for path in &self.files {
            let bytes = contents(path).with_context(|| format!("cannot read {path:?}"))?;
            let table = patchwatch_formats::read(&path.to_string_lossy(), &bytes, &options)?;
            all.series.extend(table.series);
            all.files.extend(table.files);
        }
        let mut merged = Table::default();
        merged.merge(all);
        Ok(merged)
    }

    pub(super) fn date_order(&self) -> Option<DateOrder> {
        self.date_order.map(|order| match order {
            Order::Dmy => DateOrder::DayFirst,
            Order::Mdy => DateOrder::MonthFirst,
        })
    }

    fn options(&self) -> ReadOptions {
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
        ReadOptions {
            roles: roles.collect(),
            metric: self.metric.clone(),
            unit: self.unit.clone(),
            higher_is_better: (self.higher_is_better || self.lower_is_better)
                .then_some(self.higher_is_better),
            delimiter: self.delimiter,
            date_order: self.date_order(),
            decimal: self.decimal.map(|mark| match mark {
                Mark::Point => Decimal::Point,
                Mark::Comma => Decimal::Comma,
            }),
        }
    }
}

fn contents(path: &Path) -> std::io::Result<Vec<u8>> {
    if path != Path::new("-") {
        return std::fs::read(path);
    }
    let mut bytes = Vec::new();
    std::io::stdin().read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn delimiter(text: &str) -> anyhow::Result<u8> {
    match text.as_bytes() {
        b"tab" | b"\\t" => Ok(b'\t'),
        [byte] => Ok(*byte),
        _ => bail!("give one ASCII character, or `tab`"),
    }
}
