//! The patch level that a set of changes leads to, which names its rollout.

use std::cmp::Ordering;

use patchwatch_proto::MitigationState;
use patchwatch_store::NewRollout;
use patchwatch_summary::RolloutKind;
use patchwatch_summary::releases::compare_releases;

use super::builds::compare_builds;
use super::changes::{
    BOOT_OPTIONS, Change, DATABASE_FLAG, KERNEL, KERNEL_BUILD, LIVE_PATCHES, MICROCODE, MITIGATION,
    PTI,
};
use crate::digest::short_hash;

/// The level depends only on where a host arrived, so hosts that started apart share a rollout.
pub(super) fn reached_by(changes: &[Change]) -> Option<NewRollout> {
    let change = changes.first()?;
    let [before, after] =
        [&change.before, &change.after].map(|text| text.as_deref().unwrap_or_default());
    let (kind, name) = match change.setting.as_str() {
        KERNEL | KERNEL_BUILD => (RolloutKind::Kernel, after.to_owned()),
        LIVE_PATCHES => (RolloutKind::Kernel, live_level(before, after)),
        MICROCODE => (RolloutKind::Microcode, format!("microcode-{after}")),
        PTI => (RolloutKind::Setting, format!("pti-{after}")),
        BOOT_OPTIONS => (RolloutKind::Setting, boot_level(before, after)),
        setting => match setting.strip_prefix(MITIGATION) {
            Some(flaw) => {
                let state = serde_json::to_value(MitigationState::of(after)).ok()?;
                (RolloutKind::Setting, format!("{flaw}-{}", state.as_str()?))
            }
            None => (
                RolloutKind::Setting,
                format!("{}={after}", setting.trim_start_matches(DATABASE_FLAG)),
            ),
        },
    };
    Some(rollout_named(name, kind))
}

pub(crate) fn rollout_named(name: String, kind: RolloutKind) -> NewRollout {
    NewRollout { id: rollout_id(&name), name, kind }
}

/// A rollout that no host has yet, of the kind that its name suggests.
pub(crate) fn rollout_awaited(name: &str) -> NewRollout {
    let kind = match name {
        _ if name.starts_with(|first: char| first.is_ascii_digit()) && name.contains('.') => {
            RolloutKind::Kernel
        }
        _ if name.starts_with("microcode-") => RolloutKind::Microcode,
        _ if name.contains('=') || name.starts_with("without-") => RolloutKind::Setting,
        _ => RolloutKind::Declared,
    };
    rollout_named(name.into(), kind)
}

/// The name itself where it is safe in a URL and a shell, else a safe form of it with a digest.
pub(crate) fn rollout_id(name: &str) -> String {
    let is_safe = |c: char| c.is_ascii_alphanumeric() || "._-+=:".contains(c);
    if name.len() <= 100 && name.chars().all(is_safe) && name.starts_with(char::is_alphanumeric) {
        return name.to_owned();
    }
    let words = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let digest = short_hash(name, 4);
    let short = words.take(8).map(|word| &word[..word.len().min(20)]);
    short.chain([digest.as_str()]).collect::<Vec<_>>().join("-")
}

/// Whether a host with these differences from its peers is plainly at a later level than they are.
pub(super) fn is_advance(changes: &[Change]) -> bool {
    let Some(Change { setting, before: Some(before), after: Some(after) }) = changes.first() else {
        return false;
    };
    let revision = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).ok();
    match setting.as_str() {
        KERNEL => compare_releases(after, before) == Ordering::Greater,
        KERNEL_BUILD => compare_builds(after, before) == Ordering::Greater,
        LIVE_PATCHES => compare_releases(after, before) == Ordering::Greater,
        BOOT_OPTIONS => true,
        // A peer whose flags differ as well may simply have another CPU.
        MICROCODE => changes.len() == 1 && revision(after) > revision(before),
        _ => false,
    }
}

/// The words of `one` that `other` lacks.
fn only_in(one: &str, other: &str) -> String {
    let lacking = one.split(' ').filter(|word| !other.split(' ').any(|held| held == *word));
    lacking.collect::<Vec<_>>().join("+")
}

/// Names the level of a live patch. A cumulative patch briefly runs beside the one that it
/// replaces, so loading the new patch and unloading the old one must give the same level.
fn live_level(before: &str, after: &str) -> String {
    if only_in(after, before).is_empty() && !after.is_empty() {
        return after.replace(' ', "+");
    }
    boot_level(before, after)
}

fn boot_level(before: &str, after: &str) -> String {
    match only_in(after, before) {
        added if added.is_empty() => format!("without-{}", only_in(before, after)),
        added => added,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change(setting: &str, before: &str, after: &str) -> [Change; 1] {
        [Change { setting: setting.into(), before: Some(before.into()), after: Some(after.into()) }]
    }

    #[test]
    fn hosts_that_start_apart_reach_one_level() {
        let id = |changes: [Change; 1]| reached_by(&changes).unwrap().id;
        assert_eq!(id(change(KERNEL, "6.1.0-47", "6.1.0-50")), "6.1.0-50");
        assert_eq!(id(change(BOOT_OPTIONS, "nopti", "pti=on")), "pti=on");
        assert_eq!(id(change(BOOT_OPTIONS, "", "pti=on")), "pti=on");
        assert_eq!(id(change(BOOT_OPTIONS, "nopti", "")), "without-nopti");
        for text in ["Mitigation: IBRS", "Mitigation: Retpolines; IBPB: conditional"] {
            assert_eq!(
                id(change("mitigations.spectre_v2", "Vulnerable", text)),
                "spectre_v2-mitigated"
            );
        }
    }

    #[test]
    fn ids_are_safe_and_keep_names_apart() {
        assert!(rollout_id("AWS / Jan 3").starts_with("AWS-Jan-3-"));
        assert_ne!(rollout_id("a b"), rollout_id("a/b"));
        assert_eq!(rollout_id("..").len(), 8);
    }

    #[test]
    fn releases_compare_by_number() {
        assert!(is_advance(&change(KERNEL, "6.1.0-9-amd64", "6.1.0-50-amd64")));
        assert!(is_advance(&change(KERNEL, "6.1.0-50", "6.12.107+deb12")));
        assert!(!is_advance(&change(KERNEL, "4.13.0-32", "4.4.0-112")));
    }
}
