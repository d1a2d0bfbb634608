//! Asks the kernel what a socket has lost.
#![allow(unsafe_code)]

use std::net::UdpSocket;
use std::os::fd::AsRawFd;

/// Datagrams dropped for want of buffer so far. `None` before Linux 4.12.
pub(crate) fn drops(socket: &UdpSocket) -> Option<u32> {
    let mut info = [0_u32; libc::SK_MEMINFO_DROPS as usize + 1];
    let mut length = size_of_val(&info) as libc::socklen_t;
    let (fd, buffer) = (socket.as_raw_fd(), info.as_mut_ptr().cast());
    // SAFETY: the kernel writes at most `length` bytes, which is the size of `info`.
    let status =
        unsafe { libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_MEMINFO, buffer, &mut length) };
    (status == 0).then_some(info[libc::SK_MEMINFO_DROPS as usize])
}
