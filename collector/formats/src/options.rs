//! What the user may say about a file instead of leaving it to be recognised.

use serde::{Deserialize, Serialize};

use crate::Format;

/// Overrides. The default recognises everything from the file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReadOptions {
    pub format: Option<Format>,
    /// When a file that holds no time was measured, in Unix milliseconds.
    pub time: Option<i64>,
    pub grain: Grain,
    /// Column names with the role that each must take.
    pub roles: Vec<(String, Role)>,
    pub metric: Option<String>,
    pub unit: Option<String>,
    pub higher_is_better: Option<bool>,
    /// Metrics with whether higher is better, which outrank `higher_is_better`.
    pub directions: Vec<(String, bool)>,
    /// The label whose values a wide table's columns are named for, if not for metrics.
    pub columns_are: Option<String>,
    /// Metrics that turned out to be settings. A column of such a name names test cases.
    pub settings: Vec<String>,
    /// Values that only grow are levels all the same.
    pub no_counters: bool,
    pub delimiter: Option<u8>,
    pub date_order: Option<DateOrder>,
    pub decimal: Option<Decimal>,
    /// Reading stops as soon as the files are seen to hold more values.
    pub most_values: Option<usize>,
}

/// What benchmark runs are turned into.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Grain {
    /// Series with a point for each interval that a run logged.
    #[default]
    Intervals,
    /// Series with a point for each run.
    Runs,
    /// [`Table::results`](crate::Table::results) in place of series, for which no time is needed.
    Undated,
}

/// What a column is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Time,
    /// The hour, where the time column holds only the date.
    TimeOfDay,
    Value,
    Host,
    InstanceType,
    Workload,
    Version,
    Patch,
    Load,
    Metric,
    Unit,
    /// Says which run a row belongs to, where runs are compared.
    Run,
    /// Names a series, under the column's own name.
    Label,
    Ignored,
}

/// How to read a date such as 03/01/2018.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

/// The decimal mark. The other one separates thousands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    Point,
    Comma,
}

impl Role {
    /// The role's name, which is also its column's usual one.
    pub fn name(self) -> &'static str {
        match self {
            Self::Time => "time",
            Self::TimeOfDay => "time_of_day",
            Self::Value => "value",
            Self::Host => "host",
            Self::InstanceType => "instance_type",
            Self::Workload => "workload",
            Self::Version => "version",
            Self::Patch => "patch",
            Self::Load => "load",
            Self::Metric => "metric",
            Self::Unit => "unit",
            Self::Run => "run",
            Self::Label => "label",
            Self::Ignored => "ignored",
        }
    }

    pub(crate) fn flag(self) -> &'static str {
        match self {
            Self::Time | Self::TimeOfDay => "--time-column",
            Self::Value => "--value-column",
            Self::Host => "--host-column",
            Self::InstanceType => "--instance-type-column",
            Self::Workload => "--workload-column",
            Self::Version => "--version-column",
            Self::Patch => "--patch-column",
            Self::Load => "--load-column",
            Self::Metric => "--metric-column",
            Self::Unit => "--unit",
            Self::Label => "--label-column",
            Self::Run | Self::Ignored => "--ignore-column",
        }
    }
}
