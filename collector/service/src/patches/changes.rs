//! What differs between two fingerprints, leaving out what only looks different.

use std::collections::BTreeMap;
use std::fmt;

use patchwatch_proto::Fingerprint;
use serde::{Deserialize, Serialize};

use super::builds::build_of;

/// One setting of a fingerprint that changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Change {
    /// `kernel`, `kernel_build`, `boot_options`, `microcode`, `live_patches`, `pti`,
    /// `mitigations.FLAW`, `database_flags.NAME` or `labels.NAME`.
    pub setting: String,
    /// Null for a flaw that the old kernel did not know.
    pub before: Option<String>,
    pub after: Option<String>,
}

pub(crate) const KERNEL: &str = "kernel";
pub(crate) const KERNEL_BUILD: &str = "kernel_build";
pub(crate) const LIVE_PATCHES: &str = "live_patches";
pub(crate) const BOOT_OPTIONS: &str = "boot_options";
pub(crate) const MICROCODE: &str = "microcode";
pub(crate) const PTI: &str = "pti";
pub(crate) const MITIGATION: &str = "mitigations.";
pub(crate) const DATABASE_FLAG: &str = "database_flags.";

/// The changes, the one that names the patch first. A reading that is missing changes nothing.
pub(super) fn between(old: &Fingerprint, new: &Fingerprint) -> Vec<Change> {
    let mut changes = Vec::new();
    let mut compare =
        |setting: String, before: Option<&str>, after: Option<&str>, may_appear: bool| {
            let differs = before.map(normalised) != after.map(normalised);
            if differs && (may_appear || before.is_some() && after.is_some()) {
                let (before, after) = (before.map(str::to_owned), after.map(str::to_owned));
                changes.push(Change { setting, before, after });
            }
        };
    let switch = |on: Option<bool>| on.map(|on| if on { "on" } else { "off" });
    let options = [old, new].map(|print| {
        print.kernel.as_ref().filter(|_| !print.scraped).map(|_| print.boot_options.join(" "))
    });
    compare(KERNEL.into(), old.kernel.as_deref(), new.kernel.as_deref(), false);
    let builds = [old, new].map(build_of);
    compare(KERNEL_BUILD.into(), builds[0].as_deref(), builds[1].as_deref(), false);
    if !drops_only_overridden(&old.boot_options, &new.boot_options) {
        compare(BOOT_OPTIONS.into(), options[0].as_deref(), options[1].as_deref(), false);
    }
    compare(MICROCODE.into(), old.microcode.as_deref(), new.microcode.as_deref(), false);
    // An agent and node_exporter word the remaining settings differently, or only one of them knows them.
    if old.scraped != new.scraped {
        return changes;
    }
    compare(LIVE_PATCHES.into(), old.live_patches.as_deref(), new.live_patches.as_deref(), false);
    compare(PTI.into(), switch(old.pti), switch(new.pti), false);
    let new_kernel = old.kernel.is_some() && is_another_kernel(old, new);
    for (prefix, old, new, may_appear) in [
        (MITIGATION, &old.mitigations, &new.mitigations, new_kernel),
        (DATABASE_FLAG, &old.database_flags, &new.database_flags, false),
    ] {
        for name in old.keys().chain(new.keys().filter(|name| !old.contains_key(*name))) {
            let [before, after] = [old, new].map(|map| map.get(name).map(String::as_str));
            if !before.zip(after).is_some_and(|(before, after)| differs_in_use(before, after)) {
                compare(format!("{prefix}{name}"), before, after, may_appear);
            }
        }
    }
    changes
}

/// `new`, with what it lacks taken from `old`: a stopped database keeps the flags that it had.
pub(super) fn carried_forward(old: &Fingerprint, new: &Fingerprint) -> Fingerprint {
    let overlay = |old: &BTreeMap<String, String>, new: &BTreeMap<String, String>| {
        old.clone().into_iter().chain(new.clone()).collect()
    };
    if is_another_kernel(old, new) || old.scraped != new.scraped && new.kernel.is_some() {
        let database_flags = overlay(&old.database_flags, &new.database_flags);
        return Fingerprint { database_flags, ..new.clone() };
    }
    Fingerprint {
        kernel: old.kernel.clone(),
        scraped: old.scraped,
        kernel_build: new.kernel_build.clone().or(old.kernel_build.clone()),
        live_patches: new.live_patches.clone().or(old.live_patches.clone()),
        microcode: new.microcode.clone().or(old.microcode.clone()),
        pti: new.pti.or(old.pti),
        mitigations: overlay(&old.mitigations, &new.mitigations),
        boot_options: if new.kernel.is_some() { new } else { old }.boot_options.clone(),
        database_flags: overlay(&old.database_flags, &new.database_flags),
    }
}

/// A stored fingerprint may list both values of an option that was given twice. Only one was in force.
fn drops_only_overridden(old: &[String], new: &[String]) -> bool {
    let has_key =
        |option: &String| new.iter().any(|one| one.split('=').next() == option.split('=').next());
    new.iter().all(|option| old.contains(option)) && old.iter().all(has_key)
}

fn is_another_kernel(old: &Fingerprint, new: &Fingerprint) -> bool {
    let is_rebuilt =
        old.kernel_build.as_ref().zip(new.kernel_build.as_ref()).is_some_and(|(a, b)| a != b);
    new.kernel.is_some() && (new.kernel != old.kernel || is_rebuilt)
}

/// Whether two texts of a flaw differ only in what is in use just now. `itlb_multihit` says "VMX
/// disabled" until a guest runs, `l1tf` gains a part about VMX once KVM is loaded, and
/// `spectre_v2` one about any module that was built without retpolines.
fn differs_in_use(before: &str, after: &str) -> bool {
    let has_no_guest = |text: &str| text.contains("KVM: Mitigation: VMX ");
    let adds_note = |short: &str, long: &str| {
        let added = long.strip_prefix(short).unwrap_or_default();
        added.starts_with("; VMX:") || added == " - vulnerable module loaded"
    };
    has_no_guest(before)
        || has_no_guest(after)
        || adds_note(before, after)
        || adds_note(after, before)
}

/// Kernels reword their texts with no change in behaviour.
pub(super) fn normalised(text: &str) -> String {
    text.trim()
        .to_lowercase()
        .replace("; ", ", ")
        .replace("enhanced / automatic ibrs", "enhanced ibrs")
}

impl Change {
    /// Both values in words.
    pub fn sides(&self) -> [&str; 2] {
        [&self.before, &self.after]
            .map(|text| text.as_deref().filter(|text| !text.is_empty()).unwrap_or("none"))
    }

    /// The setting, or for a mitigation only its flaw.
    pub fn subject(&self) -> &str {
        self.setting.trim_start_matches(MITIGATION)
    }

    /// Changes as they are stored. What this release cannot read is left out.
    pub(crate) fn all_in(stored: Option<serde_json::Value>) -> Vec<Self> {
        stored.and_then(|value| serde_json::from_value(value).ok()).unwrap_or_default()
    }
}

impl fmt::Display for Change {
    fn fmt(&self, to: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [before, after] = self.sides();
        write!(to, "{}: {before} -> {after}", self.subject())
    }
}
