//! Finds the local databases, and reads their CPU time, speculation flags and versions.

mod engine;
mod listeners;
mod ports;
mod processes;
mod versions;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use engine::Engine;
use patchwatch_proto::{Count, Unavailable};
use processes::{Processes, ServerProcess};
use versions::Versions;

use super::{Baseline, HostSample, Sampler};
use crate::config::{AgentConfig, DATABASES};
use crate::root::{Root, field};
use crate::sys::clock;
use crate::text;

/// The least time between scans of `/proc`, so that a short report interval does not add load.
const LEAST_GAP: Duration = Duration::from_millis(450);

/// Lines of `/proc/PID/status`, and their names in the fingerprint.
const FLAGS: [(&str, &str); 2] = [
    ("SpeculationIndirectBranch", "indirect_branch"),
    ("Speculation_Store_Bypass", "store_bypass"),
];

/// A database as the kernel hooks need to know it.
#[derive(Clone, Debug, Default)]
pub(crate) struct RunningDatabase {
    pub(super) name: String,
    /// The main process first. Empty if the process behind a watched port is unknown.
    pub(super) pids: Vec<u32>,
    pub(super) port: Option<u16>,
    /// A name that all of its processes have, and no other database's.
    pub(super) process_name: Option<String>,
}

pub(super) struct Databases {
    proc: Root,
    discover: bool,
    watched: Vec<(String, u16)>,
    processes: Processes,
    versions: Versions,
    details: BTreeMap<u32, Details>,
    last_scan: Instant,
    scans_without_owner: u32,
}

/// What is known about one server, by its main process.
struct Details {
    scans: u32,
    ports: Vec<u16>,
    version: Option<String>,
    cpu: Baseline<Duration>,
}

impl Databases {
    pub(super) fn new(config: &AgentConfig) -> Self {
        let mut databases = Self {
            proc: Root::new("/proc"),
            discover: !config.no_discovery,
            watched: config.watch_port.clone(),
            processes: Processes::default(),
            versions: Versions::default(),
            details: BTreeMap::new(),
            last_scan: Instant::now(),
            scans_without_owner: 0,
        };
        databases.scan();
        databases
    }

    /// Watched ports first, then what was discovered.
    pub(super) fn running(&self) -> Vec<RunningDatabase> {
        let mut all: Vec<RunningDatabase> = Vec::new();
        for (name, port) in &self.watched {
            let owner = self.details.iter().find(|(_, details)| details.ports.contains(port));
            all.push(self.describe(name.clone(), owner.map(|(&pid, _)| pid), Some(*port)));
        }
        // Of two that would share a name, the one with a port keeps it, whichever started first.
        let mut found = Vec::from_iter(self.processes.servers.iter().filter(|_| self.discover));
        found.sort_by_key(|(pid, _)| {
            self.details.get(pid).is_none_or(|known| known.ports.is_empty())
        });
        for (&pid, server) in found {
            let (Some(engine), Some(details)) = (server.engine, self.details.get(&pid)) else {
                continue;
            };
            let port = details.ports.first().copied();
            // The name depends on the port, so a server that has just started gets a few scans in
            // which to listen. Otherwise it would be reported under one name and then another.
            let starting = port.is_none() && !server.settled && details.scans < 4;
            if starting || all.iter().any(|known| known.pids.first() == Some(&pid)) {
                continue;
            }
            let base = match port.filter(|&port| port != engine.default_port) {
                Some(port) => format!("{}-{port}", engine.name),
                None => engine.name.to_owned(),
            };
            let mut names =
                std::iter::once(base.clone()).chain((2..).map(|n| format!("{base}.{n}")));
            let name = names.find(|name| all.iter().all(|known| known.name != *name));
            all.push(self.describe(name.unwrap_or_default(), Some(pid), port));
        }
        all
    }

    fn describe(&self, name: String, pid: Option<u32>, port: Option<u16>) -> RunningDatabase {
        let servers = &self.processes.servers;
        let server = pid.and_then(|pid| servers.get(&pid));
        let children = server.into_iter().flat_map(|server| server.children.iter().copied());
        let postgres = |server: &ServerProcess| server.engine == Engine::of("postgres");
        let alone =
            server.is_some_and(postgres) && servers.values().filter(|s| postgres(s)).count() == 1;
        let process_name =
            pid.filter(|_| alone).and_then(|pid| self.proc.value(&format!("{pid}/comm")));
        RunningDatabase {
            name,
            pids: pid.into_iter().chain(children).collect(),
            port,
            process_name,
        }
    }

    fn scan(&mut self) {
        if !self.discover && self.watched.is_empty() {
            return;
        }
        self.last_scan = Instant::now();
        self.processes.scan();
        self.details.retain(|pid, _| self.processes.servers.contains_key(pid));
        if self.discover || !self.unowned_ports().is_empty() {
            self.update_details();
        }
        let unowned = self.unowned_ports();
        self.scans_without_owner =
            if unowned.is_empty() { 0 } else { self.scans_without_owner + 1 };
        if is_retry(self.scans_without_owner) {
            self.adopt_owners(&unowned);
            self.update_details();
        }
    }

    fn unowned_ports(&self) -> Vec<u16> {
        let owned = |port: &u16| self.details.values().any(|details| details.ports.contains(port));
        self.watched.iter().map(|(_, port)| *port).filter(|port| !owned(port)).collect()
    }

    fn update_details(&mut self) {
        let Self { details, processes, proc, versions, .. } = self;
        for (&pid, server) in &processes.servers {
            let details = details.entry(pid).or_insert_with(|| Details {
                scans: 0,
                ports: Vec::new(),
                version: server.engine.and_then(|engine| versions.of(pid, engine)),
                cpu: Baseline::new(cpu_time(proc, pid, server).ok_or(())),
            });
            details.scans = details.scans.saturating_add(1);
            if details.ports.is_empty() && is_retry(details.scans) {
                let status = proc.read(&format!("{pid}/status")).unwrap_or_default();
                let process = ports::ProcessInfo {
                    sockets: ports::sockets(pid),
                    uid: field(&status, "Uid").and_then(|ids| ids.split('\t').nth(1)?.parse().ok()),
                    command_line: &proc.read(&format!("{pid}/cmdline")).unwrap_or_default(),
                    default_port: server.engine.map(|engine| engine.default_port),
                };
                if process.sockets.as_ref().is_none_or(|sockets| !sockets.is_empty()) {
                    details.ports = ports::choose(&listeners::of(&pid.to_string()), &process);
                }
            }
        }
    }

    /// Looks among all processes for those that listen on watched ports.
    fn adopt_owners(&mut self, unowned: &[u16]) {
        for listener in listeners::of("self").iter().filter(|l| unowned.contains(&l.port)) {
            let holds =
                |pid: &u32| ports::sockets(*pid).is_some_and(|s| s.contains(&listener.inode));
            let holders: Vec<_> = self.processes.all().filter(holds).collect();
            if let Some((&pid, others)) = holders.split_first() {
                let children = others.iter().copied().collect();
                let server = ServerProcess { engine: None, children, settled: true };
                self.processes.servers.entry(pid).or_insert(server);
                self.details.remove(&pid);
            }
        }
    }

    fn measure(&mut self, name: &str, pid: u32, sample: &mut HostSample) -> Option<Count> {
        let status = self.proc.read(&format!("{pid}/status")).ok()?;
        if field(&status, "State")?.starts_with('Z') {
            self.processes.servers.remove(&pid);
            return None;
        }
        let (server, details) = (self.processes.servers.get(&pid)?, self.details.get_mut(&pid)?);
        if let Some(print) = &mut sample.host.fingerprint {
            let flag =
                |(line, flag)| Some((format!("{name}.{flag}"), text::name(field(&status, line)?)));
            print.database_flags.extend(FLAGS.into_iter().filter_map(flag));
        }
        if let Some(version) = &details.version {
            sample.host.context.insert(format!("database.{name}.version"), version.clone());
        }
        let now = cpu_time(&self.proc, pid, server)?;
        let (before, millis) = details.cpu.replace(&now)?;
        // A server that was found in this very scan has too short a baseline to give a rate.
        (millis >= 50).then_some(Count::exact(now.checked_sub(before)?.as_micros() as u64, millis))
    }
}

impl Sampler for Databases {
    fn name(&self) -> &str {
        "databases"
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        if self.last_scan.elapsed() >= LEAST_GAP {
            self.scan();
        }
        let mut running = self.running();
        sample.dropped("databases_over_limit", running.len().saturating_sub(DATABASES) as u64);
        running.truncate(DATABASES);
        for RunningDatabase { name, pids, .. } in &running {
            let cpu_us = pids.first().and_then(|&pid| self.measure(name, pid, sample));
            let entry =
                patchwatch_proto::Database { name: name.clone(), cpu_us, ..Default::default() };
            sample.measurements.databases.push(entry);
        }
        sample.databases = running;
        Ok(())
    }
}

/// Whether to search for sockets on this attempt. Searches are costly, so they back off: attempts
/// 1, 2, 3, 4, 8, 16, 32, 64, 128, 192...
fn is_retry(tries: u32) -> bool {
    tries > 0 && (tries < 4 || tries.is_power_of_two() || tries.is_multiple_of(64))
}

/// CPU time of a server, of its children, and of those children that have ended.
fn cpu_time(proc: &Root, pid: u32, server: &ServerProcess) -> Option<Duration> {
    let stat = proc.read(&format!("{pid}/stat")).ok()?;
    // cutime and cstime. The name before them may hold spaces and brackets.
    let ended = stat.rsplit_once(") ")?.1.split(' ').skip(13).take(2);
    let ticks: u64 = ended.map(|ticks| ticks.parse::<u64>().ok()).sum::<Option<_>>()?;
    let living: Duration = server.children.iter().filter_map(|&pid| clock::process_cpu(pid)).sum();
    Some(clock::process_cpu(pid)? + living + clock::tick().mul_f64(ticks as f64))
}
