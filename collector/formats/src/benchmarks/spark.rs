//! spark-sql-perf's results, and the summary of them that is usually published.

use patchwatch_analysis::label;
use serde_json::Value;

use super::Output;
use crate::Run;
use crate::error::ParseError;
use crate::json::{self, OtherLines, figure, scalar};
use crate::number::{is_gap, millis, printed};
use crate::run::RUNTIME;
use crate::text::Text;

pub(crate) fn is_results(head: &str) -> bool {
    head.contains("\"iteration\"")
        && head.contains("\"results\"")
        && head.contains("\"parsingTime\"")
        || head.contains("\"results\"") && head.contains("\"executionTime\"")
}

/// A first row such as `q14a-v2.4,61.2,60.4,62.9`, perhaps below `query,median,min,max`.
pub(crate) fn is_summary(head: &str) -> bool {
    let first = head.lines().find(|line| !is_filler(line)).unwrap_or_default();
    let is_query = |name: &str| {
        let number = name.strip_prefix(['q', 'Q']);
        number.is_some_and(|number| number.starts_with(|c: char| c.is_ascii_digit()))
    };
    summary_row(first).is_some_and(|(name, _)| is_query(name))
}

pub(crate) fn read(text: Text) -> Result<Output, ParseError> {
    let mut output = Output::new("no query has a time");
    if text.head().trim_start().starts_with('{') {
        let mut execution = 0;
        json::documents(text, OtherLines::Refused, |_, iteration| {
            add_iteration(&iteration, execution, &mut output);
            execution += 1;
            Ok(())
        })?;
        return Ok(output);
    }
    output.note("each query's median, in seconds, counts as one run");
    text.lines(|number, line| {
        if !is_filler(line) {
            let bad = || ParseError::bad_line(number, line, "a row of query,median,min,max");
            let (name, seconds) = summary_row(line).ok_or_else(bad)?;
            output.runs.push(query(name.to_owned(), seconds));
            output.rows += 1;
        }
        Ok(())
    })?;
    Ok(output)
}

fn add_iteration(iteration: &Value, execution: usize, output: &mut Output) {
    let start = figure(&iteration["timestamp"]).and_then(|time| millis(time / 1e3));
    for result in iteration["results"].as_array().into_iter().flatten() {
        let Some(name) = scalar(&result["name"]) else { continue };
        let seconds = figure(&result["executionTime"]).map(|millis| millis / 1e3);
        let mut run = Run { execution, start, ..query(name, seconds) };
        run.label(label::VERSION, scalar(&iteration["configuration"]["sparkVersion"]));
        run.unusable = (!result["failure"].is_null()).then(|| "the query failed".to_owned());
        output.runs.push(run);
        output.rows += 1;
    }
}

fn query(name: String, seconds: Option<f64>) -> Run {
    let mut run = Run { unit: Some("s"), ..Run::default() };
    run.label(label::WORKLOAD, name);
    run.set(RUNTIME, seconds);
    run
}

fn cells(line: &str) -> Vec<&str> {
    let separator = [';', '\t', '|'].into_iter().find(|c| line.contains(*c)).unwrap_or(',');
    line.split(separator).map(|cell| cell.trim().trim_matches('"')).collect()
}

/// The header, or an empty row.
fn is_filler(line: &str) -> bool {
    let line = line.to_lowercase();
    let cells = cells(&line);
    matches!(cells[..], ["query" | "name", "median", "min", "max"]) || cells.concat().is_empty()
}

fn summary_row(line: &str) -> Option<(&str, Option<f64>)> {
    let [name, median, min, max] = cells(line)[..] else { return None };
    let is_figure = |cell: &str| is_gap(cell) || printed(cell).is_some();
    [median, min, max].into_iter().all(is_figure).then(|| (name, printed(median)))
}
