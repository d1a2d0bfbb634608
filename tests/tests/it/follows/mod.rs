//! Following a real Prometheus.

mod history;
mod live;
mod members;
mod senders;
mod servers;
mod signals;

use patchwatch_tests::collector::{Collector, Run};
use patchwatch_tests::prometheus::{BucketSpan, NativeHistogram, Prometheus};
use patchwatch_tests::{DAY, MINUTE, now, rfc3339};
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

/// Simulated series in OpenMetrics text, with a sample each minute up to the present.
struct History {
    text: String,
    minutes: i64,
    end: i64,
}

impl History {
    fn of_minutes(minutes: i64) -> Self {
        Self { text: String::new(), minutes, end: now() / MINUTE * MINUTE - 20_000 }
    }

    /// `value` is asked for each minute from 0, and for ten that are still to come.
    fn add(&mut self, series: &str, value: impl Fn(i64) -> Option<f64>) {
        for minute in 0..=self.minutes + 10 {
            let seconds = (self.end - (self.minutes - minute) * MINUTE) / 1000;
            self.text.extend(value(minute).map(|value| format!("{series} {value} {seconds}\n")));
        }
    }

    /// Requests of 2 ms each, of which there have been `count` by each minute.
    fn add_timings(&mut self, name: &str, labels: &str, count: impl Fn(i64) -> Option<f64>) {
        self.add(&format!("{name}_count{{{labels}}}"), &count);
        self.add(&format!("{name}_sum{{{labels}}}"), |minute| Some(0.002 * count(minute)?));
    }
}

/// All that a host's followed stream has ever counted.
fn total(collector: &Collector, host: &str, stream: &str) -> Value {
    let path = format!("hosts/{host}/latency?stream={stream}&from={}", rfc3339(now() - 20 * DAY));
    collector.items(&path).pop().unwrap_or_default()
}

/// `count` requests of 3 ms, in the bucket from 2^-9 to 2^-8 seconds.
fn native_of_3_ms(time: i64, count: i64) -> NativeHistogram {
    NativeHistogram {
        count: Some(count as u64),
        sum: 0.003 * count as f64,
        schema: 0,
        spans: vec![BucketSpan { offset: -8, length: 1 }],
        deltas: vec![count],
        time,
    }
}
