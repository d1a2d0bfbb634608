//! What must not stall a collector: dead connections, a pooler, runaway tags, views and failing jobs.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

use patchwatch_proto::{Histogram, Report};
use patchwatch_tests::collector::{Collector, run};
use patchwatch_tests::database::{Database, Relay, as_server, give_to_server};
use patchwatch_tests::fleet::{NEW_KERNEL, SimulatedHost, stream};
use patchwatch_tests::process::{Process, free_port, program};
use patchwatch_tests::{DAY, HOUR, MINUTE, StopOnDrop, cannot_run, now, rfc3339, until};
use serde_json::{Value, json};

use crate::decisions::send_cohort;
use crate::recount::sequences;

/// Adds streams whose tag never repeats, of one timing each.
pub(crate) fn add_runaway_tags(report: &mut Report, streams: usize) {
    let mut timings = Histogram::default();
    timings.record(500_000, 1);
    for number in 0..streams {
        let mut one = stream("lookup", &timings);
        one.tags =
            [("id".into(), format!("{}-{number}", report.sequence)), ("op".into(), "get".into())]
                .into();
        report.measurements.as_mut().unwrap().streams.push(one);
    }
}

#[test]
fn dead_connections_fail_readiness_and_are_replaced() {
    let database = Database::own(&[]);
    let relay = Relay::to(&database);
    let collector = Collector::start_with(&["serve", "--database-url", &relay.url]);
    let (running, mut host) = (AtomicBool::new(true), SimulatedHost::new("db-1", "i3", 100));
    let readiness = || collector.send("GET", "/readyz", &Value::Null).status;
    let stored = || database.number("SELECT count(*) FROM reports");
    let sent = std::thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let send = |_| {
                let report = host.report(now() - 100);
                host.send(&collector, &[report]);
            };
            (0..).take_while(|_| running.load(Ordering::Relaxed)).map(send).count()
        });
        let stop = StopOnDrop(&running);
        until("reports flow", || stored() > 20 && readiness() == 200);
        // With only the open connections dead, it may replace them before a probe can fail.
        relay.stall();
        until("it is not ready", || readiness() == 503);
        let before = stored();
        relay.resume();
        until("it has recovered", || readiness() == 200 && stored() > before + 20);
        drop(stop);
        sender.join().unwrap()
    });
    assert_eq!(sequences(&database, "db-1").len(), sent);
}

#[test]
fn connections_that_die_on_their_way_back_into_the_pool_are_replaced() {
    let database = Database::own(&[]);
    let relay = Relay::to(&database);
    let collector = Collector::start_with(&["serve", "--database-url", &relay.url]);
    let mut host = SimulatedHost::new("db-1", "i3", 100);
    for sent in 0..6 {
        if sent == 2 {
            relay.freeze_on_return();
        }
        let report = host.report(now() - 100);
        host.send(&collector, &[report]);
    }
    assert_eq!(sequences(&database, "db-1").len(), 6);
}

#[test]
fn a_database_that_cannot_be_written_or_lacks_a_table_is_named_as_the_cause() {
    let database = Database::own(&[]);
    let collector = Collector::start(&database);
    database.sql("ALTER TABLE silences RENAME TO gone");
    collector
        .send("GET", "silences", &Value::Null)
        .is_problem(503, "removed or changed patchwatch's tables");
    database.sql("ALTER SYSTEM SET default_transaction_read_only = on");
    database.sql("SELECT pg_reload_conf()");
    until("it is not ready", || {
        collector.send("GET", "/readyz", &Value::Null).text.contains("read-only")
    });
    collector
        .send("POST", "policy", &json!({"max_change_pct": 3}))
        .is_problem(503, "at the primary");
}

/// Debian 12's PgBouncer is too old to keep prepared statements, so there this tests the refusal.
#[test]
fn pgbouncer_in_transaction_mode_works_or_is_refused_with_the_remedy() {
    let Ok(version) = Command::new("pgbouncer").arg("--version").output() else {
        return cannot_run("pgbouncer is not on the PATH");
    };
    let minor: u32 =
        String::from_utf8_lossy(&version.stdout).split('.').nth(1).unwrap().parse().unwrap();
    let database = Database::own(&[]);
    let start = |mode: &str, statements: u32| {
        let (folder, port) = (tempfile::tempdir_in("/tmp").unwrap(), free_port());
        let kept = if minor >= 21 {
            format!("max_prepared_statements = {statements}")
        } else {
            String::new()
        };
        let settings = format!(
            "[databases]\npostgres = host={} user=patchwatch\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = any\ndefault_pool_size = 40\npool_mode = {mode}\n{kept}",
            database.socket_folder().display()
        );
        std::fs::write(folder.path().join("pgbouncer.ini"), settings).unwrap();
        give_to_server(folder.path());
        let process =
            Process::spawn(as_server("pgbouncer".into()).arg(folder.path().join("pgbouncer.ini")));
        until("PgBouncer listens", || process.log().contains("process up"));
        (format!("postgres://patchwatch@127.0.0.1:{port}/postgres"), process, folder)
    };
    let (url, _pooler, folder) = start("transaction", 0);
    run(program("patchwatch", folder.path()).args([
        "serve",
        "--listen",
        "127.0.0.1:0",
        "--database-url",
        &url,
    ]))
    .ends(2, "max_prepared_statements");

    let (url, _pooler, _folder) = start(if minor >= 21 { "transaction" } else { "session" }, 200);
    let collector = Collector::start_with(&["serve", "--database-url", &url]);
    send_cohort(&collector, "a", 1.2);
    collector.await_rollups(&database, false);
    collector.cli(&["gate"]).ends(1, "The limit is 5%");
    until("it alerts", || !collector.items("alerts").is_empty());
    assert_eq!(collector.metric("patchwatch_job_failures_total"), 0.0);
}

#[test]
fn a_tag_that_never_repeats_is_bounded_and_counted_and_erases_nothing() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let (mut wild, mut calm, start) = (
        SimulatedHost::new("wild", "i3", 300_000),
        SimulatedHost::new("calm", "i3", 300_000),
        now() - 2 * DAY,
    );
    let mut reports = wild.reports(start, now() - 10 * MINUTE);
    reports.iter_mut().for_each(|report| add_runaway_tags(report, 50));
    wild.send(&collector, &reports);
    calm.streams = vec!["late".into()];
    let late = calm.reports(now() - 5 * HOUR, now() - HOUR);
    calm.send(&collector, &late);
    collector.await_rollups(&database, false);

    let count = |whose: &str, name: &str| {
        let streams =
            collector.items(&format!("{whose}/latency?limit=1000&from={}", rfc3339(start - HOUR)));
        assert!(streams.len() < 300);
        streams
            .iter()
            .filter(|one| one["name"] == name)
            .map(|one| one["count"].as_u64().unwrap())
            .sum::<u64>()
    };
    assert_eq!(count("instance-types/i3", "lookup"), 50 * reports.len() as u64);
    assert!(
        count("hosts/calm", "late") > 0
            && count("instance-types/i3", "late") == count("hosts/calm", "late")
    );
    assert_eq!(
        collector.metric("patchwatch_folded_streams_total"),
        (50 * reports.len() - 256) as f64
    );
    assert!(collector.get("hosts/wild")["warnings"][0].as_str().unwrap().contains("\"lookup\""));
    assert_eq!(collector.get("hosts/calm")["warnings"], json!([]));
}

#[test]
fn an_absurd_sum_or_count_costs_only_its_own_report() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let mut host = SimulatedHost::new("db-1", "i3", 10_000);
    let mut reports = host.reports(now() - 40_000, now() - 10_000);
    reports[0].measurements.as_mut().unwrap().streams[0].sum_us = Some(1e13);
    reports[1].measurements.as_mut().unwrap().streams[0].errors = 1 << 50;
    let ack = collector.report(&host.batch(&reports[..3]));
    assert_eq!((ack.stored, ack.rejected.len()), (1, 2));
    assert!(collector.items("instance-types/i3/latency")[0]["mean_us"].as_f64().unwrap() < 1000.0);
}

#[test]
fn views_beyond_the_queue_get_429_while_the_gate_answers() {
    let database = Database::new();
    let collector = Collector::start(&database);
    send_cohort(&collector, "a", 1.2);
    collector.cli(&["gate"]).ends(1, "The limit is 5%");
    let view =
        || collector.send("GET", &format!("rollouts/{NEW_KERNEL}?by=host"), &Value::Null).status;
    let statuses = std::thread::scope(|scope| {
        let views = Vec::from_iter((0..60).map(|_| scope.spawn(view)));
        collector.cli(&["gate", NEW_KERNEL]).ends(1, "The limit is 5%");
        views
            .into_iter()
            .map(|view| view.join().unwrap())
            .collect::<std::collections::BTreeSet<_>>()
    });
    assert_eq!(statuses, [200, 429].into());
}

#[test]
fn a_job_that_fails_shows_in_metrics_and_holds_the_gate_and_loses_no_look_once_it_works() {
    let database = Database::own(&[]);
    let collector = Collector::start(&database);
    database.sql("ALTER TABLE steps ADD CONSTRAINT broken CHECK (false)");
    send_cohort(&collector, "a", 1.4);
    database.sql("UPDATE cursors SET minutes_due = now() - interval '30 minutes'");
    until("it shows", || collector.metric("patchwatch_job_lag_seconds{task=\"minutes\"") > 1200.0);
    collector.cli(&["gate", "--max-change", "60"]).ends(3, "The minutes job is");
    database.sql("ALTER TABLE steps DROP CONSTRAINT broken");
    collector.await_rollups(&database, false);
    assert!(
        !collector
            .items(&format!("hosts/a-0/steps?metric=latency_p50&from={}", rfc3339(now() - DAY)))
            .is_empty()
    );
    collector.cli(&["gate", "--max-change", "60"]).ends(0, "pass");
}

#[test]
fn a_host_that_returns_from_an_outage_does_not_count_as_a_job_that_is_behind() {
    let database = Database::own(&[]);
    let (collector, mut host) =
        (Collector::start(&database), SimulatedHost::new("away", "c5", 60_000));
    send_cohort(&collector, "a", 1.0);
    let reports = host.reports(now() - 50 * MINUTE, now() - 40 * MINUTE);
    host.send(&collector, &reports);
    collector.await_rollups(&database, false);
    // Rollups fail from here on, so that its new report stays in wait.
    database.sql(
        "ALTER TABLE minutes ADD CONSTRAINT broken CHECK (false) NOT VALID;
         UPDATE ledgers SET last_seen = now() - interval '40 minutes' WHERE host_id = (SELECT id FROM hosts WHERE name = 'away');
         UPDATE cursors SET minutes_due = now() - interval '40 minutes'",
    );
    let report = host.report(now() - 3 * MINUTE);
    host.send(&collector, &[report]);
    collector.cli(&["gate"]).ends(0, "pass");
}

#[test]
fn a_data_folder_beside_a_database_url_keeps_the_admin_token() {
    let (database, folder) = (Database::new(), tempfile::tempdir().unwrap());
    let collector = Collector::start_with(&[
        "serve",
        "--database-url",
        &database.url,
        "--data-dir",
        folder.path().to_str().unwrap(),
    ]);
    assert!(
        collector.process.log().contains(&format!("admin token   {}", folder.path().display()))
    );
}
