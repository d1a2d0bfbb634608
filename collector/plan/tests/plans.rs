//! The waves that a plan gives, and what it expects of the gate.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use patchwatch_analysis::{Dataset, Labels, Point, Series, measures_of};
use patchwatch_plan::{Outlook, PlanHost, Stage, hosts_of, plan};
use patchwatch_summary::HOUR;

fn labels(pairs: &[(&str, &str)]) -> Labels {
    pairs.iter().map(|(name, value)| ((*name).to_owned(), (*value).to_owned())).collect()
}

/// Clusters of one to four, whose members may be of different instance types.
fn any_fleet(random: &mut Rng) -> Vec<PlanHost> {
    let mut hosts = Vec::new();
    for cluster in 0..random.i64(0..30) {
        let size = 1 + random.i64(0..4);
        let primary = random.i64(0..size);
        for member in 0..size {
            let role = if member == primary { "Leader" } else { "active-standby" };
            let kind = ["a", "b"][random.i64(0..2) as usize];
            let mut labels = labels(&[("instance_type", kind), ("role", role)]);
            labels.extend((size > 1).then(|| ("cluster".to_owned(), cluster.to_string())));
            let [is_patched, is_short_of_headroom, is_silent] =
                [0.1, 0.05, 0.02].map(|share| random.f64() < share);
            hosts.push(PlanHost {
                name: format!("{cluster}-{member}"),
                labels,
                is_patched,
                is_short_of_headroom,
                is_silent,
                ..PlanHost::default()
            });
        }
    }
    hosts
}

#[test]
fn any_fleet_is_patched_once_and_one_node_of_a_cluster_at_a_time() {
    for (seed, mut random) in (0..).zip((0..300).map(Rng::with_seed)) {
        let hosts = any_fleet(&mut random);
        let (waves, outlooks) = plan(&hosts, (&[], &[]), 5.0, seed);
        let places = waves
            .iter()
            .enumerate()
            .flat_map(|(at, wave)| wave.hosts.iter().map(move |host| (host, at)));
        let wave_of: BTreeMap<_, _> = places.clone().collect();
        let waiting: Vec<_> = hosts.iter().filter(|host| !host.is_patched).collect();
        assert_eq!((wave_of.len(), places.count()), (waiting.len(), waiting.len()));
        for host in &waiting {
            let own = wave_of[&host.name];
            assert!(!host.is_short_of_headroom || waves[own].stage == Stage::Last);
            let cluster = host.labels.get("cluster");
            let is_down = |mate: &PlanHost| {
                mate.is_silent && cluster.is_some() && mate.labels.get("cluster") == cluster
            };
            assert!(!hosts.iter().any(is_down) || waves[own].stage == Stage::Last);
            for mate in waiting.iter().filter(|mate| {
                cluster.is_some() && mate.labels.get("cluster") == cluster && mate.name != host.name
            }) {
                assert_ne!(wave_of[&mate.name], own);
                assert!(host.labels["role"] != "Leader" || wave_of[&mate.name] < own);
            }
        }
        for outlook in outlooks.iter().filter(|outlook| outlook.hosts >= 16) {
            assert!(
                outlook.canaries.len() + outlook.patched >= 3 && outlook.controls.len() >= 3,
                "{outlook:?}"
            );
        }
    }
}

fn outlook(noise_factor: fn(usize) -> f64, seed: u64) -> Outlook {
    let mut random = Rng::with_seed(1);
    let series = |host: usize| {
        let point = |hour| {
            let value = 350.0 * (0.09 * noise_factor(host) * (random.f64() - 0.5)).exp();
            Point { time: hour * HOUR, value, load: None }
        };
        let labels = labels(&[("host", &format!("db-{host:02}"))]);
        Series {
            labels,
            metric: "latency".into(),
            points: (0..7 * 24).map(point).collect(),
            ..Series::default()
        }
    };
    let history = Dataset { series: (0..24).map(series).collect(), events: Vec::new() };
    plan(&hosts_of(&history), (&measures_of(&history), &[]), 5.0, seed).1.remove(0)
}

#[test]
fn canaries_are_drawn_at_random_from_the_stable_hosts() {
    let draw = |seed| outlook(|host| if host < 12 { 0.5 } else { 6.0 }, seed).canaries;
    let drawn: BTreeSet<_> = (0..6).flat_map(draw).collect();
    assert!(drawn.len() > 3 && drawn.iter().all(|host| host.as_str() < "db-12"), "{drawn:?}");
    assert_eq!(draw(0), draw(0));
}

#[test]
fn a_stable_cohort_gets_a_time_and_a_wild_one_gets_advice() {
    let stable = outlook(|_| 0.5, 0);
    assert!(
        stable.needs_seconds.is_some_and(|seconds| seconds <= 6 * 3600) && stable.help.is_empty(),
        "{stable:?}"
    );
    let wild = outlook(|_| 40.0, 0);
    assert!(wild.never && wild.needs_seconds.is_none(), "{wild:?}");
    assert!(wild.help.last().unwrap().starts_with("A limit of"), "{wild:?}");
}
