//! Keeps track of which processes belong to a database, looking closely only at new ones.

use std::collections::{BTreeMap, BTreeSet};

use sysinfo::{Pid, ProcessRefreshKind, ProcessStatus, ProcessesToUpdate, System};

use super::engine::Engine;
use crate::root::Root;

/// Old processes looked at again in each scan, in case a wrapper script has since become the
/// database, or an id has been reused.
const REVISITS: usize = 6;

/// How the titles start that Postgres, Redis and Valkey give the processes that they fork.
const WORKER_TITLES: [&str; 5] =
    ["postgres: ", "redis-rdb-", "redis-aof-", "valkey-rdb-", "valkey-aof-"];

#[derive(Default)]
pub(super) struct Processes {
    alive: BTreeSet<u32>,
    /// What was alive at the last interval's scan.
    known: BTreeSet<u32>,
    /// New in the last scan, when they may have been between fork and exec.
    young: Vec<u32>,
    /// Every process found with a database's name. One may take over when its ancestor ends, as
    /// when a server daemonises.
    namesakes: BTreeSet<u32>,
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
    /// Updates the list of database processes. An `extra` scan runs between two regular ones. It leaves
    /// new processes marked as new, so a wrapper script still has the usual time to exec the database.
    pub(super) fn scan(&mut self, extra: bool) {
        let Some(alive) = list() else { return };
        self.namesakes.retain(|pid| alive.contains(pid));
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
        if !extra {
            self.young = if self.known.is_empty() { Vec::new() } else { new };
            self.known.clone_from(&alive);
        }
        self.alive = alive;
    }

    /// Drops a server that has ended, and has the next scan look for what took its place.
    pub(super) fn remove(&mut self, pid: u32) {
        self.servers.remove(&pid);
        self.young.extend(&self.namesakes);
    }

    pub(super) fn all(&self) -> impl Iterator<Item = u32> + '_ {
        self.alive.iter().copied()
    }

    /// A quick test by process name, which is much cheaper than having sysinfo examine the process.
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
            self.namesakes.extend(engine.map(|_| pid));
            if engine.is_some() && parents_engine != engine && !is_worker(pid) {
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

/// A worker can outlive a killed server, and must not then be taken for a server itself.
fn is_worker(pid: u32) -> bool {
    let title = Root::live().read_start(&format!("proc/{pid}/cmdline"), 16).unwrap_or_default();
    // A process that is exiting has no command line any more.
    title.is_empty() || WORKER_TITLES.iter().any(|start| title.starts_with(start))
}

fn list() -> Option<BTreeSet<u32>> {
    let entries = std::fs::read_dir("/proc").ok()?;
    Some(entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).collect())
}
