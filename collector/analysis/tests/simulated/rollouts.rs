//! Error rates of the final verdict, over everything that happens to real fleets.

use patchwatch_analysis::{Dataset, EventKind, PatchEvent, Verdict};

use crate::fleet::{SimFleet, at, fading};
use crate::nightly::Nightly;
use crate::noise::{Random, runs};
use crate::score::{Rate, Score, impact};
use crate::{DAY, HOUR};

type Make = Box<dyn Fn(f64, &mut Random) -> Dataset>;

/// Each kind runs once harmless and once at a cost that it should be able to show.
fn kinds() -> Vec<(&'static str, f64, Make)> {
    let usual = SimFleet::default;
    let fleet = |fleet: SimFleet| -> Make {
        Box::new(move |cost, random| fleet.clone().costing(cost).run(random))
    };
    let nightly = |nightly: Nightly| -> Make {
        Box::new(move |cost_pct, random| Nightly { cost_pct, ..nightly.clone() }.run(random))
    };
    let growth = |_, time| 0.006 * time as f64 / DAY as f64;
    let three = SimFleet { hosts: 3, waves: vec![(0, 1), (2 * DAY, 1), (4 * DAY, 1)], ..usual() };
    vec![
        ("waves", 4.0, fleet(usual())),
        ("a gain", -6.0, fleet(usual())),
        (
            "unfinished",
            5.0,
            fleet(SimFleet { waves: vec![(0, 4)], span: (-6 * DAY, 2 * DAY), ..usual() }),
        ),
        (
            "rolled back",
            6.0,
            fleet(SimFleet { waves: vec![(0, 5)], ends: Some((DAY, true)), ..usual() }),
        ),
        (
            "deploy",
            4.0,
            fleet(SimFleet { extra: |_, time| if time > HOUR { -0.13 } else { 0.0 }, ..usual() }),
        ),
        ("more traffic", 6.0, fleet(SimFleet { traffic_after: 1.25, ..usual() })),
        ("less traffic", 6.0, fleet(SimFleet { traffic_after: 0.6, ..usual() })),
        ("growth", 4.0, fleet(SimFleet { extra: growth, ..usual() })),
        (
            "slow warm-up",
            8.0,
            fleet(SimFleet { cold: |age| fading(0.3, 7 * HOUR, age), ..usual() }),
        ),
        (
            "flat warm-up",
            8.0,
            fleet(SimFleet { cold: |age| if age < 5 * HOUR { 0.2 } else { 0.0 }, ..usual() }),
        ),
        ("neighbour", 4.0, fleet(SimFleet { extra: |host, t| neighbour(host == 1, t), ..usual() })),
        (
            "control's neighbour",
            4.0,
            fleet(SimFleet { extra: |host, t| neighbour(host == 15, t), ..usual() }),
        ),
        ("worst first", 8.0, fleet(SimFleet { worst_first: true, slow: (0.015, DAY), ..usual() })),
        ("bad days first", 20.0, fleet(SimFleet { extra: bad_days, ..usual() })),
        ("reboot luck", 8.0, fleet(SimFleet { reboot_luck: 0.02, ..usual() })),
        ("replaced", 12.0, fleet(SimFleet { kind: EventKind::Joined, ..usual() })),
        (
            "all replaced at once",
            18.0,
            fleet(SimFleet {
                kind: EventKind::Joined,
                waves: vec![(0, 18)],
                wave_length: 1,
                ..usual()
            }),
        ),
        ("three hosts", 7.0, fleet(three)),
        ("one host", 12.0, fleet(SimFleet { hosts: 1, waves: vec![(0, 1)], ..usual() })),
        ("one quick wave", 10.0, fleet(SimFleet { waves: vec![(0, 18)], ..usual() })),
        ("a date", 7.0, fleet(usual().at_once())),
        ("a date and growth", 10.0, fleet(SimFleet { extra: growth, ..usual().at_once() })),
        ("a date and no load", 20.0, fleet(SimFleet { reports_load: false, ..usual().at_once() })),
        ("second patch", 5.0, Box::new(second_patch)),
        ("gaps", 5.0, fleet(SimFleet { lost: 0.4, ..usual() })),
        ("nightly", 4.0, nightly(Nightly::default())),
        (
            "one bad night",
            4.0,
            nightly(Nightly {
                extra: |night| if night == 3 { 0.2 } else { 0.0 },
                ..Nightly::default()
            }),
        ),
        (
            "nightly growth",
            7.0,
            nightly(Nightly { extra: |night| 0.004 * night as f64, ..Nightly::default() }),
        ),
        ("new version", 4.0, nightly(Nightly { new_version: true, ..Nightly::default() })),
    ]
}

fn neighbour(is_hit: bool, time: i64) -> f64 {
    if is_hit && time > 10 * HOUR { 0.3 } else { 0.0 }
}

/// The first wave is picked for a bad spell, which the reboot ends.
fn bad_days(host: usize, time: i64) -> f64 {
    if host < 3 && (-2 * DAY..0).contains(&time) { 0.12 } else { 0.0 }
}

/// The rollout under test comes three days after a hypervisor patch that cost 15%.
fn second_patch(cost_pct: f64, random: &mut Random) -> Dataset {
    let extra = |_, time| if time >= -3 * DAY { 0.14 } else { 0.0 };
    let mut dataset = SimFleet { cost_pct, extra, ..SimFleet::default() }.run(random);
    let (rollout, kind) = ("hypervisor".to_owned(), EventKind::Declared);
    dataset.events.push(PatchEvent { rollout, time: at(-3 * DAY), kind, ..PatchEvent::default() });
    dataset
}

#[test]
fn verdicts_hold_their_error_rates_in_every_kind_of_rollout() {
    let (mut all, mut cleared, mut failed) = (Score::default(), Rate::default(), Vec::new());
    for (name, cost_pct, make) in kinds() {
        let mut score = Score::default();
        for mut random in runs(name, 10) {
            for truth in [0.0, cost_pct] {
                let impact = impact(&make(truth, &mut random));
                score.add(truth, &impact);
                all.add(truth, &impact);
                // Fewer controls, or new machines, cannot pin a change down to 2%.
                let can_clear = impact.control_hosts.len() >= 10 && !name.contains("replaced");
                if truth == 0.0 && can_clear {
                    cleared.add(impact.verdict == Verdict::NoChange);
                }
            }
        }
        println!("{name:21}{score}");
        failed.extend((!score.acceptable.at_least(0.75)).then_some(name));
    }
    println!("{:21}{all}\ncleared with ten controls or more: {cleared}", "all");
    assert!(failed.is_empty(), "too often wrong: {failed:?}");
    assert!(all.acceptable.at_least(0.96));
    assert!(all.false_alarms.at_most(0.02));
    assert!(cleared.at_least(0.7));
    assert!(all.covered.at_least(0.93));
    assert!(all.median_error() <= 0.5);
}
