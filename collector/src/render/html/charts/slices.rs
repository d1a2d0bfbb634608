//! The slice that holds the gate, drawn beside the rest: by load, by hour of the day, by time or by host.

use std::ops::Range;

use maud::Markup;
use patchwatch_analysis::{Moved, Where};
use patchwatch_summary::{DAY, HOUR};
use serde_json::{Value, json};

use super::levels::{Levels, RelativePoint, means};
use super::{Chart, PATCHED, UNPATCHED, change_axis, date};

pub(super) struct Slices<'a> {
    /// For each series, whether the finding is about it.
    pub(super) chosen: Vec<bool>,
    pub(super) levels: &'a Levels,
    pub(super) has_controls: bool,
}

impl Slices<'_> {
    /// `metric` is the name of what is drawn.
    pub(super) fn figure(&self, moved: &Moved, metric: &str) -> Option<Markup> {
        let (title, mut chart) = match &moved.slice {
            Where::All if !self.chosen.contains(&false) => return None,
            Where::Busiest => ("Cost against load", self.by_load()),
            Where::Daily { hour, hours } => {
                ("Cost by hour of the day", self.by_hour(*hour..hour + hours))
            }
            Where::Latest { millis } => ("Cost in the latest hours", self.latest(*millis)),
            _ => ("Cost on the hosts that decided", self.by_host()),
        };
        let limit = if moved.higher_is_better { -moved.limit_pct } else { moved.limit_pct };
        chart.decorate("shapes", json!({
            "type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": limit, "y1": limit,
            "line": {"color": "--ink", "width": 1.5, "dash": "3px,2px"}, "name": "limit", "showlegend": true,
        }));
        let basis =
            if self.has_controls { "the unpatched hosts" } else { "the time before the patch" };
        let note = format!("{metric}: the change on the hosts of that finding, against {basis}.");
        (!chart.is_empty()).then(|| chart.figure(title, &note, ""))
    }

    fn by_load(&self) -> Chart {
        let tenth =
            |reading: &RelativePoint| Some(10 * (10.0 * reading.load?.min(1.0)).round() as i64);
        let axis = json!({"ticksuffix": "%", "title": {"text": "Load, as a share of each host's peak"}, "fixedrange": true});
        let mut chart = Chart::new(axis, change_axis());
        chart.line_along("patched", PATCHED, &self.at_equal(tenth), Value::from);
        chart
    }

    /// `worst` may run past midnight.
    fn by_hour(&self, worst: Range<i64>) -> Chart {
        let hour = |reading: &RelativePoint| Some(reading.time.rem_euclid(DAY) / HOUR);
        let axis = json!({"ticksuffix": ":00", "dtick": 4, "range": [-0.5, 23.5], "title": {"text": "UTC"}, "fixedrange": true});
        let mut chart = Chart::new(axis, change_axis());
        chart.line_along("patched", PATCHED, &self.at_equal(hour), Value::from);
        for hour in worst.map(|hour| (hour % 24) as f64) {
            shade(&mut chart, (hour - 0.5).into(), (hour + 0.5).into());
        }
        chart
    }

    fn latest(&self, millis: i64) -> Chart {
        let (mut chart, line) = (over_time(), self.since_the_patch(true));
        chart.line("patched", PATCHED, &line);
        if let Some(last) = self.levels.readings.iter().map(|reading| reading.time).max() {
            let end = last + self.levels.width / 2;
            shade(&mut chart, date(end - millis).into(), date(end).into());
        }
        chart
    }

    fn by_host(&self) -> Chart {
        let mut chart = over_time();
        chart.line("these hosts", PATCHED, &self.since_the_patch(true));
        chart.line("other patched hosts", UNPATCHED, &self.since_the_patch(false));
        chart
    }

    /// Patched against unpatched readings that have the same `key`, in percent.
    fn at_equal(&self, key: impl Fn(&RelativePoint) -> Option<i64>) -> Vec<(i64, f64)> {
        let [patched, unpatched] = [true, false].map(|is_patched| {
            let side = self.levels.changes(self.has_controls).filter(|(one, _)| {
                one.is_patched == is_patched && (!is_patched || self.chosen[one.series])
            });
            means(side.filter_map(|(reading, change)| Some((key(reading)?, change))))
        });
        let cost = |(key, change): (i64, f64)| Some((key, percent(change - unpatched.get(&key)?)));
        patched.into_iter().filter_map(cost).collect()
    }

    /// The change in each block of time, of the chosen series or of the others.
    fn since_the_patch(&self, is_chosen: bool) -> Vec<(i64, f64)> {
        let own = self
            .levels
            .changes(self.has_controls)
            .filter(|(one, _)| one.is_patched && self.chosen[one.series] == is_chosen);
        let by_time = means(own.map(|(reading, change)| (reading.time, change)));
        by_time.into_iter().map(|(time, change)| (time, percent(change))).collect()
    }
}

fn over_time() -> Chart {
    Chart::new(
        json!({"type": "date", "hoverformat": "%b %-d %H:%M UTC", "fixedrange": true}),
        change_axis(),
    )
}

fn shade(chart: &mut Chart, from: Value, to: Value) {
    chart.decorate("shapes", json!({
        "type": "rect", "x0": from, "x1": to, "yref": "paper", "y0": 0, "y1": 1, "layer": "below",
        "fillcolor": "--patched-wash", "line": {"width": 0},
    }));
}

fn percent(log_ratio: f64) -> f64 {
    100.0 * log_ratio.exp_m1()
}

#[cfg(test)]
mod tests {
    use patchwatch_analysis::{JudgedPoint, JudgedSeries};

    use super::*;

    /// Load and latency are twice as high from noon on. From the third day, that costs a quarter more.
    fn host(level: f64, is_patched: bool) -> JudgedSeries {
        let point = |hour: i64| {
            let (load, patched) =
                (if hour % 24 < 12 { 1.0 } else { 2.0 }, is_patched && hour >= 48);
            let cost = if patched && load > 1.0 { 1.25 } else { 1.0 };
            JudgedPoint {
                time: hour * HOUR,
                value: level * load * cost,
                load: Some(level * load),
                patched,
            }
        };
        let arrival = is_patched.then_some(48 * HOUR);
        JudgedSeries { labels: Default::default(), arrival, points: (0..96).map(point).collect() }
    }

    #[test]
    fn a_cost_at_the_peak_shows_at_that_load_and_in_those_hours_with_controls_or_without() {
        let (patched, control) = (host(100.0, true), host(700.0, false));
        for series in [vec![&patched, &control], vec![&patched]] {
            let slices = Slices {
                chosen: vec![true; series.len()],
                levels: &Levels::new(&series),
                has_controls: series.len() > 1,
            };
            let drawn = |chart: Chart| {
                let costs = chart.traces[0]["y"].as_array().unwrap().iter();
                (
                    chart.traces[0]["x"].clone(),
                    Vec::from_iter(costs.map(|y| y.as_f64().unwrap().round())),
                )
            };
            assert_eq!(drawn(slices.by_load()), (json!([50, 100]), vec![0.0, 25.0]));
            assert_eq!(drawn(slices.by_hour(12..15)).1, [[0.0; 12], [25.0; 12]].concat());
        }
    }
}
