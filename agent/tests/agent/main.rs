//! Runs the real agent against real databases, captured hosts and a mock collector.
//!
//! A test that lacks root or a program says so on stderr, or fails if `CI` is set. Those that
//! need MariaDB, MongoDB or bpftool are ignored; `agent/ci.sh` installs them and runs everything.
#![allow(clippy::unwrap_used, clippy::panic)]

mod delivery;
mod floods;
mod hooks;
mod hosts;
mod otlp;
mod privileges;
mod probes;
mod replicas;
mod replication;
mod restarts;
mod settings;
mod speculation;
mod streams;
mod support;

use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;

/// Held by tests that make or measure load, since the kernel's counters are the whole host's.
fn machine() -> MutexGuard<'static, ()> {
    static MACHINE: Mutex<()> = Mutex::new(());
    MACHINE.lock()
}

/// The entry of a list in `--once`'s output that has this name.
fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    let found = list.as_array().unwrap().iter().find(|entry| entry["name"] == name);
    found.unwrap_or_else(|| panic!("no {name} in {list:#}"))
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

/// The flag that points the agent at a captured host.
fn captured(name: &str) -> String {
    format!("--root {}/fixtures/hosts/{name}", env!("CARGO_MANIFEST_DIR"))
}
