//! The live patches in force: those of the kernel's own livepatch (which kpatch, kGraft and Canonical
//! Livepatch use), of kpatch's older core module, of Ksplice and of KernelCare.

use std::io::ErrorKind;

use patchwatch_proto::limits;

use crate::root::Root;
use crate::text;

/// A service loads live patches again after each boot. Until this uptime it may not have finished,
/// so no reading is taken.
const LOADED_BY_SECONDS: f64 = 300.0;

/// A folder of patches, how their names start, the file of each that has its state, and that file's
/// text while the patch is in force.
const PLACES: [(&str, &str, &str, &str); 5] = [
    ("sys/kernel/livepatch", "", "enabled", "1"),
    ("sys/kernel/kpatch", "", "enabled", "1"),
    ("sys/kernel/kpatch/patches", "", "enabled", "1"),
    ("sys/kernel/ksplice", "", "stage", "applied"),
    ("sys/module", "ksplice_", "ksplice/stage", "applied"),
];

/// Their names, sorted, with spaces between them. `None` while that cannot be told.
pub(super) fn read(root: &Root) -> Option<String> {
    let uptime = root.value("proc/uptime").and_then(|text| text.split(' ').next()?.parse().ok());
    if uptime.is_some_and(|seconds: f64| seconds < LOADED_BY_SECONDS) {
        return None;
    }
    let mut names = Vec::from_iter(kernelcare(root));
    for (folder, start, file, in_force) in PLACES {
        let listed = match root.list(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            listed => listed.ok()?,
        };
        for name in listed.into_iter().filter(|name| name.starts_with(start)) {
            // A patch that is being loaded or removed is in force for only some tasks, and may stall.
            if root.value(&format!("{folder}/{name}/transition")).is_some_and(|one| one == "1") {
                return None;
            }
            let applies = match root.read(&format!("{folder}/{name}/{file}")) {
                Ok(state) => state.trim() == in_force,
                // Only root may read Ksplice's state, and it unloads an update that it has undone.
                Err(error) if error.kind() == ErrorKind::PermissionDenied => true,
                Err(e) if matches!(e.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
                    false
                }
                Err(_) => return None,
            };
            names.extend(applies.then(|| text::name(&name).replace(' ', "_")));
        }
    }
    names.sort_unstable();
    let all = names.join(" ");
    // Ksplice has an update for each fix, and they add up to hundreds.
    Some(if all.len() <= limits::TEXT_BYTES {
        all
    } else {
        format!("{}-live-patches-{:08x}", names.len(), crc32fast::hash(all.as_bytes()))
    })
}

/// KernelCare has one cumulative patch, and gives the release whose fixes the kernel now has.
fn kernelcare(root: &Root) -> Option<String> {
    let level = root.value("proc/kcare/effective_version").filter(|level| !level.is_empty())?;
    let is_patched = root.value("proc/sys/kernel/osrelease").as_ref() != Some(&level);
    is_patched.then(|| text::name(&format!("kernelcare-{level}")).replace(' ', "_"))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::root::testing::{tree, write};

    #[test]
    fn only_patches_in_force_are_named_and_none_early_in_a_boot() {
        let (_dir, root) = tree(&[
            ("sys/kernel/livepatch/kpatch_5_14_0_1_2/enabled", "1\n"),
            ("sys/kernel/livepatch/kpatch_5_14_0_1_1/enabled", "0\n"),
            ("sys/module/ksplice_8f2a/ksplice/stage", "applied\n"),
            ("sys/module/ksplice_8f2a_vmlinux_new/refcnt", "1\n"),
        ]);
        assert_eq!(read(&root).unwrap(), "kpatch_5_14_0_1_2 ksplice_8f2a");
        for (state, is_known) in [("1\n", false), ("0\n", true)] {
            write(&root, "sys/kernel/livepatch/kpatch_5_14_0_1_2/transition", state);
            assert_eq!(read(&root).is_some(), is_known);
        }
        write(&root, "proc/uptime", "41.20 70.11\n");
        assert_eq!(read(&root), None);
        assert_eq!(read(&tree(&[]).1).unwrap(), "");
    }

    #[test]
    fn kernelcare_is_named_by_the_release_that_it_has_reached() {
        let (_dir, root) = tree(&[("proc/sys/kernel/osrelease", "5.14.0-427.13\n")]);
        for (level, expected) in
            [("5.14.0-427.13", ""), ("5.14.0-427.42", "kernelcare-5.14.0-427.42")]
        {
            write(&root, "proc/kcare/effective_version", level);
            assert_eq!(read(&root).unwrap(), expected);
        }
    }
}
