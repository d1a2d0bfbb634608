//! Measures what the agent costs and how true it stays. `docs/benchmarks/agent.md` explains each.
//!
//!     cargo bench -p patchwatch-agent --bench budget -- overhead|restarts redis|pgbench [SECONDS] [AGENT FLAGS]
//!     cargo bench -p patchwatch-agent --bench budget -- accuracy steady|bursty [SECONDS] [alone]
//!     cargo bench -p patchwatch-agent --bench budget -- percentiles [SECONDS]
//!     cargo bench -p patchwatch-agent --bench budget -- replicas [ROUNDS] [AGENT FLAGS]
//!     cargo bench -p patchwatch-agent --bench budget -- memory [INTERVALS] [otlp]
#![allow(clippy::unwrap_used, clippy::panic)]

mod accuracy;
mod load;
mod memory;
mod overhead;
mod percentiles;
mod replicas;
mod restarts;
mod statistics;
#[allow(dead_code)]
#[path = "../../tests/agent/support/mod.rs"]
mod support;
mod usage;

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

const INSIDE: &str = "BUDGET_BENCH_IN_NAMESPACE";

fn main() -> ExitCode {
    let words: Vec<_> = std::env::args().skip(1).filter(|word| word != "--bench").collect();
    if words.is_empty() || !support::is_root() {
        eprintln!("as root, name a benchmark; docs/benchmarks/agent.md lists them");
        return ExitCode::from(2 * u8::from(!words.is_empty()));
    }
    // In a network namespace of its own, every TCP segment is the benchmark's.
    if std::env::var_os(INSIDE).is_none() {
        let mut inside = Command::new("unshare");
        inside.arg("--net").arg(std::env::current_exe().unwrap()).args(words).env(INSIDE, "1");
        panic!("cannot run unshare: {}", inside.exec());
    }
    support::run(Command::new("ip").args(["link", "set", "lo", "up"]));

    let number =
        |at: usize, default| words.get(at).map_or(default, |n| n.parse().expect("a number"));
    let rest = words.get(3..).unwrap_or_default().join(" ");
    match (&*words[0], words.get(1).map(String::as_str)) {
        (method @ ("overhead" | "restarts"), Some(database @ ("redis" | "pgbench"))) => {
            let load =
                if database == "redis" { load::Load::redis() } else { load::Load::pgbench() };
            let run = if method == "overhead" { overhead::run } else { restarts::run };
            run(&load, number(2, 160), &rest);
        }
        ("accuracy", Some(shape @ ("steady" | "bursty"))) => {
            accuracy::run(shape == "bursty", number(2, 300), rest != "alone");
        }
        ("replicas", _) => replicas::run(number(1, 10), &words[2.min(words.len())..].join(" ")),
        ("percentiles", _) => percentiles::run(number(1, 300)),
        ("memory", _) => {
            memory::run(number(1, 10_000), words.get(2).is_some_and(|word| word == "otlp"))
        }
        _ => panic!("unknown benchmark {words:?}"),
    }
    ExitCode::SUCCESS
}
