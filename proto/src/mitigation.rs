//! What the kernel's text about a CPU flaw means.

use std::collections::BTreeMap;

use crate::Fingerprint;

/// One file of `/sys/devices/system/cpu/vulnerabilities`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
pub struct Mitigation {
    pub state: MitigationState,
    /// The kernel's own words.
    pub text: String,
}

/// How far a host is protected from one flaw.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema))]
#[serde(rename_all = "snake_case")]
pub enum MitigationState {
    NotAffected,
    Vulnerable,
    /// Mitigated, but the kernel names a part that is still exposed.
    Partial,
    Mitigated,
    Unknown,
}

impl MitigationState {
    /// Whether the host is vulnerable, wholly or in part, or does not say.
    pub fn may_be_exposed(self) -> bool {
        !matches!(self, Self::Mitigated | Self::NotAffected)
    }

    /// Only the start of the text decides: "Not affected" also occurs inside longer texts.
    pub fn of(text: &str) -> Self {
        let text = text.trim().to_ascii_lowercase();
        // node_exporter calls the state of such a text unknown.
        let text =
            text.strip_prefix("kvm: ").or(text.strip_prefix("unknown: kvm: ")).unwrap_or(&text);
        let starts = |words: &[&str]| words.iter().any(|word| text.starts_with(word));
        let exposed = ["vulnerable", "but not", "safe ret, no microcode"];
        if starts(&["not affected"]) {
            Self::NotAffected
        } else if starts(&["vulnerable", "processor vulnerable", "mitigation: none"]) {
            Self::Vulnerable
        } else if !starts(&["mitigation"]) {
            Self::Unknown
        } else if exposed.iter().any(|word| text.contains(word)) {
            Self::Partial
        } else {
            Self::Mitigated
        }
    }
}

impl Fingerprint {
    /// `None` where the agent does not know.
    pub fn live_patch_names(&self) -> Option<Vec<String>> {
        Some(self.live_patches.as_ref()?.split_whitespace().map(String::from).collect())
    }

    /// Each flaw with its state.
    pub fn mitigation_states(&self) -> BTreeMap<String, Mitigation> {
        let read =
            |text: &String| Mitigation { state: MitigationState::of(text), text: text.clone() };
        self.mitigations.iter().map(|(flaw, text)| (flaw.clone(), read(text))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_known_kernel_text_gets_its_state() {
        let rows: Vec<_> = include_str!("../fixtures/vulnerability-strings.tsv").lines().collect();
        assert_eq!(rows.len(), 178);
        for row in &rows[1..] {
            let [_, text, state] = row.split('\t').collect::<Vec<_>>()[..] else { panic!("{row}") };
            assert_eq!(serde_json::to_value(MitigationState::of(text)).unwrap(), state, "{text}");
        }
    }

    #[test]
    fn a_mitigation_with_an_exposed_part_is_partial() {
        let state = MitigationState::of("Mitigation: PTE Inversion; VMX: vulnerable");
        assert_eq!(state, MitigationState::Partial);
    }
}
