//! What an impact says in particular situations, and what the gate makes of it.

use patchwatch_analysis::{
    Decision, EventKind, Impact, LevelReading, Options, PartKind, PatchEvent, Verdict,
    events_from_levels, judge, rollouts,
};

use crate::fleet::{ROLLOUT, SimFleet, at, until};
use crate::nightly::Nightly;
use crate::noise::{Random, runs};
use crate::score::{Rate, impact, latency_check};
use crate::{DAY, HOUR};

fn random() -> Random {
    runs("behaviour", 1).next().expect("one run")
}

fn says(impact: &Impact, words: &str) -> bool {
    impact.evidence.iter().any(|line| line.contains(words))
}

#[test]
fn the_number_shown_is_the_number_that_decided() {
    for (cost_pct, mut random) in [0.0, 1.0, 2.0, -3.0, 9.0].into_iter().zip(runs("shown", 5)) {
        let found = impact(&SimFleet::default().costing(cost_pct).run(&mut random));
        let (change, [low, high]) = (found.change_pct.unwrap(), found.interval_pct.unwrap());
        let by_the_interval = match (low, high) {
            (-2.0.., ..=2.0) => Verdict::NoChange,
            (..=0.0, 0.0..) => Verdict::Inconclusive,
            (0.0.., _) => Verdict::Regression,
            _ => Verdict::Improvement,
        };
        assert_eq!(found.verdict, by_the_interval);
        assert!(low < change && change < high);
        assert!((found.after.unwrap() / found.before.unwrap() - 1.0 - change / 100.0).abs() < 1e-9);
    }
}

#[test]
fn a_fall_in_throughput_is_a_regression_and_fails_the_gate() {
    let mut dataset = SimFleet::default().costing(25.0).run(&mut random());
    for series in &mut dataset.series {
        series.higher_is_better = true;
        series.points.iter_mut().for_each(|point| point.value = 1e6 / point.value);
    }
    let found = impact(&dataset);
    assert_eq!(found.verdict, Verdict::Regression);
    assert!((found.change_pct.unwrap() + 20.0).abs() < 2.0);
    assert_eq!(latency_check(found), Decision::Fail);
}

#[test]
fn clients_that_wait_for_each_reply_do_not_explain_a_cost_away() {
    let mut dataset = SimFleet::default().costing(20.0).run(&mut random());
    let points = dataset.series.iter_mut().flat_map(|series| &mut series.points);
    points.for_each(|point| point.load = Some(1e6 / point.value));
    assert!((impact(&dataset).change_pct.unwrap() - 20.0).abs() < 3.0);
}

#[test]
fn a_steady_load_that_doubles_with_the_patch_leaves_the_verdict_open() {
    let mut dataset =
        SimFleet { hosts: 1, waves: vec![(0, 1)], wave_length: 1, ..SimFleet::default() }
            .costing(30.0)
            .run(&mut random());
    let mut with_load = |after: f64| {
        let points = dataset.series[0].points.iter_mut();
        points.for_each(|point| point.load = Some(if point.time >= at(0) { after } else { 100.0 }));
        impact(&dataset).verdict
    };
    assert_eq!(with_load(200.0), Verdict::Inconclusive);
    assert_eq!(with_load(70.0), Verdict::Regression);
}

#[test]
fn the_verdict_of_the_controls_outlives_them() {
    let extra = |_, time| if time > 4 * DAY { 0.3 } else { 0.0 };
    let dataset =
        SimFleet { extra, span: (-8 * DAY, 9 * DAY), ..SimFleet::default() }.run(&mut random());
    let found = impact(&dataset);
    assert!(found.change_pct.unwrap().abs() < 1.5 && says(&found, "last ran side by side"));
}

#[test]
fn a_rollback_of_every_host_ends_the_finding_and_keeps_its_verdict() {
    let fleet =
        SimFleet { waves: vec![(0, 5)], ends: Some((2 * DAY, true)), ..SimFleet::default() };
    let dataset = fleet.costing(10.0).run(&mut random());
    assert_eq!(impact(&until(&dataset, DAY)).ended, None);
    let found = impact(&dataset);
    assert_eq!((found.verdict, found.ended.is_some()), (Verdict::Regression, true));
}

#[test]
fn a_cost_that_goes_away_ends_the_finding() {
    let lasting = SimFleet { span: (-8 * DAY, 8 * DAY), ..SimFleet::default() }.costing(10.0);
    let fleets =
        [SimFleet { waves: vec![(0, 6)], ..lasting.clone() }, lasting.clone(), lasting.at_once()];
    for fleet in fleets {
        let ends = |fleet: &SimFleet| -> Rate {
            let has_ended =
                |found: Impact| found.ended.is_some() && found.verdict != Verdict::Regression;
            runs("gone", 20).map(|mut random| has_ended(impact(&fleet.run(&mut random)))).collect()
        };
        assert!(ends(&fleet).at_most(0.01));
        let ended = ends(&SimFleet { ends: Some((5 * DAY, false)), ..fleet.clone() });
        println!("a cost that goes away, {:?}: ended {ended}", fleet.waves);
        assert!(ended.at_least(0.9), "{ended} of {:?}", fleet.waves);
    }
}

#[test]
fn a_host_with_a_noisy_neighbour_is_named_and_broken_down() {
    let extra = |host, time| if host == 1 && time > 5 * HOUR { 0.4 } else { 0.0 };
    let found = impact(&SimFleet { extra, ..SimFleet::default() }.run(&mut random()));
    assert!(says(&found, "worth a look: db-01"), "{:?}", found.evidence);
    let hurt = found
        .breakdown
        .iter()
        .filter(|part| part.kind == PartKind::Host && part.verdict == Verdict::Regression);
    assert_eq!(hurt.map(|part| part.name.as_str()).collect::<Vec<_>>(), ["db-01"]);
}

#[test]
fn a_cost_that_a_third_of_the_hosts_pay_is_never_cleared_and_a_label_finds_them() {
    let extra = |host, time| if host % 3 == 0 && host < 9 && time >= 0 { 0.2 } else { 0.0 };
    let mut dataset =
        SimFleet { extra, waves: vec![(0, 9)], wave_length: 1, ..SimFleet::default() }
            .run(&mut random());
    assert_ne!(latency_check(impact(&dataset)), Decision::Pass);
    for (host, series) in dataset.series.iter_mut().enumerate() {
        series
            .labels
            .insert("engine".into(), if host % 3 == 0 { "mmfiles" } else { "rocksdb" }.into());
    }
    let found =
        judge(&dataset, ROLLOUT, &Options { by: vec!["engine".into()], ..Options::default() });
    assert_eq!(
        (found[0].cohort_name().as_str(), found[0].verdict),
        ("mmfiles", Verdict::Regression)
    );
    assert_ne!(found[1].verdict, Verdict::Regression);
}

#[test]
fn stacked_patches_are_judged_apart() {
    let extra = |_, time| if time >= -4 * DAY { 0.2 } else { 0.0 };
    let mut dataset = SimFleet { extra, ..SimFleet::default().at_once() }.run(&mut random());
    let (rollout, kind) = ("hypervisor".to_owned(), EventKind::Declared);
    dataset.events.push(PatchEvent { rollout, time: at(-4 * DAY), kind, ..PatchEvent::default() });
    assert_eq!(rollouts(&dataset), ["hypervisor", ROLLOUT]);
    assert!(impact(&dataset).change_pct.unwrap().abs() < 3.0);
    let first = &judge(&dataset, "hypervisor", &Options::default())[0];
    assert!((first.change_pct.unwrap() - 22.0).abs() < 3.0 && says(first, "judged apart"));
}

#[test]
fn thin_data_says_how_much_more_is_needed_unless_waiting_cannot_help() {
    let early = impact(&Nightly { nights: -7..2, ..Nightly::default() }.run(&mut random()));
    assert_eq!((early.verdict, early.needs_seconds), (Verdict::InsufficientData, Some(2 * 86_400)));
    let no_history = impact(&Nightly { nights: -2..9, ..Nightly::default() }.run(&mut random()));
    assert_eq!((no_history.verdict, no_history.needs_seconds), (Verdict::InsufficientData, None));
    assert!(says(&no_history, "Too little history"));
}

#[test]
fn nightly_data_uses_seven_nights_a_side_and_not_the_patch_day() {
    let extra = |night: i64| if night == 0 || night.abs() > 7 { 0.03 } else { 0.0 };
    let plain = Nightly { cost_pct: 5.0, ..Nightly::default() };
    let (one, other) = (plain.run(&mut random()), Nightly { extra, ..plain }.run(&mut random()));
    assert_eq!(impact(&one), impact(&other));
    assert_eq!(impact(&one).breakdown.iter().filter(|p| p.kind == PartKind::Workload).count(), 22);
}

/// Each host's levels, one letter for each moment, with a dot where it is absent.
fn events(hosts: &[(&str, &str)]) -> Vec<String> {
    let readings = hosts.iter().flat_map(|&(host, levels)| {
        let reading =
            move |at: usize| LevelReading { host, time: at as i64, level: &levels[at..=at] };
        (0..levels.len()).map(reading).filter(|reading| reading.level != ".")
    });
    let words = |e: PatchEvent| {
        format!("{} {:?} {} {}", e.host.unwrap_or_default(), e.kind, e.rollout, e.time)
    };
    events_from_levels(readings).into_iter().map(words).collect()
}

#[test]
fn changes_of_level_become_events() {
    assert_eq!(
        events(&[("a", "AABCA"), ("b", "AAAAA"), ("c", "...BB"), ("d", "...AA")]),
        ["a Patched B 2", "a Patched C 3", "c Joined B 3", "a RolledBack B 4", "a RolledBack C 4"]
    );
}

#[test]
fn a_new_host_joins_a_rollout_only_with_a_later_kernel() {
    for (level, count) in [("6.6.30-gentoo-r1-x86_64", 1), ("6.6.29-gentoo-x86_64", 0)] {
        let old =
            (0..5).map(|time| LevelReading { host: "a", time, level: "6.6.30-gentoo-x86_64" });
        assert_eq!(
            events_from_levels(old.chain([LevelReading { host: "b", time: 4, level }])).len(),
            count
        );
    }
}

#[test]
fn a_host_that_was_patched_before_the_data_begin_is_no_control() {
    assert_eq!(
        events(&[("a", "BBBBB"), ("b", ".AABB"), ("c", ".AAAA")]),
        ["a Joined B 0", "b Patched B 3"]
    );
    assert_eq!(
        events(&[("a", "BBBBA"), ("b", "AABBB")]),
        ["a Joined B 0", "b Patched B 2", "a RolledBack B 4"]
    );
}

#[test]
fn each_of_a_years_patches_is_judged_on_its_own_days() {
    const LEVELS: i64 = 120;
    let (mut dataset, mut rng) =
        (patchwatch_analysis::Dataset::default(), fastrand::Rng::with_seed(1));
    for host in 0..6 {
        // Two hosts a day take each level, and only level 40 costs.
        let patch = |level: i64| at((3 * level + host / 2) * DAY);
        let name = format!("db-{host}");
        dataset.events.extend((1..LEVELS).map(|level| PatchEvent {
            rollout: level.to_string(),
            time: patch(level),
            kind: EventKind::Patched,
            host: Some(name.clone()),
            ..PatchEvent::default()
        }));
        let point = |time| {
            let value = (100.0 + rng.f64()) * if time >= patch(40) { 1.1 } else { 1.0 };
            patchwatch_analysis::Point { time, value, load: None }
        };
        dataset.series.push(patchwatch_analysis::Series {
            labels: [("host".into(), name.clone())].into(),
            metric: "latency".into(),
            points: (0..LEVELS * 72).map(|hour| at(hour * HOUR)).map(point).collect(),
            ..Default::default()
        });
    }
    let judged = |level: &str| judge(&dataset, level, &Options::default()).remove(0);
    assert!((judged("40").change_pct.unwrap() - 10.0).abs() < 0.5, "{:?}", judged("40"));
    assert_eq!(["2", "39", "41"].map(|level| judged(level).verdict), [Verdict::NoChange; 3]);
}
