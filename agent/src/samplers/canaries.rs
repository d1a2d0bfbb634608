//! The syscall benchmark ("canaries" in metric names). It times fixed operations, which reveals
//! even a hypervisor patch that changes no flag on the host.

use std::hint::black_box;
use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::time::{Duration, Instant};

use patchwatch_proto::{Canaries as Timings, Unavailable};
use rustix::thread::{CpuSet, Pid, sched_getaffinity, sched_getcpu, sched_setaffinity};

use super::hooks::Hooks;
use super::{HostSample, Sampler, unavailable};

/// A single timing is noisy, so each benchmark reports the fastest of this many runs.
const RUNS: u32 = 10;
/// The least time between measurements, so that a short report interval does not add load.
const LEAST_GAP: Duration = Duration::from_millis(900);

pub(super) struct Canaries {
    hooks: Hooks,
    echo: io::Result<Echo>,
    last_run: Option<Instant>,
}

impl Canaries {
    pub(super) fn new(hooks: Hooks) -> Self {
        Self { hooks, echo: Echo::start(), last_run: None }
    }
}

impl Sampler for Canaries {
    fn name(&self) -> &str {
        "canaries"
    }

    fn sample(&mut self, sample: &mut HostSample) -> Result<(), Unavailable> {
        if self.last_run.is_some_and(|last| last.elapsed() < LEAST_GAP) {
            return Ok(());
        }
        self.last_run = Some(Instant::now());
        let echo = self.echo.as_mut().map_err(|error| io::Error::from(error.kind()));
        let timed = || (null_syscall_ns(), echo.and_then(Echo::context_switch_ns));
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
    least_ns(16, || {
        black_box(rustix::process::getppid());
    })
}

/// Times CPUID, which always causes a VM exit under a hypervisor.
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

/// A thread that sends back each byte that it is sent, until its pipe closes.
struct Echo {
    thread: Pid,
    ask: PipeWriter,
    answer: PipeReader,
}

impl Echo {
    fn start() -> io::Result<Self> {
        let ((mut asked, ask), (mut answer, mut answering)) = (io::pipe()?, io::pipe()?);
        std::thread::Builder::new().name("canary".into()).spawn(move || -> io::Result<()> {
            answering.write_all(&rustix::thread::gettid().as_raw_pid().to_ne_bytes())?;
            loop {
                asked.read_exact(&mut [0])?;
                answering.write_all(&[0])?;
            }
        })?;
        let mut id = [0; 4];
        answer.read_exact(&mut id)?;
        let thread = Pid::from_raw(i32::from_ne_bytes(id)).ok_or(io::ErrorKind::InvalidData)?;
        Ok(Self { thread, ask, answer })
    }

    /// Half of a byte's round trip, with both threads on one core.
    fn context_switch_ns(&mut self) -> io::Result<f32> {
        let allowed = sched_getaffinity(None)?;
        let mut here = CpuSet::new();
        here.set(sched_getcpu().min(CpuSet::MAX_CPU - 1));
        sched_setaffinity(Some(self.thread), &here)?;
        sched_setaffinity(None, &here)?;
        let mut outcome = Ok(());
        let round_trip = least_ns(1, || {
            if outcome.is_ok() {
                outcome = self.ask.write_all(&[0]).and_then(|()| self.answer.read_exact(&mut [0]));
            }
        });
        sched_setaffinity(None, &allowed)?;
        outcome.map(|()| round_trip / 2.0)
    }
}

fn least_ns(repeats: u32, mut operation: impl FnMut()) -> f32 {
    let run = |_| {
        let began = Instant::now();
        (0..repeats).for_each(|_| operation());
        began.elapsed()
    };
    (0..RUNS).map(run).min().unwrap_or_default().as_nanos() as f32 / repeats as f32
}
