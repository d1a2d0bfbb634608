//! One rollout: its verdicts, why, who is next and what to do.

use patchwatch_analysis::Gate;
use patchwatch_service::fleet::Coverage;
use patchwatch_service::rollouts::{Entry, Rollout};

use super::style::Style;
use super::verdicts::impacts_table;
use crate::render::{function_words, words};

const CHANGES_SHOWN: usize = 6;

pub(crate) fn report(
    rollout: &Rollout,
    gate: &Gate,
    coverage: &Coverage,
    timeline: &[Entry],
    style: Style,
) -> String {
    let mut lists = vec![(rollout.name.clone(), facts(rollout))];
    lists.push((format!("gate: {}", words::decision(gate.decision)), super::gate::lines(gate)));
    let list = |(title, lines): (String, Vec<String>)| {
        (!lines.is_empty()).then(|| style.list(&title, &lines))
    };
    let mut blocks = Vec::from_iter(lists.drain(..).filter_map(list));
    blocks.push(impacts_table(&rollout.impacts, style));
    for why in &rollout.explanations {
        let cohort = words::cohort(&why.cohort);
        blocks.extend(list((format!("why: {cohort}"), why.text.clone())));
        blocks.extend(why.functions.iter().filter(|costs| !costs.functions.is_empty()).map(
            |costs| {
                let title = format!("kernel functions: {cohort}, {}", function_words::title(costs));
                style.list(&title, &[])
                    + &style.table(function_words::HEADER, &function_words::rows(costs))
            },
        ));
    }
    lists.push(("who is next".into(), rollout.forecast.text.clone()));
    for advice in rollout.advice.chunk_by(|a, b| a.cohort == b.cohort) {
        let lines = advice.iter().map(|one| format!("{} {}", one.text, one.measurement));
        lists.push((format!("what to do: {}", words::cohort(&advice[0].cohort)), lines.collect()));
    }
    lists
        .push((format!("coverage of {}", words::count(coverage.hosts, "host")), exposed(coverage)));
    lists.push(("timeline, UTC".into(), super::history::timeline(timeline)));
    blocks.extend(lists.into_iter().filter_map(list));
    blocks.join("\n").trim_start().into()
}

fn exposed(coverage: &Coverage) -> Vec<String> {
    let mut lists = Vec::new();
    for flaw in &coverage.flaws {
        lists.push((format!("vulnerable to {}", flaw.name), &flaw.vulnerable));
        lists.push((format!("partly exposed to {}", flaw.name), &flaw.partial));
        lists.push((format!("state of {} unknown", flaw.name), &flaw.unknown));
    }
    lists.push(("silent".into(), &coverage.silent));
    lists.push(("kernel reports no flaws".into(), &coverage.unreported));
    lists.retain(|(_, hosts)| hosts.count > 0);
    lists
        .iter()
        .map(|(what, hosts)| format!("{what}: {}", words::some_among(&hosts.names, hosts.count)))
        .collect()
}

fn facts(rollout: &Rollout) -> Vec<String> {
    let hosts = rollout.hosts;
    let verb = if rollout.scheduled { "scheduled for" } else { "began" };
    let mut facts = vec![format!("{verb} {} UTC", words::stamp(rollout.started_at))];
    facts.extend(
        (hosts.total > 0).then(|| format!("{} of {} hosts patched", hosts.patched, hosts.total)),
    );
    facts.extend((hosts.rolled_back > 0).then(|| format!("{} rolled back", hosts.rolled_back)));
    facts.extend(rollout.simulated.then(|| "all simulated".into()));
    let mut lines = vec![facts.join(", ")];
    lines.extend(rollout.dismissed.as_ref().map(|why| format!("dismissed: {why}")));
    lines.extend(rollout.fingerprint_changes.iter().take(CHANGES_SHOWN).map(ToString::to_string));
    lines.extend(
        words::more(rollout.fingerprint_changes.len(), CHANGES_SHOWN)
            .map(|more| more + " changes, which --json lists"),
    );
    if rollout.impacts.is_empty() {
        lines.push("no host or imported series has had this patch yet".into());
    }
    lines
}
