//! Tables that name no host, and have other values at the same times, are each of a host of their own.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use patchwatch_analysis::label;

use crate::{Table, TableSeries};

/// Files that were each given one time, or overlap by a row, are not told apart.
const FEWEST_TIMES: usize = 3;

/// Names each such series' host after its file. `origins` has each series' place in `table.files`.
pub(crate) fn name(table: &mut Table, origins: &[usize]) {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for (series, file) in table.series.iter_mut().zip(origins) {
        if !series.labels.contains_key(label::HOST) && !table.files[*file].columns.is_empty() {
            alike
                .entry((series.labels.clone(), series.metric.clone()))
                .or_default()
                .push((series, *file));
        }
    }
    for all in alike.into_values().filter(|all| all.len() > 1 && disagree(all)) {
        let stem = |file: usize| {
            Path::new(&table.files[file].file)
                .file_stem()
                .map(|stem| stem.to_string_lossy().into_owned())
        };
        let stems = Vec::from_iter(all.iter().map(|(_, file)| stem(*file)));
        let are_distinct =
            stems.iter().collect::<std::collections::HashSet<_>>().len() == stems.len();
        for ((series, file), stem) in all.into_iter().zip(stems) {
            let reading = &mut table.files[file];
            let host = stem.filter(|_| are_distinct).unwrap_or_else(|| reading.file.clone());
            let note = format!(
                "another file has other values at the same times, so this one is of the host {host:?}"
            );
            if !reading.notes.contains(&note) {
                reading.notes.push(note);
            }
            series.labels.insert(label::HOST.into(), host);
        }
    }
}

/// Whether half of some file's times have another value in an earlier file.
fn disagree(all: &[(&mut TableSeries, usize)]) -> bool {
    let mut earlier = HashMap::new();
    all.iter().any(|(series, _)| {
        let own = HashMap::<_, _>::from_iter(series.rows.iter().map(|row| (row.time, row.value)));
        let others = own
            .iter()
            .filter(|(time, value)| earlier.get(*time).is_some_and(|other| other != *value))
            .count();
        let is_other = others >= FEWEST_TIMES && 2 * others >= own.len().min(earlier.len());
        earlier.extend(own);
        is_other
    })
}
