//! The imported series as they were last read, so that each of their rollouts need not read them again.
//!
//! It holds one copy, which the limit on imported points bounds.

use std::sync::{Arc, Mutex, PoisonError};

use patchwatch_analysis::Dataset;
use patchwatch_store::Time;

#[derive(Default)]
pub(crate) struct ImportCache(Mutex<Option<(Key, Arc<ImportGroups>)>>);

/// The store's version of the imports, and whether they are the demo's.
type Key = (String, bool);
/// Each group of related series, with when it was first imported.
pub(crate) type ImportGroups = Vec<(Time, Dataset)>;

impl ImportCache {
    pub(crate) fn get(&self, key: &Key) -> Option<Arc<ImportGroups>> {
        let last = self.0.lock().unwrap_or_else(PoisonError::into_inner).clone();
        last.filter(|(own, _)| own == key).map(|(_, groups)| groups)
    }

    pub(crate) fn keep(&self, key: Key, groups: ImportGroups) -> Arc<ImportGroups> {
        let groups = Arc::new(groups);
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Some((key, groups.clone()));
        groups
    }
}
