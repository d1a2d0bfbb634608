//! A database saturated by one unpipelined client on its own core: the hooks' worst case.

use std::process::Command;

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::support::servers::DatabaseServer;
use crate::support::{Process, free_port, run};

/// The clients stop by themselves after this, should the benchmark be killed.
const MOST_REQUESTS: &str = "200000000";

pub(crate) struct Load {
    pub(crate) client: Process,
    pub(crate) server: DatabaseServer,
    /// The agent's flag for probing this database.
    pub(crate) probe: String,
}

impl Load {
    pub(crate) fn redis() -> Self {
        on_last_core(|| {
            let server = DatabaseServer::redis(free_port(), "").unwrap();
            let mut client = Command::new("redis-benchmark");
            client.args([
                "-p",
                &server.port.to_string(),
                "-c",
                "1",
                "-t",
                "get",
                "-q",
                "-n",
                MOST_REQUESTS,
            ]);
            let probe = format!("--probe db=redis://127.0.0.1:{}", server.port);
            Self { client: Process::quiet(&mut client), server, probe }
        })
    }

    /// Processes are scanned as for discovery, but other databases on the machine are left alone.
    pub(crate) fn watch(&self) -> String {
        format!("--no-discovery --watch-port watched={}", self.server.port)
    }

    pub(crate) fn pgbench() -> Self {
        on_last_core(|| {
            let server = DatabaseServer::postgres().unwrap();
            run(&mut server.postgres_client("pgbench", "-i -s 1").unwrap());
            let client = server.postgres_client("pgbench", &format!("-S -n -t {MOST_REQUESTS}"));
            let probe = format!("--probe db=postgres://127.0.0.1:{}", server.port);
            Self { client: Process::quiet(&mut client.unwrap()), server, probe }
        })
    }
}

/// Processes started inside inherit the core.
fn on_last_core<T>(start: impl FnOnce() -> T) -> T {
    let all = sched_getaffinity(None).unwrap();
    let mut last = CpuSet::new();
    last.set((0..CpuSet::MAX_CPU).rfind(|&core| all.is_set(core)).unwrap());
    sched_setaffinity(None, &last).unwrap();
    let started = start();
    sched_setaffinity(None, &all).unwrap();
    started
}
