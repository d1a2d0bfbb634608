//! Single hosts whose latency or CPU use has been clearly higher ever since their patch.

use super::comparison::{Comparison, Quantity, Window};
use super::timeline::{Timeline, Timing};
use super::{Symptom, Symptoms};
use crate::Point;
use crate::stats::{mean, robust_sd};

/// A host whose CPU peaks above this has no headroom.
pub const CPU_LIMIT_PCT: f64 = 85.0;
/// A host near that limit is not blamed on a patch that adds fewer points than this.
const NOTABLE_POINTS: f64 = 5.0;
/// A rise by this factor and this many points is too much whatever the headroom.
const LARGE_CPU_RISE: (f64, f64) = (1.25, 10.0);
/// The quantile of a host's past CPU use that counts as its peak.
const PEAK: f64 = 0.95;
/// How many standard deviations of noise are taken off a rise before it counts.
const SURE_SDS: f64 = 3.0;

struct Rise<'t, 'a> {
    timeline: &'t Timeline<'a>,
    baseline: &'t [Point],
    window: Window,
    /// Logarithms of seen over expected at equal load: the estimate, and the least that is sure.
    typical: f64,
    least: f64,
}

pub(super) fn latency(groups: &[Vec<Timeline>], timing: Timing) -> Symptoms {
    let traffic = groups.iter().filter(|group| group.iter().all(Timeline::is_traffic));
    // Another machine's latency is no baseline for one host alone. The verdict speaks for those.
    let rises = traffic
        .flat_map(|group| rises(group, timing))
        .filter(|rise| std::ptr::eq(rise.baseline, &*rise.timeline.before));
    Symptoms::gather(rises.map(|rise| {
        let before = rise.window.expected;
        rise.examined((rise.least > 0.0).then(|| [before, before * rise.least.exp()]))
    }))
}

pub(super) fn cpu(groups: &[Vec<Timeline>], timing: Timing) -> Symptoms {
    Symptoms::gather(groups.iter().flat_map(|group| rises(group, timing)).map(|rise| {
        let mut past: Vec<_> = rise.baseline.iter().map(|point| point.value).collect();
        past.sort_by(f64::total_cmp);
        let peak = past.get((past.len() as f64 * PEAK) as usize).copied().unwrap_or(0.0);
        let (factor, surely) = (rise.typical.exp(), rise.least.exp());
        let lacks_headroom =
            peak * factor > CPU_LIMIT_PCT && peak * (surely - 1.0) >= NOTABLE_POINTS;
        let is_large =
            surely >= LARGE_CPU_RISE.0 && rise.window.expected * (surely - 1.0) >= LARGE_CPU_RISE.1;
        rise.examined((lacks_headroom || is_large).then_some([peak, peak * factor]))
    }))
}

fn rises<'t, 'a>(group: &'t [Timeline<'a>], timing: Timing) -> Vec<Rise<'t, 'a>> {
    let [values, loads] =
        [Quantity::Value, Quantity::Load].map(|quantity| Comparison::new(group, quantity, timing));
    let rise = |(at, timeline)| {
        let (window, baseline) =
            (values.whole_window(at)?, &*group[values.baseline_of(at)?].before);
        let load = loads.whole_window(at).map_or(0.0, |load| (load.seen / load.expected).ln());
        // More load excuses a rise in proportion. Less load counts against a host only as far as
        // its past shows that it matters.
        let excused = if load > 0.0 { load } else { load.max(-1.0) * slope(baseline) };
        let past = || window.baseline.iter().flatten().map(|ratio| ratio.ln());
        let noise = mean(past().map(|distance| distance * distance))?.sqrt();
        let head_start = window.baseline.first()?.last()?.ln().max(0.0);
        let lowest = window.parts.iter().copied().reduce(f64::min)?.ln() - excused - head_start;
        let typical = (window.seen / window.expected).ln() - excused;
        (typical + lowest + noise)
            .is_finite()
            .then_some((Rise { timeline, baseline, window, typical, least: lowest }, noise))
    };
    let all: Vec<_> = group.iter().enumerate().filter_map(rise).collect();
    let controls = all.iter().filter(|(rise, _)| !rise.timeline.is_patched);
    let scatter = robust_sd(controls.map(|(rise, _)| rise.typical)).unwrap_or(0.0);
    all.into_iter()
        .map(|(rise, noise)| Rise { least: rise.least - SURE_SDS * noise.max(scatter), ..rise })
        .collect()
}

/// By what power of its load a value grew, from none to in proportion.
fn slope(points: &[Point]) -> f64 {
    let pairs = || points.iter().filter_map(|point| point.log_load().zip(point.log_value()));
    let centre = mean(pairs().map(|(load, _)| load)).unwrap_or(0.0);
    let sum = |of: fn(f64, f64) -> f64| {
        pairs().map(|(load, value)| of(load - centre, value)).sum::<f64>()
    };
    let squares = sum(|load, _| load * load);
    // Rounding errors are all that is left of a load that never varied.
    if squares > 1e-6 { (sum(|load, value| load * value) / squares).clamp(0.0, 1.0) } else { 0.0 }
}

impl<'a> Rise<'_, 'a> {
    fn examined(&self, levels: Option<[f64; 2]>) -> (&'a str, bool, Option<Symptom>) {
        let symptom = |[before, after]: [f64; 2]| Symptom {
            stream: self.timeline.stream(),
            before,
            after,
            size: 100.0 * (after / before - 1.0),
            from_patch: true,
            lasting: self.window.lasting,
            ..Symptom::default()
        };
        (self.timeline.host, self.timeline.is_patched, levels.map(symptom))
    }
}
