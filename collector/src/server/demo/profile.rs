//! A simulated host's kernel profile.

use patchwatch_proto::{
    Count, Histogram, INTERRUPTS, Measurements, Profile, ProfileSums, SAMPLE_US,
};
use patchwatch_summary::DAY;

/// How far back the demo's hosts have profiles.
pub(super) const KEPT: i64 = 4 * DAY;

const ENTRY: &str = "entry_SYSCALL_64_after_hwframe do_syscall_64";
/// What runs below [`ENTRY`], with its share of an unpatched host's CPU time.
const SYSCALLS: [(&str, f64); 8] = [
    ("", 0.02),
    ("__x64_sys_sendto tcp_sendmsg", 0.03),
    ("__x64_sys_sendto tcp_sendmsg tcp_write_xmit ip_queue_xmit", 0.06),
    ("__x64_sys_recvfrom tcp_recvmsg", 0.04),
    ("__x64_sys_epoll_wait ep_poll", 0.02),
    ("__x64_sys_epoll_wait ep_poll schedule __schedule", 0.03),
    ("__x64_sys_pread64 vfs_read filemap_read", 0.04),
    ("__x64_sys_futex futex_wake try_to_wake_up", 0.02),
];
const NETWORK: (&str, f64) = ("__do_softirq net_rx_action tcp_v4_rcv", 0.08);
const OWN_CODE: f64 = 0.66;

/// What patches added to its CPU time shows in the database's own code. So it does with PTI on a real
/// host, since no sample is taken while the page tables are switched.
pub(super) fn of(measured: &Measurements, cpu_factor: f64, rng: &mut fastrand::Rng) -> Profile {
    let ticks: u64 = measured.cpus.iter().map(|cpu| cpu.user + cpu.system + cpu.softirq).sum();
    let unpatched = ticks as f64 * 1e4 / SAMPLE_US / cpu_factor;
    let mut draw = |share: f64| {
        let expected = share * unpatched;
        (expected + expected.sqrt() * 3.46 * (rng.f64() - 0.5)).round() as u64
    };
    let timings =
        measured.streams.iter().filter_map(|stream| Histogram::decode(&stream.histogram).ok());
    let (mut sums, added) = (ProfileSums::default(), (cpu_factor - 1.0).max(0.0));
    sums.add_time(
        measured.millis,
        Some(Count::exact(timings.map(|one| one.count()).sum(), measured.millis)),
    );
    sums.add_user(draw(OWN_CODE + added));
    let mut add = |top: &str, (below, share): (&str, f64)| {
        sums.add_stack(
            &Vec::from_iter(top.split(' ').chain(below.split_whitespace())),
            draw(share),
        );
    };
    SYSCALLS.into_iter().for_each(|stack| add(ENTRY, stack));
    add(INTERRUPTS, NETWORK);
    sums.finish()
}
