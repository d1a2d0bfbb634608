//! Replicated clusters that are patched replicas first, with a switchover.

use patchwatch_analysis::{
    Dataset, Decision, Impact, LATENCY_MEAN, PartKind, PatchEvent, Point, Series, Verdict,
    role_changes,
};

use crate::fleet::{ROLLOUT, labels};
use crate::noise::{Random, runs};
use crate::score::{Rate, impact, latency_check};
use crate::{HOUR, MINUTE, START};

#[derive(Clone, Copy, Debug)]
struct Clusters {
    /// The words for the two roles, the writing one first.
    words: [&'static str; 2],
    /// How many clusters are patched, and how many are not.
    counts: (i64, i64),
    /// Half of the unpatched clusters fail over at some time.
    controls_fail_over: bool,
    /// The old primary takes its role back once it is patched.
    switch_back: bool,
    /// How much the machines of one cluster differ.
    machine_sd: f64,
    /// For each role.
    cost_pct: [f64; 2],
}

const PLAIN: Clusters = Clusters {
    words: ["leader", "follower"],
    counts: (5, 4),
    controls_fail_over: false,
    switch_back: false,
    machine_sd: 0.01,
    cost_pct: [0.0; 2],
};
const KINDS: [Clusters; 4] = [
    PLAIN,
    Clusters { words: ["master", "standby"], controls_fail_over: true, ..PLAIN },
    Clusters { words: ["rw", "a-reader"], switch_back: true, ..PLAIN },
    Clusters { counts: (6, 0), ..PLAIN },
];

impl Clusters {
    fn run(self, random: &mut Random) -> Dataset {
        let mut dataset = Dataset::default();
        let mut common = random.wander((0.01, 3 * HOUR));
        let common: Vec<_> = (0..480).map(|_| common.after(5 * MINUTE, random)).collect();
        for cluster in 0..self.counts.0 + self.counts.1 {
            let (is_patched, begins) =
                (cluster < self.counts.0, START + 24 * HOUR + cluster * 20 * MINUTE);
            let switches = match is_patched {
                true => {
                    [begins + 2 * HOUR, if self.switch_back { begins + 7 * HOUR } else { i64::MAX }]
                }
                false if self.controls_fail_over && cluster % 2 == 0 => {
                    [START + random.below(40 * HOUR), i64::MAX]
                }
                false => [i64::MAX; 2],
            };
            let data = random.normal(0.4);
            for (member, delay) in [3 * HOUR, 30 * MINUTE, 0].into_iter().enumerate() {
                let (host, patch) =
                    (format!("c{cluster}-{member}"), is_patched.then_some(begins + delay));
                let (machine, mut wander) =
                    (random.normal(self.machine_sd), random.wander((0.01, HOUR)));
                let mut points = <[Vec<Point>; 2]>::default();
                for (time, common) in (START..).step_by(5 * MINUTE as usize).zip(&common) {
                    let role = usize::from(
                        member != usize::from((switches[0]..switches[1]).contains(&time)),
                    );
                    let events = switches
                        .iter()
                        .filter(|_| member < 2)
                        .chain(&patch)
                        .filter(|event| **event <= time);
                    let cold = events.max().map_or(0.0, |last| {
                        0.4 * ((last - time) as f64 / (6 * MINUTE) as f64).exp()
                    });
                    let cost = if patch.is_some_and(|patch| patch <= time) {
                        self.cost_pct[role]
                    } else {
                        0.0
                    };
                    let log = data
                        + machine
                        + common
                        + cold
                        + wander.after(5 * MINUTE, random)
                        + random.normal(0.015);
                    let load = [5000.0, 700.0][role] * random.normal(0.05).exp();
                    points[role].push(Point {
                        time,
                        value: [1500.0, 240.0][role] * log.exp() * (1.0 + cost / 100.0),
                        load: Some(load),
                    });
                }
                for (role, points) in
                    self.words.into_iter().zip(points).filter(|(_, points)| !points.is_empty())
                {
                    let labels = labels(&[
                        ("host", &host),
                        ("cluster", &cluster.to_string()),
                        ("role", role),
                    ]);
                    dataset.series.push(Series {
                        labels,
                        metric: LATENCY_MEAN.into(),
                        points,
                        ..Series::default()
                    });
                }
                dataset.events.extend(patch.map(|time| PatchEvent {
                    rollout: ROLLOUT.into(),
                    time,
                    host: Some(host),
                    ..PatchEvent::default()
                }));
            }
        }
        dataset.events.extend(role_changes(&dataset.series));
        dataset
    }

    fn impacts(self, name: &str, count: u64) -> Vec<Impact> {
        runs(&format!("{name}{self:?}"), count)
            .map(|mut random| impact(&self.run(&mut random)))
            .collect()
    }
}

#[test]
fn a_harmless_patch_with_a_switchover_is_no_regression() {
    let (mut alarms, mut passed) = (Rate::default(), Rate::default());
    for kind in KINDS {
        for found in kind.impacts("harmless", 20) {
            alarms.add(found.verdict == Verdict::Regression);
            // Without controls, a wandering fleet is seldom shown to be within 5%.
            if kind.counts.1 > 0 {
                passed.add(latency_check(found) == Decision::Pass);
            }
        }
    }
    println!("clusters, harmless: false alarms {alarms}, passed {passed}");
    assert!(alarms.at_most(0.03) && passed.at_least(0.8));
}

#[test]
fn what_one_role_pays_is_found_whatever_the_other_does() {
    for (role, cost_pct) in [(0, [16.0, 0.0]), (1, [-6.0, 16.0])] {
        let mut right = Rate::default();
        for kind in KINDS {
            for found in (Clusters { cost_pct, ..kind }).impacts("costly", 10) {
                let own = found
                    .breakdown
                    .iter()
                    .find(|part| part.kind == PartKind::Role && part.name == kind.words[role]);
                let is_near = own
                    .and_then(|part| part.change_pct)
                    .is_some_and(|change| (change - 16.0).abs() < 4.0);
                let is_named = found.role.as_deref() == Some(kind.words[role]);
                right.add(match latency_check(found) {
                    Decision::Fail => is_near && is_named,
                    // With no cluster left for last, the controls run out within an hour or two.
                    Decision::Unknown => kind.counts.1 == 0,
                    Decision::Pass => false,
                });
            }
        }
        println!("clusters, cost {cost_pct:?}: right {right}");
        assert!(right.at_least(0.9));
    }
}

#[test]
fn the_difference_between_machines_is_not_taken_for_a_cost() {
    for patched in [1, 2, 5] {
        let found =
            Clusters { counts: (patched, 4), machine_sd: 0.04, ..PLAIN }.impacts("machines", 30);
        let alarms: Rate = found.iter().map(|found| found.verdict == Verdict::Regression).collect();
        println!("clusters, {patched} on unlike machines: false alarms {alarms}");
        assert!(alarms.at_most(0.07));
    }
}
