//! Steps in simulated hosts: their alerts, and the webhooks that announce them.

mod monitoring;
mod routing;

use std::collections::BTreeSet;
use std::net::TcpListener;

use patchwatch_proto::Canaries;
use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, SimulatedHost};
use patchwatch_tests::process::Signal;
use patchwatch_tests::receiver::Receiver;
use patchwatch_tests::{DAY, HOUR, MINUTE, eventually, now, rfc3339, until};
use serde_json::{Value, json};

use crate::assert_near;

/// Sends the reports of the seconds `from..to` after `start`, at `factor` times the host's latency.
fn send(
    collector: &Collector,
    host: &mut SimulatedHost,
    start: i64,
    (from, to): (i64, i64),
    factor: f64,
) {
    let usual = host.median_us;
    host.median_us *= factor;
    let reports = host.reports(start + from * 1000, start + to * 1000);
    host.median_us = usual;
    host.send(collector, &reports);
}

/// Makes a host step up by half, and returns the alert that then covers it.
pub(crate) fn step_up(
    collector: &Collector,
    database: &Database,
    (name, instance_type): (&str, &str),
    labels: &[(&str, &str)],
) -> Value {
    let (mut host, start) = (SimulatedHost::new(name, instance_type, 1000), now() - 400_000);
    host.host.labels.extend(labels.iter().map(|&(name, value)| (name.into(), value.into())));
    send(collector, &mut host, start, (0, 60), 1.0);
    send(collector, &mut host, start, (60, 105), 1.5);
    collector.await_rollups(database, false);
    let covers = |alert: &Value| alert["hosts"].as_array().unwrap().contains(&json!(name));
    eventually("the step alerts", || collector.items("alerts").into_iter().find(covers))
}

/// Sends a host's last five hours. With a `cost`, it was patched halfway through them.
pub(crate) fn five_hours(collector: &Collector, mut host: SimulatedHost, cost: Option<f64>) {
    let start = now() - 302 * MINUTE;
    let mut reports = host.reports(start, start + 150 * MINUTE);
    // A rollout is either real or simulated.
    let simulated = host.host.labels.contains_key("simulated");
    let kernel = if simulated { "6.1.0-99-simulated" } else { NEW_KERNEL };
    cost.into_iter().for_each(|factor| host.install(kernel, factor));
    reports.extend(host.reports(start + 150 * MINUTE, start + 300 * MINUTE));
    host.send(collector, &reports);
}

/// Has the rollouts judged on all that was sent, without waiting for the scheduled job.
pub(crate) fn judge_now(collector: &Collector, database: &Database) {
    collector.await_rollups(database, false);
    until("all changes are examined", || {
        database.number("SELECT count(*) FROM host_states WHERE NOT examined") == 0
    });
    database.sql("UPDATE rollouts SET revision = revision + 1");
    for rollout in collector.items("rollouts") {
        collector.get(&format!("rollouts/{}", rollout["id"].as_str().unwrap()));
    }
}

/// The collector runs its jobs as often as its fastest agent reports, so one report with a
/// one-second interval saves minutes of waiting.
pub(crate) fn speed_up_jobs(collector: &Collector, database: &Database) {
    let mut host = SimulatedHost::new("fast", "fast", 1000);
    let report = host.report(now());
    host.send(collector, &[report]);
    collector.post("hosts/fast/retire", Value::Null);
    collector.await_rollups(database, false);
}

#[test]
fn a_regression_on_500_hosts_sends_one_alert() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let receiver = Receiver::register(&collector, &[]);
    // Only a host that the alert does not list by name has this label.
    let last = Receiver::routed(&collector, json!({"where": {"host": "db-499"}}), &[]);
    speed_up_jobs(&collector, &database);
    std::thread::scope(|scope| {
        for first in 0..8 {
            let collector = &collector;
            scope.spawn(move || {
                for number in (first..520).step_by(8) {
                    let mut host = SimulatedHost::new(&format!("db-{number:03}"), "i3", 300_000);
                    host.requests_per_second = 1.0;
                    five_hours(collector, host, (number < 500).then_some(1.15));
                }
            });
        }
    });
    judge_now(&collector, &database);
    let alert = last.wait_for("it covers the last host", |_| true).alert;
    until("it covers all", || collector.items("alerts")[0]["host_count"] == 500);
    until("the outbox is empty", || {
        database.number("SELECT count(*) FROM deliveries WHERE state = 'pending'") == 0
    });
    assert_eq!((collector.items("alerts").len(), &alert["kind"]), (1, &json!("regression")));
    let fired = receiver.messages().into_iter().filter(|message| message.event == "alert.firing");
    assert_eq!(fired.map(|message| message.id).collect::<BTreeSet<_>>().len(), 1);
}

#[test]
fn a_step_that_begins_as_its_host_shuts_down_belongs_to_the_patch() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let start = now() - 400_000;
    for (name, slow_from) in [("draining", 86), ("already-slow", 60)] {
        let mut host = SimulatedHost::new(name, name, 1000);
        send(&collector, &mut host, start, (0, slow_from), 1.0);
        send(&collector, &mut host, start, (slow_from, 90), 1.5);
        host.install(NEW_KERNEL, 1.5);
        send(&collector, &mut host, start, (150, 200), 1.0);
    }
    collector.await_rollups(&database, false);
    let cause = |host: &str| {
        let steps = format!("hosts/{host}/steps?metric=latency_p50");
        eventually("the step is listed", || collector.items(&steps).pop())["rollout"].take()
    };
    until("both patches are known", || database.number("SELECT count(*) FROM patch_events") == 2);
    assert_eq!([cause("draining"), cause("already-slow")], [json!(NEW_KERNEL), Value::Null]);
}

#[test]
fn a_shift_fires_gains_its_cause_and_resolves_under_one_alert() {
    let database = Database::new();
    let collector = Collector::start(&database);
    // A receiver that never answers, one that has gone, and one that is briefly busy.
    let unanswering = TcpListener::bind("127.0.0.1:0").unwrap();
    collector
        .cli(&[
            "webhook",
            "add",
            &format!("http://me:secret@{}/?key=secret", unanswering.local_addr().unwrap()),
        ])
        .ends(0, "whsec_");
    let gone = Receiver::register(&collector, &["410 Gone"]);
    let receiver = Receiver::register(
        &collector,
        &["503 Busy\r\nRetry-After: 1", "302 Found\r\nLocation: /moved"],
    );
    let (mut host, start) = (SimulatedHost::new("db", "m5", 1000), now() - 400_000);
    send(&collector, &mut host, start, (0, 60), 1.0);
    send(&collector, &mut host, start, (60, 105), 1.5);
    collector.await_rollups(&database, false);

    let first = receiver.wait_for("it fires", |message| message.event == "alert.firing");
    assert_eq!(
        (&first.alert["rollout"], &first.alert["metric"]),
        (&Value::Null, &json!("latency_p50"))
    );
    assert_near(&first.alert["before"], host.median_us, host.median_us * 0.04);
    assert_near(&first.alert["change_pct"], 50.0, 4.0);
    collector.cli(&["mark", "hypervisor", "--at", &rfc3339(start + 60_000)]).ok();
    receiver.wait_for("it has a cause", |m| {
        m.event == "alert.updated" && m.alert["rollout"] == "hypervisor"
    });
    send(&collector, &mut host, start, (105, 390), 1.0);
    receiver.wait_for("it resolves", |message| message.event == "alert.resolved");

    let messages = receiver.messages();
    assert!(
        messages[..3].iter().all(|message| message.id == first.id),
        "two retries, then the rest in order"
    );
    assert!(messages.iter().all(|message| message.alert["id"] == first.alert["id"]));
    assert_eq!(
        collector.items(&format!("webhooks/{}/deliveries", receiver.id)).last().unwrap()["attempts"],
        3
    );
    let webhooks = collector.cli(&["webhook", "list"]).json();
    assert_eq!((gone.messages().len(), &webhooks[1]["disabled"]), (1, &json!(true)));
    assert!(
        !webhooks.to_string().contains("secret") && !collector.process.log().contains("secret")
    );
}

#[test]
fn a_dip_that_ends_and_a_cold_start_leave_no_alert_and_a_patch_names_its_changes() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let start = now() - 400_000;
    let mut dip = SimulatedHost::new("dip", "dip", 1000);
    for (range, factor) in [((0, 100), 1.0), ((100, 200), 0.5), ((200, 300), 1.0)] {
        send(&collector, &mut dip, start, range, factor);
    }
    let ramp = (100..200).map(|second| ((second, second + 1), 1.5 - second as f64 / 200.0));
    for (name, stages) in [
        ("two-down", vec![((100, 185), 0.7), ((185, 270), 0.45)]),
        ("two-up", vec![((100, 185), 0.4), ((185, 270), 0.65)]),
        ("ramp", ramp.chain([((200, 270), 0.5)]).collect()),
    ] {
        let mut host = SimulatedHost::new(name, name, 1000);
        for (range, factor) in [vec![((0, 100), 1.0)], stages, vec![((270, 340), 1.0)]].concat() {
            send(&collector, &mut host, start, range, factor);
        }
    }
    let (mut cold, mut patched) =
        (SimulatedHost::new("cold", "cold", 1000), SimulatedHost::new("db", "m5", 1000));
    send(&collector, &mut cold, start, (0, 100), 1.0);
    cold.reboot();
    for second in (130..330).step_by(2) {
        send(
            &collector,
            &mut cold,
            start,
            (second, second + 2),
            1.0 + 2.0 * (-(second - 130) as f64 / 15.0).exp(),
        );
    }
    collector.await_rollups(&database, false);
    send(&collector, &mut patched, start, (0, 100), 1.0);
    patched.install(NEW_KERNEL, 1.6);
    send(&collector, &mut patched, start, (130, 190), 1.0);

    let alert =
        eventually("the patch alerts", || collector.items("alerts?label=instance_type=m5").pop());
    assert_eq!(alert["fingerprint_changes"][1]["after"], "Mitigation: PTI");
    for (host, steps) in [("dip", 2), ("two-down", 3), ("two-up", 3), ("ramp", 1)] {
        let listed = collector.items(&format!("hosts/{host}/steps?metric=latency_p50"));
        assert_eq!(listed.len(), steps, "{host}: {listed:?}");
    }
    assert_eq!(collector.items("alerts").len(), 1, "{:?}", collector.items("alerts"));
}

#[test]
fn a_small_step_that_a_whole_cohort_takes_is_one_finding_with_the_canaries_as_evidence() {
    let database = Database::new();
    let mut collector = Collector::start(&database);
    let start = (now() - 5 * DAY) / HOUR * HOUR;
    for number in 0..4 {
        let mut host = SimulatedHost::new(&format!("db-{number}"), "i3", 300_000);
        let usual = host.median_us;
        let reports = (start..start + 5 * DAY).step_by(600_000).map(|time| {
            let patched = time >= start + 3 * DAY + number * HOUR;
            host.median_us = usual * if patched { 1.08 } else { 1.0 };
            let mut report = host.report(time);
            let (vm_exit_ns, arithmetic_ns) =
                (Some(if patched { 3000.0 } else { 2000.0 }), Some(1.0));
            report.measurements.as_mut().unwrap().canaries =
                Some(Canaries { vm_exit_ns, arithmetic_ns, ..Default::default() });
            report
        });
        let reports: Vec<_> = reports.collect();
        host.send(&collector, &reports);
    }
    collector.await_rollups(&database, false);
    until("the hours are written", || database.number("SELECT count(*) FROM hours") >= 4 * 117);
    database.sql("DELETE FROM schedule");
    collector.restart();
    let alert = eventually("it fires", || {
        collector.items("alerts").into_iter().find(|alert| alert["host_count"] == 4)
    });
    assert_eq!((&alert["kind"], collector.items("alerts").len()), (&json!("fleet_change"), 1));
    assert_near(&alert["change_pct"], 8.0, 1.5);
    assert!(alert["evidence"].to_string().contains("a VM exit +50%"), "{alert}");
}

#[test]
fn two_collectors_find_what_one_does_even_when_one_is_killed() {
    let start = now() - 400_000;
    let findings = |count: usize| {
        let database = Database::new();
        let mut collectors: Vec<_> = (0..count).map(|_| Collector::start(&database)).collect();
        let receiver = Receiver::register(&collectors[0], &[]);
        let mut hosts: Vec<_> = (0..8)
            .map(|n| SimulatedHost::new(&format!("db-{n}"), &format!("t{}", n / 2), 1000))
            .collect();
        for part in 0..8 {
            for (number, host) in hosts.iter_mut().enumerate() {
                let factor = if part >= 4 && number < 3 { 2.0 } else { 1.0 };
                send(
                    &collectors[(number + part) % collectors.len()],
                    host,
                    start,
                    (part as i64 * 25, part as i64 * 25 + 25),
                    factor,
                );
            }
            database.sql("UPDATE cursors SET minutes_due = now()");
            if part == 5 && count > 1 {
                collectors.pop().unwrap().process.stop(Signal::SIGKILL);
            }
        }
        let collector = &collectors[0];
        collector.await_rollups(&database, false);
        let hosts = || {
            collector
                .items("alerts")
                .iter()
                .map(|alert| alert["hosts"].to_string())
                .collect::<BTreeSet<_>>()
        };
        until("all three hosts alert", || {
            hosts() == [r#"["db-0","db-1"]"#, r#"["db-2"]"#].map(String::from).into()
        });
        let fired = || {
            receiver
                .messages()
                .into_iter()
                .filter(|m| m.event == "alert.firing")
                .map(|m| m.id)
                .collect::<BTreeSet<_>>()
        };
        until("both are delivered", || fired().len() == 2);
        database.sql("SELECT h.name, time FROM steps JOIN hosts h ON h.id = host_id WHERE metric = 'latency_p50' ORDER BY 1, 2")
    };
    let alone = findings(1);
    assert_eq!(alone.lines().count(), 3);
    assert_eq!(findings(2), alone);
}

#[test]
fn a_step_in_pings_alerts_only_near_a_patch_or_if_they_double() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let start = now() - 400_000;
    for (name, factor) in [("disturbed", 1.5), ("patched", 1.5), ("doubled", 2.5)] {
        let mut host = SimulatedHost::new(name, name, 1000);
        let mut reports = host.reports(start, start + 60_000);
        match name {
            "patched" => host.install(NEW_KERNEL, factor),
            _ => host.median_us *= factor,
        }
        reports.extend(host.reports(start + 60_000, start + 105_000));
        for report in &mut reports {
            report.measurements.as_mut().unwrap().streams[0].source = "probe".into();
        }
        host.send(&collector, &reports);
        collector.await_rollups(&database, false);
        until("the step is listed", || !collector.items(&format!("hosts/{name}/steps")).is_empty());
    }
    let hosts = || {
        let alerts = collector.items("alerts");
        BTreeSet::from_iter(
            alerts.iter().map(|alert| alert["hosts"][0].as_str().unwrap().to_owned()),
        )
    };
    until("the last one alerts", || hosts().contains("doubled") && hosts().contains("patched"));
    assert!(!hosts().contains("disturbed"));
}
