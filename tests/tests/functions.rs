//! The real agent profiles real databases, and the collector names what made them slower.
//!
//! It needs the machine's cores, so it is a program of its own, which Cargo runs apart from the rest.

#![allow(clippy::unwrap_used, reason = "helpers of tests fail them by panicking")]

use std::process::Command;

use patchwatch_tests::agent::Agent;
use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::node::Node;
use patchwatch_tests::database::{Database, postgres_program};
use patchwatch_tests::process::{Process, free_port};
use patchwatch_tests::{cannot_run, eventually, now, redis, rfc3339, until};

#[test]
fn a_seccomp_filter_on_redis_is_named_first_and_a_restart_names_nothing() {
    let (port, mut server) = (free_port(), None);
    check(port, |slowed| {
        drop(server.take());
        server = Some(redis::start(port, slowed));
        let flags = format!("-p {port} -c 1 -t get -n 100000000 -q");
        Process::spawn(Command::new("redis-benchmark").args(flags.split(' ')))
    });
}

#[test]
fn a_seccomp_filter_on_postgres_is_named_first_and_a_restart_names_nothing() {
    let (mut node, script) = (Node::start(None), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&script, "SELECT count(*) FROM pg_am;").unwrap();
    check(node.port, |slowed| {
        node.restart(slowed);
        let mut pgbench = Command::new(postgres_program("pgbench"));
        Process::spawn(pgbench.args(["-n", "-T", "600", "-f"]).arg(script.path()).arg(node.url()))
    });
}

/// `restart` starts the database anew, with the filter or without it, and returns its load.
fn check(port: u16, mut restart: impl FnMut(bool) -> Process) {
    if !nix::unistd::Uid::effective().is_root() {
        return cannot_run("profiles need root");
    }
    let database = Database::new();
    let collector = Collector::start(&database);
    let mut load = restart(false);
    let flags = ["--interval", "300ms", "--watch-port", &format!("db={port}"), "--no-canaries"];
    let _agent = Agent::start("db-1", &collector.url, &flags);
    let reports =
        || collector.items("hosts").first().and_then(|host| host["reports"].as_i64()).unwrap_or(0);
    // Runs a while, and returns the database's CPU for a request by the kernel's own accounting.
    let run = || {
        let (began, first) = (now(), reports());
        until("there are enough reports", || reports() > first + 70);
        let path =
            format!("hosts/db-1/series?metric=cpu_per_request&from={}", rfc3339(began + 3000));
        let points = collector.items(&path)[0]["points"].as_array().unwrap().clone();
        let mut values =
            Vec::from_iter(points.iter().map(|point| point["value"].as_f64().unwrap()));
        values.sort_by(f64::total_cmp);
        values[values.len() / 2]
    };
    run();
    let [plain_us, slowed_us] = [("restart", false), ("seccomp", true)].map(|(name, slowed)| {
        collector.cli(&["mark", name, "--at", "now"]).ok();
        load = restart(slowed);
        run()
    });

    let costs = |rollout: &str| {
        collector.get(&format!("rollouts/{rollout}"))["explanations"][0]["functions"].clone()
    };
    let first = eventually("a function is named", || costs("seccomp")["functions"].get(0).cloned());
    let (named_us, measured_us) = (first["added_us"].as_f64().unwrap(), slowed_us - plain_us);
    println!(
        "{} got {named_us:.1} us slower, and a request {measured_us:.1} us",
        first["function"]
    );
    assert_eq!(first["family"], "seccomp", "{:#}", costs("seccomp"));
    assert!((named_us / measured_us - 1.0).abs() < 1.0 / 3.0, "{named_us} against {measured_us}");
    assert_eq!(costs("restart")["functions"].get(0), None);
    collector.cli(&["report", "seccomp", "--full"]).ends(0, "seccomp filters");
}
