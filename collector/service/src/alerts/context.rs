//! What a person needs beside an alert in order to act: a link, the gate's answer and a first step.

use std::collections::BTreeMap;

use patchwatch_analysis::Decision;
use patchwatch_store::AlertRow;
use serde::Deserialize;

use super::finding::{Alert, AlertKind, AlertState, Finding};
use crate::labels::is_simulated;
use crate::links::{cohort_url, host_url, instance_type_url};
use crate::rollouts::Standing;
use crate::{Result, Service};

/// With the gate's stored answers.
pub(crate) async fn described(service: &Service, rows: Vec<AlertRow>) -> Result<Vec<Alert>> {
    let alerts = rows.into_iter().map(Alert::of).collect::<Result<Vec<_>>>()?;
    let ids = Vec::from_iter(alerts.iter().filter_map(|alert| alert.finding.rollout.as_deref()));
    let stored = BTreeMap::from_iter(service.store.standings(&ids).await?);
    let described = |alert: Alert| {
        let gate = alert
            .finding
            .rollout
            .as_ref()
            .and_then(|id| Standing::deserialize(stored.get(id)?).ok());
        alert.with_context(service, gate)
    };
    Ok(alerts.into_iter().map(described).collect())
}

impl Alert {
    pub(super) fn with_context(self, service: &Service, gate: Option<Standing>) -> Self {
        let next_step =
            (self.state == AlertState::Firing).then(|| next_step(&self.finding, gate.as_ref()));
        Self {
            url: format!("{}{}", service.settings.public_url, self.finding.path()),
            gate,
            next_step,
            ..self
        }
    }
}

impl Finding {
    /// The page that shows it best.
    pub fn path(&self) -> String {
        match (&self.rollout, &self.hosts[..], &self.instance_type) {
            (Some(rollout), ..) => cohort_url(rollout, &self.cohort),
            (None, [only], _) => host_url(only),
            (None, _, Some(kind)) => instance_type_url(kind, is_simulated(&self.labels)),
            (None, ..) => "/hosts".into(),
        }
    }
}

fn next_step(finding: &Finding, gate: Option<&Standing>) -> String {
    let is_over =
        gate.is_some_and(|gate| gate.hosts.patched + gate.hosts.rolled_back >= gate.hosts.total);
    let hold = if is_over { "No host is left to patch." } else { "Patch no more hosts." };
    let host = finding.hosts.first().map_or("a patched host", String::as_str);
    let Some(rollout) = &finding.rollout else {
        return match finding.kind {
            AlertKind::FleetChange => "Ask your provider whether it patched its hypervisors. If so, declare the date with `patchwatch mark`.".into(),
            AlertKind::Down => format!("Reboot no other member of its cluster. Open the console of {host}: if it was being patched, the patch may keep it from booting. If it was removed, run `patchwatch retire {host}`."),
            _ => format!("Find what changed on {host} then, such as a deploy or its load. No patch was seen."),
        };
    };
    match (finding.kind, gate.map(|gate| gate.decision)) {
        (AlertKind::Stuck, _) => format!("Run `patchwatch next {rollout}` to see what it waits for. Fix or waive that, or give it a deadline or a later one."),
        (AlertKind::Failures, _) => format!("{hold} Take {host} out of service or roll it back, and read its database's log."),
        (AlertKind::CrashLoop, _) => format!("{hold} Roll {host} back, and read its kernel log from the last boot."),
        (AlertKind::Down, _) => format!("{hold} Open the console of {host}, and see whether it boots and its database starts."),
        (_, Some(Decision::Pass)) => "The cost is within the limit, so the rollout may go on. Check the capacity that it needs.".into(),
        (_, Some(Decision::Fail)) => format!("{hold} Read why it costs, and then roll back or run `patchwatch accept {rollout} --up-to PCT --reason WHY`."),
        _ => format!("{hold} Wait for the gate to decide, or roll {host} back if clients suffer."),
    }
}
