//! Making a real program's system calls slower.

#![allow(unsafe_code)]

use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{
    BPF_ABS, BPF_ADD, BPF_ALU, BPF_DIV, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter, sock_fprog,
};

/// The kernel allows 4,096 instructions in a filter, and 32,768 in all of a process's filters.
const FILTERS: usize = 7;
const INSTRUCTIONS: usize = 4000;
/// Where `seccomp_data` holds the first argument. Reading it defeats the kernel's cache of verdicts.
const FIRST_ARGUMENT: u32 = 16;

/// Every system call first runs a long seccomp filter, which costs as a mitigation does but on any CPU.
pub fn slow_down(command: &mut Command) {
    let instruction = |code: u32, k| sock_filter { code: code as u16, jt: 0, jf: 0, k };
    let busywork = [
        instruction(BPF_ALU | BPF_DIV | BPF_K, 3),
        instruction(BPF_ALU | BPF_ADD | BPF_K, 0x7fff_ffff),
    ];
    let mut filter = vec![instruction(BPF_LD | BPF_W | BPF_ABS, FIRST_ARGUMENT)];
    filter.extend(busywork.into_iter().cycle().take(INSTRUCTIONS));
    filter.push(instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW));
    // SAFETY: prctl is async-signal-safe, `program` outlives the calls, and nothing allocates.
    unsafe {
        command.pre_exec(move || {
            let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
            let install =
                || libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) == 0;
            let done = libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0
                && (0..FILTERS).all(|_| install());
            if done { Ok(()) } else { Err(std::io::Error::last_os_error()) }
        });
    }
}
