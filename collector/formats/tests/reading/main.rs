//! Every format, on real output where it can be kept here, and on damaged input.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail their test by panicking")]

mod benchmarks;
mod csv;
mod damaged;
mod databases;
mod mistakes;
mod monitoring;
mod published;
mod samples;
mod tables;

use patchwatch_formats::{ReadOptions, Run, Table, TableSeries, read};

/// 2018-01-03.
const TIME: i64 = 1_514_937_600_000;

fn dated() -> ReadOptions {
    ReadOptions { time: Some(TIME), ..ReadOptions::default() }
}

fn fixture(name: &str) -> String {
    std::fs::read_to_string(format!("{}/fixtures/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

#[track_caller]
fn output(text: &str) -> Table {
    read("f", text.as_bytes(), &dated()).unwrap()
}

#[track_caller]
fn refusal(text: &str) -> String {
    read("f", text.as_bytes(), &dated()).unwrap_err().to_string()
}

#[track_caller]
fn run<'a>(table: &'a Table, name: &str) -> &'a Run {
    let found = table.runs.iter().find(|run| run.name() == name);
    found.unwrap_or_else(|| panic!("no {name} in {:?}", table.runs))
}

#[track_caller]
fn series<'a>(table: &'a Table, stream: Option<&str>, metric: &str) -> &'a TableSeries {
    let is_it = |series: &&TableSeries| {
        series.metric == metric && series.labels.get("stream").map(String::as_str) == stream
    };
    table.series.iter().find(is_it).unwrap()
}

fn values(series: &TableSeries) -> Vec<f64> {
    series.rows.iter().map(|row| row.value).collect()
}

#[track_caller]
fn says(table: &Table, words: &str) {
    assert!(table.files[0].notes.iter().any(|note| note.contains(words)), "{:?}", table.files);
}

/// Asserts a run's figures, each to within a share of itself.
#[track_caller]
fn has_figures(run: &Run, share: f64, figures: &[(&str, f64)]) {
    for (metric, expected) in figures {
        let found = run.figures.get(*metric).copied().unwrap_or(f64::NAN);
        assert!((found / expected - 1.0).abs() <= share, "{metric} is not {expected} in {run:?}");
    }
}
