//! Checks the measures that get no verdict: replication, disks and the network.

use patchwatch_findings::Finding;

use super::cohort::without_repeats;
use super::line::{Line, Question};
use super::roles::Roles;
use crate::Measure;
use crate::checks::{Standing, negligible, rules_for};
use crate::comparison::Slice;
use crate::metric::REPLICATION_LAG;

pub(super) fn check(signals: &[Measure], question: Question) -> Vec<Finding> {
    let standing = Standing { is_signal: true, ..Standing::default() };
    let checked = signals.iter().filter(|one| !rules_for(one, standing).is_empty());
    let checked = Vec::from_iter(checked.map(without_catching_up));
    let (roles, mut findings) = (Roles::of(&checked, question.history), Vec::new());
    // They share one error rate.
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

/// A lag that falls is being worked off, as after any restart. Those blocks are left out, with and
/// without the patch. A lag that a patch causes still shows while it rises or stays.
fn without_catching_up<'m>(measure: &'m Measure) -> Measure<'m> {
    let mut measure = measure.only(|_| true);
    let Some(small) = negligible(&measure.metric).filter(|_| measure.metric == REPLICATION_LAG)
    else {
        return measure;
    };
    for track in &mut measure.tracks {
        let mut last = f32::NAN;
        for lag in track.values.to_mut().iter_mut().filter(|lag| !lag.is_nan()) {
            if *lag < std::mem::replace(&mut last, *lag) && f64::from(*lag) > small {
                *lag = f32::NAN;
            }
        }
    }
    measure
}
