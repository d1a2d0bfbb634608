//! What ten times as much of each thing costs.

use std::fmt::Write;
use std::time::Instant;

use patchwatch_tests::collector::{Collector, run as run_command};
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, SimulatedHost};
use patchwatch_tests::process::program;
use patchwatch_tests::{MINUTE, now, until};
use serde_json::Value;

/// What grows, from how many, and the seconds that so many take.
type Case = (&'static str, usize, fn(usize) -> f64);

const CASES: [Case; 7] = [
    ("patch levels in `analyze`", 50, |levels| analyze(&levels_table(levels))),
    ("text columns in `analyze`", 20, |columns| analyze(&columns_table(columns))),
    ("imported levels, first `/rollouts`", 20, imported),
    ("hosts, the gate", 100, |hosts| fleet(hosts, 2, 1, 1, "gate")),
    ("instance types, the gate", 5, |types| fleet(4 * types, types, 1, 1, "gate")),
    ("streams of each host, the gate", 8, |streams| fleet(8, 1, streams, 1, "gate")),
    ("rollouts on 600 hosts, first `/rollouts`", 30, |rollouts| fleet(600, 1, 1, rollouts, "list")),
];

pub(crate) fn run() {
    for (name, count, seconds) in CASES {
        let [few, many] = [count, 10 * count].map(seconds);
        println!(
            "{count} -> {} {name}: {few:.3} s -> {many:.3} s, {:.1} times",
            10 * count,
            many / few
        );
    }
}

fn timed(work: impl FnOnce()) -> f64 {
    let started = Instant::now();
    work();
    started.elapsed().as_secs_f64()
}

/// Four hosts, which spend twenty hours at each level.
fn levels_table(levels: usize) -> String {
    let (mut csv, mut rng) =
        (String::from("time,host,kernel,value\n"), fastrand::Rng::with_seed(1));
    for (hour, host) in (0..20 * levels).flat_map(|hour| (0..4).map(move |host| (hour, host))) {
        let (time, level) = (1_600_000_000 + 3600 * hour, (hour + 4 * host) / 20);
        writeln!(csv, "{time},db-{host},5.{level}.0,{}", 100.0 + rng.f64()).unwrap();
    }
    csv
}

fn columns_table(columns: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut csv = format!(
        "time,host,value{}\n",
        String::from_iter((0..columns).map(|at| format!(",note_{at}")))
    );
    for (hour, host) in (0..500).flat_map(|hour| (0..8).map(move |host| (hour, host))) {
        let notes = String::from_iter((0..columns).map(|at| format!(",text{}", (host + at) % 3)));
        writeln!(csv, "{},db-{host},{}{notes}", 1_600_000_000 + 3600 * hour, 100.0 + rng.f64())
            .unwrap();
    }
    csv
}

fn analyze(csv: &str) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("runs.csv"), csv).unwrap();
    let once = |_| {
        timed(|| {
            _ = run_command(
                program("patchwatch", folder.path())
                    .arg("analyze")
                    .arg(folder.path().join("runs.csv")),
            )
            .ok()
        })
    };
    (0..3).map(once).fold(f64::MAX, f64::min)
}

fn imported(levels: usize) -> f64 {
    let database = Database::own(&[]);
    let collector = Collector::start(&database);
    let file = collector.home.path().join("runs.csv");
    std::fs::write(&file, levels_table(levels)).unwrap();
    timed(|| {
        collector.cli(&["import", file.to_str().unwrap()]).ok();
        collector.get("rollouts");
    })
}

/// An hour of a fleet, half of which is patched halfway, in turn into each of `rollouts` kernels.
fn fleet(hosts: usize, types: usize, streams: usize, rollouts: usize, question: &str) -> f64 {
    let database = Database::own(&[]);
    let (collector, start) = (Collector::start(&database), now() - 61 * MINUTE);
    let send = |number: usize| {
        let mut host = SimulatedHost::new(
            &format!("db-{number}"),
            &format!("type-{}", number / 2 % types),
            60_000,
        );
        host.streams = (0..streams).map(|at| format!("stream-{at}")).collect();
        let mut reports = host.reports(start, start + 30 * MINUTE);
        if number.is_multiple_of(2) {
            host.install(&format!("{NEW_KERNEL}.{}", number / 2 % rollouts), 1.0);
        }
        reports.extend(host.reports(start + 30 * MINUTE, start + 60 * MINUTE));
        host.send(&collector, &reports);
    };
    std::thread::scope(|scope| {
        (0..100)
            .for_each(|first| _ = scope.spawn(move || (first..hosts).step_by(100).for_each(send)))
    });
    collector.await_rollups(&database, false);
    until("all changes are examined", || {
        database.number("SELECT count(*) FROM host_states WHERE NOT examined") == 0
    });
    let path = if question == "gate" {
        format!("rollouts/{NEW_KERNEL}.0/gate")
    } else {
        "rollouts".into()
    };
    database.sql("UPDATE rollouts SET revision = revision + 1, judged_at = NULL");
    timed(|| _ = collector.send("GET", &path, &Value::Null).ok())
}
