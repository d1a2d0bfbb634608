//! The stored policy, accepting and dismissing, the timeline and the history, on simulated fleets.

use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, SimulatedHost};
use patchwatch_tests::receiver::{ROUTING_KEY, Receiver, Service};
use patchwatch_tests::{MINUTE, eventually, now, rfc3339, until};
use serde_json::{Value, json};

use crate::alerts::speed_up_jobs;
use crate::assert_near;
use crate::dashboard::page;

/// Five hours of `hosts` hosts of one type. The script may change each before each minute's report.
pub(crate) fn send_type(
    collector: &Collector,
    kind: &str,
    hosts: usize,
    script: impl Fn(&mut SimulatedHost, usize, i64),
) -> Vec<SimulatedHost> {
    let start = now() - 301 * MINUTE;
    let send = |number| {
        let mut host = SimulatedHost::new(&format!("{kind}-{number}"), kind, 60_000);
        let report = |minute| {
            script(&mut host, number, minute);
            host.report(start + minute * MINUTE)
        };
        let reports = Vec::from_iter((0..300).map(report));
        host.send(collector, &reports);
        host
    };
    // The first hosts are the patched ones. They come last, so that no verdict lacks its controls.
    let mut sent = Vec::from_iter((0..hosts).rev().map(send));
    sent.reverse();
    sent
}

/// Half of eight hosts are patched, and then take `factor` times as long.
pub(crate) fn send_cohort(collector: &Collector, kind: &str, factor: f64) -> Vec<SimulatedHost> {
    send_type(collector, kind, 8, |host, number, minute| {
        host.host.labels.insert("team".into(), format!("team-{kind}"));
        if number < 4 && minute == 180 {
            host.install(NEW_KERNEL, factor);
        }
    })
}

fn firing(collector: &Collector) -> Vec<String> {
    let types = collector
        .items("alerts?state=firing")
        .into_iter()
        .map(|alert| alert["instance_type"].as_str().unwrap().to_owned());
    Vec::from_iter(types.collect::<std::collections::BTreeSet<_>>())
}

fn timeline(collector: &Collector) -> Vec<Value> {
    collector.items(&format!("rollouts/{NEW_KERNEL}/timeline"))
}

#[test]
fn one_stored_policy_decides_the_command_the_route_the_page_the_plan_and_the_alerts() {
    let database = Database::new();
    let collector = Collector::start(&database);
    send_cohort(&collector, "a", 1.12);
    send_cohort(&collector, "b", 1.035);
    speed_up_jobs(&collector, &database);
    let agree = |code, decision: &str, word: &str, alerts: &[&str]| {
        collector.cli(&["gate", NEW_KERNEL]).ends(code, decision);
        assert_eq!(collector.get(&format!("rollouts/{NEW_KERNEL}/gate"))["decision"], decision);
        for path in [
            "/".into(),
            "/rollouts".into(),
            format!("/rollouts/{NEW_KERNEL}"),
            format!("/rollouts/{NEW_KERNEL}?by=team"),
        ] {
            assert!(
                page(&collector, &path).contains(&format!("decision {decision}\">{word}")),
                "{path}"
            );
        }
        until("the alerts agree", || firing(&collector) == alerts);
    };
    // With no policy, any regression alerts.
    agree(1, "fail", "Stop", &["a", "b"]);
    collector.cli(&["policy", "set", "--max-change", "6"]).ends(0, "allows 6%");
    agree(1, "fail", "Stop", &["a"]);
    collector.cli(&["policy", "set", "--max-change", "20", "--where", "team=team-a"]).ok();
    agree(0, "pass", "Continue", &[]);
    collector.cli(&["gate", NEW_KERNEL, "--max-change", "6"]).ends(1, "The limit is 6%");
    let gate = collector.get(&format!("rollouts/{NEW_KERNEL}/gate?max_change_pct="));
    assert_eq!(
        (&gate["max_change_pct"], &gate["limits"][0]["max_change_pct"]),
        (&json!(6.0), &json!(20.0))
    );
    assert_eq!(collector.cli(&["plan", "--json"]).json()["max_change_pct"], 6.0);

    // One host that waits, with a stricter rule, holds its whole cohort to that.
    collector.cli(&["policy", "set", "--max-change", "8", "--where", "host=a-7"]).ok();
    agree(1, "fail", "Stop", &["a"]);
    // The slowest figure that is checked, p99, grows by about 170 us.
    collector
        .cli(&["policy", "set", "--max-change", "8", "--where", "host=a-7", "--floor-us", "300"])
        .ok();
    agree(0, "pass", "Continue", &[]);
    assert_eq!(collector.cli(&["policy", "list", "--json"]).json().as_array().unwrap().len(), 3);
    collector.cli(&["policy", "remove", "2"]).ok();
    agree(1, "fail", "Stop", &["a"]);
    collector.cli(&["policy", "remove", "2"]).ends(2, "there is no rule 2");
}

#[test]
fn a_latency_that_fails_the_gate_alerts_though_the_headline_did_not_change() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let receiver = Receiver::register(&collector, &[]);
    // The server's time grows by less than a step alert needs, and the client's leads the verdict.
    let start = now() - 301 * MINUTE;
    for number in 0..8 {
        let mut host = SimulatedHost::new(&format!("a-{number}"), "a", 60_000);
        let mut server = SimulatedHost::new(&format!("server-{number}"), "a", 60_000);
        let report = |minute| {
            if number < 4 && minute == 180 {
                host.install(NEW_KERNEL, 1.0);
                server.median_us *= 1.15;
            }
            let mut timed = server.report(0).measurements.unwrap().streams.remove(0);
            (timed.name, timed.source) = ("redis".into(), "server".into());
            let mut report = host.report(start + minute * MINUTE);
            report.measurements.as_mut().unwrap().streams.push(timed);
            report
        };
        let reports = Vec::from_iter((0..300).map(report));
        host.send(&collector, &reports);
    }
    speed_up_jobs(&collector, &database);
    collector.cli(&["gate", NEW_KERNEL]).ends(1, "of redis");
    let impact = &collector.get(&format!("rollouts/{NEW_KERNEL}"))["impacts"][0];
    assert_eq!((&impact["stream"], &impact["verdict"]), (&json!("query"), &json!("no_change")));

    let alert = receiver.wait_for("it pages", |message| message.event == "alert.firing").alert;
    assert_eq!((&alert["kind"], &alert["stream"]), (&json!("regression"), &json!("redis")));
    assert!((12.0..18.0).contains(&alert["change_pct"].as_f64().unwrap()), "{alert}");
    collector.cli(&["accept", NEW_KERNEL, "--up-to", "25", "--reason", "test"]).ends(0, "pass");
    receiver.wait_for("it resolves", |message| message.event == "alert.resolved");
}

#[test]
fn an_accepted_cost_opens_the_gate_until_it_grows_and_every_turn_is_told_and_recorded() {
    let database = Database::new();
    let collector = Collector::start_with(&[
        "serve",
        "--database-url",
        &database.url,
        "--public-url",
        "https://pw.example/",
    ]);
    let (alerts, deploys) = (
        Receiver::register(&collector, &[]),
        Receiver::routed(&collector, json!({"events": ["gate"]}), &[]),
    );
    let (slack, pager) = (Service::slack(&[]), Service::pagerduty(&[]));
    collector.post(
        "webhooks",
        json!({"url": slack.url, "format": "slack", "events": ["alerts", "gate"]}),
    );
    collector.post("webhooks", json!({"url": pager.url, "routing_key": ROUTING_KEY}));
    send_cohort(&collector, "a", 1.4);
    send_cohort(&collector, "b", 1.0);
    collector.await_rollups(&database, false);
    speed_up_jobs(&collector, &database);
    let decided = |decision: &str| {
        until(decision, || {
            deploys.messages().last().is_some_and(|last| last.alert["decision"] == decision)
        })
    };
    decided("fail");
    let link = format!("https://pw.example/rollouts/{NEW_KERNEL}?cohort=a");
    let fired =
        alerts.wait_for("the verdict pages", |message| message.alert["kind"] == "regression").alert;
    assert_eq!((&fired["url"], &fired["gate"]["decision"]), (&json!(link), &json!("fail")));
    let text = eventually("Slack hears", || {
        slack
            .accepted()
            .iter()
            .map(|body| body["text"].to_string())
            .find(|text| text.contains("is a regression"))
    });
    let places = [
        "is a regression",
        "The gate fails",
        " hosts patched",
        "First: Patch no more",
        &link,
        "Evidence",
    ]
    .map(|words| text.find(words).expect(&text));
    assert!(places.is_sorted(), "{text}");
    let event = eventually("PagerDuty hears", || {
        let gate = |event: &Value| event["payload"]["custom_details"]["gate"].to_string();
        pager.accepted().into_iter().find(|event| gate(event).contains("The gate fails"))
    });
    assert!(!event["payload"]["summary"].to_string().contains("The gate"), "a title cannot change");
    assert_eq!(event["links"][0]["href"], link);

    let accept = |up_to, selector| {
        collector.cli(&[
            "accept",
            NEW_KERNEL,
            "--up-to",
            up_to,
            "--where",
            selector,
            "--reason",
            "=security <b>first</b>",
        ])
    };
    accept("60", "team=nobody").ends(2, "check its spelling");
    accept("60", "instance_type=b").ends(0, "STOP");
    accept("60", "instance_type=a").ends(0, "GO");
    decided("pass");
    until("Slack hears of the pass", || {
        slack
            .accepted()
            .iter()
            .any(|body| body["text"].as_str().unwrap().contains("patched.\nThe gate passes"))
    });
    until("every alert resolves", || firing(&collector).is_empty());
    collector.cli(&["gate", NEW_KERNEL, "--max-change", "5"]).ends(1, "own limit of 5% overrides");
    accept("30", "instance_type=a").ends(0, "The limit is 30%");
    decided("fail");
    until("it pages again", || firing(&collector) == ["a"]);
    collector.cli(&["accept", NEW_KERNEL, "--withdraw"]).ends(0, "The limit is 5%");
    collector.cli(&["note", NEW_KERNEL, "Asked the vendor.\nTicket 7."]).ok();

    let entries = timeline(&collector);
    for (kind, by) in [
        ("wave", None),
        ("gate", None),
        ("alert", None),
        ("resolved", None),
        ("accepted", Some("local admin")),
        ("withdrawn", Some("local admin")),
        ("note", Some("local admin")),
    ] {
        assert!(
            entries.iter().any(|entry| entry["kind"] == kind && entry["by"].as_str() == by),
            "{kind}: {entries:?}"
        );
    }
    assert!(
        page(&collector, &format!("rollouts/{NEW_KERNEL}/report"))
            .contains("=security &lt;b&gt;first")
    );
    collector
        .cli(&["report", NEW_KERNEL, "--full"])
        .ends(0, "[local admin] Asked the vendor. Ticket 7.");
    assert!(deploys.messages().iter().all(|message| message.event == "gate.changed"));
    assert!(alerts.messages().iter().all(|message| message.event.starts_with("alert.")));
    let paging = json!({"url": pager.url, "routing_key": ROUTING_KEY, "events": ["gate"]});
    collector.send("POST", "webhooks", &paging).is_problem(400, "only json and slack");
}

#[test]
fn a_dismissed_rollout_is_quiet_until_it_is_restored_or_spreads() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let mut hosts = send_cohort(&collector, "a", 1.4);
    speed_up_jobs(&collector, &database);
    let dismiss = || {
        until("it alerts", || firing(&collector) == ["a"]);
        collector.cli(&["dismiss", NEW_KERNEL, "--reason", "a trial"]).ok();
        until("it is quiet", || firing(&collector).is_empty());
    };
    dismiss();
    assert_eq!(collector.items("alerts")[0]["resolution"], "Its rollout was dismissed: a trial");
    collector.cli(&["gate", "--all"]).ends(3, "No rollout is in progress");
    collector.cli(&["gate", NEW_KERNEL]).ends(1, "is dismissed");
    collector.cli(&["rollouts"]).ends(0, "dismissed");
    collector.cli(&["restore", NEW_KERNEL]).ok();
    collector.cli(&["restore", NEW_KERNEL]).ends(2, "is not dismissed");
    collector.cli(&["dismiss", NEW_KERNEL, "--reason", " "]).ends(2, "reason is empty");
    dismiss();
    let patched = hosts[0].host.fingerprint.clone();
    for host in &mut hosts[4..] {
        host.host.fingerprint = patched.clone();
        let report = host.report(now() - 1000);
        host.send(&collector, &[report]);
    }
    until("it is watched again", || {
        timeline(&collector)
            .iter()
            .any(|entry| entry["text"] == "Restored, since it has spread from 4 to 8 hosts.")
    });
}

#[test]
fn one_mark_is_taken_back_and_the_others_stay() {
    let database = Database::new();
    let collector = Collector::start(&database);
    for name in ["a", "b", "c"] {
        let mut host = SimulatedHost::new(name, "i3", 10_000);
        let report = host.report(now() - MINUTE);
        host.send(&collector, &[report]);
    }
    collector
        .cli(&["mark", "firmware", "--at", "now", "--where", "host=d"])
        .ends(2, "no host has host=d");
    for (at, host) in [
        ("2024-01-03", "host=a"),
        ("2024-01-05T10:00:00Z", "host=b"),
        ("2024-01-05T10:00:00Z", "host=c"),
    ] {
        collector.cli(&["mark", "firmware", "--at", at, "--where", host]).ok();
    }
    collector
        .cli(&["mark", "firmware", "--remove", "--at", "2024-01-04"])
        .ends(2, "it has: 2024-01-03 where host=a");
    collector.cli(&["mark", "firmware", "--remove", "--at", "2024-01-03"]).ok();
    collector.cli(&["mark", "firmware", "--remove", "--where", "host=c"]).ok();
    assert_eq!(
        collector.items("rollouts/firmware/marks"),
        [json!({"id": 2, "at": "2024-01-05T10:00:00Z", "where": {"host": "b"}})]
    );
    assert_eq!(collector.get("rollouts/firmware")["started_at"], "2024-01-05T10:00:00Z");
    collector.send("DELETE", "rollouts/firmware/marks/2", &Value::Null).ok();
    assert_eq!(collector.items("rollouts").len(), 0);
}

#[test]
fn costs_compound_over_rollouts_in_percent_hosts_and_money() {
    let (database, folder) = (Database::new(), tempfile::tempdir().unwrap());
    let config = folder.path().join("config.toml");
    std::fs::write(&config, "[prices]\na = 2.0").unwrap();
    let collector = Collector::start_with(&[
        "serve",
        "--database-url",
        &database.url,
        "--config",
        config.to_str().unwrap(),
    ]);
    // Every host pays 10% for the first kernel, and half of them 20% for the second.
    send_type(&collector, "a", 8, |host, number, minute| {
        for (at, kernel, factor) in [
            (60 + 50 * (number as i64 / 4), "6.1.0-48", 1.1),
            (if number % 2 == 0 { 220 } else { -1 }, NEW_KERNEL, 1.2),
        ] {
            if minute == at {
                host.install(kernel, factor);
                host.cpu_factor *= factor;
            }
        }
    });
    for rollout in ["6.1.0-48", NEW_KERNEL] {
        collector.cli(&["gate", rollout]).ends(1, "fail");
    }
    let total = |history: Value| history["instance_types"][0].clone();
    let cost = total(collector.cli(&["rollouts", "--json"]).json());
    assert_near(&cost["cost_pct"], 21.0, 1.5);
    assert_near(&cost["cpu_pct"], 21.0, 2.0);
    assert_near(&cost["hosts_spent"], 8.0 * 0.21 / 1.21, 0.15);
    assert_near(&cost["cost_per_month"], cost["hosts_spent"].as_f64().unwrap() * 2.0 * 730.0, 0.01);
    assert_near(&cost["steps"][0]["cost_pct"], 10.0, 1.0);
    assert_near(
        &total(collector.get(&format!("history?since={}", rfc3339(now() - 100 * MINUTE))))["cost_pct"],
        10.0,
        1.0,
    );
    assert_eq!(collector.cli(&["rollouts", "--csv"]).ok().lines().count(), 3);
    collector.cli(&["dismiss", "6.1.0-48", "--reason", "a trial"]).ok();
    assert_near(&total(collector.get("history"))["cost_pct"], 10.0, 1.0);
}

#[test]
fn a_rule_that_matches_no_host_is_stored_with_a_warning() {
    let database = Database::new();
    let set = ["policy", "set", "--max-change", "1", "--where", "rol=replica"];
    Collector::start(&database).cli(&set).ends(0, "check their spelling");
}
