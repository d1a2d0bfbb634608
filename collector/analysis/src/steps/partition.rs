//! Proposes steps by change point detection: optimal partitioning with a capped squared loss, in linear time.
//!
//! The possible levels are kept on a grid. Because the loss is capped, a point has the same loss for every level that
//! is far from it. So each point updates only a fixed number of nearby levels, and the others are updated lazily.

use crate::stats::{median, point_noise};

/// The loss of a point stops growing at this many standard deviations from a level.
const CAP: f64 = 2.5;

/// How fine the grid of levels is.
const LEVELS_PER_SD: f64 = 3.0;

/// Bounds the memory that the grid takes. A series with a wider range gets a coarser grid.
const MOST_LEVELS: f64 = 200_000.0;

/// The least noise assumed, so that a very steady series is not cut at changes too small to report.
const SMALLEST_SD: f64 = super::SMALLEST_STEP / 8.0;

/// What a new level costs, in variances, for each unit of the logarithm of the series' length (as
/// in the Bayesian information criterion).
const PENALTY: f64 = 2.5;

/// A series shorter than about 55 points pays the penalty of one that long.
const LEAST_LOG_LENGTH: f64 = 4.0;

/// How many standard deviations from both of its neighbours make a short level a burst.
const BURST_SDS: f64 = 4.0;

/// The index at which each level after the first begins, in order. It prefers too many to too few.
pub(super) fn boundaries(values: &[f64], noise: f64) -> Vec<usize> {
    let low = values.iter().copied().fold(f64::MAX, f64::min);
    let high = values.iter().copied().fold(low, f64::max);
    let sd = noise.max(SMALLEST_SD).max((high - low) * LEVELS_PER_SD / MOST_LEVELS);
    let penalty = PENALTY * (values.len() as f64).ln().max(LEAST_LOG_LENGTH);
    let reach = (CAP * LEVELS_PER_SD) as usize + 1;

    // For each level: the best gain of a partition that ends on it, and where that level began.
    let mut levels =
        vec![(f64::MIN, 0); ((high - low) / sd * LEVELS_PER_SD) as usize + 2 * reach + 2];
    let (mut best, mut best_start) = (0.0, 0);
    let mut last_start = Vec::with_capacity(values.len());
    for (at, value) in values.iter().enumerate() {
        let place = (value - low) / sd * LEVELS_PER_SD;
        let fresh = best - penalty;
        let first = place as usize;
        for (offset, level) in levels[first..=first + 2 * reach].iter_mut().enumerate() {
            let distance = (place + reach as f64 - (first + offset) as f64) / LEVELS_PER_SD;
            if level.0 < fresh {
                *level = (fresh, at);
            }
            level.0 += (CAP * CAP - distance * distance).max(0.0);
            if level.0 > best || at == 0 && offset == 0 {
                (best, best_start) = *level;
            }
        }
        last_start.push(best_start);
    }

    let previous = |end: &usize| last_start.get(end.checked_sub(1)?).copied().filter(|at| *at > 0);
    let mut starts: Vec<_> = std::iter::successors(previous(&values.len()), previous).collect();
    starts.reverse();
    starts
}

/// For each value, whether it is in a burst: a level that is shorter than `shortest`, and far above or
/// far below both of its neighbours.
pub(super) fn bursts(
    values: &[f64],
    boundaries: &[usize],
    noise: f64,
    shortest: usize,
) -> Vec<bool> {
    let edges = [&[0], boundaries, &[values.len()]].concat();
    let level =
        |part: usize| median(values[*edges.get(part)?..*edges.get(part + 1)?].iter().copied());
    let mut flags = vec![false; values.len()];
    for (part, ends) in
        edges.windows(2).enumerate().filter(|(_, ends)| ends[1] - ends[0] < shortest)
    {
        let Some(own) = level(part) else { continue };
        let around = [part.checked_sub(1).and_then(level), level(part + 1)];
        let far = BURST_SDS * noise.max(point_noise(&values[ends[0]..ends[1]]));
        let beyond = |side: f64| around.iter().flatten().all(|other| (own - other) * side > far);
        flags[ends[0]..ends[1]].fill(edges.len() > 2 && (beyond(1.0) || beyond(-1.0)));
    }
    flags
}
