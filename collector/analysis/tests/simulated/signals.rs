//! The checks of replication, disks, memory and the network together, on noisy simulated replicas.

use std::collections::BTreeMap;
use std::f64::consts::TAU;
use std::sync::Arc;

use patchwatch_analysis::metric::*;
use patchwatch_analysis::{
    Decision, EventLog, Finding, Grid, Labels, Limits, Measure, Options, PatchEvent, Track,
    check_faults, check_leaks, check_signals,
};

use crate::fleet::{ROLLOUT, labels};
use crate::noise::{Random, runs};
use crate::{DAY, HOUR, MINUTE, START};

const GB: f64 = 1e9;

/// Each with its usual level, its noise, and how many times higher it is just after a boot.
const SIGNALS: [(&str, f64, f64, f64); 7] = [
    (REPLICATION_LAG, 300.0, 0.7, 1.0),
    (DISK_LATENCY, 700.0, 0.15, 2.5),
    (DISK_FLUSH_LATENCY, 1500.0, 0.25, 1.5),
    (DISK_STALL, 2.0, 0.4, 8.0),
    (MAJOR_FAULTS, 15.0, 0.8, 60.0),
    (RECLAIMED_PAGES, 9000.0, 0.6, 0.0),
    (TCP_RETRANSMITS, 0.06, 0.6, 1.0),
];

/// What the checks find on a fleet that was patched 12 to 72 hours ago. The patch multiplies one signal.
fn findings(random: &mut Random, (harmed, factor): (&str, f64)) -> Vec<Finding> {
    let (patched, controls) = (3 + random.below(8), 2 + random.below(10));
    let (patch, hours) = (6 * 24 + random.below(24), 12 + random.below(60));
    let starts = Vec::from_iter((0..patch + hours).map(|hour| START + hour * HOUR));
    let (grid, since) =
        (Arc::new(Grid { starts, width: HOUR, since: START }), START + patch * HOUR);
    let names = Vec::from_iter((0..patched + controls).map(|number| format!("db-{number}")));
    let hosts: Vec<Labels> = names.iter().map(|name| labels(&[("host", name)])).collect();
    let (fills_in, outage) = (random.between(0.5, 4.0), random.below(patch + hours));
    let (mut all, mut warnings) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for (number, labels) in (0..).zip(&hosts) {
        let uptime = |hour: i64| (number < patched && hour >= patch).then(|| (hour - patch) as f64);
        let cold = |hour| uptime(hour).map_or(0.0, |hours| (-hours / fills_in).exp());
        let mut add = |metric, values: Vec<f64>| {
            let values = Vec::from_iter(values.into_iter().map(|value| value as f32)).into();
            let (loads, spans) = (Arc::default(), Vec::new().into());
            let track = Track { labels, first: 0, values, loads, spans, error_pct: 0.0 };
            all.entry(metric).or_default().push(track);
        };
        for (metric, usual, noise, when_cold) in SIGNALS {
            let (level, backup) = (usual * random.normal(0.5).exp(), random.below(24));
            let mut wander = random.wander((noise / 2.0, 10 * HOUR));
            let value = |hour: i64| {
                let daily = 1.0 + 0.4 * (TAU * hour as f64 / 24.0).sin();
                let is_spike = hour % 24 == backup || hour == outage || random.chance(0.01);
                let catching_up =
                    if metric == REPLICATION_LAG && uptime(hour) == Some(0.0) { 4e5 } else { 0.0 };
                let harm = if metric == harmed && uptime(hour).is_some() { factor } else { 1.0 };
                let noise = (random.normal(noise) + wander.after(HOUR, random)).exp();
                let usual = level * daily * noise * if is_spike { 4.0 } else { 1.0 };
                usual * harm * (1.0 + (when_cold - 1.0) * cold(hour)) + catching_up
            };
            add(metric, (0..patch + hours).map(value).collect());
        }
        // The database's own memory grows a little every day, with or without the patch.
        let (mut wander, growth) = (random.wander((0.5 * GB, DAY)), random.between(0.0, 0.01 * GB));
        let kernel = |hour| GB * (1.5 - cold(hour)) * random.normal(0.02).exp();
        let kernel = Vec::from_iter((0..patch + hours).map(kernel));
        let available = |(hour, kernel): (i64, &f64)| {
            let own =
                30.0 * GB * (1.0 - cold(hour)) + growth * hour as f64 + wander.after(HOUR, random);
            48.0 * GB - own - kernel
        };
        add(MEMORY_AVAILABLE, (0..).zip(&kernel).map(available).collect());
        add(MEMORY_KERNEL, kernel);
        let often = random.between(0.0, 0.1);
        warnings.push(EventLog {
            host: names[number as usize].clone(),
            patched_since: (number < patched).then_some(since),
            interval: MINUTE / 6,
            span: (START, since + hours * HOUR),
            times: grid.starts.iter().copied().filter(|_| random.chance(often)).collect(),
        });
    }
    let measure = |(metric, tracks): (&str, _)| Measure {
        metric: metric.into(),
        grid: Arc::clone(&grid),
        tracks,
        ..Measure::default()
    };
    let (signals, patched) =
        (Vec::from_iter(all.into_iter().map(measure)), &names[..patched as usize]);
    let event = |host: &String| PatchEvent {
        rollout: ROLLOUT.into(),
        time: since,
        host: Some(host.clone()),
        ..PatchEvent::default()
    };
    let events = Vec::from_iter(patched.iter().map(event));
    let options = Options { start_up_ms: 15 * MINUTE, ..Options::default() };
    let mut found =
        check_signals((&Labels::new(), &signals), (ROLLOUT, &events), &options, Limits::default());
    found.extend(check_leaks(
        &signals,
        &patched.iter().map(|host| (host.as_str(), since)).collect(),
    ));
    found.extend(check_faults("warning", &warnings, |_| None));
    found.retain(|finding| finding.decision != Decision::Pass);
    found
}

#[test]
fn harmless_rollouts_are_seldom_held() {
    let all =
        Vec::from_iter(runs("signals", 200).map(|mut random| findings(&mut random, ("", 1.0))));
    all.iter().flatten().for_each(|finding| println!("{finding}"));
    let held = all.iter().filter(|found| !found.is_empty()).count();
    println!("{held} of {} harmless rollouts are held", all.len());
    assert!(100 * held <= 3 * all.len());
}

#[test]
fn each_signal_shows_its_harm() {
    for (metric, factor) in SIGNALS
        .map(|(metric, ..)| metric)
        .into_iter()
        .zip([100.0, 4.0, 5.0, 10.0, 40.0, 12.0, 20.0])
    {
        let is_seen = |mut random: Random| {
            let found = findings(&mut random, (metric, factor));
            found.iter().filter_map(Finding::moved).any(|moved| moved.metric == metric)
        };
        let seen = Vec::from_iter(runs(metric, 10).map(is_seen));
        let count = seen.iter().filter(|seen| **seen).count();
        println!("{metric} times {factor} is seen in {count} of {}", seen.len());
        assert!(10 * count >= 9 * seen.len(), "{metric}");
    }
}
