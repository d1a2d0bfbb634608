//! What processes have used, from `/proc`, and percentiles of timings.

use std::time::Duration;

/// CPU seconds of the processes, with those of the children that they have reaped.
pub(crate) fn cpu_seconds(pids: &[u32]) -> f64 {
    let ticks = |pid: &u32| {
        let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        let fields = stat.rsplit_once(") ")?.1.split(' ');
        Some(fields.skip(11).take(4).map(|field| field.parse::<f64>().unwrap()).sum::<f64>())
    };
    pids.iter().filter_map(ticks).sum::<f64>() / 100.0
}

pub(crate) fn peak_megabytes(pid: u32) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim().trim_end_matches(" kB").parse::<f64>().unwrap() * 1024.0 / 1e6
}

/// "p50 1.2 ms, p99 3.4 ms, max 5.6 ms (n = 100)".
pub(crate) fn percentiles(mut timings: Vec<Duration>) -> String {
    timings.sort_unstable();
    let at = |percent: usize| {
        timings[(timings.len() * percent).div_ceil(100) - 1].as_secs_f64() * 1000.0
    };
    format!(
        "p50 {:.1} ms, p99 {:.1} ms, max {:.1} ms (n = {})",
        at(50),
        at(99),
        at(100),
        timings.len()
    )
}
