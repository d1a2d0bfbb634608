//! The kinds of event and of rollout. A variant's name in snake case is its stored text.

use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

/// What happened to a host.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    EnumString,
    IntoStaticStr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum EventKind {
    /// The host moved to the rollout's level.
    #[default]
    Patched,
    /// A new host first appeared at the rollout's level.
    Joined,
    /// The host left the rollout's level for an earlier one.
    RolledBack,
    /// A plain reboot, which belongs to no rollout.
    Restarted,
    /// The host took another role in its cluster, as in a switchover.
    RoleChanged,
    /// Another of its labels changed its value.
    Relabelled,
    /// Someone named a date for a patch that hosts cannot see.
    Declared,
}

/// What names a rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, EnumString, IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum RolloutKind {
    Kernel,
    Microcode,
    /// A boot option, a mitigation or a database's speculation flag.
    Setting,
    /// A date that someone marked.
    Declared,
    /// A patch level in imported files.
    Imported,
}

impl EventKind {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Whether it belongs to a rollout, as a reboot or a change of role does not.
    pub fn has_rollout(self) -> bool {
        self.applies_patch() || self == Self::RolledBack
    }

    /// Whether the host has the rollout's patch from this event on.
    pub fn applies_patch(self) -> bool {
        matches!(self, Self::Patched | Self::Joined | Self::Declared)
    }
}

impl RolloutKind {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl TryFrom<String> for EventKind {
    type Error = strum::ParseError;

    fn try_from(stored: String) -> Result<Self, Self::Error> {
        stored.parse()
    }
}

impl TryFrom<String> for RolloutKind {
    type Error = strum::ParseError;

    fn try_from(stored: String) -> Result<Self, Self::Error> {
        stored.parse()
    }
}
