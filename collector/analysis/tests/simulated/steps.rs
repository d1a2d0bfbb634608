//! Steps without a date: what must be found, and what must not.

use patchwatch_analysis::{Point, Step, find_steps, fleet_wide, recent_step};

use crate::fleet::demand;
use crate::noise::{Random, runs};
use crate::score::Rate;
use crate::{HOUR, MINUTE, SECOND, START};

/// A shape in logarithms, by index.
type Profile = fn(usize) -> f64;

/// A shape that takes over where it has a value, by the points since it could.
type Later = fn(usize) -> Option<f64>;

/// How a series is sampled, and its noise.
#[derive(Clone, Copy)]
struct Sampling {
    count: usize,
    spacing: i64,
    jitter: f64,
    /// The standard deviation, and the memory in points.
    memory: (f64, i64),
}

const LEVEL: f64 = 80.0;
const HOURLY: Sampling = Sampling { count: 500, spacing: HOUR, jitter: 0.015, memory: (0.0, 1) };
const SHARED_MACHINE: Sampling =
    Sampling { count: 240, spacing: SECOND, jitter: 0.1, memory: (0.05, 5) };

impl Sampling {
    fn run(self, shape: Profile, random: &mut Random) -> Vec<Point> {
        let mut memory = random.wander(self.memory);
        let point = |index: usize| {
            let spike = if random.chance(0.02) { random.between(0.2, 1.5) } else { 0.0 };
            let log = shape(index) + memory.after(1, random) + random.normal(self.jitter) + spike;
            Point {
                time: START + index as i64 * self.spacing,
                value: LEVEL * log.exp(),
                load: None,
            }
        };
        (0..self.count).map(point).collect()
    }
}

fn from(start: usize, size: f64, index: usize) -> f64 {
    if index >= start { size } else { 0.0 }
}

fn cycles(index: usize) -> f64 {
    0.3 * demand(START + index as i64 * HOUR).ln()
}

fn ramp(start: usize, length: usize, index: usize) -> f64 {
    (index.saturating_sub(start) as f64 / length as f64).min(1.0)
}

fn exact(values: impl IntoIterator<Item = f64>) -> Vec<Point> {
    let point = |(value, index)| Point { time: START + index * MINUTE, value, load: None };
    values.into_iter().zip(0..).map(point).collect()
}

#[test]
fn steps_are_found_where_they_are_and_nowhere_else() {
    let remembering = Sampling { memory: (0.02, 12), ..HOURLY };
    let cases: [(&str, Sampling, Profile, &[usize]); 16] = [
        ("noise", HOURLY, |_| 0.0, &[]),
        ("memory", remembering, |_| 0.0, &[]),
        ("random walk", Sampling { memory: (0.1, 800), ..HOURLY }, |_| 0.0, &[]),
        ("drift", HOURLY, |at| 0.25 * ramp(0, 500, at), &[]),
        ("ramp", HOURLY, |at| 0.15 * ramp(200, 80, at), &[]),
        ("burst", HOURLY, |at| from(200, 0.4, at) - from(206, 0.4, at), &[]),
        ("two days of cycles", Sampling { count: 60, ..HOURLY }, cycles, &[]),
        ("two weeks of cycles", Sampling { count: 336, ..HOURLY }, cycles, &[]),
        ("five weeks of cycles", Sampling { count: 840, ..HOURLY }, cycles, &[]),
        ("small", HOURLY, |at| from(310, -0.04, at), &[310]),
        ("in memory", remembering, |at| from(180, 0.2, at), &[180]),
        ("in drift", HOURLY, |at| 0.2 * ramp(0, 500, at) + from(260, 0.06, at), &[260]),
        (
            "in cycles",
            Sampling { count: 840, ..HOURLY },
            |at| cycles(at) + from(420, 0.07, at),
            &[420],
        ),
        ("small beside big", HOURLY, |at| from(200, 0.7, at) + from(225, 0.05, at), &[200, 225]),
        ("there and back", HOURLY, |at| from(100, 0.1, at) - from(160, 0.1, at), &[100, 160]),
        (
            "long",
            Sampling { count: 8000, spacing: MINUTE, ..HOURLY },
            |at| (at / 2000 % 2) as f64 * 0.05,
            &[2000, 4000, 6000],
        ),
    ];
    let mut failed = Vec::new();
    for (name, sampling, shape, wanted) in cases {
        let is_right = |mut random| {
            let found = find_steps(&sampling.run(shape, &mut random));
            let near = |(step, at): (&Step, &usize)| step.index.abs_diff(*at) <= 5;
            found.len() == wanted.len() && found.iter().zip(wanted).all(near)
        };
        let right: Rate = runs(name, 100).map(is_right).collect();
        println!("steps, {name}: right {right}");
        failed.extend((!right.at_least(0.9)).then_some(name));
    }
    assert!(failed.is_empty(), "too often wrong: {failed:?}");
}

#[test]
fn one_spike_in_a_constant_series_is_no_step() {
    let values = [[100.0; 20].as_slice(), &[300.0], &[100.0; 20]].concat();
    assert_eq!(find_steps(&exact(values)), []);
}

#[test]
fn a_step_between_constant_stretches_is_measured_exactly() {
    let found = find_steps(&exact([[100.0; 20], [110.0; 20]].concat()));
    assert_eq!(found.iter().map(|step| step.index).collect::<Vec<_>>(), [20]);
    assert!((found[0].change_pct - 10.0).abs() < 1e-6 && (found[0].after - 110.0).abs() < 1e-6);
}

#[test]
fn missing_values_are_a_gap_and_still_count_in_the_index() {
    for missing in [f64::NAN, 0.0, -1.0, f64::INFINITY] {
        let mut values = [[100.0; 20], [missing; 20], [100.0; 20]].concat();
        assert_eq!(find_steps(&exact(values.clone())), []);
        values.extend([150.0; 20]);
        assert_eq!(find_steps(&exact(values))[0].index, 60);
    }
}

#[test]
fn a_step_that_load_explains_is_none() {
    for mut random in runs("load", 5) {
        let mut points = HOURLY.run(|_| 0.0, &mut random);
        for (index, point) in points.iter_mut().enumerate() {
            let load = (from(250, 0.6, index) + random.normal(0.05)).exp();
            (point.value, point.load) = (point.value * load.powf(0.7), Some(load));
        }
        assert_eq!(find_steps(&points), []);
        assert_eq!(recent_step(&points[100..290]), None);
    }
}

#[test]
fn clients_that_wait_for_each_reply_do_not_explain_a_step_away() {
    let mut points =
        SHARED_MACHINE.run(|at| from(150, 0.6, at), &mut runs("closed", 1).next().unwrap());
    points.iter_mut().for_each(|point| point.load = Some(1e6 / point.value));
    assert_eq!(find_steps(&points).len(), 1);
    assert!(recent_step(&points[..195]).is_some());
}

#[test]
fn the_live_watch_sees_a_lasting_shift_within_forty_points() {
    let shifts: [(&str, Profile); 2] =
        [("up", |at| from(60, 0.405, at)), ("down", |at| from(60, -0.405, at))];
    for (name, shape) in shifts {
        let is_seen =
            |points: &[Point]| recent_step(points).is_some_and(|step| step.index.abs_diff(60) <= 5);
        let series: Vec<_> =
            runs(name, 1000).map(|mut random| SHARED_MACHINE.run(shape, &mut random)).collect();
        let soon: Rate =
            series.iter().map(|points| (90..=100).any(|end| is_seen(&points[..end]))).collect();
        let polled =
            |points: &Vec<Point>| [84, 102, 120].iter().any(|end| is_seen(&points[..*end]));
        let polled: Rate = series.iter().map(polled).collect();
        println!("live watch, {name}: within 40 points {soon}, within 60 asked every 18 {polled}");
        assert!(soon.at_least(0.95) && polled.at_least(0.95));
    }
}

#[test]
fn the_live_watch_ignores_what_does_not_last() {
    let cases: [(&str, Profile); 7] = [
        ("noise", |_| 0.0),
        ("spike", |at| from(100, 2.0, at) - from(101, 2.0, at)),
        ("burst", |at| from(100, 0.7, at) - from(118, 0.7, at)),
        ("quick warm-up", |at| from(100, 1.0, at) * (-ramp(100, 200, at) * 25.0).exp()),
        ("slow warm-up", |at| from(100, 0.8, at) * (-ramp(100, 200, at) * 7.0).exp()),
        ("cold start", |at| (-(at as f64) / 30.0).exp()),
        ("morning ramp", |at| 0.6 * ramp(60, 120, at)),
    ];
    for (name, shape) in cases {
        let alarm = |mut random| {
            let points = SHARED_MACHINE.run(shape, &mut random);
            (60..=240).step_by(18).any(|end| recent_step(&points[..end]).is_some())
        };
        let alarms: Rate = runs(name, 1000).map(alarm).collect();
        println!("live watch, {name}: alarms {alarms}");
        assert!(alarms.at_most(0.04), "{name}");
    }
}

/// Flips between two levels, 3.5 times apart, as latency does when a client and its server share a
/// core at one time and not at another. From point 62 on, `later` gives its height above the upper.
fn two_levels(later: Later, random: &mut Random) -> Vec<Point> {
    let (mut is_low, flip) = (random.chance(0.5), random.between(0.03, 0.3));
    let mut points = SHARED_MACHINE.run(|_| 0.0, random);
    for (at, point) in points.iter_mut().enumerate() {
        is_low ^= random.chance(flip);
        let height = at.checked_sub(62).and_then(later);
        point.value *= height.unwrap_or(if is_low { -1.25 } else { 0.0 }).exp();
    }
    points
}

#[test]
fn the_live_watch_sees_a_noisy_series_leave_its_range() {
    for (name, power) in [("up", 1), ("down", -1)] {
        let is_seen = |mut random| {
            let mut points = two_levels(|_| Some(0.9), &mut random);
            points.iter_mut().for_each(|point| point.value = point.value.powi(power));
            let mut steps = [102, 120].into_iter().filter_map(|end| recent_step(&points[..end]));
            steps.any(|step| step.index.abs_diff(62) <= 5)
        };
        let seen: Rate = runs("restless", 1000).map(is_seen).collect();
        println!("live watch, two levels, {name}: seen {seen}");
        assert!(seen.at_least(0.95), "{name}");
    }
}

#[test]
fn the_live_watch_sees_a_large_step_that_cuts_the_last_one_short() {
    let points = SHARED_MACHINE.run(|at| from(27, 1.0, at), &mut runs("short", 1).next().unwrap());
    assert_eq!(recent_step(&points[..70]).map(|step| step.index), Some(27));
}

#[test]
fn the_live_watch_ignores_what_does_not_last_in_a_noisy_series() {
    let cases: [(&str, Later); 3] = [
        ("burst", |age| (age < 18).then_some(0.9)),
        ("warm-up", |age| (age < 60).then(|| 1.2 * (-(age as f64) / 25.0).exp())),
        ("ramp", |age| Some(0.9 * ramp(0, 90, age))),
    ];
    for (name, later) in cases {
        let alarm = |mut random| {
            let points = two_levels(later, &mut random);
            let mut steps = (60..=240).step_by(18).filter_map(|end| recent_step(&points[..end]));
            steps.any(|step| step.after > 1.5 * LEVEL)
        };
        let alarms: Rate = runs(name, 1000).map(alarm).collect();
        println!("live watch, two levels, {name}: alarms {alarms}");
        assert!(alarms.at_most(0.04), "{name}");
    }
}

#[test]
fn many_hosts_stepping_together_are_one_finding() {
    let step = |host: i64, minute: i64, change_pct| {
        (
            format!("db-{host}"),
            Step { time: START + minute * MINUTE, change_pct, before: 100.0, ..Step::default() },
        )
    };
    let mut steps: Vec<_> = (0..6).map(|host| step(host, 60 + host, 10.0)).collect();
    steps.extend([step(7, 0, 30.0), step(8, 62, -20.0)]);
    let found = fleet_wide(&steps, 10, 10 * MINUTE);
    assert_eq!(found.len(), 1);
    assert_eq!((found[0].hosts.len(), found[0].time, found[0].change_pct), (6, START + HOUR, 10.0));
    assert_eq!(fleet_wide(&steps, 40, 10 * MINUTE), []);
    assert_eq!(fleet_wide(&vec![step(1, 0, 10.0); 5], 2, MINUTE), []);
}
