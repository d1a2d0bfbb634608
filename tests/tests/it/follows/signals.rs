//! Harm that latency does not show, in the simulated series of node_exporter and mysqld_exporter.

use std::fmt::Write;

use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::prometheus::Prometheus;
use patchwatch_tests::{MINUTE, now};

use super::{METRIC, add};

const MINUTES: i64 = 170;
const PATCH: i64 = 100;

/// The patch slows three of six replicas' disks, makes them leak and retransmit, and stops their replication.
fn history(end: i64) -> String {
    let (mut text, mut rng) = (String::new(), fastrand::Rng::with_seed(1));
    for number in 0..6 {
        let mut counters = [0.0; 9];
        for minute in 0..=MINUTES {
            let harm = f64::from(number < 3 && minute >= PATCH);
            let (time, noise) =
                ((end - (MINUTES - minute) * MINUTE) / 1000, 0.99 + 0.02 * rng.f64());
            let mut add = |name: &str, labels: &str, value: f64| {
                writeln!(text, "{name}{{instance=\"db-{number}:9100\"{labels}}} {value} {time}")
                    .unwrap();
            };
            let disk = ",device=\"sda\"";
            let rises = [
                (&*format!("{METRIC}_count"), "", 6000.0),
                (&*format!("{METRIC}_sum"), "", 6.0 * noise),
                ("node_cpu_seconds_total", ",cpu=\"0\",mode=\"idle\"", 60.0),
                ("node_netstat_Tcp_OutSegs", "", 1e5),
                ("node_netstat_Tcp_RetransSegs", "", 20.0 + 2000.0 * harm),
                ("node_disk_reads_completed_total", disk, 0.0),
                ("node_disk_read_time_seconds_total", disk, 0.0),
                ("node_disk_writes_completed_total", disk, 1000.0),
                ("node_disk_write_time_seconds_total", disk, noise + 4.0 * harm),
            ];
            for (total, (name, labels, rise)) in counters.iter_mut().zip(rises) {
                *total += rise;
                add(name, labels, *total);
            }
            add("node_uname_info", &format!(",release=\"6.1.0-5{harm}\""), 1.0);
            add("node_memory_MemAvailable_bytes", "", 2e10 - 5e7 * harm * (minute - PATCH) as f64);
            add("mysql_up", "", 1.0);
            add("mysql_slave_status_slave_io_running", "", 1.0 - harm);
            add("mysql_slave_status_slave_sql_running", "", 1.0);
        }
    }
    text
}

#[test]
fn followed_hosts_get_the_same_checks() {
    let end = now() / MINUTE * MINUTE - 20_000;
    let Some(server) = Prometheus::start(&history(end), "", &[]) else { return };
    let database = Database::new();
    let collector = Collector::start(&database);
    add(&collector, &server, "a", &["--histogram", METRIC, "--history", "3h"]).ok();
    let gate = collector.get("rollouts/6.1.0-51/gate");
    for (name, decision) in [
        ("replication", "unknown"),
        ("disk", "unknown"),
        ("memory", "unknown"),
        ("network", "unknown"),
    ] {
        let check = gate["checks"].as_array().unwrap().iter().find(|check| check["name"] == name);
        assert_eq!(check.unwrap()["decision"], decision, "{name}: {gate:#}");
    }
    assert!(gate["reasons"].to_string().contains("no readings to look at: kernel."), "{gate:#}");
}
