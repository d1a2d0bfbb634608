//! Lasting level changes, found without a date.

mod cause;
mod confirm;
mod cycles;
mod dataset;
mod fleet;
mod partition;
mod recent;
mod shape;

pub use cause::Onset;
pub use dataset::{CohortStep, SeriesStep, steps_in};
pub use fleet::{FleetStep, fleet_wide};
pub use recent::recent_step;
use serde::{Deserialize, Serialize};

pub use self::cause::START_UP_POINTS;
use crate::load::{LoadFit, PERIODS};
use crate::stats::{mean, percent, point_noise};
use crate::{Point, spikes};

/// A smaller step is not reported, however clear: 2%, in logarithms.
const SMALLEST_STEP: f64 = 0.0198;

/// A level lasts for at least this many points, and for a few more in a long series.
const SHORTEST_LEVEL: usize = 5;

/// The minimum length of a level never exceeds this many points, however long the series is.
const LONG_SERIES_LEVEL: usize = 8;

/// Between those two bounds, the minimum length of a level is the series' length divided by this.
const POINTS_PER_LEVEL_POINT: usize = 40;

/// Where load shifted too, a step must be this many standard errors of the correction for load.
const BEYOND_LOAD_SDS: f64 = 3.0;

/// Load is corrected for only if the slope on it is this many standard errors above zero.
const LOAD_SLOPE_SDS: f64 = 2.0;

/// A point just before a step counts as part of it if the point's change, divided by the step's size, is in this range.
const OVERSHOOT: std::ops::Range<f64> = 0.75..2.0;

/// A lasting level change in one series.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[cfg_attr(feature = "openapi", derive(utoipa::ToSchema), schema(as = LevelStep))]
pub struct Step {
    /// The first point after the step, counted from 0 in time order.
    pub index: usize,
    /// That point's time: Unix milliseconds, serialized as RFC 3339.
    #[serde(with = "patchwatch_findings::time")]
    #[cfg_attr(feature = "openapi", schema(value_type = String, format = DateTime))]
    pub time: i64,
    pub change_pct: f64,
    pub before: f64,
    pub after: f64,
}

/// Every step of 2% or more, earliest first. Spikes, drifts, daily and weekly cycles and what load
/// explains are not steps. Time and memory grow in proportion to the number of points.
pub fn find_steps(points: &[Point]) -> Vec<Step> {
    let mut sorted = points.to_vec();
    sorted.sort_by_key(|point| point.time);
    let mut series = LogSeries::new(&sorted);
    if series.values.len() < 2 * SHORTEST_LEVEL {
        return Vec::new();
    }
    let load_error = series.remove_load(&sorted);
    cycles::remove(&series.times, &mut series.values);
    let shortest =
        (series.values.len() / POINTS_PER_LEVEL_POINT).clamp(SHORTEST_LEVEL, LONG_SERIES_LEVEL);
    series.remove(&spikes::find(&series.values, point_noise(&series.values)));
    let noise = point_noise(&series.values);
    let mut candidates = partition::boundaries(&series.values, noise);
    let bursts = partition::bursts(&series.values, &candidates, noise, shortest);
    if bursts.contains(&true) {
        series.remove(&bursts);
        candidates = partition::boundaries(&series.values, noise);
    }

    let found = confirm::steps(&series.values, noise, candidates, shortest);
    let cyclic = cycles::edges(&series.times, &series.values, &found);
    let step = |found: &confirm::ConfirmedStep| {
        let earlier =
            || series.indices[found.from..found.at].iter().rev().take(shape::LEVEL_POINTS);
        let later = series.indices[found.at..found.to].iter().take(shape::LEVEL_POINTS);
        let old_load = mean(earlier().filter_map(|&index| sorted[index].log_load()));
        let new_load = mean(later.filter_map(|&index| sorted[index].log_load()));
        let load_shift = old_load.zip(new_load).map_or(0.0, |(old, new)| new - old);
        if found.size.abs() < BEYOND_LOAD_SDS * load_error * load_shift.abs() {
            return None;
        }
        let before = mean(earlier().filter_map(|&index| sorted[index].log_value()))?;
        // If a step overshoots at first, its first points were removed as a spike. Move its start back to include them.
        let is_new = |index: &usize| {
            sorted[*index]
                .log_value()
                .is_some_and(|value| OVERSHOOT.contains(&((value - before) / found.size)))
        };
        let skipped = series.indices[found.at - 1] + 1..series.indices[found.at];
        let index = skipped.end - skipped.rev().take_while(is_new).count();
        let (time, change_pct) = (sorted[index].time, percent(found.size));
        let (before, after) = (before.exp(), (before + found.size).exp().min(f64::MAX));
        Some(Step { index, time, change_pct, before, after })
    };
    found
        .iter()
        .zip(cyclic)
        .filter(|(_, cyclic)| !cyclic)
        .filter_map(|(found, _)| step(found))
        .collect()
}

/// The usable points of a series, in logarithms.
#[derive(Default)]
struct LogSeries {
    /// Each point's index in the full series.
    indices: Vec<usize>,
    times: Vec<i64>,
    values: Vec<f64>,
}

impl LogSeries {
    fn new(points: &[Point]) -> Self {
        let mut series = Self::default();
        for (index, point) in points.iter().enumerate() {
            if let Some(value) = point.log_value() {
                series.indices.push(index);
                series.times.push(point.time);
                series.values.push(value);
            }
        }
        series
    }

    fn remove(&mut self, unwanted: &[bool]) {
        spikes::remove(&mut self.indices, unwanted);
        spikes::remove(&mut self.times, unwanted);
        spikes::remove(&mut self.values, unwanted);
    }

    /// Takes out what load explains, if values clearly rise with it and are not load itself.
    /// Returns the standard error of the slope that was used.
    fn remove_load(&mut self, points: &[Point]) -> f64 {
        let loads: Vec<_> = self.indices.iter().map(|&index| points[index].log_load()).collect();
        let is_load = |&index: &usize| points[index].load == Some(points[index].value);
        let Some(usual) = mean(loads.iter().flatten().copied()) else { return 0.0 };
        let (mut fit, period) = (LoadFit::default(), loads.len().div_ceil(PERIODS));
        for (at, (loads, values)) in
            loads.chunks(period).zip(self.values.chunks(period)).enumerate()
        {
            let pairs = loads.iter().zip(values);
            fit.add(at, pairs.filter_map(|(load, value)| Some(((*load)? - usual, *value))));
        }
        let curve = fit.curve();
        let unknown: Vec<_> = loads.iter().map(Option::is_none).collect();
        let mostly_unknown = loads.iter().flatten().count() * 2 < loads.len();
        if curve.slope < LOAD_SLOPE_SDS * curve.errors[0]
            || mostly_unknown
            || self.indices.iter().all(is_load)
        {
            return 0.0;
        }
        for (value, load) in self.values.iter_mut().zip(loads) {
            *value -= load.map_or(0.0, |load| curve.at(load - usual));
        }
        self.remove(&unknown);
        curve.errors[0]
    }
}
