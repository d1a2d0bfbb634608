//! Hosts that reboot, or whose databases restart, more often than they would have.

use statrs::distribution::{DiscreteCDF, Poisson};

use super::{Symptom, Symptoms, Timing};
use crate::stats::mean;
use crate::time::DAY;

/// Only restarts this recent count, so that a host that has calmed down is forgiven.
const RECENT: i64 = DAY;
/// This many restarts of one host can be a crash loop.
const LOOP: usize = 3;
/// Restarts are too many when they are this many times those expected, and less likely than
/// `SIGNIFICANT`. The factor is there because restarts come in clusters.
const RISE: f64 = 2.0;
const SIGNIFICANT: f64 = 0.002;
/// One host adds at most this many restarts to what is expected of the others.
const MOST_FROM_ONE: usize = 2;

/// When one host rebooted, a database on it restarted or its kernel killed a process for memory.
#[derive(Clone, Debug, Default)]
pub struct RestartLog {
    pub host: String,
    /// `None` for a control.
    pub patched_since: Option<i64>,
    /// The time that the log covers.
    pub span: (i64, i64),
    /// In time order.
    pub times: Vec<i64>,
}

impl RestartLog {
    fn between(&self, from: i64, to: i64) -> &[i64] {
        let after = &self.times[self.times.partition_point(|time| *time < from)..];
        &after[..after.partition_point(|time| *time < to)]
    }

    /// How many restarts it had until then, and in how much time.
    fn until(&self, time: i64) -> (usize, f64) {
        let end = time.min(self.span.1);
        (self.between(self.span.0, end).len(), (end - self.span.0).max(0) as f64)
    }
}

pub(super) fn symptoms(logs: &[RestartLog], timing: Timing) -> Symptoms {
    let now = logs.iter().map(|log| log.span.1).max().unwrap_or(0);
    let unpatched: Vec<_> =
        logs.iter().map(|log| log.until(log.patched_since.unwrap_or(now))).collect();
    let count: usize = unpatched.iter().map(|(count, _)| MOST_FROM_ONE.min(*count)).sum();
    // Half a restart stands for those that a longer history would have shown.
    let time: f64 = unpatched.iter().map(|(_, time)| time).sum();
    let usual_rate = (count as f64 + 0.5) / time.max(DAY as f64);
    let controls: Vec<_> = logs
        .iter()
        .filter(|log| log.patched_since.is_none() && log.span.1 > now - RECENT)
        .collect();
    let restless: Vec<_> = controls.iter().filter(|log| !log.times.is_empty()).collect();

    let (mut found, mut expected_in_all, mut seen_in_all) = (Vec::new(), 0.0, 0);
    for (log, (count, time)) in logs.iter().zip(unpatched) {
        let Some(since) = log.patched_since else { continue };
        // The patch's own restart may be reported a little after it.
        let from = (since + 3 * timing.interval).max(now - RECENT);
        let times = log.between(from, i64::MAX);
        // So may one more, as when configuration management restarts the database.
        let forgiven = times.first().is_some_and(|first| *first < since + timing.start_up());
        let seen = times.len() - usize::from(forgiven);
        let own_rate = count as f64 / time.max(timing.start_up() as f64);
        let mut expected = own_rate.max(usual_rate) * (log.span.1 - from).max(0) as f64;
        if seen > 0 {
            let beside = restless.iter().map(|control| control.between(from, i64::MAX).len());
            expected = expected.max(typical(beside.collect(), controls.len()));
        }
        (expected_in_all, seen_in_all) =
            (expected_in_all + expected.min(seen.max(1) as f64), seen_in_all + seen);
        let lasting = seen >= LOOP && is_too_many(seen, expected);
        let symptom = Symptom {
            before: expected,
            after: times.len() as f64,
            size: seen as f64 - expected,
            from_patch: true,
            lasting,
            ..Symptom::default()
        };
        found.push((log.host.as_str(), (symptom.size > 0.0).then_some(symptom)));
    }
    let are_many = seen_in_all > 1 && is_too_many(seen_in_all, expected_in_all);
    let examined = found
        .into_iter()
        .map(|(host, symptom)| (host, true, symptom.filter(|one| one.lasting || are_many)));
    // A control in a loop of its own shows that a loop needs no patch.
    let placebo = |log: &&'_ RestartLog| {
        let seen = log.between(now - RECENT, i64::MAX).len();
        (seen >= LOOP).then(|| Symptom { size: seen as f64, ..Symptom::default() })
    };
    Symptoms::gather(
        examined.chain(controls.iter().map(|log| (log.host.as_str(), false, placebo(log)))),
    )
}

/// What a control had: their mean, or their upper quartile if an outage hit many of them again and
/// again. `counts` leaves out controls that had none.
fn typical(mut counts: Vec<usize>, controls: usize) -> f64 {
    counts.sort_unstable_by(|a, b| b.cmp(a));
    let upper = counts.get(controls / 4).copied().unwrap_or(0);
    let capped = mean(counts.iter().map(|count| MOST_FROM_ONE.min(*count) as f64)).unwrap_or(0.0);
    (capped * counts.len() as f64 / controls.max(1) as f64).max(upper as f64)
}

fn is_too_many(seen: usize, expected: f64) -> bool {
    let chance =
        Poisson::new(expected).map_or(0.0, |counts| counts.sf(seen.saturating_sub(1) as u64));
    seen as f64 > RISE * expected && chance < SIGNIFICANT
}
