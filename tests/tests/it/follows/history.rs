//! Verdicts from the backfilled history of a simulated fleet, with no agent.

use std::fmt::Write;

use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::SimulatedHost;
use patchwatch_tests::prometheus::Prometheus;
use patchwatch_tests::receiver::Receiver;
use patchwatch_tests::{HOUR, MINUTE, now};
use serde_json::{Value, json};

use super::{METRIC, add, total};
use crate::assert_near;

const OLD: &str = "6.1.0-47";
const EDGES: [f64; 5] = [0.00025, 0.0005, 0.001, 0.0025, 0.005];

/// An instance type, its new kernel, what that costs, and for how many hours half of its hosts have had it.
const KINDS: [(&str, &str, f64, std::ops::Range<i64>); 4] = [
    ("i3", "6.1.0-50", 1.08, 0..8),
    // These two cross the edge of a bucket: the first at its patch, and the second with none.
    ("r3", "6.1.0-51", 1.012, 0..8),
    ("m5", OLD, 1.02, 0..2),
    // This one was rolled back long ago.
    ("c5", "6.1.0-52", 1.4, 14..22),
];

/// 30 hours up to `end`, of six hosts of each type. Each minute's requests all take the same time.
fn history(end: i64) -> String {
    let (mut text, mut rng) = (String::new(), fastrand::Rng::with_seed(1));
    for (group, (kind, release, cost, hours)) in KINDS.iter().enumerate() {
        for number in 0..6 {
            let client = format!("pod=\"api\",server_address=\"{kind}-{number}.internal:5432\"");
            let node = format!("instance=\"10.0.{group}.{number}:9100\"");
            let (mut below, mut sum, mut cpu, mut boot) = ([0.0; 6], 0.0, [0.0; 2], (OLD, 0));
            for time in (end - 30 * HOUR..=end).step_by(MINUTE as usize) {
                let is_patched = number < 3 && hours.contains(&((end - time) / HOUR));
                let kernel = if is_patched { *release } else { OLD };
                if kernel != boot.0 {
                    (boot, cpu) = ((kernel, time / 1000), [0.0; 2]);
                }
                let seconds =
                    0.000_994 * (0.997 + 0.006 * rng.f64()) * if is_patched { *cost } else { 1.0 };
                let (requests, time) = (f64::from(rng.u32(59_000..61_000)), time / 1000);
                sum += requests * seconds;
                for (count, edge) in below.iter_mut().zip(EDGES.into_iter().chain([f64::INFINITY]))
                {
                    *count += if seconds <= edge { requests } else { 0.0 };
                    let le = edge.to_string().replace("inf", "+Inf");
                    writeln!(text, "{METRIC}_bucket{{{client},le=\"{le}\"}} {count} {time}")
                        .unwrap();
                }
                cpu = [cpu[0] + 18.0, cpu[1] + 42.0];
                let facts = format!(
                    "nodename=\"{kind}-{number}\",instance_type=\"{kind}\",release=\"{kernel}\""
                );
                let flaw = "codename=\"meltdown\",state=\"mitigation\",mitigation=\"PTI\"";
                for (series, value) in [
                    (format!("{METRIC}_count{{{client}}}"), below[5]),
                    (format!("{METRIC}_sum{{{client}}}"), sum),
                    (format!("node_uname_info{{{node},{facts}}}"), 1.0),
                    (format!("node_cpu_vulnerabilities_info{{{node},{flaw}}}"), 1.0),
                    (format!("node_boot_time_seconds{{{node}}}"), (boot.1 + rng.i64(0..2)) as f64),
                    (format!("node_cpu_seconds_total{{{node},cpu=\"0\",mode=\"user\"}}"), cpu[0]),
                    (format!("node_cpu_seconds_total{{{node},cpu=\"0\",mode=\"idle\"}}"), cpu[1]),
                ] {
                    writeln!(text, "{series} {value} {time}").unwrap();
                }
            }
        }
    }
    text
}

#[test]
fn history_alone_gives_the_cost_a_failed_gate_and_one_webhook_and_an_agent_takes_over() {
    let end = now() / MINUTE * MINUTE - 20_000;
    // Its limit on samples is so low that batches must be split.
    let Some(mut server) = Prometheus::start(&history(end), "", &["--query.max-samples=20000"])
    else {
        return;
    };
    let database = Database::new();
    let collector = Collector::start(&database);
    let receiver = Receiver::register(&collector, &[]);
    let report_as = |name: &str, kernel: &str| {
        let mut agent = SimulatedHost::new(name, "", 60_000);
        agent.host.instance_type = None;
        let print = agent.host.fingerprint.as_mut().unwrap();
        (print.kernel, print.boot_options) = (Some(kernel.into()), vec!["pti=on".into()]);
        let reports = agent.reports(now() - MINUTE, now() - 1);
        agent.send(&collector, &reports);
    };
    report_as("i3-5", OLD);

    add(&collector, &server, "a", &["--histogram", "no_such"]).ends(2, "no recent series");
    add(&collector, &server, "a", &["--histogram", METRIC, "--host-label", "db"])
        .ends(2, "server_address");
    add(&collector, &server, "a", &["--histogram", METRIC, "--selector", "pod="])
        .ends(2, "refused it");
    add(&collector, &server, "a", &["--histogram", METRIC]).ends(0, "Following 24 hosts. `");
    add(&collector, &server, "a", &["--histogram", METRIC]).ends(2, "already");

    let impact = collector.get("rollouts/6.1.0-50")["impacts"][0].take();
    assert_eq!((&impact["metric"], &impact["stream"]), (&json!("latency_mean"), &json!(METRIC)));
    assert_near(&impact["change_pct"], 8.0, 0.3);
    collector.cli(&["gate", "6.1.0-50"]).ends(1, "The limit is 5%");
    collector.cli(&["gate", "6.1.0-51"]).ends(0, "pass");
    receiver
        .wait_for("the regression is announced", |message| message.alert["rollout"] == "6.1.0-50");
    assert_eq!(receiver.messages().len(), 1);
    assert_eq!(collector.items("alerts").len(), 1);
    for kind in ["r3", "m5"] {
        let steps = format!(
            "instance-types/{kind}/steps?from={}",
            patchwatch_tests::rfc3339(end - 30 * HOUR)
        );
        assert_eq!(collector.items(&steps), Vec::<Value>::new());
    }

    let host = collector.get("hosts/i3-0.internal");
    assert_eq!(
        (&host["agentless"], &host["kernel"], &host["pti"]),
        (&json!(true), &json!("6.1.0-50"), &json!(true))
    );
    assert_near(&collector.items("hosts/i3-0.internal/cpus")[0]["busy_pct"], 30.0, 0.1);
    let of_type = collector.items("instance-types/m5/latency").remove(0);
    assert_eq!(of_type["source"], "prometheus");
    assert_near(&of_type["percentile_error_pct"], 155.0, 1.0);
    // A host that had its agent first has the whole stream too, and its instance type.
    assert_near(&total(&collector, "i3-5", METRIC)["count"], 1800.0 * 60_000.0, 200_000.0);
    assert_eq!(collector.get("hosts/i3-5")["instance_type"], "i3");

    report_as("i3-0", "6.1.0-50");
    collector.get("rollouts");
    let host = collector.get("hosts/i3-0.internal");
    assert_eq!((&host["agentless"], &host["instance_type"]), (&json!(false), &json!("i3")));
    let kinds = |host: &str| {
        Vec::from_iter(
            collector.items(&format!("hosts/{host}/events")).iter().map(|one| one["kind"].clone()),
        )
    };
    assert_eq!((kinds("i3-0.internal"), kinds("i3-5")), (vec![json!("patched")], Vec::new()));
    assert_eq!(collector.items("hosts").len(), 24);

    server.process.stop(patchwatch_tests::process::Signal::SIGKILL);
    patchwatch_tests::until("the follow fails", || {
        database.sql("UPDATE follows SET due = now()");
        collector.get("follows/a")["state"] == "failing"
    });
    collector.cli(&["gate", "6.1.0-51"]).ends(3, "follow a has a problem: cannot reach Prometheus");
}
