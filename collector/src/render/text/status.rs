//! The fleet on one screen: the rollouts in progress, the hosts and the alerts.

use patchwatch_service::fleet::Coverage;
use patchwatch_service::rollouts::RolloutLine;
use patchwatch_service::rollouts::steer::Started;
use serde::Serialize;
use serde_json::Value;

use super::gate::headline;
use super::lists::Listing;
use super::screen::Screen;
use crate::render::{plan_words, words};

const ALERTS_SHOWN: usize = 5;

/// What `status --json` prints.
#[derive(Serialize)]
pub(crate) struct Status {
    /// Those in progress, the worst first.
    pub(crate) rollouts: Vec<RolloutLine>,
    /// The plans of those that hand out permits.
    pub(crate) started: Vec<Started>,
    pub(crate) coverage: Coverage,
    /// Those that are firing, the newest first.
    pub(crate) alerts: Vec<Value>,
}

pub(crate) fn status(status: &Status, screen: Screen) -> String {
    let Status { rollouts, started, coverage, alerts } = status;
    let mut text = String::new();
    for (rollout, gate) in rollouts.iter().filter_map(|one| Some((one, one.gate.as_ref()?))) {
        let mut facts = Vec::from_iter((gate.hosts.total > 0).then(|| gate.hosts.in_words()));
        facts.extend(rollout.simulated.then(|| "simulated".to_owned()));
        let title = format!("{}   {}", rollout.id, facts.join(", "));
        text += &screen.rows("", &[vec![headline(gate.decision).into(), title]]).concat();
        text += &screen.paragraph("  ", &gate.reason);
        if let Some(plan) = started.iter().find(|plan| plan.rollout == rollout.id) {
            let (title, lines) = (plan_words::next_title(plan.step()), plan_words::started(plan));
            let reason = lines.first().map_or("", String::as_str);
            text += &screen.paragraph("  ", &format!("Permits: {title}. {reason}"));
        }
    }
    if text.is_empty() {
        text += "No rollout is in progress.\n";
    }

    let noun = if rollouts.iter().any(|one| one.simulated) { "real host" } else { "host" };
    let silent = match coverage.silent.count {
        0 => "None is silent".into(),
        count => format!("Silent: {}", words::some_among(&coverage.silent.names, count)),
    };
    let (hosts, firing) = (words::count(coverage.hosts, noun), words::count(alerts.len(), "alert"));
    let counts = format!("{hosts} in service. {silent}. {firing} firing.");
    text += &format!("\n{}", screen.paragraph("", &counts));
    if !alerts.is_empty() {
        text +=
            &format!("\n{}", Listing::ALERTS.of(&alerts[..alerts.len().min(ALERTS_SHOWN)], screen));
    }
    if let Some(more) = words::more(alerts.len(), ALERTS_SHOWN) {
        text += &format!("{more}, which `patchwatch alerts` lists\n");
    }
    if let Some(worst) = rollouts.first() {
        let next = format!("Next: run `patchwatch report {}`.", worst.id);
        text += &format!("\n{}", screen.paragraph("", &next));
    }
    text
}
