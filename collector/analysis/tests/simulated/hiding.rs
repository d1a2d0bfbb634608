//! Harm that comes only at some hours, and harmless twins of it.

use patchwatch_analysis::{Decision, Fact};

use crate::fleet::{SimFleet, at, demand};
use crate::noise::runs;
use crate::score::impact;
use crate::{DAY, HOUR};

/// The gate's answers in ten runs. Six hosts are patched on a Tuesday at 14:00, and judged `until` later.
fn answers(extra: fn(usize, i64) -> f64, until: i64) -> Vec<Decision> {
    let (waves, span) = (vec![(0, 6)], (-8 * DAY, until));
    let fleet =
        SimFleet { extra, waves, span, spacing: HOUR, wave_length: 1, ..SimFleet::default() };
    let answer = |mut random| {
        let worst = impact(&fleet.run(&mut random)).gate_findings(&5.0).remove(0);
        println!("{worst}");
        worst.decision
    };
    runs("hiding", 10).map(answer).collect()
}

fn hour(time: i64) -> i64 {
    at(time) % DAY / HOUR
}

fn is_patched(host: usize, time: i64) -> bool {
    host < 6 && time >= 0
}

#[test]
fn a_cost_in_the_quiet_hours_holds_after_one_night_and_fails_after_two() {
    let extra = |host, time| {
        if is_patched(host, time) && (1..4).contains(&hour(time)) { 0.25 } else { 0.0 }
    };
    assert_eq!(answers(extra, DAY + 2 * HOUR), [Decision::Unknown; 10]);
    assert_eq!(answers(extra, 2 * DAY + 2 * HOUR), [Decision::Fail; 10]);
}

#[test]
fn a_cost_of_weekdays_does_not_end_at_the_weekend() {
    let extra =
        |host, time| if is_patched(host, time) && time < 3 * DAY + 10 * HOUR { 0.2 } else { 0.0 };
    assert_eq!(answers(extra, 5 * DAY + 8 * HOUR), [Decision::Fail; 10]);
}

#[test]
fn a_peak_that_was_left_out_as_warm_up_is_still_awaited() {
    let extra = |host, time| {
        if host < 6 && time >= -6 * HOUR && demand(at(time)) > 1.1 { 0.4 } else { 0.0 }
    };
    let fleet = SimFleet {
        extra,
        waves: vec![(-6 * HOUR, 6)],
        span: (-8 * DAY, 15 * HOUR),
        ..SimFleet::default()
    };
    for mut random in runs("peak", 10) {
        let worst = impact(&fleet.run(&mut random)).gate_findings(&5.0).remove(0);
        assert!(
            worst.decision != Decision::Pass && !matches!(worst.fact, Fact::TooLittleData),
            "{worst}"
        );
    }
}

#[test]
fn jobs_that_the_hosts_always_had_fail_nothing() {
    let nightly =
        |host, time| if hour(time) / 3 == if host < 6 { 4 } else { 1 } { 0.7 } else { 0.0 };
    let passes = answers(nightly, 2 * DAY + HOUR).into_iter().filter(|one| *one == Decision::Pass);
    assert!(passes.count() >= 9);
    let weekly = |host, time: i64| {
        if host < 6 && (time - 2 * DAY).rem_euclid(7 * DAY) < 3 * HOUR { 0.5 } else { 0.0 }
    };
    assert!(!answers(weekly, 2 * DAY + 3 * HOUR).contains(&Decision::Fail));
}
