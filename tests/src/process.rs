//! Child processes that log to a file and end with the test.

use std::fs::File;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};

pub use nix::sys::signal::Signal;
use nix::unistd::Pid;
use tempfile::NamedTempFile;

pub struct Process {
    child: Child,
    log: NamedTempFile,
}

impl Process {
    pub fn spawn(command: &mut Command) -> Self {
        let log = NamedTempFile::new().unwrap();
        let append = || File::options().append(true).open(log.path()).unwrap();
        let child = command.stdin(Stdio::null()).stdout(append()).stderr(append()).spawn();
        let program = command.get_program();
        let child = child
            .unwrap_or_else(|e| panic!("cannot run {program:?} ({e}); `make test` installs it"));
        Self { child, log }
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log.path()).unwrap()).into_owned()
    }

    pub fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub fn stop(&mut self, with: Signal) -> ExitStatus {
        if !self.has_exited() {
            signal(self.pid(), with);
        }
        crate::eventually("the process has exited", || self.child.try_wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            let last: Vec<_> = log.lines().rev().take(12).collect();
            eprintln!("--- process {} said, last line first:\n{}", self.pid(), last.join("\n"));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub fn signal(pid: u32, signal: Signal) {
    let _ = nix::sys::signal::kill(Pid::from_raw(pid as i32), signal);
}

/// The live processes below `pid`, at any depth.
pub fn descendants(pid: u32) -> Vec<u32> {
    let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
    let lists: Vec<_> = tasks
        .filter_map(|task| std::fs::read_to_string(task.path().join("children")).ok())
        .collect();
    let children =
        lists.iter().flat_map(|list| list.split_whitespace()).map(|pid| pid.parse().unwrap());
    children.flat_map(|child| descendants(child).into_iter().chain([child])).collect()
}

/// A zombie is dead: nothing reaps orphans in some containers.
pub fn is_alive(pid: u32) -> bool {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    stat.rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with('Z'))
}

/// One of the workspace's programs, built in the same profile, and cut off from this user's own
/// collector and settings.
pub fn program(name: &str, home: &Path) -> Command {
    // Another release's programs, to benchmark or test beside this one's.
    let own = std::env::var_os("PATCHWATCH_TEST_PROGRAMS")
        .map_or_else(|| std::env::current_exe().unwrap(), |folder| Path::new(&folder).join(name));
    let path: Option<PathBuf> =
        own.ancestors().skip(1).take(2).map(|dir| dir.join(name)).find(|path| path.is_file());
    let mut command =
        Command::new(path.unwrap_or_else(|| panic!("{name} is not built; run `make test`")));
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", home);
    command
}

/// A loopback port below the range that outgoing connections use, so that it stays free while a
/// server restarts.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    loop {
        let port =
            12_000 + (std::process::id() * 211 + NEXT.fetch_add(1, Ordering::Relaxed)) % 20_000;
        if TcpListener::bind(("127.0.0.1", port as u16)).is_ok() {
            return port as u16;
        }
    }
}
