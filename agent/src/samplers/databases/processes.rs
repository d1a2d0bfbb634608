//! Keeps track of which processes belong to a database, looking closely only at new ones.

use std::collections::{BTreeMap, BTreeSet};

use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use super::engine::Engine;
use crate::root::Root;

/// Old processes looked at again in each scan, in case a wrapper script has since become the
/// database, or an id has been reused.
const REVISITS: usize = 6;

#[derive(Default)]
pub(super) struct Processes {
    known: BTreeSet<u32>,
    /// New in the last scan, when they may have been between fork and exec.
    young: Vec<u32>,
    revisited: u32,
    pub(super) servers: BTreeMap<u32, ServerProcess>,
}

/// A database's main process.
pub(super) struct ServerProcess {
    /// `None` for an unknown program behind a watched port.
    pub(super) engine: Option<&'static Engine>,
    pub(super) children: BTreeSet<u32>,
    /// It had run for some seconds when it was found, so it has had time to listen.
    pub(super) settled: bool,
}

impl Processes {
    pub(super) fn scan(&mut self) {
        let Some(alive) = list() else { return };
        self.servers.retain(|pid, _| alive.contains(pid));
        for server in self.servers.values_mut() {
            server.children.retain(|pid| alive.contains(pid));
        }
        let new: Vec<_> = alive.difference(&self.known).copied().collect();
        let old = alive.range(self.revisited + 1..).chain(&alive).take(REVISITS).copied();
        let old: Vec<_> = old.collect();
        self.revisited = old.last().copied().unwrap_or_default();
        let wanted = new.iter().chain(&self.young).chain(&old).filter(|pid| alive.contains(pid));
        let wanted: BTreeSet<_> =
            wanted.copied().filter(|&pid| self.may_be_new_database(pid)).collect();
        self.examine(&Vec::from_iter(wanted.into_iter().map(Pid::from_u32)));
        self.young = if self.known.is_empty() { Vec::new() } else { new };
        self.known = alive;
    }

    pub(super) fn all(&self) -> impl Iterator<Item = u32> + '_ {
        self.known.iter().copied()
    }

    /// Reading a name costs a fraction of what sysinfo's closer look does.
    fn may_be_new_database(&self, pid: u32) -> bool {
        let known = self
            .servers
            .iter()
            .any(|(&main, server)| main == pid || server.children.contains(&pid));
        let name = || Root::live().read_start(&format!("proc/{pid}/comm"), 16).unwrap_or_default();
        !known && Engine::of(name().trim_end()).is_some()
    }

    fn examine(&mut self, pids: &[Pid]) {
        let mut found = Vec::new();
        // sysinfo keeps much for each process, and a host may have thousands.
        for pids in pids.chunks(64) {
            let Ok(mut system) = System::new() else { return };
            let little = ProcessRefreshKind::nothing().without_tasks();
            system.refresh_processes_specifics(ProcessesToUpdate::Some(pids), true, little);
            let living =
                system.processes().values().filter(|p| p.status() != ProcessStatus::Zombie);
            found.extend(living.map(|process| {
                let engine = process.name().to_str().and_then(Engine::of);
                let parent = process.parent().map_or(0, Pid::as_u32);
                (process.pid().as_u32(), parent, engine, process.run_time())
            }));
        }
        let engines: BTreeMap<_, _> =
            found.iter().map(|&(pid, _, engine, _)| (pid, engine)).collect();
        for &(pid, parent, engine, seconds) in &found {
            let known_parent = self.servers.get(&parent).map(|server| server.engine);
            let parents_engine = engines.get(&parent).copied().or(known_parent).flatten();

            if engine.is_some() && parents_engine != engine {
                let server =
                    ServerProcess { engine, children: BTreeSet::new(), settled: seconds >= 3 };
                self.servers.entry(pid).or_insert(server);
            }
        }
        for (pid, parent, engine, _) in found {
            if let Some(server) = self.servers.get_mut(&parent).filter(|s| s.engine == engine) {
                server.children.insert(pid);
            }
        }
    }
}

fn list() -> Option<BTreeSet<u32>> {
    let entries = std::fs::read_dir("/proc").ok()?;
    Some(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}
