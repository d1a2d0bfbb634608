//! The shipped Prometheus rules and Grafana dashboard, on a real Prometheus that scrapes a collector.

use std::process::Command;

use patchwatch_tests::collector::{Collector, run};
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::SimulatedHost;
use patchwatch_tests::http::Client;
use patchwatch_tests::process::{Process, free_port};
use patchwatch_tests::receiver::Receiver;
use patchwatch_tests::{eventually, until};
use serde_json::{Value, json};

use super::{five_hours, judge_now, speed_up_jobs};
use crate::assert_near;

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy/prometheus/rules.yml");
const DASHBOARD: &str = include_str!("../../../../deploy/grafana/patchwatch.json");

#[test]
fn verdicts_are_metrics_on_which_the_rules_and_every_panel_work() {
    if Command::new("prometheus").arg("--version").output().is_err() {
        return patchwatch_tests::cannot_run("prometheus is not installed");
    }
    let database = Database::new();
    let collector = Collector::start(&database);
    let receiver = Receiver::register(&collector, &[]);
    speed_up_jobs(&collector, &database);
    for kind in ["i3", "demo"] {
        for number in 0..8 {
            let mut host = SimulatedHost::new(&format!("{kind}-{number}"), kind, 60_000);
            host.host.labels.extend((kind == "demo").then(|| ("simulated".into(), "true".into())));
            five_hours(&collector, host, (number < 4).then_some(1.15));
        }
    }
    judge_now(&collector, &database);
    until("both are regressions", || {
        collector.metric(r#"patchwatch_alerts_firing{kind="regression""#) == 2.0
    });
    receiver.wait_for("the real one is sent", |_| true);
    assert!(receiver.messages().iter().all(|message| message.alert["instance_type"] == "i3"));

    let (folder, address) = (tempfile::tempdir().unwrap(), format!("127.0.0.1:{}", free_port()));
    let metrics = folder.path().join("metrics");
    std::fs::write(&metrics, collector.send("GET", "/metrics", &Value::Null).text).unwrap();
    let metrics = std::fs::File::open(metrics).unwrap();
    run(Command::new("promtool").args(["check", "metrics"]).stdin(metrics)).ok();

    let target = json!({"targets": [format!("127.0.0.1:{}", collector.port)]});
    let config = json!({
        "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
        "rule_files": [RULES],
        "scrape_configs": [{"job_name": "patchwatch", "static_configs": [target]}],
    });
    std::fs::write(folder.path().join("config.yml"), config.to_string()).unwrap();
    let _prometheus = Process::spawn(Command::new("prometheus").current_dir(&folder).args([
        "--config.file=config.yml",
        "--storage.tsdb.path=data",
        "--web.listen-address",
        &address,
    ]));
    let prometheus = Client::new(&format!("http://{address}"), None);
    let series = |query: &str| {
        let escaped: String = query.bytes().map(|byte| format!("%{byte:02x}")).collect();
        eventually(&format!("{query} has a result"), || {
            let reply =
                prometheus.try_send("GET", &format!("/api/v1/query?query={escaped}"), &[], &[]);
            let reply = reply.ok().filter(|reply| reply.status != 503)?.ok();
            Some(reply["data"]["result"].as_array()?.clone()).filter(|series| !series.is_empty())
        })
    };

    let cost = series(r#"patchwatch_impact_cost_percent{simulated="true"}"#);
    assert_eq!((cost.len(), &cost[0]["metric"]["instance_type"]), (1, &json!("demo")));
    assert_near(&cost[0]["value"][1].as_str().unwrap().parse().unwrap(), 15.0, 3.0);
    let alerts = series(r#"ALERTS{alertname="PatchwatchRegression"}"#);
    assert_eq!((alerts.len(), &alerts[0]["metric"]["instance_type"]), (1, &json!("i3")));

    let dashboard: Value = serde_json::from_str(DASHBOARD).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    assert!(!panels.is_empty());
    for target in panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap()) {
        let query = target["expr"].as_str().unwrap().replace("$__rate_interval", "5m");
        series(&query.replace("$rollout", ".*").replace("$simulated", "false"));
    }
}
