//! How files were read, and what `analyze` found in them.

use std::collections::BTreeSet;

use patchwatch_analysis::{CohortStep, Impact, SeriesStep, THROUGHPUT};
use patchwatch_formats::{Reading, Role, Run, Table};
use patchwatch_service::time_of;

use super::style::Style;
use super::verdicts::impacts_table;
use crate::render::words;

/// Longer lists are cut; the JSON holds everything.
const MOST_STEPS: usize = 12;

const MOST_FILES: usize = 8;

pub(crate) fn reading_summary(table: &Table, style: Style) -> String {
    style.list(&format!("read {} series", table.series.len()), &reading_lines(table))
}

/// How each file was read, and which direction counts as worse.
pub(crate) fn reading_lines(table: &Table) -> Vec<String> {
    let mut lines = file_lines(&table.files);
    if let [_] = table.files[..] {
        lines.extend(
            table.runs.iter().filter(|run| run.count.is_some()).take(MOST_FILES).map(run_line),
        );
    }
    lines.extend(metric_lines(table));
    lines
}

/// Each metric's unit and direction.
pub(super) fn metric_lines(table: &Table) -> BTreeSet<String> {
    let of_series = table.series.iter().map(|one| (&one.metric, &one.unit, one.higher_is_better));
    let of_runs = table.results.iter().map(|one| (&one.metric, &one.unit, one.higher_is_better));
    let line = |(metric, unit, higher_is_better): (&String, &Option<String>, bool)| {
        let direction = match higher_is_better {
            _ if table.assumed_directions.contains(metric) => words::assumed_direction(metric),
            true => "higher is better".into(),
            false => "higher is worse".into(),
        };
        format!("{metric} ({}): {direction}", unit.as_deref().unwrap_or("no unit stated"))
    };
    of_series.chain(of_runs).collect::<BTreeSet<_>>().into_iter().map(line).collect()
}

pub(crate) fn findings(
    table: &Table,
    (impacts, no_verdict): (&[Impact], Option<String>),
    (found, fleet_steps): (&[SeriesStep], &[CohortStep]),
    style: Style,
) -> String {
    let mut blocks = vec![reading_summary(table, style)];
    blocks.push(
        no_verdict.map_or_else(|| impacts_table(impacts, style), |why| style.escape(&why) + "\n"),
    );
    if !fleet_steps.is_empty() {
        let lines: Vec<_> = fleet_steps.iter().map(fleet_line).collect();
        blocks.push(style.list("unexplained fleet-wide change (a hypervisor patch?)", &lines));
    }
    blocks.extend(steps(found, style));
    blocks.join("\n")
}

/// A line for each of the first files, and for any other with a remark of its own.
pub(super) fn file_lines(files: &[Reading]) -> Vec<String> {
    let mut said = BTreeSet::new();
    let mut shown: Vec<_> = (files.iter().enumerate())
        .filter(|(at, file)| said.insert((&file.format, &file.notes)) | (*at < MOST_FILES))
        .map(|(_, file)| file_line(file))
        .collect();
    shown.extend(words::more(files.len(), shown.len()).map(|more| more + " like these"));
    shown
}

/// A run's totals, to hold against what its own program printed.
fn run_line(run: &Run) -> String {
    let figure = |metric: &str| {
        let unit = if metric == THROUGHPUT { Some("1/s") } else { run.unit };
        let name = metric.trim_start_matches("latency_");
        Some(format!(", {name} {}", words::precise(*run.figures.get(metric)?, unit)))
    };
    let metrics = ["latency_mean", "latency_p50", "latency_p99", "latency_max", THROUGHPUT];
    let figures: String = metrics.into_iter().filter_map(figure).collect();
    format!("{}: {} operations{figures}", run.name(), run.count.unwrap_or_default())
}

fn file_line(reading: &Reading) -> String {
    let columns = reading.columns.iter().filter(|column| !column.name.is_empty());
    let columns: Vec<_> = columns
        .map(|column| match column.role {
            role if role.name() == column.name => column.name.clone(),
            Role::Ignored => format!("{} (ignored)", column.name),
            role => format!("{} (as {})", column.name, role.name()),
        })
        .collect();
    let content = if columns.is_empty() { reading.format.clone() } else { columns.join(", ") };
    let mut parts = vec![match reading.rows {
        1 => format!("{}: 1 row of {content}", reading.file),
        rows => format!("{}: {rows} rows of {content}", reading.file),
    }];
    parts.extend((reading.gaps > 0).then(|| format!("{} without a value", reading.gaps)));
    parts.extend(reading.notes.iter().cloned());
    parts.join("; ")
}

fn fleet_line(found: &CohortStep) -> String {
    let CohortStep { cohort, metric, step } = found;
    let (name, hosts, time) =
        (words::series(cohort, metric), step.hosts.len(), words::stamp(time_of(step.time)));
    format!("{name}: {} on {hosts} hosts from {time} UTC", words::percent(step.change_pct))
}

/// The largest steps, in time order.
fn steps(steps: &[SeriesStep], style: Style) -> Vec<String> {
    if steps.is_empty() {
        return vec!["No steps found.\n".to_owned()];
    }
    let shown = words::largest(steps, MOST_STEPS, |found| (found.step.change_pct, found.step.time));
    let title = match steps.len() {
        count if count > MOST_STEPS => {
            format!("steps: the largest {MOST_STEPS} of {count} (--json lists all)")
        }
        _ => "steps".to_owned(),
    };
    let row = |found: &&SeriesStep| {
        let (series, step) = (words::series(&found.series, &found.metric), found.step);
        let near = found.rollout.clone().unwrap_or_default();
        [words::stamp(time_of(step.time)), words::percent(step.change_pct), series, near]
    };
    let rows: Vec<_> = shown.iter().map(row).collect();
    vec![
        style.heading(&title),
        style.table(["time, UTC", "change", "series", "near rollout"], &rows),
    ]
}
