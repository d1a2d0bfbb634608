//! What patchwatch's end-to-end tests and benchmarks share: real processes on loopback, and a
//! simulated fleet to feed them.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a harness fails its test by panicking")]

pub mod agent;
pub mod browser;
pub mod collector;
pub mod database;
pub mod fleet;
pub mod http;
pub mod play;
pub mod process;
pub mod prometheus;
pub mod proxy;
pub mod receiver;
pub mod redis;
pub mod seccomp;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use chrono::{DateTime, SecondsFormat, Utc};

/// Polls until `probe` gives a value. The limit only ends a test that would hang.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(started.elapsed() < Duration::from_secs(400), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, || holds().then_some(()));
}

/// Clears a flag even when the test fails, so that the threads that watch it end.
pub struct StopOnDrop<'a>(pub &'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

/// Unix milliseconds.
pub fn now() -> i64 {
    Utc::now().timestamp_millis()
}

pub fn rfc3339(millis: i64) -> String {
    DateTime::from_timestamp_millis(millis).unwrap().to_rfc3339_opts(SecondsFormat::Millis, true)
}

pub const MINUTE: i64 = 60_000;
pub const HOUR: i64 = 60 * MINUTE;
pub const DAY: i64 = 24 * HOUR;

/// Says that a test cannot run here. In CI that is a failure.
pub fn cannot_run(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "this test must run in CI, but {why}");
    // Written past the test harness, which would hide it.
    let _ =
        std::io::Write::write_all(&mut std::io::stderr(), format!("\nNOT RUN: {why}\n").as_bytes());
}
