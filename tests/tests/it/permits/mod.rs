//! Started rollouts and their permits, on simulated fleets.

mod fleet;
mod model;
mod redis;

use patchwatch_tests::collector::{Collector, Run, run};
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, OLD_KERNEL};
use patchwatch_tests::play::{play, token};
use patchwatch_tests::process::program;
use patchwatch_tests::{eventually, until};
use serde_json::{Value, json};

use self::fleet::Fleet;

fn cli(collector: &Collector, line: &str) -> Run {
    collector.cli(&Vec::from_iter(line.replace("NEW", NEW_KERNEL).split(' ')))
}

/// Asks until the answer has this exit status and these words.
#[track_caller]
fn comes(collector: &Collector, line: &str, code: i32, words: &str) {
    let mut last = String::new();
    until(&format!("`{line}` says {words}"), || {
        let answer = cli(collector, line);
        if answer.out != last {
            println!("{line}: {}{}", answer.out, answer.err);
            last.clone_from(&answer.out);
        }
        answer.code == code && answer.out.contains(words)
    });
}

fn next_hosts(collector: &Collector) -> Vec<String> {
    let next = cli(collector, "next NEW --json --wait 5m").json();
    serde_json::from_value(next["hosts"].clone()).unwrap()
}

#[test]
fn a_cluster_goes_one_member_at_a_time_and_its_primary_only_after_a_switchover() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let fleet = Fleet::of("a0 a1 a2");
    fleet.report_during(std::slice::from_ref(&collector), || {
        cli(&collector, "permit a1").ends(3, "No rollout has been started");
        cli(&collector, "start NEW --max-change 50").ends(0, "0 of 3 hosts patched");
        assert_eq!(next_hosts(&collector), ["a1"]);
        cli(&collector, "permit a0").ends(3, "");

        fleet.get("a2").lag_ms = 69_000.0;
        comes(&collector, "next NEW", 3, "a2 is 69 seconds behind");
        cli(&collector, "permit a1").ends(3, "Not now");
        fleet.get("a2").lag_ms = 5.0;
        cli(&collector, "pause NEW --reason lunch").ok();
        cli(&collector, "permit a1").ends(3, "It is paused: lunch");
        cli(&collector, "resume NEW").ok();

        for (host, other) in [("a1", "a2"), ("a2", "a0")] {
            (0..2).for_each(|_| comes(&collector, &format!("permit {host}"), 0, "may be patched"));
            cli(&collector, &format!("permit {other}")).ends(3, "Not now");
            fleet.get(host).host.install(NEW_KERNEL, 1.0);
            comes(&collector, &format!("permit {host} --returned"), 0, "holds no permit");
            cli(&collector, &format!("permit {host}")).ends(4, "patched already");
        }
        comes(&collector, "permit a0", 5, "a0 is the primary");
        fleet.get("a0").label("role", "replica");
        fleet.get("a1").label("role", "primary");

        // The agent asks with its own token.
        let mut agent = program("patchwatch-agent", collector.home.path());
        agent.args(["permit", "--wait", "5m", "--name", "a0", "--collector", &collector.url]);
        agent.env("PATCHWATCH_TOKEN", token(&collector, "ingest"));
        until("the agent may go", || run(&mut agent).code == 0);
        fleet.get("a0").host.install(NEW_KERNEL, 1.0);
        comes(&collector, "next NEW", 4, "3 of 3 hosts patched");
        let timeline = collector.items(&format!("rollouts/{NEW_KERNEL}/timeline"));
        let count = |kind: &str| timeline.iter().filter(|entry| entry["kind"] == kind).count();
        let counts = ["started", "paused", "resumed", "permit", "returned", "finished"].map(count);
        assert_eq!(counts, [1, 1, 1, 3, 3, 1], "{timeline:#?}");
        assert_eq!(collector.items("alerts"), Vec::<Value>::new());
    });
}

#[test]
fn a_start_keeps_to_its_scope_its_order_its_windows_and_its_rules() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let fleet = Fleet::of("a0 a1 a2 s0 s1 s2 pair0 pair1 alone newer ubuntu stray");
    ["s0", "s1", "s2"].iter().for_each(|name| fleet.get(name).label("env", "staging"));
    fleet.get("newer").host.install("6.2.0-1", 1.0);
    fleet.get("ubuntu").host.install("5.15.0-91-generic", 1.0);
    fleet.get("stray").label("role", "replica");
    fleet.get("s0").host.host.context.insert("needed_standbys".into(), "s1".into());
    fleet.report_during(std::slice::from_ref(&collector), || {
        let start = |flags: &str| cli(&collector, &format!("start NEW --json {flags}")).json();
        let names = |map: &Value| Vec::from_iter(map.as_object().unwrap().keys().cloned());
        until("every host reports", || names(&start("--seed 0")["held"]).len() == 4);
        let started = start("--first env=staging");
        assert_eq!(names(&started["left_out"]), ["newer", "ubuntu"]);
        assert_eq!(names(&started["held"]), ["alone", "pair0", "pair1", "stray"]);
        assert_eq!(next_hosts(&collector), ["s1"]);
        comes(&collector, "permit s1", 5, "synchronous standby");
        cli(&collector, "permit newer").ends(4, "which is newer");

        let started = start("--standalone --unchecked cluster=pair --unchecked host=stray");
        assert_eq!(started["by_rule"], json!(["alone", "pair0", "pair1"]), "{started:#}");
        assert_eq!(start("--where env=staging")["total"], 3);
        cli(&collector, "permit a1").ends(4, "not in the rollout");
        cli(&collector, "start 6.1.0-50-amd46").ends(2, "no host runs a kernel like");
        cli(&collector, "start NEW --first env=stagign").ends(2, "no host has env=stagign");

        until("it is stuck", || {
            database.sql("UPDATE starts SET step = step || '{\"unchanged_since\": \"2026-01-01T00:00:00Z\"}'");
            collector.get("alerts").to_string().contains("and none went")
        });

        let day = (chrono::Utc::now() + chrono::Days::new(3)).format("%a 02:00-04:00 UTC");
        let flags = ["start", NEW_KERNEL, "--window", &day.to_string(), "--finish-by", "1d"];
        collector.cli(&flags).ends(0, "The next maintenance window opens");
        let is_late = |alert: &Value| alert["summary"].to_string().contains("will miss its deadline");
        let alert = eventually("it is late", || collector.items("alerts").into_iter().find(is_late));
        assert_eq!(alert["kind"], "stuck");
    });
}

#[test]
fn a_host_that_does_not_return_stops_the_rollout_pages_and_is_rolled_back_first() {
    let database = Database::new();
    let collector =
        Collector::start_with(&["serve", "--database-url", &database.url, "--boot-time", "8s"]);
    let fleet = Fleet::of("a0 a1 a2 b0 b1 b2");
    fleet.report_during(std::slice::from_ref(&collector), || {
        cli(&collector, "start NEW --max-change 50").ok();
        let lost = next_hosts(&collector).remove(0);
        let other = if lost.starts_with('a') { "b1" } else { "a1" };
        comes(&collector, &format!("permit {lost}"), 0, "Go");
        fleet.get(&lost).host.install(NEW_KERNEL, 1.0);
        fleet.get(&lost).lag_ms = 60_000.0;
        comes(&collector, "next NEW", 3, "1 of 6 hosts patched");
        fleet.get(&lost).is_up = false;
        comes(&collector, &format!("permit {other}"), 1, &format!("{lost} is not reporting"));
        let firing = || collector.items("alerts?state=firing");
        until("it pages", || firing().iter().any(|alert| alert["kind"] == "down"));
        let stopped = format!(r#"patchwatch_next_step{{decision="stop",rollout="{NEW_KERNEL}""#);
        until("the metrics say so", || collector.metric(&stopped) == 1.0);
        assert_eq!(collector.metric("patchwatch_gate_decision"), 1.0);
        assert_eq!(firing().len(), 1, "{:#?}", firing());

        cli(&collector, &format!("permit {lost} --back --rollout NEW")).ends(1, "--roll-back");
        cli(&collector, "start NEW --roll-back").ends(0, &format!("Next: {lost}."));
        cli(&collector, &format!("permit {other} --rollout NEW")).ends(1, "being rolled back");
        comes(&collector, &format!("permit {lost} --back"), 0, "may be rolled back");
        let mut member = fleet.get(&lost);
        member.host.install(OLD_KERNEL, 1.0);
        (member.is_up, member.lag_ms) = (true, 5.0);
        drop(member);
        comes(&collector, "next NEW --back", 4, "Every host is back");
        until("the alert clears", || firing().is_empty());
    });
}

#[test]
fn the_play_rolls_back_without_waiting_for_a_permit_that_it_never_used() {
    let database = Database::new();
    let collector = Collector::start(&database);
    std::fs::write(collector.home.path().join("inventory"), "[databases]\na0\na1\na2").unwrap();
    let (fleet, token) = (Fleet::of("a0 a1 a2"), token(&collector, "rollout"));
    fleet.report_during(std::slice::from_ref(&collector), || {
        for (rolls_back, code, words) in [(false, 2, "Drain"), (true, 0, "never used")] {
            let variables = json!({
                "patchwatch_rollout": NEW_KERNEL,
                "patch_command": "true",
                "patch_drain_command": "false",
                "patch_rollback": rolls_back,
            });
            run(&mut play(&collector, &token, variables)).ends(code, words);
            assert_eq!(database.number("SELECT count(*) FROM leases"), i64::from(!rolls_back));
        }
    });
}

#[test]
fn a_host_that_boots_unpatched_stops_the_rollout_until_it_is_released() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let fleet = Fleet::of("a0 a1 a2");
    fleet.report_during(std::slice::from_ref(&collector), || {
        cli(&collector, "start NEW").ok();
        comes(&collector, "permit a1", 0, "Go");
        fleet.get("a1").host.reboot();
        comes(&collector, "next NEW", 1, "its patch level has not changed");
        cli(&collector, "permit a1").ends(1, "--release");
        cli(&collector, "permit a1 --release").ok();
        comes(&collector, "next NEW", 0, "Next: a1");
    });
}

#[test]
fn a_gate_for_one_environment_is_not_held_by_anothers_cost_or_silence() {
    let (collector, _database) = crate::gate::fleet(|m| {
        let is_staging = [0, 1, 4].contains(&m.number);
        let env = if is_staging { "staging" } else { "production" };
        m.host.host.labels.insert("env".into(), env.into());
        if is_staging && m.is_patched {
            m.sums.streams[0].sum_us = m.sums.streams[0].sum_us.map(|sum| sum * 1.4);
        }
        m.is_up = m.number != 4 || m.minute < 150;
    });
    cli(&collector, "gate NEW --where env=production").ends(0, "within the limit");
    cli(&collector, "gate NEW --where env=staging").ends(1, "The limit is 5%");
    cli(&collector, "gate NEW --where env=prod").ends(2, "no host has env=prod");
    assert_ne!(cli(&collector, "gate NEW").code, 0);
}

#[test]
fn a_replica_that_comes_back_broken_holds_the_gate_and_keeps_its_permit_with_a_minute_of_history() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let fleet = Fleet::of("a0 a1 a2");
    fleet.report_during(std::slice::from_ref(&collector), || {
        cli(&collector, "start NEW --max-change 50").ok();
        comes(&collector, "permit a1", 0, "may be patched");
        fleet.get("a1").lag_ms = 600_000.0;
        fleet.get("a1").host.install(NEW_KERNEL, 1.0);
        comes(&collector, "gate NEW --full", 3, "or is far behind, on a1");

        fleet.get("a1").label("role", "primary");
        comes(&collector, "gate NEW --full", 3, "as a second primary (a1)");
        comes(&collector, "permit a1 --returned", 3, "as a second primary");

        fleet.get("a1").lag_ms = 5.0;
        fleet.get("a1").label("role", "replica");
        comes(&collector, "permit a1 --returned", 0, "holds no permit");
    });
}
