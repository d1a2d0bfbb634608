//! The gate's checks on simulated fleets, and on a real Redis that keeps dying.

use patchwatch_proto::{Database as Watched, Measurements, Stream};
use patchwatch_tests::agent::Agent;
use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, OLD_KERNEL, SimulatedHost};
use patchwatch_tests::process::{Signal, free_port};
use patchwatch_tests::receiver::Receiver;
use patchwatch_tests::{DAY, MINUTE, now, redis, until};
use serde_json::{Value, json};

use crate::alerts::speed_up_jobs;

const MINUTES: i64 = 200;
pub(crate) const PATCH: i64 = 120;

/// What a test may change in each minute. Hosts `db-0` to `db-3` of eight are patched.
pub(crate) struct Moment<'a> {
    pub(crate) number: usize,
    pub(crate) minute: i64,
    pub(crate) is_patched: bool,
    pub(crate) host: &'a mut SimulatedHost,
    pub(crate) sums: &'a mut Measurements,
    pub(crate) is_up: bool,
}

fn send_fleet(collector: &Collector, twist: impl Fn(&mut Moment)) {
    let start = now() - (MINUTES + 1) * MINUTE;
    for number in 0..8 {
        let (mut host, mut reports) =
            (SimulatedHost::new(&format!("db-{number}"), "i3", 60_000), Vec::new());
        for minute in 0..MINUTES {
            if number < 4 && minute == PATCH {
                host.install(NEW_KERNEL, 1.0);
            }
            let (time, is_patched) = (start + minute * MINUTE, number < 4 && minute >= PATCH);
            let mut sums = host.report(time).measurements.unwrap();
            let mut moment = Moment {
                number,
                minute,
                is_patched,
                host: &mut host,
                sums: &mut sums,
                is_up: true,
            };
            twist(&mut moment);
            if moment.is_up {
                reports.push(host.report_of(time, sums));
            }
        }
        host.send(collector, &reports);
    }
}

pub(crate) fn fleet(twist: impl Fn(&mut Moment)) -> (Collector, Database) {
    let database = Database::new();
    let collector = Collector::start(&database);
    send_fleet(&collector, twist);
    (collector, database)
}

/// Asserts one check's decision and words, and that it is the gate's.
#[track_caller]
pub(crate) fn expect(collector: &Collector, name: &str, decision: &str, words: &str) -> Value {
    let gate = collector.get(&format!("rollouts/{NEW_KERNEL}/gate"));
    let check =
        gate["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap();
    assert!(
        gate["decision"] == decision
            && check["decision"] == decision
            && check["reason"].as_str().unwrap().contains(words),
        "{gate:#}"
    );
    gate
}

fn slow_down(moment: &mut Moment, factor: f64) {
    let stream = &mut moment.sums.streams[0];
    stream.sum_us = stream.sum_us.map(|sum| sum * factor);
}

#[test]
fn a_pass_lists_every_check_and_what_is_untested_which_can_be_required() {
    let (collector, _database) = fleet(|m| {
        m.host
            .host
            .labels
            .insert("role".into(), if m.number < 7 { "replica" } else { "primary" }.into());
    });
    let mut other = SimulatedHost::new("arm", "m7g", 60_000);
    let report = other.report(now());
    other.send(&collector, &[report]);
    let gate = expect(&collector, "coverage", "pass", "instance type m7g");
    let names: Vec<_> =
        gate["checks"].as_array().unwrap().iter().map(|check| &check["name"]).collect();
    assert_eq!(
        names,
        [
            "latency",
            "failures",
            "throughput",
            "cpu",
            "restarts",
            "rollbacks",
            "hosts",
            "freshness",
            "coverage",
            "replication",
            "kernel",
            "memory",
            "disk",
            "network"
        ]
    );
    assert!(gate["reasons"].to_string().contains("role primary"), "{gate}");
    collector
        .cli(&["gate", "--require", "role=replica", "--require", "instance_type=i3"])
        .ends(0, "pass");
    collector.cli(&["gate", "--require", "role=primary"]).ends(3, "role=primary. Patch one");
    collector.cli(&["gate", "--require", "role=primry"]).ends(3, "check its spelling");
    expect(&collector, "failures", "pass", "did not rise on 4 patched hosts");
    assert_eq!(collector.cli(&["report", "--json"]).json()["gate"]["decision"], "pass");
}

#[test]
fn failures_and_a_regression_are_one_alert_that_routes_for_either_hear() {
    let database = Database::new();
    let collector = Collector::start(&database);
    speed_up_jobs(&collector, &database);
    let receiver = Receiver::routed(&collector, json!({"kinds": ["regression"]}), &[]);
    send_fleet(&collector, |m| {
        // A shorter interval, so that the failures outlast any start-up.
        m.host.host.interval_ms = 30_000;
        if m.is_patched {
            m.sums.streams[0].timeouts = 30_000;
            slow_down(m, 2.5);
        }
    });
    expect(&collector, "failures", "fail", "up from 0% to 33%");
    let alert =
        receiver.wait_for("the failures are announced", |m| m.alert["kind"] == "failures").alert;
    assert_eq!((&alert["also"], &alert["host_count"]), (&json!(["regression"]), &json!(4)));
    crate::assert_near(&alert["after"], 33.3, 0.5);
    assert_eq!(collector.items("alerts").len(), 1);
}

#[test]
fn oom_kills_count_as_restarts_but_not_twice() {
    let (collector, _database) = fleet(|m| {
        m.sums.oom_kills = Some(u64::from(m.is_patched && m.minute % 10 == 7));
        let restarts = Some(u64::from(m.is_patched && m.number > 0 && m.minute % 10 == 8));
        m.sums.databases = vec![Watched { name: "redis".into(), restarts, ..Watched::default() }];
    });
    expect(&collector, "restarts", "fail", "db-0 8 times, db-1 8 times");
}

#[test]
fn hosts_that_went_down_long_before_the_first_came_back_are_named() {
    let (collector, _database) =
        fleet(|m| m.is_up = m.minute < 45 || m.is_patched && m.number == 0 || m.number >= 4);
    expect(&collector, "hosts", "unknown", "the rollout (db-1, db-2, db-3)");
}

#[test]
fn silent_and_untimed_hosts_add_up() {
    let (collector, _database) = fleet(|m| match m.number {
        0 => m.is_up = m.minute < 190,
        1 if m.minute > 165 => m.sums.streams.clear(),
        _ => {}
    });
    collector
        .cli(&["gate", "--max-silent", "30"])
        .ends(3, "no longer timed on 1 of 4 patched hosts (db-1)");
    collector.cli(&["gate", "--max-silent", "50"]).ends(0, "the rollout (db-0)");
}

#[test]
fn a_rollback_holds_the_gate() {
    let (collector, _database) = fleet(|m| {
        if (m.number, m.minute) == (2, 190) {
            m.host.install(OLD_KERNEL, 1.0)
        }
    });
    expect(&collector, "rollbacks", "unknown", "1 host rolled back (db-2)");
}

#[test]
fn a_tag_that_changes_at_the_reboot_hides_no_cost_and_a_stopped_stream_is_missed() {
    let (collector, _database) = fleet(|m| {
        let pid = format!("{}-{}", m.number, m.is_patched);
        m.sums.streams[0].tags.insert("pid".into(), pid);
        slow_down(m, if m.is_patched { 1.3 } else { 1.0 });
    });
    expect(&collector, "latency", "fail", "Mean latency of query is up 30%");
    let (collector, _database) = fleet(|m| {
        m.host.streams = ["query", "write"].map(String::from).into();
        m.sums.streams.truncate(if m.is_patched { 1 } else { 2 });
        m.sums.streams.iter_mut().skip(1).for_each(|stream| stream.millis = 600_000);
    });
    expect(&collector, "latency", "unknown", "Throughput of write is down 100%");
}

#[test]
fn lost_reports_are_a_warning_a_metric_and_a_hold() {
    let (collector, _database) = fleet(|m| {
        if (m.number, m.minute) == (1, 195) {
            m.sums.dropped.insert("spool_full".into(), 40);
        }
    });
    expect(&collector, "freshness", "unknown", "4 patched hosts (db-1)");
    assert!(collector.get("hosts/db-1")["warnings"].to_string().contains("lost 40 reports"));
    assert_eq!(collector.metric("patchwatch_lost_reports_total"), 40.0);
}

#[test]
fn a_second_application_cannot_push_a_costly_stream_out_of_view() {
    let (collector, _database) = fleet(|m| {
        let tiny = m.sums.streams[0].clone();
        m.sums.streams.extend((0..12).map(|n| Stream { name: format!("a{n}"), ..tiny.clone() }));
        slow_down(m, if m.is_patched { 1.15 } else { 1.0 });
    });
    expect(&collector, "latency", "fail", "of query is up 15%");
}

#[test]
fn half_of_a_type_that_pays_fails_and_alerts_with_its_hosts_and_their_label() {
    let database = Database::new();
    let collector = Collector::start(&database);
    speed_up_jobs(&collector, &database);
    send_fleet(&collector, |m| {
        m.host.host.labels.insert("engine".into(), ["mmap", "rocks"][m.number % 2].into());
        slow_down(m, if m.is_patched && m.number % 2 == 0 { 1.15 } else { 1.0 });
    });
    expect(
        &collector,
        "latency",
        "fail",
        "where engine is mmap, on 2 of 4 patched hosts (db-0, db-2)",
    );
    let is_told = |alert: &Value| {
        alert["hosts"] == json!(["db-0", "db-2"]) && alert["labels"]["engine"] == "mmap"
    };
    until("it alerts", || collector.items("alerts?state=firing").iter().any(is_told));
}

#[test]
fn only_a_person_can_take_dead_canaries_out_of_the_gate_and_that_is_on_record() {
    let (collector, database) = fleet(|m| m.is_up = !(1..4).contains(&m.number) || m.minute < 150);
    database.sql(
        "UPDATE hosts SET retired_at = now() WHERE name IN ('db-1', 'db-2', 'db-3');
         UPDATE ledgers SET last_seen = newest WHERE newest < now() - interval '30 minutes'",
    );
    collector.cli(&["gate"]).ends(1, "(db-1, db-2, db-3) went down with the patch");
    collector.cli(&["retire", "db-1", "db-2"]).ok();
    collector.cli(&["host", "delete", "db-3"]).ok();
    collector.cli(&["gate"]).ends(0, "local admin: Retired db-1, Retired db-2, Deleted db-3");
    assert!(
        collector
            .get(&format!("rollouts/{NEW_KERNEL}/timeline"))
            .to_string()
            .contains("Deleted db-3")
    );
}

#[test]
fn work_that_a_wrong_clock_put_off_for_a_day_resumes() {
    let database = Database::new();
    let collector = Collector::start(&database);
    speed_up_jobs(&collector, &database);
    send_fleet(&collector, |m| slow_down(m, if m.is_patched { 1.15 } else { 1.0 }));
    expect(&collector, "latency", "fail", "is up 15%");
    database.sql(
        "UPDATE cursors SET minutes_due = now() + interval '1 day';
         UPDATE rollouts SET judge_due = now() + interval '1 day', judged_at = now() + interval '1 day';
         UPDATE schedule SET due = now() + interval '1 day'",
    );
    let dues = "SELECT minutes_due FROM cursors UNION SELECT due FROM schedule
                UNION SELECT greatest(judge_due, judged_at) FROM rollouts";
    let asleep =
        format!("SELECT count(*) FROM ({dues}) d (due) WHERE due > now() + interval '2 hours'");
    until("all is due again", || database.number(&asleep) == 0);
}

#[test]
fn a_backlog_that_was_just_acknowledged_is_in_the_answer() {
    let (collector, _database) = fleet(|_| {});
    expect(&collector, "freshness", "pass", "Every report");
    // Late reports of the same hours, from an application's host, in which the patched are slow.
    let (mut app, start) =
        (SimulatedHost::new("app", "c5", 60_000), now() - (MINUTES + 1) * MINUTE);
    app.streams = (0..8).map(|_| "app".into()).collect();
    let mut reports = app.reports(start, start + MINUTES * MINUTE);
    for (minute, report) in (0..).zip(&mut reports) {
        for (number, stream) in report.measurements.as_mut().unwrap().streams.iter_mut().enumerate()
        {
            stream.about = Some(format!("db-{number}"));
            stream.sum_us = stream
                .sum_us
                .map(|sum| sum * if number < 4 && minute >= PATCH { 1.4 } else { 1.0 });
        }
    }
    app.send(&collector, &reports);
    expect(&collector, "latency", "fail", "of app");
}

#[test]
fn a_stray_old_report_and_short_lived_workers_change_nothing() {
    let (collector, _database) = fleet(|m| slow_down(m, if m.is_patched { 1.15 } else { 1.0 }));
    let mut stray = SimulatedHost::new("db-5", "i3", 60_000);
    stray.sequence = 1;
    let report = stray.report(now() - 399 * DAY);
    stray.send(&collector, &[report]);
    std::thread::scope(|scope| {
        for share in 0..30 {
            let collector = &collector;
            scope.spawn(move || {
                for number in 0..20 {
                    let mut worker =
                        SimulatedHost::new(&format!("worker-{share}-{number}"), "i3", 60_000);
                    worker.install(NEW_KERNEL, 1.0);
                    let reports = worker.reports(now() - 30 * MINUTE, now() - 27 * MINUTE);
                    worker.send(collector, &reports);
                }
            });
        }
    });
    expect(&collector, "latency", "fail", "is up 15%");
}

#[test]
fn a_verdict_outlives_its_data() {
    let database = Database::new();
    let collector = Collector::start(&database);
    send_fleet(&collector, |m| slow_down(m, if m.is_patched { 1.15 } else { 1.0 }));
    expect(&collector, "latency", "fail", "is up 15%");
    collector.await_rollups(&database, false);
    drop(collector);
    database.sql("DELETE FROM minutes WHERE start < now() - interval '1 hour'; DELETE FROM hours");
    let keep = ["--keep-reports=1h", "--keep-minutes=2h", "--keep-hours=2h"];
    let collector =
        Collector::start_with(&[&["serve", "--database-url", &database.url], &keep[..]].concat());
    expect(&collector, "latency", "fail", "is up 15%");
    collector.cli(&["report", NEW_KERNEL, "--full"]).ends(0, "the verdict stands as it was");
}

#[test]
fn a_real_redis_that_keeps_dying_after_its_patch_fails_the_gate_and_pages_once() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let (receiver, port) = (Receiver::register(&collector, &[]), free_port());
    let mut server = redis::start(port, false);
    let _agent = Agent::start(
        "db-1",
        &collector.url,
        &["--interval", "500ms", "--watch-port", &format!("cache={port}"), "--no-canaries"],
    );
    let reports =
        || collector.items("hosts").first().and_then(|host| host["reports"].as_i64()).unwrap_or(0);
    until("there is a baseline", || reports() >= 10);
    collector.cli(&["mark", "patch", "--at", "now"]).ok();
    for _ in 0..6 {
        let later = reports() + 6;
        until("it has run for a while", || reports() >= later);
        server.stop(Signal::SIGKILL);
        server = redis::start(port, false);
    }
    collector.cli(&["gate", "--wait", "2m"]).ends(1, "fail restarts");
    let message = receiver.wait_for("the loop is announced", |_| true);
    assert_eq!(
        (&message.alert["kind"], &message.alert["hosts"]),
        (&json!("crash_loop"), &json!(["db-1"]))
    );
    let later = reports() + 6;
    until("more rounds have passed", || reports() >= later);
    assert_eq!((receiver.messages().len(), collector.items("alerts").len()), (1, 1));
}
