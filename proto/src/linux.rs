//! What Linux's own figures mean, whether an agent or node_exporter has read them.

use crate::{Disk, Memory};

impl Disk {
    /// Whether a device is a real disk, and not virtual or stacked on other devices.
    pub fn is_real(name: &str) -> bool {
        let others =
            ["loop", "ram", "zram", "dm-", "md", "sr", "fd", "bcache", "zd", "drbd", "emcpower"];
        !others.iter().any(|kind| name.starts_with(kind))
    }
}

impl Memory {
    /// `line` gives a line of `/proc/meminfo` by its name: in bytes, or as the count that it is.
    pub fn of_meminfo(line: impl Fn(&str) -> Option<u64>) -> Self {
        // A driver that leaks whole pages shows in no line of its own, only in what the lines leave over.
        let kernel = || {
            let huge = line("HugePages_Total").zip(line("Hugepagesize"));
            let others =
                ["MemFree", "Active", "Inactive", "Unevictable", "SReclaimable"].map(&line);
            let left = line("MemTotal")?
                .checked_sub(huge.map_or(0, |(pages, size)| pages.saturating_mul(size)))?;
            others.into_iter().try_fold(left, |left, bytes| left.checked_sub(bytes?))
        };
        let (total_bytes, available_bytes) = (line("MemTotal"), line("MemAvailable"));
        Self { total_bytes, available_bytes, kernel_bytes: kernel(), ..Self::default() }
    }
}
