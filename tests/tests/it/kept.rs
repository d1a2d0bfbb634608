//! What a collector keeps in memory between questions always equals a rebuild from the stored rows.

use patchwatch_proto::Report;
use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, SimulatedHost};
use patchwatch_tests::{DAY, HOUR, MINUTE, now, until};

/// A collector that has just started has kept nothing. Time and rollups move on meanwhile, so the two
/// are compared only when the one that keeps gave the same answer before and after.
fn assert_equals_rebuild(keeper: &Collector, database: &Database, after: &str) -> usize {
    let impact = |collector: &Collector| {
        collector.get(&format!("rollouts/{NEW_KERNEL}"))["impacts"][0].take()
    };
    let mut judged = 0;
    until("nothing changes between two questions", || {
        let (kept, rebuilt) = (impact(keeper), impact(&Collector::start(database)));
        let is_still = kept == impact(keeper);
        assert!(!is_still || kept == rebuilt, "after {after}: {kept}\nbut rebuilt: {rebuilt}");
        let lines = kept["breakdown"].as_array().unwrap().iter();
        judged = lines.filter(|line| line["kind"] == "host").count();
        is_still
    });
    judged
}

/// The first `patched` of the hosts were patched `age` ago. Returns how many of them the verdict compared.
fn try_every_change(
    (hosts, patched): (usize, usize),
    interval: i64,
    (history, age): (i64, i64),
) -> usize {
    let database = Database::new();
    let (keeper, mut rng) = (Collector::start(&database), fastrand::Rng::with_seed(hosts as u64));
    let end = now() / interval * interval - interval;
    let (mut fleet, mut late) = (Vec::new(), Vec::<Vec<Report>>::new());
    for number in 0..hosts {
        let mut host = SimulatedHost::new(&format!("db-{number}"), "i3", interval as u32);
        host.requests_per_second = 1.0;
        let mut reports = host.reports(end - history, end - age);
        if number < patched {
            host.install(NEW_KERNEL, 1.1);
        }
        reports.extend(host.reports(end - age, end));
        // Some hosts hold a run of their reports back, from anywhere in their past.
        let from = rng.usize(1..reports.len() * 3 / 4);
        let held = if rng.usize(..hosts) < 8 { reports.len() / 8 } else { 0 };
        late.push(reports.drain(from..from + held).collect());
        fleet.push((host, reports));
    }
    std::thread::scope(|scope| {
        for some in fleet.chunks(hosts.div_ceil(32)) {
            scope.spawn(|| some.iter().for_each(|(host, reports)| _ = host.send(&keeper, reports)));
        }
    });
    keeper.await_rollups(&database, false);
    let judged = assert_equals_rebuild(&keeper, &database, "the history");

    for ((host, reports), late) in fleet.iter().zip(&late).filter(|(_, late)| !late.is_empty()) {
        assert_eq!(host.send(&keeper, late) as usize, late.len());
        assert_eq!(host.send(&keeper, &reports[..5]), 0);
    }
    assert_equals_rebuild(&keeper, &database, "late and replayed reports");

    // Another collector makes the corrections, and has no way to tell the first.
    let (other, mut earlier) =
        (Collector::start(&database), SimulatedHost::new("earlier", "i3", interval as u32));
    let reports = earlier.reports(end - history * 5 / 4, end - history);
    earlier.send(&other, &reports);
    for command in [
        "retire earlier",
        "host merge earlier db-0",
        "host rename db-1 renamed",
        "retire db-2",
        "host delete db-2",
    ] {
        other.cli(&Vec::from_iter(command.split(' '))).ok();
    }
    keeper.await_rollups(&database, false);
    assert_eq!(assert_equals_rebuild(&keeper, &database, "corrections"), judged - 1);
    judged
}

#[test]
fn days_of_a_small_cohort() {
    assert_eq!(try_every_change((10, 5), 5 * MINUTE, (3 * DAY, 20 * HOUR)), 5);
}

#[test]
fn a_cohort_of_over_500_hosts() {
    assert_eq!(try_every_change((520, 505), MINUTE, (40 * MINUTE, 16 * MINUTE)), 505);
}
