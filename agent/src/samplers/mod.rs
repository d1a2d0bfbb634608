//! The trait that every sampler implements, and the list of those that run.
//!
//! A sampler takes its baseline when it is made, and adds to the [`HostSample`] at the end of each
//! interval. To add one, implement [`Sampler`] and name it in [`start`].

mod canaries;
mod context;
mod cpu;
mod databases;
mod disks;
mod fingerprint;
mod hdr_log;
mod hooks;
mod instance;
mod kernel_log;
mod last_boot;
mod live_patches;
mod memory;
mod network;
mod oom_kills;
mod otlp;
mod pressure;
mod probe;
mod profile;
mod roles;
mod statsd;
mod stream_filter;
mod tcp;
mod timings;

use std::fmt::Display;
use std::time::Instant;

use patchwatch_proto::{Host, Measurements, Profile, Unavailable};

use crate::config::AgentConfig;
use crate::metrics::AgentMetrics;
use crate::root::Root;
use crate::text;

pub(crate) trait Sampler {
    /// Its key in `Host.unavailable` and in the metrics.
    fn name(&self) -> &str;

    /// Adds what happened since the last call, or says why it cannot. The error text must not
    /// change while the cause stays the same, because the collector stores every distinct `Host`.
    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable>;

    /// Called about once a second inside an interval.
    fn each_second(&mut self) {}
}

/// The report for the current interval, which each sampler adds to.
#[derive(Default)]
pub(crate) struct HostSample {
    pub(crate) host: Host,
    pub(crate) measurements: Measurements,
    pub(crate) profile: Option<Profile>,
    /// The databases that run now, in the order in which `measurements.databases` begins.
    pub(crate) databases: Vec<databases::RunningDatabase>,
    /// By the name of a database or a probe.
    pub(crate) replication: std::collections::BTreeMap<String, roles::Replication>,
}

impl HostSample {
    pub(crate) fn dropped(&mut self, reason: &str, count: u64) {
        if count > 0 {
            *self.measurements.dropped.entry(reason.into()).or_default() += count;
        }
    }

    pub(crate) fn missing(&mut self, what: &str, why: Unavailable) {
        self.host.unavailable.insert(text::name(what), why);
    }
}

pub(crate) fn unavailable(reason: impl Display, remedy: &str) -> Unavailable {
    Unavailable { reason: text::sentence(&reason.to_string()), remedy: text::sentence(remedy) }
}

/// Fails only for a setting that cannot work. What the host lacks shows in each report instead.
pub(crate) fn start(
    config: &AgentConfig,
    metrics: &AgentMetrics,
) -> anyhow::Result<Vec<Box<dyn Sampler>>> {
    let root = config.root();
    let hooks = root.is_live().then(|| hooks::Hooks::new(config, metrics));
    let kernel = match hooks.clone() {
        Some(hooks) => kernel_samplers(config, hooks)?,
        None => switched_off(),
    };
    let mut all: Vec<Box<dyn Sampler>> = vec![
        Box::new(cpu::Cpus::new(&root)),
        Box::new(disks::Disks::new(&root)),
        Box::new(network::Interfaces::new(&root)),
        Box::new(pressure::Stalls::new(&root)),
        Box::new(oom_kills::OomKills::new(&root)),
        Box::new(memory::MemoryUse::new(&root)),
        Box::new(tcp::Segments::new(&root)),
        Box::new(kernel_log::KernelLog::new(&root, config.state_file("last-boot").as_deref())),
        Box::new(fingerprint::Fingerprinter::new(&root)),
        Box::new(instance::InstanceTypeSampler::new(&root)),
        Box::new(context::ContextSampler::new(&root)),
    ];
    all.extend(kernel);
    for setting in &config.probe {
        all.push(Box::new(probe::Probe::start(setting, config, hooks.clone())?));
    }
    for setting in &config.hdr_log {
        all.push(Box::new(hdr_log::HdrLog::new(setting, config)?));
    }
    if let Some(address) = config.statsd {
        all.push(Box::new(statsd::Statsd::start(address, config)?));
    }
    if let Some(address) = config.otlp {
        all.push(Box::new(otlp::Otlp::start(address, config)?));
    }
    all.push(Box::new(roles::Roles::default()));
    for (index, sampler) in all.iter().enumerate() {
        let repeated = all[..index].iter().any(|other| other.name() == sampler.name());
        anyhow::ensure!(!repeated, "{} is named twice; give each its own name", sampler.name());
    }
    Ok(all)
}

/// Those that need the running kernel. Each uses the findings of those before it.
fn kernel_samplers(
    config: &AgentConfig,
    hooks: hooks::Hooks,
) -> anyhow::Result<Vec<Box<dyn Sampler>>> {
    let databases = databases::Databases::new(config);
    let canaries: Box<dyn Sampler> = if config.no_canaries {
        Box::new(Off("canaries", unavailable("they are turned off", "drop --no-canaries")))
    } else {
        Box::new(canaries::Canaries::new(hooks.clone()))
    };
    let profile: Box<dyn Sampler> = if config.no_profile {
        Box::new(Off("profile", unavailable("it is turned off", "drop --no-profile")))
    } else {
        Box::new(profile::Profiler::new(&databases.running()))
    };
    hooks.start(&databases.running())?;
    let (syscalls, latency) = (hooks::Syscalls(hooks.clone()), hooks::ServerLatency(hooks));
    Ok(vec![Box::new(databases), Box::new(syscalls), Box::new(latency), profile, canaries])
}

fn switched_off() -> Vec<Box<dyn Sampler>> {
    let why = unavailable("--root names a tree of files, not the running kernel", "drop --root");
    let off = |name| Box::new(Off(name, why.clone())) as Box<dyn Sampler>;
    ["databases", "syscalls", "server_latency", "profile", "canaries"].map(off).into()
}

/// Stands in for a sampler that the settings rule out.
struct Off(&'static str, Unavailable);

impl Sampler for Off {
    fn name(&self) -> &str {
        self.0
    }

    fn sample(&mut self, _: &mut HostSample) -> Result<(), Unavailable> {
        Err(self.1.clone())
    }
}

fn read(root: &Root, path: &'static str) -> Result<String, Unavailable> {
    root.read_often(path).map_err(|error| unreadable(path, &error))
}

fn unreadable(path: &str, error: &std::io::Error) -> Unavailable {
    let remedy = "let the agent read the host's /proc and /sys";
    unavailable(format!("cannot read /{path}: {error}"), remedy)
}

/// The last reading of counters that only rise.
struct Baseline<T>(Option<(Instant, T)>);

impl<T: Clone> Baseline<T> {
    fn new<E>(reading: Result<T, E>) -> Self {
        Self(reading.ok().map(|reading| (Instant::now(), reading)))
    }

    /// Takes a new baseline, and returns the old one with the milliseconds between them.
    fn replace(&mut self, reading: &T) -> Option<(T, u64)> {
        let now = Instant::now();
        let (then, old) = self.0.replace((now, reading.clone()))?;
        Some((old, ((now - then).as_secs_f64() * 1e3).round().max(1.0) as u64))
    }
}

/// Something that seldom changes, read again only every few intervals.
struct Cached<T> {
    value: Option<T>,
    uses: u32,
    lifetime: u32,
}

impl<T> Cached<T> {
    fn for_intervals(lifetime: u32) -> Self {
        Self { value: None, uses: 0, lifetime }
    }

    /// `read` is given the previous value.
    fn get(&mut self, read: impl FnOnce(Option<T>) -> T) -> &T {
        let value = match self.value.take() {
            Some(value) if !self.uses.is_multiple_of(self.lifetime) => value,
            stale => read(stale),
        };
        self.uses = self.uses.wrapping_add(1);
        self.value.insert(value)
    }
}

#[cfg(test)]
fn sampled(sampler: &mut dyn Sampler) -> HostSample {
    let mut sample = HostSample::default();
    sampler.sample(&mut sample).unwrap();
    sample
}
