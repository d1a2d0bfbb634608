//! Simulated hosts whose labels change, that are replaced, or whose agent is upgraded.

use std::fmt::Write;

use patchwatch_proto::Report;
use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, SimulatedHost};
use patchwatch_tests::{MINUTE, now, rfc3339, until};
use serde_json::{Value, json};

use crate::alerts::{five_hours, judge_now, speed_up_jobs};
use crate::assert_near;

fn started() -> (Collector, Database) {
    let database = Database::new();
    let collector = Collector::start(&database);
    speed_up_jobs(&collector, &database);
    (collector, database)
}

/// Sends the `minutes` of the last 300. `act` may change the host before each report, and `edit` the report.
fn live(
    collector: &Collector,
    mut host: SimulatedHost,
    minutes: std::ops::Range<i64>,
    act: impl Fn(&mut SimulatedHost, i64),
    edit: impl Fn(&mut Report, i64),
) {
    let start = now() - 301 * MINUTE;
    let report = |minute| {
        act(&mut host, minute);
        let mut report = host.report(start + minute * MINUTE);
        edit(&mut report, minute);
        report
    };
    let reports: Vec<_> = minutes.map(report).collect();
    host.send(collector, &reports);
}

fn member(name: &str, cluster: usize) -> SimulatedHost {
    let mut host = SimulatedHost::new(&format!("{name}-{cluster}"), "i3", 60_000);
    host.host.labels.insert("cluster".into(), cluster.to_string());
    host.median_us = 300.0 + 40.0 * cluster as f64;
    host
}

fn role_parts(impact: &Value) -> Vec<(&str, &str)> {
    let parts =
        impact["breakdown"].as_array().unwrap().iter().filter(|part| part["kind"] == "role");
    parts.map(|part| (part["name"].as_str().unwrap(), part["verdict"].as_str().unwrap())).collect()
}

#[test]
fn each_role_has_its_cost_and_the_history_of_a_stored_database_is_recovered() {
    let (mut collector, database) = started();
    for (cluster, name) in (0..7).flat_map(|cluster| ["old", "new"].map(|name| (cluster, name))) {
        let act = |host: &mut SimulatedHost, minute| {
            let is_writer = (name == "old") != (cluster < 4 && minute >= 150);
            let is_patched = cluster < 4 && minute >= if name == "new" { 100 } else { 200 };
            if is_patched
                && host.host.fingerprint.as_ref().unwrap().kernel.as_deref() != Some(NEW_KERNEL)
            {
                host.install(NEW_KERNEL, 1.0);
            }
            host.host
                .labels
                .insert("role".into(), if is_writer { "writer" } else { "reader" }.into());
            host.median_us = member(name, cluster).median_us
                * if !is_writer {
                    1.0
                } else if is_patched {
                    3.45
                } else {
                    3.0
                };
            host.requests_per_second = if is_writer { 3000.0 } else { 500.0 };
        };
        live(&collector, member(name, cluster), 0..300, act, |_, _| {});
    }
    // As the database was before labels had a history.
    judge_now(&collector, &database);
    database.sql(
        "DELETE FROM patch_events WHERE kind = 'role_changed'; DROP INDEX patch_events_time_idx;
         ALTER TABLE patch_events ADD CONSTRAINT patch_events_kind_check CHECK (kind <> 'role_changed');
         DELETE FROM _sqlx_migrations WHERE version = 3",
    );
    collector.restart();
    judge_now(&collector, &database);

    let event = &collector.items("hosts/new-0/events")[1];
    assert_eq!(
        (&event["kind"], &event["fingerprint_changes"]),
        (
            &json!("role_changed"),
            &json!([{"setting": "labels.role", "before": "reader", "after": "writer"}])
        )
    );
    let impact = &collector.get(&format!("rollouts/{NEW_KERNEL}"))["impacts"][0];
    assert_eq!(role_parts(impact), [("writer", "regression"), ("reader", "no_change")]);
    assert_near(&impact["change_pct"], 15.0, 1.0);
    collector.cli(&["gate"]).ends(1, "i3 (writer): Mean latency of query is up 1");
    let by_role = collector.get(&format!("rollouts/{NEW_KERNEL}?by=role"));
    assert_eq!(crate::explain::names(&by_role["impacts"], "verdict"), ["no_change", "regression"]);
}

#[test]
fn a_replaced_machine_lends_its_baseline_and_holds_no_gate() {
    let (collector, database) = started();
    for cluster in 0..8 {
        live(
            &collector,
            member("old", cluster),
            0..if cluster < 4 { 150 } else { 300 },
            |_, _| {},
            |_, _| {},
        );
    }
    for cluster in 0..4 {
        let mut host = member("new", cluster);
        host.install(NEW_KERNEL, 1.01);
        live(&collector, host, 152..300, |_, _| {}, |_, _| {});
    }
    judge_now(&collector, &database);
    collector.cli(&["gate"]).ends(0, "New machines replaced old-0, old-1, old-2, old-3");
    collector.cli(&["report", "--full"]).ends(0, "the machine that had their place in the cluster");
}

#[test]
fn a_gain_too_large_for_any_patch_holds_the_gate() {
    let (collector, database) = started();
    for number in 0..8 {
        let act = |host: &mut SimulatedHost, minute| {
            if number < 4 && minute == 150 {
                host.install(NEW_KERNEL, 0.1)
            }
        };
        let edit = |report: &mut Report, minute| {
            let stream = &mut report.measurements.as_mut().unwrap().streams[0];
            (stream.source, stream.set_aside) =
                ("server".into(), (number < 4 && minute >= 150).then_some(60));
        };
        live(
            &collector,
            SimulatedHost::new(&format!("db-{number}"), "i3", 60_000),
            0..300,
            act,
            edit,
        );
    }
    judge_now(&collector, &database);
    collector.cli(&["gate"]).ends(3, "something else may have changed");
}

#[test]
fn one_question_covers_a_campaign_and_a_sibling_is_named() {
    let (collector, database) = started();
    for (kind, kernel, cost) in [("m6i", "6.1.0-50-amd64", 1.0), ("m7g", "6.1.0-50-arm64", 1.2)] {
        for number in 0..8 {
            let act = |host: &mut SimulatedHost, minute| {
                if number < 4 && minute == 150 {
                    host.install(kernel, cost)
                }
            };
            live(
                &collector,
                SimulatedHost::new(&format!("{kind}-{number}"), kind, 60_000),
                0..300,
                act,
                |_, _| {},
            );
        }
    }
    five_hours(&collector, SimulatedHost::new("other", "c5", 60_000), None);
    judge_now(&collector, &database);
    collector
        .cli(&["gate", "6.1.0-50-amd64"])
        .ends(0, "Rollout 6.1.0-50-arm64 is this patch for another architecture");
    collector.cli(&["gate", "6.1.0-50-amd64", "6.1.0-50-arm64"]).ends(1, "STOP 6.1.0-50-arm64");
    collector.cli(&["gate", "6.1.0-50-amd64", "typo"]).ends(2, "no rollout \"typo\"");
    collector.cli(&["gate"]).ends(2, "--all");
    let lenient =
        ["gate", "--all", "--max-change", "30", "--require", "instance_type=m7g", "--json"];
    let answer = collector.cli(&lenient).json();
    assert_eq!(
        (answer["rollouts"].as_array().unwrap().len(), answer["checks"].as_array().unwrap().len()),
        (2, 14)
    );
    assert!(answer["reasons"].to_string().contains("instance type c5."), "{answer:#}");
    assert_eq!(collector.get("rollouts/6.1.0-50-amd64/gate?all=true")["decision"], "fail");
    until("only the costly one alerts", || collector.items("alerts?state=firing").len() == 1);
}

#[test]
fn analyze_reads_role_and_cluster_columns() {
    let (collector, _database) = started();
    let (mut csv, mut rng) =
        ("time,host,cluster,role,patch,value\n".to_owned(), fastrand::Rng::with_seed(4));
    for (cluster, member, hour) in (0..8).flat_map(|cluster| {
        (0..2).flat_map(move |member| (0..200).map(move |hour| (cluster, member, hour)))
    }) {
        let is_primary = (member == 0) != (cluster < 5 && hour >= 130);
        let is_patched = cluster < 5 && hour >= [140, 110][member];
        let value = (200 + 30 * cluster) as f64
            * (0.98 + 0.04 * rng.f64())
            * if !is_primary {
                1.0
            } else if is_patched {
                4.4
            } else {
                4.0
            };
        let (role, level) = (
            if is_primary { "primary" } else { "replica" },
            if is_patched { "new" } else { "old" },
        );
        writeln!(
            csv,
            "{},db-{cluster}-{member},{cluster},{role},{level},{value:.1}",
            rfc3339(1_514_764_800_000 + hour * 60 * MINUTE)
        )
        .unwrap();
    }
    let file = collector.home.path().join("clusters.csv");
    std::fs::write(&file, csv).unwrap();
    let impact =
        &collector.cli(&["analyze", file.to_str().unwrap(), "--json"]).json()["impacts"][0];
    assert_eq!(role_parts(impact), [("primary", "regression"), ("replica", "no_change")]);
    assert_near(&impact["change_pct"], 10.0, 1.0);
}
