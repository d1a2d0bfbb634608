//! Whether a rollout may continue: its verdicts, and the hosts that have stopped giving evidence.

use chrono::{TimeDelta, Utc};
use patchwatch_analysis::{self as analysis, Decision, Gate};
use patchwatch_store::{RolloutRow, Store};

use super::Judgement;
use super::exposure::{Exposure, is_silent};

pub(crate) struct Limits {
    pub(crate) max_change_pct: f64,
    pub(crate) max_silent_pct: f64,
}

const NAMES_SHOWN: usize = 10;

/// Also returns the silent hosts.
pub(crate) async fn gate(
    store: &Store,
    rollout: &RolloutRow,
    judgement: &Judgement,
    limits: &Limits,
) -> anyhow::Result<(Gate, Vec<String>)> {
    let mut gate = analysis::gate(&judgement.impacts, limits.max_change_pct);
    let exposure = Exposure::load(store, rollout).await?;
    let now = Utc::now();
    let mut silent = Vec::new();
    let mut doubts = Vec::new();
    for cohort in exposure.cohorts(&analysis::Options::default().by) {
        let (mut watched, mut lost) = (0, Vec::new());
        for host in cohort.hosts.iter().filter(|host| !host.retired) {
            let has_stopped = is_silent(host, now) || judgement.quiet_hosts.contains(&host.name);
            // A host that the patch left unable to boot never reports its new fingerprint.
            let vanished = has_stopped && host.last_seen > rollout.started_at - TimeDelta::hours(1);
            if vanished || exposure.reached.contains_key(&host.id) {
                watched += 1;
                lost.extend(has_stopped.then(|| host.name.clone()));
            }
        }
        if 100.0 * lost.len() as f64 > limits.max_silent_pct * f64::from(watched) {
            doubts.push(format!(
                "{} of {watched} patched or vanished hosts have gone silent ({}); bring them back, \
                 or retire those that were removed",
                lost.len(),
                lost[..lost.len().min(NAMES_SHOWN)].join(", ")
            ));
        } else if watched == 0 {
            let name = cohort.labels.values().next().map_or("the cohort", String::as_str);
            doubts.push(format!("every patched host of {name} has been retired"));
        }
        silent.extend(lost);
    }
    if store.has_unexamined_states().await? && gate.decision == Decision::Pass {
        doubts.push("some hosts have just changed, and are not yet examined".into());
    }
    if !doubts.is_empty() {
        gate.decision = gate.decision.min(Decision::Unknown);
        gate.reasons.splice(0..0, doubts);
    }
    Ok((gate, silent))
}
