//! Gives each database a name that outlasts its process, and counts restarts by that name.
//! No I/O happens here.

use super::engine::Engine;
use super::lasting_names::LastingNames;
use super::lifetime::ProcessId;

/// How many databases that are down are remembered. The one seen longest ago is forgotten first.
const REMEMBERED: usize = 64;

/// A main process that runs now.
pub(super) struct Candidate<'a> {
    pub(super) process: ProcessId,
    /// `None` for an unknown program behind a watched port.
    pub(super) engine: Option<&'static Engine>,
    pub(super) ports: &'a [u16],
    pub(super) command_line: &'a str,
    /// Its container or service.
    pub(super) place: &'a str,
    /// It is in the agent's own network namespace.
    pub(super) shares_network: bool,
    /// It has no port, but is new enough that it may be about to listen.
    pub(super) starting: bool,
}

/// Every database that has been seen since the agent started.
#[derive(Default)]
pub(super) struct Registry(Vec<Registration>, LastingNames);

/// One database, and the main process that it has or last had.
pub(super) struct Registration {
    pub(super) name: String,
    pub(super) process: ProcessId,
    pub(super) running: bool,
    /// Whether `process` has been seen listening on `port`. If not, `port` may be left over from the previous process.
    pub(super) listening: bool,
    pub(super) port: Option<u16>,
    /// When `process` was last known to run, in milliseconds since boot.
    pub(super) seen_ms: u64,
    /// Restarts that have not been reported yet.
    pub(super) restarts: u64,
    engine: Option<&'static Engine>,
    command_line: String,
}

impl Registry {
    pub(super) fn new(names: LastingNames) -> Self {
        Self(Vec::new(), names)
    }

    /// Names the processes that were running at `now_ms` or have started since. Unless it may
    /// `discover`, only those behind `watched` ports get a name.
    pub(super) fn update(
        &mut self,
        now_ms: u64,
        all: &[Candidate],
        watched: &[(String, u16)],
        discover: bool,
    ) {
        for known in &mut self.0 {
            known.running = all.iter().any(|candidate| candidate.process == known.process);
        }
        let mut named = Vec::new();
        for (name, port) in watched {
            // A container may use the same port number as the host. The host's own server is the one that is meant.
            let owners = all.iter().filter(|candidate| candidate.ports.contains(port));
            if let Some(owner) = owners.min_by_key(|candidate| !candidate.shares_network) {
                self.assign(name.clone(), owner, Some(*port), now_ms);
                named.push(owner.process);
            }
        }
        // A process that starts listening on a watched port may get a new name. Its old entry is
        // removed, so that it does not look like a stopped database.
        self.0.retain(|known| {
            !named.contains(&known.process) || watched.iter().any(|(name, _)| *name == known.name)
        });
        // If two processes would get the same name, the one with a port gets it, whichever started first.
        let mut others = Vec::from_iter(all.iter().filter(|one| !named.contains(&one.process)));
        // Those that had a name before a reboot choose first.
        others.sort_by_key(|one| (one.ports.is_empty(), self.1.of(one.place).next().is_none()));
        for candidate in others {
            let name = self
                .known_name(candidate)
                .or_else(|| discover.then(|| self.new_name(candidate, watched))?);
            if let Some(name) = name {
                self.0.retain(|known| known.process != candidate.process || known.name == name);
                if !candidate.ports.is_empty() {
                    self.1.remember(candidate.place, &name);
                }
                self.assign(name, candidate, candidate.ports.first().copied(), now_ms);
            }
        }
        self.forget_oldest();
    }

    pub(super) fn all(&self) -> impl Iterator<Item = &Registration> {
        self.0.iter()
    }

    pub(super) fn get(&self, name: &str) -> Option<&Registration> {
        self.0.iter().find(|known| known.name == name)
    }

    /// The ports of the databases that were started with this command line.
    pub(super) fn ports_of(&self, command_line: &str) -> Vec<u16> {
        let alike = self.0.iter().filter(|known| known.command_line == command_line);
        alike.filter_map(|known| known.port).collect()
    }

    /// Counts a restart that the main process survived.
    pub(super) fn count_recovery(&mut self, process: ProcessId) {
        for known in self.0.iter_mut().filter(|known| known.process == process) {
            known.restarts += 1;
        }
    }

    /// The restarts since the last call. `None` if no process of that database has been seen.
    pub(super) fn take_restarts(&mut self, name: &str) -> Option<u64> {
        let known = self.0.iter_mut().find(|known| known.name == name)?;
        Some(std::mem::take(&mut known.restarts))
    }

    /// The name that the process already has, or that of the stopped database that it replaces.
    fn known_name(&self, candidate: &Candidate) -> Option<String> {
        let port = candidate.ports.first().copied();
        let same_port = |known: &Registration| port.is_none() || known.port == port;
        let same_command = |known: &Registration| known.command_line == candidate.command_line;
        let own =
            self.0.iter().find(|known| known.process == candidate.process && same_port(known));
        // A database may recover its data for minutes before it listens. Until then only its
        // command line tells it from a tool of the same name, such as `mysqld --help`.
        let replaced = self.0.iter().filter(|known| {
            let alike = if port.is_some() { same_port(known) } else { same_command(known) };
            !known.running && known.engine == candidate.engine && known.engine.is_some() && alike
        });
        let same_place =
            |known: &Registration| self.1.of(candidate.place).any(|name| *name == known.name);
        own.or(replaced.min_by_key(|known| (!same_place(known), !same_command(known))))
            .map(|known| known.name.clone())
    }

    fn new_name(&self, candidate: &Candidate, watched: &[(String, u16)]) -> Option<String> {
        // The name depends on the port, so a server that has just started is given time to listen.
        // Otherwise it would be reported under one name and then another.
        let engine = candidate.engine.filter(|_| !candidate.starting)?;
        let port = candidate.ports.first().copied();
        let base = match port.filter(|&port| port != engine.default_port) {
            Some(port) => format!("{}-{port}", engine.name),
            None => engine.name.to_owned(),
        };
        // A database with a port keeps its name even while it is down.
        let keeps_name = |known: &Registration| {
            known.process != candidate.process
                && (known.port.is_some() || known.running && port.is_none())
        };
        let former = self
            .1
            .of(candidate.place)
            .filter(|name| name.split('.').next() == Some(&base))
            .cloned();
        let mut names = former.chain([base.clone()]).chain((2..).map(|n| format!("{base}.{n}")));
        names.find(|name| {
            watched.iter().all(|(watched, _)| watched != name)
                && !self.get(name).is_some_and(keeps_name)
        })
    }

    fn assign(&mut self, name: String, candidate: &Candidate, port: Option<u16>, now_ms: u64) {
        let Candidate { process, engine, command_line, .. } = *candidate;
        let at = self.0.iter().position(|known| known.name == name);
        let old = at.map(|at| &self.0[at]);
        let restarted = old.is_some_and(|old| {
            let alike = old.port.is_some() || old.command_line == command_line;
            // A process that ran at the same time as the old one is its orphan or daemonised child, not a restart.
            !old.running && old.process != process && alike && process.started_ms >= old.seen_ms
        });
        let new = Registration {
            name,
            process,
            running: true,
            listening: port.is_some(),
            port: port.or(old.and_then(|old| old.port)),
            seen_ms: now_ms.max(process.started_ms),
            restarts: old.map_or(0, |old| old.restarts) + u64::from(restarted),
            engine,
            command_line: command_line.to_owned(),
        };
        match at {
            Some(at) => self.0[at] = new,
            None => self.0.push(new),
        }
    }

    fn forget_oldest(&mut self) {
        loop {
            let down = self.0.iter().enumerate().filter(|(_, known)| !known.running);
            let too_many = down.clone().count() > REMEMBERED;
            match down.min_by_key(|(_, known)| known.seen_ms) {
                Some((oldest, _)) if too_many => drop(self.0.remove(oldest)),
                _ => return,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Pid, start in seconds, ports and command line.
    type Running = (u32, u64, &'static [u16], &'static str);

    /// `NAME=PID+RESTARTS` of what runs at the last of these scans, which are 10 s apart from 10 s.
    fn after(watched: &[(String, u16)], scans: &[&[Running]]) -> String {
        let mut registry = Registry::default();
        for (second, scan) in (10..).step_by(10).zip(scans) {
            let candidate = |&(pid, started, ports, command_line): &Running| Candidate {
                process: ProcessId { pid, started_ms: started * 1000 },
                engine: Engine::of("mysqld"),
                ports,
                command_line,
                place: "",
                shares_network: true,
                starting: false,
            };
            registry.update(
                second * 1000,
                &Vec::from_iter(scan.iter().map(candidate)),
                watched,
                true,
            );
        }
        let running = registry.all().filter(|known| known.running);
        let shown = running.map(|one| format!("{}={}+{}", one.name, one.process.pid, one.restarts));
        Vec::from_iter(shown).join(" ")
    }

    const FIRST: Running = (1, 0, &[3306], "mysqld");

    #[test]
    fn a_first_start_is_no_restart_even_after_a_setup_server() {
        assert_eq!(after(&[], &[&[], &[(1, 15, &[3306], "mysqld")]]), "mysql=1+0");
        let setup: Running = (1, 0, &[], "mysqld --skip-networking");
        assert_eq!(after(&[], &[&[setup], &[(2, 15, &[3306], "mysqld")]]), "mysql=2+0");
    }

    #[test]
    fn a_return_counts_once_however_long_it_took_and_whatever_its_pid() {
        assert_eq!(after(&[], &[&[FIRST], &[(1, 15, &[3306], "mysqld")]]), "mysql=1+1");
        let back: Running = (2, 35, &[3306], "mysqld --other");
        assert_eq!(after(&[], &[&[FIRST], &[], &[], &[back], &[back]]), "mysql=2+1");
    }

    #[test]
    fn a_database_keeps_its_name_while_it_recovers_without_a_port() {
        let scans: [&[Running]; 3] =
            [&[(1, 0, &[3307], "a")], &[(2, 15, &[], "a")], &[(2, 15, &[3307], "a")]];
        for end in [2, 3] {
            assert_eq!(after(&[], &scans[..end]), "mysql-3307=2+1");
            assert_eq!(after(&[("orders".into(), 3307)], &scans[..end]), "orders=2+1");
        }
    }

    #[test]
    fn containers_on_one_port_do_not_swap_names() {
        let second: Running = (2, 0, &[3306], "mysqld");
        let scans: [&[Running]; 3] =
            [&[FIRST, second], &[second], &[second, (3, 25, &[3306], "mysqld")]];
        assert_eq!(after(&[], &scans), "mysql=3+1 mysql.2=2+0");
    }

    #[test]
    fn containers_keep_their_names_whichever_starts_first_after_a_reboot() {
        let folder = tempfile::tempdir().unwrap();
        let boot = |order: [&'static str; 2]| {
            let mut registry = Registry::new(LastingNames::load(Some(folder.path().join("names"))));
            let candidate = |pid: u32| Candidate {
                process: ProcessId { pid, started_ms: 0 },
                engine: Engine::of("mysqld"),
                ports: &[3306],
                command_line: "mysqld",
                place: order[pid as usize],
                shares_network: false,
                starting: false,
            };
            registry.update(1000, &[candidate(0)], &[], true);
            registry.update(2000, &[candidate(0), candidate(1)], &[], true);
            ["mysql", "mysql.2"].map(|name| order[registry.get(name).unwrap().process.pid as usize])
        };
        assert_eq!(boot(["/a", "/b"]), ["/a", "/b"]);
        assert_eq!(boot(["/b", "/a"]), ["/a", "/b"]);
        assert_eq!(boot(["/b", "/recreated"]), ["/recreated", "/b"]);
    }

    #[test]
    fn a_tool_or_a_daemonising_parent_adds_no_restart() {
        let (tool, back): (Running, Running) =
            ((2, 15, &[], "mysqld --help"), (3, 25, &[3306], "mysqld"));
        assert_eq!(after(&[], &[&[FIRST], &[tool], &[back]]), "mysql=3+1");
        let (parent, child): (Running, Running) =
            ((2, 15, &[], "mysqld"), (3, 16, &[3306], "mysqld"));
        assert_eq!(after(&[], &[&[FIRST], &[parent], &[child]]), "mysql=3+1");
    }

    #[test]
    fn a_server_with_a_port_takes_the_plain_name_without_a_restart() {
        let local: Running = (1, 0, &[], "mysqld");
        let scans: [&[Running]; 2] = [&[local], &[local, (2, 15, &[3306], "mysqld")]];
        assert_eq!(after(&[], &scans), "mysql=2+0 mysql.2=1+0");
    }

    #[test]
    fn a_watched_port_is_the_hosts_own_before_it_is_a_containers() {
        let candidate = |pid: u32| Candidate {
            process: ProcessId { pid, started_ms: 0 },
            engine: Engine::of("mysqld"),
            ports: &[3306],
            command_line: "mysqld",
            place: "",
            shares_network: pid == 2,
            starting: false,
        };
        let mut registry = Registry::default();
        registry.update(1000, &[1, 2, 3].map(candidate), &[("orders".into(), 3306)], false);
        assert_eq!(registry.get("orders").unwrap().process.pid, 2);
    }
}
