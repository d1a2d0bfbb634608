//! The list of series that `import --json` prints.

use std::collections::BTreeMap;

use patchwatch_analysis::{LATENCY_MEAN, Labels};
use patchwatch_formats::{Run, Table, TableSeries};
use serde::Serialize;

/// A table's series, or all the metrics of one kind of a benchmark's operations, so that each
/// operation is counted once.
#[derive(Serialize)]
pub(super) struct Listed<'a> {
    labels: &'a Labels,
    /// The leading metric, with its unit.
    metric: Option<&'a str>,
    unit: Option<&'a str>,
    metrics: Vec<&'a str>,
    /// The most that any metric has.
    points: usize,
    /// The operations timed, where the files say.
    count: Option<u64>,
    runs: Vec<&'a Run>,
}

pub(super) fn series(table: &Table) -> Vec<Listed<'_>> {
    let mut benchmarks: BTreeMap<&Labels, (Vec<&TableSeries>, Vec<&Run>)> = BTreeMap::new();
    for run in &table.runs {
        benchmarks.entry(&run.labels).or_default().1.push(run);
    }
    let mut all = Vec::new();
    for series in &table.series {
        match benchmarks.get_mut(&series.labels) {
            Some((metrics, _)) => metrics.push(series),
            None => all.push(listed(&series.labels, &[series], Vec::new())),
        }
    }
    all.extend(
        benchmarks.into_iter().map(|(labels, (series, runs))| listed(labels, &series, runs)),
    );
    all
}

fn listed<'a>(labels: &'a Labels, series: &[&'a TableSeries], runs: Vec<&'a Run>) -> Listed<'a> {
    let leading = series.iter().find(|one| one.metric == LATENCY_MEAN).or(series.first());
    Listed {
        labels,
        metric: leading.map(|one| one.metric.as_str()),
        unit: leading.and_then(|one| one.unit.as_deref()),
        metrics: series.iter().map(|one| one.metric.as_str()).collect(),
        points: series.iter().map(|one| one.rows.len()).max().unwrap_or_default(),
        count: runs.iter().filter_map(|run| run.count).reduce(u64::saturating_add),
        runs,
    }
}
