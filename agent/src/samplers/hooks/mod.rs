//! Syscalls and server-side latency, counted by kernel hooks within the overhead budget.
//!
//! `schedule` asks `budget` for a plan and switches the `meter`, which reads the two hooks and the
//! `gauges` into an `accumulator` for each thing counted; `estimator` fills in what was not seen.

mod accumulator;
mod budget;
mod classes;
mod estimator;
mod gauges;
mod latency_hook;
mod meter;
mod schedule;
mod syscall_hook;

use std::sync::Arc;
use std::time::Duration;

use estimator::Mode;
use meter::Meter;
use parking_lot::Mutex;
use patchwatch_proto::Unavailable;

use super::databases::RunningDatabase;
use super::{HostSample, Sampler, unavailable};
use crate::config::AgentConfig;
use crate::metrics::AgentMetrics;

const GRANT: &str = "grant CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN (systemd: AmbientCapabilities=; \
                     a file: setcap cap_bpf,cap_perfmon,cap_net_admin+ep), or before Linux 5.8 run as root";

/// Everything is detached when the last clone is dropped, or the process dies.
#[derive(Clone)]
pub(super) struct Hooks {
    meter: Arc<Mutex<Meter>>,
    period: Duration,
    metrics: AgentMetrics,
}

pub(super) struct Syscalls(pub(super) Hooks);

/// Runs after [`Syscalls`], and hands the hooks the databases for the next interval.
pub(super) struct ServerLatency(pub(super) Hooks);

impl Hooks {
    pub(super) fn new(config: &AgentConfig, metrics: &AgentMetrics) -> Self {
        // Attaching and detaching is most of the agent's own CPU, so windows are few.
        let period = config.interval.clamp(Duration::from_secs(3), Duration::from_secs(10)) / 3;
        Self { meter: Arc::new(Mutex::new(Meter::new(config))), period, metrics: metrics.clone() }
    }

    pub(super) fn start(&self, databases: &[RunningDatabase]) -> std::io::Result<()> {
        let mut meter = self.meter.lock();
        meter.follow(databases);
        meter.switch(Mode::Exact, Mode::Exact);
        let (meter, period) = (Arc::downgrade(&self.meter), self.period);
        std::thread::Builder::new()
            .name("hooks".into())
            .spawn(move || schedule::run(&meter, period))?;
        Ok(())
    }

    /// Takes the replicas that a probe has been told of.
    pub(super) fn set_replicas(&self, probe: &str, replicas: Vec<super::roles::Replica>) {
        let mut meter = self.meter.lock();
        meter.probed_replicas.insert(probe.into(), replicas);
        meter.update_replicas();
    }

    /// Runs `measure` with the syscall hook detached, so that it times unhooked syscalls. That time
    /// is left out of the counts.
    pub(super) fn without_syscall_hook<T>(&self, measure: impl FnOnce() -> T) -> T {
        let mut meter = self.meter.lock();
        let (syscalls, latency) = meter.modes();
        if syscalls == Mode::Off || meter.syscall_hook.is_err() {
            return measure();
        }
        meter.switch(Mode::Paused, latency);
        let measured = measure();
        meter.switch(syscalls, latency);
        measured
    }
}

impl Sampler for Syscalls {
    fn name(&self) -> &str {
        "syscalls"
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        let meter = &mut *self.0.meter.lock();
        meter.catch_up();
        let by_database = meter.tells_owners_apart() && meter.syscall_failure.is_none();
        for watch in &mut meter.watched {
            let syscalls = watch.syscalls.take(meter.call_cost);
            let known = by_database && !watch.database.pids.is_empty();
            if let Some(at) = sample.databases.iter().position(|database| watch.is_of(database)) {
                sample.measurements.databases[at].syscalls = syscalls.filter(|_| known);
            }
        }
        let mut host = meter.host.take(meter.call_cost);
        let hook = meter.syscall_hook.as_ref().map_err(Clone::clone)?;
        meter.syscall_failure.clone().map_or(Ok(()), Err)?;
        if let Some(why) = hook.limitation() {
            host.iter_mut().for_each(|host| host.classes = None);
            sample.missing("syscall_classes", why.clone());
        } else if let Err(why) = &meter.pid_namespace {
            sample.missing("database_syscalls", why.clone());
        }
        sample.measurements.syscalls = host;
        Ok(())
    }
}

impl Sampler for ServerLatency {
    fn name(&self) -> &str {
        "server_latency"
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        let meter = &mut *self.0.meter.lock();
        let (packet_cost, mut failures, mut ports) = (meter.packet_cost(), Vec::new(), 0);
        for watch in &mut meter.watched {
            let name = &watch.database.name;
            let Some(accumulator) = &mut watch.requests else {
                let remedy = format!("if it has one, pass --watch-port {name}=PORT");
                let why =
                    unavailable("the database has no TCP port that the agent can find", &remedy);
                sample.missing(&format!("server_latency.{name}"), why);
                continue;
            };
            ports += 1;
            match accumulator
                .as_mut()
                .map_err(|why| why.clone())
                .and_then(|t| t.take(name, packet_cost))
            {
                Err(why) => failures.push((format!("server_latency.{name}"), why)),
                Ok(requests) => {
                    sample.measurements.streams.extend(requests.stream);
                    sample.dropped("server_latency_unanswered", requests.unanswered);
                    if let Some(at) = sample.databases.iter().position(|d| watch.is_of(d)) {
                        sample.measurements.databases[at].requests = requests.count;
                    }
                }
            }
        }
        self.0.settle(meter, sample);
        if failures.len() == ports
            && let Some((_, why)) = failures.pop()
        {
            return Err(why);
        }
        failures.into_iter().for_each(|(name, why)| sample.missing(&name, why));
        Ok(())
    }
}

impl Hooks {
    /// Gives the budget planner each database's CPU time, and prepares the next interval.
    fn settle(&self, meter: &mut Meter, sample: &mut HostSample) {
        let [syscalls, latency, seconds] = std::mem::take(&mut meter.coverage);
        for watch in &mut meter.watched {
            let cost = std::mem::take(&mut watch.cost);
            let at = sample.databases.iter().position(|database| watch.is_of(database));
            if let Some(cpu_us) = at.and_then(|at| sample.measurements.databases[at].cpu_us) {
                watch.history.add(seconds, cpu_us.count as f64 / 1e6, cost);
            }
        }
        for (hook, on) in [("syscalls", syscalls), ("server_latency", latency)] {
            if seconds > 0.0 {
                self.metrics.hook_duty.with_label_values(&[hook]).set(on / seconds);
            }
        }
        let unplaced = meter.follow(&sample.databases);
        sample.dropped("database_processes", unplaced);
    }
}
