//! A real Postgres server on a TCP port, which can be a primary or another's standby.

use std::process::Command;

use tempfile::TempDir;

use super::{INITDB_FLAGS, as_server, give_to_server, postgres_program, psql};
use crate::collector::run;
use crate::process::{Process, Signal, free_port};
use crate::until;

pub struct Node {
    pub port: u16,
    server: Option<Process>,
    folder: TempDir,
}

impl Node {
    /// A primary, or a standby of `source`.
    pub fn start(source: Option<&Self>) -> Self {
        let mut node =
            Self { port: free_port(), server: None, folder: tempfile::tempdir_in("/tmp").unwrap() };
        give_to_server(node.folder.path());
        match source {
            None => run(node.program("initdb").args(INITDB_FLAGS)),
            Some(source) => run(node.program("pg_basebackup").args([
                "-R",
                "-N",
                "-c",
                "fast",
                "-d",
                &source.url(),
            ])),
        }
        .ok();
        node.restart(false);
        node
    }

    pub fn url(&self) -> String {
        format!("postgres://patchwatch@127.0.0.1:{}/postgres", self.port)
    }

    pub fn restart(&mut self, slowed: bool) {
        self.restart_with(|postgres| {
            if slowed {
                crate::seccomp::slow_down(postgres);
            }
        });
    }

    /// From now on each fsync takes 60 ms, and writes nothing.
    pub fn restart_with_slow_fsync(&mut self) {
        let [source, library] = ["slow.c", "slow.so"].map(|name| self.folder.path().join(name));
        let code = "int usleep(unsigned); int fdatasync(int file) { return usleep(60000); }";
        std::fs::write(&source, code).unwrap();
        run(Command::new("cc").args(["-shared", "-fPIC", "-o"]).args([&library, &source])).ok();
        self.restart_with(|postgres| {
            postgres.args(["-c", "fsync=on"]).env("LD_PRELOAD", &library);
        });
    }

    /// Makes each commit wait for a standby.
    pub fn wait_for_standby(&self) {
        psql(&self.url(), "ALTER SYSTEM SET synchronous_standby_names = '*'").unwrap();
        psql(&self.url(), "SELECT pg_reload_conf()").unwrap();
    }

    fn restart_with(&mut self, change: impl FnOnce(&mut Command)) {
        self.stop();
        let mut postgres = self.program("postgres");
        postgres.args(["-F", "-h", "127.0.0.1", "-k", "", "-p", &self.port.to_string()]);
        change(&mut postgres);
        self.server = Some(Process::spawn(&mut postgres));
        until("Postgres answers", || psql(&self.url(), "SELECT 1").is_ok());
    }

    /// A switchover: this primary stops cleanly, `standby` is promoted, and this one follows it.
    pub fn hand_over(&mut self, standby: &Self) {
        psql(&self.url(), &format!("ALTER SYSTEM SET primary_conninfo = '{}'", standby.url()))
            .unwrap();
        self.stop();
        psql(&standby.url(), "SELECT pg_promote()").unwrap();
        run(as_server("touch".into()).arg(self.folder.path().join("data/standby.signal"))).ok();
        self.restart(false);
    }

    fn stop(&mut self) {
        self.server.take().map(|mut server| server.stop(Signal::SIGINT));
    }

    fn program(&self, name: &str) -> Command {
        let mut command = as_server(postgres_program(name));
        command.arg("-D").arg(self.folder.path().join("data"));
        command
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.server.as_mut().map(|server| server.stop(Signal::SIGQUIT));
    }
}
