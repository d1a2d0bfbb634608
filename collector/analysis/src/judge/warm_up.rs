//! Cold caches: how long to leave out after a reboot, and how much of the rest may still be warm-up.

use super::frame::Frame;
use super::noise::{Exposure, Noise};
use super::panel::Cell;
use super::two_way::TwoWay;
use crate::stats::weighted_mean;
use crate::time::DAY;

/// A cost that lasts longer than this is a cost.
const LONGEST: i64 = 2 * DAY;

/// How many standard deviations make a fade seen, and how many an unseen one is allowed.
const SEEN: f64 = 3.0;
const ALLOWED: f64 = 3.0;

/// Warm-up is over once less than this is left of it: 0.3%.
const FADED: f64 = 0.003;

/// How high a cold start may be before any data are seen, as a standard deviation in logarithms.
const PLAUSIBLE_HEIGHT: f64 = 0.5;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct WarmUp {
    /// Cells younger than this are left out.
    pub(super) cut: i64,
    /// How much of the cost in the cells that remain looks like a fade.
    pub(super) left: f64,
    /// How much more could be one.
    pub(super) doubt: f64,
    /// How far the first cells that remain are from them all, if that is clear.
    pub(super) late_change: f64,
}

/// Patched hosts' values by the time since their patch, averaged over the hosts.
pub(super) struct Curve<'n> {
    frame: Frame,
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
struct Fade {
    /// The time constant, in blocks.
    slowness: f64,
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

impl<'n> Curve<'n> {
    /// Takes each host's patched cells with their residuals. `variance` says how many times the
    /// variance of `noise` a mean over some number of hosts has.
    pub(super) fn new<'c>(
        frame: Frame,
        hosts: impl Iterator<Item = impl Iterator<Item = (&'c Cell, f64)>>,
        noise: &'n Noise,
        variance: impl Fn(f64) -> f64,
    ) -> Self {
        let ages = 2 * frame.blocks();
        let by_age = |(cell, value): (&Cell, f64)| {
            Some(((cell.age? / frame.block) as usize, value)).filter(|(age, _)| *age < ages)
        };
        let table: Vec<Vec<_>> = hosts.map(|cells| cells.filter_map(by_age).collect()).collect();
        let (layout, effects) = TwoWay::fit(&table, ages);
        let point = |(age, (&hosts, value)): (usize, (&f64, f64))| {
            (hosts > 0.0).then(|| CurvePoint { age, value, hosts, scale: variance(hosts).sqrt() })
        };
        let points =
            layout.counts.iter().zip(effects.columns).enumerate().filter_map(point).collect();
        Self { frame, points, noise }
    }

    pub(super) fn warm_up(&self) -> WarmUp {
        let block = self.frame.block as f64;
        let assumed = self.frame.slowest_warm_up();
        // The first point after a reboot never counts, unless it comes long after.
        let mut cut = self.frame.spacing.min(assumed);
        let (mut slowness, mut height) = (assumed as f64 / block, PLAUSIBLE_HEIGHT);
        if let (Some(fade), Some(last)) = (self.seen_fade(), self.points.last()) {
            let faded = fade.slowness * (fade.height / FADED).ln().max(0.0);
            let blocks = faded.min(last.age as f64 / 2.0).ceil() as i64;
            cut = cut.max((blocks * self.frame.block).min(LONGEST));
            (slowness, height) = (slowness.max(1.5 * fade.slowness), height.max(fade.height));
        }

        let first = self.points.partition_point(|p| (p.age as i64 + 1) * self.frame.block <= cut);
        let kept = &self.points[first..];
        let mut warm_up = WarmUp { cut, late_change: self.late_change(kept), ..WarmUp::default() };
        let may_linger = kept.first().is_some_and(|first| (first.age as f64) < 2.9 * slowness);
        if let Some(fade) = self.fade(kept, slowness).filter(|_| may_linger) {
            let trust = height * height / (height * height + fade.variance);
            warm_up.left = (fade.share * fade.height * trust).max(0.0);
            warm_up.doubt = ALLOWED * fade.share * height * (1.0 - trust).sqrt();
        }
        warm_up
    }

    /// The best exponential, if it is clearly there.
    fn seen_fade(&self) -> Option<Fade> {
        let longest =
            (LONGEST as f64 / self.frame.block as f64).min(2.0 * self.points.last()?.age as f64);
        let slownesses = std::iter::successors(Some(0.35), |slowness| Some(slowness * 1.3));
        let fades = slownesses.take_while(|slowness| *slowness <= longest);
        let fades = fades.filter_map(|slowness| self.fade(&self.points, slowness));
        let clear = fades.filter(|fade| fade.height > SEEN * fade.variance.sqrt());
        clear.max_by(|a, b| a.explained.total_cmp(&b.explained))
    }

    fn fade(&self, points: &[CurvePoint], slowness: f64) -> Option<Fade> {
        let shape: Vec<_> =
            points.iter().map(|point| (-(point.age as f64) / slowness).exp()).collect();
        let share = weighted_mean(points.iter().zip(&shape).map(|(point, at)| (point.hosts, *at)))?;
        let weights: Vec<_> =
            points.iter().zip(&shape).map(|(p, at)| p.hosts * (at - share)).collect();
        let leverage: f64 = weights.iter().zip(&shape).map(|(weight, at)| weight * at).sum();
        if leverage < 1e-12 {
            return Some(Fade { slowness, height: 0.0, variance: f64::MAX, share, explained: 0.0 });
        }
        let (sum, variance) = self.contrast(points, &weights);
        let (height, variance) = (sum / leverage, variance / leverage / leverage);
        Some(Fade { slowness, height, variance, share, explained: sum * height })
    }

    fn late_change(&self, points: &[CurvePoint]) -> f64 {
        let count = points.len();
        let early = |length: usize| {
            let weight = |at| f64::from(at < length) / length as f64 - 1.0 / count as f64;
            let (gap, variance) =
                self.contrast(points, &(0..count).map(weight).collect::<Vec<_>>());
            if gap.abs() > (SEEN + 0.5) * variance.sqrt() { gap } else { 0.0 }
        };
        let lengths = [2, 4, 8].into_iter().map(|part| count / part).filter(|length| *length > 1);
        lengths.map(early).max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(0.0)
    }

    /// A weighted sum of the points, and its variance.
    fn contrast(&self, points: &[CurvePoint], weights: &[f64]) -> (f64, f64) {
        let pairs = || points.iter().zip(weights);
        let exposure =
            Exposure::of(pairs().map(|(point, weight)| (point.age, weight * point.scale)));
        (pairs().map(|(point, weight)| weight * point.value).sum(), self.noise.variance(&exposure))
    }
}
