//! Daily and weekly cycles: subtracting them, and telling their rises and falls from real steps.

use std::ops::Range;

use super::confirm::ConfirmedStep;
use crate::stats::{mean, median_in_place};
use crate::time::{DAY, WEEK, spacing};

/// It takes three cycles for a median to ignore the one that holds a step.
const FEWEST_CYCLES: i64 = 3;

/// A cycle is described by at most this many values: one for each half hour of a week.
const MOST_PHASES: i64 = 336;

/// A cycle is not looked for in data with fewer points per period than this.
const FEWEST_PHASES: i64 = 4;

/// A cycle is subtracted only if that leaves under this share of the deviations that fitting pure
/// noise would leave.
const LARGEST_REMAINDER: f64 = 0.85;

/// A step undoes another if the ratio of their sizes is about -1.
const UNDOES: Range<f64> = -1.5..-0.5;

/// Two jumps are alike if their sizes are within a factor of two.
const ALIKE: Range<f64> = 0.5..2.0;

/// A series has come back to a level if it is within this share of the step from it.
const RETURNED: f64 = 0.5;

/// The levels beside a recurring jump are averaged over at most a quarter of the period.
const WIDTHS_PER_PERIOD: i64 = 4;

/// Subtracts the typical day and then the typical week, each only if it explains much.
pub(super) fn remove(times: &[i64], values: &mut [f64]) {
    let (Some(first), Some(last)) = (times.first(), times.last()) else { return };
    let Some(spacing) = spacing(times.iter().copied()) else { return };
    for period in [DAY, WEEK] {
        let phases = ((period + spacing / 2) / spacing).min(MOST_PHASES);
        if phases < FEWEST_PHASES || last - first + spacing < FEWEST_CYCLES * period {
            continue;
        }
        let shifted = |time: i64| time - first + period / phases / 2;
        let phase = |time: i64| (shifted(time) % period * phases / period) as usize;
        let swings = swings(times, values, period);
        let mut by_phase = vec![Vec::new(); phases as usize];
        for (time, swing) in times.iter().zip(&swings) {
            by_phase[phase(*time)].push(*swing);
        }
        let profile: Vec<_> =
            by_phase.iter_mut().map(|swings| median_in_place(swings).unwrap_or(0.0)).collect();

        let before: f64 = swings.iter().map(|swing| swing.abs()).sum();
        let left = times.iter().zip(&swings).map(|(time, swing)| swing - profile[phase(*time)]);
        // With few points per phase, the profile overfits: it would shrink even pure noise by about this factor.
        let by_chance = 1.0 - phases as f64 / values.len() as f64;
        if left.map(f64::abs).sum::<f64>() < LARGEST_REMAINDER * by_chance * before {
            for (value, time) in values.iter_mut().zip(times) {
                *value -= profile[phase(*time)];
            }
        }
    }
}

/// For each step, whether it is the edge of a cycle that has not yet come round often enough to be
/// taken out: it recurs, or it undoes a neighbour that does.
pub(super) fn edges(times: &[i64], values: &[f64], steps: &[ConfirmedStep]) -> Vec<bool> {
    let recurring: Vec<_> = steps.iter().map(|step| recurs(times, values, step)).collect();
    let is_edge = |at: usize| {
        let undoes = |other: usize| UNDOES.contains(&(steps[at].size / steps[other].size));
        let mut near = at.saturating_sub(1)..steps.len().min(at + 2);
        recurring[at] || near.any(|other| recurring[other] && undoes(other))
    };
    (0..steps.len()).map(is_edge).collect()
}

/// Whether the series makes much the same jump at this time on most other days, or in most other
/// weeks.
fn recurs(times: &[i64], values: &[f64], step: &ConfirmedStep) -> bool {
    let time = times[step.at];
    let room = (time - times[step.from]).min(times[step.to - 1] - time);
    [DAY, WEEK].into_iter().any(|period| {
        let width = room.min(period / WIDTHS_PER_PERIOD);
        let level = |from: i64| {
            let [from, to] = [from, from + width].map(|end| times.partition_point(|t| *t < end));
            mean(values[from..to].iter().copied())
        };
        let jump = |turns: i64| {
            let at = time + turns * period;
            Some((level(at)? - level(at - width)?) / step.size)
        };
        let others: Vec<_> = [-2, -1, 1, 2].into_iter().filter_map(jump).collect();
        // A cycle comes back to where it was; a staircase does not.
        let returns = |turns: i64| Some((level(time + turns * period)? - level(time)?) / step.size);
        let alike = others.iter().filter(|share| ALIKE.contains(*share)).count();
        alike * 2 > others.len()
            && [-1, 1].into_iter().filter_map(returns).any(|gap| gap.abs() < RETURNED)
    })
}

/// Each value less the mean over one whole period around it.
fn swings(times: &[i64], values: &[f64], period: i64) -> Vec<f64> {
    let (first, last) = (times[0], times[times.len() - 1]);
    let (mut from, mut to, mut total) = (0, 0, 0.0);
    let swing = |(time, value): (&i64, &f64)| {
        let start = (time - period / 2).min(last + 1 - period).max(first);
        while times.get(to).is_some_and(|time| *time < start + period) {
            total += values[to];
            to += 1;
        }
        while times[from] < start {
            total -= values[from];
            from += 1;
        }
        value - total / (to - from) as f64
    };
    times.iter().zip(values).map(swing).collect()
}
