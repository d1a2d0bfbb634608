//! What files hold, in a plain form that can be stored and judged later.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_analysis::{
    Dataset, Labels, LevelReading, PatchEvent, Point, RunResult, Series, events_from_levels, label,
};
use serde::{Deserialize, Serialize};

use crate::{Role, Run, units};

/// The measurements of one or more files.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub series: Vec<TableSeries>,
    /// How each file was read.
    #[serde(default)]
    pub files: Vec<Reading>,
    /// The totals of the benchmark runs behind the series.
    #[serde(skip)]
    pub runs: Vec<Run>,
    /// What each run measured, if the files were read as [`Grain::Undated`](crate::Grain).
    #[serde(skip)]
    pub results: Vec<RunResult>,
}

/// One metric of one thing over time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableSeries {
    pub labels: Labels,
    pub metric: String,
    pub unit: Option<String>,
    pub higher_is_better: bool,
    pub rows: Vec<Row>,
}

/// One measurement. Several may share a time.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// Unix milliseconds.
    pub time: i64,
    pub value: f64,
    /// Requests a second.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load: Option<f64>,
    /// The host's patch level.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub patch: Option<String>,
}

/// How one file was read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub file: String,
    pub format: String,
    /// Rows that held a measurement: of a table, or of a log.
    pub rows: usize,
    /// Values that were missing.
    pub gaps: usize,
    pub columns: Vec<Column>,
    /// Choices that the reader made, such as the order of day and month.
    pub notes: Vec<String>,
}

/// One column, and what it was taken for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub role: Role,
}

impl Table {
    /// Adds another table. Series that agree in labels, metric, unit and direction become one.
    pub fn merge(&mut self, other: Self) {
        let mut merged: BTreeMap<_, TableSeries> = BTreeMap::new();
        let mut all: Vec<_> = self.series.drain(..).chain(other.series).collect();
        units::unify_series(&mut all);
        for mut series in all {
            let TableSeries { labels, metric, unit, higher_is_better, .. } = &series;
            let key = (labels.clone(), metric.clone(), unit.clone(), *higher_is_better);
            merged.entry(key).and_modify(|all| all.rows.append(&mut series.rows)).or_insert(series);
        }
        self.series = merged.into_values().collect();
        for series in &mut self.series {
            series.rows.sort_by(|a, b| a.time.cmp(&b.time).then(a.value.total_cmp(&b.value)));
        }
        self.files.extend(other.files);
        self.runs.extend(other.runs);
        self.results.extend(other.results);
    }

    /// The series, and an event for each change of patch level.
    pub fn to_dataset(&self) -> Dataset {
        let series: Vec<_> = self.series.iter().map(to_series).collect();
        Dataset {
            events: [self.events(), patchwatch_analysis::role_changes(&series)].concat(),
            series,
        }
    }

    fn events(&self) -> Vec<PatchEvent> {
        let machines = self.machines();
        let names: Vec<_> = machines.iter().map(|machine| format!("{machine:?}")).collect();
        let readings = self.series.iter().zip(&names).flat_map(|(series, host)| {
            series.rows.iter().filter_map(move |row| {
                Some(LevelReading { host, time: row.time, level: row.patch.as_deref()? })
            })
        });
        let mut events = events_from_levels(readings);
        let by_name: BTreeMap<_, _> = names.iter().zip(&machines).collect();
        for event in &mut events {
            if let Some(&machine) = event.host.as_ref().and_then(|name| by_name.get(name)) {
                event.selector = machine.clone();
                event.host = event.selector.remove(label::HOST);
            }
        }
        events
    }

    /// For each series, the labels that identify the machine whose patch level it records.
    fn machines(&self) -> Vec<Labels> {
        let mut types: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for TableSeries { labels, .. } in &self.series {
            let seen = types.entry(labels.get(label::HOST)).or_default();
            seen.insert(labels.get(label::INSTANCE_TYPE));
        }
        let machine = |series: &TableSeries| {
            let mut labels = series.labels.clone();
            if let Some(host) = series.labels.get(label::HOST) {
                // A name such as `vm0` may be used once for each instance type.
                let reused = types[&Some(host)].len() > 1;
                labels.retain(|name, _| {
                    name == label::HOST || reused && name == label::INSTANCE_TYPE
                });
            }
            labels
        };
        self.series.iter().map(machine).collect()
    }
}

fn to_series(series: &TableSeries) -> Series {
    let point = |row: &Row| Point { time: row.time, value: row.value, load: row.load };
    Series {
        labels: series.labels.clone(),
        metric: series.metric.clone(),
        unit: series.unit.clone(),
        higher_is_better: series.higher_is_better,
        points: series.rows.iter().map(point).collect(),
        error_pct: 0.0,
    }
}
