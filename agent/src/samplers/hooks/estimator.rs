//! Scales what a hook counted in short windows up to the whole interval. No I/O happens here.
//!
//! Scaling by time alone misses bursts, and inherits the slowdown that the hook causes while it
//! is on. So the count is predicted from whichever always-on gauge has lately tracked it best,
//! and this interval's windows correct the prediction:
//!
//! ```text
//! total = counted + ratio * gauge outside the windows + window residual * time outside / time inside
//! ```

use std::ops::AddAssign;

use patchwatch_proto::Count;

/// Seconds over which old observations lose their weight.
const MEMORY: f64 = 120.0;
/// An observation shorter than this, in seconds, weighs less.
const FULL_WEIGHT: f64 = 0.02;
/// A gauge must have moved this much under observation before its ratio is trusted.
const LEAST_EVENTS: f64 = 20.0;
const TIME: usize = 0;
const CPU: usize = 3;

/// A stretch of time, and how far each always-on gauge moved in it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct GaugeSpan {
    pub(super) seconds: f64,
    pub(super) segments: f64,
    pub(super) switches: f64,
    /// A database's own CPU time, or else the host's system time.
    pub(super) cpu_ms: f64,
}

/// How a hook spends a span.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mode {
    Exact,
    Window,
    /// Between windows: the span is estimated.
    Off,
    /// The span is left out of both the count and its time.
    Paused,
}

#[derive(Default)]
pub(super) struct Estimator {
    fits: [RatioFit; 4],
    observations: f64,
    interval: IntervalSums,
}

/// Weighted sums over observations of a gauge's rate `x` and the counted rate `y`.
#[derive(Clone, Copy, Default)]
struct RatioFit {
    weight: f64,
    x: f64,
    y: f64,
    xx: f64,
    xy: f64,
    yy: f64,
    events: f64,
}

#[derive(Default)]
struct IntervalSums {
    exact: (GaugeSpan, u64),
    windows: (GaugeSpan, u64),
    window_count: f64,
    unseen: GaugeSpan,
}

impl Estimator {
    /// Takes in a span and what the hook counted in it. Returns the best guess of the true count.
    pub(super) fn add(&mut self, mode: Mode, span: GaugeSpan, counted: u64) -> f64 {
        let fade = (-span.seconds / MEMORY).exp();
        self.fits.iter_mut().for_each(|fit| fit.fade(fade));
        let seen = match mode {
            Mode::Exact => &mut self.interval.exact,
            Mode::Window => &mut self.interval.windows,
            Mode::Off | Mode::Paused => {
                if mode == Mode::Off {
                    self.interval.unseen += span;
                }
                let gauge = self.best_gauge();
                return self.fits[gauge].ratio() * span.gauges()[gauge];
            }
        };
        seen.0 += span;
        seen.1 += counted;
        if span.seconds > 0.0 {
            let weight = (span.seconds / FULL_WEIGHT).min(1.0);
            for (fit, events) in self.fits.iter_mut().zip(span.gauges()) {
                fit.observe(weight, events, span.seconds, counted as f64);
            }
            self.observations += 1.0;
            self.interval.window_count += f64::from(mode == Mode::Window);
        }
        counted as f64
    }

    /// This interval's count so far, with the windows scaled up by elapsed time only and not by a gauge.
    pub(super) fn by_time_alone(&self) -> f64 {
        let IntervalSums { exact, windows, unseen, .. } = &self.interval;
        let scale = 1.0 + unseen.seconds / windows.0.seconds.max(f64::EPSILON);
        exact.1 as f64 + windows.1 as f64 * scale
    }

    /// Ends the interval. `event_cost` is the seconds that the hook adds to each counted event.
    pub(super) fn take(&mut self, event_cost: f64) -> Option<Count> {
        let IntervalSums { exact, windows, window_count, unseen } =
            std::mem::take(&mut self.interval);
        let millis = ((exact.0.seconds + windows.0.seconds + unseen.seconds) * 1e3).round() as u64;
        let counted = exact.1 + windows.1;
        if millis == 0 || self.observations == 0.0 {
            return None;
        }
        if unseen.seconds == 0.0 {
            return Some(Count::exact(counted, millis));
        }
        let gauge = self.best_gauge();
        let fit = &self.fits[gauge];
        let mut rest = fit.ratio() * unseen.gauges()[gauge];
        if windows.0.seconds > 0.0 {
            let residual = windows.1 as f64 - fit.ratio() * windows.0.gauges()[gauge];
            rest += residual * unseen.seconds / windows.0.seconds;
        }
        let rest = rest.max(0.0);

        let scatter = (fit.residual_variance() / window_count.max(1.0)).sqrt() * unseen.seconds;
        // The ratio itself rests on few observations at first, and on few events when idle.
        let few = rest / self.observations.min((fit.y * FULL_WEIGHT).sqrt()).max(1.0);
        // A time-based gauge cannot show how much the hook slowed the workload, so that adds to the
        // error.
        let slowed = (fit.y / fit.weight.max(f64::MIN_POSITIVE) * event_cost).min(1.0) * rest;
        let slowed = if matches!(gauge, TIME | CPU) { slowed } else { 0.0 };
        let standard_error = Some(scatter.hypot(few).hypot(slowed) as f32);
        Some(Count { count: counted + rest.round() as u64, millis, standard_error })
    }

    /// Chooses the gauge to scale by: elapsed time, unless another has under half its residual
    /// variance.
    fn best_gauge(&self) -> usize {
        let to_beat = self.fits[TIME].residual_variance() / 2.0;
        let trusted = (1..self.fits.len()).filter(|&gauge| self.fits[gauge].events >= LEAST_EVENTS);
        // CPU time includes the hook's own cost, so a count of events is preferred.
        let handicap = |gauge| if gauge == CPU { 1.5 } else { 1.0 };
        let variances =
            trusted.map(|gauge| (gauge, self.fits[gauge].residual_variance() * handicap(gauge)));
        let best = variances.min_by(|a, b| a.1.total_cmp(&b.1));
        best.filter(|&(_, variance)| variance <= to_beat).map_or(TIME, |(gauge, _)| gauge)
    }
}

impl RatioFit {
    fn observe(&mut self, weight: f64, events: f64, seconds: f64, counted: f64) {
        let (x, y) = (events / seconds, counted / seconds);
        self.weight += weight;
        self.x += weight * x;
        self.y += weight * y;
        self.xx += weight * x * x;
        self.xy += weight * x * y;
        self.yy += weight * y * y;
        self.events += events;
    }

    fn fade(&mut self, by: f64) {
        let Self { weight, x, y, xx, xy, yy, events } = self;
        [weight, x, y, xx, xy, yy, events].into_iter().for_each(|sum| *sum *= by);
    }

    fn ratio(&self) -> f64 {
        if self.x > 0.0 { self.y / self.x } else { 0.0 }
    }

    /// The variance of the counted rate around the gauge's prediction.
    fn residual_variance(&self) -> f64 {
        let ratio = self.ratio();
        let squares = self.yy - 2.0 * ratio * self.xy + ratio * ratio * self.xx;
        if self.weight > 0.0 { squares.max(0.0) / self.weight } else { 0.0 }
    }
}

impl GaugeSpan {
    fn gauges(self) -> [f64; 4] {
        [self.seconds, self.segments, self.switches, self.cpu_ms]
    }
}

impl AddAssign for GaugeSpan {
    fn add_assign(&mut self, other: Self) {
        self.seconds += other.seconds;
        self.segments += other.segments;
        self.switches += other.switches;
        self.cpu_ms += other.cpu_ms;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Five minutes in steps of 10 ms, with a window of 80 ms in every 2 s. `load` gives the
    /// requests in a step. Returns the estimate over the truth, and the share of intervals whose
    /// error is within two standard errors.
    fn simulate(seed: u64, with_gauge: bool, load: impl Fn(u32, u32, Mode) -> f64) -> (f64, f64) {
        let (mut random, mut estimator) = (fastrand::Rng::with_seed(seed), Estimator::default());
        let (mut estimated, mut truth, mut covered, mut in_interval) = (0.0, 0.0, 0.0, 0.0);
        for period in 0..150 {
            let (opens, burst) = (random.u32(0..192), random.u32(0..180));
            let sampled = [
                (0..opens, Mode::Off),
                (opens..opens + 8, Mode::Window),
                (opens + 8..200, Mode::Off),
            ];
            for (steps, mode) in sampled {
                let mode = if period == 0 { Mode::Exact } else { mode };
                let seconds = steps.len() as f64 / 100.0;
                let jitter = 0.9 + random.f64() / 5.0;
                let requests = steps.map(|step| load(step, burst, mode)).sum::<f64>() * jitter;
                let segments =
                    (4.0 * requests + 100.0 * seconds * random.f64()) * f64::from(with_gauge);
                estimator.add(
                    mode,
                    GaugeSpan { seconds, segments, ..GaugeSpan::default() },
                    requests as u64,
                );
                in_interval += requests;
            }
            if period % 5 == 4 {
                let count = estimator.take(0.0).unwrap();
                let error = (count.count as f64 - in_interval).abs();
                covered +=
                    f64::from(error <= 2.0 * f64::from(count.standard_error.unwrap())) / 30.0;
                estimated += count.count as f64;
                truth += std::mem::take(&mut in_interval);
            }
        }
        (estimated / truth, covered)
    }

    #[test]
    fn bursts_that_most_windows_miss_are_estimated_from_the_gauge() {
        let bursty = |step, burst, _| if (burst..burst + 20).contains(&step) { 500.0 } else { 0.0 };
        for seed in 0..20 {
            let (ratio, covered) = simulate(seed, true, bursty);
            assert!((ratio - 1.0).abs() < 0.02 && covered > 0.85, "seed {seed}: {ratio} {covered}");
        }
    }

    #[test]
    fn a_server_that_the_hook_slows_is_not_underestimated() {
        let saturated = |_, _, mode| if mode == Mode::Off { 1000.0 } else { 880.0 };
        let (ratio, _) = simulate(1, true, saturated);
        assert!((ratio - 1.0).abs() < 0.01, "{ratio}");
    }

    #[test]
    fn without_a_useful_gauge_time_scales_the_windows() {
        let (ratio, covered) = simulate(1, false, |_, _, _| 100.0);
        assert!((ratio - 1.0).abs() < 0.02 && covered > 0.8, "{ratio} {covered}");
    }

    #[test]
    fn an_exact_count_has_no_error_and_leaves_out_pauses() {
        let mut estimator = Estimator::default();
        let span = |seconds| GaugeSpan { seconds, ..GaugeSpan::default() };
        estimator.add(Mode::Off, span(1.0), 0);
        assert_eq!(estimator.take(0.0), None);
        estimator.add(Mode::Paused, span(0.02), 7);
        estimator.add(Mode::Exact, span(0.98), 500);
        assert_eq!(estimator.take(0.0), Some(Count::exact(500, 980)));
    }
}
