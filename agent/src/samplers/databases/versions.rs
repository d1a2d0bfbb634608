//! A database's version, from the Debian package that owns its program.
//!
//! Running the program to ask it would lend the agent's privileges to anyone who names a process
//! `postgres`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::time::SystemTime;

use super::engine::Engine;
use crate::root::Root;
use crate::text;

const STATUS: &str = "var/lib/dpkg/status";
const REMEMBERED: usize = 64;

/// Caches versions until a package changes, because dpkg's list of packages is slow to read.
#[derive(Default)]
pub(super) struct Versions {
    /// Keyed by the program's path and the modification time of dpkg's list of packages.
    by_program: BTreeMap<(String, SystemTime), Option<String>>,
}

impl Versions {
    pub(super) fn of(&mut self, pid: u32, engine: &Engine) -> Option<String> {
        let root = files_of(pid)?;
        let changed = std::fs::metadata(root.path(STATUS)).and_then(|file| file.modified()).ok()?;
        if self.by_program.len() == REMEMBERED {
            self.by_program.clear();
        }
        let known = self.by_program.entry((program(pid)?, changed));
        known.or_insert_with_key(|(program, _)| look_up(&root, program, engine)).clone()
    }
}

/// The files that a process sees, which in a container are its image's. An agent that is not root
/// may not look there, and takes the host's.
fn files_of(pid: u32) -> Option<Root> {
    let own = Root::new(format!("/proc/{pid}/root"));
    if own.path("proc").is_dir() { Some(own) } else { Root::live().host_files() }
}

/// Another user's `exe` is hidden from an agent that is not root.
fn program(pid: u32) -> Option<String> {
    let program = std::fs::read_link(format!("/proc/{pid}/exe")).ok();
    program.map(|path| path.to_string_lossy().into_owned()).or_else(|| {
        let command_line = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        Some(command_line.split(['\0', ' ']).next()?.to_owned())
    })
}

fn look_up(root: &Root, program: &str, engine: &Engine) -> Option<String> {
    let (mut status, mut line) = (open(root, STATUS)?, Vec::new());
    let mut in_owner = false;
    while status.read_until(b'\n', &mut line).ok()? > 0 {
        if let Some(name) = line.strip_prefix(b"Package: ") {
            let name = String::from_utf8_lossy(name.trim_ascii());
            in_owner = engine.packages.iter().any(|start| name.starts_with(start))
                && owns(root, &name, program);
        } else if let Some(version) = line.strip_prefix(b"Version: ").filter(|_| in_owner) {
            return Some(text::name(&String::from_utf8_lossy(version)));
        }
        line.clear();
    }
    None
}

fn owns(root: &Root, package: &str, program: &str) -> bool {
    let list = open(root, &format!("var/lib/dpkg/info/{package}.list"));
    list.is_some_and(|list| list.lines().map_while(Result::ok).any(|file| file == program))
}

/// Opens a file that a container may control. A named pipe or a huge file must not block the agent.
fn open(root: &Root, path: &str) -> Option<impl BufRead + use<>> {
    let path = Some(root.path(path)).filter(|path| path.is_file())?;
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    Some(BufReader::new(file.take(16 << 20)))
}
