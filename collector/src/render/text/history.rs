//! Every rollout in a line, what they have cost in all, and one rollout's timeline.

use patchwatch_service::rollouts::{Entry, History, RolloutLine};

use super::style::Style;
use crate::render::{history_words, words};

pub(crate) fn history(History { rollouts, instance_types }: &History) -> String {
    if rollouts.is_empty() {
        return "No rollout began in this time.".into();
    }
    let row = |rollout: &RolloutLine| {
        let accepted =
            rollout.accepted.iter().map(|one| format!(" Accepted up to {}.", one.in_words()));
        [
            words::stamp(rollout.started_at),
            format!("{}{}", rollout.id, if rollout.simulated { " (simulated)" } else { "" }),
            format!("{}/{}", rollout.hosts.patched, rollout.hosts.total),
            history_words::state(rollout).into(),
            words::summary(&Vec::from_iter(&rollout.impacts)) + &String::from_iter(accepted),
        ]
    };
    let lines = Style::Text.table(
        ["Began, UTC", "Rollout", "Patched", "State", "Outcome"],
        &Vec::from_iter(rollouts.iter().map(row)),
    );
    if instance_types.is_empty() {
        return lines;
    }
    let costs = Style::Text.table(
        history_words::COST_COLUMNS,
        &Vec::from_iter(instance_types.iter().map(history_words::cost_row)),
    );
    format!("{lines}\n{costs}{}", history_words::METHOD)
}

pub(super) fn timeline(entries: &[Entry]) -> Vec<String> {
    let line = |entry: &Entry| {
        let by = entry.by.as_ref().map(|token| format!(" [{token}]")).unwrap_or_default();
        format!("{}{by} {}", words::stamp(entry.time), entry.text.replace(['\n', '\t'], " "))
    };
    entries.iter().map(line).collect()
}
