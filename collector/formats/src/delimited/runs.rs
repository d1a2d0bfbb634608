//! Which of a table's rows make one run, when runs are compared.

use std::collections::{BTreeMap, HashMap};

use patchwatch_analysis::RunResult;

use crate::{Role, TableSeries};

/// Rows closer in time than this are samples of one run, not independent repetitions.
const SAMPLE_MILLIS: i64 = 60_000;

/// Adds the mean of each run's rows to `results`, and says how runs were told apart.
///
/// Each series comes with the run that each of its rows names, or with none.
pub(super) fn results(
    all: Vec<(TableSeries, Vec<&str>)>,
    roles: &[Role],
    file: usize,
    results: &mut Vec<RunResult>,
) -> &'static str {
    let mut numbers = HashMap::new();
    for (mut series, names) in all {
        if names.is_empty() {
            series.rows.sort_by_key(|row| row.time);
        }
        let mut runs: BTreeMap<usize, Vec<f64>> = BTreeMap::new();
        let (mut run, mut previous) = (0, None);
        for (at, row) in series.rows.iter().enumerate() {
            let gap = previous.replace(row.time).map(|before| row.time - before);
            let next = numbers.len();
            run = match (names.get(at), gap) {
                (Some(name), _) => *numbers.entry(*name).or_insert(next),
                (None, None | Some(1..=SAMPLE_MILLIS)) => run,
                (None, Some(_)) => run + 1,
            };
            runs.entry(run).or_default().push(row.value);
        }
        results.extend(runs.into_iter().map(|(run, values)| RunResult {
            labels: series.labels.clone(),
            metric: series.metric.clone(),
            unit: series.unit.clone(),
            higher_is_better: series.higher_is_better,
            run: (file, run),
            value: values.iter().sum::<f64>() / values.len() as f64,
        }));
    }
    match (roles.contains(&Role::Run), roles.contains(&Role::Time)) {
        (true, _) => "rows that name the same run are averaged",
        (false, true) => "each row is a run, but rows within a minute of each other are one",
        (false, false) => "each row is a run",
    }
}
