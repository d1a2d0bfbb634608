//! Memory leaks: use that grows at a steady rate until memory runs out.
//!
//! Caches also fill for hours after a boot, but they slow down, and stop where they were before. A leak keeps growing
//! at the same rate, beyond anything that the host used without the patch.

use std::collections::BTreeMap;

use patchwatch_findings::{CheckName, Decision, Fact, Finding};

use super::affected::{self, Affected};
use crate::metric::{MEMORY_AVAILABLE, MEMORY_KERNEL};
use crate::stats::median;
use crate::time::{DAY, HOUR};
use crate::{Measure, Track};

/// Growth is steady if its latest pace is at least this share of the pace before.
const STEADY: f64 = 0.6;
/// When growth counts as a leak: first for kernel memory, then for all memory. Use must exceed its earlier peak by this
/// share of the usually available memory, and memory must run out within this time. The second pair is more lenient,
/// because databases grow by themselves.
const LEAK_THRESHOLDS: [(f64, i64); 2] = [(0.01, 90 * DAY), (0.1, 7 * DAY)];

/// A block's start, and bytes.
type Reading = (i64, f64);

/// `patched` says since when each patched host has the patch. All others are controls.
pub fn check_leaks(signals: &[Measure], patched: &BTreeMap<&str, i64>) -> Option<Finding> {
    let [kernel, available] = [MEMORY_KERNEL, MEMORY_AVAILABLE].map(|name| by_host(signals, name));
    let first = *patched.values().min()?;
    let (mut counts, mut leaks) = ([0; 2], [Vec::new(), Vec::new()]);
    for (&host, available) in &available {
        let since = patched.get(host).copied();
        // Each quarter of the time since the patch needs a reading.
        let from = since.unwrap_or(first);
        if available.iter().filter(|(time, _)| *time >= from).count() < 4 {
            continue;
        }
        // A new machine has no history, so its kernel memory is compared with its first reading. Its total memory is
        // not, because its database's caches have yet to fill.
        let from = [from.max(available[0].0 + 1), from];
        let taken = Vec::from_iter(available.iter().map(|(time, bytes)| (*time, -bytes)));
        let used = [kernel.get(host).map_or(&[][..], Vec::as_slice), &taken];
        let found = (0..2).find_map(|at| {
            let (pace, left) = leak(used[at], available, from[at], LEAK_THRESHOLDS[at])?;
            Some((left, host, pace, at == 0))
        });
        counts[usize::from(since.is_none())] += 1;
        leaks[usize::from(since.is_none())].extend(found);
    }
    let paces = leaks.each_ref().map(|all| Vec::from_iter(all.iter().map(|(_, _, pace, _)| *pace)));
    let [of_patched, of_controls] =
        [0, 1].map(|side| Affected { sizes: &paces[side], of: counts[side] });
    if affected::decide(&of_patched, &of_controls) == Decision::Pass {
        let fine = Fact::Fine { patched: counts[0], controls: counts[1] };
        return (counts[0] > 0).then(|| Finding::new(CheckName::Memory, Decision::Pass, fine));
    }
    let [mut leaks, _] = leaks;
    leaks.sort_by_key(|(left, ..)| *left);
    let &(runs_out_in_ms, _, pace, in_kernel) = leaks.first()?;
    let fact =
        Fact::Leak { in_kernel, bytes_an_hour: pace * HOUR as f64, runs_out_in_ms, of: counts[0] };
    let hosts = leaks.iter().map(|(_, host, ..)| *host);
    Some(Finding::new(CheckName::Memory, Decision::Unknown, fact).on_hosts(hosts))
}

/// Each host's readings of `metric`, in time order.
fn by_host<'a>(signals: &[Measure<'a>], metric: &str) -> BTreeMap<&'a str, Vec<Reading>> {
    let mut hosts = BTreeMap::<_, Vec<Reading>>::new();
    for measure in signals.iter().filter(|one| one.metric == metric) {
        for track @ Track { first, values, .. } in &measure.tracks {
            let readings = measure.grid.starts[*first..].iter().zip(values.iter());
            let known = readings.filter(|(_, bytes)| !bytes.is_nan());
            let own = hosts.entry(track.host().unwrap_or_default()).or_default();
            own.extend(known.map(|(time, bytes)| (*time, f64::from(*bytes))));
        }
    }
    hosts.values_mut().for_each(|own| own.sort_by_key(|(time, _)| *time));
    hosts
}

/// If `used` shows a leak, returns its rate in bytes per millisecond, and the milliseconds until
/// nothing is `available`.
fn leak(
    used: &[Reading],
    available: &[Reading],
    since: i64,
    (margin, horizon): (f64, i64),
) -> Option<(f64, i64)> {
    let (past, after) = used.split_at(used.partition_point(|(time, _)| *time < since));
    let usual = middle(&available[..available.partition_point(|(time, _)| *time < since)])?.1;
    let peak = past.iter().map(|(_, bytes)| *bytes).reduce(f64::max)?;
    // Use at most the last four days, so that each quarter can cover a whole daily cycle.
    let now = after.last()?.0;
    let after = &after[after.partition_point(|(time, _)| *time <= now - 4 * DAY)..];
    let quarter = |at: usize| middle(&after[at * after.len() / 4..(at + 1) * after.len() / 4]);
    let (second, third, last) = (quarter(1)?, quarter(2)?, quarter(3)?);
    let pace = |from: Reading, to: Reading| (to.1 - from.1) / (to.0 - from.0) as f64;
    let (earlier, latest) = (pace(second, third), pace(third, last));
    let (early_past, late_past) = past.split_at(past.len() / 2);
    let unpatched = middle(early_past).zip(middle(late_past)).map_or(0.0, |(a, b)| pace(a, b));
    let is_steady = quarter(0)?.1 < second.1 && earlier > 0.0 && latest >= STEADY * earlier;
    let left = (available.last()?.1 / latest) as i64;
    let is_new = last.1 > peak + margin * usual && latest > 2.0 * unpatched;
    (is_steady && is_new && left < horizon).then_some((latest, left))
}

/// The median time and the median size.
fn middle(readings: &[Reading]) -> Option<Reading> {
    let time = median(readings.iter().map(|(time, _)| *time as f64))?;
    Some((time as i64, median(readings.iter().map(|(_, bytes)| *bytes))?))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The kernel uses 2 GB of 42 until the patch at hour 100. `after` maps the hours since then to the GB used.
    fn found(hours: i64, after: impl Fn(f64) -> f64) -> Option<(f64, i64)> {
        let bytes = |hour: i64| 1e9 * if hour < 100 { 2.0 } else { after((hour - 100) as f64) };
        let used = Vec::from_iter((0..100 + hours).map(|hour| (hour * HOUR, bytes(hour))));
        let available = Vec::from_iter(used.iter().map(|(time, bytes)| (*time, 42e9 - bytes)));
        leak(&used, &available, 100 * HOUR, LEAK_THRESHOLDS[0])
            .map(|(pace, left)| ((pace * 3.6).round(), left / HOUR))
    }

    #[test]
    fn a_leak_has_its_pace_in_megabytes_an_hour_and_its_hours_left() {
        assert_eq!(found(21, |hours| 1.0 + 0.3 * hours), Some((300.0, 116)));
    }

    #[test]
    fn caches_that_fill_and_a_higher_level_are_no_leak() {
        for hours in 1..150 {
            assert_eq!(found(hours, |hours| 2.0 - 1.5 * (-hours / 8.0).exp()), None);
            assert_eq!(found(hours, |_| 5.0), None);
        }
        assert_eq!(found(24, |hours| 5.0 - 4.0 * (-hours / 3.0).exp()), None);
    }
}
