//! The history of rollouts, as a terminal and a page both put it.

use patchwatch_service::rollouts::{CumulativeCost, RolloutLine};

use super::words::{self, NONE};

pub(super) const COST_COLUMNS: [&str; 7] = [
    "Instance type",
    "Hosts",
    "Cost",
    "CPU for the same work",
    "Hosts spent on that",
    "Their price a month",
    "Rollouts with no verdict",
];

pub(super) const METHOD: &str = "Proven changes, compounded, each for the share of the hosts that have the patch. \
    Dismissed and ended ones are left out.";

pub(super) fn state(rollout: &RolloutLine) -> &'static str {
    match &rollout.gate {
        Some(gate) => words::decision(gate.decision),
        None if rollout.dismissed.is_some() => "dismissed",
        None if rollout.started_at > chrono::Utc::now() => "scheduled",
        None if rollout.hosts.patched == 0 && rollout.hosts.rolled_back > 0 => "rolled back",
        None => "over",
    }
}

pub(super) fn type_name(kind: &CumulativeCost) -> String {
    format!(
        "{}{}",
        kind.instance_type.as_deref().unwrap_or("unknown"),
        if kind.simulated { " (simulated)" } else { "" }
    )
}

pub(super) fn cost_row(kind: &CumulativeCost) -> [String; 7] {
    [
        type_name(kind),
        words::grouped(kind.hosts),
        if kind.steps.is_empty() && !kind.undecided.is_empty() {
            NONE.into()
        } else {
            words::percent(kind.cost_pct)
        },
        kind.cpu_pct.map_or(NONE.into(), words::percent),
        kind.hosts_spent.map_or(NONE.into(), |hosts| format!("{hosts:.1}")),
        kind.cost_per_month.map_or(NONE.into(), |cost| words::grouped(cost.round() as i64)),
        words::grouped(kind.undecided.len()),
    ]
}
