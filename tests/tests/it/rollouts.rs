//! Simulated live rollouts: their events, verdicts, gate and alerts.

use patchwatch_proto::Report;
use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, OLD_KERNEL, SimulatedHost};
use patchwatch_tests::receiver::Receiver;
use patchwatch_tests::{MINUTE, eventually, now, until};
use serde_json::{Value, json};

use crate::assert_near;

/// Sends a host's 5 hours up to now, by the minute. `act` may change it before each report.
fn live(
    collector: &Collector,
    mut host: SimulatedHost,
    act: impl Fn(&mut SimulatedHost, i64),
) -> SimulatedHost {
    let start = now() - 302 * MINUTE;
    let reports = (0..300).map(|minute| {
        act(&mut host, minute);
        host.report(start + minute * MINUTE)
    });
    let mut reports: Vec<Report> = reports.collect();
    // As an agent drains its spool: the freshest first.
    reports.rotate_right(1);
    host.send(collector, &reports[..1]);
    host.send(collector, &reports[1..]);
    host
}

/// Ten hosts of each type, of which five are patched in two waves.
fn roll_out(collector: &Collector, costs: &[(&str, f64)], undo_at: i64) {
    for (kind, factor) in costs {
        for number in 0..10 {
            let mut host = SimulatedHost::new(&format!("{kind}-{number}"), kind, 60_000);
            host.host.labels.insert("rack".into(), format!("r{}", number % 2));
            live(collector, host, |host, minute| match minute {
                _ if number >= 5 => {}
                _ if minute == 120 + number / 3 * 30 => host.install(NEW_KERNEL, *factor),
                _ if minute == undo_at => host.install(OLD_KERNEL, 1.0 / factor),
                _ => {}
            });
        }
    }
}

/// The rollout once its judgement has taken in all reports.
pub(crate) fn judged_rollout(collector: &Collector, database: &Database, id: &str) -> Value {
    collector.await_rollups(database, false);
    until("all changes are examined", || {
        database.number("SELECT count(*) FROM host_states WHERE NOT examined") == 0
    });
    database.sql("UPDATE rollouts SET revision = revision + 1");
    collector.get(&format!("rollouts/{id}"))
}

#[test]
fn a_staged_rollout_gets_verdicts_a_gate_and_one_alert() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let receiver = Receiver::register(&collector, &[]);
    collector.cli(&["gate"]).ends(3, "No rollout is in progress");
    roll_out(&collector, &[("i3", 1.10), ("r3", 1.0)], -1);

    let rollout = judged_rollout(&collector, &database, NEW_KERNEL);
    assert_eq!(rollout["hosts"], json!({"patched": 10, "rolled_back": 0, "total": 20}));
    let [i3, r3] = &rollout["impacts"].as_array().unwrap()[..] else { panic!("{rollout}") };
    assert_eq!(
        (&i3["verdict"], &r3["verdict"]),
        (&json!("regression"), &json!("no_change")),
        "{rollout}"
    );
    assert_near(&i3["change_pct"], 10.0, 1.0);
    assert_eq!(i3["shape"], "factor");
    collector.cli(&["report", "--full"]).ends(0, "meltdown: Vulnerable -> Mitigation: PTI");
    collector.cli(&["gate"]).ends(1, "i3");
    collector.cli(&["gate", NEW_KERNEL, "--max-change", "20"]).ends(0, "pass");
    let by_rack = collector.cli(&["report", "--by", "rack", "--json"]).json();
    assert_eq!(
        (&by_rack["impacts"][1]["cohort"], &by_rack["impacts"][1]["instance_type"]),
        (&json!({"rack": "r1"}), &Value::Null)
    );
    collector.cli(&["report", "--by", "rakc"]).ends(2, "no patched host has the label");
    assert_eq!(
        database.sql("SELECT verdict FROM rollout_impacts WHERE instance_type = 'i3'"),
        "regression"
    );

    let alert =
        receiver.wait_for("the regression is announced", |m| m.alert["kind"] == "regression").alert;
    assert_eq!(
        alert["fingerprint_changes"][0],
        json!({"setting": "kernel", "before": OLD_KERNEL, "after": NEW_KERNEL})
    );
    assert_eq!(collector.items("alerts").len(), 1);

    // A patched host that falls silent, and one that never came back from its reboot.
    database.sql("UPDATE ledgers SET last_seen = now() - interval '30 minutes' FROM hosts h WHERE h.id = host_id AND name IN ('r3-0', 'r3-9')");
    collector
        .cli(&["gate", "--max-change", "20"])
        .ends(3, "r3: 2 of 6 hosts went silent during the rollout (r3-0, r3-9)");
    collector.cli(&["gate", "--max-change", "20", "--max-silent", "40"]).ends(0, "pass");
    collector.cli(&["retire", "r3-0", "r3-9"]).ok();
    collector.cli(&["gate", "--max-change", "20"]).ends(0, "pass");

    collector
        .cli(&["mark", "another one", "--at", "now", "--where", "host=i3-9"])
        .ends(0, "1 of 10 hosts");
    collector.cli(&["gate"]).ends(2, "several rollouts are in progress");
    collector.cli(&["gate", "another one", "--wait", "1s"]).ends(3, "too little data");
    collector.cli(&["mark", "another one", "--remove"]).ok();
    assert_eq!(collector.items("rollouts").len(), 1);
}

#[test]
fn a_rolled_back_patch_keeps_its_verdict_and_fires_no_alert() {
    let database = Database::new();
    let collector = Collector::start(&database);
    roll_out(&collector, &[("i3", 1.15)], 240);
    let rollout = judged_rollout(&collector, &database, NEW_KERNEL);
    assert_eq!(
        (&rollout["hosts"]["rolled_back"], &rollout["impacts"][0]["verdict"]),
        (&json!(5), &json!("regression"))
    );
    assert!(rollout["impacts"][0]["ended"].is_string(), "{rollout}");
    assert_eq!(collector.items("rollouts").len(), 1, "going back is no rollout of its own");
    until("nothing fires", || collector.items("alerts?state=firing").is_empty());
}

#[test]
fn hosts_born_at_a_newer_level_join_a_rollout_and_silent_ones_retire_by_age() {
    let database = Database::new();
    let mut collector = Collector::start(&database);
    live(&collector, SimulatedHost::new("old", "m5", 60_000), |_, _| {});
    for (name, kernel) in [("same", OLD_KERNEL), ("older", "6.1.0-9"), ("newer", NEW_KERNEL)] {
        let mut host = SimulatedHost::new(name, "m5", 60_000);
        host.install(kernel, 1.0);
        let report = host.report(now());
        host.send(&collector, &[report]);
    }
    let event = eventually("it has joined", || collector.items("hosts/newer/events").pop());
    assert_eq!((&event["kind"], &event["rollout"]), (&json!("joined"), &json!(NEW_KERNEL)));
    assert_eq!(collector.items("rollouts").len(), 1);
    collector.cli(&["gate"]).ends(3, "WAIT");

    database.sql("UPDATE ledgers SET last_seen = now() - interval '8 days' WHERE stored > 1; DELETE FROM schedule");
    collector.restart();
    until("it retires", || collector.get("hosts/old")["state"] == "retired");
}

#[test]
fn a_stream_on_an_application_host_is_judged_by_the_database_hosts_patch() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let db = SimulatedHost { streams: Vec::new(), ..SimulatedHost::new("db", "i3", 60_000) };
    live(&collector, db, |host, minute| {
        if minute == 150 {
            host.install(NEW_KERNEL, 1.0)
        }
    });
    let mut app = SimulatedHost::new("app", "c5", 60_000);
    let start = now() - 302 * MINUTE;
    let reports = (0..300).map(|minute| {
        app.median_us = if minute < 150 { 400.0 } else { 640.0 };
        let mut report = app.report(start + minute * MINUTE);
        report.measurements.as_mut().unwrap().streams[0].about = Some("db".into());
        report
    });
    let reports: Vec<_> = reports.collect();
    app.send(&collector, &reports);
    collector.await_rollups(&database, false);

    let range = format!("from={}", patchwatch_tests::rfc3339(start));
    let step = eventually("the step shows, with a cause", || {
        let mut steps = collector.items(&format!("hosts/db/steps?metric=latency_p50&{range}"));
        steps.pop().filter(|step| step["rollout"].is_string())
    });
    assert_eq!(step["rollout"], NEW_KERNEL);
    assert_eq!(collector.items("hosts/db/latency")[0]["about"], "db");
    let impact = &judged_rollout(&collector, &database, NEW_KERNEL)["impacts"][0];
    assert_eq!(
        (&impact["instance_type"], &impact["verdict"]),
        (&json!("i3"), &json!("regression")),
        "{impact}"
    );
    assert_near(&impact["change_pct"], 60.0, 3.0);
}

#[test]
fn a_patched_database_that_stops_serving_never_passes() {
    let database = Database::new();
    let collector = Collector::start(&database);
    for number in 0..6 {
        live(
            &collector,
            SimulatedHost::new(&format!("db-{number}"), "i3", 60_000),
            |host, minute| match minute {
                120 if number < 3 => host.install(NEW_KERNEL, 1.0),
                250 if number < 3 => host.streams.clear(),
                _ => {}
            },
        );
    }
    judged_rollout(&collector, &database, NEW_KERNEL);
    collector.cli(&["gate"]).ends(3, "no longer timed on 3 of 3 patched hosts");
}

#[test]
fn a_new_wave_does_not_pass_on_the_last_waves_data_nor_with_a_type_that_vanished() {
    let database = Database::new();
    let collector = Collector::start(&database);
    roll_out(&collector, &[("i3", 1.0)], -1);
    live(&collector, SimulatedHost::new("lost", "c5", 60_000), |_, _| {});
    judged_rollout(&collector, &database, NEW_KERNEL);
    collector.cli(&["gate"]).ends(0, "pass");

    let heard = |when: &str| {
        format!(
            "UPDATE ledgers SET last_seen = {when} FROM hosts h WHERE h.id = host_id AND name = 'lost'"
        )
    };
    database.sql(&heard("now() - interval '30 minutes'"));
    collector.cli(&["gate"]).ends(3, "during the rollout (lost)");
    database.sql(&heard("now()"));

    live(&collector, SimulatedHost::new("late", "i3", 60_000), |host, minute| {
        if minute == 298 {
            host.install(NEW_KERNEL, 1.0)
        }
    });
    judged_rollout(&collector, &database, NEW_KERNEL);
    collector.cli(&["gate"]).ends(3, "since the patch on 1 of");
}

#[test]
fn a_cost_outside_the_headline_stream_fails_the_gate() {
    let database = Database::new();
    let collector = Collector::start(&database);
    for number in 0..8 {
        let mut host = SimulatedHost::new(&format!("db-{number}"), "i3", 60_000);
        host.streams.push("postgres".into());
        let start = now() - 302 * MINUTE;
        let reports = (0..300).map(|minute| {
            if number < 4 && minute == 150 {
                host.install(NEW_KERNEL, 1.0);
            }
            let mut report = host.report(start + minute * MINUTE);
            let server = &mut report.measurements.as_mut().unwrap().streams[1];
            server.source = "server".into();
            server.sum_us =
                server.sum_us.map(|sum| sum * if number < 4 && minute >= 150 { 1.2 } else { 1.0 });
            report
        });
        let reports: Vec<_> = reports.collect();
        host.send(&collector, &reports);
    }
    assert_eq!(judged_rollout(&collector, &database, NEW_KERNEL)["impacts"][0]["stream"], "query");
    collector.cli(&["gate"]).ends(1, "Mean latency of postgres");
}

#[test]
fn a_verdict_takes_in_what_awaits_rollup() {
    let database = Database::new();
    let collector = Collector::start(&database);
    database.sql(
        "CREATE FUNCTION never_due() RETURNS trigger LANGUAGE plpgsql
         AS 'BEGIN NEW.minutes_due = now() + interval ''1 day''; RETURN NEW; END';
         CREATE TRIGGER never_due BEFORE INSERT OR UPDATE ON cursors FOR EACH ROW EXECUTE FUNCTION never_due()",
    );
    roll_out(&collector, &[("i3", 1.10)], -1);
    until("all changes are examined", || {
        database.number("SELECT count(*) FROM host_states WHERE NOT examined") == 0
    });
    database.sql("UPDATE rollouts SET revision = revision + 1");
    let impact = &collector.get(&format!("rollouts/{NEW_KERNEL}"))["impacts"][0];
    assert_eq!(database.number("SELECT count(*) FROM minutes"), 0);
    assert_eq!(impact["patched_hosts"].as_array().unwrap().len(), 5);
    assert_near(&impact["change_pct"], 10.0, 1.0);
}
