//! The gate's checks other than latency, on calm and on is_noisy hosts.

use patchwatch_analysis::CheckName::{self, Cpu, Failures, Hosts, Latency, Restarts, Throughput};
use patchwatch_analysis::Decision::{self, Fail, Pass, Unknown};

use crate::health_fleet::{END, HealthFleet, Minute, PATCH, worst};
use crate::noise::runs;
use crate::score::Rate;
use crate::{HOUR, MINUTE};

type Twist = fn(&mut Minute);

fn fleets() -> impl Iterator<Item = HealthFleet> {
    [(3, 6), (6, 6), (14, 10)].into_iter().flat_map(|(patched, controls)| {
        [false, true].map(|is_noisy| HealthFleet { patched, controls, is_noisy })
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
const HARMFUL: [(&str, CheckName, Decision, Twist); 11] = [
    ("3% errors", Failures, Fail, |m| m.failure_share += f64::from(m.patched) * 0.03),
    ("errors in fits", Failures, Fail, |m| {
        m.failure_share += f64::from(m.patched && m.since / MINUTE % 9 < 2) * 0.5
    }),
    ("errors after two hours", Failures, Fail, |m| {
        m.failure_share += f64::from(m.patched && m.since > 2 * HOUR) * 0.2
    }),
    ("errors on one host", Failures, Unknown, |m| {
        m.failure_share += f64::from(m.patched && m.host == 0) * 0.6
    }),
    ("a third of the load", Throughput, Unknown, |m| m.load *= only_if(m.patched, 0.33)),
    ("drained after an hour", Throughput, Unknown, |m| {
        m.load *= only_if(m.patched && m.since > HOUR, 0.02)
    }),
    ("70% more CPU", Cpu, Unknown, |m| m.cpu = (m.cpu + 12.0) * only_if(m.patched, 1.7)),
    ("a crash every 25 minutes", Restarts, Fail, |m| {
        m.restarts |= m.patched && m.since / MINUTE % 25 == 24
    }),
    ("one host in a loop", Restarts, Unknown, |m| {
        m.restarts |= m.patched && m.host == 2 && m.since / MINUTE % 7 == 6
    }),
    ("a crash on each host", Restarts, Unknown, |m| {
        m.restarts |= m.patched && m.since == (50 + 5 * m.host as i64) * MINUTE
    }),
    ("one host 70% slower", Hosts, Unknown, |m| {
        m.latency *= only_if(m.patched && m.host == 0, 1.7)
    }),
];

/// A script acts on the first look at which latency passes, so that is when a hold costs time. A
/// fail at any look stops a rollout. A noisy host's own incident may hold the gate while it lasts.
#[test]
fn health_seldom_holds_and_hardly_ever_fails_a_harmless_rollout() {
    let (mut failed, mut held, mut held_later) =
        (Rate::default(), [Rate::default(); 2], [Rate::default(); 2]);
    for (name, twist) in HARMLESS {
        for fleet in fleets() {
            for mut random in runs(&format!("{name}{fleet:?}"), 4) {
                let (run, kind) = (fleet.run(&mut random, &twist), usize::from(fleet.is_noisy));
                let (mut has_passed, mut has_failed) = (false, false);
                for now in (PATCH + 20 * MINUTE..=END).step_by(10 * MINUTE as usize) {
                    let findings = run.findings(now);
                    let is_held = worst(&findings, |check| check != Latency) != Pass;
                    has_failed |= findings[0].decision == Fail;
                    if has_passed {
                        held_later[kind].add(is_held);
                    } else if worst(&findings, |check| check == Latency) == Pass {
                        held[kind].add(is_held);
                        has_passed = true;
                    }
                }
                failed.add(has_failed);
            }
        }
    }
    println!("health, harmless: failed {failed}");
    for (kind, name, limit) in [(0, "stable", 0.03), (1, "noisy", 0.10)] {
        println!("  {name} hosts: held {}, and at later looks {}", held[kind], held_later[kind]);
        assert!(held[kind].at_most(limit) && held_later[kind].at_most(limit));
    }
    assert!(failed.at_most(0.01));
}

#[test]
fn each_kind_of_harm_is_caught_by_its_check() {
    let mut missed = Vec::new();
    for (name, check, wanted, twist) in HARMFUL {
        let mut caught = Rate::default();
        for fleet in fleets() {
            for mut random in runs(&format!("{name}{fleet:?}"), 5) {
                let findings = fleet.run(&mut random, &twist).findings(END);
                caught.add(worst(&findings, |own| own == check) <= wanted);
            }
        }
        println!("health, {name}: caught {caught}");
        missed.extend((!caught.at_least(0.9)).then_some(name));
    }
    assert!(missed.is_empty(), "{missed:?}");
}

#[test]
fn with_no_controls_harm_that_came_long_after_the_patch_only_holds() {
    let fleet = HealthFleet { patched: 4, controls: 0, is_noisy: false };
    for mut random in runs("no controls", 5) {
        for (from, expected) in [(0, Fail), (2 * HOUR, Unknown)] {
            let run =
                fleet.run(&mut random, &|m| m.failure_share += f64::from(m.since >= from) * 0.2);
            assert_eq!(worst(&run.findings(END), |check| check == Failures), expected);
        }
    }
}
