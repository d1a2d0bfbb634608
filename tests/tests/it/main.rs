//! The real programs against real Postgres, used as a person or an agent would use them.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers of tests fail them by panicking")]

mod access;
mod alerts;
mod assumptions;
mod benchmarks;
mod bounds;
mod clusters;
mod corrections;
mod dashboard;
mod decisions;
mod demo;
mod disk_full;
mod downloads;
mod errors;
mod explain;
mod faults;
mod files;
mod follows;
mod gate;
mod history;
mod identity;
mod imports;
mod ingest;
mod instance_types;
mod kept;
mod limits;
mod never_opens;
mod on_call;
mod pages;
mod permits;
mod plan;
mod profiles;
mod prometheus;
mod queries;
mod receivers;
mod recount;
mod released;
mod rollouts;
mod signals;
mod up;
mod waves;

#[track_caller]
fn assert_near(found: &serde_json::Value, expected: f64, tolerance: f64) {
    let found = found.as_f64().unwrap_or(f64::NAN);
    assert!(
        (found - expected).abs() <= tolerance,
        "{found} is not within {tolerance} of {expected}"
    );
}
