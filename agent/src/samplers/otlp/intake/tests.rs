//! Exports as real senders and their collectors make them.

use clap::Parser;
use patchwatch_proto::{Histogram, Measurements, Stream};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

/// Later than the agent's own start.
const START: u64 = 9_000_000_000_000_000_000;

fn intake(flags: &str) -> Intake {
    Intake::new(&AgentConfig::parse_from(format!("agent --name a {flags}").split_whitespace()))
        .unwrap()
}

fn attributes(pairs: &[(&str, &str)]) -> Value {
    pairs.iter().map(|(key, value)| json!({"key": key, "value": {"stringValue": value}})).collect()
}

/// Of requests that take 2 ms each.
fn point(time: u64, count: u64, pairs: &[(&str, &str)]) -> Value {
    json!({
        "startTimeUnixNano": START.to_string(), "timeUnixNano": (START + time).to_string(),
        "count": count, "sum": 0.002 * count as f64, "attributes": attributes(pairs),
        "explicitBounds": [0.001, 0.005], "bucketCounts": [0, count, 0],
    })
}

fn histogram(name: &str, temporality: i32, points: &[Value]) -> Value {
    json!({"name": name, "unit": "s", "histogram": {"aggregationTemporality": temporality, "dataPoints": points}})
}

/// Returns how many points were refused.
fn send(intake: &mut Intake, resource: &[(&str, &str)], metrics: &[Value]) -> i64 {
    let of_resource = json!({"resource": {"attributes": attributes(resource)}, "scopeMetrics": [{"metrics": metrics}]});
    let body = serde_json::to_vec_pretty(&json!({"resourceMetrics": [of_resource]})).unwrap();
    let response = intake.add_export(Encoding::Json, &body).unwrap();
    response.partial_success.map_or(0, |partial| partial.rejected_data_points)
}

/// Each stream's name, host and count.
fn counted(intake: &Intake) -> Vec<String> {
    let line = |one: Stream| {
        let count = Histogram::count_encoded(&one.histogram).unwrap();
        format!("{} {} {count}", one.name, one.about.unwrap_or_default())
    };
    intake.measured.lock().streams.take(1).into_iter().map(line).collect()
}

#[test]
fn a_series_is_the_same_in_any_order_of_attributes_and_when_a_collector_adds_some() {
    let mut random = fastrand::Rng::with_seed(1);
    for has_id in [false, true] {
        let (mut intake, mut resource) =
            (intake(""), vec![("service.name", "api"), ("a", "1"), ("b", "2")]);
        for turn in 1..=20 {
            match turn {
                1 if has_id => resource.push(("service.instance.id", "7")),
                10 if has_id => resource.push(("k8s.pod.name", "api-1")),
                _ => random.shuffle(&mut resource),
            }
            send(
                &mut intake,
                &resource,
                &[histogram("db.get", CUMULATIVE, &[point(turn, 1000 * turn, &[])])],
            );
        }
        assert_eq!(counted(&intake), ["db.get  20000"]);
    }
}

#[test]
fn a_delta_that_comes_again_in_another_export_counts_once() {
    let (mut intake, resource) = (intake(""), [("a", "1"), ("b", "2")]);
    send(&mut intake, &resource, &[histogram("db.get", DELTA, &[point(1, 5, &[])])]);
    let both = [point(2, 5, &[]), point(1, 5, &[])];
    send(&mut intake, &[resource[1], resource[0]], &[histogram("db.get", DELTA, &both)]);
    assert_eq!(counted(&intake), ["db.get  10"]);
}

#[test]
fn an_impossible_point_costs_only_itself() {
    let (mut intake, mut points) = (intake(""), [1, 2, 3].map(|time| point(time, 5, &[])));
    points[0]["sum"] = json!(1e12);
    points[1] = point(2, 1 << 50, &[]);
    assert_eq!(send(&mut intake, &[], &[histogram("db.get", DELTA, &points)]), 2);
    assert_eq!(counted(&intake), ["db.get  5"]);
}

#[test]
fn only_databases_are_timed_unless_others_are_asked_for_and_the_rest_is_passed_over_quietly() {
    let mut metrics = Vec::from_iter(
        (0..100).map(|n| histogram(&format!("http.{n}"), DELTA, &[point(1, 1, &[])])),
    );
    metrics.extend([
        histogram("db.client.connection.wait_time", DELTA, &[point(1, 1, &[("db.system", "x")])]),
        histogram("db.client.operation.duration", DELTA, &[point(1, 2, &[])]),
        histogram("orders", DELTA, &[point(1, 3, &[("db.system.name", "x")])]),
        json!({"name": "db.pool.size", "gauge": {"dataPoints": [{"asInt": "1"}]}}),
    ]);
    for (flags, expected) in [
        ("", &["db.client.operation.duration  2", "orders  3"][..]),
        ("--only-stream http.7", &["http.7  1"]),
    ] {
        let mut intake = intake(flags);
        assert_eq!(send(&mut intake, &[], &metrics), 0);
        assert_eq!(counted(&intake), expected);
    }
}

#[test]
fn series_that_differ_only_late_in_a_long_attribute_are_both_counted() {
    let [a, b] = ["a", "b"].map(|end| "column, ".repeat(50) + end);
    let points = [point(1, 3, &[("db.query.text", &a)]), point(1, 4, &[("db.query.text", &b)])];
    let mut intake = intake("--drop-tag db.query.text");
    assert_eq!(send(&mut intake, &[], &[histogram("db.get", CUMULATIVE, &points)]), 0);
    assert_eq!(counted(&intake), ["db.get  7"]);
}

#[test]
fn a_host_is_named_without_its_port_or_by_another_attribute() {
    let points = ["10.0.0.1", "10.0.0.2"].map(|peer| {
        point(1, 1, &[("server.address", "pool:5432"), ("network.peer.address", peer)])
    });
    for (flags, expected) in [
        ("", &["db.get pool 2"][..]),
        (
            "--host-attribute network.peer.address --rename-host 10.0.0.*=db-*",
            &["db.get db-1 1", "db.get db-2 1"],
        ),
    ] {
        let mut intake = intake(flags);
        send(&mut intake, &[], &[histogram("db.get", DELTA, &points)]);
        assert_eq!(counted(&intake), expected);
    }
}

const EXPORT: &str = r#"{"resourceMetrics":[{"scopeMetrics":[{"metrics":[{"name":"db","unit":"ms",
    "exponentialHistogram":{"aggregationTemporality":2,"dataPoints":[{"startTimeUnixNano":"9000000000000000000",
    "timeUnixNano":"9000000000000000009","count":3,"sum":7.5,"scale":1,"zeroCount":"1",
    "positive":{"offset":-1,"bucketCounts":["1",0,1]}}]}}]}]}]}"#;

proptest! {
    #![proptest_config(crate::text::seeded())]

    #[test]
    fn a_damaged_export_gives_an_error_or_valid_streams(at in 0..EXPORT.len(), byte in "[-0-9e\",{}]", noise: Vec<u8>) {
        let mut intake = intake("");
        prop_assert!(intake.add_export(Encoding::Json, EXPORT.as_bytes()).unwrap().partial_success.is_none());
        let damaged = [&EXPORT[..at], &byte, &EXPORT[at..]].concat();
        let _ = [intake.add_export(Encoding::Json, damaged.as_bytes()), intake.add_export(Encoding::Protobuf, &noise)];
        let streams = intake.measured.lock().streams.take(1);
        prop_assert!(!streams.is_empty());
        prop_assert_eq!(Measurements { millis: 1, streams, ..Default::default() }.validate(), Ok(()));
    }
}
