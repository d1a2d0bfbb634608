//! Counts a tracepoint with `perf_event_open`.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::FromRawFd;

const PERF_TYPE_TRACEPOINT: u32 = 2;

/// The first version of `perf_event_attr`, which every kernel accepts.
#[repr(C)]
struct PerfEventAttr {
    kind: u32,
    size: u32,
    config: u64,
    zeros: [u64; 6],
}

/// Counts tracepoint `id` on one core, until the file is closed. Reading it gives a `u64`.
pub(crate) fn count_tracepoint(id: u64, cpu: u32) -> io::Result<File> {
    let size = size_of::<PerfEventAttr>() as u32;
    let attributes = PerfEventAttr { kind: PERF_TYPE_TRACEPOINT, size, config: id, zeros: [0; 6] };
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
