//! `patchwatch up`: a private Postgres and a local agent that start, stop and start again.

use patchwatch_tests::collector::{Collector, run};
use patchwatch_tests::http::Client;
use patchwatch_tests::process::{Signal, descendants, is_alive, program, signal};
use patchwatch_tests::{eventually, until};

fn reports(collector: &Collector) -> i64 {
    let hosts = collector.cli(&["api", "hosts"]).json();
    assert!(hosts["items"].as_array().unwrap().len() <= 1, "{hosts}");
    hosts["items"][0]["reports"].as_i64().unwrap_or(0)
}

#[test]
fn it_probes_its_own_postgres_leaves_no_process_and_finds_its_data_again() {
    // A long path with a space, in a folder that only this user may enter.
    let parent = tempfile::tempdir().unwrap();
    let folder = parent.path().join(format!("my data {}", "x".repeat(120)));
    let folder = folder.to_str().unwrap();
    let mut collector = Collector::start_with(&["up", "--interval", "200ms", "--data-dir", folder]);
    let host = eventually("this machine reports", || collector.items("hosts").pop());
    let latency = format!("hosts/{}/latency", host["name"].as_str().unwrap());
    until("the probe has timings", || {
        collector
            .items(&latency)
            .iter()
            .any(|s| s["source"] == "probe" && s["p50_us"].as_f64() > Some(0.0))
    });
    let token = std::fs::read_to_string(format!("{folder}/admin-token")).unwrap();
    Client::new(&collector.url, Some(token.trim())).get("tokens");
    let second = ["serve", "--listen", "127.0.0.1:0", "--data-dir", folder];
    run(program("patchwatch", parent.path()).args(second)).ends(2, "another patchwatch is using");

    for ending in [Signal::SIGINT, Signal::SIGTERM, Signal::SIGKILL] {
        let (before, children) = (reports(&collector), descendants(collector.process.pid()));
        assert!(children.len() >= 3, "an agent, and Postgres with its backends");
        let status = collector.process.stop(ending);
        if ending == Signal::SIGKILL {
            until("its children have gone", || !children.iter().any(|&pid| is_alive(pid)));
        } else {
            assert!(status.success() && !children.iter().any(|&pid| is_alive(pid)));
        }
        collector.restart();
        assert!(reports(&collector) >= before);
        until("the same host reports on", || reports(&collector) > before + 1);
    }
    collector.process.stop(Signal::SIGTERM);
}

#[test]
fn a_private_postgres_that_dies_is_started_again() {
    let mut collector = Collector::start_with(&["serve"]);
    collector.cli(&["mark", "kept", "--at", "2018-01-03"]).ok();
    let children = descendants(collector.process.pid());
    children.iter().rev().for_each(|&pid| signal(pid, Signal::SIGKILL));
    until("it has gone", || !children.iter().any(|&pid| is_alive(pid)));
    until("its data is back", || collector.cli(&["report", "kept"]).code == 0);
    assert!(collector.process.stop(Signal::SIGTERM).success());
}
