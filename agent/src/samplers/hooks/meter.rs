//! Holds the hooks and their accumulators, and starts a new span whenever a hook goes on or off.

use std::collections::BTreeSet;
use std::time::Duration;

use patchwatch_proto::Unavailable;

use super::accumulator::{RequestAccumulator, SyscallAccumulator};
use super::budget::{BudgetPlanner, CostHistory, HookCost};
use super::estimator::Mode;
use super::gauges::{DatabaseGauges, HostGauges};
use super::latency_hook::{self, LatencyHook};
use super::syscall_hook::{Calls, SyscallHook, check_pid_namespace, owner_by_name};
use crate::config::{AgentConfig, DATABASES};
use crate::samplers::canaries::null_syscall_ns;
use crate::samplers::databases::RunningDatabase;
use crate::samplers::unavailable;

/// Seconds that the syscall hook adds to a call of a real server. The timing at start-up can only
/// raise this, because it underestimates: a tight loop keeps the caches warm, and if another tracer
/// is attached, most of the cost is already being paid.
const CALL_COST: f64 = 200e-9;
/// Packets per request: the request, its reply and their acknowledgements.
const PACKETS_PER_REQUEST: f64 = 4.0;
/// The latency hook's cost per packet, as a multiple of the syscall hook's cost per call.
const PACKET_IN_CALLS: f64 = 2.0;
/// A host counts as serving traffic above this many TCP segments or context switches per second.
const SERVING: f64 = 2000.0;

pub(super) struct Meter {
    pub(super) syscall_hook: Result<SyscallHook, Unavailable>,
    /// Why the last attach of the syscall hook failed.
    pub(super) syscall_failure: Option<Unavailable>,
    pub(super) pid_namespace: Result<(), Unavailable>,
    pub(super) host: SyscallAccumulator,
    pub(super) watched: Vec<WatchedDatabase>,
    /// The replicas that each probe has been told of.
    pub(super) probed_replicas:
        std::collections::BTreeMap<String, Vec<crate::samplers::roles::Replica>>,
    pub(super) planner: BudgetPlanner,
    /// Seconds that the syscall hook adds to a call.
    pub(super) call_cost: f64,

    /// Seconds with the syscall hook on, with the latency hook on, and in all.
    pub(super) coverage: [f64; 3],
    gauges: HostGauges,
    modes: (Mode, Mode),
    last_rows: [Calls; DATABASES + 1],
}

/// The hooks' state for one database.
pub(super) struct WatchedDatabase {
    pub(super) database: RunningDatabase,
    pub(super) syscalls: SyscallAccumulator,
    /// `None` without a TCP port.
    pub(super) requests: Option<Result<RequestAccumulator, Unavailable>>,
    pub(super) history: CostHistory,
    /// What always-on hooks would have cost this database since `history` was last updated.
    pub(super) cost: HookCost,
    gauges: DatabaseGauges,
    row: usize,
    owners: BTreeSet<u64>,
}

impl Meter {
    pub(super) fn new(config: &AgentConfig) -> Self {
        let unhooked = null_syscall_ns();
        let syscall_hook = SyscallHook::load(config.syscall_counter);
        let added = f64::from(null_syscall_ns() - unhooked) * 1e-9;
        let memory = (config.interval.as_secs_f64() * 3.0).clamp(5.0, 30.0);
        Self {
            syscall_hook,
            syscall_failure: None,
            pid_namespace: check_pid_namespace(),
            host: SyscallAccumulator::default(),
            watched: Vec::new(),
            probed_replicas: Default::default(),
            planner: BudgetPlanner::new(config.budget(), memory),
            call_cost: added.max(CALL_COST),
            coverage: [0.0; 3],
            gauges: HostGauges::new(),
            modes: (Mode::Paused, Mode::Paused),
            last_rows: Default::default(),
        }
    }

    pub(super) fn packet_cost(&self) -> f64 {
        self.call_cost * PACKET_IN_CALLS
    }

    /// The current modes of the syscall hook and of the latency hooks.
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
        for accumulator in self.request_accumulators().filter(|_| on(latency)) {
            accumulator.failure = accumulator.hook.attach().err().map(latency_hook::failure);
        }
        // Attaching interrupts every core, so requests are timed only once it is over.
        for accumulator in self.request_accumulators() {
            let timing = accumulator.hook.time_requests(on(latency));
            accumulator.failure =
                accumulator.failure.take().or(timing.err().map(latency_hook::failure));
        }
        self.cut();
        self.modes = (syscalls, latency);
        self.request_accumulators()
            .filter(|_| !on(latency))
            .for_each(|accumulator| accumulator.hook.wind_down());
        if let (false, Ok(hook)) = (on(syscalls), &mut self.syscall_hook) {
            hook.detach();
        }
    }

    /// Whether a latency hook still waits for replies after its window.
    pub(super) fn drain(&mut self, force: bool) -> bool {
        self.request_accumulators()
            .fold(false, |any, accumulator| accumulator.hook.drain(force) | any)
    }

    /// Brings the accumulators up to now, unless that was done a moment ago.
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
        let mut cost = HookCost { syscalls, latency: 0.0 };
        let packet_cost = self.packet_cost();
        let mut own_packets = Vec::new();
        for watch in &mut self.watched {
            let span = self.gauges.narrow(span, &mut watch.gauges, &watch.database.pids);
            watch.cost.syscalls +=
                watch.syscalls.add(mode, span, rises[watch.row]) * self.call_cost;
            if let Some(Ok(accumulator)) = &mut watch.requests {
                let (requests, packets) = accumulator.add(latency_mode, span);
                cost.latency += packets * packet_cost;
                own_packets.push((&mut watch.cost, requests * PACKETS_PER_REQUEST));
            }
        }
        // Where databases share a cgroup, each one's packets pass every one's hook.
        let hooks = own_packets.len() as f64;
        for (own, packets) in own_packets {
            own.latency += cost.latency.min(packets * hooks * packet_cost);
        }

        // The host-wide budget applies only if the host serves traffic or the databases' processes
        // are unknown. Otherwise each database's own budget is enough.
        let identified = self.watched.iter().all(|watch| !watch.database.pids.is_empty());
        let known = identified && !self.watched.is_empty() && self.tells_owners_apart();
        let serving = span.segments.max(span.switches) > SERVING * span.seconds;
        self.planner.host.add(
            span.seconds,
            busy,
            if serving || !known { cost } else { HookCost::default() },
        );

        let latency_mode = if hooks > 0.0 { latency_mode } else { Mode::Off };
        let on = [mode, latency_mode, Mode::Exact].map(|m| matches!(m, Mode::Exact | Mode::Window));
        self.coverage.iter_mut().zip(on).for_each(|(sum, on)| *sum += span.seconds * f64::from(on));
    }

    pub(super) fn has_hooks(&self) -> bool {
        self.syscall_hook.is_ok() || self.watched.iter().any(|w| matches!(w.requests, Some(Ok(_))))
    }

    pub(super) fn tells_owners_apart(&self) -> bool {
        self.pid_namespace.is_ok()
            && self.syscall_hook.as_ref().is_ok_and(|hook| hook.limitation().is_none())
    }

    /// The calls added to each row of counters since the last read. `None` if the syscall hook is off.
    fn read_rows(&mut self) -> Option<[Calls; DATABASES + 1]> {
        let hook = self.syscall_hook.as_ref().ok().filter(|hook| hook.is_attached())?;
        let owned =
            self.watched.iter().map(|watch| watch.row).filter(|_| hook.limitation().is_none());
        let mut rises = [Calls::default(); DATABASES + 1];
        for row in owned.chain([0]) {
            let now = hook.read(row as u64).ok()?;
            let last = std::mem::replace(&mut self.last_rows[row], now);
            rises[row] = std::array::from_fn(|class| now[class].saturating_sub(last[class]));
        }
        Some(rises)
    }

    fn request_accumulators(&mut self) -> impl Iterator<Item = &mut RequestAccumulator> {
        self.watched.iter_mut().filter_map(|watch| watch.requests.as_mut()?.as_mut().ok())
    }

    /// Watches these databases from now on. Returns the processes for which there was no room.
    pub(super) fn follow(&mut self, databases: &[RunningDatabase]) -> u64 {
        let databases = &databases[..databases.len().min(DATABASES)];
        let ended = self.watched.extract_if(.., |watch| !databases.iter().any(|d| watch.is_of(d)));
        let ended: Vec<_> = ended.collect();
        let mut changed = !ended.is_empty();
        for mut watch in ended {
            watch.set_owners(&self.syscall_hook, BTreeSet::new());
        }
        let mut unplaced = 0;
        let named =
            |watched: &[WatchedDatabase]| watched.iter().any(|w| w.database.process_name.is_some());
        let was_named = named(&self.watched);
        for database in databases {
            if !self.watched.iter().any(|watch| watch.is_of(database)) {
                self.watched.push(self.start_watching(database));
                changed = true;
            }
            let pids = database.pids.iter().map(|&pid| pid.into());
            let owners = pids.chain(database.process_name.as_deref().map(owner_by_name));
            if let Some(watch) = self.watched.iter_mut().find(|watch| watch.is_of(database)) {
                unplaced += watch.set_owners(&self.syscall_hook, owners.collect());
                watch.database = database.clone();
            }
        }
        if let (true, Ok(hook)) = (changed || named(&self.watched) != was_named, &self.syscall_hook)
        {
            unplaced += u64::from(hook.match_names(named(&self.watched)).is_err());
        }
        self.update_replicas();
        if changed {
            let watched = self.watched.iter_mut();
            self.gauges.follow(watched.map(|w| (w.database.pids.first().copied(), &mut w.gauges)));
            // The new hooks were not attached during the span that ends here, so it is left out.
            let (syscalls, latency) = self.modes;
            self.modes.1 = Mode::Paused;
            self.switch(syscalls, latency);
        }
        unplaced
    }

    pub(super) fn update_replicas(&mut self) {
        for watch in &mut self.watched {
            if let Some(Ok(accumulator)) = &mut watch.requests {
                let replicas =
                    watch.database.replicas.iter().chain(self.probed_replicas.values().flatten());
                if let Err(error) = accumulator.hook.set_replicas(replicas) {
                    accumulator.failure = Some(latency_hook::failure(error));
                }
            }
        }
    }

    fn start_watching(&self, database: &RunningDatabase) -> WatchedDatabase {
        let free = (1..=DATABASES).find(|row| self.watched.iter().all(|watch| watch.row != *row));
        let load = |port| {
            LatencyHook::load(port, database.pids.first().copied(), database.engine)
                .map(RequestAccumulator::new)
        };
        WatchedDatabase {
            database: database.clone(),
            syscalls: SyscallAccumulator::default(),
            requests: database.port.map(load),
            history: self.planner.history(),
            cost: HookCost::default(),
            gauges: DatabaseGauges::default(),
            row: free.unwrap_or(DATABASES),
            owners: BTreeSet::new(),
        }
    }
}

impl WatchedDatabase {
    /// Whether this state is for `database`. A restart changes the pid, and so starts new state.
    pub(super) fn is_of(&self, database: &RunningDatabase) -> bool {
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
