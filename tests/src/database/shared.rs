//! The Postgres server that the tests of one process share.
//!
//! The test harness has no hook that runs after the last test, and a killed process would run none.
//! So a shell owns the server and reads a pipe from this process. The kernel closes that pipe
//! however this process ends, and the shell then stops the server and removes its folder.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::sync::LazyLock;

use super::{INITDB_FLAGS, as_server, give_to_server, postgres_program};

/// Prints `ready`, or why the server did not start. Its arguments are the flags of `initdb`.
const SUPERVISOR: &str = r#"
    trap '' HUP INT PIPE TERM
    export PGDATA="$FOLDER/data"
    log=$FOLDER/log
    if { "$INITDB" "$@" && "$PG_CTL" start -w -o "-k $FOLDER $SETTINGS"; } </dev/null >"$log" 2>&1
    then
        echo ready
        read -r _
    else
        cat "$log"
    fi
    "$PG_CTL" stop -m immediate >/dev/null
    rm -rf "$FOLDER"
"#;

/// No test crashes this server, so it need not be durable. Each collector opens several pools.
const SETTINGS: &str =
    "--listen_addresses= --fsync=off --full_page_writes=off --max_connections=500";

struct Server {
    folder: PathBuf,
    /// Holds the pipe open.
    _supervisor: Child,
}

/// The folder of the server's socket. The first call starts the server.
pub(super) fn folder() -> &'static Path {
    static SERVER: LazyLock<Result<Server, String>> = LazyLock::new(start);
    &SERVER
        .as_ref()
        .unwrap_or_else(|log| panic!("the shared Postgres did not start:\n{log}"))
        .folder
}

fn start() -> Result<Server, String> {
    let folder = tempfile::Builder::new().prefix("patchwatch-tests-").tempdir_in("/tmp").unwrap();
    give_to_server(folder.path());
    let mut shell = as_server("/bin/sh".into());
    shell.args(["-c", SUPERVISOR, "sh"]).args(INITDB_FLAGS);
    shell.env("INITDB", postgres_program("initdb")).env("PG_CTL", postgres_program("pg_ctl"));
    shell.env("FOLDER", folder.path()).env("SETTINGS", SETTINGS);
    // In a group of its own, it survives a SIGKILL for the tests' whole group.
    shell.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut supervisor = shell.spawn().unwrap();

    let mut log = Vec::new();
    for line in BufReader::new(supervisor.stdout.take().unwrap()).lines().map_while(Result::ok) {
        if line == "ready" {
            return Ok(Server { folder: folder.keep(), _supervisor: supervisor });
        }
        log.push(line);
    }
    supervisor.wait().unwrap();
    Err(log.join("\n"))
}
