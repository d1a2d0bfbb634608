//! Finds the local databases, and reads their CPU time, restarts, speculation flags and versions.

mod engine;
mod lasting_names;
mod lifetime;
mod listeners;
mod members;
mod ports;
mod postgres;
mod processes;
mod registry;
mod versions;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::{Duration, Instant};

use engine::Engine;
use lifetime::{Checkpointer, ProcessId};
use patchwatch_proto::{Count, Unavailable};
use processes::{Processes, ServerProcess};
use registry::{Candidate, Registry};
use versions::Versions;

use super::roles::{Replica, Replication};
use super::{Baseline, HostSample, Sampler};
use crate::config::{AgentConfig, DATABASES};
use crate::root::{Root, field};
use crate::sys::clock;
use crate::text;

/// The least time between scans of `/proc`, so that a short report interval does not add load.
const LEAST_GAP: Duration = Duration::from_millis(450);

/// For this long after a database goes down, `/proc` is scanned every second, so that a crash loop
/// is seen. It covers the longest wait between restarts in Kubernetes, which is five minutes.
const AWAIT_RETURN_MS: u64 = 360_000;

/// Lines of `/proc/PID/status`, and their names in the fingerprint.
const FLAGS: [(&str, &str); 2] = [
    ("SpeculationIndirectBranch", "indirect_branch"),
    ("Speculation_Store_Bypass", "store_bypass"),
];

/// What the kernel hooks need to know about a database.
#[derive(Clone, Debug, Default)]
pub(crate) struct RunningDatabase {
    pub(super) name: String,
    /// The main process first. Empty if the process behind a watched port is unknown.
    pub(super) pids: Vec<u32>,
    pub(super) port: Option<u16>,
    /// A name that all of its processes have, and no other database's.
    pub(super) process_name: Option<String>,
    pub(super) engine: Option<&'static str>,
    pub(super) replicas: Vec<Replica>,
}

pub(super) struct Databases {
    proc: Root,
    discover: bool,
    watched: Vec<(String, u16)>,
    processes: Processes,
    versions: Versions,
    details: BTreeMap<u32, Details>,
    registry: Registry,
    last_scan: Instant,
    scans_without_owner: u32,
}

/// What is known about one server, by its main process.
struct Details {
    process: ProcessId,
    command_line: String,
    scans: u32,
    ports: Vec<u16>,
    version: Option<String>,
    cpu: Baseline<Duration>,
    checkpointer: Checkpointer,
    place: String,
    shares_network: bool,
    workers: postgres::Workers,
    members: members::Members,
    replication: Replication,
}

impl Databases {
    pub(super) fn new(config: &AgentConfig) -> Self {
        let names = config.state_file("database-names.json");
        let mut databases = Self {
            proc: Root::new("/proc"),
            discover: !config.no_discovery,
            watched: config.watch_port.clone(),
            processes: Processes::default(),
            versions: Versions::default(),
            details: BTreeMap::new(),
            registry: Registry::new(lasting_names::LastingNames::load(names)),
            last_scan: Instant::now(),
            scans_without_owner: 0,
        };
        databases.refresh(true);
        databases
    }

    /// Watched ports first, then what was discovered.
    pub(super) fn running(&self) -> Vec<RunningDatabase> {
        let watched = self.watched.iter().map(|(name, port)| {
            let owner = self.registry.get(name).filter(|known| known.running);
            self.describe(name.clone(), owner.map(|known| known.process.pid), Some(*port))
        });
        let is_watched = |name: &String| self.watched.iter().any(|(watched, _)| watched == name);
        let found = self.registry.all().filter(|known| known.running && !is_watched(&known.name));
        let mut found = Vec::from_iter(found);
        found.sort_by_key(|known| (!known.listening, known.process.pid));
        let found = found.into_iter().map(|known| {
            let port = known.port.filter(|_| known.listening);
            self.describe(known.name.clone(), Some(known.process.pid), port)
        });
        watched.chain(found).collect()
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
            engine: server.and_then(|server| Some(server.engine?.name)),
            replicas: pid
                .and_then(|pid| self.details.get(&pid))
                .map(|details| details.replication.replicas.clone())
                .unwrap_or_default(),
        }
    }

    /// Notices the servers that have ended, and names those that run. It looks for new servers if a
    /// scan is `due`, or while it is waiting for a database to restart.
    fn refresh(&mut self, due: bool) {
        if !self.discover && self.watched.is_empty() {
            return;
        }
        let now_ms = lifetime::now_ms();
        let Self { details, processes, proc, .. } = self;
        for (pid, _) in details.extract_if(.., |_, details| !details.process.is_running(proc)) {
            processes.remove(pid);
        }
        details.values_mut().for_each(|details| details.checkpointer.check(proc, now_ms));

        let recent = |since_ms: u64| now_ms.saturating_sub(since_ms) < AWAIT_RETURN_MS;
        let is_down = |process| details.values().all(|details| details.process != process);
        let awaited = self.registry.all().filter(|one| is_down(one.process) && recent(one.seen_ms));
        let awaited_ports = Vec::from_iter(awaited.map(|known| known.port));
        let recovering = details.values().any(|one| one.checkpointer.ended_ms.is_some_and(recent));
        let expected = recovering || !awaited_ports.is_empty();
        if due || expected && self.last_scan.elapsed() >= LEAST_GAP {
            self.scan(due, &awaited_ports);
            self.find_checkpointers();
        }
        self.update_registry(now_ms);
        if due {
            self.read_replication();
        }
    }

    fn scan(&mut self, due: bool, awaited_ports: &[Option<u16>]) {
        self.last_scan = Instant::now();
        self.processes.scan(!due);
        self.details.retain(|pid, _| self.processes.servers.contains_key(pid));
        if self.discover || !self.unowned_ports().is_empty() {
            self.update_details();
        }
        let mut unowned = self.unowned_ports();
        if due {
            self.scans_without_owner =
                if unowned.is_empty() { 0 } else { self.scans_without_owner + 1 };
        }
        let retry = due && is_retry(self.scans_without_owner);
        unowned.retain(|&port| retry || awaited_ports.contains(&Some(port)));
        if !unowned.is_empty() && self.adopt_owners(&unowned) {
            self.update_details();
        }
    }

    fn read_replication(&mut self) {
        // MongoDB members on one machine connect to each other, so one's outgoing connections are another's incoming.
        let mut members = Vec::new();
        for (&pid, server) in &self.processes.servers {
            match (server.engine.map(|engine| engine.name), self.details.get_mut(&pid)) {
                (Some("postgres"), Some(details)) => {
                    details.replication =
                        details.workers.replication(&self.proc, pid, &server.children)
                }
                (Some("mongodb"), Some(details)) => {
                    members.extend(details.members.of(pid, &details.ports))
                }
                _ => {}
            }
        }
        for (pid, _) in self
            .processes
            .servers
            .iter()
            .filter(|(_, server)| server.engine == Engine::of("mongod"))
        {
            self.details
                .entry(*pid)
                .and_modify(|details| details.replication.replicas.clone_from(&members));
        }
    }

    fn find_checkpointers(&mut self) {
        for (pid, server) in &self.processes.servers {
            if server.engine == Engine::of("postgres")
                && let Some(details) = self.details.get_mut(pid)
                && details.checkpointer.find(&self.proc, &server.children)
            {
                self.registry.count_recovery(details.process);
            }
        }
    }

    fn update_registry(&mut self, now_ms: u64) {
        let candidates = self.details.iter().filter_map(|(pid, details)| {
            let server = self.processes.servers.get(pid)?;
            Some(Candidate {
                process: details.process,
                engine: server.engine,
                ports: &details.ports,
                command_line: &details.command_line,
                place: &details.place,
                shares_network: details.shares_network,
                starting: details.ports.is_empty() && !server.settled && details.scans < 4,
            })
        });
        self.registry.update(now_ms, &Vec::from_iter(candidates), &self.watched, self.discover);
    }

    /// Adds the databases that restarted in this interval but are down again at its end.
    fn report_stopped(&mut self, sample: &mut HostSample) {
        let stopped = self.registry.all().filter(|known| !known.running && known.restarts > 0);
        for name in Vec::from_iter(stopped.take(DATABASES).map(|known| known.name.clone())) {
            let restarts = self.registry.take_restarts(&name);
            let entry = patchwatch_proto::Database { name, restarts, ..Default::default() };
            sample.measurements.databases.push(entry);
        }
    }

    fn unowned_ports(&self) -> Vec<u16> {
        let owned = |port: &u16| self.details.values().any(|details| details.ports.contains(port));
        self.watched.iter().map(|(_, port)| *port).filter(|port| !owned(port)).collect()
    }

    fn update_details(&mut self) {
        let Self { details, processes, proc, versions, registry, .. } = self;
        let owned = Vec::from_iter(details.values().flat_map(|details| details.ports.clone()));
        for (&pid, server) in &processes.servers {
            let details = match details.entry(pid) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let Some(process) = ProcessId::read(proc, pid) else { continue };
                    entry.insert(Details {
                        process,
                        command_line: String::new(),
                        scans: 0,
                        ports: Vec::new(),
                        version: server.engine.and_then(|engine| versions.of(pid, engine)),
                        cpu: Baseline::new(cpu_time(proc, pid, server).ok_or(())),
                        checkpointer: Checkpointer::default(),
                        place: lasting_names::place(
                            &proc.read(&format!("{pid}/cgroup")).unwrap_or_default(),
                        ),
                        shares_network: listeners::shares_network(&pid.to_string()),
                        workers: Default::default(),
                        members: Default::default(),
                        replication: Default::default(),
                    })
                }
            };
            details.scans = details.scans.saturating_add(1);
            if details.ports.is_empty() && is_retry(details.scans) {
                let status = proc.read(&format!("{pid}/status")).unwrap_or_default();
                details.command_line = proc.read(&format!("{pid}/cmdline")).unwrap_or_default();
                let process = ports::ProcessInfo {
                    sockets: ports::sockets(pid),
                    uid: field(&status, "Uid").and_then(|ids| ids.split('\t').nth(1)?.parse().ok()),
                    command_line: &details.command_line,
                    default_port: server.engine.map(|engine| engine.default_port),
                };
                if process.sockets.as_ref().is_none_or(|sockets| !sockets.is_empty()) {
                    details.ports = ports::choose(&listeners::of(&pid.to_string()), &process);
                }
                // Without root, a port is inferred from the user who owns it. A restarted database that
                // is not listening yet must not be given the port of the same user's other database.
                let former = registry.ports_of(&details.command_line);
                if process.sockets.is_none() && !former.is_empty() {
                    details.ports.retain(|port| former.contains(port) || !owned.contains(port));
                }
            }
        }
    }

    /// Looks among all processes for those that listen on watched ports. Returns whether it found any.
    fn adopt_owners(&mut self, unowned: &[u16]) -> bool {
        let mut found = false;
        for listener in listeners::of("self").iter().filter(|l| unowned.contains(&l.port)) {
            let holds =
                |pid: &u32| ports::sockets(*pid).is_some_and(|s| s.contains(&listener.inode));
            let holders: Vec<_> = self.processes.all().filter(holds).collect();
            if let Some((&pid, others)) = holders.split_first() {
                let children = others.iter().copied().collect();
                let server = ServerProcess { engine: None, children, settled: true };
                self.processes.servers.entry(pid).or_insert(server);
                self.details.remove(&pid);
                found = true;
            }
        }
        found
    }

    fn measure(&mut self, name: &str, pid: u32, sample: &mut HostSample) -> Option<Count> {
        let status = self.proc.read(&format!("{pid}/status")).ok()?;
        let (server, details) = (self.processes.servers.get(&pid)?, self.details.get_mut(&pid)?);
        if let Some(print) = &mut sample.host.fingerprint {
            let flag =
                |(line, flag)| Some((format!("{name}.{flag}"), text::name(field(&status, line)?)));
            print.database_flags.extend(FLAGS.into_iter().filter_map(flag));
        }
        sample.replication.insert(name.into(), details.replication.clone());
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
        self.refresh(self.last_scan.elapsed() >= LEAST_GAP);
        let mut running = self.running();
        sample.dropped("databases_over_limit", running.len().saturating_sub(DATABASES) as u64);
        running.truncate(DATABASES);
        for RunningDatabase { name, pids, .. } in &running {
            let cpu_us = pids.first().and_then(|&pid| self.measure(name, pid, sample));
            let restarts = self.registry.take_restarts(name);
            let name = name.clone();
            let entry = patchwatch_proto::Database { name, cpu_us, restarts, ..Default::default() };
            sample.measurements.databases.push(entry);
        }
        self.report_stopped(sample);
        sample.databases = running;
        Ok(())
    }

    fn each_second(&mut self) {
        self.refresh(false);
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
