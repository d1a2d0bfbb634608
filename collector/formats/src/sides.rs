//! What can only be told from both sides of a comparison.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Role, Table, is_same_metric};

/// The metrics that take the very same few values on both sides of a comparison while others differ,
/// as a setting of unknown name does.
pub fn repeated_settings([before, after]: [&Table; 2]) -> Vec<String> {
    let values = |table: &Table| {
        let mut values = BTreeMap::<String, BTreeSet<u64>>::new();
        for result in &table.results {
            values.entry(result.metric.clone()).or_default().insert(result.value.to_bits());
        }
        values
    };
    let (mut old, new) = (values(before), values(after));
    let metrics = old.len();
    old.retain(|metric, own| {
        before.assumed_directions.contains(metric) && new.get(metric) == Some(own)
    });
    if old.len() < metrics { old.into_keys().collect() } else { Vec::new() }
}

/// Drops the labels of columns that the other side lacks, unless they tell test cases apart.
pub fn drop_lone_labels(table: &mut Table, other: &Table) {
    let columns =
        |table: &Table| Vec::from_iter(table.files.iter().flat_map(|file| file.columns.clone()));
    let (own, others) = (columns(table), columns(other));
    let lone = own.iter().filter(|one| {
        one.role == Role::Label
            && !others.iter().any(|other| is_same_metric(&one.name, &other.name))
    });
    for column in BTreeSet::from_iter(lone.map(|one| &one.name)) {
        let mut cases =
            BTreeSet::from_iter(table.results.iter().map(|result| result.labels.clone()));
        let count = cases.len();
        let is_kept = |name: &String, _: &mut String| !is_same_metric(name, column);
        cases = cases
            .into_iter()
            .map(|mut labels| {
                labels.retain(is_kept);
                labels
            })
            .collect();
        if cases.len() == count {
            table.results.iter_mut().for_each(|result| result.labels.retain(is_kept));
            let note = format!("the other side has no column {column:?}, so it is left out");
            table.files.iter_mut().take(1).for_each(|file| file.notes.push(note.clone()));
        }
    }
}
