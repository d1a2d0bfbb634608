//! Following a real Prometheus.

mod history;
mod live;
mod signals;

use patchwatch_tests::collector::{Collector, Run};
use patchwatch_tests::prometheus::Prometheus;
use patchwatch_tests::{DAY, now, rfc3339};
use serde_json::Value;

const METRIC: &str = "db_query_duration_seconds";

fn add(collector: &Collector, server: &Prometheus, name: &str, flags: &[&str]) -> Run {
    let url = format!("http://reader:hunter2@127.0.0.1:{}", server.port);
    let ended = collector.cli(&[&["follow", "add", name, "--url", &url], flags].concat());
    let told =
        format!("{ended:?}{}{}", collector.cli(&["follow", "list"]).ok(), collector.process.log());
    assert!(!told.contains("hunter2"), "{told}");
    ended
}

/// All that a host's followed stream has ever counted.
fn total(collector: &Collector, host: &str, stream: &str) -> Value {
    let path = format!("hosts/{host}/latency?stream={stream}&from={}", rfc3339(now() - 20 * DAY));
    collector.items(&path).pop().unwrap_or_default()
}
