//! Step detection for live hosts: has this series just made a large step that lasts?

use super::Step;
use super::shape::StepFit;
use crate::stats::{mean, median, median_in_place, percent, point_noise, robust_sd};
use crate::{Point, spikes};

/// A new level must hold for this many points, and the old one must have held as long.
const LASTING: usize = 30;

/// The smallest step that is reported: 20%, in logarithms. Shared machines drift by less than this.
const SMALLEST: f64 = 0.182;

/// How far a series with no steady level must go beyond its whole range: 50%, in logarithms.
const BEYOND_RANGE: f64 = 0.405;

/// Load is taken to explain a change of up to this many times its own, in logarithms.
const STEEPEST_LOAD_SLOPE: f64 = 1.5;

/// The cheap first test lets through a series that moved by this factor. It is below the smallest step, so that noise
/// does not hide a real one.
const SCREENING_RATIO: f64 = 1.15;

/// A stretch this far from the latest level is taken to belong to the earlier level.
const EARLIER_LEVEL_GAP: f64 = SMALLEST * 0.75;

/// Measuring a series' range needs this many points. That is fewer than a level needs, because the history may begin at
/// an earlier step, which was confirmed with points that include the start of this one.
const SHORTEST_RANGE: usize = LASTING * 2 / 3;

/// The edge of a range is this percentile, since the points beyond may be spikes.
const RANGE_PERCENTILE: usize = 90;

/// A change is a step, not a ramp, if over this share of it comes at once.
const SUDDEN_SHARE: f64 = 0.6;

/// The part that comes at once must also be this many standard errors.
const SUDDEN_SDS: f64 = 5.5;

/// The standard error of a median, relative to that of a mean, in normal noise.
const MEDIAN_ERROR: f64 = 1.25;

/// A step must be this many standard errors of the difference between the two levels.
const NOISE_SDS: f64 = 5.0;

/// It must also be this many standard deviations of the moves that the old level made.
const WANDER_SDS: f64 = 2.0;

/// Every stretch after a step must keep over this share of it.
const STAYED_SHARE: f64 = 0.4;

/// Every stretch before a step must lie within this share of it from the old level.
const STEADY_SHARE: f64 = 0.5;

/// A new level is fading, as warm-up does, if its second half falls back by this many standard
/// errors.
const FADING_SDS: f64 = 3.0;

/// Whatever the noise, falling back by under the first share of the step is never fading, and by
/// over the second always is.
const FADING_SHARES: (f64, f64) = (0.08, 0.4);

/// The trimmed mean drops one in this many values at each end.
const TRIMMED_PART: usize = 5;

/// Levels are checked in stretches of this many points.
const SHORT_STRETCH: usize = LASTING / 3;

/// This many points before a step give the level that it starts from.
const LEAD_UP: usize = 2 * LASTING;

/// A step of 20% or more, either way, that has held for the last 30 or more of `points`, which are
/// in time order. Spikes, bursts, ramps, a fading warm-up and what load explains give `None`.
///
/// A quiet series costs about a microsecond.
pub fn recent_step(points: &[Point]) -> Option<Step> {
    if !may_have_moved(points) {
        return None;
    }
    let usable = points.iter().enumerate().filter_map(|(at, p)| Some((at, p.log_value()?)));
    let (indices, values): (Vec<_>, Vec<_>) = usable.unzip();
    let latest = level(values.last_chunk::<LASTING>()?)?;
    let (at, size) = between_levels(&values, latest)
        .or_else(|| [1.0, -1.0].into_iter().find_map(|side| beyond_range(&values, latest, side)))?;
    let old = lead_up(&values[..at]);
    let (before, after) = (level(old)?, level(&values[at..])?);
    let load = |part: &[usize]| median(part.iter().filter_map(|&at| points[at].log_load()));
    if let (Some(was), Some(is)) = (load(&indices[at - old.len()..at]), load(&indices[at..])) {
        let is_load = indices.iter().all(|&at| points[at].load == Some(points[at].value));
        let explained = (STEEPEST_LOAD_SLOPE * (is - was) * size.signum()).max(0.0);
        if !is_load && size.abs() - explained < SMALLEST {
            return None;
        }
    }
    let (index, change_pct) = (indices[at], percent(after - before));
    Some(Step {
        index,
        time: points[index].time,
        change_pct,
        before: before.exp(),
        after: after.exp(),
    })
}

/// The cheap test: whether any earlier stretch lies mostly on one side of the latest level.
fn may_have_moved(points: &[Point]) -> bool {
    let Some((earlier, latest)) = points.split_last_chunk::<LASTING>() else { return false };
    let mut values = latest.map(|point| point.value);
    let mut count = 0;
    for value in values.into_iter().filter(|value| *value > 0.0) {
        values[count] = value;
        count += 1;
    }
    let Some(level) = median_in_place(&mut values[..count]) else { return false };
    let (low, high) = (level / SCREENING_RATIO, level * SCREENING_RATIO);
    earlier.chunks_exact(LASTING).any(|stretch| {
        let count = |test: &dyn Fn(f64) -> bool| stretch.iter().filter(|p| test(p.value)).count();
        let (below, above) = (count(&|value| value > 0.0 && value < low), count(&|v| v > high));
        below.max(above) * 2 > count(&|value| value > 0.0)
    })
}

fn level(values: &[f64]) -> Option<f64> {
    median(values.iter().copied())
}

/// The end of `history`, which gives the level that a step starts from.
fn lead_up(history: &[f64]) -> &[f64] {
    &history[history.len().saturating_sub(LEAD_UP)..]
}

/// The place and size of a step from one steady level to the `latest`.
fn between_levels(values: &[f64], latest: f64) -> Option<(usize, f64)> {
    let stretches = values[..values.len() - LASTING].rchunks_exact(LASTING / 2).filter_map(level);
    let earlier = median(stretches.filter(|old| (old - latest).abs() > EARLIER_LEVEL_GAP))?;
    let at = split(values, earlier, latest).filter(|at| *at >= LASTING)?;
    Some((at, confirmed_size(&values[..at], &values[at..], SMALLEST)?))
}

/// Like [`between_levels`], for a series that had no single level, such as one that flips between two. It steps when it
/// leaves its range, upward if `side` is 1. The size is measured from the edge of that range.
fn beyond_range(values: &[f64], latest: f64, side: f64) -> Option<(usize, f64)> {
    // `split` cuts halfway between two levels, so this cuts at `BEYOND_RANGE` from the latest.
    let at = split(values, latest - 2.0 * side * BEYOND_RANGE, latest)
        .filter(|at| *at >= SHORTEST_RANGE)?;
    let outward = |value: &f64| value * side;
    let mut history: Vec<_> = values[..at].iter().map(outward).collect();
    let edge =
        *history.clone().select_nth_unstable_by(at * RANGE_PERCENTILE / 100, f64::total_cmp).1;
    history.iter_mut().for_each(|value| *value = value.max(edge) * side);
    let size = confirmed_size(&history, &values[at..], BEYOND_RANGE)?;
    // Clipping the history to the edge of its range hides the start of a ramp, so check that the change was sudden.
    let onset = level(&values[at..at + SHORT_STRETCH])? - edge * side;
    (size * side > 0.0 && onset / size > SUDDEN_SHARE).then_some((at, size))
}

/// The step from `history` to `new`, if it is `smallest` or more, clear, sudden and lasting.
fn confirmed_size(history: &[f64], new: &[f64], smallest: f64) -> Option<f64> {
    let old = lead_up(history);
    let size = level(new)? - level(old)?;
    (size.abs() >= smallest && stands_out(history, new, size) && holds(old, new, size))
        .then_some(size)
}

/// The index at which the values change from `earlier` to `latest`, if the new level has lasted. It is the maximum of a
/// clipped cumulative sum (CUSUM), taken from the end.
fn split(values: &[f64], earlier: f64, latest: f64) -> Option<usize> {
    let (mut total, mut best) = (0.0, (0.0, 0));
    for (at, value) in values.iter().enumerate().rev() {
        total += ((value - earlier) / (latest - earlier) - 0.5).clamp(-0.5, 0.5);
        if total > best.0 {
            best = (total, at);
        }
    }
    (best.1 <= values.len() - LASTING).then_some(best.1)
}

/// Whether the step is large compared with both the noise and the drift of the old level.
fn stands_out(history: &[f64], new: &[f64], size: f64) -> bool {
    let wander: Vec<_> = history.rchunks_exact(SHORT_STRETCH).filter_map(level).collect();
    let moves = wander.iter().zip(wander.iter().skip(2)).map(|(later, earlier)| later - earlier);
    let noise = point_noise(history).max(point_noise(new));
    let error = MEDIAN_ERROR
        * noise
        * (1.0 / history.len().min(LEAD_UP) as f64 + 1.0 / new.len() as f64).sqrt();
    size.abs() > NOISE_SDS * error && size.abs() > WANDER_SDS * robust_sd(moves).unwrap_or(0.0)
}

/// Whether both levels are flat and the change between them is sudden.
fn holds(old: &[f64], new: &[f64], size: f64) -> bool {
    let Some(before) = level(old) else { return false };
    // How far along the step a stretch lies: 0 at the old level and 1 at the new.
    let share = |part: &[f64]| trimmed_mean(part).map_or(0.5, |level| (level - before) / size);
    let half = LASTING / 2;
    let without_spikes = |part: &[f64]| {
        let mut part = part.to_vec();
        let flags = spikes::find(&part, point_noise(&part));
        spikes::remove(&mut part, &flags);
        part
    };
    let (early_side, late_side) =
        (without_spikes(old), without_spikes(&new[..new.len().min(LEAD_UP)]));
    let both = [early_side.as_slice(), &late_side].concat();
    // A line and a step are fitted together. The line absorbs a ramp, leaving only a sudden change.
    let jump = StepFit::new(&both, early_side.len(), 0);
    let beyond_line = jump.size * size.signum();
    let sudden =
        beyond_line > (SUDDEN_SHARE * size.abs()).max(SUDDEN_SDS * jump.error).max(SMALLEST);
    let stayed = new.rchunks_exact(SHORT_STRETCH).all(|part| share(part) > STAYED_SHARE);
    // The end of a warm-up or of a long burst is no step: the old level must have been steady.
    let was_steady = old.rchunks_exact(half).all(|part| share(part).abs() < STEADY_SHARE);

    let (early, late) = new.split_at(new.len() / 2);
    // A history that `beyond_range` clipped to its edge has no noise left to measure.
    let is_flat = early_side.iter().filter(|value| **value == before).count() > old.len() / 2;
    let noise = point_noise(if is_flat { new } else { &both });
    let error = 2.0 * noise / (new.len() as f64).sqrt() / size.abs();
    let fading =
        share(early) - share(late) > (FADING_SDS * error).clamp(FADING_SHARES.0, FADING_SHARES.1);
    sudden && stayed && was_steady && !fading
}

/// The mean without the highest and the lowest fifth.
fn trimmed_mean(values: &[f64]) -> Option<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_unstable_by(f64::total_cmp);
    mean(
        sorted[values.len() / TRIMMED_PART..values.len() - values.len() / TRIMMED_PART]
            .iter()
            .copied(),
    )
}
