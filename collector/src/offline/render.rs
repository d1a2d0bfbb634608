//! Findings as a person reads them.

use std::collections::BTreeSet;

use chrono::{DateTime, SecondsFormat};
use patchwatch_analysis::{Impact, Labels, Part, PartKind, THROUGHPUT, Verdict, span_in_words};
use patchwatch_formats::{Reading, Role, Run, Table};

use super::findings::{CohortStep, Findings, SeriesStep};
pub(crate) use super::table::Style;

/// Longer lists are cut; the JSON holds everything.
const MOST_STEPS: usize = 12;
const MOST_PARTS: usize = 5;
const MOST_FILES: usize = 8;

/// For each rollout, a table of its cohorts and then the evidence for each.
pub(crate) fn impacts_table(impacts: &[Impact], style: Style) -> String {
    let mut blocks = Vec::new();
    for impacts in impacts.chunk_by(|a, b| a.rollout == b.rollout) {
        let labels: BTreeSet<_> = impacts.iter().flat_map(|impact| impact.cohort.keys()).collect();
        let labels: Vec<_> = labels.iter().map(|name| name.replace('_', " ")).collect();
        let cohort = if labels.is_empty() { "cohort".to_owned() } else { labels.join(" / ") };
        let header = [&cohort, "verdict", "metric", "change", "95% interval", "compared with"];
        blocks.push(style.heading(&format!("rollout {}", impacts[0].rollout)));
        blocks.push(style.table(header, &impacts.iter().map(row).collect::<Vec<_>>()));
        blocks.extend(
            impacts.iter().map(|impact| style.list(&impact.cohort_name(), &details(impact))),
        );
    }
    blocks.join("\n")
}

/// How each file was read, and which direction counts as worse.
pub(crate) fn reading_summary(table: &Table, style: Style) -> String {
    let mut lines = file_lines(&table.files);
    if let [_] = table.files[..] {
        lines.extend(
            table.runs.iter().filter(|run| run.count.is_some()).take(MOST_FILES).map(run_line),
        );
    }
    let metrics = table.series.iter().map(|series| {
        let unit = series.unit.as_ref().map(|unit| format!(" ({unit})")).unwrap_or_default();
        let direction = if series.higher_is_better { "better" } else { "worse" };
        format!("{}{unit}: higher is {direction}", series.metric)
    });
    lines.extend(metrics.collect::<BTreeSet<_>>());
    style.list(&format!("read {} series", table.series.len()), &lines)
}

pub(super) fn findings(findings: &Findings, table: &Table, style: Style) -> String {
    let mut blocks = vec![reading_summary(table, style)];
    blocks.push(if findings.impacts.is_empty() {
        "No rollout to judge: give a date with --patch-at, or a `patch` column that changes.\n"
            .into()
    } else {
        impacts_table(&findings.impacts, style)
    });
    if !findings.fleet_steps.is_empty() {
        let lines: Vec<_> = findings.fleet_steps.iter().map(fleet_line).collect();
        blocks.push(style.list("unexplained fleet-wide change (a hypervisor patch?)", &lines));
    }
    blocks.extend(steps(&findings.steps, style));
    blocks.join("\n")
}

fn row(impact: &Impact) -> [String; 6] {
    let ended = if impact.ended.is_some() { " (ended)" } else { "" };
    let needs = impact.needs_seconds.map(|seconds| {
        let millis = i64::try_from(seconds).unwrap_or(i64::MAX).saturating_mul(1000);
        format!("needs about {} more", span_in_words(millis))
    });
    let basis = impact.compared_with.iter().cloned().chain(needs);
    [
        impact.cohort_name(),
        format!("{}{ended}", impact.verdict),
        in_stream(&impact.metric, impact.stream.as_deref()),
        impact.change_pct.map(|change| format!("{change:+.1}%")).unwrap_or_default(),
        impact.interval_pct.map(interval).unwrap_or_default(),
        basis.collect::<Vec<_>>().join("; "),
    ]
}

/// The evidence, then the other metrics and workloads that clearly moved.
fn details(impact: &Impact) -> Vec<String> {
    let mut lines: Vec<_> = impact.ended.iter().chain(&impact.evidence).cloned().collect();
    for (kind, title) in [(PartKind::Metric, "Other metrics"), (PartKind::Workload, "Workloads")] {
        let moved = |part: &&Part| {
            let headline = kind == PartKind::Metric
                && (&part.metric, &part.stream) == (&impact.metric, &impact.stream);
            let clear = matches!(part.verdict, Verdict::Regression | Verdict::Improvement);
            part.kind == kind && clear && !headline
        };
        let mut parts: Vec<_> = impact.breakdown.iter().filter(moved).collect();
        let size = |part: &Part| part.change_pct.unwrap_or_default().abs();
        parts.sort_by(|a, b| size(b).total_cmp(&size(a)));
        let mut named: Vec<_> = parts.iter().take(MOST_PARTS).map(|part| part_text(part)).collect();
        if parts.len() > MOST_PARTS {
            named.push(format!("and {} more", parts.len() - MOST_PARTS));
        }
        if !named.is_empty() {
            lines.push(format!("{title} that moved: {}.", named.join(", ")));
        }
    }
    lines
}

fn part_text(part: &Part) -> String {
    let stream = part.stream.as_deref().filter(|_| part.kind == PartKind::Metric);
    format!("{} {:+.1}%", in_stream(&part.name, stream), part.change_pct.unwrap_or_default())
}

fn in_stream(name: &str, stream: Option<&str>) -> String {
    stream.map_or_else(|| name.to_owned(), |stream| format!("{name} of {stream}"))
}

pub(super) fn interval([low, high]: [f64; 2]) -> String {
    format!("{low:+.1} .. {high:+.1}")
}

/// A line for each of the first files, and for any other with a remark of its own.
pub(super) fn file_lines(files: &[Reading]) -> Vec<String> {
    let mut said = BTreeSet::new();
    let mut shown: Vec<_> = (files.iter().enumerate())
        .filter(|(at, file)| said.insert((&file.format, &file.notes)) | (*at < MOST_FILES))
        .map(|(_, file)| file_line(file))
        .collect();
    let more = files.len() - shown.len();
    shown.extend((more > 0).then(|| format!("and {more} more like these")));
    shown
}

/// Four digits that matter, or all of a whole part.
pub(super) fn amount(value: f64, unit: Option<&str>) -> String {
    let decimals = (3.0 - value.log10().floor()).clamp(0.0, 9.0) as usize;
    let decimals = if value.fract() == 0.0 { 0 } else { decimals };
    match unit {
        Some("1/s") => format!("{value:.decimals$}/s"),
        Some(unit) => format!("{value:.decimals$} {unit}"),
        None => format!("{value:.decimals$}"),
    }
}

/// A run's totals, to hold against what its own program printed.
fn run_line(run: &Run) -> String {
    let figure = |metric: &str| {
        let unit = if metric == THROUGHPUT { Some("1/s") } else { run.unit };
        let name = metric.trim_start_matches("latency_");
        Some(format!(", {name} {}", amount(*run.figures.get(metric)?, unit)))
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
    let (name, hosts, time) = (series_name(cohort, metric), step.hosts.len(), stamp(step.time));
    format!("{name}: {:+.1}% on {hosts} hosts from {time}", step.change_pct)
}

/// The largest steps, in time order.
fn steps(steps: &[SeriesStep], style: Style) -> Vec<String> {
    if steps.is_empty() {
        return vec!["No steps found.\n".to_owned()];
    }
    let mut shown: Vec<_> = steps.iter().collect();
    shown.sort_by(|a, b| b.step.change_pct.abs().total_cmp(&a.step.change_pct.abs()));
    shown.truncate(MOST_STEPS);
    shown.sort_by_key(|found| found.step.time);
    let title = match steps.len() {
        count if count > MOST_STEPS => {
            format!("steps: the largest {MOST_STEPS} of {count} (--json lists all)")
        }
        _ => "steps".to_owned(),
    };
    let row = |found: &&SeriesStep| {
        let (series, step) = (series_name(found.series, found.metric), found.step);
        let near = found.rollout.unwrap_or_default().to_owned();
        [stamp(step.time), format!("{:+.1}%", step.change_pct), series, near]
    };
    let rows: Vec<_> = shown.iter().map(row).collect();
    vec![style.heading(&title), style.table(["time", "change", "series", "near rollout"], &rows)]
}

fn series_name(labels: &Labels, metric: &str) -> String {
    labels.values().map(String::as_str).chain([metric]).collect::<Vec<_>>().join(" ")
}

fn stamp(millis: i64) -> String {
    let time = DateTime::from_timestamp_millis(millis).unwrap_or_default();
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}
