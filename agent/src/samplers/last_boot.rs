//! Whether this is the agent's first run since a boot, and whether the boot before ended in a panic.

use std::path::Path;
use std::time::SystemTime;

use crate::root::Root;

/// The folders where the kernel, systemd and kdump record a panic, each with the start of the
/// file's name. Only root may read those files, so we rely on their names and times.
const RECORDS: [(&str, &str); 4] = [
    ("sys/fs/pstore", "dmesg"),
    ("var/lib/systemd/pstore", "dmesg"),
    ("var/crash", "vmcore"),
    ("var/crash", "dump."),
];
/// With this on, every reboot leaves a record in pstore.
const ALWAYS_DUMPS: &str = "sys/module/printk/parameters/always_kmsg_dump";

pub(super) struct NewBoot {
    pub(super) after_panic: bool,
}

/// `None` unless the host has rebooted since the agent last ran. The `marker` file holds the boot id of that run.
pub(super) fn since_last_run(root: &Root, marker: &Path) -> Option<NewBoot> {
    let (boot, last) = (root.boot_id(), std::fs::read_to_string(marker).ok());
    if last.as_ref() == Some(&boot) {
        return None;
    }
    let since = modified(marker);
    if let Err(error) = std::fs::write(marker, boot) {
        tracing::warn!("cannot write {}: {error}; faults at a boot go unseen", marker.display());
        return None;
    }
    let (since, host) = (since?, root.host_files().unwrap_or_else(|| root.clone()));
    let is_telling = |folder: &str| {
        !folder.ends_with("pstore") || root.value(ALWAYS_DUMPS).is_none_or(|on| on != "Y")
    };
    let mut places = RECORDS.into_iter().filter(|(folder, _)| is_telling(folder));
    let after_panic = places.any(|(folder, name)| has_new(&host.path(folder), name, since, 2));
    Some(NewBoot { after_panic })
}

fn has_new(folder: &Path, name: &str, since: SystemTime, depth: u8) -> bool {
    std::fs::read_dir(folder).into_iter().flatten().flatten().any(|entry| {
        let (path, is_named) =
            (entry.path(), entry.file_name().to_string_lossy().starts_with(name));
        is_named && modified(&path) > Some(since)
            || depth > 0 && has_new(&path, name, since, depth - 1)
    })
}

fn modified(path: &Path) -> Option<SystemTime> {
    path.metadata().and_then(|about| about.modified()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::root::testing::{tree, write};

    #[test]
    fn a_panic_counts_once_in_the_boot_after_it() {
        let (_dir, root) = tree(&[("var/crash/202601010000/dump.202601010000", "")]);
        let run = |boot: &str| {
            write(&root, "proc/sys/kernel/random/boot_id", boot);
            let found = since_last_run(&root, &root.path("marker"));
            // Files' times are coarse.
            std::thread::sleep(std::time::Duration::from_millis(20));
            found.map(|boot| boot.after_panic)
        };
        assert_eq!([run("a"), run("a"), run("b")], [None, None, Some(false)]);
        write(&root, "var/lib/systemd/pstore/1767225600/001/dmesg.txt", "");
        assert_eq!([run("c"), run("c"), run("d")], [Some(true), None, Some(false)]);
    }
}
