//! Cold caches: how long to leave out after a reboot, and how much of the rest may still be
//! warm-up.

use super::fixed_effects::TwoWayLayout;
use super::noise::{Noise, VarianceTerms};
use super::panel::Cell;
use super::time_grid::TimeGrid;
use crate::stats::weighted_mean;
use crate::time::DAY;

/// Nothing that lasts longer than this is put down to warm-up.
const LONGEST: i64 = 2 * DAY;

/// A decay is detected when its height is this many standard errors.
const DETECTED_SDS: f64 = 3.0;

/// The interval allows for an undetected decay of this many posterior standard deviations.
const ALLOWED_SDS: f64 = 3.0;

/// Warm-up is over once less than this is left of it: 0.3%.
const NEGLIGIBLE: f64 = 0.003;

/// How high a cold start may be before any data are seen, as a standard deviation in logarithms.
const PLAUSIBLE_HEIGHT: f64 = 0.5;

/// The search for a decay begins at this time constant, in blocks.
const SHORTEST_TIME_CONSTANT: f64 = 0.35;

/// Each time constant in the search is this many times the last.
const TIME_CONSTANT_STEP: f64 = 1.3;

/// The search ends at this many times the age of the latest point.
const LONGEST_PER_AGE: f64 = 2.0;

/// At most this share of the patched time is left out as warm-up.
const LARGEST_CUT: f64 = 0.5;

/// What remains of a decay may be this many times slower than the fit says.
const SLOWER_THAN_SEEN: f64 = 1.5;

/// After this many time constants, about 5% of a decay is left, and it is no longer allowed for.
const LINGERS_FOR: f64 = 2.9;

/// How many standard deviations show that the level moved again after warm-up.
const LATE_CHANGE_SDS: f64 = 3.5;

/// Such a move is looked for by comparing the first half, quarter and eighth of the points with
/// all.
const EARLY_PARTS: [usize; 3] = [2, 4, 8];

/// Below this, an exponential is flat over the points, and its height cannot be estimated.
const NO_LEVERAGE: f64 = 1e-12;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct WarmUp {
    /// Cells younger than this are left out.
    pub(super) cut: i64,
    /// How much of the cost in the cells that remain looks like a decay.
    pub(super) left: f64,
    /// How much more could be one.
    pub(super) uncertainty: f64,
    /// How far the first cells that remain are from them all, if that is clear.
    pub(super) late_change: f64,
}

/// Patched hosts' values by the time since their patch, averaged over the hosts.
pub(super) struct WarmUpCurve<'n> {
    grid: TimeGrid,
    points: Vec<CurvePoint>,
    noise: &'n Noise,
}

struct CurvePoint {
    /// In blocks.
    age: usize,
    value: f64,
    hosts: f64,
    /// What to multiply the noise's standard deviation by.
    scale: f64,
}

/// An exponential fitted to a curve.
struct Decay {
    /// The time constant, in blocks.
    time_constant: f64,
    height: f64,
    variance: f64,
    /// The share of the height that the fitted points hold on average.
    share: f64,
    /// The sum of squares that it explains.
    explained: f64,
}

impl WarmUp {
    pub(super) fn is_over(&self, cell: &Cell) -> bool {
        cell.age.is_none_or(|age| age >= self.cut)
    }
}

impl<'n> WarmUpCurve<'n> {
    /// Takes each host's patched cells with their residuals, and its weight. `variance` says how many
    /// times the variance of `noise` a mean over hosts with some total weight has.
    pub(super) fn new<'c>(
        grid: TimeGrid,
        hosts: impl Iterator<Item = impl Iterator<Item = (&'c Cell, f64)>>,
        weight: impl Fn(usize) -> f64,
        noise: &'n Noise,
        variance: impl Fn(f64) -> f64,
    ) -> Self {
        let ages = 2 * grid.blocks();
        let by_age = |(cell, value): (&Cell, f64)| {
            Some(((cell.age? / grid.block) as usize, value)).filter(|(age, _)| *age < ages)
        };
        let table: Vec<Vec<_>> = hosts.map(|cells| cells.filter_map(by_age).collect()).collect();
        let (layout, effects) = TwoWayLayout::fit_weighted(&table, ages, |host, _| weight(host));
        let point = |(age, (&hosts, value)): (usize, (&f64, f64))| {
            (hosts > 0.0).then(|| CurvePoint { age, value, hosts, scale: variance(hosts).sqrt() })
        };
        let points = layout
            .column_weights
            .iter()
            .zip(effects.columns)
            .enumerate()
            .filter_map(point)
            .collect();
        Self { grid, points, noise }
    }

    pub(super) fn warm_up(&self) -> WarmUp {
        let block = self.grid.block as f64;
        let assumed = self.grid.slowest_warm_up();
        let mut cut = self.grid.least_warm_up();
        let (mut time_constant, mut height) = (assumed as f64 / block, PLAUSIBLE_HEIGHT);
        if let (Some(decay), Some(last)) = (self.detected_decay(), self.points.last()) {
            let faded = decay.time_constant * (decay.height / NEGLIGIBLE).ln().max(0.0);
            let blocks = faded.min(last.age as f64 * LARGEST_CUT).ceil() as i64;
            cut = cut.max((blocks * self.grid.block).min(LONGEST));
            (time_constant, height) = (
                time_constant.max(SLOWER_THAN_SEEN * decay.time_constant),
                height.max(decay.height),
            );
        }

        let first = self.points.partition_point(|p| (p.age as i64 + 1) * self.grid.block <= cut);
        let kept = &self.points[first..];
        let mut warm_up = WarmUp { cut, late_change: self.late_change(kept), ..WarmUp::default() };
        let may_linger =
            kept.first().is_some_and(|first| (first.age as f64) < LINGERS_FOR * time_constant);
        if let Some(decay) = self.decay(kept, time_constant).filter(|_| may_linger) {
            let shrinkage = height * height / (height * height + decay.variance);
            warm_up.left = (decay.share * decay.height * shrinkage).max(0.0);
            warm_up.uncertainty = ALLOWED_SDS * decay.share * height * (1.0 - shrinkage).sqrt();
        }
        warm_up
    }

    /// The best exponential, if it is clearly there.
    fn detected_decay(&self) -> Option<Decay> {
        let longest = (LONGEST as f64 / self.grid.block as f64)
            .min(LONGEST_PER_AGE * self.points.last()?.age as f64);
        let time_constants = std::iter::successors(Some(SHORTEST_TIME_CONSTANT), |time_constant| {
            Some(time_constant * TIME_CONSTANT_STEP)
        });
        let decays = time_constants.take_while(|time_constant| *time_constant <= longest);
        let decays = decays.filter_map(|time_constant| self.decay(&self.points, time_constant));
        let clear = decays.filter(|decay| decay.height > DETECTED_SDS * decay.variance.sqrt());
        clear.max_by(|a, b| a.explained.total_cmp(&b.explained))
    }

    fn decay(&self, points: &[CurvePoint], time_constant: f64) -> Option<Decay> {
        let shape: Vec<_> =
            points.iter().map(|point| (-(point.age as f64) / time_constant).exp()).collect();
        let share = weighted_mean(points.iter().zip(&shape).map(|(point, at)| (point.hosts, *at)))?;
        let weights: Vec<_> =
            points.iter().zip(&shape).map(|(p, at)| p.hosts * (at - share)).collect();
        let leverage: f64 = weights.iter().zip(&shape).map(|(weight, at)| weight * at).sum();
        if leverage < NO_LEVERAGE {
            return Some(Decay {
                time_constant,
                height: 0.0,
                variance: f64::MAX,
                share,
                explained: 0.0,
            });
        }
        let (sum, variance) = self.contrast(points, &weights);
        let (height, variance) = (sum / leverage, variance / leverage / leverage);
        Some(Decay { time_constant, height, variance, share, explained: sum * height })
    }

    fn late_change(&self, points: &[CurvePoint]) -> f64 {
        let count = points.len();
        let early = |length: usize| {
            let weight = |at| f64::from(at < length) / length as f64 - 1.0 / count as f64;
            let (gap, variance) =
                self.contrast(points, &(0..count).map(weight).collect::<Vec<_>>());
            if gap.abs() > LATE_CHANGE_SDS * variance.sqrt() { gap } else { 0.0 }
        };
        let lengths = EARLY_PARTS.into_iter().map(|part| count / part).filter(|length| *length > 1);
        lengths.map(early).max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(0.0)
    }

    /// A weighted sum of the points, and its variance.
    fn contrast(&self, points: &[CurvePoint], weights: &[f64]) -> (f64, f64) {
        let pairs = || points.iter().zip(weights);
        let terms =
            VarianceTerms::of(pairs().map(|(point, weight)| (point.age, weight * point.scale)));
        (pairs().map(|(point, weight)| weight * point.value).sum(), self.noise.variance(&terms))
    }
}
