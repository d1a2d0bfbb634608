//! Checks the measures that get no verdict: replication, disks, memory and the network.

use patchwatch_findings::Finding;

use super::cohort::without_repeats;
use super::line::{Line, Question};
use super::roles::Roles;
use crate::Measure;
use crate::checks::{MeasureUse, negligible, rules_for};
use crate::comparison::Slice;
use crate::history::PatchHistory;
use crate::metric::REPLICATION_LAG;
use crate::stats::median;
use crate::time::HOUR;

/// A replica counts as catching up only if, at its present pace, its lag will be gone within this time.
const CATCHES_UP_WITHIN: i64 = 6 * HOUR;

pub(super) fn check(signals: &[Measure], question: Question) -> Vec<Finding> {
    let standing = MeasureUse { is_signal: true, ..MeasureUse::default() };
    let checked = signals.iter().filter(|one| !rules_for(one, standing).is_empty());
    let checked = Vec::from_iter(checked.map(|one| without_settling(one, question.history)));
    let (roles, mut findings) = (Roles::of(&checked, question.history), Vec::new());
    // All signals and roles share one error rate (a Bonferroni correction).
    let budget = ((checked.len() * roles.current.max(1)) as f64).recip();
    for all_roles in &checked {
        for (_, role, measure) in roles.split(all_roles, question.history) {
            let line = Line::new((&measure, all_roles), role.as_deref(), true, question);
            let comparer = line.study.comparer(false);
            let found = line.findings(comparer.compare(Slice::All).as_ref(), standing, budget);
            let placed =
                |one: Finding| Finding { role: role.clone(), ..one.in_cohort(question.cohort) };
            findings.extend(found.into_iter().map(placed));
        }
    }
    without_repeats(findings)
}

/// Leaves out the blocks in which replicas catch up or caches fill from the disk. That follows any
/// reboot, whatever the patch.
fn without_settling<'m>(measure: &'m Measure, history: &PatchHistory) -> Measure<'m> {
    let (mut settled, small) = (measure.only(|_| true), negligible(&measure.metric).unwrap_or(0.0));
    for track in &mut settled.tracks {
        if measure.metric == REPLICATION_LAG {
            let blocks = (CATCHES_UP_WITHIN / measure.grid.width).max(1) as f32;
            leave_out_catching_up(track.values.to_mut(), small, blocks);
        } else if let Some(patch) = history.arrival(track.labels) {
            let starts = &measure.grid.starts[track.first..][..track.values.len()];
            let from = starts.partition_point(|start| *start < patch.time);
            leave_out_filling(&mut track.values.to_mut()[from..], small);
        }
    }
    settled
}

/// Leaves out each lag that is falling fast enough to reach zero within this many `blocks`.
fn leave_out_catching_up(lags: &mut [f32], small: f64, blocks: f32) {
    let mut last = f32::NAN;
    for lag in lags.iter_mut().filter(|lag| !lag.is_nan()) {
        let fall = std::mem::replace(&mut last, *lag) - *lag;
        if fall * blocks > *lag && f64::from(*lag) > small {
            *lag = f32::NAN;
        }
    }
}

/// Leaves out the time from the patch until a signal first came down to where it has settled.
fn leave_out_filling(since_patch: &mut [f32], small: f64) {
    let latest = since_patch[2 * since_patch.len() / 3..].iter().filter(|value| !value.is_nan());
    let Some(settled) = median(latest.map(|value| f64::from(*value))) else { return };
    let is_down = |value: &f32| f64::from(*value) <= 1.25 * settled + small;
    let filling = since_patch.iter().position(is_down).unwrap_or(0);
    since_patch[..filling].fill(f32::NAN);
}
