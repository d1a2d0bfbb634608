//! Counts a tracepoint, or samples a core's kernel call chains, with `perf_event_open`.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;
use std::sync::atomic::{AtomicU64, Ordering};

use rustix::mm::{MapFlags, ProtFlags};

// From linux/perf_event.h.
const PERF_TYPE_SOFTWARE: u32 = 1;
const PERF_TYPE_TRACEPOINT: u32 = 2;
const PERF_COUNT_SW_CPU_CLOCK: u64 = 0;
const PERF_SAMPLE_TID: u64 = 1 << 1;
const PERF_SAMPLE_CALLCHAIN: u64 = 1 << 5;
const EXCLUDE_CALLCHAIN_USER: u64 = 1 << 22;
const PERF_RECORD_LOST: u32 = 2;
const PERF_RECORD_SAMPLE: u32 = 9;
const PERF_RECORD_MISC_KERNEL: u64 = 1;
/// Entries of a chain from here up are markers, not addresses.
const PERF_CONTEXT_MAX: u64 = -4095_i64 as u64;
/// Where the ring's first page has the positions of its writer and its reader, in words.
const DATA_HEAD: usize = 128;
const DATA_TAIL: usize = 129;

/// Two seconds of the deepest usual chains.
const RING_BYTES: usize = 16 << 10;

/// The first version of `perf_event_attr`, which every kernel accepts.
#[repr(C)]
#[derive(Default)]
struct PerfEventAttr {
    kind: u32,
    size: u32,
    config: u64,
    sample_period: u64,
    sample_type: u64,
    read_format: u64,
    flags: u64,
    zeros: [u64; 2],
}

/// Counts tracepoint `id` on one core, until the file is closed. Reading it gives a `u64`.
pub(crate) fn count_tracepoint(id: u64, cpu: u32) -> io::Result<File> {
    open(PerfEventAttr { kind: PERF_TYPE_TRACEPOINT, config: id, ..Default::default() }, cpu)
}

fn open(mut attributes: PerfEventAttr, cpu: u32) -> io::Result<File> {
    attributes.size = size_of::<PerfEventAttr>() as u32;
    // No CLOEXEC flag: Linux 3.10 lacks it, and the agent starts no programs.
    let (any_process, no_group, flags) = (-1, -1, 0_usize);
    // SAFETY: the kernel reads `size` bytes of `attributes`, which lives across the call.
    let fd = unsafe {
        libc::syscall(libc::SYS_perf_event_open, &attributes, any_process, cpu, no_group, flags)
    };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { File::from_raw_fd(fd as i32) })
}

/// Samples one core by the software clock, which needs no hardware counters, until it is dropped.
pub(crate) struct ClockSampler {
    /// A page of positions, then the ring. The mapping keeps the event open.
    mapping: *mut c_void,
    page_bytes: usize,
    ring_bytes: usize,
}

pub(crate) struct ClockSample<'a> {
    pub(crate) pid: u32,
    /// Addresses, the innermost first. `None` if the core was not in the kernel.
    pub(crate) kernel_chain: Option<&'a [u64]>,
}

impl ClockSampler {
    pub(crate) fn open(cpu: u32, period_nanos: u64) -> io::Result<Self> {
        let attributes = PerfEventAttr {
            kind: PERF_TYPE_SOFTWARE,
            config: PERF_COUNT_SW_CPU_CLOCK,
            sample_period: period_nanos,
            sample_type: PERF_SAMPLE_TID | PERF_SAMPLE_CALLCHAIN,
            flags: EXCLUDE_CALLCHAIN_USER,
            ..Default::default()
        };
        let (event, page_bytes) = (open(attributes, cpu)?, rustix::param::page_size());
        let (ring_bytes, access) = (RING_BYTES.max(page_bytes), ProtFlags::READ | ProtFlags::WRITE);
        let (anywhere, length) = (std::ptr::null_mut(), page_bytes + ring_bytes);
        // SAFETY: a new mapping at an address of the kernel's choice disturbs no other.
        let mapping =
            unsafe { rustix::mm::mmap(anywhere, length, access, MapFlags::SHARED, &event, 0)? };
        Ok(Self { mapping, page_bytes, ring_bytes })
    }

    /// Visits the samples since the last call, and returns how many found the ring full.
    pub(crate) fn drain(&mut self, mut visit: impl FnMut(ClockSample)) -> u64 {
        // SAFETY: the mapping is this long and page-aligned, lives as long as `self`, and is only
        // ever touched atomically on our side.
        let words: &[AtomicU64] = unsafe {
            std::slice::from_raw_parts(self.mapping.cast(), (self.page_bytes + self.ring_bytes) / 8)
        };
        let ring = &words[self.page_bytes / 8..];
        let word = |at: u64| ring[at as usize % ring.len()].load(Ordering::Relaxed);
        let head = words[DATA_HEAD].load(Ordering::Acquire);
        let mut at = words[DATA_TAIL].load(Ordering::Relaxed) / 8;
        let (mut lost, mut chain) = (0, Vec::new());
        while at < head / 8 {
            // A record starts with its type, the core's mode, and its size in bytes.
            let header = word(at);
            let (mode, end) = (header >> 32 & 7, at + ((header >> 48) / 8).max(1));
            match header as u32 {
                PERF_RECORD_LOST => lost += word(at + 2),
                PERF_RECORD_SAMPLE => {
                    chain.clear();
                    chain.extend((at + 3..end).map(word).filter(|entry| *entry < PERF_CONTEXT_MAX));
                    let kernel_chain = (mode == PERF_RECORD_MISC_KERNEL).then_some(&chain[..]);
                    visit(ClockSample { pid: word(at + 1) as u32, kernel_chain });
                }
                _ => {}
            }
            at = end;
        }
        words[DATA_TAIL].store(head, Ordering::Release);
        lost
    }
}

impl Drop for ClockSampler {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing borrows from it any more.
        let _ = unsafe { rustix::mm::munmap(self.mapping, self.page_bytes + self.ring_bytes) };
    }
}
