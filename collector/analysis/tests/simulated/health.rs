//! The gate's checks other than latency, on calm and on restless hosts.

use patchwatch_analysis::Decision::{self, Fail, Pass, Unknown};

use crate::health_fleet::{END, HealthFleet, Minute, PATCH};
use crate::noise::runs;
use crate::score::Rate;
use crate::{HOUR, MINUTE};

type Twist = fn(&mut Minute);

fn fleets() -> impl Iterator<Item = HealthFleet> {
    [(3, 6), (6, 6), (14, 10)].into_iter().flat_map(|(patched, controls)| {
        [false, true].map(|restless| HealthFleet { patched, controls, restless })
    })
}

fn only_if(holds: bool, factor: f64) -> f64 {
    if holds { factor } else { 1.0 }
}

const HARMLESS: [(&str, Twist); 7] = [
    ("nothing", |_| {}),
    ("an outage for everyone", |m| {
        if (20 * MINUTE..2 * HOUR).contains(&m.since) {
            (m.failure_share, m.load) = (0.25 + 0.05 * (m.host % 3) as f64, 0.3 * m.load);
            m.restarts |= m.since / MINUTE % 20 == 0;
        }
    }),
    ("a usual error rate", |m| m.failure_share += 0.04 * (1 + m.host % 2) as f64),
    ("one extra reboot", |m| m.restarts |= m.host == 1 && m.since == 40 * MINUTE),
    ("a second reboot in the procedure", |m| m.restarts |= m.patched && m.since == 4 * MINUTE),
    ("a lighter load", |m| m.load *= only_if(m.patched, 0.7)),
    ("a slow start", |m| m.failure_share += f64::from(m.patched && m.since < 9 * MINUTE) * 0.9),
];

/// Each with the check that must catch it, and the best decision that will do.
const HARMFUL: [(&str, &str, Decision, Twist); 11] = [
    ("3% errors", "failures", Fail, |m| m.failure_share += f64::from(m.patched) * 0.03),
    ("errors in fits", "failures", Fail, |m| {
        m.failure_share += f64::from(m.patched && m.since / MINUTE % 9 < 2) * 0.5
    }),
    ("errors after two hours", "failures", Fail, |m| {
        m.failure_share += f64::from(m.patched && m.since > 2 * HOUR) * 0.2
    }),
    ("errors on one host", "failures", Unknown, |m| {
        m.failure_share += f64::from(m.patched && m.host == 0) * 0.6
    }),
    ("a third of the load", "throughput", Unknown, |m| m.load *= only_if(m.patched, 0.33)),
    ("drained after an hour", "throughput", Unknown, |m| {
        m.load *= only_if(m.patched && m.since > HOUR, 0.02)
    }),
    ("70% more CPU", "cpu", Unknown, |m| m.cpu = (m.cpu + 12.0) * only_if(m.patched, 1.7)),
    ("a crash every 25 minutes", "restarts", Fail, |m| {
        m.restarts |= m.patched && m.since / MINUTE % 25 == 24
    }),
    ("one host in a loop", "restarts", Unknown, |m| {
        m.restarts |= m.patched && m.host == 2 && m.since / MINUTE % 7 == 6
    }),
    ("a crash on each host", "restarts", Unknown, |m| {
        m.restarts |= m.patched && m.since == (50 + 5 * m.host as i64) * MINUTE
    }),
    ("one host 70% slower", "hosts", Unknown, |m| {
        m.latency *= only_if(m.patched && m.host == 0, 1.7)
    }),
];

/// A script acts on the first look at which latency passes, so that is when a hold costs time. A
/// fail at any look stops a rollout.
#[test]
fn health_seldom_holds_or_fails_a_harmless_rollout() {
    let mut all = [Rate::default(); 2];
    for (name, twist) in HARMLESS {
        let (mut stopped, mut held_looks) = (Rate::default(), Rate::default());
        for fleet in fleets() {
            for mut random in runs(&format!("{name}{fleet:?}"), 4) {
                let run = fleet.run(&mut random, &twist);
                let looks = (PATCH + 20 * MINUTE..=END).step_by(5 * MINUTE as usize);
                let Some(first) = looks.clone().find(|now| run.passes_on_latency(*now)) else {
                    continue;
                };
                let answers: Vec<_> = looks.map(|now| (now, run.health(now))).collect();
                answers
                    .iter()
                    .filter(|(now, _)| *now >= first)
                    .for_each(|(_, (decision, _))| held_looks.add(*decision != Pass));
                let wrong = answers.iter().find(|(now, (decision, _))| {
                    *decision == Fail || *now == first && *decision != Pass
                });
                wrong.iter().for_each(|(now, (_, why))| {
                    println!("  {fleet:?} at {} min: {why}", (now - PATCH) / MINUTE)
                });
                stopped.add(wrong.is_some());
                all[usize::from(fleet.restless)].add(wrong.is_some());
            }
        }
        println!("health, {name}: held or failed {stopped}; later looks held {held_looks}");
        assert!(held_looks.at_most(0.05), "{name}");
    }
    println!("health, harmless: held or failed {} calm, {} restless", all[0], all[1]);
    assert!(all.iter().all(|rate| rate.at_most(0.03)));
}

#[test]
fn each_kind_of_harm_is_caught_by_its_check() {
    let mut missed = Vec::new();
    for (name, check, wanted, twist) in HARMFUL {
        let mut caught = Rate::default();
        for fleet in fleets() {
            for mut random in runs(&format!("{name}{fleet:?}"), 5) {
                let (decision, why) = fleet.run(&mut random, &twist).health(END);
                caught.add(decision <= wanted && why.starts_with(check));
            }
        }
        println!("health, {name}: caught {caught}");
        missed.extend((!caught.at_least(0.9)).then_some(name));
    }
    assert!(missed.is_empty(), "{missed:?}");
}

#[test]
fn with_no_controls_only_harm_that_came_with_the_patch_counts() {
    let fleet = HealthFleet { patched: 4, controls: 0, restless: false };
    for mut random in runs("no controls", 5) {
        for (from, expected) in [(0, Fail), (2 * HOUR, Pass)] {
            let run =
                fleet.run(&mut random, &|m| m.failure_share += f64::from(m.since >= from) * 0.2);
            assert_eq!(run.health(END).0, expected);
        }
    }
}
