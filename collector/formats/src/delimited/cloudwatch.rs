//! What `aws cloudwatch get-metric-data` and `get-metric-statistics` print.

use serde_json::Value;

use super::Grid;
use crate::error::{ParseError, excerpt};
use crate::json::{self, OtherLines, scalar};
use crate::number::time_unit;
use crate::text::Text;
use crate::{ReadOptions, Role, Table};

const RESULTS: &str = "MetricDataResults";
const POINTS: &str = "Datapoints";
/// `id` tells apart the queries that share a label.
const HEADER: [&str; 5] = ["time", "metric", "id", "unit", "value"];

pub(crate) fn is_reply(head: &str) -> bool {
    [RESULTS, POINTS].iter().any(|key| head.contains(&format!("\"{key}\"")))
}

pub(crate) fn read(text: Text, options: &ReadOptions, table: &mut Table) -> Result<(), ParseError> {
    let mut grid = Grid::with_header(&HEADER);
    json::documents(text, OtherLines::Refused, |line, document| {
        let replies = document.as_array().map_or(std::slice::from_ref(&document), Vec::as_slice);
        replies.iter().try_for_each(|reply| {
            add_statistics(&mut grid, line, reply);
            add_results(&mut grid, line, reply)
        })
    })?;
    if grid.rows() == 0 {
        return Err(ParseError::no_result(
            "CloudWatch gave no point; check the query's dimensions, times and period",
        ));
    }
    let roles = [options.roles.clone(), vec![("id".into(), Role::Label)]].concat();
    super::read(&grid, &ReadOptions { roles, ..options.clone() }, table)
}

fn add_results(grid: &mut Grid, line: u64, reply: &Value) -> Result<(), ParseError> {
    let results = items(&reply[RESULTS]);
    for result in results {
        let [id, label] = ["Id", "Label"].map(|key| scalar(&result[key]).unwrap_or_default());
        let (times, values) = (items(&result["Timestamps"]), items(&result["Values"]));
        if times.len() != values.len() {
            return Err(ParseError::bad_line(
                line,
                &label,
                "a result with as many Values as Timestamps",
            ));
        }
        if result["StatusCode"].as_str().is_some_and(|status| status != "Complete")
            || times.is_empty()
        {
            grid.note(format!("CloudWatch gave {:?} in part, or not at all", excerpt(&label)));
        }
        let is_shared =
            results.iter().filter(|other| other["Label"] == result["Label"]).nth(1).is_some();
        let (metric, id) = if label.is_empty() {
            (&*id, "")
        } else {
            (&*label, if is_shared { &*id } else { "" })
        };
        for (time, value) in times.iter().zip(values) {
            grid.add_row(
                line,
                &[&scalar(time).unwrap_or_default(), metric, id, "", &value.to_string()],
            );
        }
    }
    Ok(())
}

fn add_statistics(grid: &mut Grid, line: u64, reply: &Value) {
    let label = scalar(&reply["Label"]).unwrap_or_else(|| "value".into());
    for point in items(&reply[POINTS]) {
        let unit = match point["Unit"].as_str().unwrap_or_default() {
            "Percent" => "%",
            "None" => "",
            unit => time_unit(&unit.to_lowercase()).map_or(unit, |(usual, _)| usual),
        };
        let all = [point, &point["ExtendedStatistics"]]
            .into_iter()
            .filter_map(Value::as_object)
            .flatten();
        for (statistic, value) in
            all.filter(|(name, value)| value.is_number() && *name != "Timestamp")
        {
            let metric = match &**statistic {
                "SampleCount" => {
                    grid.note("SampleCount is left out".into());
                    continue;
                }
                "Average" => label.clone(),
                _ => format!("{label} {statistic}"),
            };
            grid.add_row(
                line,
                &[
                    &scalar(&point["Timestamp"]).unwrap_or_default(),
                    &metric,
                    "",
                    unit,
                    &value.to_string(),
                ],
            );
        }
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
