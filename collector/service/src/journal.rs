//! The kinds of entry in a rollout's timeline.

use patchwatch_store::NewEntry;

#[derive(Clone, Copy, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum EntryKind {
    Wave,
    Rollback,
    Gate,
    Alert,
    Resolved,
    Accepted,
    Withdrawn,
    Waived,
    Dismissed,
    Restored,
    Marked,
    Unmarked,
    Silenced,
    /// A host was retired or deleted.
    Removed,
    Note,
    Started,
    Paused,
    Resumed,
    Permit,
    /// A lease ended by itself.
    Returned,
    Released,
    Stopped,
    Finished,
}

impl EntryKind {
    pub(crate) fn entry<'a>(
        self,
        rollout: &'a str,
        actor: Option<&'a str>,
        text: String,
    ) -> NewEntry<'a> {
        NewEntry { rollout, kind: self.into(), actor, text }
    }
}
