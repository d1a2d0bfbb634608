//! Keeps the proposed steps that stand out from what the series does everywhere else.
//!
//! A step's jump, the mean of some points after it less that of as many before, is compared with
//! the jump at every other place. Autocorrelation, cycles and drift show in those too, and so raise
//! the threshold.

use super::{SMALLEST_STEP, shape};
use crate::spikes;
use crate::stats::{mean, median, robust_sd};

/// How many standard deviations a jump must stand out in a series of a few hundred points.
const THRESHOLD_SDS: f64 = 4.5;

/// Each round takes out the steps found so far, so that a large one hides no small one.
const MOST_ROUNDS: usize = 4;

/// In a series longer than this, noise has more chances to look like a step, so the threshold is raised.
const USUAL_LENGTH: f64 = 300.0;

/// The squared threshold rises by this much for each factor of e in length.
const LENGTH_PENALTY: f64 = 3.0;

/// A jump that reaches this share of the threshold gets a second test, by likelihood ratio.
const NEAR_MISS: f64 = 0.5;

/// The variance of jumps is measured only at widths that fit into the series this many times.
const LENGTH_PER_WIDTH: usize = 12;

/// The narrowest jumps are measured in any series of this length.
const FEWEST_POINTS: usize = 8;

/// Jumps at neighbouring places share most of their points, so only this many are taken in each
/// width.
const JUMPS_PER_WIDTH: usize = 4;

/// Jumps are winsorised: capped at the first number of standard deviations, so that true steps do not inflate their
/// variance. The second number is the share of a normal variance that the cap leaves.
const WINSORISED: (f64, f64) = (2.0, 0.92);

/// Autocorrelation is read from the variance at this place in the list of widths: 32 points.
const LONG_RUN_SCALE: usize = 4;

pub(super) struct ConfirmedStep {
    /// Where the level before the step begins.
    pub(super) from: usize,
    pub(super) at: usize,
    /// Where the level after the step ends.
    pub(super) to: usize,
    pub(super) size: f64,
}

pub(super) fn steps(
    values: &[f64],
    noise: f64,
    mut candidates: Vec<usize>,
    shortest: usize,
) -> Vec<ConfirmedStep> {
    let sums = PrefixSums::new(values.iter().copied());
    let threshold = (THRESHOLD_SDS.powi(2)
        + LENGTH_PENALTY * (values.len() as f64 / USUAL_LENGTH).ln().max(0.0))
    .sqrt();
    merge_weak(&sums, &mut candidates, shortest);
    let mut kept: Vec<ConfirmedStep> = Vec::new();
    for _ in 0..MOST_ROUNDS {
        let background = BackgroundJumps::new(&without(values, &kept), noise);
        let mut places: Vec<_> = kept.iter().map(|step| step.at).collect();
        let z_score = |at: usize| {
            let next = places.partition_point(|place| *place < at);
            let from = next.checked_sub(1).map_or(0, |previous| places[previous]);
            let to = places.get(next).copied().unwrap_or(values.len());
            let room = (at - from).min(to - at);
            let plain = if room < shortest { 0.0 } else { background.z_score(&sums, from, at, to) };
            // A difference of means has little power in skewed noise, unlike a likelihood ratio.
            if (NEAR_MISS * threshold..threshold).contains(&plain) {
                plain.max(
                    shape::z_score(&values[from..to], at - from)
                        / background.variance_inflation().sqrt(),
                )
            } else {
                plain
            }
        };
        let scored: Vec<_> = candidates.iter().map(|&at| (at, z_score(at))).collect();
        // A candidate beside a clearer one may only reflect that step, so it waits for the next
        // round.
        let is_peak = |&index: &usize| {
            let (at, (own, width)) = (scored[index].0, (scored[index].1, background.widest()));
            let near = |other: &&(usize, f64)| other.0.abs_diff(at) < width;
            let earlier = scored[..index].iter().rev().take_while(near);
            own > threshold
                && earlier.chain(scored[index + 1..].iter().take_while(near)).all(|o| o.1 <= own)
        };
        let peaks: Vec<_> =
            (0..scored.len()).filter(is_peak).map(|index| scored[index].0).collect();
        if peaks.is_empty() {
            break;
        }
        candidates.retain(|at| peaks.binary_search(at).is_err());
        places.extend(peaks);
        places.sort_unstable();
        kept = measure(values, &places);
    }
    let mut places: Vec<_> = kept.iter().map(|step| step.at).collect();
    for index in 0..places.len() {
        let (from, to) = bounds(&places, index, values.len());
        places[index] = from + shape::locate(&values[from..to], places[index] - from);
    }
    let mut found = without_drifts(values, places);
    found.retain(|step| step.size.abs() >= SMALLEST_STEP);
    found
}

/// Drops false steps that are only pieces of a drift or a ramp. Dropping one lengthens the levels of
/// its neighbours, so they are tested again.
fn without_drifts(values: &[f64], mut places: Vec<usize>) -> Vec<ConfirmedStep> {
    for _ in 0..MOST_ROUNDS {
        let steps = measure(values, &places);
        let is_sharp = |step: &ConfirmedStep| {
            shape::is_sharp(&values[step.from..step.to], step.at - step.from)
        };
        let mut smooth: Vec<_> = steps.iter().map(|step| !is_sharp(step)).collect();
        for (index, (first, second)) in steps.iter().zip(steps.iter().skip(1)).enumerate() {
            let both = &values[first.from..second.to];
            if first.size * second.size > 0.0
                && shape::are_one_ramp(both, first.at - first.from, second.at - first.from)
            {
                smooth[index + usize::from(second.size.abs() < first.size.abs())] = true;
            }
        }
        if !smooth.contains(&true) {
            return steps;
        }
        spikes::remove(&mut places, &smooth);
    }
    measure(values, &places)
}

/// Drops candidates that leave a level too short, keeping the one with the larger jump.
fn merge_weak(sums: &PrefixSums, candidates: &mut Vec<usize>, shortest: usize) {
    candidates.retain(|&at| at >= shortest && at + shortest <= sums.len());
    let jump = |at: usize| sums.jump(at - shortest, at, at + shortest).abs();
    candidates.dedup_by(|later, earlier| {
        let close = *later - *earlier < shortest;
        if close && jump(*later) > jump(*earlier) {
            *earlier = *later;
        }
        close
    });
}

fn bounds(places: &[usize], index: usize, end: usize) -> (usize, usize) {
    let from = index.checked_sub(1).map_or(0, |previous| places[previous]);
    (from, places.get(index + 1).copied().unwrap_or(end))
}

fn measure(values: &[f64], places: &[usize]) -> Vec<ConfirmedStep> {
    let step = |(index, &at): (usize, &usize)| {
        let (from, to) = bounds(places, index, values.len());
        ConfirmedStep { from, at, to, size: shape::size(&values[from..to], at - from) }
    };
    places.iter().enumerate().map(step).collect()
}

fn without(values: &[f64], steps: &[ConfirmedStep]) -> PrefixSums {
    let (mut steps, mut offset) = (steps.iter().peekable(), 0.0);
    PrefixSums::new(values.iter().enumerate().map(|(at, value)| {
        offset += steps.next_if(|step| step.at == at).map_or(0.0, |step| step.size);
        value - offset
    }))
}

/// Running totals, which give the mean of any range at once.
struct PrefixSums(Vec<f64>);

impl PrefixSums {
    fn new(values: impl Iterator<Item = f64>) -> Self {
        let totals = values.scan(0.0, |total, value| {
            *total += value;
            Some(*total)
        });
        Self(std::iter::once(0.0).chain(totals).collect())
    }

    fn len(&self) -> usize {
        self.0.len() - 1
    }

    fn jump(&self, from: usize, at: usize, to: usize) -> f64 {
        let mean = |from: usize, to: usize| (self.0[to] - self.0[from]) / (to - from) as f64;
        mean(at, to) - mean(from, at)
    }
}

/// The jumps that a series makes without any step, measured at widths of 2, 4, 8 and so on.
struct BackgroundJumps {
    /// Each width, with the variance of a mean over it times the width.
    scales: Vec<(usize, f64)>,
    /// The drift from one point to the next.
    slope: f64,
}

impl BackgroundJumps {
    /// A wider jump says little more about a step, and much more about drift.
    const WIDEST: usize = 256;

    fn new(sums: &PrefixSums, noise: f64) -> Self {
        let mut background = Self { scales: Vec::new(), slope: 0.0 };
        let (mut width, mut variance, mut growth) = (2, noise * noise, 1.0_f64);
        while width <= Self::WIDEST && width <= sums.len() {
            let previous = variance;
            if width * LENGTH_PER_WIDTH <= sums.len() || width == 2 && sums.len() >= FEWEST_POINTS {
                let places = (width..=sums.len() - width).step_by(width.div_ceil(JUMPS_PER_WIDTH));
                let jumps: Vec<_> =
                    places.map(|at| sums.jump(at - width, at, at + width)).collect();
                let drift = median(jumps.iter().copied()).unwrap_or(0.0);
                let rough = robust_sd(jumps.iter().map(|jump| jump - drift)).unwrap_or(0.0);
                let squares =
                    jumps.iter().map(|jump| (jump - drift).abs().min(WINSORISED.0 * rough).powi(2));
                let sd = (mean(squares).unwrap_or(0.0) / WINSORISED.1).sqrt();
                background.slope = drift / width as f64;
                // Wide jumps are few, so part of any excess that they show is chance.
                let chance = 1.0 + (width as f64 / sums.len() as f64).sqrt();
                variance = variance.max(sd * sd * width as f64 / 2.0 / chance);
                growth = (growth * variance / previous).sqrt();
            } else {
                // Too few jumps this wide fit in the series, so the narrower ones are extrapolated.
                variance *= growth;
            }
            background.scales.push((width, variance));
            width *= 2;
        }
        background
    }

    /// The variance inflation from autocorrelation: how many points hold as much information as one independent point.
    fn variance_inflation(&self) -> f64 {
        let variance = |at: usize| self.scales.get(at).or(self.scales.last()).map_or(1.0, |s| s.1);
        variance(LONG_RUN_SCALE) / variance(0)
    }

    fn widest(&self) -> usize {
        self.scales.last().map_or(0, |(width, _)| *width)
    }

    /// By how many standard deviations the jump at `at` stands out, at the width that suits it
    /// best.
    fn z_score(&self, sums: &PrefixSums, from: usize, at: usize, to: usize) -> f64 {
        let at_width = |&(width, variance): &(usize, f64)| {
            let (before, after) = (width.min(at - from), width.min(to - at));
            let jump = sums.jump(at - before, at, at + after);
            let beyond_drift = jump - self.slope * (before + after) as f64 / 2.0;
            let sd = (variance * (1.0 / before as f64 + 1.0 / after as f64)).sqrt();
            (beyond_drift * jump.signum()).min(jump.abs()) / sd
        };
        self.scales.iter().skip(1).map(at_width).fold(0.0, f64::max)
    }
}
