//! Harm that latency does not show, on simulated fleets.

use patchwatch_proto::{Database as Watched, Disk, Memory, Tcp};
use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, SimulatedHost};
use patchwatch_tests::{MINUTE, now, until};
use serde_json::json;

use crate::alerts::speed_up_jobs;
use crate::gate::{Moment, PATCH, expect};

const GB: u64 = 1_000_000_000;

/// Replicas with every signal. After the patch's reboot they catch up for half an hour, and their caches fill.
fn fleet(twist: impl Fn(&mut Moment, u64)) -> (Collector, Database) {
    crate::gate::fleet(|m| {
        // A shorter interval, so that harm outlasts any start-up.
        m.host.host.interval_ms = 30_000;
        let age = if m.is_patched { (m.minute - PATCH) as u64 } else { 10_000 };
        let lag = 200.0 * m.host.rng.f64() + 10_000.0 * 30_u64.saturating_sub(age) as f64;
        let kernel = 2 * GB - GB / (1 + age / 5) + m.host.rng.u64(..GB / 100);
        m.sums.databases = vec![Watched {
            name: "postgres".into(),
            replicating: Some(age > 1),
            replication_lag_ms: Some(lag),
            ..Watched::default()
        }];
        let (available_bytes, kernel_bytes) = (Some(20 * GB - kernel), Some(kernel));
        m.sums.memory = Some(Memory { available_bytes, kernel_bytes, ..Memory::default() });
        m.sums.tcp = Some(Tcp { segments: 100_000, retransmits: m.host.rng.u64(..80) });
        let (writes, write_ms) = (1000, m.host.rng.u64(700..1100));
        m.sums.disks =
            vec![Disk { name: "sda".into(), millis: 60_000, writes, write_ms, ..Disk::default() }];
        m.sums.kernel_faults.insert("warning".into(), u64::from(m.host.rng.u8(..50) == 0));
        if m.is_patched {
            twist(m, age);
        }
    })
}

#[test]
fn catching_up_filling_caches_and_usual_warnings_hold_nothing() {
    let (collector, _database) = fleet(|_, _| ());
    let gate = expect(&collector, "replication", "pass", "keeps up on 4 patched hosts");
    assert!(!gate["reasons"].to_string().contains("no readings"), "{gate:#}");
}

#[test]
fn a_pass_names_the_signals_that_it_could_not_see() {
    let (collector, _database) = crate::gate::fleet(|_| ());
    expect(
        &collector,
        "coverage",
        "pass",
        "no readings to look at: replication, kernel, memory, disk, network",
    );
}

#[test]
fn replicas_that_fall_behind_fail_and_alert() {
    let (collector, _database) =
        fleet(|m, age| m.sums.databases[0].replication_lag_ms = Some(4000.0 * age as f64));
    expect(&collector, "replication", "fail", "Replication lag is up");
    until("it alerts", || collector.get("alerts").to_string().contains("Replication lag"));
}

#[test]
fn replicas_that_hardly_catch_up_fail() {
    let (collector, _database) = fleet(|m, age| {
        m.sums.databases[0].replication_lag_ms = Some(1000.0 * (1200 - age) as f64);
    });
    expect(&collector, "replication", "fail", "Replication lag is up");
}

#[test]
fn a_waiver_for_one_replica_hides_no_smaller_lag_on_others() {
    let (collector, _database) = fleet(|m, _| {
        m.sums.databases[0].replication_lag_ms = [9e6, 6e4, 6e4, 1e2].get(m.number).copied();
    });
    expect(&collector, "replication", "fail", "Replication lag is up");
    let flags = "--check replication --where host=db-0 --for 1h --reason migrating";
    collector.cli(&Vec::from_iter(["waive", NEW_KERNEL].into_iter().chain(flags.split(' ')))).ok();
    assert_ne!(collector.get(&format!("rollouts/{NEW_KERNEL}/gate"))["decision"], "pass");
}

#[test]
fn a_pass_says_where_lag_and_clusters_cannot_be_seen() {
    let (collector, _database) = crate::gate::fleet(|m| {
        m.host.host.labels.insert("role".into(), "replica".into());
        let replicating = Some(true);
        m.sums.databases = vec![Watched { name: "pg".into(), replicating, ..Watched::default() }];
    });
    expect(&collector, "replication", "pass", "lag cannot be seen on db-0, db-1");
    expect(&collector, "replication", "pass", "Give them a cluster label");
}

#[test]
fn a_replica_that_comes_back_as_a_second_primary_holds() {
    let (collector, _database) = crate::gate::fleet(|m| {
        let takes_writes = m.number >= 4 || m.number == 0 && m.is_patched;
        let role = if takes_writes { "primary" } else { "replica" };
        let labels = [("role", role.into()), ("cluster_name", format!("orders-{}", m.number % 4))];
        m.host.host.labels.extend(labels.map(|(name, value)| (name.into(), value)));
    });
    expect(&collector, "replication", "unknown", "as a second primary (db-0)");
}

#[test]
fn a_database_that_dies_soon_after_its_start_fails() {
    let (collector, _database) = fleet(|m, age| {
        if m.number == 0 && age > 10 {
            (m.sums.databases, m.sums.streams) = (Vec::new(), Vec::new());
        }
    });
    expect(&collector, "hosts", "fail", "(db-0) went down with the patch, and their databases");
}

#[test]
fn replicas_that_never_resume_fail() {
    let (collector, _database) = fleet(|m, _| {
        (m.sums.databases[0].replicating, m.sums.databases[0].replication_lag_ms) =
            (Some(false), None);
    });
    expect(&collector, "replication", "fail", "replication stopped is up from 0% to 100%");
}

#[test]
fn one_lockup_holds_and_names_its_function() {
    let (collector, _database) = fleet(|m, age| {
        if (m.number, age) == (2, 40) {
            m.sums.kernel_faults.insert("soft_lockup".into(), 1);
            m.sums.faulting_functions.insert("soft_lockup".into(), "wb_writeback".into());
        }
    });
    expect(&collector, "kernel", "unknown", "(db-2): soft lockup, in wb_writeback");
}

#[test]
fn a_leak_holds_and_says_when_memory_runs_out() {
    let (collector, _database) = fleet(|m, age| {
        let kernel = 2 * GB + age * GB / 60;
        let (available_bytes, kernel_bytes) = (Some(20 * GB - kernel), Some(kernel));
        m.sums.memory = Some(Memory { available_bytes, kernel_bytes, ..Memory::default() });
    });
    expect(&collector, "memory", "unknown", "MB an hour, the first runs out of memory in 1");
}

#[test]
fn readings_that_stop_with_the_patch_hold() {
    let (collector, _database) = fleet(|m, _| {
        (m.sums.databases[0].replicating, m.sums.databases[0].replication_lag_ms) = (None, None);
        (m.sums.disks[0].writes, m.sums.disks[0].write_ms) = (0, 0);
    });
    expect(&collector, "replication", "unknown", "have stopped on 4 of 4 patched hosts");
    expect(&collector, "disk", "unknown", "have stopped on 4 of 4 patched hosts");
}

#[test]
fn a_busy_fast_disk_hides_no_slow_one() {
    let (collector, _database) = crate::gate::fleet(|m| {
        let disk = |name: &str, writes, write_ms| Disk {
            name: name.into(),
            millis: 60_000,
            writes,
            write_ms,
            ..Disk::default()
        };
        let slow = m.host.rng.u64(900..1100) * if m.is_patched { 10 } else { 1 };
        m.sums.disks = vec![disk("nvme0n1", 900_000, 90_000), disk("sda", 1000, slow)];
    });
    expect(&collector, "disk", "unknown", "The slowest disk's latency is up");
}

#[test]
fn slow_disks_and_retransmits_hold() {
    let (collector, _database) = fleet(|m, _| {
        m.sums.disks[0].write_ms *= 3;
        m.sums.tcp = Some(Tcp { segments: 100_000, retransmits: 1500 });
    });
    expect(&collector, "disk", "unknown", "Disk latency is up");
    expect(&collector, "network", "unknown", "to 1.5%");
}

#[test]
fn a_database_that_never_starts_fails_and_alerts_until_it_is_back() {
    let (collector, database) = fleet(|m, _| {
        if m.number == 0 {
            (m.sums.databases, m.sums.streams) = (Vec::new(), Vec::new());
            m.host.host.boot_id = "second".into();
        }
    });
    speed_up_jobs(&collector, &database);
    expect(
        &collector,
        "hosts",
        "fail",
        "(db-0) went down with the patch, and their databases did not",
    );
    let firing = || collector.items("alerts?state=firing");
    until("it alerts", || firing().iter().any(|alert| alert["kind"] == "down"));

    let mut host = SimulatedHost::new("db-0", "i3", 30_000);
    host.install(NEW_KERNEL, 1.0);
    host.host.boot_id = "second".into();
    let reports = host.reports(now() - MINUTE, now());
    host.send(&collector, &reports);
    until("the alert clears", || {
        collector.get(&format!("rollouts/{NEW_KERNEL}/gate"));
        firing().iter().all(|alert| alert["kind"] != "down")
    });
}

/// Each patched host is the standby of a primary, whose requests become `factor` times as slow.
fn primaries_beside_standbys(factor: f64, their_type: &str) -> (Collector, Database) {
    crate::gate::fleet(|m| {
        let role = if m.number < 4 { "replica" } else { "primary" };
        let labels = [("role", role.into()), ("cluster", format!("orders-{}", m.number % 4))];
        m.host.host.labels.extend(labels.map(|(name, value)| (name.into(), value)));
        if m.number >= 4 {
            m.host.host.instance_type = Some(their_type.into());
        }
        if m.number >= 4 && m.minute >= PATCH {
            m.sums.streams[0].sum_us = m.sums.streams[0].sum_us.map(|sum| sum * factor);
        }
    })
}

#[test]
fn a_standby_that_slows_its_unpatched_primary_fails() {
    for their_type in ["i3", "r5"] {
        let (collector, _database) = primaries_beside_standbys(3.0, their_type);
        expect(
            &collector,
            "latency",
            "fail",
            "(db-4, db-5, db-6, db-7). The limit is 5%. These hosts are not patched",
        );
        let (collector, _database) = primaries_beside_standbys(1.0, their_type);
        expect(&collector, "latency", "pass", "");
    }
}

#[test]
fn a_pass_on_idle_cpu_or_on_pings_says_so() {
    let (collector, _database) = crate::gate::fleet(|m| m.sums.streams.clear());
    expect(&collector, "latency", "pass", "the verdict rests on CPU alone");
    let (collector, _database) = crate::gate::fleet(|m| m.sums.streams[0].source = "probe".into());
    let gate = expect(&collector, "latency", "pass", "the verdict rests on the agent's own pings");
    assert!(!gate["reasons"].to_string().contains("latency"), "{gate:#}");
}

#[test]
fn a_waiver_sets_one_check_aside_for_its_hosts_and_its_time() {
    let (collector, database) = fleet(|m, age| {
        if m.number < 2 && age == 40 {
            m.sums.kernel_faults.insert("oops".into(), 1);
        }
    });
    let waive = |check: &str, selector: &str| {
        let flags = ["--check", check, "--where", selector, "--for", "1h", "--reason", "a drill"];
        collector.cli(&[&["waive", NEW_KERNEL], &flags[..]].concat())
    };
    waive("kernel", "host=db-9").ends(2, "no host has host=db-9");
    waive("restarts", "instance_type=i3").ok();
    waive("kernel", "host=db-0").ok();
    expect(&collector, "kernel", "unknown", "oops");
    waive("kernel", "host=db-1").ok();
    expect(&collector, "kernel", "pass", "(a drill). It found: The kernel has logged");
    collector.cli(&["report", NEW_KERNEL, "--full"]).ends(0, "Waived the kernel check");
    assert_eq!(collector.items(&format!("rollouts/{NEW_KERNEL}/waivers")).len(), 3);
    database.sql("UPDATE waivers SET until = now()");
    expect(&collector, "kernel", "unknown", "oops");
}

#[test]
fn a_first_canary_that_never_boots_alerts_with_no_rollout() {
    let database = Database::new();
    let collector =
        Collector::start_with(&["serve", "--database-url", &database.url, "--boot-time", "2s"]);
    let member = |name: &str, cluster: &str, interval_ms| {
        let mut host = SimulatedHost::new(name, "i3", interval_ms);
        host.host.labels.insert("cluster".into(), cluster.into());
        let reports = host.reports(now() - 2 * MINUTE, now());
        host.send(&collector, &reports[reports.len().saturating_sub(50)..]);
    };
    // Those that report seldom are not missed before the test ends.
    member("primary", "orders", 60_000);
    member("canary", "orders", 200);
    member("removed-with-its-cluster", "carts", 200);
    speed_up_jobs(&collector, &database);
    let firing = || collector.items("alerts?state=firing");
    until("it alerts", || !firing().is_empty());
    let alert = firing().remove(0);
    assert_eq!((&alert["kind"], &alert["hosts"]), (&json!("down"), &json!(["canary"])));
    collector.cli(&["retire", "canary"]).ok();
    until("the alert clears", || firing().is_empty());
}
