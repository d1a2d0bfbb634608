//! Real processes for the tests and the benchmark: the agent, databases and a mock collector.

pub(crate) mod agent;
pub(crate) mod collector;
pub(crate) mod replicated;
pub(crate) mod servers;

use std::io::Write;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use tempfile::TempDir;

pub(crate) const NOBODY: u32 = 65534;

/// A child that is stopped when it goes out of scope.
pub(crate) struct Process(pub(crate) Child);

impl Process {
    pub(crate) fn quiet(command: &mut Command) -> Self {
        let child =
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        Self(child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}")))
    }

    pub(crate) fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.0), signal).unwrap();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Postgres takes its children with it on SIGINT, which MariaDB ignores.
        for signal in [Signal::CONT, Signal::INT, Signal::TERM] {
            if let Ok(None) = self.0.try_wait() {
                self.signal(signal);
            }
        }
        let _ = self.0.wait();
    }
}

/// Polls until `found` gives something. The limit only keeps a broken test from hanging.
pub(crate) fn eventually<T>(what: &str, mut found: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = found() {
            return value;
        }
        assert!(began.elapsed() < Duration::from_secs(90), "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Whether a test can run. If not, it says so past the harness's capture, or fails in CI.
pub(crate) fn have(what: &str, present: bool) -> bool {
    if !present {
        let test = std::thread::current().name().unwrap_or_default().to_owned();
        assert!(std::env::var_os("CI").is_none(), "{test} needs {what}");
        let notice = format!("\n*** NOT RUN {test}: it needs {what} ***\n");
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    present
}

pub(crate) fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

pub(crate) fn have_root() -> bool {
    have("root", is_root())
}

pub(crate) fn program(name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let postgres = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let dirs =
        postgres.map(|version| version.path().join("bin")).chain(std::env::split_paths(&path));
    let found =
        dirs.chain(["/usr/sbin".into()]).map(|dir| dir.join(name)).find(|path| path.is_file());
    have(name, found.is_some());
    found
}

/// A port below those that the kernel hands out, so that no other socket takes it while a server
/// starts or restarts. Each process counts up from a place of its own.
pub(crate) fn free_port() -> u16 {
    static TAKEN: AtomicU32 = AtomicU32::new(0);
    let next = || 12_000 + (std::process::id() * 100 + TAKEN.fetch_add(1, Relaxed)) % 8000;
    // Binding it to see would lend it to any child that another thread is just starting.
    let unused = |port: &u16| TcpStream::connect(("127.0.0.1", *port)).is_err();
    std::iter::repeat_with(|| next() as u16).find(unused).unwrap()
}

/// A folder that a server running as another user can write to.
pub(crate) fn open_dir() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    let mode = if is_root() { 0o1777 } else { 0o700 };
    std::fs::set_permissions(dir.path(), PermissionsExt::from_mode(mode)).unwrap();
    dir
}

pub(crate) fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).into()
}
