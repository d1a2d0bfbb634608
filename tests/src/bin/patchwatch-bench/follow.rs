//! Following a simulated fleet in a real Prometheus: the collector's memory, and both sides' CPU.
//!
//! Each host has node_exporter's series for 16 cores, and three pods that time it in 12 buckets.
//! All samples are written beforehand, also those still to come, so Prometheus only answers queries.

use std::time::{Duration, Instant};

use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::prometheus::{Prometheus, Sample, Written};
use patchwatch_tests::{MINUTE, now};

use crate::usage::{cpu_seconds, peak_megabytes};
use crate::{INSTANCE_TYPES, POSTGRES_SETTINGS};

const SCRAPE: i64 = 30_000;
const HISTORY_MINUTES: i64 = 100;
const LIVE_MINUTES: u64 = 2;
const MODES: [&str; 8] = ["user", "nice", "system", "idle", "iowait", "irq", "softirq", "steal"];

pub(crate) fn run(hosts: usize) {
    let server = Prometheus::start("", "", &[]).unwrap();
    let (start, mut series) = (now() - HISTORY_MINUTES * MINUTE, 0);
    // Prometheus takes nothing that is an hour older than its newest sample.
    for from in (start..now() + 15 * MINUTE).step_by(40 * MINUTE as usize) {
        for number in 0..hosts {
            let written = host(number, start, from..from + 40 * MINUTE);
            series = written.len();
            server.write(written);
        }
    }
    let database = Database::own(&POSTGRES_SETTINGS);
    let collector = Collector::start(&database);
    let measure = |what: &str, minutes: f64, work: &dyn Fn()| {
        let cpu = || {
            [vec![server.process.pid()], vec![collector.process.pid()], database.pids()]
                .map(|pids| cpu_seconds(&pids))
        };
        let queries = || {
            server.api.metric(
                "prometheus_http_requests_total{code=\"200\",handler=\"/api/v1/query_range\"",
            )
        };
        let (before, asked, began) = (cpu(), queries(), Instant::now());
        work();
        let [peer, own, postgres] = std::array::from_fn(|at| (cpu()[at] - before[at]) / minutes);
        println!(
            "{what}, in {:.0} s. For each minute of data: {:.0} queries; CPU of Prometheus {peer:.2} s, collector {own:.2} s, Postgres {postgres:.2} s",
            began.elapsed().as_secs_f64(),
            (queries() - asked) / minutes
        );
    };
    println!("{hosts} simulated hosts of {series} series each");
    let minutes = (now() - start) / MINUTE;
    let flags = format!(
        "follow add db --url {} --histogram query_seconds --history {minutes}m",
        server.api.url
    );
    measure("history", minutes as f64, &|| {
        collector.cli(&Vec::from_iter(flags.split(' '))).ends(0, "Following")
    });
    measure("following", LIVE_MINUTES as f64, &|| {
        std::thread::sleep(Duration::from_secs(60 * LIVE_MINUTES))
    });
    let follow = collector.get("follows/db");
    println!(
        "state {}, {} hosts; collector: peak {:.0} MB resident",
        follow["state"],
        follow["hosts"],
        peak_megabytes(collector.process.pid())
    );
}

fn host(number: usize, start: i64, times: std::ops::Range<i64>) -> Vec<Written> {
    let (name, mut all) = (format!("db-{number:05}"), Vec::new());
    let mut add = |metric: &str, labels: &[(&str, &str)], first: f64, per_second: f64| {
        let sample =
            |time| Sample { time, value: first + per_second * (time - start) as f64 / 1e3 };
        let mut written = Written::new(metric, labels);
        written.samples = times.clone().step_by(SCRAPE as usize).map(sample).collect();
        all.push(written);
    };
    let (node, kind) = (("instance", &*name), INSTANCE_TYPES[number % INSTANCE_TYPES.len()]);
    add("node_uname_info", &[node, ("release", "6.1.0-47"), ("instance_type", kind)], 1.0, 0.0);
    add("node_boot_time_seconds", &[node], 1e9, 0.0);
    for (core, mode) in (0..16).flat_map(|core| MODES.map(|mode| (core, mode))) {
        add(
            "node_cpu_seconds_total",
            &[node, ("cpu", &core.to_string()), ("mode", mode)],
            0.0,
            0.125,
        );
    }
    for pod in ["a", "b", "c"] {
        let [server, pod] = [("server_address", &*name), ("pod", pod)];
        add("query_seconds_count", &[server, pod], 0.0, 1200.0);
        add("query_seconds_sum", &[server, pod], 0.0, 7.0);
        for bucket in 1..=12 {
            let edge = if bucket == 12 {
                "+Inf".into()
            } else {
                (f64::from(1 << bucket) / 4e4).to_string()
            };
            add(
                "query_seconds_bucket",
                &[server, pod, ("le", &edge)],
                0.0,
                f64::from(100 * bucket),
            );
        }
    }
    all
}
