//! The report of `memtier_benchmark --json-out-file`.

use patchwatch_analysis::{LATENCY_MEAN, THROUGHPUT};
use serde_json::{Map, Value};

use super::{Mean, Output};
use crate::Run;
use crate::error::ParseError;
use crate::json::{self, OtherLines, figure, scalar};
use crate::number::{millis, printed};
use crate::run::{LATENCY_MAX, RunInterval, judged_percentile, percentile_name};
use crate::text::Text;

/// Each with its default, unless it always names the test case.
const SETTINGS: [(&str, &str); 11] = [
    ("threads", ""),
    ("clients", ""),
    ("pipeline", ""),
    ("ratio", ""),
    ("data_size", ""),
    ("data_size_range", "0:0"),
    ("protocol", "redis"),
    ("tls", "false"),
    ("rate_limit", "0"),
    ("key_maximum", "10000000"),
    ("key_pattern", "R:R"),
];
const TOTALS: &str = "Totals";
/// With `--run-count`, it reports each run only under `--print-all-runs`, and else their average.
const SECTIONS: [&str; 3] = ["RUN #", "AGGREGATED AVERAGE", "ALL STATS"];

pub(crate) fn is_report(head: &str) -> bool {
    head.contains("\"run information\"") || head.contains("\"ALL STATS\"")
}

pub(crate) fn read(text: Text) -> Result<Output, ParseError> {
    let (mut output, mut execution) = (Output::new("memtier_benchmark counted no operation"), 0);
    json::documents(text, OtherLines::Skipped, |_, report| {
        let named = |start: &str| {
            Vec::from_iter(members(&report).filter(|(name, _)| name.starts_with(start)))
        };
        for (title, section) in
            SECTIONS.map(named).into_iter().find(|found| !found.is_empty()).unwrap_or_default()
        {
            if title.starts_with(SECTIONS[1]) {
                output.note("the average of its runs counts as one, and its best and worst are left out; --print-all-runs gives each");
            }
            for (command, figures) in members(section).filter(|(command, figures)| {
                // A command at zero was not in the mix, but a total of zero is a stall.
                figure(&figures["Ops/sec"]).is_some_and(|rate| rate > 0.0 || *command == TOTALS)
            }) {
                let mut run =
                    Run { execution, ..of_command(command, figures, &section["Runtime"]) };
                for (name, default) in SETTINGS {
                    run.setting(name, scalar(&report["configuration"][name]).as_deref(), default);
                }
                if command == TOTALS {
                    run.set(LATENCY_MEAN, mean_of_commands(section));
                }
                output.rows += run.intervals.len().max(1);
                output.runs.push(run);
            }
            execution += 1;
        }
        Ok(())
    })?;
    Ok(output)
}

fn of_command(command: &str, figures: &Value, runtime: &Value) -> Run {
    let mut run = Run::of_stream(Some(command).filter(|name| *name != TOTALS));
    run.start = figure(&runtime["Start time"]).and_then(|ms| millis(ms / 1e3));
    run.count = figure(&figures["Count"]).map(|count| count as u64);
    run.set(THROUGHPUT, figure(&figures["Ops/sec"]));
    run.is_stalled = figure(&figures["Ops/sec"]) == Some(0.0);
    run.set(LATENCY_MEAN, mean(figures));
    run.set(LATENCY_MAX, micros(&figures["Max Latency"]));
    percentiles(&figures["Percentile Latencies"])
        .for_each(|(percent, value)| run.set(&percentile_name(percent), value));
    let duration = figure(&runtime["Total duration"]).map_or(i64::MAX, |ms| ms as i64);
    for (second, one) in members(&figures["Time-Serie"]) {
        let Some(offset) = printed(second).and_then(millis) else { continue };
        let millis = (duration - offset).clamp(1, 1000);
        let mut figures = Vec::from_iter(
            percentiles(one)
                .filter_map(|(percent, value)| Some((judged_percentile(percent)?, value))),
        );
        figures.extend(micros(&one["Average Latency"]).map(|mean| (LATENCY_MEAN, mean)));
        figures
            .extend(figure(&one["Count"]).map(|count| (THROUGHPUT, count * 1e3 / millis as f64)));
        run.intervals.push(RunInterval { offset, millis, figures });
    }
    run
}

/// Some releases round the mean of all commands down to whole milliseconds.
fn mean_of_commands(section: &Value) -> Option<f64> {
    let mut all = Mean::default();
    for (_, figures) in members(section).filter(|(command, _)| *command != TOTALS) {
        if let Some((rate, mean)) = figure(&figures["Ops/sec"]).zip(mean(figures)) {
            all.add(rate, mean);
        }
    }
    all.get()
}

fn mean(figures: &Value) -> Option<f64> {
    micros(&figures["Average Latency"]).or(micros(&figures["Latency"]))
}

/// Those under keys such as `p99.90`, in microseconds.
fn percentiles(figures: &Value) -> impl Iterator<Item = (f64, f64)> {
    members(figures).filter_map(|(key, value)| printed(key.strip_prefix('p')?).zip(micros(value)))
}

fn micros(millis: &Value) -> Option<f64> {
    figure(millis).map(|millis| millis * 1e3)
}

fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flat_map(Map::iter)
}
