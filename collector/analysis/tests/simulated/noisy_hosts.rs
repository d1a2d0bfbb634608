//! Hosts with cycles and noise of their own, and data that cover only part of the time.

use std::f64::consts::TAU;

use patchwatch_analysis::{Decision, Impact, PartKind, Verdict};

use crate::fleet::{SimFleet, at};
use crate::noise::runs;
use crate::score::{Rate, impact, is_alarm, latency_check};
use crate::{DAY, HOUR, MINUTE};

/// A day after one wave of six. Every odd host is eight times as noisy as the others.
fn mixed() -> SimFleet {
    SimFleet {
        waves: vec![(0, 6)],
        span: (-7 * DAY, DAY),
        spacing: HOUR,
        noise_factor: |host| if host % 2 == 1 { 8.0 } else { 1.0 },
        ..SimFleet::default()
    }
}

fn rate(name: &str, fleet: &SimFleet, holds: impl Fn(Impact) -> bool) -> Rate {
    let rate = runs(name, 20).map(|mut random| holds(impact(&fleet.run(&mut random)))).collect();
    println!("{name}: {rate}");
    rate
}

fn passes(found: Impact) -> bool {
    latency_check(found) == Decision::Pass
}

#[test]
fn stable_hosts_carry_the_weight_and_are_named() {
    assert!(rate("mixed, passed", &mixed(), passes).at_least(0.7));
    let found = impact(&mixed().run(&mut runs("weights", 1).next().unwrap()));
    let hosts = found.breakdown.iter().filter(|part| part.kind == PartKind::Host);
    let weights: Vec<_> = hosts.map(|part| part.weight_pct.unwrap()).collect();
    assert!((weights.iter().sum::<f64>() - 100.0).abs() < 1e-6);
    assert!(weights.iter().step_by(2).sum::<f64>() > 85.0, "{weights:?}");
    assert!(found.evidence.iter().any(|line| line.contains("more of the weight: db-0")));
}

#[test]
fn a_cost_that_only_the_noisy_hosts_pay_never_passes() {
    let extra = |host, time| if host % 2 == 1 && host < 6 && time >= 0 { 0.35 } else { 0.0 };
    assert!(
        rate("restless hosts pay, passed", &SimFleet { extra, ..mixed() }, passes).at_most(0.0)
    );
}

#[test]
fn a_daily_cycle_of_each_hosts_own_is_no_noise_and_no_cost() {
    let extra = |host, time| 0.25 * (TAU * (time as f64 / DAY as f64 + host as f64 * 0.07)).sin();
    let fleet = SimFleet { extra, noise_factor: |_| 1.0, span: (-7 * DAY, 10 * HOUR), ..mixed() };
    assert!(rate("own cycles, passed", &fleet, passes).at_least(0.7));
    assert!(rate("own cycles, alarms", &fleet, |found| is_alarm(&found)).at_most(0.05));
}

#[test]
fn hosts_that_are_measured_for_part_of_each_day_are_judged_on_the_first() {
    let caught = |mut random| {
        let mut dataset = mixed().costing(30.0).run(&mut random);
        for series in &mut dataset.series {
            series.points.retain(|point| (point.time - at(0)).rem_euclid(DAY) < 6 * HOUR);
        }
        impact(&dataset).verdict == Verdict::Regression
    };
    let caught: Rate = runs("daytime", 20).map(caught).collect();
    assert!(caught.at_least(0.8), "{caught}");
}

#[test]
fn before_and_after_never_overrules_controls_that_cannot_tell() {
    // The patched hosts are steady, and a deploy hits everyone. Only the wild controls show that.
    let fleet = SimFleet {
        hosts: 8,
        noise_factor: |host| if host < 6 { 0.2 } else { 30.0 },
        extra: |_, time| if time >= 0 { 0.15 } else { 0.0 },
        shared: (0.001, HOUR),
        ..mixed()
    };
    assert!(rate("overruled", &fleet, |found| found.uncontrolled).at_most(0.0));
}

#[test]
fn with_a_week_of_baseline_a_harmless_patch_passes_within_the_hour() {
    let fleet = SimFleet {
        hosts: 12,
        span: (-7 * DAY, 40 * MINUTE),
        spacing: MINUTE,
        wave_length: 1,
        noise_factor: |_| 0.5,
        cold: |_| 0.0,
        ..mixed()
    };
    let passed: Rate =
        runs("young", 5).map(|mut random| passes(impact(&fleet.run(&mut random)))).collect();
    assert!(passed.at_least(0.8), "{passed}");
}
