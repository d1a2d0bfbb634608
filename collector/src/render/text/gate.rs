//! The gate's answer: the decision, a line for each finding, and the next step.

use std::collections::HashMap;

use patchwatch_analysis::{CheckName, Decision, Fact, Finding, Gate};
use patchwatch_service::rollouts::Progress;
use serde::Deserialize;

use super::screen::Screen;
use crate::render::words;

/// With the headline, the count of the rest and the next step, the answer fits in 20 lines.
const LINES_OF_FINDINGS: usize = 13;

/// What the gate's route says of one rollout.
#[derive(Deserialize)]
pub(crate) struct Answer {
    pub(crate) rollout: Option<String>,
    #[serde(default)]
    hosts: Progress,
    #[serde(flatten)]
    pub(crate) gate: Gate,
}

/// `answers` are worst first, and `decision` is that of all together. `full` shows every finding,
/// and not only those that decide.
pub(crate) fn gate(answers: &[Answer], decision: Decision, full: bool, screen: Screen) -> String {
    let mut blocks = Vec::from_iter(answers.iter().map(|one| findings(one, full, screen)));
    if let Some(Answer { rollout: Some(id), gate, .. }) = answers.first() {
        let cause = format!("For the cause, run `patchwatch report {id}`.");
        blocks.push(screen.paragraph("", &next_step((decision, gate), id, &cause)));
    }
    blocks.join("\n")
}

/// The headline and the findings.
pub(super) fn findings(answer: &Answer, full: bool, screen: Screen) -> String {
    let Answer { rollout, hosts, gate } = answer;
    let progress = if hosts.total > 0 { hosts.in_words() } else { String::new() };
    let title = format!("{}   {progress}", rollout.as_deref().unwrap_or_default());
    let headline = screen.rows("", &[vec![headline(gate.decision).into(), title]]).concat();

    // A person's decision is always shown, and a pass says what it rests on.
    let decides = |one: &&Finding| {
        one.decision != Decision::Pass
            || gate.decision == Decision::Pass
            || matches!(one.fact, Fact::Waived { .. } | Fact::Accepted { .. } | Fact::Dismissed)
    };
    let findings = Vec::from_iter(gate.told().filter(|one| full || decides(one)));
    let row = |one: &&Finding| vec![verdict(one).into(), one.check.to_string(), one.to_string()];
    let rows = screen.rows("  ", &Vec::from_iter(findings.iter().map(row)));
    let shown = those_that_fit(&findings, &rows, if full { usize::MAX } else { LINES_OF_FINDINGS });

    let mut rest = Vec::new();
    if shown.len() < rows.len() {
        rest.push(format!("Add --full for {} more.", rows.len() - shown.len()));
    }
    let holding = gate.checks().iter().filter(|check| check.decision != Decision::Pass).count();
    rest.push(match (holding, gate.decision) {
        (_, Decision::Pass) => "No check holds the gate.".into(),
        (1, _) => "No other check holds the gate.".into(),
        _ => format!("{holding} checks hold the gate."),
    });
    let rest = if rollout.is_some() { screen.paragraph("  ", &rest.join(" ")) } else { "".into() };
    format!("{headline}\n{}{rest}", String::from_iter(shown.iter().map(|&at| rows[at].as_str())))
}

/// `cause` says where to read why.
pub(super) fn next_step((decision, gate): (Decision, &Gate), id: &str, cause: &str) -> String {
    let is_cost = gate.findings.first().is_some_and(|worst| {
        worst.moved().is_some() && [CheckName::Latency, CheckName::Hosts].contains(&worst.check)
    });
    let remedy =
        if is_cost { "roll back, or `patchwatch accept` the cost" } else { "fix it, or roll back" };
    match decision {
        Decision::Fail => format!("Next: patch no more hosts. {cause} Then {remedy}."),
        Decision::Unknown => {
            "Next: patch no more hosts yet. Ask again later, or give `gate` a time to `--wait`."
                .into()
        }
        // The plan knows what the gate does not: a pause, a window, and whether any host is left.
        Decision::Pass => format!("Next: `patchwatch plan {id}` says which hosts may go, if any."),
    }
}

pub(super) fn headline(decision: Decision) -> &'static str {
    match decision {
        Decision::Fail => "STOP",
        Decision::Unknown => "WAIT",
        Decision::Pass => "GO",
    }
}

/// Each finding that is worth a line, the worst first, for a list that is not fitted to a screen.
pub(super) fn lines(gate: &Gate) -> Vec<String> {
    gate.told().map(|one| format!("{} [{}]: {one}", one.check, verdict(one))).collect()
}

fn verdict(finding: &Finding) -> &'static str {
    if finding.decision == Decision::Unknown { "wait" } else { words::decision(finding.decision) }
}

/// The positions of the rows to show, in order. Among findings that are equally bad, the first of
/// each kind is taken before the second of any, so that many of one kind hide no other.
fn those_that_fit(findings: &[&Finding], rows: &[String], most_lines: usize) -> Vec<usize> {
    let mut seen = HashMap::new();
    let mut ranked = Vec::new();
    for (at, one) in findings.iter().enumerate() {
        let kind = (one.decision as u8, one.check as u8, std::mem::discriminant(&one.fact));
        ranked.push((one.decision, *seen.entry(kind).and_modify(|n| *n += 1).or_insert(0), at));
    }
    ranked.sort_unstable();
    let (mut shown, mut lines) = (Vec::new(), 0);
    for (.., at) in ranked {
        lines += rows[at].lines().count();
        if lines > most_lines && !shown.is_empty() {
            break;
        }
        shown.push(at);
    }
    shown.sort_unstable();
    shown
}

#[cfg(test)]
mod tests {
    use patchwatch_analysis::CheckName;

    use super::*;

    #[test]
    fn many_findings_of_one_kind_hide_no_other_and_are_counted() {
        let waits = |check, fact| Finding::new(check, Decision::Unknown, fact);
        let mut findings = vec![waits(CheckName::Latency, Fact::TooLittleData); 40];
        findings.push(waits(CheckName::Hosts, Fact::AllRetired));
        let answer = Answer {
            rollout: Some("6.1".into()),
            hosts: Progress { patched: 2, rolled_back: 0, total: 9 },
            gate: Gate { decision: Decision::Unknown, findings },
        };
        let answers = [answer];
        let text = gate(&answers, Decision::Unknown, false, Screen::PIPE);
        assert!(text.starts_with("WAIT  6.1   2 of 9 hosts patched\n"), "{text}");
        assert!(text.contains("has been retired") && text.contains("--full for 28 more"), "{text}");
        assert!(text.lines().count() <= 20, "{text}");
        assert_eq!(
            gate(&answers, Decision::Unknown, true, Screen::PIPE).matches("  wait  ").count(),
            41
        );
    }

    #[test]
    fn several_rollouts_get_one_next_step_which_is_that_of_the_worst() {
        let answer = |id: &str, decision| Answer {
            rollout: Some(id.into()),
            hosts: Progress { patched: 2, rolled_back: 0, total: 2 },
            gate: Gate { decision, findings: Vec::new() },
        };
        let answers = [answer("a", Decision::Fail), answer("b", Decision::Pass)];
        let text = gate(&answers, Decision::Fail, false, Screen::PIPE);
        let steps = Vec::from_iter(text.lines().filter(|line| line.starts_with("Next")));
        assert!(matches!(steps[..], [only] if only.contains("patch no more hosts")), "{text}");
    }
}
