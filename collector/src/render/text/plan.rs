//! A plan for a terminal, or as an Ansible inventory.

use anyhow::ensure;
use patchwatch_service::rollouts::Plan;

use super::style::Style;
use crate::render::plan_words::{self, FLOOR_COLUMNS, FLOORS_SHOWN, names};
use crate::render::words;

pub(crate) fn plan(plan: &Plan, style: Style) -> String {
    let mut blocks = vec![style.list(&plan_words::summary(plan), &plan.notes)];
    if !plan.waves.is_empty() {
        blocks.push(style.list(plan_words::next_title(&plan.next), &plan_words::next(&plan.next)));
    }
    let rows = (1..).zip(&plan.waves).map(|(number, wave): (u32, _)| {
        [
            number.to_string(),
            wave.stage.to_string(),
            words::grouped(wave.hosts.len()),
            names(&wave.hosts),
        ]
    });
    blocks.extend(
        (!plan.waves.is_empty())
            .then(|| style.table(["wave", "stage", "hosts", "names"], &Vec::from_iter(rows))),
    );
    for outlook in &plan.cohorts {
        let title =
            format!("{}: {}", words::cohort(&outlook.cohort), words::count(outlook.hosts, "host"));
        let sides = [("Canaries", &outlook.canaries), ("Controls", &outlook.controls)];
        let sides = sides
            .into_iter()
            .filter(|(_, hosts)| !hosts.is_empty())
            .map(|(side, hosts)| format!("{side}: {}.", names(hosts)));
        let metric = outlook
            .metric
            .as_ref()
            .map(|_| format!("Judged on {}.", plan_words::judged_on(outlook)));
        let lines = sides.chain(metric).chain([outlook.text.clone()]).chain(outlook.help.clone());
        blocks.push(style.list(&title, &Vec::from_iter(lines)));
    }
    if let Some(floor) = &plan.floor {
        let mut lines = plan_words::floor(floor);
        lines.extend(
            (floor.hosts.len() > FLOORS_SHOWN)
                .then(|| format!("These {FLOORS_SHOWN} cost the most; --json lists all.")),
        );
        blocks.push(style.list("the least that it will cost", &lines));
        blocks.push(style.table(
            FLOOR_COLUMNS,
            &Vec::from_iter(floor.hosts.iter().take(FLOORS_SHOWN).map(plan_words::floor_row)),
        ));
    }
    blocks.join("\n")
}

/// A group for each wave, and `databases` for all of them.
pub(crate) fn inventory(plan: &Plan) -> anyhow::Result<String> {
    ensure!(!plan.waves.is_empty(), "{}", plan_words::summary(plan));
    let comments = [plan_words::summary(plan)].into_iter().chain(plan.notes.clone());
    let mut text: String =
        comments.map(|line| format!("# {}\n", Style::Text.escape(&line))).collect();
    let mut groups = String::from("\n[databases:children]\n");
    for (number, wave) in (1..).zip(&plan.waves) {
        let group = format!("patchwatch_wave_{number:04}");
        text += &format!("\n# {}\n[{group}]\n", wave.stage);
        groups += &format!("{group}\n");
        for host in &wave.hosts {
            // Ansible reads anything else in a name as a range, a port, a variable or a template.
            let is_plain = host.starts_with(|first: char| first.is_ascii_alphanumeric())
                && host
                    .chars()
                    .all(|letter| letter.is_ascii_alphanumeric() || "._-".contains(letter));
            ensure!(
                is_plain,
                "Ansible would misread the host name {host:?}; rename the host, or build the inventory from --json"
            );
            text += &format!("{host}\n");
        }
    }
    Ok(text + &groups)
}
