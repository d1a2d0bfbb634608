//! Whether a change of level is a patch or a rollback. Files and live hosts share this rule.

use patchwatch_summary::EventKind;

/// One setting of a host that changed. A file has one setting, its `patch` column.
#[derive(Clone, Debug, Default)]
pub struct LevelChange {
    pub setting: String,
    pub before: Option<String>,
    pub after: Option<String>,
    /// A new kernel may reword or reset lesser settings without anyone undoing a patch.
    pub resets_others: bool,
}

/// The patches in force on one host, oldest first. `R` identifies a rollout.
pub struct PatchLog<R>(Vec<(R, LevelChange)>);

impl<R> Default for PatchLog<R> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<R: Clone> PatchLog<R> {
    /// Records `changes` that were made at one moment, and returns the patch and rollback events that they imply. The
    /// first change is the one that `rollout` is named after.
    ///
    /// If a setting returns to an earlier value, all of its patches since then are rolled back. A move to a level that
    /// the host never had is also a rollback if the log has a newer rollout, as `is_newer` decides.
    pub fn record(
        &mut self,
        changes: &[LevelChange],
        rollout: R,
        is_newer: impl Fn(&R) -> bool,
    ) -> Vec<(EventKind, R)> {
        let Some((first, others)) = changes.split_first() else { return Vec::new() };
        let returned = self.returned_to(first);
        let undone_from = returned.or_else(|| self.0.iter().position(|(later, _)| is_newer(later)));
        let mut events = Vec::new();
        // What the setting was before the patches that this undoes, or else just now.
        let before = undone_from.map_or(&first.before, |at| &self.0[at].1.before).clone();
        events.extend(self.undo(undone_from, first));
        for change in others.iter().filter(|_| undone_from.is_some() || !first.resets_others) {
            events.extend(self.undo(self.returned_to(change), change));
        }
        if returned.is_none() {
            self.0.push((rollout.clone(), LevelChange { before, ..first.clone() }));
        }
        events.extend(undone_from.is_none().then_some((EventKind::Patched, rollout)));
        events
    }

    /// The patch whose old value `change` brings back.
    fn returned_to(&self, change: &LevelChange) -> Option<usize> {
        self.0
            .iter()
            .rposition(|(_, made)| made.setting == change.setting && made.before == change.after)
    }

    fn undo(&mut self, from: Option<usize>, change: &LevelChange) -> Vec<(EventKind, R)> {
        let from = from.unwrap_or(self.0.len());
        let undone = self.0.extract_if(from.., |(_, made)| made.setting == change.setting);
        undone.map(|(rollout, _)| (EventKind::RolledBack, rollout)).collect()
    }
}
