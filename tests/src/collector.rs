//! The real `patchwatch` program, as a server and as its command line.

use std::ops::Deref;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::database::Database;
use crate::http::Client;
use crate::process::{Process, Signal, free_port, program};
use crate::until;

pub const ADMIN_TOKEN: &str = "a-token-for-tests";

/// Dereferences to a client with admin rights.
pub struct Collector {
    pub process: Process,
    pub home: TempDir,
    pub port: u16,
    client: Client,
    command: Command,
}

/// How a command ended.
#[derive(Debug)]
pub struct Run {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Collector {
    pub fn start(database: &Database) -> Self {
        Self::start_with(&["serve", "--database-url", &database.url])
    }

    pub fn start_with(arguments: &[&str]) -> Self {
        let (home, port) = (tempfile::tempdir().unwrap(), free_port());
        let mut command = program("patchwatch", home.path());
        command.args(arguments).args(["--listen", &format!("127.0.0.1:{port}")]);
        let process = Process::spawn(command.env("PATCHWATCH_ADMIN_TOKEN", ADMIN_TOKEN));
        let client = Client::new(&format!("http://127.0.0.1:{port}"), Some(ADMIN_TOKEN));
        let mut collector = Self { process, home, port, client, command };
        collector.await_start();
        collector
    }

    /// Starts it again on the same port, killing it first if it still runs.
    pub fn restart(&mut self) {
        self.process.stop(Signal::SIGKILL);
        self.process = Process::spawn(&mut self.command);
        self.await_start();
    }

    /// Runs a command as the same user would, with no URL and no token.
    pub fn cli(&self, arguments: &[&str]) -> Run {
        run(program("patchwatch", self.home.path()).args(arguments))
    }

    /// Waits until the reports are rolled up into minutes and, with `hours`, the minutes into hours.
    pub fn await_rollups(&self, database: &Database, hours: bool) {
        let behind = "SELECT count(*) FROM cursors JOIN ledgers USING (host_id) WHERE reports_rolled < stored";
        let behind = format!("{behind} OR ({hours} AND minutes_rolled < minutes_written)");
        until("the rollups have caught up", || {
            database.sql("UPDATE cursors SET minutes_due = now() WHERE minutes_due > now()");
            database.number(&behind) == 0
        });
    }

    fn await_start(&mut self) {
        until("the collector listens", || {
            assert!(!self.process.has_exited(), "the collector stopped");
            self.process.log().contains("is listening on")
        });
    }
}

impl Deref for Collector {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

pub fn run(command: &mut Command) -> Run {
    let output = command.output().unwrap();
    let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
    Run { code: output.status.code().unwrap(), out: text(output.stdout), err: text(output.stderr) }
}

impl Run {
    #[track_caller]
    pub fn ok(&self) -> &str {
        assert_eq!(self.code, 0, "{self:?}");
        self.out.trim()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(self.ok()).unwrap()
    }

    /// Asserts the exit status, and that either output has `words`.
    #[track_caller]
    pub fn ends(&self, code: i32, words: &str) {
        // Lines are wrapped, and columns padded, to fit.
        let unwrapped = |text: &str| Vec::from_iter(text.split_whitespace()).join(" ");
        let says = |text: &str| unwrapped(text).contains(&unwrapped(words));
        assert!(self.code == code && (says(&self.out) || says(&self.err)), "{self:?}");
    }
}
