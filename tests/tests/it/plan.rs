//! Planning a rollout, and judging its first minutes against a week of baseline.

use patchwatch_proto::{Canaries, Count, Syscalls};
use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, SimulatedHost};
use patchwatch_tests::{DAY, HOUR, MINUTE, now, until};
use serde_json::{Value, json};

use crate::alerts::judge_now;
use crate::assert_near;

/// Three hours of six pairs, in which `db-5a` is nearly out of CPU and `db-4a` has a watched
/// database. `db-0b` was patched an hour ago, which made a syscall 500 ns slower.
fn pairs(collector: &Collector) {
    let end = now();
    for (cluster, (member, role)) in
        (0..6).flat_map(|cluster| [(cluster, ("a", "primary")), (cluster, ("b", "replica"))])
    {
        let mut host = SimulatedHost::new(&format!("db-{cluster}{member}"), "r3", 60_000);
        host.host
            .labels
            .extend([("role".into(), role.into()), ("cluster".into(), cluster.to_string())]);
        let (mut reports, mut syscall_ns) = (Vec::new(), 100.0);
        for time in (end - 3 * HOUR..end).step_by(MINUTE as usize) {
            if host.name() == "db-0b" && time == end - HOUR {
                host.install(NEW_KERNEL, 1.0);
                syscall_ns += 500.0;
            }
            let mut report = host.report(time);
            let measured = report.measurements.as_mut().unwrap();
            measured.canaries = Some(Canaries {
                syscall_ns: Some(syscall_ns),
                context_switch_ns: Some(2000.0 + 2.0 * syscall_ns),
                ..Canaries::default()
            });
            for cpu in measured.cpus.iter_mut().filter(|_| host.name() == "db-5a") {
                (cpu.user, cpu.idle) = (cpu.user + cpu.idle - 600, 600);
            }
            if host.name() == "db-4a" {
                let count = |count| Some(Count::exact(count, 60_000));
                let requests = (60.0 * host.requests_per_second) as u64;
                measured.streams[0].source = "server".into();
                measured.databases.push(patchwatch_proto::Database {
                    name: measured.streams[0].name.clone(),
                    requests: count(requests),
                    syscalls: Some(Syscalls { total: count(4 * requests), classes: None }),
                    ..Default::default()
                });
            }
            reports.push(report);
        }
        host.send(collector, &reports);
    }
}

fn waves(plan: &Value) -> Vec<Vec<String>> {
    let hosts = |wave: &Value| serde_json::from_value(wave["hosts"].clone()).unwrap();
    plan["waves"].as_array().unwrap().iter().map(hosts).collect()
}

#[test]
fn a_plan_during_a_rollout_leaves_out_the_patched_host_and_gives_a_floor() {
    let database = Database::new();
    let collector = Collector::start(&database);
    collector.cli(&["plan", "--ansible"]).ends(2, "no host to patch");
    pairs(&collector);
    collector.await_rollups(&database, false);
    until("the hours that are over are rolled up", || {
        database.number("SELECT count(*) FROM cursors WHERE minutes_rolled < 120") == 0
    });
    judge_now(&collector, &database);

    let plan = collector.cli(&["plan", "--like", "db-0b", "--json"]).json();
    let waves = waves(&plan);
    assert_eq!((&plan["rollout"], waves.concat().len()), (&json!(NEW_KERNEL), 11), "{plan:#}");
    assert!(waves.last().unwrap().contains(&"db-5a".into()), "{plan:#}");
    assert_eq!(plan["short_of_headroom"], json!(["db-5a"]));
    assert!(
        plan["cohorts"].as_array().unwrap().iter().all(|one| one["needs_seconds"].is_u64()),
        "{plan:#}"
    );
    // Twenty syscalls a request, of which the watched database makes four.
    for host in plan["floor"]["hosts"].as_array().unwrap() {
        let added_us = if host["host"] == "db-4a" { 2.0 } else { 10.0 };
        assert_near(&host["added_us_per_request"], added_us, 0.3);
    }
    // The context switch rose only by its own two syscalls.
    assert_near(&plan["floor"]["added_ns_per_context_switch"], 0.0, 1.0);

    assert!(collector.cli(&["plan", "--like", "db-0b"]).ok().contains("This is a floor"));
    assert_eq!(self::waves(&collector.get("plan?new=true&label=role=replica")).concat().len(), 6);
    collector.cli(&["plan", "--like", "db-1b"]).ends(2, "has no recent patch");
    collector.cli(&["plan", "--where", "role=primry"]).ends(2, "no host has all of those labels");
    assert!(
        collector.cli(&["plan", "--where", "role=primary"]).ok().contains("leaves out members")
    );
    collector.cli(&["plan", "--like", "nobody"]).ends(2, "there is no host");
}

#[test]
fn with_a_week_of_baseline_the_first_half_hour_gives_a_verdict() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let (end, patch) = (now(), now() - 30 * MINUTE);
    for number in 0..6 {
        let mut host = SimulatedHost::new(&format!("db-{number}"), "r3", 60_000);
        // One report of each hour stands for the older days, since only their span matters here.
        let mut reports: Vec<_> = (end - 7 * DAY..end - 20 * HOUR)
            .step_by(HOUR as usize)
            .map(|time| host.report(time))
            .collect();
        reports.extend(host.reports(end - 20 * HOUR, patch));
        if number < 3 {
            host.install(NEW_KERNEL, 1.0);
        }
        reports.extend(host.reports(patch, end));
        host.send(&collector, &reports);
    }
    judge_now(&collector, &database);
    let impact = &collector.get(&format!("rollouts/{NEW_KERNEL}"))["impacts"][0];
    assert!(impact["interval_pct"][1].as_f64().is_some_and(|high| high < 5.0), "{impact:#}");
}

#[test]
fn the_rest_of_a_rollout_leaves_out_hosts_on_a_newer_kernel() {
    let database = Database::new();
    let collector = Collector::start(&database);
    crate::decisions::send_cohort(&collector, "old", 1.0);
    crate::decisions::send_type(&collector, "new", 2, |host, _, minute| {
        if minute == 0 {
            host.install("6.12.1-3", 1.0);
        }
    });
    let plan = collector.get(&format!("plan?rollout={}", patchwatch_tests::fleet::NEW_KERNEL));
    let waves = plan["waves"].to_string();
    assert!(waves.contains("old-7") && !waves.contains("new-"), "{plan}");
    assert!(plan["notes"].to_string().contains("newer or of another kind: new-0, new-1"), "{plan}");
}
