//! Real Postgres clusters are patched standby first, under load.
//!
//! It times real requests, so it is a program of its own, which Cargo runs apart from the rest.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail them by panicking")]

use std::process::Command;

use patchwatch_tests::agent::Agent;
use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::node::Node;
use patchwatch_tests::database::{Database, postgres_program};
use patchwatch_tests::process::Process;
use patchwatch_tests::receiver::Receiver;
use patchwatch_tests::{cannot_run, until};

/// A primary takes three times as long as a standby. Both make many system calls.
const QUERY: &str = "SELECT pg_sleep(CASE WHEN pg_is_in_recovery() THEN 0.02 ELSE 0.06 END),
    (SELECT count(pg_stat_file('PG_VERSION' || left('', n))) FROM generate_series(1, 600) n);";

/// Each commits, and so waits for a synchronous standby.
const WRITE: &str = "SELECT pg_sleep(0.005), pg_logical_emit_message(true, 'test', '');";

fn load(collector: &Collector, node: &Node, query: &str) -> Process {
    let script = collector.home.path().join("query.sql");
    std::fs::write(&script, query).unwrap();
    let mut pgbench = Command::new(postgres_program("pgbench"));
    Process::spawn(
        pgbench.args(["-n", "-c", "4", "-R", "40", "-T", "600", "-f"]).arg(script).arg(node.url()),
    )
}

fn agent(collector: &Collector, name: &str, node: &Node) -> Agent {
    let flags = format!(
        "--interval 400ms --watch-port postgres={} --no-canaries --overhead-budget off",
        node.port
    );
    Agent::start(name, &collector.url, &Vec::from_iter(flags.split(' ')))
}

fn wait(collector: &Collector, intervals: i64) {
    let reports =
        || collector.items("hosts").iter().filter_map(|host| host["reports"].as_i64()).min();
    let later = reports().unwrap_or(0) + intervals;
    until("enough reports have come", || reports() >= Some(later));
}

#[test]
fn a_synchronous_standby_with_slow_fsync_fails_the_gate_and_its_plain_restart_pages_nobody() {
    if !nix::unistd::Uid::effective().is_root() {
        return cannot_run("server-side latency needs root");
    }
    let database = Database::new();
    let collector = Collector::start(&database);
    let primary = Node::start(None);
    let mut standby = Node::start(Some(&primary));
    primary.wait_for_standby();
    let _load = load(&collector, &primary, WRITE);
    let _agents =
        [("a", &primary), ("b", &standby)].map(|(name, node)| agent(&collector, name, node));
    wait(&collector, 40);
    standby.restart(false);
    wait(&collector, 50);
    assert_eq!(collector.items("alerts"), Vec::<serde_json::Value>::new());

    standby.restart_with_slow_fsync();
    collector.cli(&["mark", "patch", "--at", "now", "--where", "host=b"]).ok();
    collector.cli(&["gate", "patch", "--wait", "3m"]).ends(1, "These hosts are not patched");
}

#[test]
fn a_promotion_pages_nobody_and_a_slowed_node_fails_the_gate() {
    if !nix::unistd::Uid::effective().is_root() {
        return cannot_run("server-side latency needs root");
    }
    let database = Database::new();
    let collector = Collector::start(&database);
    let receiver = Receiver::register(&collector, &[]);
    let mut a = Node::start(None);
    let b = Node::start(Some(&a));
    let mut loads = [&a, &b].map(|node| load(&collector, node, QUERY));
    let _agents = [("a", &a), ("b", &b)].map(|(name, node)| agent(&collector, name, node));
    let wait = |intervals| wait(&collector, intervals);
    let labels = |name: &str| {
        ["a", "b"].map(|host| collector.get(&format!("hosts/{host}"))["labels"][name].clone())
    };
    wait(60);
    assert_eq!(labels("role"), ["primary", "replica"]);
    assert!(labels("cluster")[0].is_string() && labels("cluster")[0] == labels("cluster")[1]);
    collector.cli(&["mark", "patch", "--at", "now", "--where", "host=b"]).ok();
    wait(15);

    a.hand_over(&b);
    loads[0] = load(&collector, &a, QUERY);
    until("the roles follow", || labels("role") == ["replica", "primary"]);
    assert_eq!(collector.items("hosts/b/events")[0]["kind"], "role_changed");
    until("the promotion shows as a step", || {
        collector
            .items("hosts/b/steps?metric=latency_p50")
            .iter()
            .any(|step| step["role_changed"] == true && step["change_pct"].as_f64() > Some(100.0))
    });
    wait(10);
    let alerts = collector.items("alerts");
    assert!(alerts.is_empty() && receiver.messages().is_empty(), "{alerts:#?}");
    assert_ne!(collector.get("rollouts/patch/gate")["decision"], "fail");

    a.restart(true);
    collector.cli(&["mark", "patch", "--at", "now", "--where", "host=a"]).ok();
    loads[0] = load(&collector, &a, QUERY);
    wait(20);
    // Whichever is sure first decides: the mean, or a percentile.
    let gate = collector.cli(&["gate", "--wait", "3m"]);
    gate.ends(1, "fail latency unlabelled hosts (replica): ");
    gate.ends(1, "latency of postgres is up");
}
