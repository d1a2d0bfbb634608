//! Daily peaks, of load and of CPU: how high they are, and when they come.

use std::collections::BTreeMap;

use patchwatch_findings::{CheckName, Decision, Fact, Finding, Limits};
use patchwatch_summary::floor;

use crate::stats::{mean, median, point_noise};
use crate::time::{DAY, HOUR, WEEK};
use crate::{Measure, Track};

/// Load that swings by less than this factor in a day is flat.
const SMALLEST_SWING: f64 = 1.2;
/// Load counts as a peak if it reaches both of these shares: the first of the median day's peak, and the second of the
/// second busiest day's. So most weekdays count, and a quiet Sunday does not.
const NEAR_PEAK: (f64, f64) = (0.97, 0.9);

/// The index of the day that gives a host's usual peak, among days sorted from the busiest down. With three days or
/// more, the busiest is skipped, since it may be an outlier.
pub(crate) fn usual_day(days: usize) -> usize {
    usize::from(days >= 3)
}

/// The usual daily peak of a track's values before `until`. With under a day of data, it is the highest hour.
pub(crate) fn usual_peak(measure: &Measure, track: &Track, until: i64) -> Option<f64> {
    let mut hours = hourly(measure, track, &track.values);
    hours.retain(|(start, _)| *start < until);
    let peaks = daily_peaks(&days(&hours));
    peaks.get(usual_day(peaks.len())).copied()
}

/// Holds the gate until the patched hosts have been through a daily peak. `patched` gives the time from
/// which each host's blocks count, which is after its patch and its warm-up. `measure` is the cohort's
/// headline, with all of its history.
pub fn check_peak(measure: &Measure, patched: &BTreeMap<&str, i64>, limits: Limits) -> Finding {
    let found = |decision, fact| Finding::new(CheckName::Latency, decision, fact);
    let first = patched.values().min();
    let mut cycles = BTreeMap::new();
    for track in &measure.tracks {
        // If load is not known, use the daily cycle of the metric itself.
        let loads: &[f32] = if track.loads.is_empty() { &track.values } else { &track.loads };
        let hours = hourly(measure, track, loads);
        let until = track.host().and_then(|host| patched.get(host)).or(first);
        let past = &hours[..hours.partition_point(|(start, _)| Some(&(start + HOUR)) <= until)];
        if past.last().is_some_and(|(last, _)| last + HOUR - past[0].0 >= DAY) {
            let cycle = Peak::of(past).map(|peak| (peak.hour, peak.shares(&hours)));
            cycles.entry(track.host().unwrap_or_default()).or_insert(cycle);
        }
    }
    if cycles.is_empty() {
        return found(Decision::Pass, Fact::PeakUnknown);
    }

    // A patched host may get less than its old share of the load. The fleet's peak then counts for it.
    let mut by_hour = BTreeMap::<i64, Vec<f64>>::new();
    for (start, share) in cycles.values().flatten().flat_map(|(_, shares)| shares) {
        if Some(&(start + HOUR)) > first {
            by_hour.entry(*start).or_default().push(*share);
        }
    }
    let fleet =
        Vec::from_iter(by_hour.into_iter().filter_map(|(start, all)| Some((start, median(all)?))));
    let mut hours = Vec::from_iter(cycles.values().flatten().map(|(hour, _)| *hour));
    hours.sort_unstable();
    let of_fleet = hours.get(hours.len() / 2).filter(|_| 2 * hours.len() > cycles.len());
    let of_fleet = of_fleet.map(|hour| (*hour, Vec::new()));

    let now = measure.grid.starts.last().map_or(0, |last| last + measure.grid.width);
    let (mut awaited, mut until) = (Vec::new(), 0);
    for (&host, &since) in patched {
        let Some((hour, own)) = cycles.get(host).unwrap_or(&of_fleet) else { continue };
        // If a whole week has brought no such peak, assume that the load has fallen permanently, and stop waiting.
        if now - since < WEEK && !went_through(own, since) && !went_through(&fleet, since) {
            // The peak's hour and the next must both be over.
            let end = (hour + 2) * HOUR;
            until = until.max(floor(now.max(since + 2 * HOUR) - end, DAY) + DAY + end);
            awaited.push(host);
        }
    }
    if awaited.is_empty() {
        return found(Decision::Pass, Fact::Fine { patched: 0, controls: 0 });
    }
    let holds = limits.is_too_many(awaited.len(), patched.len());
    let decision = if holds { Decision::Unknown } else { Decision::Pass };
    found(decision, Fact::BeforePeak { until }).on_hosts(awaited)
}

/// Whether the load has reached its peak in a whole hour since some time, and come down again.
fn went_through(shares: &[Hour], since: i64) -> bool {
    let inside = || shares.iter().filter(|(start, _)| *start >= since);
    let mut pairs = inside().zip(inside().skip(1));
    pairs.any(|((_, share), (_, next))| *share >= 1.0 && next < share)
}

/// The daily cycle of a host's load.
struct Peak {
    /// From this load on, the host is at its peak.
    load: f64,
    /// The hour of the day (UTC) in which that usually is.
    hour: i64,
}

impl Peak {
    /// `None` if the load is flat.
    fn of(past: &[Hour]) -> Option<Self> {
        let mut days = days(past);
        let whole = days.first()?.len();
        days.retain(|day| 2 * day.len() > whole);
        let peaks = daily_peaks(&days);
        let typical = median(peaks.iter().copied())?;
        let load = f64::max(NEAR_PEAK.0 * typical, NEAR_PEAK.1 * peaks[usual_day(peaks.len())]);
        Some(Self { load, hour: peak_hour(&days)? })
    }

    /// Each hour's load as a share of the peak.
    fn shares(&self, hours: &[Hour]) -> Vec<Hour> {
        hours.iter().map(|(start, load)| (*start, load / self.load)).collect()
    }
}

/// An hour's start and its mean.
type Hour = (i64, f64);

/// A track's `values` by the hour, in time order.
fn hourly(measure: &Measure, track: &Track, values: &[f32]) -> Vec<Hour> {
    let starts = measure.grid.starts[track.first..]
        .iter()
        .map(|start| floor(start + measure.grid.width / 2, HOUR));
    let known = Vec::from_iter(starts.zip(values).filter(|(_, value)| value.is_finite()));
    let of_hour = |blocks: &[(i64, &f32)]| {
        Some((blocks[0].0, mean(blocks.iter().map(|(_, value)| f64::from(**value)))?))
    };
    known.chunk_by(|a, b| a.0 == b.0).filter_map(of_hour).collect()
}

/// Cuts hours into days that are counted back from the last. The latest day comes first.
fn days(hours: &[Hour]) -> Vec<&[Hour]> {
    let last = hours.last().map_or(0, |(start, _)| *start);
    hours.chunk_by(|a, b| (last - a.0) / DAY == (last - b.0) / DAY).rev().collect()
}

/// Each day's busiest hour, the busiest first.
fn daily_peaks(days: &[&[Hour]]) -> Vec<f64> {
    let busiest = |day: &&[Hour]| day.iter().map(|(_, value)| *value).fold(0.0, f64::max);
    let mut peaks = Vec::from_iter(days.iter().map(busiest));
    peaks.sort_by(|a, b| b.total_cmp(a));
    peaks
}

/// The busiest hour of the typical day, if it is clearly busier than the quietest.
fn peak_hour(days: &[&[Hour]]) -> Option<i64> {
    let (mut by_hour, mut all) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for &(start, load) in days.iter().rev().copied().flatten() {
        let log = load.max(f64::MIN_POSITIVE).ln();
        by_hour.entry(start.rem_euclid(DAY) / HOUR).or_default().push(log);
        all.push(log);
    }
    let typical = |(hour, logs): (i64, Vec<f64>)| Some((hour, median(logs)?));
    let profile = Vec::from_iter(by_hour.into_iter().filter_map(typical));
    let (hour, high) = profile.iter().copied().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let low = profile.iter().map(|(_, log)| *log).fold(high, f64::min);
    // The highest and the lowest of 24 hours of pure noise are seldom six standard errors apart.
    let by_chance = 6.0 * point_noise(&all) * (1.5 / days.len() as f64).sqrt();
    (high - low > SMALLEST_SWING.ln().max(by_chance)).then_some(hour)
}
