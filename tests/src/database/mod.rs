//! A real Postgres database for one test.
//!
//! [`Database::new`] makes it on a server that all tests of the process share. With
//! `PATCHWATCH_TEST_DATABASE_URL` set, as to a Citus coordinator, it gives a fresh schema of that
//! database instead.

pub mod node;
pub mod patroni;
mod relay;
mod shared;

use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::{Uid, User};
use tempfile::TempDir;

use crate::process::{Process, Signal, descendants, is_alive, signal};
use crate::until;

pub use self::relay::Relay;

pub struct Database {
    pub url: String,
    place: Place,
}

enum Place {
    Own {
        server: Option<Process>,
        settings: Vec<String>,
        folder: TempDir,
    },
    /// A database or schema on a server that outlives the test. `removal` is run at `admin_url`.
    Shared {
        admin_url: String,
        removal: String,
    },
}

const INITDB_FLAGS: [&str; 5] =
    ["--username=patchwatch", "--auth=trust", "--no-sync", "--encoding=UTF8", "--locale=C"];

impl Database {
    #[expect(clippy::new_without_default, reason = "it may start a server")]
    pub fn new() -> Self {
        let name = format!("test_{:x}", fastrand::u64(..));
        let (url, admin_url, creation, removal);
        if let Ok(given) = std::env::var("PATCHWATCH_TEST_DATABASE_URL") {
            let separator = if given.contains('?') { '&' } else { '?' };
            url = format!("{given}{separator}options=-csearch_path%3D{name}");
            admin_url = given;
            creation = format!("CREATE SCHEMA {name}");
            removal = format!("DROP SCHEMA {name} CASCADE");
        } else {
            url = socket_url(shared::folder(), &name);
            admin_url = socket_url(shared::folder(), "postgres");
            creation = format!("CREATE DATABASE {name}");
            removal = format!("DROP DATABASE {name} WITH (FORCE)");
        }
        psql(&admin_url, &creation).unwrap_or_else(|error| panic!("{creation}: {error}"));
        Self { url, place: Place::Shared { admin_url, removal } }
    }

    /// A server of its own, which the test may kill. `settings` are NAME=VALUE.
    pub fn own(settings: &[&str]) -> Self {
        Self::own_in(tempfile::tempdir_in("/tmp").unwrap(), settings)
    }

    pub fn own_in(folder: TempDir, settings: &[&str]) -> Self {
        give_to_server(folder.path());
        let mut initdb = as_server(postgres_program("initdb"));
        let output = initdb.args(INITDB_FLAGS).arg(folder.path().join("data")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let url = socket_url(folder.path(), "postgres");
        let settings = settings.iter().map(|setting| format!("--{setting}")).collect();
        let mut database = Self { url, place: Place::Own { server: None, settings, folder } };
        database.start();
        database
    }

    pub fn start(&mut self) {
        let Place::Own { server, settings, folder } = &mut self.place else {
            panic!("not our server")
        };
        let mut postgres = as_server(postgres_program("postgres"));
        postgres.arg("-D").arg(folder.path().join("data")).arg("-k").arg(folder.path());
        *server = Some(Process::spawn(postgres.arg("--listen_addresses=").args(settings)));
        until("Postgres answers", || psql(&self.url, "SELECT 1").is_ok());
    }

    /// Where its own server listens.
    pub fn socket_folder(&self) -> &Path {
        let Place::Own { folder, .. } = &self.place else { panic!("not our server") };
        folder.path()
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
        psql(&self.url, statement).unwrap_or_else(|error| panic!("{statement}: {error}"))
    }

    #[track_caller]
    pub fn number(&self, query: &str) -> i64 {
        self.sql(query).parse().unwrap()
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        match &mut self.place {
            Place::Own { server, .. } => {
                server.as_mut().map(|server| server.stop(Signal::SIGQUIT));
            }
            Place::Shared { admin_url, removal } => {
                let _ = psql(admin_url, removal);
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

fn psql(url: &str, statement: &str) -> Result<String, String> {
    let mut psql = Command::new(postgres_program("psql"));
    let output =
        psql.args(["-XAtq", "-v", "ON_ERROR_STOP=1", "-c", statement, url]).output().unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

fn socket_url(folder: &Path, database: &str) -> String {
    format!("postgres://patchwatch@{}/{database}", folder.to_str().unwrap().replace('/', "%2F"))
}

pub fn give_to_server(folder: &Path) {
    if let Some(user) = server_user() {
        chown(folder, Some(user.uid.as_raw()), None).unwrap();
    }
}

pub fn as_server(program: PathBuf) -> Command {
    let mut command = Command::new(program);
    if let Some(user) = server_user() {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir("/");
    command
}

/// Postgres refuses to run as root.
fn server_user() -> Option<User> {
    Uid::effective().is_root().then(|| User::from_name("nobody").unwrap().unwrap())
}
