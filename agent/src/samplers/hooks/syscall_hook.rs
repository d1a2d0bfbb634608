//! Counts syscalls in the kernel while attached: with BPF by class and row, or with perf in total.

use std::fs::File;
use std::io::{self, Read};

use patchwatch_proto::Unavailable;

use super::{GRANT, classes};
use crate::config::SyscallCounter;
use crate::root::{Root, sees_host_processes};
use crate::samplers::cpu::stat::Stat;
use crate::samplers::unavailable;
use crate::sys::bpf::{Link, Map, Object, Program};
use crate::sys::perf;

/// Calls by class. A perf counter cannot tell classes apart, so it puts all calls in the first.
pub(super) type Calls = [u64; 8];

/// Marks an owner key that is made from a process name, not a process id. It must match `bpf/syscalls.c`.
const BY_NAME: u64 = 1 << 63;

pub(super) enum SyscallHook {
    Bpf { program: Program, link: Option<Link>, settings: Map, owners: Map, rows: Map },
    Perf { tracepoint: u64, counters: Vec<File>, earlier: u64, why_not_bpf: Unavailable },
}

impl SyscallHook {
    pub(super) fn load(choice: SyscallCounter) -> Result<Self, Unavailable> {
        let chosen = |what| unavailable(format!("--syscall-counter is {what}"), "set it to auto");
        match choice {
            SyscallCounter::Off => Err(chosen("off")),
            SyscallCounter::Bpf => Self::load_bpf().map_err(bpf_failure),
            SyscallCounter::Perf => Self::load_perf(chosen("perf")).map_err(perf_failure),
            SyscallCounter::Auto => Self::load_bpf().map_err(bpf_failure).or_else(|bpf| {
                Self::load_perf(bpf.clone()).map_err(perf_failure).map_err(|perf| {
                    let old_kernel = bpf.remedy != GRANT;
                    let remedy = if old_kernel { &perf.remedy } else { &bpf.remedy };
                    unavailable(format!("{}; {}", bpf.reason, perf.reason), remedy)
                })
            }),
        }
    }

    fn load_bpf() -> io::Result<Self> {
        let mut object = Object::load(include_bytes!("../../../bpf/syscalls.o"))?;
        let hook = Self::Bpf {
            program: object.program("pw_syscall")?,
            link: None,
            settings: object.map("settings")?,
            owners: object.map("owners")?,
            rows: object.map("rows")?,
        };
        hook.match_names(false)?;
        hook.tried()
    }

    fn load_perf(why_not_bpf: Unavailable) -> io::Result<Self> {
        let id = |dir| std::fs::read_to_string(format!("{dir}/events/raw_syscalls/sys_enter/id"));
        let id = id("/sys/kernel/tracing").or_else(|_| id("/sys/kernel/debug/tracing"))?;
        let tracepoint = id.trim().parse().map_err(io::Error::other)?;
        Self::Perf { tracepoint, counters: Vec::new(), earlier: 0, why_not_bpf }.tried()
    }

    /// The hook is attached once as a test, because loading can succeed where attaching is denied.
    fn tried(mut self) -> io::Result<Self> {
        self.attach().map(|()| self)
    }

    pub(super) fn is_attached(&self) -> bool {
        match self {
            Self::Bpf { link, .. } => link.is_some(),
            Self::Perf { counters, .. } => !counters.is_empty(),
        }
    }

    pub(super) fn attach(&mut self) -> io::Result<()> {
        match self {
            _ if self.is_attached() => {}
            Self::Bpf { program, link, .. } => {
                *link = Some(program.attach_to_tracepoint(c"sys_enter")?)
            }
            Self::Perf { tracepoint, counters, .. } => {
                let online = Stat::parse(&Root::live().read("proc/stat")?).cores.into_keys();
                let opened = online.map(|cpu| perf::count_tracepoint(*tracepoint, cpu));
                *counters = opened.collect::<io::Result<_>>()?;
            }
        }
        Ok(())
    }

    /// A disabled perf counter would still slow every syscall, so it is closed.
    pub(super) fn detach(&mut self) {
        match self {
            Self::Bpf { link, .. } => *link = None,
            Self::Perf { counters, earlier, .. } => {
                *earlier += perf_total(counters).unwrap_or_default();
                counters.clear();
            }
        }
    }

    /// All calls counted so far in one row. Row 0 is for processes that no database owns.
    pub(super) fn read(&self, row: u64) -> io::Result<Calls> {
        match self {
            Self::Bpf { rows, .. } => {
                rows.get(row)?.try_into().map_err(|_| io::ErrorKind::InvalidData.into())
            }
            Self::Perf { counters, earlier, .. } => {
                Ok([earlier + perf_total(counters)?, 0, 0, 0, 0, 0, 0, 0])
            }
        }
    }

    /// Why calls cannot be split by class or database, if they cannot.
    pub(super) fn limitation(&self) -> Option<&Unavailable> {
        match self {
            Self::Bpf { .. } => None,
            Self::Perf { why_not_bpf, .. } => Some(why_not_bpf),
        }
    }

    /// Sends the calls of a process id, or of an [`owner_by_name`], to a row or back to row 0.
    pub(super) fn set_owner(&self, owner: u64, row: Option<u64>) -> io::Result<()> {
        let Self::Bpf { owners, .. } = self else { return Ok(()) };
        row.map_or_else(|| owners.delete(owner), |row| owners.set(owner, &[row]))
    }

    /// Looking up names costs every other process a little, so it is on only when one is set.
    pub(super) fn match_names(&self, on: bool) -> io::Result<()> {
        let Self::Bpf { settings, .. } = self else { return Ok(()) };
        let table = classes::table();
        let words = table.as_chunks().0.iter().map(|bytes| u64::from_ne_bytes(*bytes));
        settings.set(0, &Vec::from_iter(words.chain([on.into()])))
    }
}

/// The hook sees process ids as the host numbers them, and so must the agent.
pub(super) fn check_pid_namespace() -> Result<(), Unavailable> {
    let remedy = "run it in the host's (docker --pid=host, Kubernetes hostPID)";
    let why = || unavailable("the agent runs in a PID namespace of its own", remedy);
    if sees_host_processes() { Ok(()) } else { Err(why()) }
}

/// The owner key for a process name, computed from its 16 bytes exactly as `bpf/syscalls.c` does.
pub(super) fn owner_by_name(name: &str) -> u64 {
    let mut bytes = [0; 16];
    bytes.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte);
    let name = u128::from_le_bytes(bytes);
    (name as u64).wrapping_add(((name >> 64) as u64).wrapping_mul(31)) | BY_NAME
}

fn perf_total(counters: &[File]) -> io::Result<u64> {
    let read = |mut counter: &File| {
        let mut count = [0; 8];
        counter.read_exact(&mut count).map(|()| u64::from_ne_bytes(count))
    };
    counters.iter().map(read).sum()
}

fn bpf_failure(error: io::Error) -> Unavailable {
    let denied = error.kind() == io::ErrorKind::PermissionDenied;
    let remedy = if denied { GRANT } else { "run Linux 4.17 or later, built with BPF" };
    unavailable(format!("cannot load the BPF counter: {error}"), remedy)
}

fn perf_failure(error: io::Error) -> Unavailable {
    let remedy = "mount tracefs or debugfs, and run the agent as root";
    unavailable(format!("cannot count raw_syscalls:sys_enter with perf: {error}"), remedy)
}
