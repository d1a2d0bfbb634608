//! What a patch will do to the CPU use of a host that does not have it yet.
//!
//! There are two models: the added CPU is proportional either to a host's CPU use or to its syscall rate. Each is
//! weighted by how well it fits the patched hosts (model averaging). While both fit, the interval covers both.
//!
//! A host's "intensity" is its syscalls per second divided by its CPU use in percent.

use crate::distributions::{TAIL, t_quantile};
use crate::peak::usual_day;
use crate::stats::{SMALLEST_NOISE, mean, normalise};

/// No forecast is made for a peak over this many times the busiest patched host's usual load.
const FURTHEST_LOAD: f64 = 5.0;

/// No forecast is made for a host whose intensity is outside the patched hosts' range by more than this factor.
const FURTHEST_INTENSITY: f64 = 2.0;

/// The interval covers every model whose probability is above this.
const PLAUSIBLE: f64 = 0.05;

/// How busy a host, or one of its cores, is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Usage {
    pub busy_pct: f64,
    pub syscalls_per_second: Option<f64>,
}

/// A host's usual daily peak. `scatter` is how far its busiest days differ from that, in percentage points of CPU.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DailyPeak {
    pub usage: Usage,
    pub scatter: f64,
}

/// The cost of a patch, as learned from hosts that have it.
#[derive(Clone, Debug)]
pub struct CostModel {
    /// The scaling models, each with its probability.
    models: Vec<(f64, ScalingModel)>,
    /// The lowest and the highest intensity among the patched hosts.
    intensities: Option<[f64; 2]>,
    busiest_pct: f64,
}

/// Why a host is too different from the patched hosts to get a forecast.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unlike {
    /// Its syscalls per unit of CPU time are under half of their lowest rate, or over twice their highest.
    Workload,
    /// Even the busiest patched host ran at under a fifth of this host's peak.
    Load,
}

/// One way in which the added CPU may scale: with CPU use, or with the syscall rate.
#[derive(Clone, Copy, Debug)]
struct ScalingModel {
    by_syscalls: bool,
    /// The change in percent. If `by_syscalls`, it is the change per unit of intensity.
    slope: f64,
    /// The 95% margin of error for predicting one host's change, in percent.
    margin: f64,
}

impl Usage {
    fn intensity(self) -> Option<f64> {
        Some(self.syscalls_per_second? / self.busy_pct).filter(|each| each.is_normal())
    }
}

impl DailyPeak {
    /// Takes the usage in the busiest hour of each day.
    pub fn of(days: &[Usage]) -> Option<Self> {
        let mut days = days.to_vec();
        days.retain(|day| day.busy_pct.is_finite());
        days.sort_by(|a, b| b.busy_pct.total_cmp(&a.busy_pct));
        let usual = usual_day(days.len());
        let usage = *days.get(usual)?;
        // The days on either side of the usual one show how much peaks differ.
        let distances =
            days.iter().take(usual + 2).map(|day| (day.busy_pct - usage.busy_pct).abs());
        Some(Self { usage, scatter: distances.fold(0.0, f64::max) })
    }
}

impl CostModel {
    /// Takes each patched host's usual usage before the patch and its change in percent, and the
    /// margin of the error that those changes share. `None` for fewer than two hosts.
    pub fn fit(hosts: &[(Usage, f64)], shared_margin_pct: f64) -> Option<Self> {
        let count = hosts.len() as f64;
        let model = |by_syscalls: bool| {
            let size = |usage: &Usage| if by_syscalls { usage.intensity() } else { Some(1.0) };
            let pairs = hosts.iter().map(|(usage, change)| Some((size(usage)?, *change)));
            let pairs = pairs.collect::<Option<Vec<_>>>().filter(|pairs| pairs.len() >= 2)?;
            let slope = mean(pairs.iter().map(|pair| pair.1))? / mean(pairs.iter().map(|p| p.0))?;
            let misfit: f64 = pairs.iter().map(|(size, y)| (y - slope * size).powi(2)).sum();
            let scatter = (misfit / (count - 1.0)).sqrt().max(SMALLEST_NOISE);
            let own = t_quantile(TAIL, count - 1.0) * scatter * (1.0 + count.recip()).sqrt();
            let margin = own.hypot(shared_margin_pct);
            Some(((1.0 - count) * scatter.ln(), ScalingModel { by_syscalls, slope, margin }))
        };
        let models = normalise([false, true].into_iter().filter_map(model).collect());
        let intensities = || hosts.iter().filter_map(|(usage, _)| usage.intensity());
        let range = intensities().reduce(f64::min).zip(intensities().reduce(f64::max));
        let busiest_pct = hosts.iter().map(|(usage, _)| usage.busy_pct).fold(0.0, f64::max);
        (!models.is_empty()).then(|| Self {
            models,
            intensities: range.map(Into::into),
            busiest_pct,
        })
    }

    /// Percent busy at the peak once patched: the low end of the 95% interval, the forecast, and
    /// the high end.
    pub fn forecast(&self, peak: DailyPeak) -> Result<[f64; 3], Unlike> {
        let (now, intensity) = (peak.usage.busy_pct, peak.usage.intensity());
        if now > FURTHEST_LOAD * self.busiest_pct {
            return Err(Unlike::Load);
        }
        if let Some(([least, most], own)) = self.intensities.zip(intensity)
            && !(least / FURTHEST_INTENSITY..=most * FURTHEST_INTENSITY).contains(&own)
        {
            return Err(Unlike::Workload);
        }
        let (mut low, mut sum, mut high, mut total) = (f64::MAX, 0.0, f64::MIN, 0.0);
        for (weight, model) in &self.models {
            let Some(size) = (if model.by_syscalls { intensity } else { Some(1.0) }) else {
                continue;
            };
            let after = now * (1.0 + model.slope * size / 100.0);
            let margin = (now * model.margin / 100.0).hypot(peak.scatter);
            (sum, total) = (sum + weight * after, total + weight);
            if *weight > PLAUSIBLE {
                (low, high) = (low.min(after - margin), high.max(after + margin));
            }
        }
        // Only the syscall model is plausible, but this host does not report its syscall rate.
        if low > high {
            return Err(Unlike::Workload);
        }
        let forecast = sum / total;
        Ok([low.min(forecast).max(0.0), forecast, high.max(forecast)])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn usage(busy_pct: f64, syscalls: f64) -> Usage {
        Usage { busy_pct, syscalls_per_second: Some(syscalls) }
    }

    fn peak(busy_pct: f64, syscalls: f64) -> DailyPeak {
        DailyPeak { usage: usage(busy_pct, syscalls), scatter: 0.0 }
    }

    #[test]
    fn a_cost_that_follows_syscalls_is_forecast_by_syscalls() {
        let hosts = [(usage(40.0, 4e4), 5.0), (usage(40.0, 8e4), 10.1), (usage(20.0, 6e4), 14.9)];
        let [_, forecast, _] =
            CostModel::fit(&hosts, 0.0).unwrap().forecast(peak(60.0, 24e4)).unwrap();
        assert!((forecast - 72.0).abs() < 0.1, "{forecast}");
    }

    #[test]
    fn hosts_that_are_all_alike_leave_both_models_in_the_interval() {
        let hosts = [9.9, 10.0, 10.1].map(|change| (usage(40.0, 4e4), change));
        let [low, _, high] =
            CostModel::fit(&hosts, 0.0).unwrap().forecast(peak(50.0, 9e4)).unwrap();
        assert!(low < 55.0 && high > 59.0 && high - low < 5.0, "{low} {high}");
    }

    #[test]
    fn unlike_hosts_get_no_forecast() {
        let hosts = [9.0, 11.0].map(|change| (usage(10.0, 1e4), change));
        let model = CostModel::fit(&hosts, 0.0).unwrap();
        assert_eq!(model.forecast(peak(30.0, 9e4)), Err(Unlike::Workload));
        assert_eq!(model.forecast(peak(80.0, 8e4)), Err(Unlike::Load));
        assert!(CostModel::fit(&hosts[..1], 0.0).is_none());
    }

    #[test]
    fn one_bad_day_is_not_the_daily_peak_but_widens_it() {
        let peak = DailyPeak::of(&[60.0, 99.0, 61.0, 30.0].map(|busy| usage(busy, 1.0))).unwrap();
        assert_eq!((peak.usage.busy_pct, peak.scatter), (61.0, 38.0));
    }
}
