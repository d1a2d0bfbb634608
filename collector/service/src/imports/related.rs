//! Which imported series belong together. Those that do not are judged apart, so that one import
//! changes nothing about an unrelated one.

use std::collections::{BTreeMap, BTreeSet};

use patchwatch_analysis::label;
use patchwatch_store::{ImportedSeries, Time};

/// Something that ties together the imports that share it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Tie {
    Host(String),
    Level(String),
    /// Only for imports in which no level changes, such as the files from before and after a patch.
    InstanceType(Option<String>),
}

/// The earliest imported come first.
pub(super) fn groups(all: Vec<ImportedSeries>) -> Vec<Vec<ImportedSeries>> {
    let mut imports = BTreeMap::<Time, Vec<_>>::new();
    all.into_iter().for_each(|series| imports.entry(series.imported_at).or_default().push(series));
    let mut groups: Vec<(BTreeSet<Tie>, Vec<ImportedSeries>)> = Vec::new();
    for mut series in imports.into_values() {
        let mut own = ties(&series);
        let related: Vec<_> = groups.extract_if(.., |(ties, _)| !ties.is_disjoint(&own)).collect();
        for (mut ties, mut earlier) in related.into_iter().rev() {
            own.append(&mut ties);
            earlier.append(&mut series);
            series = earlier;
        }
        groups.push((own, series));
    }
    let mut groups: Vec<_> = groups.into_iter().map(|(_, series)| series).collect();
    groups.sort_by_cached_key(|group| group.iter().map(|series| series.imported_at).min());
    groups
}

fn ties(import: &[ImportedSeries]) -> BTreeSet<Tie> {
    let levels: BTreeSet<_> = import
        .iter()
        .flat_map(|series| &series.points)
        .filter_map(|point| point.patch.as_ref())
        .collect();
    let hosts =
        import.iter().filter_map(|series| series.labels.get(label::HOST).cloned()).map(Tie::Host);
    let kinds = import
        .iter()
        .filter(|_| levels.len() < 2)
        .map(|series| Tie::InstanceType(series.labels.get(label::INSTANCE_TYPE).cloned()));
    hosts.chain(kinds).chain(levels.iter().map(|level| Tie::Level((*level).clone()))).collect()
}
