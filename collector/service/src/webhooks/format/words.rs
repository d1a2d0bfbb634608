//! An alert in a few bounded lines, for receivers that show it to people.

use std::collections::BTreeMap;

use patchwatch_analysis::words::list;

use crate::alerts::{Alert, Message, MessageType};
use crate::rollouts::Standing;

/// Under PagerDuty's 1,024 characters for a summary, and small enough that all lines together stay
/// under Slack's 40,000 even if every character is escaped.
const LINE_BYTES: usize = 1000;
const HOSTS_NAMED: usize = 10;

pub(super) fn summary(message: &Message) -> String {
    clip(message.data.finding.summary.clone())
}

fn progress(alert: &Alert) -> Option<String> {
    alert.gate.as_ref().filter(|gate| gate.hosts.total > 0).map(|gate| gate.hosts.in_words())
}

/// Lines by name. Those with nothing to say are left out.
pub(super) fn details(message: &Message) -> BTreeMap<&'static str, String> {
    if message.r#type == MessageType::Test {
        return BTreeMap::new();
    }
    let (alert, finding) = (&message.data, &message.data.finding);
    let hosts = list(&finding.hosts, HOSTS_NAMED, finding.host_count);
    let changes = finding.fingerprint_changes.iter().map(|change| {
        let [before, after] = change.sides();
        format!("{}: {before} -> {after}", change.setting)
    });
    let lines = [
        ("gate", alert.gate.as_ref().map(Standing::in_words).unwrap_or_default()),
        ("progress", progress(alert).unwrap_or_default()),
        ("next_step", alert.next_step.clone().unwrap_or_default()),
        ("url", alert.url.clone()),
        ("kind", finding.kind.to_string()),
        ("rollout", finding.rollout.clone().unwrap_or_default()),
        ("change_pct", format!("{:.1}", finding.change_pct)),
        ("hosts", hosts),
        ("changes", changes.collect::<Vec<_>>().join("; ")),
        ("evidence", finding.evidence.join(" ")),
        ("resolution", alert.resolution.clone().unwrap_or_default()),
    ];
    let said = lines.into_iter().filter(|(_, text)| !text.is_empty());
    said.map(|(name, text)| (name, clip(text))).collect()
}

pub(super) fn clip(mut text: String) -> String {
    if text.len() > LINE_BYTES {
        text.truncate(text.floor_char_boundary(LINE_BYTES));
        text.push_str("...");
    }
    text
}
