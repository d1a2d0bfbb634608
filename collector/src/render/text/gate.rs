//! The gate's answer, check by check.

use patchwatch_analysis::{Finding, Gate};

use super::style::Style;
use crate::render::words;

pub(crate) fn gate(rollout: Option<&str>, gate: &Gate) -> String {
    let rollout = rollout.map(|id| format!(": rollout {id}")).unwrap_or_default();
    Style::Text.list(&format!("{}{rollout}", words::decision(gate.decision)), &lines(gate))
}

/// Each finding that is worth a line, the worst first.
pub(super) fn lines(gate: &Gate) -> Vec<String> {
    let line = |one: &Finding| format!("{} [{}]: {one}", one.check, words::decision(one.decision));
    gate.told().map(line).collect()
}
