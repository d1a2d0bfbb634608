//! Times fixed operations, so that a hypervisor patch that changes no flag still shows.

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::time::{Duration, Instant};

use patchwatch_proto::{Canaries as Timings, Unavailable};
use rustix::thread::{CpuSet, sched_getcpu, sched_setaffinity};

use super::hooks::Hooks;
use super::{Sample, Sampler, unavailable};

/// One run spreads widely; the least of several is steady.
const RUNS: u32 = 10;
/// Keeps short intervals from making the canaries a load.
const LEAST_GAP: Duration = Duration::from_millis(900);

pub(super) struct Canaries {
    hooks: Hooks,
    last_run: Option<Instant>,
}

impl Canaries {
    pub(super) fn new(hooks: Hooks) -> Self {
        Self { hooks, last_run: None }
    }
}

impl Sampler for Canaries {
    fn name(&self) -> &str {
        "canaries"
    }

    fn sample(&mut self, sample: &mut Sample) -> Result<(), Unavailable> {
        if self.last_run.is_some_and(|last| last.elapsed() < LEAST_GAP) {
            return Ok(());
        }
        self.last_run = Some(Instant::now());
        let timed = || (null_syscall_ns(), context_switch_ns());
        let (syscall, switch) = self.hooks.without_syscall_hook(timed);
        sample.measurements.canaries = Some(Timings {
            syscall_ns: Some(syscall),
            vm_exit_ns: vm_exit_ns(),
            context_switch_ns: switch.as_ref().ok().copied(),
            arithmetic_ns: Some(arithmetic_ns()),
        });
        let remedy = "let the agent start a thread and set its CPU affinity";
        let why = |error| unavailable(format!("cannot time a context switch: {error}"), remedy);
        switch.map(drop).map_err(why)
    }
}

pub(super) fn null_syscall_ns() -> f32 {
    least_ns(32, || {
        black_box(rustix::process::getppid());
    })
}

/// Under a hypervisor, CPUID always leaves the guest.
#[cfg(target_arch = "x86_64")]
fn vm_exit_ns() -> Option<f32> {
    Some(least_ns(1, || {
        black_box(std::arch::x86_64::__cpuid(black_box(0)));
    }))
}

#[cfg(not(target_arch = "x86_64"))]
fn vm_exit_ns() -> Option<f32> {
    None
}

/// A chain of a thousand multiplications, each waiting for the one before.
fn arithmetic_ns() -> f32 {
    least_ns(1, || {
        black_box((0..1000).fold(black_box(3_u64), |x, _| x.wrapping_mul(x) ^ (x >> 7)));
    })
}

/// Half of a byte's round trip through pipes, between two threads on one core.
fn context_switch_ns() -> io::Result<f32> {
    let ((mut ask_rx, mut ask_tx), (mut answer_rx, mut answer_tx)) = (io::pipe()?, io::pipe()?);
    let allowed = rustix::thread::sched_getaffinity(None)?;
    let mut here = CpuSet::new();
    here.set(sched_getcpu().min(CpuSet::MAX_CPU - 1));
    // The echoing thread inherits this, and ends when the asking pipe closes.
    sched_setaffinity(None, &here)?;
    let echo = std::thread::Builder::new().name("canary".into()).spawn(move || {
        while ask_rx.read_exact(&mut [0]).and_then(|()| answer_tx.write_all(&[0])).is_ok() {}
    });
    let mut outcome = echo.map(drop);
    let round_trip = least_ns(2, || {
        if outcome.is_ok() {
            outcome = ask_tx.write_all(&[0]).and_then(|()| answer_rx.read_exact(&mut [0]));
        }
    });
    sched_setaffinity(None, &allowed)?;
    outcome.map(|()| round_trip / 2.0)
}

fn least_ns(repeats: u32, mut operation: impl FnMut()) -> f32 {
    let run = |_| {
        let began = Instant::now();
        (0..repeats).for_each(|_| operation());
        began.elapsed()
    };
    (0..RUNS).map(run).min().unwrap_or_default().as_nanos() as f32 / repeats as f32
}
