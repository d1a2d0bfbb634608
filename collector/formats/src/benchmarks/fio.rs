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

const DIRECTIONS: [&str; 4] = ["read", "write", "trim", "mixed"];
/// Job options that become labels, since a job is often rerun under one name with other values for
/// them.
const SETTINGS: [&str; 4] = ["rw", "bs", "iodepth", "numjobs"];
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
        used.retain(|direction| figure(&job[direction]["io_bytes"]) > Some(0.0));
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
    run.count = total("total_ios").map(|count| count as u64);
    run.set(THROUGHPUT, total("iops"));
    let error = parts.iter().find(|part| part.error != 0);
    run.unusable = error.map(|part| format!("fio reported error {}", part.error));

    let (mut mean, mut max, mut bins) = (Mean::default(), None, Distribution::default());
    for part in parts {
        let (latency, scale) = completion(part.figures);
        if let Some((bytes, value)) =
            figure(&part.figures["io_bytes"]).zip(figure(&latency["mean"]))
        {
            mean.add(bytes, value * scale);
        }
        max = figure(&latency["max"]).map(|most| (most * scale).max(max.unwrap_or(0.0))).or(max);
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
        let (latency, scale) = completion(only.figures);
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

/// The completion latency, and the microseconds in its unit.
fn completion(figures: &Value) -> (&Value, f64) {
    figures.get("clat_ns").map_or((&figures["clat"], 1.0), |latency| (latency, 1e-3))
}
