//! Benchmarks of the collector against a simulated fleet, all on loopback.

#![allow(clippy::unwrap_used, clippy::panic, reason = "a benchmark that cannot run stops")]

mod follow;
mod history;
mod hold;
mod load;
mod profiles;
mod prometheus;
mod questions;
mod scaling;
mod usage;

use clap::Parser;

#[derive(Parser)]
enum Benchmark {
    /// Hold a fleet of standard hosts through a rollout: acknowledgement times, memory and CPU
    Hold {
        #[arg(long, default_value_t = 10_000)]
        hosts: usize,
        #[arg(long, default_value_t = 600)]
        seconds: u64,
    },
    /// CPU for each report, beside Prometheus scraping the same information in the same run
    Cost {
        #[arg(long, default_value_t = 1000)]
        hosts: usize,
        #[arg(long, default_value_t = 300)]
        seconds: u64,
    },
    /// Memory, and the load on a real Prometheus, while a fleet's histogram is followed
    Follow {
        #[arg(long, default_value_t = 1000)]
        hosts: usize,
    },
    /// The disk that kernel profiles take, beside that of all other data
    Profiles,
    /// What ten times the hosts, types, streams, rollouts, patch levels or columns cost
    Scaling,
    /// Disk and query times over 14 days of history
    History {
        #[arg(long, default_value_t = 1000)]
        hosts: usize,
        /// How many of the last minutes every host sends at full rate
        #[arg(long, default_value_t = 70)]
        minutes: i64,
        /// Hosts of many sizes, types, roles and loads, in place of standard ones
        #[arg(long)]
        mixed: bool,
        /// Hosts also report their memory, disks, TCP, kernel faults and replication
        #[arg(long)]
        signals: bool,
    },
}

/// Those of the collector's private Postgres.
const POSTGRES_SETTINGS: [&str; 3] =
    ["shared_buffers=256MB", "max_wal_size=2GB", "checkpoint_timeout=15min"];
const INSTANCE_TYPES: [&str; 4] = ["i3.xlarge", "r3.xlarge", "m5.large", "c5.2xlarge"];

fn main() {
    use nix::sys::resource::{Resource, getrlimit, setrlimit};
    let (_, files) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, files, files).unwrap();
    match Benchmark::parse() {
        Benchmark::Hold { hosts, seconds } => hold::run(hosts, seconds),
        Benchmark::Cost { hosts, seconds } => prometheus::run(hosts, seconds),
        Benchmark::Follow { hosts } => follow::run(hosts),
        Benchmark::Scaling => scaling::run(),
        Benchmark::Profiles => profiles::run(),
        Benchmark::History { hosts, minutes, mixed, signals } => {
            history::run(hosts, minutes * patchwatch_tests::MINUTE, mixed, signals)
        }
    }
}

fn standard_host(number: usize) -> patchwatch_tests::fleet::SimulatedHost {
    let kind = INSTANCE_TYPES[number % INSTANCE_TYPES.len()];
    patchwatch_tests::fleet::SimulatedHost::standard(&format!("db-{number:05}"), kind)
}
