//! The gate's answer, check by check.

use patchwatch_analysis::Gate;

use super::style::Style;
use crate::render::words;

pub(crate) fn gate(rollout: Option<&str>, gate: &Gate) -> String {
    let rollout = rollout.map(|id| format!(": rollout {id}")).unwrap_or_default();
    Style::Text.list(&format!("{}{rollout}", words::decision(gate.decision)), &lines(gate))
}

/// Each check, the worst first, and then any reason that no check gives.
pub(super) fn lines(gate: &Gate) -> Vec<String> {
    let checks = words::worst_checks_first(gate).into_iter();
    let lines = checks.map(|check| {
        format!("{} [{}]: {}", check.name, words::decision(check.decision), check.reason)
    });
    let others = gate
        .reasons
        .iter()
        .filter(|reason| gate.checks.iter().all(|check| !check.reason.contains(*reason)));
    lines.chain(others.cloned()).collect()
}
