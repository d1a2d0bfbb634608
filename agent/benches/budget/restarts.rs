//! Server CPU per request with the agent and with no agent at all, in alternating seconds.
//!
//! It assumes less than `overhead`, and on a shared machine it is far less precise.

use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::load::Load;
use crate::statistics::{mean, trimmed_mean};
use crate::support::agent::{Agent, reporting};
use crate::support::collector::MockCollector;
use crate::usage;

/// One interval, so every round pays for a window, the canaries and a report. That is more than
/// the default interval pays for them.
const ROUND: Duration = Duration::from_secs(1);
/// The agent starts with its hooks on, and looks at their cost after 100 ms.
const SETTLE: Duration = Duration::from_millis(130);

pub(crate) fn run(load: &Load, seconds: u64, flags: &str) {
    let (collector, state) = (MockCollector::start(None), tempfile::tempdir().unwrap());
    let flags =
        format!("--interval 1s --statsd 127.0.0.1:0 {} {} {flags}", load.watch(), load.probe);
    sleep(ROUND);
    let servers = usage::with_children(load.server.process.0.id());
    let cpu_per_request = || {
        let read =
            || (servers.iter().map(|&pid| usage::cpu(pid)).sum::<f64>(), usage::round_trips());
        let before = read();
        sleep(ROUND);
        let after = read();
        (after.0 - before.0) / (after.1 - before.1)
    };
    let with_agent = || {
        let agent = Agent::start(&mut reporting(&collector.url, state.path(), &flags));
        sleep(SETTLE);
        let cost = cpu_per_request();
        agent.kill();
        cost
    };

    let (began, mut changes, mut without) = (Instant::now(), Vec::new(), Vec::new());
    while began.elapsed().as_secs() < seconds {
        // The order alternates, so that drift cancels.
        let (on, off) = if changes.len() % 2 == 0 {
            (with_agent(), cpu_per_request())
        } else {
            let off = cpu_per_request();
            (with_agent(), off)
        };
        changes.push(100.0 * (on / off).ln());
        without.push(off * 1e6);
    }
    println!("change in each pair, %: {changes:.2?}");
    println!(
        "{} pairs; {:.2} us of server CPU per request without the agent",
        changes.len(),
        mean(&without)
    );
    // Whole pairs are trimmed, so a cost that every round pays stays in.
    for (name, trim) in [("mean", 0.0), ("20% trimmed mean", 0.2)] {
        let (middle, margin) = trimmed_mean(&changes, trim);
        let [middle, low, high] =
            [middle, middle - margin, middle + margin].map(|log| 100.0 * (log / 100.0).exp_m1());
        println!("{name}: {middle:+.2}% (95% interval {low:+.2} to {high:+.2})");
    }
}
