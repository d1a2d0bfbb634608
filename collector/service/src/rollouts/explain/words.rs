//! Fingerprint changes and figures in plain words.

use std::collections::BTreeMap;

use patchwatch_analysis::words::some_of;
use patchwatch_proto::MitigationState;

use crate::patches::{
    BOOT_OPTIONS, Change, DATABASE_FLAG, KERNEL, KERNEL_BUILD, LIVE_PATCHES, MICROCODE, MITIGATION,
    PTI,
};

pub(super) fn fingerprint(changes: &[Change]) -> Vec<String> {
    let (mut sentences, mut flaws) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
    for change @ Change { setting, before, after } in changes {
        let [was, is] = change.sides();
        sentences.push(match setting.as_str() {
            KERNEL => format!("The kernel went from {was} to {is}."),
            KERNEL_BUILD if changes[0].setting == KERNEL => continue,
            KERNEL_BUILD => format!("The kernel was rebuilt under the same release, from {was} to {is}."),
            LIVE_PATCHES => format!("The kernel's live patches went from {was} to {is}."),
            MICROCODE => format!("The CPU's microcode went from {was} to {is}."),
            BOOT_OPTIONS => format!("The boot options for mitigations went from {was} to {is}."),
            PTI if is == "on" => "Page-table isolation (PTI) came on: each syscall and interrupt now switches page tables.".into(),
            PTI => "Page-table isolation (PTI) went off.".into(),
            _ => match setting.strip_prefix(MITIGATION) {
                Some(flaw) => {
                    let [old, new] = [before, after].map(|text| text.as_deref().map(MitigationState::of));
                    let how = is.strip_prefix("Mitigation: ").map(|how| format!(" ({how})"));
                    flaws.entry(transition(old, new)).or_default().push(format!("{flaw}{}", how.unwrap_or_default()));
                    continue;
                }
                None => format!("The database's flag {} went from {was} to {is}.", setting.trim_start_matches(DATABASE_FLAG)),
            },
        });
    }
    sentences
        .extend(flaws.into_iter().map(|(what, flaws)| format!("{what}: {}.", some_of(&flaws))));
    sentences
}

fn transition(old: Option<MitigationState>, new: Option<MitigationState>) -> &'static str {
    match new {
        Some(MitigationState::Mitigated | MitigationState::Partial) if old == new => {
            "Now mitigated in another way"
        }
        Some(MitigationState::Mitigated) => "Now mitigated",
        Some(MitigationState::Partial) => "Now partly mitigated",
        Some(MitigationState::Vulnerable) if old == new => "Still vulnerable",
        Some(MitigationState::Vulnerable) => "Now reported vulnerable",
        Some(MitigationState::NotAffected) => "Now reported not affected",
        Some(MitigationState::Unknown) | None => "Now of unknown state",
    }
}

/// Two significant digits for a small number, and none after the point for a large one.
pub(super) fn figure(value: f64) -> String {
    let digits = match value.abs() {
        10.0.. => 0,
        1.0.. => 1,
        _ => 2,
    };
    format!("{value:.digits$}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flaws_that_changed_alike_share_a_sentence() {
        let change = |flaw: &str, before: Option<&str>, after: &str| Change {
            setting: format!("mitigations.{flaw}"),
            before: before.map(Into::into),
            after: Some(after.into()),
        };
        let changes = [
            change("meltdown", Some("Vulnerable"), "Mitigation: PTI"),
            change("mds", None, "Mitigation: Clear CPU buffers"),
            change("spectre_v2", Some("Mitigation: IBRS"), "Mitigation: Retpolines"),
        ];
        let expected = [
            "Now mitigated: meltdown (PTI), mds (Clear CPU buffers).",
            "Now mitigated in another way: spectre_v2 (Retpolines).",
        ];
        assert_eq!(fingerprint(&changes), expected);
    }
}
