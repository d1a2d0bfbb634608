//! The main job: a real slowdown of a real Redis becomes a signed webhook.
//!
//! These tests time real requests, and the load of other tests would hide the slowdown. So they are
//! a program of their own, which Cargo runs apart from the rest.

use std::net::UdpSocket;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use patchwatch_proto::{Histogram, Measurements};
use patchwatch_tests::agent::Agent;
use patchwatch_tests::collector::Collector;
use patchwatch_tests::database::Database;
use patchwatch_tests::fleet::{SimulatedHost, stream};
use patchwatch_tests::process::free_port;
use patchwatch_tests::receiver::Receiver;
use patchwatch_tests::{StopOnDrop, eventually, now, redis, until};
use serde_json::json;

/// Keeps this file's tests from disturbing each other's timings.
fn run_alone() -> MutexGuard<'static, ()> {
    static RUNNING: Mutex<()> = Mutex::new(());
    RUNNING.lock().unwrap_or_else(PoisonError::into_inner)
}

#[test]
fn a_slowed_redis_becomes_a_signed_webhook_and_a_step() {
    let _alone = run_alone();
    let database = Database::new();
    let collector = Collector::start(&database);
    let receiver = Receiver::register(&collector, &[]);
    let (port, statsd) = (free_port(), format!("127.0.0.1:{}", free_port()));
    let server = redis::start(port, false);
    let flags = ["--interval", "400ms", "--statsd", &statsd, "--label", "instance_type=i3.xlarge"];
    let _agent = Agent::start("db-1", &collector.url, &flags);
    let running = AtomicBool::new(true);

    std::thread::scope(|scope| {
        let _stop = StopOnDrop(&running);
        scope.spawn(|| {
            let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
            redis::time_requests(port, |took| {
                if let Some(took) = took {
                    let line = format!("redis.get:{}|ms", took.as_secs_f64() * 1000.0);
                    socket.send_to(line.as_bytes(), &statsd).unwrap();
                }
                running.load(Ordering::Relaxed)
            });
        });
        until("there are 60 intervals of baseline", || {
            collector
                .items("hosts")
                .first()
                .is_some_and(|host| host["reports"].as_i64() >= Some(62))
        });
        drop(server);
        let _slowed = redis::start(port, true);
        collector.cli(&["mark", "seccomp", "--at", "now"]).ends(0, "1 of 1 hosts patched");

        let alert = receiver.wait_for("the slowdown is announced", |message| {
            message.alert["rollout"] == "seccomp" && message.alert["stream"] == "redis.get"
        });
        let alert = alert.alert;
        assert_eq!(
            (&alert["hosts"], &alert["instance_type"]),
            (&json!(["db-1"]), &json!("i3.xlarge"))
        );
        assert!(alert["metric"].as_str().unwrap().starts_with("latency_"), "{alert}");
        assert!(
            alert["after"].as_f64().unwrap() > 1.5 * alert["before"].as_f64().unwrap(),
            "{alert}"
        );
        for subject in ["hosts/db-1", "instance-types/i3.xlarge"] {
            let step = eventually("the step shows", || {
                let steps = collector
                    .items(&format!("{subject}/steps?metric=latency_p50&stream=redis.get"));
                steps.into_iter().find(|step| step["change_pct"].as_f64() > Some(50.0))
            });
            assert_eq!((&step["host"], &step["rollout"]), (&json!("db-1"), &json!("seccomp")));
        }
    });
}

#[test]
fn a_steady_recorded_stream_with_one_spike_leaves_no_alert() {
    let _alone = run_alone();
    let port = free_port();
    let (server, mut recorded) = (redis::start(port, false), Vec::<Duration>::new());
    redis::time_requests(port, |took| {
        recorded.extend(took);
        recorded.len() < 1000
    });
    drop(server);
    let database = Database::new();
    let collector = Collector::start(&database);

    // The second host is a control: its lasting rise must alert, which proves that detection ran.
    let start = now() - 200_000;
    for (name, slow, factor) in [("spike", 100..101, 20.0), ("shift", 60..120, 1.5)] {
        let mut host = SimulatedHost::new(name, name, 1000);
        let reports = (0..if name == "spike" { 200 } else { 120 }).map(|index| {
            let mut timings = Histogram::default();
            for _ in 0..400 {
                let took = host.rng.choice(&recorded).unwrap();
                timings.record(
                    took.mul_f64(if slow.contains(&index) { factor } else { 1.0 }).as_nanos()
                        as u64,
                    1,
                );
            }
            let streams = vec![stream("redis.get", &timings)];
            host.report_of(
                start + index * 1000,
                Measurements { millis: 1000, streams, ..Default::default() },
            )
        });
        let reports: Vec<_> = reports.collect();
        host.send(&collector, &reports);
        collector.await_rollups(&database, false);
    }
    let alerts = eventually("the lasting shift alerts", || {
        Some(collector.items("alerts")).filter(|a| !a.is_empty())
    });
    assert_eq!(alerts.iter().map(|alert| &alert["hosts"]).collect::<Vec<_>>(), [&json!(["shift"])]);
    assert!(collector.items("hosts/spike/steps").is_empty());
}
