//! Timing what people ask of a collector that holds a rollout.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use patchwatch_tests::collector::Collector;
use patchwatch_tests::fleet::NEW_KERNEL;
use patchwatch_tests::{StopOnDrop, rfc3339};

use crate::INSTANCE_TYPES;
use crate::usage::percentiles;

/// Routes below `/api/v1`, and pages. R is the rollout, H a host and T an instance type.
const PATHS: &str = "hosts hosts.csv hosts/H hosts/H/cpus hosts/H/steps hosts/H/events coverage instance-types \
    instance-types/T instance-types/T/steps alerts rollouts rollouts/R rollouts/R/forecast rollouts/R/timeline \
    rollouts/R/report gate?all=true history plan /metrics / /hosts /hosts/H /instance-types/T /rollouts /rollouts/R /plan";
const COMMANDS: [&str; 4] = ["gate R", "report R", "rollouts", "plan R"];

fn timed(collector: &Collector, path: &str) -> Duration {
    let started = Instant::now();
    let reply = collector.send("GET", path, &serde_json::Value::Null);
    if reply.status != 200 {
        println!("{path} answered {}", reply.status);
    }
    started.elapsed()
}

fn gate(collector: &Collector) -> Duration {
    timed(collector, &format!("rollouts/{NEW_KERNEL}/gate"))
}

pub(crate) fn gate_after_patches(collector: &Collector, mut patch: impl FnMut()) {
    gate(collector);
    let ask = |_| {
        std::thread::sleep(Duration::from_secs(4));
        patch();
        gate(collector)
    };
    println!("gate just after a patch event: {}", percentiles((0..9).map(ask).collect()));
}

/// Counts the time until an answer has a current verdict.
pub(crate) fn first_gate(collector: &Collector) {
    let started = Instant::now();
    while collector.get(&format!("rollouts/{NEW_KERNEL}/gate")).to_string().contains("unexamined") {
    }
    println!("first gate after a restart: {:.2} s", started.elapsed().as_secs_f64());
}

pub(crate) fn measurements(collector: &Collector, hosts: usize, start: i64) {
    let mut rng = fastrand::Rng::with_seed(1);
    for (range, query) in
        [("14 days", format!("from={}", rfc3339(start))), ("the last hour", String::new())]
    {
        for route in ["latency", "series"] {
            let host =
                (0..200).map(|_| format!("hosts/db-{:05}/{route}?{query}", rng.usize(..hosts)));
            println!(
                "host {route}, {range}: {}",
                percentiles(host.map(|path| timed(collector, &path)).collect())
            );
            let kinds = INSTANCE_TYPES.iter().cycle().take(100);
            let kind = kinds
                .map(|kind| timed(collector, &format!("instance-types/{kind}/{route}?{query}")));
            println!("instance type {route}, {range}: {}", percentiles(kind.collect()));
        }
    }
}

/// Each once.
pub(crate) fn everything_else(collector: &Collector) {
    let filled = |text: &str| {
        text.replace('H', "db-00001").replace('T', INSTANCE_TYPES[0]).replace('R', NEW_KERNEL)
    };
    let mut times = Vec::from_iter(
        PATHS.split(' ').map(|path| (timed(collector, &filled(path)), path.to_owned())),
    );
    for command in COMMANDS {
        let started = Instant::now();
        collector.cli(&Vec::from_iter(filled(command).split(' ')));
        times.push((started.elapsed(), format!("`{command}`")));
    }
    times.sort_by(|a, b| b.cmp(a));
    let times = times.iter().map(|(time, what)| format!("{what} {} ms", time.as_millis()));
    println!("{}", Vec::from_iter(times).join(", "));
}

pub(crate) fn gate_beside_dashboards(collector: &Collector) {
    let busy = &AtomicBool::new(true);
    let gates = std::thread::scope(|scope| {
        for page in [
            "/".into(),
            format!("/rollouts/{NEW_KERNEL}"),
            format!("/rollouts/{NEW_KERNEL}?by=host"),
            format!("/instance-types/{}", INSTANCE_TYPES[0]),
        ] {
            scope.spawn(move || {
                while busy.load(Ordering::Relaxed) {
                    let _ = collector.try_send("GET", &page, &[], b"");
                    std::thread::sleep(Duration::from_secs(1));
                }
            });
        }
        let (_stop, started) = (StopOnDrop(busy), Instant::now());
        let ask = |_| {
            std::thread::sleep(Duration::from_millis(500));
            gate(collector)
        };
        (0..).take_while(|_| started.elapsed().as_secs() < 30).map(ask).collect()
    });
    println!("gate, while four dashboards reload: {}", percentiles(gates));
}
