//! What processes have used, read from `/proc`.

use std::collections::BTreeMap;
use std::fs::{read_dir, read_to_string};

/// CPU seconds of a process, with its threads that have ended.
#[allow(unsafe_code)]
pub(crate) fn cpu(pid: u32) -> f64 {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: each call only writes through the one pointer it is given, to a live local.
    let status = unsafe {
        libc::clock_getcpuclockid(pid as i32, &mut clock) | libc::clock_gettime(clock, &mut time)
    };
    assert_eq!(status, 0, "process {pid} has ended");
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// CPU seconds of a process's living threads, by name.
pub(crate) fn cpu_by_thread(pid: u32) -> BTreeMap<String, f64> {
    let mut threads = BTreeMap::new();
    for task in read_dir(format!("/proc/{pid}/task")).unwrap().flatten() {
        let read = |file| read_to_string(task.path().join(file));
        if let (Ok(name), Ok(times)) = (read("comm"), read("schedstat")) {
            let nanos: f64 = times.split(' ').next().unwrap().parse().unwrap();
            *threads.entry(name.trim().into()).or_default() += nanos / 1e9;
        }
    }
    threads
}

/// A number from a file of `key: value` lines, such as `status` or `io`.
pub(crate) fn number(pid: u32, file: &str, key: &str) -> Option<f64> {
    let text = read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    value.split_ascii_whitespace().next()?.parse().ok()
}

pub(crate) fn megabytes(pid: u32, key: &str) -> f64 {
    number(pid, "status", key).unwrap() * 1024.0 / 1e6
}

pub(crate) fn with_children(pid: u32) -> Vec<u32> {
    let all = read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    all.filter(|&other| other == pid || number(other, "status", "PPid") == Some(pid.into()))
        .collect()
}

/// Round trips in this network namespace: each is one TCP segment either way.
pub(crate) fn round_trips() -> f64 {
    let snmp = read_to_string("/proc/self/net/snmp").unwrap();
    let mut rows = snmp.lines().filter(|line| line.starts_with("Tcp:")).map(|row| row.split(' '));
    let mut columns = rows.next().unwrap().zip(rows.next().unwrap());
    columns.find(|(name, _)| *name == "OutSegs").unwrap().1.parse::<f64>().unwrap() / 2.0
}

/// An attached program is a link among the process's descriptors.
pub(crate) fn has_hook_attached(pid: u32) -> bool {
    let files = read_dir(format!("/proc/{pid}/fd")).unwrap().flatten();
    let mut targets = files.filter_map(|file| std::fs::read_link(file.path()).ok());
    targets.any(|target| {
        ["anon_inode:bpf_link", "anon_inode:[perf_event]"]
            .iter()
            .any(|kind| target.as_os_str() == *kind)
    })
}
