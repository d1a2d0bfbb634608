//! Which class each syscall number of this architecture belongs to.

use libc::*; // The `SYS_` numbers.

/// Syscall numbers that the hook's table covers. Higher ones are `other`.
const NUMBERS: usize = 512;
const OTHER: u8 = 7;

/// Numbers that libc does not name on every architecture.
const IO_PGETEVENTS: c_long = if cfg!(target_arch = "x86_64") { 333 } else { 292 };
const EPOLL_PWAIT2: c_long = 441;
const FUTEX2: [c_long; 4] = [449, 454, 455, 456];

/// In the order of `SyscallClasses::NAMES`.
#[rustfmt::skip]
const COMMON: [&[c_long]; 7] = [
    &[SYS_read, SYS_readv, SYS_pread64, SYS_preadv, SYS_preadv2, SYS_readahead],
    &[SYS_write, SYS_writev, SYS_pwrite64, SYS_pwritev, SYS_pwritev2, SYS_fallocate, SYS_splice,
      SYS_copy_file_range, SYS_io_submit],
    &[SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg, SYS_sendto, SYS_sendmsg, SYS_sendmmsg, SYS_socket,
      SYS_socketpair, SYS_bind, SYS_listen, SYS_accept, SYS_accept4, SYS_connect, SYS_shutdown,
      SYS_getsockopt, SYS_setsockopt, SYS_getsockname, SYS_getpeername],
    &[SYS_ppoll, SYS_pselect6, SYS_epoll_pwait, EPOLL_PWAIT2, SYS_epoll_ctl, SYS_epoll_create1,
      SYS_io_getevents, IO_PGETEVENTS, SYS_io_uring_enter],
    &[SYS_futex, FUTEX2[0], FUTEX2[1], FUTEX2[2], FUTEX2[3], SYS_flock, SYS_semop, SYS_semtimedop,
      SYS_sched_yield],
    &[SYS_fsync, SYS_fdatasync, SYS_sync, SYS_syncfs, SYS_msync],
    &[SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_brk, SYS_mlock, SYS_munlock,
      SYS_mincore, SYS_shmat, SYS_shmdt],
];

#[cfg(target_arch = "x86_64")]
#[rustfmt::skip]
const OWN: [&[c_long]; 7] = [
    &[], &[], &[SYS_sendfile], &[SYS_poll, SYS_select, SYS_epoll_wait, SYS_epoll_create], &[],
    &[SYS_sync_file_range], &[],
];

/// sendfile and sync_file_range, as `asm-generic/unistd.h` numbers them.
#[cfg(not(target_arch = "x86_64"))]
const OWN: [&[c_long]; 7] = [&[], &[], &[71], &[], &[], &[84], &[]];

pub(super) fn table() -> [u8; NUMBERS] {
    let mut table = [OTHER; NUMBERS];
    for (class, numbers) in (0..).zip(COMMON).chain((0..).zip(OWN)) {
        numbers.iter().for_each(|&number| table[number as usize] = class);
    }
    table
}

#[cfg(test)]
mod tests {
    use patchwatch_proto::SyscallClasses;

    use super::*;

    #[test]
    fn each_class_has_its_place() {
        let numbers = [
            SYS_pread64,
            SYS_write,
            SYS_sendto,
            SYS_ppoll,
            SYS_futex,
            SYS_fsync,
            SYS_mmap,
            SYS_getpid,
        ];
        let names = numbers.map(|n| SyscallClasses::NAMES[table()[n as usize] as usize]);
        assert_eq!(names, SyscallClasses::NAMES);
    }
}
