//! Where in the kernel the databases, and the handling of interrupts, spend their time.
//!
//! Only the names of kernel functions and counts of samples are reported. A database's own stack is
//! never read.

mod symbols;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, BufReader};
use std::time::{Duration, Instant};

use patchwatch_proto::{Count, Cpu, INTERRUPTS, ProfileSums, SAMPLE_US, Unavailable};
use symbols::{Symbols, runs_softirqs};

use super::cpu::stat::Stat;
use super::databases::RunningDatabase;
use super::{HostSample, Sampler, unavailable};
use crate::root::Root;
use crate::sys::perf::{ClockSample, ClockSampler};

/// A profile covers several intervals. For a single interval, function names would take up most of its size.
const INTERVALS_PER_PROFILE: u32 = 6;
/// The most call chains that may wait for their function names. At this many, the names are looked up at once.
const MOST_UNNAMED: usize = 1000;
/// While few chains have an unknown address, names are looked up only this often. Until then,
/// samples at such an address are attributed to its caller.
const LOOK_UP_EVERY: Duration = Duration::from_secs(600);
const FEW: f64 = 0.03;
const FORGET_EVERY: Duration = Duration::from_secs(6 * 3600);
const MOST_SYMBOLS: usize = 4096;
/// The most unknown processes whose parent is looked up in one interval.
const MAX_PARENT_LOOKUPS: usize = 512;
/// A core that was busy for this many hundredths of a second should have produced several samples.
const BUSY_TICKS: u64 = 20;

pub(super) struct Profiler(Result<Running, Unavailable>);

struct Running {
    /// By core. Empty until a database has been seen.
    samplers: BTreeMap<u32, ClockSampler>,
    /// The cores that gave a sample in this interval.
    heard: BTreeSet<u32>,
    owners: Owners,
    chains: Chains,
    intervals: u32,
    lost: u64,
}

/// Which processes are the databases'.
#[derive(Default)]
struct Owners {
    known: HashMap<u32, bool>,
    /// The databases' main processes, whose new children are theirs too.
    parents: Vec<u32>,
    strangers: usize,
}

/// Adds up call chains as names.
struct Chains {
    sums: ProfileSums,
    symbols: Symbols,
    /// Each with whether it is a database's. The outermost address comes first.
    unnamed: Vec<(bool, Vec<u64>)>,
    looked_up: Instant,
    forgotten: Instant,
}

impl Profiler {
    pub(super) fn new(databases: &[RunningDatabase]) -> Self {
        Self(Running::start(databases))
    }
}

impl Sampler for Profiler {
    fn name(&self) -> &str {
        "profile"
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        self.0.as_mut().map_err(|why| why.clone())?.sample(sample)
    }

    fn each_second(&mut self) {
        self.0.iter_mut().for_each(Running::drain);
    }
}

impl Running {
    fn start(databases: &[RunningDatabase]) -> Result<Self, Unavailable> {
        // Whether it may sample is worth knowing before any database runs.
        let online = Stat::parse(&super::read(&Root::live(), "proc/stat")?).cores;
        open(online.keys().copied().take(1))?;
        let symbols = Symbols::start(symbol_list).map_err(|error| {
            let remedy = "grant CAP_SYSLOG, and set the sysctl kernel.kptr_restrict to 1 or 0";
            unavailable(format!("cannot read the addresses in /proc/kallsyms: {error}"), remedy)
        })?;
        let (sums, unnamed, now) = (ProfileSums::default(), Vec::new(), Instant::now());
        Ok(Self {
            samplers: open(online.into_keys().filter(|_| !databases.is_empty()))?,
            heard: BTreeSet::new(),
            owners: Owners::of(databases),
            chains: Chains { sums, symbols, unnamed, looked_up: now, forgotten: now },
            intervals: 0,
            lost: 0,
        })
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        self.owners = Owners::of(&sample.databases);
        self.drain();
        if !self.samplers.is_empty() {
            self.chains.sums.add_time(sample.measurements.millis, requests(sample));
            if self.intervals.is_multiple_of(INTERVALS_PER_PROFILE) {
                sample.profile = Some(self.chains.take().finish());
            }
            self.intervals = self.intervals.wrapping_add(1);
        }
        sample.dropped("profile_samples", std::mem::take(&mut self.lost));
        // Cores come and go when SMT is switched. A sampler stops for good if its core goes offline
        // even briefly. The only sign of that is a busy core with no samples.
        let (online, heard) = (&sample.measurements.cpus, std::mem::take(&mut self.heard));
        if !online.is_empty() && (!self.samplers.is_empty() || !sample.databases.is_empty()) {
            let is_alive =
                |core: &&Cpu| heard.contains(&core.cpu) || core.user + core.system < BUSY_TICKS;
            let alive = BTreeSet::from_iter(online.iter().filter(is_alive).map(|core| core.cpu));
            self.samplers.retain(|core, _| alive.contains(core));
            let lacking = online.iter().map(|core| core.cpu);
            let new = open(lacking.filter(|core| !self.samplers.contains_key(core)))?;
            self.samplers.extend(new);
        }
        Ok(())
    }

    fn drain(&mut self) {
        for (&core, sampler) in &mut self.samplers {
            self.lost += sampler.drain(|ClockSample { pid, kernel_chain }| {
                self.heard.insert(core);
                match kernel_chain {
                    Some(chain) => self.chains.add(self.owners.has(pid), chain),
                    None => self.chains.sums.add_user(self.owners.has(pid).into()),
                }
            });
        }
    }
}

impl Owners {
    fn of(databases: &[RunningDatabase]) -> Self {
        let pids = databases.iter().flat_map(|database| &database.pids);
        let parents = databases.iter().filter_map(|database| database.pids.first().copied());
        Self {
            known: pids.map(|&pid| (pid, true)).collect(),
            parents: parents.collect(),
            strangers: 0,
        }
    }

    fn has(&mut self, pid: u32) -> bool {
        if pid != 0 && !self.known.contains_key(&pid) && self.strangers < MAX_PARENT_LOOKUPS {
            self.strangers += 1;
            self.known.insert(pid, parent_of(pid).is_some_and(|one| self.parents.contains(&one)));
        }
        self.known.get(&pid) == Some(&true)
    }
}

impl Chains {
    /// Counts one call chain. If the process is not a database, only the part inside a softirq counts.
    fn add(&mut self, is_database: bool, chain: &[u64]) {
        // All but the innermost are return addresses, which may lie just past their function.
        let within = |(depth, address): (usize, &u64)| address.wrapping_sub((depth > 0).into());
        let name = |address: &u64| self.symbols.name(*address);
        let is_other_work =
            |address: &u64| !is_database && !name(address).flatten().is_some_and(runs_softirqs);
        let chain =
            Vec::from_iter(chain.iter().enumerate().map(within).rev().skip_while(is_other_work));
        if chain.is_empty() && !is_database {
            return;
        }
        if chain.iter().all(|address| name(address).is_some()) {
            return self.count(is_database, &chain);
        }
        self.unnamed.push((is_database, chain));
        if self.unnamed.len() >= MOST_UNNAMED {
            self.count_unnamed(true);
        }
    }

    fn take(&mut self) -> ProfileSums {
        let are_many = self.unnamed.len() as f64 > FEW * self.sums.whole().samples() as f64;
        self.count_unnamed(are_many || self.looked_up.elapsed() > LOOK_UP_EVERY);
        if self.symbols.len() > MOST_SYMBOLS || self.forgotten.elapsed() > FORGET_EVERY {
            self.symbols.forget();
            self.forgotten = Instant::now();
        }
        std::mem::take(&mut self.sums)
    }

    fn count_unnamed(&mut self, look_up: bool) {
        let unnamed = std::mem::take(&mut self.unnamed);
        if look_up && !unnamed.is_empty() {
            let addresses = unnamed.iter().flat_map(|(_, chain)| chain.iter().copied());
            let new = addresses.filter(|address| self.symbols.name(*address).is_none()).collect();
            if let Err(error) = symbol_list().and_then(|list| self.symbols.look_up(list, new)) {
                tracing::warn!("cannot read /proc/kallsyms, so samples go unnamed: {error}");
            }
            self.looked_up = Instant::now();
        }
        unnamed.iter().for_each(|(is_database, chain)| self.count(*is_database, chain));
    }

    fn count(&mut self, is_database: bool, chain: &[u64]) {
        let names = chain.iter().filter_map(|address| self.symbols.name(*address).flatten());
        let mut stack =
            Vec::from_iter((!is_database).then_some(INTERRUPTS).into_iter().chain(names));
        // A function and the cold part of it that it jumps to have one name.
        stack.dedup();
        self.sums.add_stack(&stack, 1);
    }
}

fn open(cores: impl Iterator<Item = u32>) -> Result<BTreeMap<u32, ClockSampler>, Unavailable> {
    let period = (SAMPLE_US * 1e3) as u64;
    let opened = cores.map(|cpu| Ok((cpu, ClockSampler::open(cpu, period)?)));
    opened.collect::<io::Result<_>>().map_err(|error| {
        let remedy = "grant CAP_PERFMON, and on Debian and Ubuntu set the sysctl \
                      kernel.perf_event_paranoid to 2; before Linux 5.8, run as root";
        unavailable(format!("cannot sample with perf_event_open: {error}"), remedy)
    })
}

fn symbol_list() -> io::Result<BufReader<File>> {
    File::open("/proc/kallsyms").map(BufReader::new)
}

/// The requests to all databases together. `None` if no database's requests are counted.
fn requests(sample: &HostSample) -> Option<Count> {
    let millis = sample.measurements.millis;
    let rates = sample.measurements.databases.iter().filter_map(|one| one.requests?.per_second());
    Some(Count::exact((rates.reduce(|a, b| a + b)? * millis as f64 / 1e3).round() as u64, millis))
}

fn parent_of(pid: u32) -> Option<u32> {
    let stat = Root::live().read_start(&format!("proc/{pid}/stat"), 256).ok()?;
    stat.rsplit_once(')')?.1.split_ascii_whitespace().nth(1)?.parse().ok()
}
