//! Series, hosts, verdicts and histograms as files.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hdrhistogram::serialization::Deserializer;
use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{NEW_KERNEL, SimulatedHost};
use patchwatch_tests::{MINUTE, now};
use serde_json::Value;

use crate::assert_near;

#[test]
fn files_hold_what_the_routes_do_and_no_formula() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let (mut host, end) = (SimulatedHost::new("db-1", "=1+1", 10_000), now() - 2 * MINUTE);
    host.streams = vec!["@get, all".into(), "set".into()];
    let mut reports = host.reports(end - 40 * MINUTE, end - 20 * MINUTE);
    host.install(NEW_KERNEL, 0.5);
    reports.extend(host.reports(end - 20 * MINUTE, end));
    host.send(&collector, &reports);
    let text = |path: &str| {
        let page = collector.send("GET", &format!("/{path}"), &Value::Null).text;
        assert_eq!(collector.cli(&["api", path]).ok(), page.trim());
        page
    };

    patchwatch_tests::until("the patch is seen", || !collector.items("rollouts").is_empty());
    assert!(text("hosts.csv").contains(&format!("\ndb-1,'=1+1,reporting,false,{NEW_KERNEL},")));
    let series = text("hosts/db-1/series.csv?metric=latency_mean");
    assert_eq!(series.matches(",db-1,latency_mean,\"'@get, all\",statsd,,,us,10,").count(), 240);
    let verdicts = text(&format!("rollouts/{NEW_KERNEL}/verdicts.csv"));
    assert!(
        verdicts.contains(",'=1+1,true,latency_mean,\"'@get, all\",,improvement,-"),
        "{verdicts}"
    );

    let (log, mut merged) = (
        text("hosts/db-1/latency.hlog?stream=set"),
        hdrhistogram::Histogram::<u64>::new(2).unwrap(),
    );
    for entry in IntervalLogIterator::new(log.as_bytes()) {
        if let LogEntry::Interval(interval) = entry.unwrap() {
            let bytes = STANDARD.decode(interval.encoded_histogram()).unwrap();
            merged += Deserializer::new().deserialize::<u64, _>(&mut &*bytes).unwrap();
        }
    }
    let served = collector.items("hosts/db-1/latency?stream=set").remove(0);
    let p99_us = merged.value_at_quantile(0.99) as f64 / 1e3;
    assert_eq!(served["count"], merged.len());
    assert_near(&served["p99_us"], p99_us, p99_us / 100.0);
    assert!(text("hosts/db-1/latency.hlog").contains("\nTag=@get;all(statsd),"));
}

#[test]
fn what_clients_saw_shows_on_the_database_hosts_instance_type() {
    let database = Database::new();
    let collector = Collector::start(&database);
    let (mut application, time) = (SimulatedHost::new("app-1", "c5", 10_000), now() - MINUTE);
    for (at, name) in (0..).zip(["db-1", "db-2", "db-3.internal"]) {
        let mut report = application.report(time + at * 10_000);
        report.measurements.as_mut().unwrap().streams[0].about = Some(name.into());
        application.send(&collector, &[report]);
        let mut server =
            SimulatedHost { streams: Vec::new(), ..SimulatedHost::new(&name[..4], "i3", 10_000) };
        let report = server.report(time);
        server.send(&collector, &[report]);
    }
    let count = |subject: &str| {
        collector.items(&format!("{subject}/latency"))[0]["count"].as_u64().unwrap()
    };
    assert_eq!(count("instance-types/i3"), count("hosts/db-1") + count("hosts/db-2"));
    assert!(
        collector.get("hosts/app-1")["warnings"][0]
            .as_str()
            .unwrap()
            .contains("db-3.internal, but no host")
    );
}
