//! Which webhooks get an alert: routes, silences, and simulated hosts.

use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::SimulatedHost;
use patchwatch_tests::receiver::Receiver;
use patchwatch_tests::{now, until};
use serde_json::{Value, json};

use super::{send, step_up};

/// A webhook's messages, oldest first. They commit together with the change in their alert.
fn queued(collector: &Collector, webhook: i64) -> Vec<String> {
    let log = collector.items(&format!("webhooks/{webhook}/deliveries"));
    log.iter().rev().map(|sent| sent["type"].as_str().unwrap().replace("alert.", "")).collect()
}

#[test]
fn a_webhook_hears_of_an_alert_from_when_it_matches_and_others_never_hear_its_end() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let url = Receiver::unregistered("", &[]).url;
    for route in [
        &["--where", "team=a", "--kind", "step,fleet_change", "--min-change", "40"][..],
        &["--where", "team=b"],
        &["--min-hosts", "2"],
        &["--kind", "regression"],
        &["--min-change", "200"],
    ] {
        collector.cli(&[&["webhook", "add", &url], route].concat()).ok();
    }
    let counts = || (1..=5).map(|id| queued(&collector, id).len()).collect::<Vec<_>>();
    step_up(&collector, &database, ("db-1", "i3"), &[("team", "a"), ("env", "prod")]);
    assert_eq!(counts(), [1, 0, 0, 0, 0]);
    let alert = step_up(&collector, &database, ("db-2", "i3"), &[("team", "b"), ("env", "prod")]);
    assert_eq!(counts()[1..], [1, 1, 0, 0]);
    assert_eq!(alert["labels"], json!({"env": "prod", "instance_type": "i3"}));
    assert_eq!(collector.items("alerts?label=env=prod").len(), 1);

    // A doubled host count sends an update, but only once the last message is old enough.
    database.sql("UPDATE notices SET told_at = told_at - interval '5 minutes'");
    until("it is updated", || queued(&collector, 1).len() == 2);
    collector.cli(&["retire", "db-1", "db-2"]).ok();
    until("it resolves", || collector.items("alerts?state=firing").is_empty());
    assert_eq!(queued(&collector, 1), ["firing", "updated", "resolved"]);
    assert_eq!(queued(&collector, 2), ["firing", "resolved"]);
    assert_eq!(counts()[2..], [2, 0, 0]);
}

#[test]
fn an_alert_that_gets_much_worse_is_updated() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let receiver = Receiver::register(&collector, &[]);
    let (mut host, start) = (SimulatedHost::new("db", "i3", 1000), now() - 400_000);
    send(&collector, &mut host, start, (0, 60), 1.0);
    send(&collector, &mut host, start, (60, 160), 1.5);
    collector.await_rollups(&database, false);
    let first = receiver.wait_for("it fires", |message| message.event == "alert.firing").alert;
    send(&collector, &mut host, start, (160, 230), 2.25);
    collector.await_rollups(&database, false);
    let worse =
        receiver.wait_for("it is updated", |message| message.event == "alert.updated").alert;
    assert_eq!(worse["id"], first["id"]);
    crate::assert_near(&worse["change_pct"], 125.0, 10.0);
}

#[test]
fn a_silence_holds_an_alert_until_it_ends_but_never_a_resolution() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let receiver = Receiver::register(&collector, &[]);
    let silence =
        |arguments: &[&str]| collector.cli(&[&["silence", "add", "--for"], arguments].concat());
    silence(&["0s"]).ends(2, "from 1 second");
    silence(&["1h", "--where", "a=1", "--where", "a=2"]).ends(2, "repeats a label");
    silence(&["2h", "--where", "env=test", "--comment", "load test"]).ok();
    assert_eq!(collector.cli(&["silence", "list"]).json()[0]["comment"], "load test");

    let held = step_up(&collector, &database, ("db-1", "i3"), &[("env", "test")]);
    assert_eq!(held["silenced_until"], collector.items("silences")[0]["ends_at"]);
    step_up(&collector, &database, ("brief", "r3"), &[("env", "test")]);
    collector.cli(&["retire", "brief"]).ok();
    until("one resolves unheard", || collector.items("alerts?state=resolved").len() == 1);
    assert!(queued(&collector, receiver.id).is_empty());

    database.sql("UPDATE silences SET ends_at = now()");
    let sent = receiver.wait_for("the other is sent", |_| true).alert;
    assert_eq!((&sent["id"], &sent["silenced_until"]), (&held["id"], &Value::Null));
    assert!(collector.items("silences").is_empty());

    let everything = silence(&["1h"]);
    collector.cli(&["retire", "db-1"]).ok();
    receiver.wait_for("its end is sent", |message| message.event == "alert.resolved");
    assert_eq!(queued(&collector, receiver.id), ["firing", "resolved"]);
    collector.cli(&["silence", "remove", everything.ok()]).ok();
    collector.cli(&["silence", "remove", everything.ok()]).ends(2, "there is no silence");
}

#[test]
fn an_alert_about_simulated_hosts_is_listed_as_such_and_sent_nowhere() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let plain = Receiver::register(&collector, &[]);
    let eager = Receiver::routed(&collector, json!({"where": {"simulated": "true"}}), &[]);
    let alert = step_up(&collector, &database, ("demo-1", "demo"), &[("simulated", "true")]);
    assert!(alert["summary"].as_str().unwrap().starts_with("Simulated: Step on demo-1"), "{alert}");
    assert_eq!(collector.items("alerts?label=simulated=true").len(), 1);
    until("it is counted apart", || {
        collector.metric(r#"patchwatch_alerts_firing{kind="step",simulated="true"}"#) == 1.0
    });
    collector.cli(&["retire", "demo-1"]).ok();
    until("it resolves", || collector.items("alerts?state=firing").is_empty());

    step_up(&collector, &database, ("db-1", "i3"), &[]);
    assert_eq!(plain.wait_for("a real one is sent", |_| true).alert["hosts"], json!(["db-1"]));
    assert_eq!([plain.id, eager.id].map(|id| queued(&collector, id).len()), [1, 0]);
}
