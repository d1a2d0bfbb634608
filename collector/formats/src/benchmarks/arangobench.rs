//! What arangobench prints, and its JSON report.

use patchwatch_analysis::{LATENCY_MEAN, THROUGHPUT, label};
use serde_json::{Map, Value};

use super::{Output, between};
use crate::Run;
use crate::error::ParseError;
use crate::json::{self, OtherLines, figure, scalar};
use crate::number::printed;
use crate::run::LATENCY_MAX;
use crate::text::Text;

const FIRST_LINE: &str = "Total number of operations:";

/// Only runs that agree in these can be compared: the label, its printed name and its JSON key.
const SETTINGS: [(&str, &str, &str); 5] = [
    (label::WORKLOAD, "Test case:", "testCase"),
    ("complexity", "complexity:", "complexity"),
    ("threads", "concurrency level (threads):", "concurrencyLevel"),
    ("batch_size", "batch size:", "batchSize"),
    ("async", "async:", "async"),
];

/// Printed figures: their name, their JSON key, and the factor to the report's unit.
const FIGURES: [(&str, &str, f64); 5] = [
    (FIRST_LINE, "totalNumberOfOperations", 1.0),
    ("Total request/response duration (sum of all threads):", "requestTime", 1.0),
    ("Operations per second rate:", "operationsPerSecondRate", 1.0),
    (" runs:", "runs", 1.0),
    ("Max request time:", "max", 1e-3),
];

pub(crate) fn claims(line: &str) -> bool {
    line.starts_with(FIRST_LINE)
}

pub(crate) fn is_report(head: &str) -> bool {
    head.contains("\"totalNumberOfOperations\"")
}

pub(crate) fn read(text: Text) -> Result<Output, ParseError> {
    let mut output = Output::new("arangobench printed no rate, so the run did not finish");
    if text.head().trim_start().starts_with('{') {
        json::documents(text, OtherLines::Refused, |_, mut report| {
            // Of several runs, `results` holds the median one.
            let results = report.get_mut("results").map(Value::take);
            if let (Value::Object(mut report), Some(Value::Object(results))) = (report, results) {
                report.extend(results);
                add(&report.into(), &mut output);
            }
            Ok(())
        })?;
        return Ok(output);
    }
    let mut report = Map::new();
    text.lines(|number, line| {
        if claims(line) {
            add(&std::mem::take(&mut report).into(), &mut output);
        }
        for (_, name, key) in SETTINGS {
            report.extend(between(line, name, ",").map(|value| (key.to_owned(), value.into())));
        }
        // The fastest, slowest and median runs are printed in that order, so keeping the last keeps
        // the median.
        for (name, key, factor) in
            FIGURES.into_iter().filter(|(n, ..)| claims(line) || line.starts_with(n))
        {
            if let Some(text) = between(line, name, ", ") {
                let value = printed(text.trim_end_matches(['m', 's']));
                let bad = || ParseError::bad_line(number, line, "a figure of arangobench's");
                report.insert(key.to_owned(), (value.ok_or_else(bad)? * factor).into());
            }
        }
        let warning = line.split_once(" arangobench request(s) failed");
        let failures = warning.and_then(|(words, _)| printed(words.rsplit(' ').next()?));
        report.extend(failures.map(|count| ("failures".to_owned(), count.into())));
        Ok(())
    })?;
    add(&report.into(), &mut output);
    Ok(output)
}

fn add(report: &Value, output: &mut Output) {
    let get = |key| figure(&report[key]);
    let (Some(operations), Some(rate)) =
        (get("totalNumberOfOperations"), get("operationsPerSecondRate"))
    else {
        return;
    };
    let mut run = Run { execution: output.runs.len(), ..Run::of_stream(None) };
    for (name, _, key) in SETTINGS {
        let value = scalar(&report[key]).map(|value| match &*value {
            "yes" => "true".to_owned(),
            "no" => "false".to_owned(),
            _ => value,
        });
        run.label(name, value);
    }
    run.count = Some(operations as u64);
    run.fail(get("failures").unwrap_or_default() as u64, operations as u64);
    run.set(THROUGHPUT, rate);
    // "Time needed per operation" is elapsed time divided by operations, which is not a latency.
    run.set(LATENCY_MEAN, get("requestTime").map(|seconds| seconds * 1e6 / operations));
    run.set(LATENCY_MAX, get("max").map(|seconds| seconds * 1e6));
    if get("runs") > Some(1.0) {
        output.note("only the median of its runs is given, which counts as one");
    }
    output.rows += 1;
    output.runs.push(run);
}
