//! What files hold, in a plain form that can be stored and judged later.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};
use patchwatch_analysis::words::some_of;
use patchwatch_analysis::{
    Dataset, EventKind, Labels, LevelReading, PatchEvent, Point, RunResult, Series,
    events_from_levels, label,
};
use serde::{Deserialize, Serialize};

use crate::decimals::Decimals;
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
    /// The metrics of which nothing said whether higher is better.
    #[serde(skip)]
    pub assumed_directions: BTreeSet<String>,
    /// The patch levels of rows that had no value.
    #[serde(skip)]
    pub levels_of_gaps: BTreeSet<String>,
    #[serde(skip)]
    pub decimals: Decimals,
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
    /// The reboots that it records.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restarts: Vec<Restart>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Restart {
    pub host: String,
    pub time: DateTime<Utc>,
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
        self.assumed_directions.extend(other.assumed_directions);
        self.levels_of_gaps.extend(other.levels_of_gaps);
        self.decimals.whole.extend(other.decimals.whole);
        self.decimals.guessed.extend(other.decimals.guessed);
    }

    /// The series, and an event for each change of patch level.
    pub fn to_dataset(&self) -> Dataset {
        let series: Vec<_> = self.series.iter().map(to_series).collect();
        let restarts =
            self.files.iter().flat_map(|file| &file.restarts).map(|Restart { host, time }| {
                PatchEvent {
                    time: time.timestamp_millis(),
                    kind: EventKind::Restarted,
                    host: Some(host.clone()),
                    ..PatchEvent::default()
                }
            });
        Dataset {
            events: [self.events(), patchwatch_analysis::role_changes(&series), restarts.collect()]
                .concat(),
            series,
        }
    }

    /// Why its patch levels make no rollout, given that they make none.
    pub fn why_no_rollout(&self) -> String {
        let rows = || self.series.iter().flat_map(|series| &series.rows);
        let levels: BTreeSet<_> = rows().filter_map(|row| row.patch.as_ref()).collect();
        let unmeasured =
            Vec::from_iter(self.levels_of_gaps.iter().filter(|level| !levels.contains(level)));
        let is_mixed = |series: &TableSeries| {
            series
                .rows
                .windows(2)
                .any(|pair| pair[0].time == pair[1].time && pair[0].patch != pair[1].patch)
        };
        let names = some_of(&Vec::from_iter(&levels));
        if !unmeasured.is_empty() {
            format!(
                "no row at the patch level {} has a value, so those hosts were not measured",
                some_of(&unmeasured)
            )
        } else if self.series.iter().any(is_mixed) {
            "rows that share a time are at different patch levels, and nothing tells their hosts apart; add a `host` \
             column, or name it with --host-column".into()
        } else if levels.len() > 1 {
            format!(
                "no host goes from an older to a newer one of the levels {names}; give a date with --patch-at, or use `compare`"
            )
        } else if levels.len() == 1 {
            format!(
                "every row is at the patch level {names}; add rows from the other side of the patch, or give a date with --patch-at"
            )
        } else {
            "give a date with --patch-at, or a `patch` column that changes".into()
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
