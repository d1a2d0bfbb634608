//! Error rates when people look again and again.

use patchwatch_analysis::Dataset;

use crate::fleet::{SimFleet, fading, until};
use crate::nightly::Nightly;
use crate::noise::runs;
use crate::score::{Rate, impact, is_alarm, median};
use crate::{DAY, HOUR, MINUTE, SECOND};

/// A canary wave whose hosts report every five minutes.
fn canaries() -> SimFleet {
    SimFleet {
        hosts: 8,
        waves: vec![(0, 3)],
        wave_length: 20 * MINUTE,
        span: (-DAY, 12 * HOUR),
        spacing: 5 * MINUTE,
        cold: |age| fading(0.5, 15 * MINUTE, age),
        ..SimFleet::default()
    }
}

/// One host on a shared machine that reports every second.
fn lab() -> SimFleet {
    SimFleet {
        hosts: 1,
        waves: vec![(0, 1)],
        wave_length: 1,
        span: (-90 * SECOND, 90 * SECOND),
        spacing: SECOND,
        shared: (0.05, 6 * SECOND),
        jitter: 0.08,
        cold: |age| fading(0.5, 2 * SECOND, age),
        ..SimFleet::default()
    }
}

fn first_alarm(fleet: &SimFleet, dataset: &Dataset, every: i64) -> Option<i64> {
    let mut looks = (every..fleet.span.1).step_by(every as usize);
    looks.find(|&look| is_alarm(&impact(&until(dataset, look))))
}

fn assert_quiet(name: &str, fleet: &SimFleet, every: i64, count: u64) {
    let alarm = |mut random| first_alarm(fleet, &fleet.run(&mut random), every).is_some();
    let alarms: Rate = runs(name, count).map(alarm).collect();
    println!("{name}: harmless rollouts that ever alarm {alarms}");
    assert!(alarms.at_most(0.05));
}

fn assert_caught(name: &str, fleet: &SimFleet, every: i64, within: i64) {
    let wait = |mut random| first_alarm(fleet, &fleet.run(&mut random), every).unwrap_or(i64::MAX);
    let wait = median(&runs(name, 7).map(|random| wait(random) as f64).collect::<Vec<_>>());
    println!("{name}: {}% caught after {:.1} minutes", fleet.cost_pct, wait / MINUTE as f64);
    assert!(wait <= within as f64);
}

#[test]
fn looks_every_five_minutes_at_canaries_raise_few_false_alarms() {
    assert_quiet("canaries", &canaries(), 5 * MINUTE, 16);
    assert_caught("canaries", &canaries().costing(10.0), 5 * MINUTE, 6 * HOUR);
}

#[test]
fn looks_every_five_minutes_with_no_controls_raise_few_false_alarms() {
    let fleet = SimFleet { hosts: 3, ..canaries() };
    assert_quiet("no controls", &fleet, 5 * MINUTE, 8);
    assert_caught("no controls", &fleet.costing(20.0), 5 * MINUTE, 6 * HOUR);
}

#[test]
fn looks_through_a_whole_rollout_raise_few_false_alarms() {
    assert_quiet("waves", &SimFleet::default(), 4 * HOUR, 48);
    assert_caught("waves", &SimFleet::default().costing(10.0), 2 * HOUR, 18 * HOUR);
}

#[test]
fn a_slow_warm_up_is_not_taken_for_a_cost_while_it_lasts() {
    let fleet = SimFleet {
        cold: |age| fading(0.3, 7 * HOUR, age),
        span: (-7 * DAY, 2 * DAY),
        ..SimFleet::default()
    };
    assert_quiet("slow warm-up", &fleet, 2 * HOUR, 10);
}

#[test]
fn a_lab_gets_its_verdict_within_a_minute() {
    assert_quiet("lab", &lab(), 3 * SECOND, 16);
    assert_caught("lab", &lab().costing(50.0), 3 * SECOND, MINUTE);
}

#[test]
fn a_look_every_morning_raises_few_false_alarms() {
    let alarm = |mut random| {
        let dataset = Nightly::default().run(&mut random);
        (1..=8).any(|night| {
            let mut known = dataset.clone();
            let now = known.events[0].time + (night + 1) * DAY;
            known.series.iter_mut().for_each(|series| series.points.retain(|p| p.time < now));
            is_alarm(&impact(&known))
        })
    };
    let alarms: Rate = runs("mornings", 60).map(alarm).collect();
    println!("mornings: harmless rollouts that ever alarm {alarms}");
    // Seven nights are few to measure noise on, and there are eight looks.
    assert!(alarms.at_most(0.1));
}
