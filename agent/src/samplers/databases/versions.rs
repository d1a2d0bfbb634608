//! A database's version, from the Debian package that owns its program.
//!
//! Running the program to ask it would lend the agent's privileges to anyone who names a process
//! `postgres`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::time::SystemTime;

use super::engine::Engine;
use crate::text;

const STATUS: &str = "/var/lib/dpkg/status";
const REMEMBERED: usize = 64;

/// Caches versions until a package changes, because dpkg's list of packages is slow to read.
#[derive(Default)]
pub(super) struct Versions {
    as_of: Option<SystemTime>,
    by_program: BTreeMap<String, Option<String>>,
}

impl Versions {
    pub(super) fn of(&mut self, pid: u32, engine: &Engine) -> Option<String> {
        let changed = std::fs::metadata(STATUS).and_then(|file| file.modified()).ok()?;
        if self.as_of.replace(changed) != Some(changed) || self.by_program.len() == REMEMBERED {
            self.by_program.clear();
        }
        let known = self.by_program.entry(program(pid)?);
        known.or_insert_with_key(|program| look_up(program, engine)).clone()
    }
}

/// Another user's `exe` is hidden from an agent that is not root.
fn program(pid: u32) -> Option<String> {
    let program = std::fs::read_link(format!("/proc/{pid}/exe")).ok();
    program.map(|path| path.to_string_lossy().into_owned()).or_else(|| {
        let command_line = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?;
        Some(command_line.split(['\0', ' ']).next()?.to_owned())
    })
}

fn look_up(program: &str, engine: &Engine) -> Option<String> {
    let (mut status, mut line) = (BufReader::new(File::open(STATUS).ok()?), Vec::new());
    let mut in_owner = false;
    while status.read_until(b'\n', &mut line).ok()? > 0 {
        if let Some(name) = line.strip_prefix(b"Package: ") {
            let name = String::from_utf8_lossy(name.trim_ascii());
            in_owner =
                engine.packages.iter().any(|start| name.starts_with(start)) && owns(&name, program);
        } else if let Some(version) = line.strip_prefix(b"Version: ").filter(|_| in_owner) {
            return Some(text::name(&String::from_utf8_lossy(version)));
        }
        line.clear();
    }
    None
}

fn owns(package: &str, program: &str) -> bool {
    let list = File::open(format!("/var/lib/dpkg/info/{package}.list"));
    list.is_ok_and(|list| {
        BufReader::new(list).lines().map_while(Result::ok).any(|file| file == program)
    })
}
