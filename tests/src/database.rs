//! A real Postgres for one test.
//!
//! With `PATCHWATCH_TEST_DATABASE_URL` set, as to a Citus coordinator, [`Database::new`] gives a
//! fresh schema of that database instead.

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use nix::unistd::{Uid, User};
use tempfile::TempDir;

use crate::process::{Process, Signal, descendants, is_alive, signal};
use crate::until;

pub struct Database {
    pub url: String,
    place: Place,
}

enum Place {
    Own { server: Option<Process>, settings: Vec<String>, folder: TempDir },
    Schema(String),
}

impl Database {
    #[expect(clippy::new_without_default, reason = "it starts a server")]
    pub fn new() -> Self {
        let Ok(url) = std::env::var("PATCHWATCH_TEST_DATABASE_URL") else { return Self::own(&[]) };
        let schema = format!("test_{:x}", fastrand::u64(..));
        let joint = if url.contains('?') { '&' } else { '?' };
        let url = format!("{url}{joint}options=-csearch_path%3D{schema}");
        let database = Self { url, place: Place::Schema(schema.clone()) };
        database.sql(&format!("CREATE SCHEMA {schema}"));
        database
    }

    /// A server of its own, which the test may kill. `settings` are NAME=VALUE.
    pub fn own(settings: &[&str]) -> Self {
        Self::own_in(tempfile::tempdir_in("/tmp").unwrap(), settings)
    }

    pub fn own_in(folder: TempDir, settings: &[&str]) -> Self {
        if let Some(user) = server_user() {
            chown(folder.path(), Some(user.uid.as_raw()), None).unwrap();
        }
        let mut initdb = server_program("initdb");
        initdb.args([
            "-U",
            "patchwatch",
            "--auth=trust",
            "--no-sync",
            "-E",
            "UTF8",
            "--locale=C",
            "-D",
        ]);
        let output = initdb.arg(folder.path().join("data")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let url = format!(
            "postgres://patchwatch@{}/postgres",
            folder.path().to_str().unwrap().replace('/', "%2F")
        );
        let settings = settings.iter().map(|setting| format!("--{setting}")).collect();
        let mut database = Self { url, place: Place::Own { server: None, settings, folder } };
        database.start();
        database
    }

    pub fn start(&mut self) {
        let Place::Own { server, settings, folder } = &mut self.place else {
            panic!("not our server")
        };
        let mut postgres = server_program("postgres");
        postgres.arg("-D").arg(folder.path().join("data")).arg("-k").arg(folder.path());
        *server = Some(Process::spawn(postgres.arg("--listen_addresses=").args(settings)));
        until("Postgres answers", || self.try_sql("SELECT 1").is_ok());
    }

    /// The server and its backends.
    pub fn pids(&self) -> Vec<u32> {
        let Place::Own { server: Some(server), .. } = &self.place else { return Vec::new() };
        [server.pid()].into_iter().chain(descendants(server.pid())).collect()
    }

    /// SIGKILL for every process of the server.
    pub fn kill(&mut self) {
        // Stopped first, so that it forks no backend between the listing and the kill.
        self.pids().first().into_iter().for_each(|&server| signal(server, Signal::SIGSTOP));
        let pids = self.pids();
        pids.iter().for_each(|&pid| signal(pid, Signal::SIGKILL));
        until("Postgres has gone", || !pids.iter().any(|&pid| is_alive(pid)));
        if let Place::Own { server, .. } = &mut self.place {
            *server = None;
        }
    }

    /// The rows, one a line, with `|` between columns.
    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        self.try_sql(statement).unwrap_or_else(|error| panic!("{statement}: {error}"))
    }

    #[track_caller]
    pub fn number(&self, query: &str) -> i64 {
        self.sql(query).parse().unwrap()
    }

    fn try_sql(&self, statement: &str) -> Result<String, String> {
        let mut psql = Command::new(postgres_program("psql"));
        let output = psql
            .args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-c", statement, &self.url])
            .output()
            .unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        match &mut self.place {
            Place::Own { server, .. } => {
                server.as_mut().map(|server| server.stop(Signal::SIGQUIT));
            }
            Place::Schema(schema) => {
                let statement = format!("DROP SCHEMA {schema} CASCADE");
                let _ = self.try_sql(&statement);
            }
        }
    }
}

pub fn postgres_program(name: &str) -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let installed =
        versions.map(|entry| entry.path().join("bin")).filter(|bin| bin.join("initdb").exists());
    installed.max().map_or(name.into(), |bin| bin.join(name))
}

fn server_program(name: &str) -> Command {
    let mut command = Command::new(postgres_program(name));
    if let Some(user) = server_user() {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    command.env_clear().current_dir("/");
    command
}

fn server_user() -> Option<User> {
    Uid::effective().is_root().then(|| User::from_name("nobody").unwrap().unwrap())
}
