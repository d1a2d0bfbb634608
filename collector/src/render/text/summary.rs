//! One rollout on one screen: the decision, the worst cohorts, why, and what to do.

use patchwatch_analysis::{Impact, worst_first};
use patchwatch_service::rollouts::Rollout;

use super::gate::{self, Answer};
use super::screen::Screen;
use crate::render::words;

const MOST_LINES: usize = 40;
const COHORTS_SHOWN: usize = 5;
const CHANGES_SHOWN: usize = 2;

pub(crate) fn summary(rollout: &Rollout, answer: &Answer, screen: Screen) -> String {
    let id = &rollout.id;
    let cause = format!("For all the evidence, run `patchwatch report {id} --full`.");
    let next =
        screen.paragraph("", &gate::next_step((answer.gate.decision, &answer.gate), id, &cause));
    let mut impacts = worst_first(&rollout.impacts);
    impacts.sort_by_key(|impact| impact.findings.iter().map(|one| one.decision).min());

    let mut text = format!("{}\n", gate::findings(answer, false, screen));
    text += &screen.paragraph("", &about(rollout));
    text += &cohorts(&impacts, screen);
    // The reasons get the room that is left, and are cut at whole sentences.
    let mut room = MOST_LINES.saturating_sub(text.lines().count() + next.lines().count() + 1);
    for (title, sentences) in
        impacts.first().map(|worst| reasons(rollout, worst)).unwrap_or_default()
    {
        let mut block = format!("\n{}", screen.paragraph("", &title));
        let empty = block.len();
        for sentence in sentences {
            let longer = format!("{block}{}", screen.paragraph("  ", &sentence));
            if longer.lines().count() > room {
                break;
            }
            block = longer;
        }
        if block.len() > empty {
            room -= block.lines().count();
            text += &block;
        }
    }
    format!("{text}\n{next}")
}

/// When it began, and what it changed.
fn about(rollout: &Rollout) -> String {
    let verb = if rollout.scheduled { "Scheduled for" } else { "Began" };
    let simulated = if rollout.simulated { ", all simulated" } else { "" };
    let mut text = format!("{verb} {} UTC{simulated}.", words::stamp(rollout.started_at));
    let changes = Vec::from_iter(rollout.fingerprint_changes.iter().map(ToString::to_string));
    if !changes.is_empty() {
        text += &format!(" Changed {}.", words::list(&changes, CHANGES_SHOWN, changes.len()));
    }
    if let Some(why) = &rollout.dismissed {
        text += &format!(" Dismissed: {why}");
    }
    text
}

fn cohorts(impacts: &[&Impact], screen: Screen) -> String {
    if impacts.is_empty() {
        return "No host or imported series has had this patch yet.\n".into();
    }
    let row = |impact: &&Impact| {
        let [cohort, verdict, metric, change, interval, _] = super::verdicts::row(impact);
        vec![cohort, verdict, change, interval, metric]
    };
    let rows = impacts.iter().take(COHORTS_SHOWN).map(row).collect();
    let table = screen.table(&["Cohort", "Verdict", "Change", "95% interval", "Of"], rows);
    let rest = words::more(impacts.len(), COHORTS_SHOWN).map(|more| format!("{more}\n"));
    format!("\n{table}{}", rest.unwrap_or_default())
}

/// Titled lists of sentences about one cohort.
fn reasons(rollout: &Rollout, impact: &Impact) -> Vec<(String, Vec<String>)> {
    let why = rollout.explanations.iter().filter(|why| why.cohort == impact.cohort);
    let advice = rollout.advice.iter().filter(|one| one.cohort == impact.cohort);
    vec![
        (
            format!("Why, on {}:", impact.cohort_name()),
            why.flat_map(|why| why.text.clone()).collect(),
        ),
        ("What may help:".into(), advice.map(|one| one.text.clone()).collect()),
    ]
}
