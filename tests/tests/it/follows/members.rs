//! Followed hosts as members of a fleet: their roles, their permits, their names and their agents.

use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, OLD_KERNEL, SimulatedHost};
use patchwatch_tests::process::Signal;
use patchwatch_tests::prometheus::{Prometheus, Sample, Written};
use patchwatch_tests::{MINUTE, now, until};
use serde_json::json;

use super::{History, METRIC, add, total};

fn add_host(history: &mut History, name: &str, labels: &str) {
    let node =
        format!("instance=\"{name}:9100\",nodename=\"{name}\",release=\"{OLD_KERNEL}\"{labels}");
    history.add(&format!("node_uname_info{{{node}}}"), |_| Some(1.0));
    history
        .add_timings(METRIC, &format!("server=\"{name}\""), |minute| Some(100.0 * minute as f64));
}

#[test]
fn roles_and_lag_come_from_the_exporters_and_a_permit_sees_a_switchover_at_once() {
    let mut history = History::of_minutes(30);
    for number in 0..3 {
        let (name, follows) = (format!("pg-{number}"), f64::from(number != 1));
        // The label was true when the targets were written.
        add_host(&mut history, &name, if number == 0 { ",role=\"leader\"" } else { "" });
        let target = format!("instance=\"{name}:9187\",cluster=\"orders\",env=\"prod\"");
        for (series, value) in [
            ("pg_up", 1.0),
            ("pg_replication_is_replica", follows),
            ("pg_replication_lag_seconds", 0.0),
        ] {
            history.add(&format!("{series}{{{target}}}"), |_| Some(value));
        }
    }
    let Some(server) = Prometheus::start(&history.text, "", &[]) else { return };
    let database = Database::new();
    let collector = Collector::start(&database);
    add(&collector, &server, "a", &["--histogram", METRIC, "--history", "1h"])
        .ends(0, "Found 2 roles: primary, replica");
    let labels = |name: &str| collector.get(&format!("hosts/{name}"))["labels"].take();
    until("the roles are known", || labels("pg-1")["role"] == "primary");
    assert_eq!(labels("pg-0"), json!({"cluster": "orders", "env": "prod", "role": "replica"}));

    let first = collector.cli(&["start", NEW_KERNEL, "--where", "env=prod", "--json"]).json()["next"]["hosts"][0].take();
    let first = first.as_str().unwrap();
    assert_ne!(first, "pg-1");
    collector.cli(&["permit", first]).ends(0, "may be patched");
    // A query that tells of a switchover stands in for samples that no round has read yet.
    database.sql("UPDATE follows SET due = now() + interval '1 hour', settings = settings || '{\"role_query\": \"1 - pg_replication_is_replica\"}'");
    collector.cli(&["permit", first]).ends(3, "has just changed its role");

    // The exporter goes with its database, and node_exporter stays.
    let others = history.text.lines().filter(|line| !line.contains("pg-1:9187"));
    let later =
        Prometheus::start(&String::from_iter(others.map(|line| format!("{line}\n"))), "", &[])
            .unwrap();
    let url = json!({"url": later.api.url});
    database.sql(&format!("UPDATE follows SET settings = settings - 'role_query' || '{url}'"));
    collector.cli(&["permit", first]).ends(3, "cannot see pg-1's database");
}

#[test]
fn an_outage_of_thirty_hours_loses_nothing() {
    let (mut history, database) = (History::of_minutes(31 * 60), Database::new());
    add_host(&mut history, "db", "");
    let Some(server) = Prometheus::start(&history.text, "", &[]) else { return };
    let mut collector = Collector::start(&database);
    add(&collector, &server, "a", &["--histogram", METRIC, "--history", "10m"]).ok();
    collector.process.stop(Signal::SIGKILL);
    // As if it had stopped then, with the host a few steps ahead of the follow, as it always is.
    let stopped = (now() - 30 * 60 * MINUTE) / (5 * MINUTE) * 5 * MINUTE + MINUTE;
    let at = format!("to_timestamp({})", stopped / 1000);
    database.sql(&format!(
        "UPDATE follows SET until = {at} - interval '9 minutes', due = now();
         UPDATE followed_streams SET until = {at}; UPDATE ledgers SET scraped_until = {at}"
    ));
    collector.restart();
    until("it has caught up", || collector.get("follows/a")["state"] == "following");
    let end = (stopped + 20 * 60 * MINUTE) / (60 * MINUTE) * 60 * MINUTE;
    let [from, to] = [stopped - 120 * MINUTE, end].map(patchwatch_tests::rfc3339);
    let counted = collector.items(&format!("hosts/db/latency?from={from}&to={to}")).remove(0);
    assert_eq!(counted["count"], 100 * (end - stopped) / MINUTE);
}

#[test]
fn a_host_keeps_its_follow_through_a_rename_and_returns_to_it_when_its_agent_is_gone() {
    let Some(server) = Prometheus::start("", "", &[]) else { return };
    let database = Database::new();
    let collector = Collector::start(&database);
    let mut count = 0.0;
    let mut scrape = || {
        count += 1.0;
        let uname = Written::new("node_uname_info", &[("instance", "db"), ("release", OLD_KERNEL)]);
        let timings = ["count", "sum"]
            .map(|part| Written::new(&format!("{METRIC}_{part}"), &[("server", "db")]));
        let mut all = Vec::from_iter(timings.into_iter().chain([uname]));
        all.iter_mut().for_each(|series| series.samples.push(Sample { value: count, time: now() }));
        server.write(all);
    };
    scrape();
    add(
        &collector,
        &server,
        "a",
        &["--histogram", METRIC, "--step", "1s", "--history", "1m", "--no-wait"],
    )
    .ok();
    let mut comes = |is_agentless: bool| {
        until("the host has changed hands", || {
            scrape();
            collector.items("hosts").first().is_some_and(|host| host["agentless"] == is_agentless)
        });
    };
    comes(true);
    collector.cli(&["host", "rename", "db", "orders-1"]).ok();
    for _ in 0..2 {
        let mut agent = SimulatedHost::new("db", "i3", 100);
        let report = agent.report(now());
        agent.send(&collector, &[report]);
        assert_eq!(collector.get("hosts/orders-1")["agentless"], false);
        comes(true);
    }
    assert_eq!(collector.items("hosts").len(), 1);
    assert!(total(&collector, "orders-1", METRIC)["count"].as_u64() > Some(10));
}
