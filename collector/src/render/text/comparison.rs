//! What `compare` finds, as a person reads it.

use std::collections::BTreeSet;

use patchwatch_analysis::{CaseChange, Comparison, Labels, RunChange, UnmatchedCase, Verdict};
use patchwatch_formats::Table;

use super::files::{file_lines, metric_lines};
use super::style::Style;
use crate::render::words;

const HEADER: [&str; 8] =
    ["test case", "metric", "verdict", "before", "after", "change", "95% interval", "runs"];
/// Of more cases only the largest changes are shown; the JSON holds everything.
const MOST_CASES: usize = 12;

pub(crate) fn comparison_report(
    [before, after]: [&Table; 2],
    comparisons: &[Comparison],
    unmatched: &[UnmatchedCase],
    style: Style,
) -> String {
    let mut blocks = vec![
        style.list("before", &file_lines(&before.files)),
        style.list("after", &file_lines(&after.files)),
        style.list(
            "compared",
            &Vec::from_iter(metric_lines(before).into_iter().chain([cases_line(comparisons)])),
        ),
    ];
    for cohort in comparisons.chunk_by(|a, b| a.cohort == b.cohort) {
        let title: Vec<_> = cohort[0].cohort.values().map(String::as_str).collect();
        blocks.extend((!title.is_empty()).then(|| style.heading(&title.join(" / "))));
        let all = || cohort.iter().flat_map(|comparison| &comparison.cases);
        let is_shared =
            |name: &str, value: &String| all().all(|c| c.labels.get(name) == Some(value));
        let rows: Vec<_> = cohort.iter().flat_map(|one| rows(one, &is_shared)).collect();
        blocks.push(style.table(HEADER, &rows));
    }
    let mut remarks = Vec::new();
    if comparisons.iter().any(|one| one.cases.len() > MOST_CASES) {
        remarks.push(format!("Only the {MOST_CASES} largest changes are shown; --json lists all."));
    }
    if comparisons.iter().any(|one| one.change.verdict == Verdict::InsufficientData) {
        remarks.push(
            "One run shows a difference, but not how much runs differ anyway. A verdict needs two \
             runs a side, and five or more give a useful interval."
                .to_owned(),
        );
    }
    for side in ["before", "after"] {
        let alone = unmatched.iter().filter(|case| case.only == side);
        let names: Vec<_> = alone
            .map(|case| format!("{} {}", name(&case.labels, &|_, _| false), case.metric))
            .collect();

        remarks.extend((!names.is_empty()).then(|| {
            format!(
                "Left out, as run only {side}: {}.",
                words::list(&names, MOST_CASES, names.len())
            )
        }));
    }
    blocks.extend((!remarks.is_empty()).then(|| style.list("notes", &remarks)));
    blocks.join("\n")
}

fn cases_line(comparisons: &[Comparison]) -> String {
    let labels = comparisons.iter().flat_map(|one| &one.cases).flat_map(|case| case.labels.keys());
    let names = Vec::from_iter(labels.collect::<BTreeSet<_>>());
    match names.len() {
        0 => "nothing names a test case, so all runs are of one (see --label-column)".into(),
        all => format!("a test case is named by: {}", words::list(&names, all, all)),
    }
}

/// Whether every case has a label, which then names none of them.
type IsShared<'a> = &'a dyn Fn(&str, &String) -> bool;

/// The geometric mean, then the cases.
fn rows(comparison: &Comparison, is_shared: IsShared) -> Vec<[String; 8]> {
    let mut cases: Vec<_> = comparison.cases.iter().collect();
    if cases.len() > MOST_CASES {
        let size = |case: &CaseChange| (case.change.after / case.change.before).ln().abs();
        cases.sort_by(|a, b| size(b).total_cmp(&size(a)));
        cases.truncate(MOST_CASES);
    }
    let whole = (cases.len() > 1)
        .then(|| (format!("geometric mean of {}", comparison.cases_combined), &comparison.change));
    let cases = cases.into_iter().map(|case| (name(&case.labels, is_shared), &case.change));
    let assumption = if comparison.direction_assumed {
        format!("; {}", words::assumed_direction(&comparison.metric))
    } else {
        String::new()
    };
    let row = |(name, change): (String, &RunChange)| {
        let unit = comparison.unit.as_deref();
        [
            name,
            comparison.metric.clone(),
            change.verdict.to_string(),
            words::precise(change.before, unit),
            words::precise(change.after, unit),
            words::percent(change.change_pct),
            change.interval_pct.map(words::interval).unwrap_or_default(),
            format!("{} / {}{assumption}", change.runs_before, change.runs_after),
        ]
    };
    whole.into_iter().chain(cases).map(row).collect()
}

fn name(labels: &Labels, is_shared: IsShared) -> String {
    let names = ["workload", "stream"];
    let words = names.iter().filter_map(|name| labels.get(*name).cloned());
    let others = labels
        .iter()
        .filter(|(name, value)| !names.contains(&name.as_str()) && !is_shared(name, value));
    let words: Vec<_> =
        words.chain(others.map(|(name, value)| format!("{name}={value}"))).collect();
    if words.is_empty() { "all".to_owned() } else { words.join(" ") }
}
