//! Holds the hooks and their tallies, and cuts time into spans whenever a hook goes on or off.

use std::collections::BTreeSet;
use std::time::Duration;

use patchwatch_proto::Unavailable;

use super::budget::{Account, Cost, Governor};
use super::estimator::Mode;
use super::gauges::{Gauges, OwnGauges};
use super::latency_hook::{self, LatencyHook};
use super::syscall_hook::{Calls, SyscallHook, check_pid_namespace, owner_by_name};
use super::tally::{RequestTally, SyscallTally};
use crate::config::{Config, DATABASES};
use crate::samplers::canaries::null_syscall_ns;
use crate::samplers::databases::Database;
use crate::samplers::unavailable;

/// Seconds that the syscall hook adds to a call of a real server. It is also timed at start-up,
/// which can only raise this: a loop is too kind to it, and another tracer hides most of it.
const CALL_COST: f64 = 200e-9;
/// A request, its reply and their acknowledgements.
const PACKETS_A_REQUEST: f64 = 4.0;
/// What the latency hook costs a packet, in syscall hooks.
const PACKET_IN_CALLS: f64 = 2.0;
/// With more TCP segments or context switches a second, the host is serving something.
const SERVING: f64 = 2000.0;

pub(super) struct Meter {
    pub(super) syscall_hook: Result<SyscallHook, Unavailable>,
    /// Why the last attach of the syscall hook failed.
    pub(super) syscall_failure: Option<Unavailable>,
    pub(super) pid_namespace: Result<(), Unavailable>,
    pub(super) host: SyscallTally,
    pub(super) watches: Vec<Watch>,
    pub(super) governor: Governor,
    /// Seconds that the syscall hook adds to a call.
    pub(super) call_cost: f64,

    /// Seconds with the syscall hook on, with the latency hook on, and in all.
    pub(super) coverage: [f64; 3],
    gauges: Gauges,
    modes: (Mode, Mode),
    last_rows: [Calls; DATABASES + 1],
}

/// One database under the hooks.
pub(super) struct Watch {
    pub(super) database: Database,
    pub(super) syscalls: SyscallTally,
    /// `None` without a TCP port.
    pub(super) requests: Option<Result<RequestTally, Unavailable>>,
    pub(super) account: Account,
    /// What the hooks would have cost it since its account was last charged.
    pub(super) cost: Cost,
    gauges: OwnGauges,
    row: usize,
    owners: BTreeSet<u64>,
}

impl Meter {
    pub(super) fn new(config: &Config) -> Self {
        let unhooked = null_syscall_ns();
        let syscall_hook = SyscallHook::load(config.syscall_counter);
        let added = f64::from(null_syscall_ns() - unhooked) * 1e-9;
        let memory = (config.interval.as_secs_f64() * 3.0).clamp(5.0, 30.0);
        Self {
            syscall_hook,
            syscall_failure: None,
            pid_namespace: check_pid_namespace(),
            host: SyscallTally::default(),
            watches: Vec::new(),
            governor: Governor::new(config.budget(), memory),
            call_cost: added.max(CALL_COST),
            coverage: [0.0; 3],
            gauges: Gauges::new(),
            modes: (Mode::Paused, Mode::Paused),
            last_rows: Default::default(),
        }
    }

    pub(super) fn packet_cost(&self) -> f64 {
        self.call_cost * PACKET_IN_CALLS
    }

    /// Of the syscall hook, and of the latency hooks.
    pub(super) fn modes(&self) -> (Mode, Mode) {
        self.modes
    }

    /// Ends the current span, and begins one in these modes. Hooks are attached before the cut
    /// and detached after it, so their counts match the gauges.
    pub(super) fn switch(&mut self, syscalls: Mode, latency: Mode) {
        let on = |mode| matches!(mode, Mode::Exact | Mode::Window);
        if let (true, Ok(hook)) = (on(syscalls), &mut self.syscall_hook) {
            let why = |error| unavailable(format!("cannot attach: {error}"), "restart the agent");
            self.syscall_failure = hook.attach().err().map(why);
        }
        for tally in self.request_tallies().filter(|_| on(latency)) {
            tally.failure = tally.hook.attach().err().map(latency_hook::failure);
        }
        // Attaching interrupts every core, so requests are timed only once it is over.
        for tally in self.request_tallies() {
            let timing = tally.hook.time_requests(on(latency));
            tally.failure = tally.failure.take().or(timing.err().map(latency_hook::failure));
        }
        self.cut();
        self.modes = (syscalls, latency);
        self.request_tallies().filter(|_| !on(latency)).for_each(|tally| tally.hook.wind_down());
        if let (false, Ok(hook)) = (on(syscalls), &mut self.syscall_hook) {
            hook.detach();
        }
    }

    /// Whether a latency hook still waits for replies after its window.
    pub(super) fn lingers(&mut self, impatient: bool) -> bool {
        self.request_tallies().fold(false, |any, tally| tally.hook.lingers(impatient) | any)
    }

    /// Brings the tallies up to now, unless they were a moment ago.
    pub(super) fn catch_up(&mut self) {
        if self.gauges.read_at().elapsed() > Duration::from_millis(2) {
            self.cut();
        }
    }

    fn cut(&mut self) {
        let (span, busy) = self.gauges.advance();
        let rises = self.read_rows();
        let (mode, latency_mode) = self.modes;
        let mode = if rises.is_none() && mode != Mode::Off { Mode::Paused } else { mode };
        let rises = rises.unwrap_or_default();
        let all = std::array::from_fn(|class| rises.iter().map(|row| row[class]).sum());
        let syscalls = self.host.add(mode, span, all) * self.call_cost;
        let mut cost = Cost { syscalls, latency: 0.0 };
        let packet_cost = self.packet_cost();
        let mut own_packets = Vec::new();
        for watch in &mut self.watches {
            let span = self.gauges.narrow(span, &mut watch.gauges, &watch.database.pids);
            watch.cost.syscalls +=
                watch.syscalls.add(mode, span, rises[watch.row]) * self.call_cost;
            if let Some(Ok(tally)) = &mut watch.requests {
                let (requests, packets) = tally.add(latency_mode, span);
                cost.latency += packets * packet_cost;
                own_packets.push((&mut watch.cost, requests * PACKETS_A_REQUEST));
            }
        }
        // Where databases share a cgroup, each one's packets pass every one's hook.
        let hooks = own_packets.len() as f64;
        for (own, packets) in own_packets {
            own.latency += cost.latency.min(packets * hooks * packet_cost);
        }

        // Where the databases are known and nothing else is served, only they are protected.
        let identified = self.watches.iter().all(|watch| !watch.database.pids.is_empty());
        let known = identified && !self.watches.is_empty() && self.tells_owners_apart();
        let serving = span.segments.max(span.switches) > SERVING * span.seconds;
        self.governor.host.add(
            span.seconds,
            busy,
            if serving || !known { cost } else { Cost::default() },
        );

        let latency_mode = if hooks > 0.0 { latency_mode } else { Mode::Off };
        let on = [mode, latency_mode, Mode::Exact].map(|m| matches!(m, Mode::Exact | Mode::Window));
        self.coverage.iter_mut().zip(on).for_each(|(sum, on)| *sum += span.seconds * f64::from(on));
    }

    pub(super) fn has_hooks(&self) -> bool {
        self.syscall_hook.is_ok() || self.watches.iter().any(|w| matches!(w.requests, Some(Ok(_))))
    }

    pub(super) fn tells_owners_apart(&self) -> bool {
        self.pid_namespace.is_ok()
            && self.syscall_hook.as_ref().is_ok_and(|hook| hook.limitation().is_none())
    }

    /// Each row's rise since it was last read, if the hook is on.
    fn read_rows(&mut self) -> Option<[Calls; DATABASES + 1]> {
        let hook = self.syscall_hook.as_ref().ok().filter(|hook| hook.is_attached())?;
        let owned =
            self.watches.iter().map(|watch| watch.row).filter(|_| hook.limitation().is_none());
        let mut rises = [Calls::default(); DATABASES + 1];
        for row in owned.chain([0]) {
            let now = hook.read(row as u64).ok()?;
            let last = std::mem::replace(&mut self.last_rows[row], now);
            rises[row] = std::array::from_fn(|class| now[class].saturating_sub(last[class]));
        }
        Some(rises)
    }

    fn request_tallies(&mut self) -> impl Iterator<Item = &mut RequestTally> {
        self.watches.iter_mut().filter_map(|watch| watch.requests.as_mut()?.as_mut().ok())
    }

    /// Watches these databases from now on. Returns the processes for which there was no room.
    pub(super) fn follow(&mut self, databases: &[Database]) -> u64 {
        let databases = &databases[..databases.len().min(DATABASES)];
        let ended = self.watches.extract_if(.., |watch| !databases.iter().any(|d| watch.is_of(d)));
        let ended: Vec<_> = ended.collect();
        let mut changed = !ended.is_empty();
        for mut watch in ended {
            watch.set_owners(&self.syscall_hook, BTreeSet::new());
        }
        let mut unplaced = 0;
        let named = |watches: &[Watch]| watches.iter().any(|w| w.database.process_name.is_some());
        let was_named = named(&self.watches);
        for database in databases {
            if !self.watches.iter().any(|watch| watch.is_of(database)) {
                self.watches.push(self.new_watch(database));
                changed = true;
            }
            let pids = database.pids.iter().map(|&pid| pid.into());
            let owners = pids.chain(database.process_name.as_deref().map(owner_by_name));
            if let Some(watch) = self.watches.iter_mut().find(|watch| watch.is_of(database)) {
                unplaced += watch.set_owners(&self.syscall_hook, owners.collect());
                watch.database = database.clone();
            }
        }
        if let (true, Ok(hook)) = (changed || named(&self.watches) != was_named, &self.syscall_hook)
        {
            unplaced += u64::from(hook.match_names(named(&self.watches)).is_err());
        }
        if changed {
            let watches = self.watches.iter_mut();
            self.gauges.follow(watches.map(|w| (w.database.pids.first().copied(), &mut w.gauges)));
            // The span in which the hooks were loaded is not theirs to count.
            let (syscalls, latency) = self.modes;
            self.modes.1 = Mode::Paused;
            self.switch(syscalls, latency);
        }
        unplaced
    }

    fn new_watch(&self, database: &Database) -> Watch {
        let free = (1..=DATABASES).find(|row| self.watches.iter().all(|watch| watch.row != *row));
        let load =
            |port| LatencyHook::load(port, database.pids.first().copied()).map(RequestTally::new);
        Watch {
            database: database.clone(),
            syscalls: SyscallTally::default(),
            requests: database.port.map(load),
            account: self.governor.account(),
            cost: Cost::default(),
            gauges: OwnGauges::default(),
            row: free.unwrap_or(DATABASES),
            owners: BTreeSet::new(),
        }
    }
}

impl Watch {
    /// A database that has restarted is another one.
    pub(super) fn is_of(&self, database: &Database) -> bool {
        let own = &self.database;
        (&own.name, own.pids.first(), own.port)
            == (&database.name, database.pids.first(), database.port)
    }

    /// Returns how many owners could not be set.
    fn set_owners(
        &mut self,
        hook: &Result<SyscallHook, Unavailable>,
        mut owners: BTreeSet<u64>,
    ) -> u64 {
        let Ok(hook) = hook else { return 0 };
        for &owner in self.owners.difference(&owners) {
            // It fails only if the owner is already gone.
            let _ = hook.set_owner(owner, None);
        }
        let (wanted, row) = (owners.len(), Some(self.row as u64));
        owners.retain(|&owner| self.owners.contains(&owner) || hook.set_owner(owner, row).is_ok());
        self.owners = owners;
        (wanted - self.owners.len()) as u64
    }
}
