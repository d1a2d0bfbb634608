//! fio's JSON and JSON+ reports, from versions 2 and 3.

use std::collections::BTreeMap;

use patchwatch_analysis::{LATENCY_MEAN, Labels, THROUGHPUT, label};
use serde_json::Value;

use super::{Mean, Output};
use crate::Run;
use crate::distribution::Distribution;
use crate::error::ParseError;
use crate::json::{self, OtherLines, figure, scalar};
use crate::number::{millis, printed};
use crate::run::{LATENCY_MAX, percentile_name};
use crate::text::Text;

pub(crate) const VERSION_KEY: &str = "\"fio version\"";

const DIRECTIONS: [&str; 5] = ["read", "write", "trim", "mixed", "sync"];
/// Job options that become labels, since a job is often rerun under one name with other values for
/// them.
const SETTINGS: [&str; 10] = [
    "rw",
    "bs",
    "iodepth",
    "numjobs",
    "ioengine",
    "direct",
    "rwmixread",
    "fsync",
    "fdatasync",
    "rate_iops",
];
const PERCENTILES: [f64; 5] = [50.0, 90.0, 95.0, 99.0, 99.9];

pub(crate) fn is_report(head: &str) -> bool {
    head.contains(VERSION_KEY)
}

pub(crate) fn read(text: Text) -> Result<Output, ParseError> {
    let mut output = Output::new("no fio job did any I/O; run it with --output-format=json");
    let (mut execution, mut previous_end) = (0, None);
    json::documents(text, OtherLines::Skipped, |_, report| {
        let end =
            figure(&report["timestamp_ms"]).map(|ms| ms / 1e3).or(figure(&report["timestamp"]));
        let end = end.and_then(millis);
        let parts = parts(&report);
        let longest = parts.values().flatten().filter_map(|part| figure(&part.figures["runtime"]));
        let longest = longest.fold(0.0, f64::max) as i64;
        // With --status-interval each report covers the run so far, and replaces the one before.
        if end.zip(previous_end).is_some_and(|(end, before)| end - longest < before && before < end)
        {
            output.runs.retain(|run| run.execution != execution);
        } else {
            execution += 1;
        }
        previous_end = end;
        for (labels, parts) in parts {
            output.rows += parts.len();
            let run = Run { labels, execution, start: end, ..Run::of_stream(None) };
            let run = merged(run, &parts, &mut output);
            output.runs.push(run);
        }
        Ok(())
    })?;
    Ok(output)
}

/// One direction of one job.
struct JobDirection<'a> {
    figures: &'a Value,
    error: u64,
}

/// The directions that did anything. Without `group_reporting`, each clone of a job has its own.
fn parts(report: &Value) -> BTreeMap<Labels, Vec<JobDirection<'_>>> {
    let mut parts: BTreeMap<_, Vec<_>> = BTreeMap::new();
    let jobs = report["jobs"].as_array().or(report["client_stats"].as_array());
    for job in jobs.into_iter().flatten().filter(|job| job["jobname"] != "All clients") {
        let error = job["error"].as_u64().unwrap_or(0);
        let mut used = DIRECTIONS.to_vec();
        used.retain(|direction| work(&job[direction]) > Some(0.0));
        let mut streams: Vec<_> = used.into_iter().map(Some).collect();
        streams.extend((streams.is_empty() && error != 0).then_some(None));
        for direction in streams {
            let mut run = Run::of_stream(direction);
            run.label(label::WORKLOAD, scalar(&job["jobname"]));
            run.label(label::HOST, scalar(&job["hostname"]));
            for name in SETTINGS {
                let shared = || scalar(&report["global options"][name]);
                run.label(name, scalar(&job["job options"][name]).or_else(shared));
            }
            let figures = &job[direction.unwrap_or_default()];
            parts.entry(run.labels).or_default().push(JobDirection { figures, error });
        }
    }
    parts
}

fn merged(mut run: Run, parts: &[JobDirection], output: &mut Output) -> Run {
    let total = |key| parts.iter().map(|part| figure(&part.figures[key])).sum::<Option<f64>>();
    // Of syncs, only the timings are counted.
    let timed =
        parts.iter().filter_map(|part| figure(&part.figures["lat_ns"]["N"])).reduce(|a, b| a + b);
    run.count = total("total_ios").filter(|count| *count > 0.0).or(timed).map(|count| count as u64);
    run.set(THROUGHPUT, total("iops"));
    let error = parts.iter().find(|part| part.error != 0);
    run.unusable = error.map(|part| format!("fio reported error {}", part.error));

    let (mut mean, mut max, mut bins) = (Mean::default(), None, Distribution::default());
    for part in parts {
        let (latency, scale) = latency(part.figures, is_submitted(part.figures));
        if let Some((work, value)) = work(part.figures).zip(figure(&latency["mean"])) {
            mean.add(work, value * scale);
        }
        max = figure(&latency["max"]).map(|most| (most * scale).max(max.unwrap_or(0.0))).or(max);
        let (latency, scale) = with_percentiles(part.figures);
        // Version 2 names its bins by index, not by latency.
        for (nanos, count) in
            latency["bins"].as_object().filter(|_| scale < 1.0).into_iter().flatten()
        {
            if let (Ok(nanos), Some(count)) = (nanos.parse(), count.as_u64()) {
                bins.add(nanos, nanos, count, nanos as f64);
            }
        }
    }
    if let [only] = parts {
        let (latency, scale) = with_percentiles(only.figures);
        if is_submitted(only.figures) && self::latency(only.figures, true).0["percentile"].is_null()
        {
            output.note("its means count submission time, but its percentiles only with --lat_percentiles=1");
        }
        for (percent, value) in latency["percentile"].as_object().into_iter().flatten() {
            if let Some(percent) = printed(percent).filter(|percent| PERCENTILES.contains(percent))
            {
                run.set(&percentile_name(percent), figure(value).map(|value| value * scale));
            }
        }
    } else if bins.count() > 0 {
        run.figures.extend(bins.full(1e-3));
    } else {
        output.note("percentiles of a job's clones cannot be merged; use group_reporting or json+");
    }
    run.set(LATENCY_MEAN, mean.get());
    run.set(LATENCY_MAX, max);
    run
}

fn work(figures: &Value) -> Option<f64> {
    figure(&figures["io_bytes"]).or(figure(&figures["lat_ns"]["N"]))
}

/// Whether submitting is timed apart from completing, as with an asynchronous engine. It is the
/// system call, and so what a mitigation slows most.
fn is_submitted(figures: &Value) -> bool {
    ["slat_ns", "slat"].iter().any(|key| figure(&figures[key]["mean"]) > Some(0.0))
}

/// The `total` latency or else that of completion, and the microseconds in its unit. Syncs have only a total.
fn latency(figures: &Value, total: bool) -> (&Value, f64) {
    let keys = [("clat_ns", 1e-3), ("clat", 1.0), ("lat_ns", 1e-3), ("lat", 1.0)];
    let mut found =
        keys.into_iter().skip(if total { 2 } else { 0 }).map(|(key, scale)| (&figures[key], scale));
    found.find(|(latency, _)| !latency.is_null()).unwrap_or((&Value::Null, 1.0))
}

fn with_percentiles(figures: &Value) -> (&Value, f64) {
    Some(latency(figures, true))
        .filter(|(total, _)| !total["percentile"].is_null())
        .unwrap_or(latency(figures, false))
}
