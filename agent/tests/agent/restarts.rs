//! Restarts of real databases, as an agent without root sees them.

use std::process::Command;
use std::time::Duration;

use patchwatch_proto::{Database, Report};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::support::agent::{self, Agent};
use crate::support::collector::MockCollector;
use crate::support::servers::{DatabaseServer, RedisClient};
use crate::support::{NOBODY, eventually, free_port, is_root, open_dir, run};
use crate::{named, number};

/// An agent that reports on the database `name`.
struct RestartSetup {
    _agent: Agent,
    collector: MockCollector,
    name: String,
    _dir: TempDir,
}

impl RestartSetup {
    fn start(name: String, flags: &str) -> Self {
        let (dir, collector) = (open_dir(), MockCollector::start(None));
        // The build folder may be closed to the agent's user.
        let binary = dir.path().join("agent").display().to_string();
        run(Command::new("cp").args([agent::BINARY, &binary]));
        let drop_root = format!("setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups");
        let wrapper = Vec::from_iter(drop_root.split(' ').filter(|_| is_root()).chain([&*binary]));
        let flags = format!(
            "--interval 500ms --no-canaries --collector {} --state-dir {binary}.state {flags}",
            collector.url
        );
        let agent = Agent::start(&mut agent::wrapped(&wrapper, &flags));
        Self { _agent: agent, collector, name, _dir: dir }
    }

    fn database(&self, report: &Report) -> Option<Database> {
        let databases = &report.measurements.as_ref()?.databases;
        databases.iter().find(|database| database.name == self.name).cloned()
    }

    /// Waits for that many restarts in all, and checks that no more follow.
    #[track_caller]
    fn expect(&self, restarts: u64) {
        let total = || -> u64 {
            self.collector.reports().iter().filter_map(|r| self.database(r)?.restarts).sum()
        };
        eventually("the restart", || (total() >= restarts).then_some(()));
        for _ in 0..3 {
            self.collector.next("the database", |report| self.database(report)?.restarts);
        }
        assert_eq!(total(), restarts);
    }

    fn wait_intervals(&self, count: usize) {
        self.collector.wait_for(self.collector.reports().len() + count);
    }
}

fn kill(server: &mut DatabaseServer) {
    server.process.signal(Signal::KILL);
    server.process.0.wait().unwrap();
}

/// A process that outlives its server, and is killed when the test ends.
struct Orphan(Pid);

impl Drop for Orphan {
    fn drop(&mut self) {
        let _ = kill_process(self.0, Signal::KILL);
    }
}

/// The server's child whose title has these words.
fn child(server: &DatabaseServer, title: &str) -> Pid {
    let parent = server.process.0.id().to_string();
    eventually(title, || {
        let found = Command::new("pgrep").args(["-P", &parent, "-f", title]).output().unwrap();
        Pid::from_raw(String::from_utf8_lossy(&found.stdout).trim().parse().ok()?)
    })
}

#[test]
fn a_killed_redis_counts_once_when_it_is_back_and_its_savers_never() {
    let port = free_port();
    let setup = RestartSetup::start(format!("redis-{port}"), "");
    let Some(mut server) = DatabaseServer::redis(port, "") else { return };
    setup.expect(0);
    RedisClient::connect("127.0.0.1", port).ask("BGSAVE");
    setup.expect(0);

    kill(&mut server);
    server = DatabaseServer::redis(port, "--rdb-key-save-delay 60000000").unwrap();
    setup.expect(1);

    // This time it stays down for a while, and leaves a slow saver behind.
    let mut client = RedisClient::connect("127.0.0.1", port);
    client.ask("SET a 1");
    client.ask("BGSAVE");
    let _saver = Orphan(child(&server, "redis-rdb-bgsave"));
    kill(&mut server);
    setup.wait_intervals(4);
    assert_eq!(setup.database(setup.collector.reports().last().unwrap()), None);
    let _server = DatabaseServer::redis(port, "").unwrap();
    setup.expect(2);
}

#[test]
fn a_crash_loop_within_one_interval_is_counted_though_it_ends_down() {
    let port = free_port();
    let Some(mut server) = DatabaseServer::redis(port, "") else { return };
    let report = Agent::once_around(&mut agent::command("--syscall-counter off"), |_| {
        for _ in 0..2 {
            kill(&mut server);
            server = DatabaseServer::redis(port, "").unwrap();
            // The agent looks once a second.
            std::thread::sleep(Duration::from_secs(3));
        }
        kill(&mut server);
    });
    assert_eq!(number(&named(&report["databases"], &format!("redis-{port}"))["restarts"]), 2.0);
}

#[test]
fn a_postgres_crash_recovery_counts_and_its_backends_do_not() {
    let Some(server) = DatabaseServer::postgres() else { return };
    let flags = format!("--no-discovery --watch-port orders={}", server.port);
    let setup = RestartSetup::start("orders".into(), &flags);
    let psql =
        |sql| server.postgres_client("psql", "-X").unwrap().args(["-c", sql]).output().unwrap();
    for _ in 0..3 {
        assert!(psql("SELECT pg_sleep(0.4)").status.success());
    }
    psql("SELECT pg_terminate_backend(pg_backend_pid())");
    setup.expect(0);
    for recoveries in 1..=2 {
        kill_process(child(&server, "walwriter"), Signal::KILL).unwrap();
        setup.expect(recoveries);
        eventually("Postgres to recover", || psql("SELECT 1").status.success().then_some(()));
    }
}
