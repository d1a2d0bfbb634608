//! Rare events, such as restarts, that come more often than they would have without the patch.

use super::affected::{self, Affected};
use crate::distributions::poisson_tail;
use crate::panel::FEWEST_BLOCKS;
use crate::steps::START_UP_POINTS;
use crate::time::DAY;
use patchwatch_findings::{CheckName, Decision, Fact, Finding};

/// There are too many events if they exceed twice the expected number, with a Poisson probability below this. The
/// factor of two allows for events that come in bursts.
const SIGNIFICANT: f64 = 0.002;
/// One host adds at most this many events to what is expected of the others.
pub(super) const MAX_EVENTS_PER_HOST: usize = 2;
/// Crash loops fail the gate once one in this many patched hosts has one, if that is more than the controls explain.
const HOSTS_PER_LOOP: usize = 10;

/// When one kind of event happened on one host.
#[derive(Clone, Debug, Default)]
pub struct EventLog {
    pub host: String,
    /// `None` for a control.
    pub patched_since: Option<i64>,
    /// The time between the host's reports, in milliseconds.
    pub interval: i64,
    /// The time that the log covers.
    pub span: (i64, i64),
    /// In time order.
    pub times: Vec<i64>,
}

impl EventLog {
    pub(super) fn between(&self, from: i64, to: i64) -> &[i64] {
        let after = &self.times[self.times.partition_point(|time| *time < from)..];
        &after[..after.partition_point(|time| *time < to)]
    }

    /// The number of events before `time`, and the milliseconds that the log covers before it.
    pub(super) fn until(&self, time: i64) -> (usize, f64) {
        let end = time.min(self.span.1);
        (self.between(self.span.0, end).len(), (end - self.span.0).max(0) as f64)
    }
}

/// Checks for a rise in reboots, database restarts and OOM kills, or in any other event that a healthy fleet also has.
/// Only the last day counts, so a host that has become stable again passes.
pub fn check_restarts(logs: &[EventLog]) -> Finding {
    let now = logs.iter().map(|log| log.span.1).max().unwrap_or(0);
    let past = Vec::from_iter(logs.iter().map(|log| log.until(log.patched_since.unwrap_or(now))));
    let count: usize = past.iter().map(|(count, _)| MAX_EVENTS_PER_HOST.min(*count)).sum();
    // Add half an event (a Jeffreys prior), so that a history with no events does not give a rate of zero.
    let usual_rate =
        (count as f64 + 0.5) / past.iter().map(|(_, time)| time).sum::<f64>().max(DAY as f64);
    let is_control = |log: &&EventLog| log.patched_since.is_none() && log.span.1 > now - DAY;
    let controls = Vec::from_iter(logs.iter().filter(is_control));
    // A few hundred controls show what is typical as well as thousands do.
    let sample = Vec::from_iter(controls.iter().step_by(controls.len() / 256 + 1));

    let (mut more, mut looping) = (Vec::new(), Vec::new());
    let (mut patched, mut expected_in_all, mut seen_in_all) = (0, 0.0, 0);
    for (log, (count, time)) in logs.iter().zip(past) {
        let Some(since) = log.patched_since else { continue };
        // The patch's own restart may be reported a little after it.
        let (from, start_up) =
            ((since + 3 * log.interval).max(now - DAY), START_UP_POINTS * log.interval);
        let times = log.between(from, i64::MAX);
        // One more restart soon after the patch is ignored, as when configuration management restarts the database.
        let seen =
            times.len() - usize::from(times.first().is_some_and(|first| *first < since + start_up));
        let own_rate = count as f64 / time.max(start_up as f64);
        let mut expected = own_rate.max(usual_rate) * (log.span.1 - from).max(0) as f64;
        if seen > 0 {
            let beside = sample.iter().map(|control| control.between(from, i64::MAX).len());
            expected = expected.max(typical(beside.collect()));
        }
        patched += 1;
        expected_in_all += expected.min(seen.max(1) as f64);
        seen_in_all += seen;
        if seen as f64 > expected {
            more.push((&log.host, times.len()));
        }
        if seen >= FEWEST_BLOCKS && is_too_many(seen, expected) {
            looping.push((&log.host, times.len()));
        }
    }

    // A crash loop on a control shows that loops also happen without the patch.
    let of_controls = controls.iter().map(|log| log.between(now - DAY, i64::MAX).len());
    let of_controls =
        Vec::from_iter(of_controls.filter(|seen| *seen >= FEWEST_BLOCKS).map(|seen| seen as f64));
    let decide = |hosts: &[(&String, usize)]| {
        let sizes = Vec::from_iter(hosts.iter().map(|(_, seen)| *seen as f64));
        let controls = Affected { sizes: &of_controls, of: controls.len() };
        affected::decide(&Affected { sizes: &sizes, of: patched }, &controls)
    };
    let are_many = seen_in_all > 1 && is_too_many(seen_in_all, expected_in_all);
    let (decision, mut hosts) = match decide(&looping) {
        Decision::Pass if are_many && decide(&more) != Decision::Pass => (Decision::Unknown, more),
        Decision::Pass => {
            let fine = Fact::Fine { patched, controls: controls.len() };
            return Finding::new(CheckName::Restarts, Decision::Pass, fine);
        }
        _ if looping.len() * HOSTS_PER_LOOP >= patched => (Decision::Fail, looping),
        decision => (decision, looping),
    };
    hosts.sort_by_key(|(_, seen)| std::cmp::Reverse(*seen));
    let (names, counts): (Vec<_>, _) = hosts.into_iter().unzip();
    let what = "reboots, database restarts or OOM kills".into();
    Finding::new(CheckName::Restarts, decision, Fact::Events { what, counts, of: patched })
        .on_hosts(names)
}

/// The typical number of events on a control: the mean, or the upper quartile if that is higher, as when an outage hit
/// many controls repeatedly.
fn typical(mut counts: Vec<usize>) -> f64 {
    let controls = counts.len();
    counts.sort_unstable_by(|a, b| b.cmp(a));
    let upper = counts.get(controls / 4).copied().unwrap_or(0);
    let capped: usize = counts.iter().map(|count| MAX_EVENTS_PER_HOST.min(*count)).sum();
    f64::max(capped as f64 / controls.max(1) as f64, upper as f64)
}

fn is_too_many(seen: usize, expected: f64) -> bool {
    seen as f64 > 2.0 * expected && poisson_tail(seen, expected) < SIGNIFICANT
}
